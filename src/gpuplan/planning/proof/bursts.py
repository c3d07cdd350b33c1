"""Replay the chosen fleet, and find the smallest burst factor that makes it pass."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.executor import width
from gpuplan.core.results import Notice
from gpuplan.core.units import attained, money
from gpuplan.planning.case import Case
from gpuplan.planning.proof.results import PoolProof, attainment
from gpuplan.planning.proof.stage import Stage, for_each, on_fleet, own_buckets, rules_assumption
from gpuplan.planning.search.choose import Choice, choose
from gpuplan.planning.sizing import Sizing, size
from gpuplan.simulation.replay import Tally

MOST_BURST = 8.0  # times the plan's own factor
_FIRST_STEP = 1.3
_CLOSE = 1.02
_MOST_ROUNDS = 10


@dataclass
class Proved:
    case: Case
    sizing: Sizing
    choice: Choice
    proofs: dict[str, PoolProof] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    assumptions: list[Notice] = field(default_factory=list)


def prove(case: Case, sizing: Sizing, choice: Choice, series: bool = True) -> Proved:
    """Logs come first, and their factors are applied. A series only gives advice."""
    proved = Proved(case, sizing, choice)
    for synthetic in (False, True)[: 1 + series]:
        names = [
            workload.name
            for workload in case.workloads
            if (workload.log is None) == synthetic
            and any(candidate.calibrate for candidate in workload.candidates)
            and any(pool.name == workload.name for pool in sizing.problem.pools)
        ]
        if names and choice.best is not None and choice.best.schedule.serving:
            _Search(proved, synthetic).run(names)
    if any(proof.passed is not None for proof in proved.proofs.values()):
        proved.assumptions.append(rules_assumption(case.rules))
    return proved


class _Search:
    def __init__(self, proved: Proved, synthetic: bool) -> None:
        self._proved, self._synthetic = proved, synthetic
        self._tallies: dict[str, Tally] = {}

    def run(self, names: Sequence[str]) -> None:
        proved = self._proved
        stages = dict(self._trusted(names))
        first = self._run(stages)
        failing = {name: stage for name, stage in stages.items() if first[name].reasons}
        hopeless = dict(
            zip(failing, for_each(Stage.why_out_of_reach, failing.values()), strict=True)
        )
        stated = {w.name: w.burst_factor for w in proved.case.workloads}
        factors, found = self._bisect({n: stated[n] for n in hopeless if not hopeless[n]})
        extra = None
        if found is not None and found.choice.best and proved.choice.best:
            extra = found.choice.best.monthly_cost - proved.choice.best.monthly_cost
            if not self._synthetic:
                proved.case, proved.sizing, proved.choice = found.case, found.sizing, found.choice
        final = first | self._run(self._stages(proved, stages))
        for name, stage in stages.items():
            last = final[name]
            reason = "; ".join(last.reasons) or None
            proved.proofs[name] = PoolProof(
                passed=not last.reasons,
                reason=reason,
                synthetic=self._synthetic,
                slo_attainment=attainment([last]),
                unburst_slo_attainment=attainment([first[name]]),
                burst_factor=factors.get(name),
                burst_monthly_cost=extra if name in factors else None,
            )
            proved.assumptions += stage.assumptions()
            proved.warnings += stage.doubts()
            proved.warnings += stage.narrow_pass(last)
            if reason:
                proved.warnings.insert(0, self._failure(name, hopeless.get(name)))

    def _trusted(self, names: Sequence[str]) -> Iterator[tuple[str, Stage]]:
        for name in names:
            try:
                stage = self._stage(self._proved, name)
                doubt = stage.distrust
            except InputError as error:
                doubt = Notice("not_replayed", f"{name}: {error}")
            if doubt is None:
                yield name, stage
                continue
            reason = doubt.message.partition(": ")[2]
            self._proved.proofs[name] = PoolProof(None, reason, self._synthetic, *[None] * 4)
            self._proved.warnings.append(Notice(doubt.code, f"{doubt.message} (so no replay)"))

    def _bisect(self, stated: Mapping[str, float]) -> tuple[dict[str, float], Proved | None]:
        """All pools at once. Gives each one's lowest factor that passed, and the fleet for them."""
        low, high = dict(stated), dict.fromkeys(stated, math.inf)
        passing: dict[str, float] = {}
        for _ in range(_MOST_ROUNDS):
            tried = {name: _next_factor(stated[name], low[name], high[name]) for name in stated}
            if not (open_ := {name: factor for name, factor in tried.items() if factor}):
                break
            # Spare workers try the next round's fleets too: for a pass, and for a failure.
            ahead = [
                {name: _next_factor(stated[name], low[name], f) or f for name, f in open_.items()},
                {name: _next_factor(stated[name], f, high[name]) or f for name, f in open_.items()},
            ][: max(width() // len(open_) - 1, 0) // 2 * 2]
            now, *later = (self._stages(self._with(passing | f), open_) for f in (open_, *ahead))
            tallies = self._run(now, [stage for stages in later for stage in stages.values()])
            for name, factor in open_.items():
                tally = tallies.get(name)
                if tally is None or not tally.reasons:  # past a cap, or enough
                    high[name] = factor
                    passing |= {name: factor} if tally else {}
                else:
                    low[name] = factor
        return passing, self._with(passing) if passing else None

    def _with(self, factors: Mapping[str, float]) -> Proved:
        case = self._proved.case
        workloads = [
            replace(w, burst_factor=factors.get(w.name, w.burst_factor)) for w in case.workloads
        ]
        sizing = size(case := replace(case, workloads=tuple(workloads)))
        return Proved(case, sizing, choose(sizing.problem))

    def _stages(self, proved: Proved, names: Iterable[str]) -> dict[str, Stage]:
        """Of the pools that have a fleet which can be replayed with trust."""
        stages = {}
        for name in names:
            with suppress(InputError):
                stages[name] = self._stage(proved, name)
        return {name: stage for name, stage in stages.items() if not stage.distrust}

    def _stage(self, proved: Proved, name: str) -> Stage:
        if (best := proved.choice.best) is None:
            raise InputError("no fleet serves it")
        workload = next(each for each in proved.case.workloads if each.name == name)
        stage = on_fleet(proved.case, proved.sizing, best.schedule, workload)
        if not self._synthetic:
            return stage
        needed = np.zeros_like(stage.factors)
        needed[own_buckets(proved.sizing, workload)] = (
            proved.sizing.problem.pool(name).configs[0].replicas
        )
        return stage.busiest_hour(needed)

    def _run(self, stages: Mapping[str, Stage], ahead: Sequence[Stage] = ()) -> dict[str, Tally]:
        if any(stage.key not in self._tallies for stage in stages.values()):
            new = {s.key: s for s in (*stages.values(), *ahead) if s.key not in self._tallies}
            self._tallies |= zip(new, for_each(Stage.run, new.values()), strict=True)
        return {name: self._tallies[stage.key] for name, stage in stages.items()}

    def _failure(self, name: str, hopeless: str | None) -> Notice:
        proof = self._proved.proofs[name]
        if hopeless:
            return Notice(
                "more_gpus_cannot_help",
                f"{name}: {hopeless}, so more GPUs cannot help it pass, and none are added; loosen "
                f"the target or use a faster config, and run again ("
                f"{attained(proof.slo_attainment)} are on target now, and more GPUs may be needed "
                "then)",
            )
        what = "its busiest hour, with synthetic arrivals," if self._synthetic else "its replay"
        fix = f"no burst factor up to {MOST_BURST:g} that the offers allow mends that"
        if proof.burst_factor and self._synthetic:
            cost = money(proof.burst_monthly_cost or 0, self._proved.case.currency)
            fix = f"a burst_factor of {proof.burst_factor:g} would pass, for {cost} more a month"
        elif hosted := [o for o in self._proved.choice.options if o.strategy == "api"]:
            cost = money(hosted[0].monthly_cost, self._proved.case.currency)
            fix += f", but the hosted API alone would take it all for {cost} a month"
        return Notice(
            "bursts_need_margin" if self._synthetic else "replay_fails",
            f"{name}: {what} meets the objective for {attained(proof.slo_attainment)} of "
            f"requests ({proof.reason}); {fix}",
        )


def _next_factor(stated: float, low: float, high: float) -> float | None:
    """In hundredths, so that it can be written into a plan. None when the search is over."""
    if high == math.inf:
        factor = min(low * max(_FIRST_STEP, low / stated), stated * MOST_BURST)
    elif high > low * _CLOSE:
        factor = math.sqrt(low * high)
    else:
        return None
    return factor if low < (factor := round(factor, 2)) < high else None
