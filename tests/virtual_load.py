"""The load tester's search against a synthetic engine, on a virtual clock."""

import asyncio

import numpy as np
from model_servers import VirtualLoop, sender

from gpuplan.core.runs import Server
from gpuplan.tester.metrics import Scrape
from gpuplan.tester.schedules import lengths_of
from gpuplan.tester.search import Search
from gpuplan.tester.session import Session
from gpuplan.verbs.loadtest.result import summarise


def searched(
    engine,
    prompts,
    outputs,
    slo,
    time_s=120,
    max_rate_rps=1000,
    seed=0,
    send=None,
    after=None,
    scrape_s=0,
):
    async def scrape():
        if scrape_s:
            await asyncio.sleep(scrape_s)
        return Scrape()

    async def fits(prompt, output):
        return True

    async def search():
        session = Session(
            Server("http://localhost", "completions", "synthetic"),
            send or sender(engine),
            scrape,
            slo,
            max_rate_rps,
            asyncio.get_running_loop().time() + time_s,
            0.1,
            lambda *_: None,
            lambda so_far: after and after(summarise(so_far, [], None, False)),
            np.random.default_rng(seed),
        )
        await Search(session, lengths_of(np.array(prompts), np.array(outputs))).explore(fits)
        return summarise(session, [], None, finished=True), time_s - session.left_s

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(search())
