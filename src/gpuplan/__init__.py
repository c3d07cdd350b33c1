"""Capacity and cost planning for LLM inference.

What `__all__` lists is public, and nothing else is. Each name is imported on first use, so that
one verb does not pay for another's libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gpuplan.api.breakeven import breakeven
    from gpuplan.api.decide import decide
    from gpuplan.api.demo import demo, init
    from gpuplan.api.goodput import goodput
    from gpuplan.api.traffic import traffic
    from gpuplan.capacity.goodput import Goodput
    from gpuplan.core.errors import InputError
    from gpuplan.planning.breakeven import Breakeven
    from gpuplan.planning.decision import Decision
    from gpuplan.planning.traffic import TrafficSummary

__all__ = [
    "Breakeven",
    "Decision",
    "Goodput",
    "InputError",
    "TrafficSummary",
    "breakeven",
    "decide",
    "demo",
    "goodput",
    "init",
    "traffic",
]

_HOMES = {
    "Breakeven": "planning.breakeven",
    "Decision": "planning.decision",
    "Goodput": "capacity.goodput",
    "InputError": "core.errors",
    "TrafficSummary": "planning.traffic",
    "breakeven": "api.breakeven",
    "decide": "api.decide",
    "demo": "api.demo",
    "goodput": "api.goodput",
    "init": "api.demo",
    "traffic": "api.traffic",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuplan' has no attribute {name!r}")
    return getattr(import_module(f"gpuplan.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
