"""What must be served, the offers for it, and a choice among them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from gpuplan.core.errors import InputError
from gpuplan.core.load import DEFAULT_BUCKET_S, Floats, Ints, mean, round_up
from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.results import ADDED, NOT_IN_JSON, Basis
from gpuplan.core.rule import Clock, Pace, Rule, RuleKind
from gpuplan.core.units import MAX_GPUS, MONTH_S


@dataclass(frozen=True, eq=False)
class Config:
    """One way to serve a pool."""

    name: str
    gpu: str
    gpus_per_replica: int
    replicas: Floats  # needed to serve the whole pool, per observed bucket, unrounded
    basis: Basis = "stated"
    pace: Pace | None = None

    def __post_init__(self) -> None:
        if not self.peak_replicas * self.gpus_per_replica <= MAX_GPUS:
            raise InputError(
                f"{self.name} would need over {MAX_GPUS:,} GPUs; check the units of its figures"
            )

    @cached_property
    def peak_replicas(self) -> float:
        return float(self.replicas.max())

    @property
    def gpus(self) -> Floats:
        size = self.gpus_per_replica
        return self.replicas if size == 1 else self.replicas * size

    @cached_property
    def mean_gpus(self) -> float:
        return float(self.replicas.mean()) * self.gpus_per_replica

    @property
    def whole_gpus(self) -> Floats:
        return round_up(self.replicas) * self.gpus_per_replica


@dataclass(frozen=True, eq=False)
class Rates:
    """A pool's traffic an hour in each observed bucket, before any burst margin."""

    requests: Floats | None = None
    prompt_tokens: Floats | None = None
    output_tokens: Floats | None = None
    cached_tokens: Floats | None = None

    @property
    def tokens(self) -> Floats | None:
        if self.prompt_tokens is None or self.output_tokens is None:
            return None
        return self.prompt_tokens + self.output_tokens


@dataclass(frozen=True)
class Pool:
    name: str
    configs: tuple[Config, ...]
    offers: frozenset[str] | None = None  # None allows every offer
    rates: Rates = field(default_factory=Rates)
    deadline_s: float = 0.0  # how long its work may wait for idle GPUs

    @cached_property
    def one_shape(self) -> bool:
        """Whether its configs' needs keep their ratios in every bucket."""
        first, *others = (config.replicas / config.peak_replicas for config in self.configs)
        return all((np.abs(shape - first) <= 1e-13 * first).all() for shape in others)

    def allows(self, offer: Offer | HostedApi) -> bool:
        return self.offers is None or offer.name in self.offers

    def configs_on(self, offer: Offer) -> list[Config]:
        if not self.allows(offer):
            return []
        return [config for config in self.configs if config.gpu == offer.gpu]

    def config(self, name: str | None) -> Config:
        return next(config for config in self.configs if config.name == name)

    def map(self, change: Callable[[Floats], Floats]) -> "Pool":
        """The pool with each of its series changed alike."""
        configs = [replace(config, replicas=change(config.replicas)) for config in self.configs]
        rates = [None if values is None else change(values) for values in vars(self.rates).values()]
        return replace(self, configs=tuple(configs), rates=Rates(*rates))

    def times(self, factors: Sequence[float]) -> "Pool":
        """Its buckets once for each factor, multiplied by it."""
        if list(factors) == [1]:
            return self
        return self.map(lambda values: np.multiply.outer(np.array(factors), values).ravel())


@dataclass(frozen=True)
class Headroom:
    """Standby GPUs of each type that a fleet holds as fixed. At most one of these is set."""

    gpus: int = 0
    replicas: int = 0
    share: float = 0.0  # of the fixed GPUs that may serve


@dataclass(frozen=True)
class Autoscaler:
    """The defaults are those of Kubernetes and its Cluster Autoscaler."""

    target: float | None = None  # load over goodput; None has the cheapest chosen
    tolerance: float = 0.1
    scale_down_window_s: float = 300.0
    node_release_delay_s: float = 600.0
    max_missed_share: float = 0.001  # of each pool's load
    metric_delay_s: float = field(default=60.0, metadata=ADDED)  # scraping, and a rate's window
    stated: bool = field(default=True, metadata=ADDED)  # by the plan, and not assumed for it
    # What the plan names in place of the HPA rule, if anything.
    rule: Literal["scheduled", "queue", "cheapest"] | None = field(default=None, metadata=ADDED)
    request_s: float | None = field(default=None, metadata=ADDED)  # in place of the load tests'
    kinds: tuple[RuleKind, ...] = field(default=("hpa",), metadata=NOT_IN_JSON)  # to try

    @property
    def chooses(self) -> bool:
        """Whether the kind of rule is ours to choose."""
        return self.rule == "cheapest" or not self.stated

    @property
    def targets(self) -> list[float]:
        """To try, highest first. Past the first, the tolerance would leave replicas overloaded."""
        if self.target is not None:
            return [self.target]
        steps = (percent / 100 for percent in range(100, 25, -5))
        return [target for target in steps if target * (1 + self.tolerance) <= 1 + 1e-9]


LONG_BUCKETS = 40_000
DEFAULT_SCENARIOS = ("representative", "high_peak", "half_traffic", "failure")


@dataclass(frozen=True)
class Scenario:
    name: str
    traffic_factor: float = 1.0
    pools: tuple[str, ...] | None = None  # those that the factor applies to; None for all
    failed_gpus: int = 0  # fixed ones, of one type
    gpu: str | None = None  # that type; None for whichever hurts most
    required: bool = False

    def factor(self, pool: Pool) -> float:
        return self.traffic_factor if self.pools is None or pool.name in self.pools else 1.0


@dataclass(frozen=True)
class Limits:
    max_capital: float = math.inf  # purchase prices and upfront payments
    max_power_kw: float = math.inf  # of the owned nodes in service, before PUE


@dataclass(frozen=True)
class Future:
    """One course that traffic may take."""

    name: str
    weight: float  # those of a horizon add up to one
    traffic_growth: float


@dataclass(frozen=True)
class Outlook:
    """The years ahead. Changes are for a year, and compound monthly."""

    months: int
    futures: tuple[Future, ...]
    rent_change: float = 0.0
    discount_rate: float = 0.0
    known_after_months: int = 6  # orders before this month are the same in every future

    @property
    def traffic_growth(self) -> float:
        return sum(future.weight * future.traffic_growth for future in self.futures)


@dataclass(frozen=True)
class Problem:
    """The order of its pools, configs and offers changes no answer."""

    pools: tuple[Pool, ...]
    offers: tuple[Offer, ...]
    headroom: Headroom = field(default_factory=Headroom)
    bucket_s: float = DEFAULT_BUCKET_S
    autoscaler: Autoscaler | None = None  # None starts each node in time for its need
    apis: tuple[HostedApi, ...] = ()
    # By offer: GPUs that an earlier choice committed to. Like those held, every fleet has them.
    kept_gpus: Mapping[str, int] = field(default_factory=dict)
    weights: Floats | None = None  # each bucket's share of the time; None for equal shares
    failed_gpus: Mapping[str, Floats | int] = field(default_factory=dict)  # by type, per bucket
    required: tuple[Scenario, ...] = ()  # what a fleet must also serve, at no weight in its cost
    limits: Limits = Limits()
    now_s: float = 0.0  # how far into the horizon it lies, for what is available
    signed_gpus: Mapping[str, int] | None = None  # by offer, where the fixed GPUs are settled
    places: Ints | None = None  # each bucket's number in time; None where none is skipped
    sampled_from: int = 0  # the buckets of the series, where these are only a sample of it
    clock: Clock | None = None  # None where the traffic has no dates
    # By offer and pool: rules to bill as they stand, whatever load they then miss.
    rules: Mapping[str, Mapping[str, Rule]] = field(default_factory=dict)
    apart: tuple[Pool, ...] = ()  # billed elsewhere; their configs still size a spare replica

    @property
    def long(self) -> bool:
        """Whether its series is too long to bill more often than is needed."""
        return bool(self.sampled_from) or self.buckets > LONG_BUCKETS

    @property
    def buckets(self) -> int:
        pool = self.pools[0]
        series = pool.configs[0].replicas if pool.configs else pool.rates.requests
        return 0 if series is None else len(series)

    @property
    def shares(self) -> Floats:
        """Each bucket's share of the time."""
        shares = 1 / self.buckets if self.weights is None else self.weights
        return np.broadcast_to(shares, self.buckets)

    def mean(self, values: Floats) -> float:
        return mean(values, self.weights)

    def pool(self, name: str) -> Pool:
        return next(pool for pool in self.pools if pool.name == name)

    def offer(self, name: str) -> Offer:
        return self._offers_by_name[name]

    @cached_property
    def _offers_by_name(self) -> dict[str, Offer]:
        return {offer.name: offer for offer in self.offers}

    def api(self, name: str) -> HostedApi:
        return next(api for api in self.apis if api.name == name)

    @property
    def least_power_kw(self) -> float:
        """Drawn by the GPUs that it cannot do without."""
        held = [(self.offer(name), gpus) for name, gpus in self.least_gpus.items()]
        return sum(o.node_power_kw * gpus / o.gpus_per_node for o, gpus in held)

    @property
    def overdrawn(self) -> bool:
        return self.least_power_kw > self.limits.max_power_kw * (1 + 1e-9)

    def available(self, offer: Offer, months_on: int = 0) -> bool:
        return offer.available_from_s <= self.now_s + months_on * MONTH_S + 1

    def users(self, offer: Offer) -> frozenset[str]:
        return frozenset(pool.name for pool in self.pools if pool.configs_on(offer))

    def has_gpus_for(self, pool: Pool) -> bool:
        """If not, the pool can only go to a hosted API."""
        return any(map(pool.configs_on, self.offers))

    def apis_for(self, pool: Pool) -> list[HostedApi]:
        return [api for api in self.apis if pool.allows(api) and pool.rates.tokens is not None]

    def hosting(self, names: Collection[str]) -> "Problem":
        """With these pools barred from every GPU offer."""
        pools = (
            replace(p, offers=frozenset(a.name for a in self.apis_for(p))) if p.name in names else p
            for p in self.pools
        )
        return replace(self, pools=tuple(pools)) if names else self

    def hosted_whole(self, fleet: "Fleet") -> list[str]:
        """The pools that a fleet sends to an API which takes no overflow. They get no GPUs."""
        whole = {api.name for api in self.apis if not api.overflow}
        return [name for name, each in fleet.rentals.items() if each and each[0].offer in whole]

    def autoscales(self, offer: Offer) -> bool:
        """Whether its replicas follow the load as it is seen, and may lag behind it."""
        if self.rules.get(offer.name):
            return True
        if self.autoscaler is None or offer.fixed:
            return False
        asked_for = self.autoscaler.stated and offer.kind != "serverless"
        return asked_for or offer.startup_delay_s > 0

    @cached_property
    def autoscaled(self) -> bool:
        return any(map(self.autoscales, self.offers))

    @cached_property
    def least_gpus(self) -> dict[str, int]:
        """By offer, the fixed GPUs that every fleet has."""
        least = {o.name: o.held_gpus + self.kept_gpus.get(o.name, 0) for o in self.offers}
        return {name: gpus for name, gpus in least.items() if gpus}

    def spare_gpus(self, gpu: str, fixed_gpus: Ints | int) -> Ints:
        """How many of a type's fixed GPUs stand by."""
        serving = np.floor((fixed_gpus - self.standby_gpus(gpu)) / (1 + self.headroom.share) + 1e-9)
        return np.asarray(fixed_gpus - np.maximum(serving, 0), dtype=np.int64)

    def usable_gpus(self, gpu: str, fixed_gpus: int) -> Floats | float:
        """How many of a type's fixed GPUs may serve. The standby replaces those that fail."""
        out = np.maximum(self.spare_gpus(gpu, fixed_gpus), self.failed_gpus.get(gpu, 0))
        return np.asarray(np.maximum(fixed_gpus - out, 0), dtype=np.float64)

    def with_spares(self, gpu: str, serving_gpus: float) -> int:
        """Fixed GPUs of a type that are enough to leave this many to serve."""
        return math.ceil(serving_gpus * (1 + self.headroom.share) - 1e-9) + self.most_out_gpus(gpu)

    def most_out_gpus(self, gpu: str) -> int:
        """The most that stand by or fail at once, apart from headroom given as a share."""
        return max(self.standby_gpus(gpu), int(np.max(self.failed_gpus.get(gpu, 0))))

    def standby_gpus(self, gpu: str) -> int:
        if not self.headroom.replicas:
            return self.headroom.gpus
        pools = self.pools + self.apart
        sizes = [c.gpus_per_replica for pool in pools for c in pool.configs if c.gpu == gpu]
        return self.headroom.replicas * max(sizes, default=0)

    def scaled(self, factor: float) -> "Problem":
        """The same problem with more or less traffic."""
        return replace(self, pools=tuple(pool.times([factor]) for pool in self.pools))

    @cached_property
    def stretches(self) -> Ints:
        """A label for each bucket, which changes after a gap and where the weight does."""
        starts = np.diff(self._places, prepend=self._places[0] - 1) != 1
        if self.weights is not None:
            starts |= np.diff(self.weights, prepend=self.weights[0]) != 0
        return np.cumsum(starts)

    @cached_property
    def starts_s(self) -> Floats | None:
        """Of its buckets, since the epoch."""
        return None if self.clock is None else self.clock.first_s + self._places * self.bucket_s

    @property
    def _places(self) -> Ints:
        return np.arange(self.buckets) if self.places is None else self.places

    def part(self, buckets: slice | Ints) -> "Problem":
        weights = None if self.weights is None else self.weights[buckets]
        return replace(
            self,
            pools=tuple(pool.map(lambda values: values[buckets]) for pool in self.pools),
            weights=None if weights is None else weights / weights.sum(),
            places=self._places[buckets],
        )

    def in_turn(self, turns: Sequence[tuple[Scenario, float]]) -> "Problem":
        """The buckets once under each scenario, for its share of the time."""
        count, shares = self.buckets, np.array([share for _, share in turns])
        failed = {
            gpu: np.repeat([s.failed_gpus * (s.gpu == gpu) for s, _ in turns], count).astype(float)
            for gpu in {s.gpu for s, _ in turns if s.failed_gpus}
            if gpu is not None
        }
        return replace(
            self,
            pools=tuple(pool.times([s.factor(pool) for s, _ in turns]) for pool in self.pools),
            weights=np.multiply.outer(shares / shares.sum(), self.shares).ravel(),
            failed_gpus=failed,
            places=np.tile(self._places, len(turns)),
        )

    @property
    def with_required(self) -> "Problem":
        """Required scenarios as further buckets, which must be served and weigh nothing."""
        return self._with_required if self.required else self  # caching itself would make a cycle

    @cached_property
    def _with_required(self) -> "Problem":
        turns = [(each, 0.0) for scenario in self.required for each in self.by_gpu(scenario)]
        return replace(self.in_turn([(Scenario(""), 1.0), *turns]), required=())

    def under(self, scenario: Scenario) -> "Problem":
        return replace(
            self,
            pools=tuple(pool.times([scenario.factor(pool)]) for pool in self.pools),
            failed_gpus={} if scenario.gpu is None else {scenario.gpu: scenario.failed_gpus},
            required=(),
        )

    def by_gpu(self, scenario: Scenario) -> list[Scenario]:
        """A failure that names no GPU type, once for each type that can be held as fixed."""
        if not scenario.failed_gpus or scenario.gpu is not None:
            return [scenario]
        gpus = dict.fromkeys(o.gpu for o in self.offers if o.fixed and self.users(o))
        return [replace(scenario, gpu=gpu) for gpu in gpus] or [scenario]


@dataclass(frozen=True)
class Rental:
    """An offer that takes some of what a pool has left, and the config run on it."""

    offer: str
    config: str | None  # None for a hosted API


@dataclass(frozen=True)
class Fleet:
    fixed_gpus: Mapping[str, int] = field(default_factory=dict)  # by offer
    # By pool, cheapest first.
    rentals: Mapping[str, tuple[Rental, ...]] = field(default_factory=dict)
