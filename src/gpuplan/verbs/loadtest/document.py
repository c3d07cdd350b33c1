"""A load test's answer: its goodput, and a replay beside its prediction."""

from gpuplan.core.loadtest import METRIC_LABELS
from gpuplan.core.units import attained, duration, figure, plural
from gpuplan.report.cells import cell
from gpuplan.report.document import Block, Document, Group, Paragraph, Table, assumptions
from gpuplan.tester.replay import Replayed
from gpuplan.verbs.goodput import document as goodput
from gpuplan.verbs.loadtest.result import LoadTest

_SHOWN = ("lengths", "lengths_cut", "max_rate", "failures", "ignore_eos", "longer", "engine")


def document(result: LoadTest) -> Document:
    body: list[Block] = []
    if result.goodput is None or result.replay is not None:
        body.append(Paragraph(result.why_no_answer))
    if result.replay is not None:
        body += _replay(result.replay, bool(result.slo.targets_s.keys() - {"itl"}))
    if result.goodput is not None:
        body.append(Group(goodput.document(result.goodput).body))
    return Document(body, assumptions(result, *_SHOWN))


def _replay(replay: Replayed, has_targets: bool) -> list[Block]:
    speed = "its own speed" if replay.speed == 1 else f"{figure(replay.speed)} times its speed"
    rows = [["", "Measured", "Predicted", "Error"]]
    for pair in replay.latencies:
        error = pair.predicted_s and pair.predicted_s / pair.measured_s - 1
        label = f"p{pair.percentile:g} {METRIC_LABELS[pair.metric]}"
        times = duration(pair.measured_s), cell(pair.predicted_s, duration)
        rows.append([label, *times, cell(error, "{:+.1%}".format)])
    if has_targets:
        shares = attained(replay.measured_attainment), cell(replay.predicted_attainment, attained)
        rows.append(["On target", *shares, ""])
    played = f"Replayed {plural(replay.requests, 'request')} of the log at {speed}."
    return [Paragraph(played), Table(rows)]
