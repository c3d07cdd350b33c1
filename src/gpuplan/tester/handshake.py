"""All that is found out, and all that can be refused, before any load is sent."""

import asyncio
import itertools
import math
import re
from contextlib import suppress
from typing import Any

import aiohttp

from gpuplan.capacity.mix import mix_label
from gpuplan.core.errors import InputError, located, shown
from gpuplan.core.runs import Api, Server
from gpuplan.core.units import duration, listed
from gpuplan.readers.loadtests.fields import embedded, inside
from gpuplan.tester.client import KEY, NO_COUNTS, NOT_A_STREAM, PATHS, Client, Flight
from gpuplan.tester.metrics import Scrape

_TRIES = 5  # for a failure that may pass
_SHORT_TOKENS, _FEW_TOKENS = 16, 8
_LONGEST_WAIT_S = 120.0
_MAKE_IT_FIT = "start it with a longer context, or cut requests to fit with --context N"
_GLANCE_S = 2.0  # for what a server need not tell
_REFUSALS = ("HTTP 400", "HTTP 413", "HTTP 422", "error in the stream")
_CHECK_ADDRESS = "give the address that comes before /v1, like http://localhost:8000"
_FIXES = {
    "HTTP 404": f"check --model, and {_CHECK_ADDRESS}",
    NO_COUNTS: "it must send `usage` when stream_options.include_usage asks for it",
    NOT_A_STREAM: "it must stream server-sent events, as OpenAI's API does",
}
# The page on which each engine describes itself, and the paths of its facts. The first is its sign.
_ABOUT = {
    ("llama.cpp", "/props"): {
        "max_sequences": "total_slots",
        "version": "build_info",
        "context_tokens": "default_generation_settings.n_ctx",
    },
    ("SGLang", "/get_server_info"): {
        "gpus": "tp_size",
        "version": "version",
        "context_tokens": "context_length",
        "max_sequences": "internal_states.0.effective_max_running_requests_per_dp",
        "cache_tokens": "max_total_num_tokens",
        "engines": "dp_size",
    },
    ("TGI", "/info"): {"context_tokens": "max_total_tokens", "version": "version"},
    ("NIM", "/v1/version"): {"version": "release"},
    ("vLLM", "/version"): {"version": "version"},
}


class Handshake:
    def __init__(self, client: Client, max_rate_rps: float, time_s: float) -> None:
        self._client, self._gap_s, self._time_s = client, 1 / max_rate_rps, time_s
        self._wait_s = min(max(time_s / 6, 2), _LONGEST_WAIT_S)  # for one answer
        self._loop, self._sent_s = asyncio.get_running_loop(), -math.inf
        self._metrics_page, self._context_tokens = "", math.inf
        self.token_s = 0.0  # the wait for a first token, for each token of a usual prompt

    async def meet(
        self, model: str | None, api: Api | None, usual_prompt: float, longest: tuple[int, int]
    ) -> Server:
        """`longest` is the prompt and output of the longest request that will be sent."""
        client = self._client
        with located(client.root):
            try:
                async with asyncio.timeout(self._time_s):
                    facts = await self._describe(await self._choose_model(model))
                    self._context_tokens = facts.get("context_tokens") or math.inf
                    short = await self._choose_api([api] if api else list(PATHS))
                    flight = await self._size_words(short, usual_prompt)
                    why_not = await self.why_not(*longest)
            except TimeoutError:
                message = "a few single requests took up the time; raise --max-time"
                raise InputError(message) from None
            if why_not:
                request = f"a request of {mix_label(*longest)}"
                raise InputError(f"{request} is to be sent, but {why_not}; {_MAKE_IT_FIT}")
        self.token_s = ((flight.first_s or 0) - flight.due_s) / flight.prompt_tokens
        if sizes := re.findall(r"-[tpd]p(\d{1,3})\b", str(flight.fingerprint)):  # as in vLLM's
            facts["gpus"] = max(math.prod(map(int, sizes)), facts.get("gpus", 1))
        return Server(client.root, client.api, client.safe(client.model), **facts)

    async def _size_words(self, short: Flight, usual_prompt: float) -> Flight:
        """Tokenizers differ, so it goes by the server's count of two prompts. Gives the longer."""
        words = round(min(max(usual_prompt, 4 * _SHORT_TOKENS), self._context_tokens) / 2)
        if words <= _SHORT_TOKENS:
            return short
        long, prompts = await self._ask(words, _FEW_TOKENS), self._client.prompts
        if long.failure in _REFUSALS:
            cause = f"a prompt of about {words:,} tokens is refused: {self._cause(long)}"
            raise InputError(f"{cause}; {_MAKE_IT_FIT}")
        if long.failure:
            raise self._error(long)
        more_tokens = long.prompt_tokens - short.prompt_tokens
        prompts.tokens_per_word = max(more_tokens / (words - _SHORT_TOKENS), 0.1)
        prompts.other_tokens = short.prompt_tokens - _SHORT_TOKENS * prompts.tokens_per_word
        return long

    async def why_not(self, prompt_tokens: int, output_tokens: int) -> str | None:
        """Why the server does not take such a request, if it does not."""
        if (context := self._context_tokens) < math.inf:
            fits = prompt_tokens + output_tokens <= context
            return None if fits else f"the server's context is {context:,} tokens"
        flight = await self._ask(prompt_tokens, output_tokens, whole=False)
        return flight.failure and f"the server answers {self._cause(flight)}"

    async def scrape(self) -> Scrape:
        return Scrape.of(await self._glance(self._metrics_page)) if self._metrics_page else Scrape()

    async def _glance(self, path: str) -> str:
        with suppress(aiohttp.ClientError, OSError, ValueError):
            async with asyncio.timeout(min(_GLANCE_S, self._wait_s / 4)):
                status, text = await self._client.get(path)
                return text if status == 200 else ""
        return ""

    async def _choose_model(self, model: str | None) -> Any:
        """Gives its entry in the server's list, if there is one."""
        client, fix = self._client, "check the address, and that the server is up"
        try:
            async with asyncio.timeout(self._wait_s):
                status, text = await client.get("/v1/models")
        except TimeoutError:
            raise InputError(f"no answer within {duration(self._wait_s)}; {fix}") from None
        except aiohttp.ClientConnectorCertificateError:
            fix = "name its authority's PEM file in SSL_CERT_FILE"
            raise InputError(f"its certificate is not trusted; {fix}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = getattr(error, "os_error", error)
            words = getattr(cause, "strerror", None) or type(cause).__name__
            words = "connection refused" if isinstance(cause, ConnectionRefusedError) else words
            raise InputError(f"cannot connect ({client.safe(words)}); {fix}") from None
        _refuse_for_good(f"HTTP {status}", bool(client.key))
        entries = inside(embedded(text), "data")
        entries = entries if status == 200 and isinstance(entries, list) else []
        served = {str(entry["id"]): entry for entry in entries if inside(entry, "id")}
        names = listed([repr(client.safe(name)) for name in served], 8)
        if model is None and not served:
            raise InputError(
                f"/v1/models lists no model (HTTP {status}); {_CHECK_ADDRESS}, wait until the "
                "server is ready, or name the model with --model"
            )
        if model is None and len(served) > 1:
            raise InputError(f"it serves {names}; choose one with --model")
        if model is not None and served and model not in served:
            raise InputError(f"it has no model {shown(model)}; it serves {names}")
        client.model = model or next(iter(served))
        return served.get(client.model)

    async def _describe(self, listing: Any) -> dict[str, Any]:
        """Only the facts that are named are kept: such a page may also hold the server's keys."""
        texts = await asyncio.gather(*(self._glance(page) for _, page in _ABOUT))
        facts, named = dict[str, Any](), dict[str, Any]()
        for ((engine, _), paths), page in zip(_ABOUT.items(), map(embedded, texts), strict=True):
            if inside(page, next(iter(paths.values()))) is not None:
                facts = {name: inside(page, path) for name, path in paths.items()}
                named = {"engine": engine, "version": self._client.safe(facts.pop("version") or "")}
                break
        if (is_nim := named.get("engine") == "NIM") and named["version"].startswith("1."):
            self._client.extras |= {"nvext": {"ignore_eos": True}}
        self._metrics_page = "/v1/metrics" if is_nim else "/metrics"
        if not (scrape := await self.scrape()).series:
            self._metrics_page = ""
        facts["context_tokens"] = inside(listing, "max_model_len") or facts.get("context_tokens")
        facts["cache_tokens"] = scrape.cache_tokens or facts.get("cache_tokens")
        numbers = ((name, n) for name, n in facts.items() if isinstance(n, int | float))
        sizes = {name: int(n) for name, n in numbers if 1 <= n < 1e12}
        if (engines := max(sizes.pop("engines", 1), scrape.engines)) > 1:
            # They are tested as one replica, and the limits are those of each.
            sizes = {name: n for name, n in sizes.items() if name in ("context_tokens", "gpus")}
            sizes["gpus"] = max(sizes.get("gpus", 1), engines)
        return {name: text for name, text in named.items() if text} | sizes

    async def _choose_api(self, apis: list[Api]) -> Flight:
        """Completions come first, since they add no template to a prompt."""
        client, failed = self._client, list[Flight]()
        for extras, api in itertools.product((client.extras, {}), apis):
            client.extras, client.api = extras, api
            flight = await self._ask(_SHORT_TOKENS, _FEW_TOKENS)
            if not flight.failure:
                return flight
            failed.append(flight)
            _refuse_for_good(flight.failure, bool(client.key))
            if api == apis[-1] and not any(each.failure in _REFUSALS for each in failed):
                break
        raise self._error(min(failed, key=lambda each: each.failure in ("HTTP 404", "HTTP 405")))

    async def _ask(self, prompt_tokens: int, output_tokens: int, whole: bool = True) -> Flight:
        """One request on its own. Unless it is wanted `whole`, it ends at its first token."""
        for attempt in range(_TRIES):
            await asyncio.sleep(self._sent_s + max(self._gap_s, 0.1 * attempt) - self._loop.time())
            self._sent_s = self._loop.time()
            flight = Flight(self._sent_s, prompt_tokens, output_tokens)
            sending = asyncio.create_task(self._client.send(flight))
            while not sending.done() and (whole or not flight.first_s):
                await asyncio.wait([sending], timeout=0.02)
                if self._loop.time() > self._sent_s + self._wait_s:
                    flight.failure = f"nothing within {duration(self._wait_s)}"
                    break
            sending.cancel()
            await asyncio.wait([sending])
            failure = flight.failure or ""
            may_pass = failure.startswith(("HTTP 429", "HTTP 5", "cut", "error"))
            if not (may_pass or (failure.startswith("nothing") and not attempt)):
                break
        return flight

    def _cause(self, flight: Flight) -> str:
        said = embedded(flight.said)
        words = inside(said, "error.message", "message", "error", "detail") or flight.said
        words = "" if str(words).lstrip().startswith("<") else self._client.safe(words)
        return f"{flight.failure} ({words})" if words else str(flight.failure)

    def _error(self, flight: Flight) -> InputError:
        fix = _FIXES.get(flight.failure or "", "check the server's log, and that it is idle")
        return InputError(f"a single request failed: {self._cause(flight)}; {fix}")


def _refuse_for_good(failure: str, has_key: bool) -> None:
    """The server's words are left out, since they may hold a part of the key."""
    if failure.startswith("HTTP 3"):
        fix = "give the final address"
        raise InputError(f"{failure} redirects elsewhere, which is not followed; {fix}")
    if failure in ("HTTP 401", "HTTP 403"):
        fix = f"the key in {KEY} is refused; check it" if has_key else f"put its key in {KEY}"
        raise InputError(f"{failure}, not authorised; {fix}")
