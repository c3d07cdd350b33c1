"""A plan with its files read: everything that a decision starts from."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gpuplan.capacity.by_length import ByLength
from gpuplan.capacity.demand import Capacity
from gpuplan.capacity.findings import Finding
from gpuplan.core.fleet import Autoscaler, Headroom, Limits, Outlook, Problem, Scenario
from gpuplan.core.loadtest import Slo
from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Requests, Traffic
from gpuplan.hardware.server import Server
from gpuplan.simulation.cautious_replica import Cautious
from gpuplan.simulation.cluster import Rules
from gpuplan.simulation.records import BOTH, PREFILL


@dataclass(frozen=True)
class Candidate:
    """A config, with what one replica of it sustains."""

    name: str
    gpu: str
    gpus_per_replica: int
    capacity: Capacity
    warnings: tuple[Notice, ...] = ()
    calibrate: Callable[[], Cautious] | None = None  # where it has load tests; fits once
    hit_share: float = 0.0  # of each prompt, what is cached beyond what its load tests enjoyed
    rejection: str | None = None  # where a replay, or a range of lengths, rules it out
    hits_save: bool = True  # false where its load tests may have had as many hits as a replay finds
    role: int = BOTH
    server: Server | None = None  # where the pool names its model
    by_length: ByLength | None = None  # where the traffic's lengths are ranges


@dataclass(frozen=True)
class Split:
    """A config of two kinds of replica, one for prompts and one for answers."""

    name: str
    prefill: Candidate
    decode: Candidate
    transfer_token_s: float


def prefill_name(pool: str) -> str:
    return f"{pool} (prefill)"


def whole_name(pool: str, pools: Iterable[str]) -> str:
    """The pool that this one reads the prompts of, where it is split; or else itself."""
    return next((name for name in pools if prefill_name(name) == pool), pool)


@dataclass(frozen=True)
class Workload:
    """A pool, with its traffic."""

    name: str
    traffic: Traffic
    candidates: tuple[Candidate, ...]
    slo: Slo | None = None
    offers: frozenset[str] | None = None
    traffic_factor: float = 1.0
    stated_burst_factor: float | None = None
    log: Iterable[Requests] | None = None  # where the traffic is one; it can be read again
    margin: float | None = None  # the burst margin that a replay found necessary
    deadline_s: float = 0.0
    traffic_flags: tuple[str, ...] = ()  # that give `loadtest` its lengths, where any can
    hit_rate: float | None = None  # that a replay of its log's shared prefixes found
    splits: tuple[Split, ...] = ()  # that it may use
    split: Split | None = None  # that it does use; its prompts are then a workload of their own

    @property
    def is_prefill(self) -> bool:
        return any(candidate.role == PREFILL for candidate in self.candidates)

    @property
    def prefill_name(self) -> str:
        return prefill_name(self.name)

    @property
    def burst_factor(self) -> float:
        return self.margin or self.stated_burst_factor or 1.0

    @property
    def waits(self) -> bool:
        """Whether its work may move to a later bucket, so that no replay can follow it."""
        return self.deadline_s >= self.traffic.load.grid.bucket_s

    def candidate(self, name: str) -> Candidate:
        return next(candidate for candidate in self.candidates if candidate.name == name)

    def with_candidates(self, names: Collection[str], **changes: Any) -> "Workload":
        changed = (replace(c, **changes) if c.name in names else c for c in self.candidates)
        return replace(self, candidates=tuple(changed))

    def unreplayed(self) -> "Workload":
        """As if none of its load tests could be fitted."""

        def unfitted(candidate: Candidate) -> Candidate:
            return replace(candidate, calibrate=None)

        splits = (
            replace(s, prefill=unfitted(s.prefill), decode=unfitted(s.decode)) for s in self.splits
        )
        return replace(self, candidates=tuple(map(unfitted, self.candidates)), splits=tuple(splits))


@dataclass(frozen=True)
class Today:
    """Today's bill, or the fleet that it comes from."""

    monthly_cost: float | None = None
    gpus: Mapping[str, int] = field(default_factory=dict)  # by offer, paid every hour
    elastic: str | None = None  # the offer that takes the rest
    seen: Problem | None = None  # in place of the plan's load: the GPUs that metrics show


@dataclass(frozen=True)
class Spike:
    """A stretch of traffic that does not come as often as the trace suggests."""

    name: str
    start: str
    end: str
    every_s: float | None  # None leaves it out


@dataclass(frozen=True)
class Range:
    low: float
    mid: float
    high: float


Key = tuple[str, ...]  # of a value in the plan
Offers = tuple[tuple[Offer, ...], tuple[HostedApi, ...]]


@dataclass(frozen=True)
class Doubts:
    """What in the plan may be otherwise."""

    prices: Mapping[Key, float]  # each offer's main prices
    offers_with: Callable[[Mapping[Key, float]], Offers]  # the offers if some values were these
    ranges: Mapping[Key, Range]
    draws: int
    seed: int
    thorough: bool  # seek every flip value, however long that takes
    entries: Mapping[str, str]  # by pool: the plan's name for it, which differs if it was split


@dataclass(frozen=True)
class Case:
    workloads: tuple[Workload, ...]
    offers: tuple[Offer, ...]
    doubts: Doubts
    apis: tuple[HostedApi, ...] = ()
    headroom: Headroom = field(default_factory=Headroom)
    autoscaler: Autoscaler | None = None
    time_zone: str = "UTC"  # of any schedule
    currency: str = "USD"
    files: tuple[str, ...] = ()  # that the plan names
    title: str | None = None
    today: Today | None = None
    scenarios: tuple[Scenario, ...] = ()
    spikes: tuple[Spike, ...] = ()
    outlook: Outlook | None = None
    limits: Limits = field(default_factory=Limits)
    signed_gpus: Mapping[str, int] | None = None  # by offer, once a horizon has settled them
    rules: Rules = field(default_factory=Rules)
    findings: Mapping[str, tuple[Finding, ...]] = field(default_factory=dict)  # by pool
    assumptions: tuple[Notice, ...] = ()
    warnings: tuple[Notice, ...] = ()

    @property
    def tested(self) -> bool:
        """Whether any config can be replayed."""
        return any(c.calibrate for workload in self.workloads for c in workload.candidates)

    def workload(self, name: str) -> Workload:
        return next(workload for workload in self.workloads if workload.name == name)

    def having(self, *changed: Workload) -> "Case":
        by_name = {workload.name: workload for workload in changed}
        return replace(self, workloads=tuple(by_name.get(w.name, w) for w in self.workloads))

    def at_most_traffic(self) -> "Case":
        """Each pool at the most that is required of it, in place of the scenarios."""

        def busiest(pool: Workload) -> Workload:
            own = (s for s in self.scenarios if s.pools is None or pool.name in s.pools)
            most = max([1.0, *(each.traffic_factor for each in own if each.required)])
            return replace(pool, traffic_factor=pool.traffic_factor * most)

        return replace(self, workloads=tuple(map(busiest, self.workloads)), scenarios=())

    def with_split(self, name: str, split: Split) -> "Case":
        """The pool becomes two, since its kinds of replica are bought and scaled apart."""
        whole = self.workload(name)
        offers = frozenset(o.name for o in self.offers)  # no hosted API takes half a request
        offers &= whole.offers or offers
        decode = replace(whole, candidates=(split.decode,), offers=offers, splits=(), split=split)
        prefill = replace(decode, name=whole.prefill_name, candidates=(split.prefill,), split=None)
        scenarios = (
            replace(s, pools=(*s.pools, prefill.name)) if s.pools and name in s.pools else s
            for s in self.scenarios
        )
        entries = {**self.doubts.entries, prefill.name: self.doubts.entries[name]}
        return replace(
            self,
            workloads=(*self.having(decode).workloads, prefill),
            scenarios=tuple(scenarios),
            doubts=replace(self.doubts, entries=entries),
        )
