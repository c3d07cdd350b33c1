"""The table that grows as a load test goes on."""

from pathlib import Path
from typing import TextIO

from gpuplan.core.loadtest import METRIC_LABELS, Slo, Step
from gpuplan.core.runs import Run, Server
from gpuplan.core.units import duration, figure, percent
from gpuplan.readers.loadtests.own import failures
from gpuplan.report.cells import cell
from gpuplan.report.formats.text import WIDTH, printable
from gpuplan.tester.session import why_it_fails


class LiveTable:
    """Rows are only ever added, so it reads the same in a log as in a terminal."""

    def __init__(self, stream: TextIO | None, slo: Slo) -> None:
        self._stream, self._slo, self._status = stream, slo, ""
        self._metrics = list(slo.targets_s) or ["ttft", "tpot"]

    def say(self, text: str) -> None:
        if self._stream is not None:
            print("\r\x1b[K" * bool(self._status) + printable(text), file=self._stream, flush=True)
            self._status = ""

    def start(self, server: Server, file: Path | None) -> None:
        engine = " ".join(filter(None, (server.engine, server.version)))
        on_engine = f" on {engine}" * bool(engine)
        self.say(f"Testing {server.model}{on_engine}, through its {server.api} API.")
        if file is not None:
            self.say(f"Each step is saved to {file} as it ends, so Ctrl-C keeps them.")
        latencies = (f"p{self._slo.percentile:g} {METRIC_LABELS[m]}" for m in self._metrics)
        self._row("Step", "Tokens", "Offered", "Req/s", *latencies, "Errors", "Verdict")

    def during(self, stage: str, rate_rps: float | None, in_flight: int, left_s: float) -> None:
        rate = f" at {figure(rate_rps)} req/s" if rate_rps else ""
        minutes, seconds = divmod(max(int(left_s), 0), 60)
        status = f"{stage}{rate}: {in_flight:,} in flight; {minutes}:{seconds:02} left"
        if self._stream is not None and self._stream.isatty() and status != self._status:
            print(f"\r\x1b[K{status[:WIDTH]}", end="", file=self._stream, flush=True)
            self._status = status

    def add(self, run: Run, step: Step) -> None:
        reasons = why_it_fails(step, self._slo)
        verdict = f"FAIL: {reasons[0]}" if reasons else "pass"
        if run.void:
            verdict = f"does not count: {run.void}"
        elif run.purpose in ("alone", "lengths"):
            verdict = "for the model"
        elif run.purpose == "replay":
            verdict = "stopped early" if run.stopped else "played"
        verdict += f"; failures: {kinds}" if (kinds := failures(run)) else ""
        measured = (step.at_least(metric, self._slo.percentile) for metric in self._metrics)
        self._row(
            run.purpose,
            "/".join(cell(n, "{:,.0f}".format) for n in (step.prompt_tokens, step.output_tokens)),
            cell(run.offered_rps),
            figure(step.throughput_rps),
            *(cell(found and found[1], duration) for found in measured),
            cell(step.error_rate, percent),
            verdict,
        )

    def _row(self, name: str, tokens: str, *cells: str) -> None:
        *figures, verdict = cells
        self.say(f"{name:7} {tokens:>11} {' '.join(f'{each:>8}' for each in figures)}  {verdict}")
