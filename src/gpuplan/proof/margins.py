"""Finding each pool's smallest burst margin at which the cheapest fleet passes its replay."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from gpuplan.core.executor import width
from gpuplan.core.fleet import Limits, Outlook
from gpuplan.core.offers import Held, HostedApi, NamedCost, Offer
from gpuplan.optimise.choose import Choice, choose
from gpuplan.optimise.ledger import held_months, level
from gpuplan.optimise.priced import Strategy
from gpuplan.proof.stage import Stage, for_each, on_fleet
from gpuplan.simulation.records import COMPLETED
from gpuplan.simulation.replay import MOST_REPLICAS, Tally
from gpuplan.sizing.case import Case, Workload
from gpuplan.sizing.size import Sizing, size

# A margin may take the peak to this many times its mean need, or to this many replicas if more.
_MOST_MARGIN, _ALWAYS_TRIED_REPLICAS = 128.0, 64
_FIRST_STEP = 1.3
_CLOSE = 1.02
_MOST_MISSES = 1.5  # times what the percentile allows, for those of all targets together
_DEAR_REQUEST = 1000.0  # more than a request costs on a GPU, in any currency
_MOST_PASSES = 3  # pools that share a fleet can undo each other's margins


@dataclass(frozen=True)
class Attempt:
    """The cheapest fleet at some margins, set up for a replay."""

    case: Case
    sizing: Sizing
    choice: Choice
    stages: Mapping[str, Stage]  # by pool
    untested: Mapping[str, str]  # by pool: a config that serves it, and that its stage lacks
    too_large: tuple[str, ...]  # the pools that have too many replicas for a stage
    strategy: Strategy | None  # the only one that was considered

    @property
    def monthly_cost(self) -> float:
        return math.inf if self.choice.best is None else self.choice.best.monthly_cost


def attempt(
    case: Case,
    only_best: bool = False,
    strategy: Strategy | None = None,
    sizing: Sizing | None = None,
) -> Attempt:
    sizing, stages, untested = sizing or size(case), {}, {}
    choice = choose(sizing.problem, only_best=only_best and strategy is None)
    if strategy is not None:
        choice = replace(choice, options=tuple(o for o in choice.options if o.strategy == strategy))
    serving = () if choice.best is None else choice.best.schedule.serving
    for name in dict.fromkeys(part.pool.name for part in serving):
        workload, sized, best = case.workload(name), sizing, choice.best
        tested = {each.name for each in workload.candidates if each.calibrate}
        used = (part.config.name for part in serving if part.pool.name == name)
        if others := [config for config in used if config not in tested]:
            # Less knowledge must not buy fewer GPUs, so these take the tested configs' margin.
            untested[name], sized = others[0], _with_configs(sizing, name, tested)
            best = choose(sized.problem, only_best=True).best if tested else None
        if best is not None and any(part.pool.name == name for part in best.schedule.serving):
            stages[name] = on_fleet(case, sized, best.schedule, workload, sampled=True)
    small = {n: s for n, s in stages.items() if s.setting.most_replicas <= MOST_REPLICAS}
    too_large = tuple(name for name in stages if name not in small and name not in untested)
    return Attempt(case, sizing, choice, small, untested, too_large, strategy)


def _with_configs(sizing: Sizing, name: str, kept: Collection[str]) -> Sizing:
    pools = (
        replace(pool, configs=tuple(c for c in pool.configs if c.name in kept))
        if pool.name == name
        else pool
        for pool in sizing.problem.pools
    )
    return replace(sizing, problem=replace(sizing.problem, pools=tuple(pools)))


def without_spares(tried: Attempt) -> Case:
    """GPUs that today's traffic does not need absorb its bursts, and hide the margin that it would
    need in a required scenario or in the months ahead. This is the case that shows that margin."""
    case, best, outlook = tried.case, tried.choice.best, tried.case.outlook or Outlook(0, ())
    growth = max([1.0, *(level(each.traffic_growth, outlook.months) for each in outlook.futures)])
    ending = {offer.name for offer in case.offers if held_months(offer) < outlook.months}
    failures = [scenario.failed_gpus for scenario in case.scenarios if scenario.required]
    # Orders are placed at margins already found.
    if (
        not (best and case.tested and (growth > 1 or ending or failures))
        or case.signed_gpus is not None
    ):
        return case

    def bare(offer: Offer) -> Offer:
        """In single GPUs. Those that are there in every month still absorb the bursts of quiet
        hours, so they stay, shrunk by as much as the traffic grows."""
        fixed, node = best.fleet.fixed_gpus, offer.gpus_per_node
        kept = min(fixed.get(offer.name, 0) - offer.held_gpus, node)
        kept += offer.held_gpus * (offer.name not in ending) - max(failures, default=0)
        held = Held(gpus, offer.price_per_gpu_hour) if (gpus := int(kept / growth)) > 0 else None
        rents_a_node = node > 1 and not fixed and offer.name in best.schedule.elastic_gpus
        warm = int(max(offer.warm_gpus, node * rents_a_node) / growth)
        # An hourly price includes what is paid for each node.
        single = replace(offer, gpus_per_node=1, ownership=None, upfront_per_node=0.0)
        return replace(single, held=held, warm_minimum_gpus=warm)

    offers, apis = tuple(map(bare, case.offers)), tuple(map(_last_resort, case.apis))
    return replace(case.at_most_traffic(), offers=offers, apis=apis, outlook=None, limits=Limits())


def _last_resort(api: HostedApi) -> HostedApi:
    """A pool that an API serves is not replayed, though GPUs may serve it in another month."""
    return replace(api, costs=(*api.costs, NamedCost("last resort", per_request=_DEAR_REQUEST)))


def sizes_by_replay(workload: Workload) -> bool:
    """A stated burst margin replaces the margin of a series. A log shows what it really needs."""
    return workload.log is not None or workload.stated_burst_factor is None


class Replays:
    """It runs no stage twice."""

    def __init__(self) -> None:
        self._tallies: dict[str, Tally] = {}

    def of(self, stages: Mapping[str, Stage], ahead: Sequence[Stage] = ()) -> dict[str, Tally]:
        if any(stage.key not in self._tallies for stage in stages.values()):
            new = {s.key: s for s in (*stages.values(), *ahead) if s.key not in self._tallies}
            self._tallies |= zip(new, for_each(Stage.run, new.values()), strict=True)
        return {name: self._tallies[stage.key] for name, stage in stages.items()}

    def failing(self, tried: Attempt) -> list[str]:
        return [name for name, tally in self._of_sizing(tried).items() if tally.reasons]

    def _of_sizing(self, tried: Attempt) -> dict[str, Tally]:
        return self.of({n: s for n, s in tried.stages.items() if sizes_by_replay(s.workload)})

    def with_margins(self, tried: Attempt, most_cost: float = math.inf) -> Attempt:
        """Margins raised until the pools pass, as far as the offers and `most_cost` allow."""
        if (bare := without_spares(tried)) is not tried.case:
            found = self.with_margins(attempt(bare, True, tried.strategy))
            if self.failing(found):  # the quotas must then be seen to fall short
                offers = tuple(replace(offer, max_gpus=None) for offer in bare.offers)
                unlimited = attempt(replace(bare, offers=offers), True, tried.strategy)
                found = self.with_margins(unlimited)
            if found.case is not bare:
                margins = {w.name: w.margin for w in found.case.workloads if w.margin}
                tried = attempt(_with(tried.case, margins), strategy=tried.strategy)
        given_up: set[str] = set()
        for _ in range(_MOST_PASSES):
            names = [
                name
                for name, tally in self._of_sizing(tried).items()
                if name not in given_up and not _enough(tally, tried.stages[name])
            ]
            reasons = for_each(Stage.out_of_reach, [tried.stages[name] for name in names])
            given_up |= {name for name, why in zip(names, reasons, strict=True) if why}
            if not (names := [name for name in names if name not in given_up]):
                break
            # More decode replicas cannot make up for too few prefill ones, so those go first.
            names = [name for name in names if tried.case.workload(name).prefill_name not in names]
            margins, failed = self._bisect(tried, names, most_cost)
            given_up |= failed
            raised = attempt(_with(tried.case, margins), strategy=tried.strategy)
            if raised.choice.best is not None:
                tried = raised
        return tried

    def _bisect(
        self, start: Attempt, names: Sequence[str], most_cost: float
    ) -> tuple[dict[str, float], set[str]]:
        """All pools at once. Gives their margins, and the pools for which none was found."""
        ranges = {name: _Range.above(start, name) for name in names}
        while open_ := {name: m for name, each in ranges.items() if (m := each.next_margin)}:
            settled = {name: each.margin for name, each in ranges.items()}
            # Spare workers try the next round's fleets too: for a pass, and for a failure.
            ahead = [
                {name: ranges[name].after(m, passed).next_margin or m for name, m in open_.items()}
                for passed in (True, False)
            ][: max(width() // len(open_) - 1, 0) // 2 * 2]
            now, *later = (
                attempt(_with(start.case, settled | m), True, start.strategy)
                for m in (open_, *ahead)
            )
            possible = now.monthly_cost < most_cost
            stages = {n: stage for n, stage in now.stages.items() if n in open_ and possible}
            next_stages = [s for each in later for n, s in each.stages.items() if n in open_]
            tallies = self.of(stages, next_stages)
            for name, margin in open_.items():
                found, tally = ranges[name], tallies.get(name)  # none where an API serves it
                if not possible:
                    ranges[name] = replace(found, high=margin)
                    continue
                ranges[name] = found.after(margin, tally is None or _enough(tally, stages[name]))
                if tally is not None and not tally.reasons and ranges[name].passing is None:
                    ranges[name] = replace(ranges[name], passing=margin)
        failed = {name for name, each in ranges.items() if each.passing != each.high}
        return {name: each.margin for name, each in ranges.items()}, failed


@dataclass(frozen=True)
class _Range:
    """Where a pool's margin lies."""

    first: float
    most: float
    low: float  # fails
    high: float = math.inf  # passes, or leaves no fleet
    passing: float | None = None

    @classmethod
    def above(cls, failed: Attempt, name: str) -> "_Range":
        first = failed.case.workload(name).burst_factor
        peak = max(config.peak_replicas for config in failed.sizing.problem.pool(name).configs)
        most_replicas = min(max(_MOST_MARGIN * peak, _ALWAYS_TRIED_REPLICAS), MOST_REPLICAS)
        return cls(first, first * most_replicas / peak, first)

    @property
    def margin(self) -> float:
        """The lowest that passed; else the highest that the offers allow, if they set a limit."""
        return self.passing or (self.low if self.high < math.inf else self.first)

    @property
    def next_margin(self) -> float | None:
        """In hundredths, so that it can be written into a plan. None when the search is over."""
        if self.high == math.inf:
            margin = min(self.low * max(_FIRST_STEP, min(self.low / self.first, 4)), self.most)
        elif self.high > self.low * _CLOSE:
            margin = math.sqrt(self.low * self.high)
        else:
            return None
        return margin if self.low < (margin := round(margin, 2)) < self.high else None

    def after(self, margin: float, enough: bool) -> "_Range":
        return replace(self, high=margin, passing=margin) if enough else replace(self, low=margin)


def _enough(tally: Tally, stage: Stage) -> bool:
    """Each target may hold at its percentile while different requests miss each."""
    completed = tally.statuses[COMPLETED]
    allowed = _MOST_MISSES * (1 - stage.setting.slo.percentile / 100)
    return not tally.reasons and completed - tally.buckets["met"].sum() <= allowed * completed


def _with(case: Case, margins: Mapping[str, float]) -> Case:
    return case.having(*(replace(case.workload(name), margin=m) for name, m in margins.items()))
