"""How well the load tester's client keeps its schedule on one core, against httpx on the same one.

A synthetic server on another core streams each answer for 10 s, so 200 requests a second keep
2,000 streams open. As in a real engine, every stream gets its token in the same step. A request's
lag runs from when it was due until that server has read it.
"""

import asyncio
import gc
import json
import multiprocessing
import os
import socket
import time

import httpx
import numpy as np
from httpx_sse import aconnect_sse

from gpuplan.core.loadtest import Slo
from gpuplan.tester.client import Client
from gpuplan.tester.event_loop import Loop, allow_many_sockets
from gpuplan.tester.metrics import Scrape
from gpuplan.tester.runner import Rules, Runner
from gpuplan.tester.schedules import Pattern, around

RATE_RPS, LIFE_S, COUNTED_S = 200, 10, 20
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(*events):
    body = "".join(f"data: {event}\n\n" for event in events).encode()
    return b"%x\r\n%s\r\n" % (len(body), body)


def event(**choice):
    about = {
        "id": f"cmpl-{'0' * 32}",
        "object": "text_completion",
        "created": 0,
        "model": "synthetic",
    }
    return json.dumps(
        about | {"choices": [{"index": 0, "logprobs": None, **choice}], "usage": None}
    )


def serve(listening, core, tpot_s, pipe):
    os.sched_setaffinity(0, [core])
    tokens, streams, read_s = round(LIFE_S / tpot_s), {}, []
    usage = json.dumps(
        {"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": tokens}}
    )
    token = chunk(event(text=" word", finish_reason=None))
    end = chunk(event(text="", finish_reason="length"), usage, "[DONE]") + b"0\r\n\r\n"

    class Stream(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            if data.endswith(b"}"):
                read_s.append(time.monotonic())
                self.transport.write(HEAD)
                streams[self.transport] = tokens

    async def main():
        await asyncio.get_running_loop().create_server(Stream, sock=listening, backlog=4096)
        while not pipe.poll():
            next_s = time.monotonic() + tpot_s
            for index, transport in enumerate(list(streams)):
                streams[transport] -= 1
                transport.write(token if streams[transport] else token + end)
                if not streams[transport] or transport.is_closing():
                    del streams[transport]
                    transport.close()
                if index % 3 == 0:  # so that it reads requests on time itself
                    await asyncio.sleep(0)
            await asyncio.sleep(next_s - time.monotonic())

    gc.disable()
    asyncio.run(main())
    pipe.send(read_s)


async def play(url, tpot_s, with_httpx):
    client, most = Client(url), 0
    other = httpx.AsyncClient(
        limits=httpx.Limits(max_connections=None), timeout=None, trust_env=False
    )

    async def send_with_httpx(flight):
        body = {"prompt": client.prompts.of(flight.prompt_tokens)}
        async with aconnect_sse(other, "POST", url, json=body) as source:
            async for each in source.aiter_sse():
                if each.data != "[DONE]" and each.json()["choices"]:
                    flight.heard(time.monotonic())
        flight.output_tokens = flight.asked_tokens

    async def scrape():
        return Scrape()

    def show():
        nonlocal most
        most = max(most, len(runner.live))

    counts = RATE_RPS * LIFE_S, RATE_RPS * COUNTED_S, 0
    pattern = Pattern.draw(around(1000, LIFE_S / tpot_s, 0), counts, np.random.default_rng(0))
    rules = Rules(Slo(), 60, 60, time.monotonic() + 60)
    async with client.http, other:
        send = send_with_httpx if with_httpx else client.send
        runner = Runner(send, scrape, pattern.at(RATE_RPS), rules)
        run = await runner.play("full", RATE_RPS, show)
    return runner, run, most


def measure(label, tpot_s, loop=Loop, with_httpx=False):
    pipe, theirs = multiprocessing.Pipe()
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listening:
        server = multiprocessing.Process(target=serve, args=(listening, CORES[1], tpot_s, theirs))
        server.start()
        url, cpu_s = f"http://127.0.0.1:{listening.getsockname()[1]}", time.process_time()
        with asyncio.Runner(loop_factory=loop) as owner:
            runner, run, most = owner.run(play(url, tpot_s, with_httpx))
        pipe.send("stop")
        read_s = pipe.recv()
        server.join()
    busy = (time.process_time() - cpu_s) / (LIFE_S + COUNTED_S)
    lags_s = [at_s - flight.due_s for at_s, flight in zip(read_s, runner.flights, strict=False)]
    p50, p99 = 1000 * np.percentile(lags_s[-RATE_RPS * COUNTED_S :], [50, 99])
    failed = sum(map(bool, run.requests.failure))
    print(
        f"{label:34} {tpot_s * 1000:4.0f} ms a token: {len(read_s):5} sent, {failed} failed, "
        f"{most:5} open, {busy:4.0%} of a core; lag p50 {p50:6.1f} ms, p99 {p99:6.1f} ms, "
        f"{1000 * (run.send_lag_s or np.nan):.1f} ms until sent. "
        f"{run.void or ''}",
        flush=True,
    )
    return p99


if __name__ == "__main__":
    CORES = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, CORES[:1])
    allow_many_sockets()
    gc.set_threshold(100_000)  # as the command does
    gc.freeze()
    ours = measure("gpuplan", 0.1)
    plain = measure("the same on asyncio's own loop", 0.1, asyncio.SelectorEventLoop)
    peer = measure("httpx", 0.1, asyncio.SelectorEventLoop, with_httpx=True)
    print(f"At p99, those lag {plain / ours:.1f} and {peer / ours:.0f} times as much.")
    for tpot_s in (0.05, 0.025):
        measure("gpuplan", tpot_s)
