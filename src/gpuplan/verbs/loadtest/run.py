"""`loadtest`: what a running server sustains."""

import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from gpuplan.core.errors import InputError
from gpuplan.core.files import check_writable, replaces_an_input
from gpuplan.core.units import DAY_S
from gpuplan.plan.file.faults import read_options
from gpuplan.tester.client import parse_url
from gpuplan.tester.event_loop import allow_many_sockets, run_to_its_end
from gpuplan.verbs.arguments import Duration, Number, Paths, path_list, read_from
from gpuplan.verbs.loadtest.conduct import Conduct
from gpuplan.verbs.loadtest.live import LiveTable
from gpuplan.verbs.loadtest.result import LoadTest
from gpuplan.verbs.loadtest.workload import MOST_TOKENS, Options, workload_of

_SHORTEST_S, _SHORTEST_CONTEXT = 3.0, 32
_NOT_OPTIONS = ("url", "output", "traffic", "replay", "start", "progress")
_OF_A_FILE = ("columns", "where", "exclude", "time_unit", "time_zone", "date_order", "step")


def loadtest(
    url: str,
    *,
    output: str | Path | None = None,
    model: str | None = None,
    traffic: Paths | None = None,
    prompt_tokens: Number | None = None,
    output_tokens: Number | None = None,
    context: int | str | None = None,
    ttft: Duration | None = None,
    tpot: Duration | None = None,
    itl: Duration | None = None,
    e2e: Duration | None = None,
    percentile: Number = 99,
    error_rate: Number = 0.01,
    max_time: Duration = "10m",
    max_rate: Number = 1000,
    rate: Number | Iterable[Number] | None = None,
    replay: Paths | None = None,
    start: str | None = None,
    tests: Paths | None = None,
    columns: Mapping[str, str] | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    exclude: Mapping[str, str | Sequence[str]] | None = None,
    time_unit: str | None = None,
    time_zone: str | None = None,
    date_order: str | None = None,
    step: Duration | None = None,
    progress: TextIO | None = None,
) -> LoadTest:
    """Put load on an OpenAI-compatible server, find its goodput, and save every request's timings.

    `output` is written again after each step, and `progress` gets a row for each. The key comes
    from OPENAI_API_KEY.
    """
    given: dict[str, Any] = locals() | dict.fromkeys(_NOT_OPTIONS)
    given |= {"files": path_list(replay) or path_list(traffic), "tests": path_list(tests)}
    root, api = parse_url(url)
    spec, replaying = read_options(Options, given), bool(path_list(replay))
    file = None if output is None else Path(output)
    if faults := list(_faults(spec, replaying, bool(path_list(traffic)), start, file)):
        raise InputError(*faults)
    if file is not None:
        check_writable(file)
    test = Conduct(spec, workload_of(spec, replaying, start), file, LiveTable(progress, spec.slo))
    allow_many_sockets()
    gc.freeze()  # looking through the libraries' objects for garbage would delay requests
    try:
        session = run_to_its_end(test.run(root, api))
    finally:
        gc.unfreeze()
    return read_from(test.finish(session), [*spec.files, *spec.tests])


def _faults(
    spec: Options, replaying: bool, has_traffic: bool, start: str | None, file: Path | None
) -> Iterator[str]:
    if replaying and has_traffic:
        yield "--replay takes its lengths from its own log; remove --traffic"
    if spec.tests and not replaying:
        yield "--tests is what a replay is predicted from; add --replay FILE"
    if start is not None and not replaying:
        yield "--start is a time in the log of a replay; add --replay FILE"
    if replaying and spec.rate[1:]:
        yield "--rate: a replay has one mean rate; give one"
    if max(spec.rate, default=0) > spec.max_rate:
        yield "--rate: is above --max-rate; lower it, or raise that"
    if not _SHORTEST_S <= spec.max_time <= DAY_S:
        yield "--max-time: give from 3s to 1d, like 10m"
    if spec.max_rate * spec.max_time < 10:
        yield "--max-rate: allows under ten requests in --max-time; raise either"
    if spec.context and not _SHORTEST_CONTEXT <= spec.context <= MOST_TOKENS:
        yield f"--context: give from {_SHORTEST_CONTEXT} to {MOST_TOKENS:,} tokens"
    if not spec.files and any(getattr(spec, name) for name in _OF_A_FILE):
        yield "the flags that say how to read a file need one; add --traffic FILE"
    if file and file.suffix.lower() not in (".json", ""):
        yield f"{file}: this command writes JSON; name it .json"
    inputs = (source.path for source in (*spec.files, *spec.tests))
    if file and (refusal := replaces_an_input(file, inputs)):
        yield refusal
