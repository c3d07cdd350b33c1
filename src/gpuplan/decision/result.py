"""The answer to `decide`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from gpuplan.billing.lines import Line
from gpuplan.billing.schedule import Schedule
from gpuplan.capacity.findings import Finding
from gpuplan.core.fleet import Autoscaler, Headroom, Problem, Rental
from gpuplan.core.load import Floats, Grid, Mask
from gpuplan.core.offers import HostedApi, Offer, OfferKind
from gpuplan.core.results import ADDED, NOT_IN_JSON, Basis, Result
from gpuplan.core.rule import Rule
from gpuplan.core.units import listed, money
from gpuplan.decision.kept_pools import KeptPool
from gpuplan.optimise.priced import Strategy
from gpuplan.proof.results import PoolProof, Routed
from gpuplan.simulation.cluster import Router
from gpuplan.sizing.results import ConfigResult, PoolResult, Rejected
from gpuplan.studies.results import Studies


@dataclass(frozen=True)
class Commitment:
    offer: str
    kind: OfferKind
    gpus: int
    monthly_cost: float
    term_s: float | None
    total_cost: float | None  # cash over the term, before any resale
    due_now: float  # the purchase price, or the upfront part
    held: bool  # already signed or bought; the term is then what remains
    # The part of its monthly cost that a purchase or an upfront payment covers.
    monthly_prepaid: float = field(default=0.0, metadata=NOT_IN_JSON)

    @property
    def hides_its_price(self) -> bool:
        """A price by the hour does not say what a purchase costs."""
        return self.kind == "owned" and not self.held and not self.due_now


@dataclass(frozen=True)
class Usage:
    """Of a pool, or of the fleet. The three monthly costs add up to the first."""

    monthly_cost: float
    serving_cost: float
    idle_cost: float
    headroom_cost: float
    average_gpus: float
    peak_gpus: int
    shape_utilization: float | None  # average over peak plus headroom
    cost_per_million_requests: float | None
    cost_per_million_tokens: float | None
    cost_per_million_output_tokens: float | None


@dataclass(frozen=True)
class Renting:
    """How an elastic offer fares. A share is of all the traffic of the pool worst off."""

    ideal_monthly_cost: float  # of its GPUs, if they followed demand exactly
    scaling_monthly_cost: float  # what they cost above that
    target: float | None
    missed_share: float | None
    cold_start_share: float | None
    monthly_interruptions: float | None
    minimum_gpus: int | None = field(metadata=ADDED)  # that the autoscaler keeps up
    rules: Mapping[str, Rule] = field(metadata=ADDED)  # by pool; empty if none can be deployed
    # Against the HPA rule on the same fleet; None where that is the rule, or does not hold.
    rule_monthly_saving: float | None = field(metadata=ADDED)


@dataclass(frozen=True)
class Option:
    strategy: Strategy
    basis: Basis  # the weakest among the configs that serve
    monthly_cost: float
    fixed_gpus: Mapping[str, int]
    elastic_gpu_hours: Mapping[str, float]
    peak_elastic_gpus: Mapping[str, int]
    rentals: Mapping[str, Rental]  # each pool's first choice
    cost_per_million_requests: float | None
    cost_per_million_output_tokens: float | None
    shape_utilization: float | None  # of the fixed GPUs paid for, the share that serves
    break_even_utilization: float | None  # above it, they cost less than renting their work
    commitments: tuple[Commitment, ...]
    lines: tuple[Line, ...]
    renting: Mapping[str, Renting]  # by offer
    hosted_shares: Mapping[str, float]  # by pool: of its tokens, those sent to a hosted API
    fleet: Usage
    pools: Mapping[str, Usage]
    rental_order: Mapping[str, tuple[Rental, ...]] = field(metadata=ADDED)  # all that a pool uses
    irrevocable_cost: float | None = field(metadata=ADDED)  # None if nothing is signed, or no term
    # A factor on today's traffic; given for the best option, if it signs and renting is possible.
    loses_to_renting_below: float | None = field(default=None, metadata=ADDED)

    @property
    def signed(self) -> list[Commitment]:
        """What is newly bought or committed to."""
        return [each for each in self.commitments if not each.held]

    @property
    def sent_to_apis(self) -> tuple[str, list[str]]:
        """How much goes to hosted APIs, in words, and their names."""
        rentals = (each for order in self.rental_order.values() for each in order)
        names = list(dict.fromkeys(each.offer for each in rentals if each.config is None))
        whole = [pool for pool, share in self.hosted_shares.items() if share > 1 - 1e-9]
        parts = [f"the traffic of {listed(whole, 3)}"] * bool(whole)
        parts += ["any overflow"] * (len(whole) < len(self.hosted_shares))
        some = " and ".join(parts) if whole else "the rest"
        return "all traffic" if self.strategy == "api" else some, names


@dataclass(frozen=True)
class BucketPart:
    """What one offer does for a pool in one bucket. A hosted API has only a share."""

    offer: str
    share: float
    config: str | None = None
    goodput_rps: float | None = None  # at the bucket's token lengths
    needed_replicas: float | None = None  # for the whole pool, unrounded
    replicas: int = 0
    gpus: int = 0
    peak_factor: float = field(default=1.0, metadata=ADDED)  # its busiest step over its mean


@dataclass(frozen=True)
class PoolBucket:
    requests: float | None
    prompt_tokens: float | None
    output_tokens: float | None
    parts: tuple[BucketPart, ...]
    missed_share: float


@dataclass(frozen=True)
class Explanation:
    start_s: float
    dated: bool
    pools: Mapping[str, PoolBucket]
    lines: tuple[Line, ...]
    cost: float


@dataclass(frozen=True)
class Current:
    monthly_cost: float
    monthly_saving: float | None  # by moving to the best option
    saving_share: float | None
    lines: tuple[Line, ...]  # empty where the plan gives only the total
    # The saving's two parts: by renting only what is needed, and then by buying or committing.
    saving_from_scaling: float | None = field(default=None, metadata=ADDED)
    saving_from_signing: float | None = field(default=None, metadata=ADDED)


@dataclass(frozen=True)
class Spread:
    """From an estimate's two ends, the 10th and 90th percentiles of ranges, or the scenarios."""

    source: Literal["estimate", "ranges", "scenarios"]
    low: float
    high: float | None  # None if no fleet would serve at an estimate's slow end


@dataclass(frozen=True)
class Summary:
    """The figures of the first page, for the best option."""

    due_now: float | None  # None where a purchase is priced only by the hour
    monthly_cash: float  # the monthly cost, less what purchases and upfront payments cover
    signed_cost: float | None  # cash for what is newly signed, over its terms; None with no term
    # All cash, rent included: of the horizon, or else of today's month repeated for the longest
    # new term, or for a year.
    total_cost: float
    total_months: float
    follows_horizon: bool
    saving_against: Literal["today", "renting"] | None
    baseline_monthly_cost: float | None
    monthly_saving: float | None
    saving_share: float | None
    monthly_range: Spread | None
    most_rented_gpus: Mapping[str, int]  # by offer: at once, today or in any scenario
    scales_to_zero: Mapping[str, float]  # by pool that keeps no GPU up: its share of idle time
    # With no horizon, by the seconds until holdings end: cash over the terms of what follows.
    signed_later: Mapping[float, float] = field(metadata=NOT_IN_JSON)


Level = Literal["replayed", "rebuilt", "extrapolated", "tested", "stated", "estimated", "failed"]


@dataclass(frozen=True)
class Assurance:
    """How sure the best option is: the level of its least sure pool. Levels run from the surest."""

    level: Level
    statement: str
    next_step: str | None  # the one that would raise it
    # Where a load test would make it surer: the command, and what to run it on and do with it.
    loadtest_command: str | None = field(default=None, metadata=ADDED)
    loadtest_advice: str | None = field(default=None, metadata=ADDED)


@dataclass(frozen=True)
class Hope:
    """Another fleet, which wins if one GPU type's goodput is at the top of its bracket."""

    gpu: str
    fleet: str  # in words
    monthly_cost: float


@dataclass(frozen=True)
class Holding:
    """What holding more or less of one fixed offer does, with the others as they are."""

    offer: str
    chosen_gpus: int
    counts: range  # those worth trying
    needed_gpus: Floats  # per bucket, highest first, if this GPU type served its pools alone
    break_even_utilization: float | None
    costs: tuple[tuple[int, float], ...]  # GPUs held, and the fleet's monthly cost


@dataclass(frozen=True)
class Curves:
    """What the charts draw. Series have one value for each observed bucket."""

    grid: Grid
    observed: Mask
    problem: Problem
    schedule: Schedule | None = None
    load_gpus: Floats | None = None  # unrounded, on the GPUs that serve it in the best option
    holding: Holding | None = None


@dataclass(frozen=True)
class Answer:
    """What to do, what it costs, and how sure that is."""

    title: str | None
    currency: str
    basis: Basis
    assurance: Assurance | None = field(metadata=ADDED)
    summary: Summary | None = field(metadata=ADDED)  # None where there is no fleet to sign for
    best: Option | None
    options: tuple[Option, ...]
    optimality_gap: float
    nearest_miss: str | None
    current: Current | None
    replay: Mapping[str, PoolProof]  # by pool
    routers: Mapping[str, Routed] = field(metadata=ADDED)  # the plan's own is the first
    findings: Mapping[str, tuple[Finding, ...]]  # by pool, from its serving metrics


@dataclass(frozen=True)
class Grounds:
    """Why the others lose, and what the answer rests on."""

    explanation: Explanation | None
    rejected: tuple[Rejected, ...]
    bucket_s: float
    observed_s: float
    headroom: Headroom
    autoscaler: Autoscaler | None
    router: Router = field(metadata=ADDED)
    limits: Mapping[str, float | None] = field(metadata=ADDED)
    pools: Mapping[str, PoolResult]
    offers: Mapping[str, Offer | HostedApi]
    excluded: tuple[str, ...]
    kept: Mapping[str, KeptPool] = field(metadata=ADDED)  # by pool, for `track`
    hopes: tuple[Hope, ...] = field(metadata=NOT_IN_JSON)
    curves: Curves = field(metadata=NOT_IN_JSON, repr=False, compare=False)


@dataclass(frozen=True)
class Decision(Grounds, Studies, Answer, Result):
    """The cheapest fleet that meets the objective, and why the others lose."""

    kind: ClassVar[str] = "decision"

    @property
    def gpu_offers(self) -> dict[str, Offer]:
        return {name: offer for name, offer in self.offers.items() if isinstance(offer, Offer)}

    @property
    def configs(self) -> dict[str, ConfigResult]:
        """Of all pools, each as `pool.config`."""
        pools = self.pools.items()
        return {f"{name}.{label}": c for name, pool in pools for label, c in pool.configs.items()}

    def cash(self, amount: float) -> str:
        return money(amount, self.currency)

    @property
    def fails_its_replay(self) -> bool:
        return any(proof.passed is False for proof in self.replay.values())

    @property
    def why_no_answer(self) -> str | None:
        return self.nearest_miss and f"No fleet meets the objective: {self.nearest_miss}."
