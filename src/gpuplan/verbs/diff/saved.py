"""The part of a saved decision that `diff` reads. Other keys are passed over."""

from typing import Annotated, Any

from pydantic import Field

from gpuplan.sizing.case import whole_name
from gpuplan.verbs.saved_decision import Part

Amount = Annotated[float, Field(ge=-1e30, le=1e30)]


class Line(Part):
    offer: str
    item: str
    unit: str
    quantity: Amount
    unit_price: Amount


class Usage(Part):
    monthly_cost: Amount


class Rental(Part):
    offer: str
    config: str | None


class Option(Part):
    strategy: str
    monthly_cost: Amount
    fixed_gpus: dict[str, int]
    elastic_gpu_hours: dict[str, Amount]
    rentals: dict[str, Rental]
    rental_order: dict[str, list[Rental]] = {}  # an older decision has one rental for each pool
    hosted_shares: dict[str, Amount] = {}
    lines: list[Line]
    pools: dict[str, Usage]


class Config(Part):
    gpu: str
    gpus_per_replica: int
    basis: str
    goodput_rps: Amount | None
    average_gpus: Amount | None
    peak_gpus: Amount | None
    fingerprint: str


class Pool(Part):
    slo: dict[str, Amount | None] | None
    burst_factor: Amount
    deadline_s: Amount = 0
    monthly_requests: Amount | None
    monthly_output_tokens: Amount | None
    fingerprint: str
    configs: dict[str, Config]


class Future(Part):
    weight: Amount
    traffic_growth: Amount


class Horizon(Part):
    months: int
    traffic_growth: Amount
    rent_change: Amount
    discount_rate: Amount
    net_present_cost: Amount | None
    futures: dict[str, Future] = {}
    known_after_months: int | None = None


class Warning(Part):
    code: str
    message: str


class Proof(Part):
    burst_factor: Amount | None  # that the replay found, where the plan states none


class Saved(Part):
    currency: str
    best: Option | None
    options: list[Option]
    nearest_miss: str | None
    bucket_s: Amount
    headroom: dict[str, Any]
    autoscaler: dict[str, Any] | None
    limits: dict[str, Amount | None] | None = None
    horizon: Horizon | None
    router: str | None = None
    replay: dict[str, Proof] = {}
    pools: dict[str, Pool]
    offers: dict[str, dict[str, Any]]
    warnings: list[Warning]

    def whole(self, pool: str) -> str:
        return whole_name(pool, self.pools)
