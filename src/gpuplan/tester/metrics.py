"""What one reading of a server's /metrics tells of its cache."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families

from gpuplan.core.units import LARGEST_NUMBER
from gpuplan.readers.prometheus.names import spellings

_NAMES = {
    "hits": spellings("cached_tokens"),
    "prompts": spellings("prompt_tokens"),
    "preemptions": spellings("preemptions"),
    "usage": spellings("kv_usage"),
    "config": ["vllm:cache_config_info"],
    "size": ["sglang:max_total_num_tokens"],
}
_WANTED = tuple(name for names in _NAMES.values() for name in names)

Series = tuple[Mapping[str, str], float]  # its labels and its value


@dataclass(frozen=True)
class Scrape:
    """It is empty where the server has no metrics, and then all that it tells is None."""

    series: Mapping[str, list[Series]] = field(default_factory=dict)  # by the keys of `_NAMES`

    @classmethod
    def of(cls, text: str) -> "Scrape":
        # The parser is slow, and a scrape is read while requests are falling due.
        kept = "".join(line for line in text.splitlines(True) if line.startswith(_WANTED))
        found: dict[str, list[Series]] = {}
        with suppress(ValueError, IndexError):
            for family in text_string_to_metric_families(kept):
                for sample in family.samples:
                    if 0 <= sample.value < LARGEST_NUMBER:
                        found.setdefault(sample.name, []).append((sample.labels, sample.value))
        spelt = ((key, name) for key, names in _NAMES.items() for name in reversed(names))
        return cls({key: found[name] for key, name in spelt if name in found})  # the first wins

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
