"""The answer to `loadtest`, which is also the file that it saves."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from gpuplan.capacity.goodput import Goodput, summarise_goodput
from gpuplan.capacity.mix import judge_mixes
from gpuplan.capacity.next_test import longer_time
from gpuplan.core.loadtest import Slo
from gpuplan.core.results import NOT_IN_JSON, Notice, Result
from gpuplan.core.runs import Run, Server
from gpuplan.core.units import figure
from gpuplan.readers.loadtests.formats import step_notices
from gpuplan.readers.loadtests.own import failures
from gpuplan.tester.replay import Replayed
from gpuplan.tester.session import Session

_METHOD = Notice(
    "arrivals",
    "Requests arrive at random, whatever the server does, and latency runs from when each was due. "
    "Prompts are random words, so nothing is found in a prefix cache.",
)


@dataclass(frozen=True)
class LoadTest(Result):
    """Saved as JSON, it is accepted wherever load tests are."""

    kind: ClassVar[str] = "loadtest"
    finished: bool  # false in a file that Ctrl-C left
    slo: Slo
    server: Server
    goodput_rps: float | None
    goodput_high_rps: float | None
    nearest_miss: str | None  # why there is no answer
    replay: Replayed | None
    steps: tuple[Run, ...] = field(repr=False)
    goodput: Goodput | None = field(metadata=NOT_IN_JSON, repr=False)  # if a knee was sought

    @property
    def why_no_answer(self) -> str | None:
        return self.nearest_miss


def _why_no_answer(runs: Sequence[Run], goodput: Goodput | None, replayed: bool) -> str | None:
    if runs[-1].lost_the_server and (replayed or goodput is None or goodput.why_no_answer):
        return "The server stopped taking connections during the test; see its log for why."
    if replayed:
        return runs[0].void and f"The replay does not count: {runs[0].void}."
    if goodput is not None:
        if "only to steer" in (goodput.why_no_answer or ""):
            return "No full step passed in the time; raise --max-time."
        return goodput.why_no_answer
    failed = failures(runs[0]) and f"single requests failed by {failures(runs[0])}"
    return f"No step at a set rate could be run: {runs[0].void or failed or 'raise --max-time'}."


def summarise(
    session: Session, notices: Sequence[Notice], replay: Replayed | None, finished: bool
) -> LoadTest:
    runs, goodput = session.runs, None
    both = zip(runs, session.steps, strict=True)
    own = [step for run, step in both if run.purpose in ("scout", "full")]
    found = [*notices, *step_notices(session.steps)]
    if own:
        goodput = summarise_goodput(mixes := judge_mixes(own, session.slo), [])
        found += [*goodput.assumptions, *goodput.warnings]
        if any(each.code == "short_run" for each in goodput.warnings):
            time = longer_time(session.slo, mixes[0].lengths, mixes[0]) or "10m"
            message = f"For steps that are long enough, use --max-time {time}."
            found.append(Notice("longer", message))
        # The command that they would suggest is this one.
        results = tuple(replace(mix, next_command=None) for mix in goodput.mixes)
        goodput, most_rps = replace(goodput, mixes=results), session.max_rate_rps
        if goodput.goodput_high_rps is None and any(run.offered_rps == most_rps for run in runs):
            message = f"The test went no higher than --max-rate, {figure(most_rps)} req/s."
            found.append(Notice("max_rate", message))
    return LoadTest(
        finished=finished,
        slo=session.slo,
        server=session.server,
        goodput_rps=goodput.goodput_rps if goodput else None,
        goodput_high_rps=goodput.goodput_high_rps if goodput else None,
        nearest_miss=_why_no_answer(runs, goodput, replay is not None),
        replay=replay,
        steps=tuple(runs),
        goodput=goodput,
        assumptions=(_METHOD,),
        warnings=tuple(found),
    )
