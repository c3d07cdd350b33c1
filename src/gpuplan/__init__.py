"""Capacity and cost planning for LLM inference.

What `__all__` lists is public, and nothing else is. Each name is imported on first use, so that
one verb does not pay for another's libraries.
"""

from importlib import import_module

__version__ = "0.1.0"
TYPE_CHECKING = False  # and not from typing, whose import would come before Ctrl-C is handled

if TYPE_CHECKING:
    from gpuplan.capacity.diagnosis import Diagnosis as Diagnosis
    from gpuplan.capacity.goodput import Goodput as Goodput
    from gpuplan.core.errors import InputError as InputError
    from gpuplan.decision.result import Decision as Decision
    from gpuplan.proof.results import Replay as Replay
    from gpuplan.readers.prometheus.summary import PrometheusImport as PrometheusImport
    from gpuplan.simulation.calibration import Calibration as Calibration
    from gpuplan.simulation.predict import Prediction as Prediction
    from gpuplan.verbs.advise.run import advise as advise
    from gpuplan.verbs.breakeven import Breakeven as Breakeven
    from gpuplan.verbs.breakeven import breakeven as breakeven
    from gpuplan.verbs.catalog import CatalogListing as CatalogListing
    from gpuplan.verbs.catalog import catalog as catalog
    from gpuplan.verbs.compare.result import Comparison as Comparison
    from gpuplan.verbs.compare.run import compare as compare
    from gpuplan.verbs.decide import decide as decide
    from gpuplan.verbs.decide import replay as replay
    from gpuplan.verbs.demo import demo as demo
    from gpuplan.verbs.demo import init as init
    from gpuplan.verbs.diagnose.run import diagnose as diagnose
    from gpuplan.verbs.diff.result import Diff as Diff
    from gpuplan.verbs.diff.run import diff as diff
    from gpuplan.verbs.export.result import Export as Export
    from gpuplan.verbs.export.run import export as export
    from gpuplan.verbs.fit import Fit as Fit
    from gpuplan.verbs.fit import fit as fit
    from gpuplan.verbs.goodput.run import goodput as goodput
    from gpuplan.verbs.loadtest.result import LoadTest as LoadTest
    from gpuplan.verbs.loadtest.run import loadtest as loadtest
    from gpuplan.verbs.peak import Peak as Peak
    from gpuplan.verbs.peak import peak as peak
    from gpuplan.verbs.prometheus.run import import_prometheus as import_prometheus
    from gpuplan.verbs.simulate.run import calibrate as calibrate
    from gpuplan.verbs.simulate.run import predict as predict
    from gpuplan.verbs.track.result import Tracking as Tracking
    from gpuplan.verbs.track.run import track as track
    from gpuplan.verbs.traffic.result import TrafficSummary as TrafficSummary
    from gpuplan.verbs.traffic.run import traffic as traffic

_HOMES = {
    "Breakeven": "verbs.breakeven",
    "Calibration": "simulation.calibration",
    "CatalogListing": "verbs.catalog",
    "Comparison": "verbs.compare.result",
    "Decision": "decision.result",
    "Diagnosis": "capacity.diagnosis",
    "Diff": "verbs.diff.result",
    "Export": "verbs.export.result",
    "Fit": "verbs.fit",
    "Goodput": "capacity.goodput",
    "InputError": "core.errors",
    "LoadTest": "verbs.loadtest.result",
    "Peak": "verbs.peak",
    "Prediction": "simulation.predict",
    "PrometheusImport": "readers.prometheus.summary",
    "Replay": "proof.results",
    "Tracking": "verbs.track.result",
    "TrafficSummary": "verbs.traffic.result",
    "advise": "verbs.advise.run",
    "breakeven": "verbs.breakeven",
    "calibrate": "verbs.simulate.run",
    "catalog": "verbs.catalog",
    "compare": "verbs.compare.run",
    "decide": "verbs.decide",
    "demo": "verbs.demo",
    "diagnose": "verbs.diagnose.run",
    "diff": "verbs.diff.run",
    "export": "verbs.export.run",
    "fit": "verbs.fit",
    "goodput": "verbs.goodput.run",
    "import_prometheus": "verbs.prometheus.run",
    "init": "verbs.demo",
    "loadtest": "verbs.loadtest.run",
    "peak": "verbs.peak",
    "predict": "verbs.simulate.run",
    "replay": "verbs.decide",
    "track": "verbs.track.run",
    "traffic": "verbs.traffic.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuplan' has no attribute {name!r}")
    return getattr(import_module(f"gpuplan.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
