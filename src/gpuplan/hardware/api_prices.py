"""What hosted APIs charge for an open model, from the data that genai-prices ships with."""

import datetime
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from gpuplan.hardware.names import FORMAT_WORDS, PLAIN_WORDS

# Words that do not make it another model. "Turbo" or "fast" may, unless a size comes before it.
_WORDS = "|".join(map(re.escape, sorted([*PLAIN_WORDS, *FORMAT_WORDS, "databricks", "maas"])))
_SAME_MODEL = re.compile(rf"(?<![a-z\d])({_WORDS})(?![a-z\d])")
_SERVICE = re.compile(r"(?<=\db)[\W_]+(turbo|fast|instant|versatile)$")


@dataclass(frozen=True)
class ApiPrice:
    provider: str
    model_id: str  # as the provider knows it
    price_per_million_input_tokens: float  # in USD
    price_per_million_output_tokens: float
    date: str


def api_prices(model_name: str) -> list[ApiPrice]:
    """One price for each host of this very model, the cheapest first."""
    hosted, day = _data()
    by_host: dict[str, ApiPrice] = {}
    # Of a host's several entries its own comes before a reseller's, and then the plainest name.
    for provider, model in sorted(
        hosted.get(_key(model_name), ()),
        key=lambda each: ("huggingface" in each[0].id, len(each[1].id.rpartition("/")[2])),
    ):
        if all(rates := _rates(model, day)):
            host = provider.id.removeprefix("huggingface_").removesuffix("-ai")
            by_host.setdefault(host, ApiPrice(provider.name, model.id, *rates, str(day)))
    return sorted(
        by_host.values(),
        key=lambda p: p.price_per_million_input_tokens + p.price_per_million_output_tokens,
    )


def _key(name: str) -> tuple[str, ...]:
    """Hosts write Llama 3.1 as llama3-1, llama-v3p1 or Llama-3_1. A `:free` or `:batch` stays."""
    text = name.lower().rstrip("/").rpartition("/")[2]
    if text.endswith(":0"):  # Bedrock's maker.model-v1:0
        text = re.sub(r"^(?!deepseek)[a-z]+\.|-v?1:0$", "", text)
    text = _SERVICE.sub("", _SAME_MODEL.sub("", text))
    return tuple(re.findall(r"[a-z]+|\d+", re.sub(r"(?<=\d)p(?=\d)|\bv(?=\d)", " ", text)))


def _rates(model: Any, day: datetime.date) -> tuple[float, float]:
    """At the day's dearest hour, for prompts below any long-context tier. Zero if not priced."""
    hours = (datetime.datetime.combine(day, datetime.time(h), datetime.UTC) for h in range(24))

    def rate(prices: Any, name: str) -> float:
        found = getattr(prices, name, None) or 0
        return float(getattr(found, "base", found))

    return max(
        (rate(p, "input_mtok"), rate(p, "output_mtok")) for p in map(model.get_prices, hours)
    )


@cache
def _data() -> tuple[dict[tuple[str, ...], list[tuple[Any, Any]]], datetime.date]:
    # The bundled list itself: the package's own look-ups may answer from a download.
    from genai_prices.data import providers

    hosted: dict[tuple[str, ...], list[tuple[Any, Any]]] = {}
    changes = []
    for provider in providers:
        for model in provider.models:
            # OpenAI's open models are listed under its name, though it does not host them.
            if not model.deprecated and provider.id != "openai" and (key := _key(model.id)):
                hosted.setdefault(key, []).append((provider, model))
            if isinstance(model.prices, list):
                changes += [getattr(each.constraint, "start_date", None) for each in model.prices]
    # The data has no date but those of its price changes. One on the first of a month may only
    # have been announced.
    return hosted, max(day for day in changes if day and day.day > 1)
