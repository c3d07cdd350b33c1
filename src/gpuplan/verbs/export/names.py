"""Kubernetes names for whatever a plan calls things."""

import re
from collections import Counter
from collections.abc import Iterable

from gpuplan.core.errors import InputError, shown
from gpuplan.core.results import fingerprint

# Past this, Kubernetes cuts a Deployment's name short in the names of its pods. KEDA allows 54.
_LONGEST = 46
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"


def distinct(wanted: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """A name for each list of words. Those that would clash or be cut end in a digest."""
    plain = {
        words: re.sub("[^a-z0-9]+", "-", "-".join(words).lower()).strip("-") for words in wanted
    }
    counts = Counter(plain.values())
    return {
        words: name
        if 0 < len(name) <= _LONGEST and (counts[name] == 1 or words == (name,))
        else f"{name[: _LONGEST - 9].rstrip('-') or 'pool'}-{fingerprint(words)[:8]}"
        for words, name in plain.items()
    }


def plain_name(word: str) -> str:
    return distinct([(word,)])[word,]


def checked(name: str, dots: bool = False) -> str:
    """A name that the user gave, which is never changed. A Deployment's may have dots."""
    pattern, most = (rf"{_LABEL}(\.{_LABEL})*", 253) if dots else (_LABEL, 63)
    if len(name) > most or not re.fullmatch(pattern, name):
        raise InputError(
            f"{shown(name)} is not a Kubernetes name; use at most {most} lower-case letters, "
            "digits and hyphens, with no hyphen at either end"
        )
    return name


def pod_pattern(deployment: str) -> str:
    """Its pods, and not those of a Deployment whose name only starts alike."""
    pattern = f"{deployment}-[a-z0-9]+-[a-z0-9]+"
    if len(deployment) > _LONGEST:
        pattern = f"{f'{deployment}-'[:58]}[-a-z0-9]+"
    return pattern.replace(".", "[.]")
