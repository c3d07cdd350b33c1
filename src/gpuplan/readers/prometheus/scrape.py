"""A saved copy of a server's /metrics page. It holds totals since the server started."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families

from gpuplan.core.units import LARGEST_NUMBER
from gpuplan.readers.files import Source
from gpuplan.readers.prometheus.names import WORK, spellings

_SIGN = re.compile(r'^(# TYPE [\w:]+ (counter|gauge|histogram)|[\w:]+\{\w+=".*"\} \S+)\r?$', re.M)

Sample = tuple[Mapping[str, str], float]  # its labels and its value


def read_scrape(
    lines: Iterable[str], names: Mapping[str, Sequence[str]]
) -> dict[str, list[Sample]]:
    """For each key, the samples of the first of its names that has any."""
    wanted = tuple(name for each in names.values() for name in each)
    kept = "".join(line for line in lines if line.startswith(wanted))  # the parser is slow
    found: dict[str, dict[str, Sample]] = {}
    with suppress(ValueError, IndexError):
        for family in text_string_to_metric_families(kept):
            for name, labels, value, *_ in family.samples:
                if 0 <= value < LARGEST_NUMBER:  # of scrapes saved one after another, the last
                    found.setdefault(name, {})[str(labels)] = labels, value
    spelt = ((key, name) for key, each in names.items() for name in reversed(each))
    return {key: list(found[name].values()) for key, name in spelt if name in found}


def scrape_totals(source: Source) -> dict[str, float] | None:
    """The requests and tokens that it counts, or None if the file is something else."""
    if not _SIGN.search(source.head_text[:4096]):
        return None
    names = {quantity: spellings(quantity) for quantity in WORK}
    names["requests"][:0] = spellings("succeeded")  # TGI's count of requests has some twice
    found = read_scrape(source.lines(), names)
    return {quantity: sum(value for _, value in each) for quantity, each in found.items()}
