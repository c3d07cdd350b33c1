"""Capacity and cost planning for LLM inference.

What `__all__` lists is public, and nothing else is. Each name is imported on first use, so that
one verb does not pay for another's libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gpuplan.api.breakeven import breakeven
    from gpuplan.api.catalog import catalog
    from gpuplan.api.compare import compare
    from gpuplan.api.decide import decide
    from gpuplan.api.demo import demo, init
    from gpuplan.api.fit import fit
    from gpuplan.api.goodput import goodput
    from gpuplan.api.peak import peak
    from gpuplan.api.traffic import traffic
    from gpuplan.capacity.goodput import Goodput
    from gpuplan.core.errors import InputError
    from gpuplan.hardware.fit import Fit
    from gpuplan.hardware.listing import CatalogListing
    from gpuplan.hardware.peak import Peak
    from gpuplan.planning.breakeven import Breakeven
    from gpuplan.planning.compare import Comparison
    from gpuplan.planning.decision import Decision
    from gpuplan.planning.traffic import TrafficSummary

__all__ = [
    "Breakeven",
    "CatalogListing",
    "Comparison",
    "Decision",
    "Fit",
    "Goodput",
    "InputError",
    "Peak",
    "TrafficSummary",
    "breakeven",
    "catalog",
    "compare",
    "decide",
    "demo",
    "fit",
    "goodput",
    "init",
    "peak",
    "traffic",
]

_HOMES = {
    "Breakeven": "planning.breakeven",
    "CatalogListing": "hardware.listing",
    "Comparison": "planning.compare",
    "Decision": "planning.decision",
    "Fit": "hardware.fit",
    "Goodput": "capacity.goodput",
    "InputError": "core.errors",
    "Peak": "hardware.peak",
    "TrafficSummary": "planning.traffic",
    "breakeven": "api.breakeven",
    "catalog": "api.catalog",
    "compare": "api.compare",
    "decide": "api.decide",
    "demo": "api.demo",
    "fit": "api.fit",
    "goodput": "api.goodput",
    "init": "api.demo",
    "peak": "api.peak",
    "traffic": "api.traffic",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuplan' has no attribute {name!r}")
    return getattr(import_module(f"gpuplan.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
