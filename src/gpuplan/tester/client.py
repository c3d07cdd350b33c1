"""Requests to the one server that the user named. The key is in nothing that leaves here."""

import asyncio
import codecs
import errno
import os
import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import aiohttp
from httpx_sse import EventSource, SSEError
from pydantic_core import from_json

from gpuplan.core.errors import InputError
from gpuplan.core.runs import NO_CONNECTION, Api
from gpuplan.core.servers import checked_header, quoted, web_address
from gpuplan.tester.prompts import Prompts

KEY = "OPENAI_API_KEY"
CUT, NO_COUNTS, NO_SOCKETS, NOT_A_STREAM = "cut", "no token counts", "no sockets", "not a stream"
PATHS: dict[Api, str] = {"completions": "/v1/completions", "chat": "/v1/chat/completions"}
_ADDRESS = re.compile(r"([^?#@\s]+?)(/v1(/models|(/chat)?/completions)?)?/*")
_LARGEST_REPLY_BYTES = 8 << 20
_BYTES_PER_TOKEN = 20_000  # far more than any real chunk's
# For a server that cannot be told to ignore the end of its answer.
_GO_ON = "\n\nWrite the longest story that you can with these words."
_OUT_OF_SOCKETS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)


@dataclass(slots=True, eq=False)
class Flight:
    """One request, as it goes. Times are on the event loop's clock."""

    due_s: float
    prompt_tokens: int  # as intended, and in the end as the server counted them
    asked_tokens: int
    counted: bool = True
    first_s: float | None = None
    last_s: float | None = None
    gaps_s: list[float] = field(default_factory=list)
    output_tokens: int = 0
    unseen_tokens: int = 0  # of those, reasoning that was not streamed
    cached_tokens: int | None = None
    fingerprint: object = None  # of the server's build
    failure: str | None = None
    said: str = ""  # the server's own words for a failure, which are never saved

    def heard(self, now_s: float) -> None:
        if self.last_s is None:
            self.first_s = now_s
        else:
            self.gaps_s.append(now_s - self.last_s)
        self.last_s = now_s


def parse_url(url: str) -> tuple[str, Api | None]:
    """The server's root, and the API if the address names one. It may hold a login, so a bad
    address is not echoed."""
    found = _ADDRESS.fullmatch(url.strip())
    if not found or (root := web_address(found[1])) is None:
        raise InputError(
            "the address is not understood; write it like http://localhost:8000, with no login and "
            f"nothing after a ? or #, and put any key in {KEY}"
        )
    return str(root).rstrip("/"), next((api for api in PATHS if PATHS[api] == found[2]), None)


class Client:
    """The handshake sets `api`, `model` and `extras`, and the size of the prompts' words."""

    def __init__(self, root: str) -> None:
        self.root, self.prompts = root, Prompts()
        self.api: Api = "completions"
        self.model = ""
        self.extras: dict[str, Any] = {"ignore_eos": True}  # which a strict server refuses
        self.key = os.environ.get(KEY, "").strip().removeprefix("Bearer ")
        login = {"Authorization": f"Bearer {checked_header(KEY, self.key)}"} if self.key else {}
        # A stand-in such as `x` or `none` would be found in every name.
        self._secrets = [self.key] * (len(self.key) > 4)
        if self._secrets and self.key in root:
            fix = f"keep it in {KEY} alone"
            raise InputError(f"the address holds the key, and would be saved; {fix}")
        # A server may close a kept connection just as it is used again, which would count as its
        # failure. Only TLS is worth that risk.
        kept: Any = {"keepalive_timeout": 2} if root.startswith("https") else {"force_close": True}
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ttl_dns_cache=None, **kept),
            headers={"Accept-Encoding": "identity"} | login,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )

    def safe(self, words: object) -> str:
        return quoted(str(words), self._secrets)

    async def get(self, path: str) -> tuple[int, str]:
        async with self.http.get(self.root + path, allow_redirects=False) as response:
            return response.status, await _body(response)

    async def send(self, flight: Flight) -> None:
        prompt = self.prompts.of(flight.prompt_tokens)
        body = {"model": self.model, "max_tokens": flight.asked_tokens, **self.extras}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        if self.api == "chat":
            body["messages"] = [{"role": "user", "content": prompt + _GO_ON}]
        else:
            body["prompt"] = prompt
        try:
            url = self.root + PATHS[self.api]
            async with self.http.post(url, json=body, allow_redirects=False) as response:
                if response.status == 200:
                    await _follow(response, flight)
                else:
                    flight.failure = f"HTTP {response.status}"
                    flight.said = await _body(response)
        except (aiohttp.ClientError, OSError) as error:
            ours = getattr(error, "errno", None) in _OUT_OF_SOCKETS
            cause = NO_CONNECTION if isinstance(error, aiohttp.ClientConnectorError) else CUT
            flight.failure = flight.failure or (NO_SOCKETS if ours else cause)
        except (SSEError, ValueError, TypeError, AttributeError, LookupError, OverflowError):
            flight.failure = NOT_A_STREAM


async def _body(response: aiohttp.ClientResponse) -> str:
    try:
        body = await response.content.readexactly(_LARGEST_REPLY_BYTES)
    except asyncio.IncompleteReadError as ended:
        body = ended.partial
    return body.decode(errors="replace")


async def _follow(response: aiohttp.ClientResponse, flight: Flight) -> None:
    async def aiter_text() -> AsyncIterator[str]:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        while piece := await response.content.readany():
            if response.content.total_bytes > _BYTES_PER_TOKEN * (flight.asked_tokens + 100):
                raise ValueError("an endless answer")
            yield decode(piece)

    # The parser needs only these of a response. httpx itself is too slow with many connections.
    stream: Any = SimpleNamespace(headers=response.headers, aiter_text=aiter_text)
    clock, usage, ended_s, thinks = asyncio.get_running_loop().time, None, None, False
    async with aclosing(EventSource(stream).aiter_sse()) as events:
        async for event in events:
            if (data := event.data) == "[DONE]":
                ended_s = ended_s or clock()
                break
            chunk = from_json(data or "{}")
            if chunk.get("usage"):
                usage, flight.fingerprint = chunk["usage"], chunk.get("system_fingerprint")
            choice = (chunk.get("choices") or [{}])[0]
            reason = choice.get("finish_reason")
            if chunk.get("error") or chunk.get("object") == "error" or reason in ("abort", "error"):
                flight.failure, flight.said = "error in the stream", data
                return
            delta = choice.get("delta") or {}
            thought = delta.get("reasoning_content") or delta.get("reasoning")
            thinks = thinks or bool(thought)
            if choice.get("text") or delta.get("content") or thought or delta.get("tool_calls"):
                flight.heard(clock())
            if reason:
                ended_s = clock()
    if ended_s is None:
        flight.failure = CUT
    elif not usage or min(usage["prompt_tokens"], usage["completion_tokens"]) < 1:
        flight.failure = NO_COUNTS
    else:
        flight.prompt_tokens = min(int(usage["prompt_tokens"]), 10**9)
        flight.output_tokens = min(int(usage["completion_tokens"]), 10**9)
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        flight.cached_tokens = None if cached is None else int(cached)
        reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
        silent = flight.output_tokens - len(flight.gaps_s) - 1
        if not thinks:  # a server with no reasoning parser sends it as content
            flight.unseen_tokens = min(int(reasoning), silent)
        # A token need not give any text, so where some did not, the last may have been silent.
        if flight.first_s is None or silent > 0:
            flight.first_s, flight.last_s = flight.first_s or ended_s, ended_s
