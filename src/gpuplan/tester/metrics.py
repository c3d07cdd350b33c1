"""What one reading of a server's /metrics tells of its cache."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from gpuplan.readers.prometheus.names import spellings
from gpuplan.readers.prometheus.scrape import Sample, read_scrape

_NAMES = {
    "hits": spellings("cached_tokens"),
    "prompts": spellings("prompt_tokens"),
    "preemptions": spellings("preemptions"),
    "usage": spellings("kv_usage"),
    "config": ["vllm:cache_config_info"],
    "size": ["sglang:max_total_num_tokens"],
}


@dataclass(frozen=True)
class Scrape:
    """It is empty where the server has no metrics, and then all that it tells is None."""

    series: Mapping[str, list[Sample]] = field(default_factory=dict)  # by the keys of `_NAMES`

    @classmethod
    def of(cls, text: str) -> "Scrape":
        return cls(read_scrape(text.splitlines(True), _NAMES))

    def since(self, before: "Scrape", counter: str) -> float | None:
        if counter not in self.series or counter not in before.series:
            return None
        now, then = (sum(value for _, value in each.series[counter]) for each in (self, before))
        return now - then if now >= then else None

    def hit_rate_since(self, before: "Scrape") -> float | None:
        hits, prompts = self.since(before, "hits"), self.since(before, "prompts")
        return min(hits / prompts, 1.0) if hits is not None and prompts else None

    @property
    def cache_usage(self) -> float | None:
        return max((value for _, value in self.series.get("usage", ())), default=None)

    @property
    def engines(self) -> int:
        """Behind the one port, as under vLLM's data parallelism."""
        return max(len({labels.get("engine") for labels, _ in self.series.get("usage", ())}), 1)

    @property
    def cache_tokens(self) -> float | None:
        for labels, _ in self.series.get("config", ()):
            with suppress(KeyError, ValueError):
                return int(labels["kv_cache_size_tokens"])
            with suppress(KeyError, ValueError):
                return int(labels["num_gpu_blocks"]) * int(labels["block_size"])
        return next((value for _, value in self.series.get("size", ())), None)
