"""The GPUs that a charge in a cloud bill is for, told from its text."""

import re
from dataclasses import dataclass, replace
from functools import cache

from gpuplan.hardware.catalog import built_in_data, load_catalog
from gpuplan.hardware.names import matching_gpus

_CLOUDS = {
    "aws": r"\baws\b|amazon",
    "azure": "microsoft|azure",
    "google": r"google|\bgcp\b",
    "oracle": r"oracle|\boci\b",
}
# These patterns are for lower-case text, and must mean the same to Python and to DuckDB.
_SIZES = {
    "aws": r"\b(?:ml\.)?(?:p|gr?|inf|trn|dl)\d[a-z0-9-]*\.(?:\d*x?large|metal)|hostusage:[pg]\d\w*",
    "azure": r"(?:\b|_)n(?:cc?|[dvg])\d{1,3}[a-z]{0,6}(?:\b|_|\d)",
}
_HOST = r"\b(a2|a3 ?(?:plus|mega|ultra)?|g2|g4) (?:[a-z]+ ){0,3}(?:core|ram|cpu)\b"
_CARD = r"\b(?:[ah]100|h200|g?b[23]00|l40s?|mi[23]\d\dx)\b"
_WORDS = rf"gpu|nvidia|\brtx|\btpu|{_CARD}"


@dataclass(frozen=True)
class Instance:
    name: str  # with its provider's
    gpu: str
    gpus_billed: float = 1  # for each hour of its charge
    gpus_per_node: int | None = None
    host: str | None = None  # the series under which its cores and memory are billed


def cloud_of(provider: str) -> str | None:
    found = (name for name, words in _CLOUDS.items() if re.search(words, provider.lower()))
    return next(found, None)


def suspect_pattern() -> str:
    """Whatever any other function here might know. It spares them the bulk of a bill."""
    clouds = built_in_data("instances")["per_gpu"].values()
    parts = (entry["pattern"] for entries in clouds for entry in entries)
    return "|".join(["(?i)" + _WORDS, *_SIZES.values(), _HOST, *parts])


def known_instance(cloud: str | None, text: str) -> Instance | None:
    """With no cloud, as in a reseller's bill, each one's names are tried."""
    for name, pattern, instance in _patterns():
        if cloud in (name, None) and (found := pattern.search(text)):
            if name == "aws" and found[0].startswith("ml."):  # SageMaker's, at a price of its own
                return replace(instance, name=f"aws {found[0]}")
            return instance
    return None


def named_card(text: str) -> str | None:
    """The catalog's card that a text names, if it names just one."""
    catalog, words = load_catalog(), re.findall(r"[a-z]+\d+[a-z]*", text)
    variant = [*re.findall(r"sxm|pcie|nvl\b", text)[:1], *re.findall(r"\b[489][046] ?gb", text)[:1]]
    detail = " ".join(variant).replace(" gb", "gb")
    found = (matching_gpus(catalog, f"{w} {detail}") or matching_gpus(catalog, w) for w in words)
    cards = {each[0].name for each in found if each}
    return cards.pop() if len(cards) == 1 else None


def host_series(cloud: str | None, text: str) -> str | None:
    """For a charge for the cores or memory of one of Google's accelerator machines."""
    found = re.search(_HOST, text) if cloud in ("google", None) else None
    return found[1].replace(" ", "").replace("plus", "mega") if found else None


def looks_like_gpu(cloud: str | None, text: str) -> bool:
    sizes = (pattern for name, pattern in _SIZES.items() if cloud in (name, None))
    return re.search("|".join([_WORDS, *sizes]), text) is not None


@cache
def _patterns() -> list[tuple[str, re.Pattern[str], Instance]]:
    found = []
    for cloud, cards in built_in_data("instances")["sizes"].items():
        for gpu, sizes in cards.items():
            for size, gpus in sizes.items():
                # Azure's meters write a size with spaces, with underscores or with neither.
                spelt = re.escape(size.lower()).replace("_", "[ _]?")
                pattern = rf"(?<![a-z\d])(ml\.)?{spelt}(?![a-z\d])"
                found.append((cloud, pattern, Instance(f"{cloud} {size}", gpu, gpus, gpus)))
    for cloud, entries in built_in_data("instances")["per_gpu"].items():
        for entry in entries:
            name, node, host = f"{cloud} {entry['name']}", entry.get("node"), entry.get("host")
            found.append((cloud, entry["pattern"], Instance(name, entry["gpu"], 1, node, host)))
    return [(cloud, re.compile(pattern), instance) for cloud, pattern, instance in found]
