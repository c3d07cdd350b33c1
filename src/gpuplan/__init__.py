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
    from gpuplan.api.decide import decide, replay
    from gpuplan.api.demo import demo, init
    from gpuplan.api.diagnose import diagnose
    from gpuplan.api.diff import diff
    from gpuplan.api.fit import fit
    from gpuplan.api.goodput import goodput
    from gpuplan.api.peak import peak
    from gpuplan.api.prometheus import import_prometheus
    from gpuplan.api.simulate import calibrate, predict
    from gpuplan.api.traffic import traffic
    from gpuplan.capacity.goodput import Goodput
    from gpuplan.core.errors import InputError
    from gpuplan.hardware.fit import Fit
    from gpuplan.hardware.listing import CatalogListing
    from gpuplan.hardware.peak import Peak
    from gpuplan.planning.breakeven import Breakeven
    from gpuplan.planning.compare import Comparison
    from gpuplan.planning.decision import Decision
    from gpuplan.planning.diagnosis import Diagnosis
    from gpuplan.planning.diff import Diff
    from gpuplan.planning.proof.results import Replay
    from gpuplan.planning.traffic import TrafficSummary
    from gpuplan.readers.prometheus.summary import PrometheusImport
    from gpuplan.simulation.calibration import Calibration
    from gpuplan.simulation.predict import Prediction

__all__ = [
    "Breakeven",
    "Calibration",
    "CatalogListing",
    "Comparison",
    "Decision",
    "Diagnosis",
    "Diff",
    "Fit",
    "Goodput",
    "InputError",
    "Peak",
    "Prediction",
    "PrometheusImport",
    "Replay",
    "TrafficSummary",
    "breakeven",
    "calibrate",
    "catalog",
    "compare",
    "decide",
    "demo",
    "diagnose",
    "diff",
    "fit",
    "goodput",
    "import_prometheus",
    "init",
    "peak",
    "predict",
    "replay",
    "traffic",
]

_HOMES = {
    "Breakeven": "planning.breakeven",
    "Calibration": "simulation.calibration",
    "CatalogListing": "hardware.listing",
    "Comparison": "planning.compare",
    "Decision": "planning.decision",
    "Diagnosis": "planning.diagnosis",
    "Diff": "planning.diff",
    "Fit": "hardware.fit",
    "Goodput": "capacity.goodput",
    "InputError": "core.errors",
    "Peak": "hardware.peak",
    "Prediction": "simulation.predict",
    "PrometheusImport": "readers.prometheus.summary",
    "Replay": "planning.proof.results",
    "TrafficSummary": "planning.traffic",
    "breakeven": "api.breakeven",
    "calibrate": "api.simulate",
    "catalog": "api.catalog",
    "compare": "api.compare",
    "decide": "api.decide",
    "demo": "api.demo",
    "diagnose": "api.diagnose",
    "diff": "api.diff",
    "fit": "api.fit",
    "goodput": "api.goodput",
    "import_prometheus": "api.prometheus",
    "init": "api.demo",
    "peak": "api.peak",
    "predict": "api.simulate",
    "replay": "api.decide",
    "traffic": "api.traffic",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuplan' has no attribute {name!r}")
    return getattr(import_module(f"gpuplan.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
