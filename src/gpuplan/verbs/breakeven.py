"""`breakeven`: rent or own, from GPU demand and two prices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from gpuplan.billing.bill import bill
from gpuplan.billing.schedule import Schedule, held_gpus
from gpuplan.core.errors import InputError
from gpuplan.core.fleet import Config, Headroom, Pool, Problem
from gpuplan.core.offers import Offer
from gpuplan.core.results import Notice, Result
from gpuplan.core.slips import price_slips
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import MONTH_HOURS, money, percent, plural, unit_price
from gpuplan.decision.assumptions import IDEAL_SCALING
from gpuplan.decision.cautions import trace_cautions
from gpuplan.optimise.choose import choose
from gpuplan.plan.file.faults import read_options
from gpuplan.plan.file.schema import TrafficSpec
from gpuplan.plan.file.values import Count, Currency, Positive
from gpuplan.readers.traffic.source import TrafficSource
from gpuplan.report.document import Block, Document, Figure, Figures, Paragraph, assumptions
from gpuplan.verbs.arguments import Duration, Number, Paths, path_list, read_from

_ALL_IN = Notice("all_in_price", "The owned price covers everything: capital, power and staff.")


@dataclass(frozen=True)
class Split:
    owned_gpus: int
    monthly_cost: float


@dataclass(frozen=True)
class Breakeven(Result):
    """Owning the peak against renting it all."""

    kind: ClassVar[str] = "breakeven"
    currency: str
    verdict: Literal["own", "rent", "tie"]
    average_gpus: float
    peak_gpus: int
    headroom_gpus: int
    owned_gpus: int
    average_rented_gpus: float  # above the average where a warm minimum applies
    cloud_price_per_gpu_hour: float
    owned_price_per_gpu_hour: float
    hours: float
    shape_utilization: float
    break_even_utilization: float
    cloud_monthly_cost: float
    owned_monthly_cost: float
    hybrid: Split | None  # the cheapest split, ends included; None without a series


class _Options(TrafficSpec):
    cloud_price: Positive
    owned_price: Positive
    average: Positive | None = None
    peak: Positive | None = None
    headroom: Count
    warm_minimum: Count
    hours: Positive
    currency: Currency

    @property
    def offers(self) -> tuple[Offer, Offer]:
        cloud = Offer("cloud", "on_demand", "GPU", self.cloud_price)
        owned = Offer("owned", "owned", "GPU", self.owned_price)
        return replace(cloud, warm_minimum_gpus=self.warm_minimum), owned

    def cost(self, schedule: Schedule) -> float:
        return bill(schedule, self.offers, self.hours).cost


def breakeven(
    demand: Paths | None = None,
    *,
    cloud_price: Number,
    owned_price: Number,
    average: Number | None = None,
    peak: Number | None = None,
    headroom: int | str = 0,
    warm_minimum: int | str = 0,
    hours: Number = MONTH_HOURS,
    currency: str = "USD",
    columns: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    time_zone: str | None = None,
    date_order: str | None = None,
    step: Duration | None = None,
    sum_repeats: bool = False,
) -> Breakeven:
    """Compare owning the peak with renting, from a demand series or an average and a peak.

    Prices are per GPU-hour; `average`, `peak`, `headroom` and `warm_minimum` are in GPUs.
    """
    spec = read_options(_Options, locals() | {"demand": None, "files": path_list(demand)})
    if not spec.files and spec.average is not None and spec.peak is not None:
        if spec.average > spec.peak:
            raise InputError(f"--average {spec.average:g} is above --peak {spec.peak:g}; swap them")
        if spec.warm_minimum:
            raise InputError(
                "--warm-minimum needs a demand series, since its cost depends on how often demand "
                "is below it; give a file instead of --average and --peak"
            )
        return _compared(spec, spec.average, spec.average, math.ceil(spec.peak))
    if not spec.files or spec.average is not None or spec.peak is not None:
        raise InputError("give either a demand series, or both --average and --peak")
    source = TrafficSource.open(spec.files, spec.options)
    if source.layout != "demand_series":
        raise InputError(
            f"{spec.files[0]}: no column of gpus; name it with --column gpus=NAME or, for "
            "traffic in requests, use `gpuplan decide`"
        )
    return read_from(_of_series(spec, source.read(source.finest_bucket_s)), spec.files)


def _of_series(spec: _Options, traffic: Traffic) -> Breakeven:
    load = traffic.load
    config = Config("demand", "GPU", 1, load.columns["gpus"][load.observed])
    if not (gpus := config.whole_gpus).any():
        raise InputError("demand is zero throughout, so there is nothing to size; check the file")
    problem = Problem((Pool("demand", (config,)),), spec.offers, Headroom(spec.headroom))
    best, rented = choose(problem).options[0], held_gpus(spec.offers[0], gpus)
    result = _compared(spec, float(gpus.mean()), float(rented.mean()), int(gpus.max()))
    cautions = trace_cautions(load.grid, load.observed, problem)
    return replace(
        result,
        hybrid=Split(best.fleet.fixed_gpus.get("owned", 0), spec.cost(best.schedule)),
        assumptions=(*result.assumptions, *traffic.assumptions),
        warnings=(*result.warnings, *traffic.warnings, *cautions),
    )


def _compared(spec: _Options, average_gpus: float, rented_gpus: float, peak_gpus: int) -> Breakeven:
    owned_gpus, rent, own = peak_gpus + spec.headroom, spec.cloud_price, spec.owned_price
    cloud = spec.cost(Schedule(elastic_gpus={"cloud": np.array([rented_gpus])}))
    owned = spec.cost(Schedule({"owned": owned_gpus}))
    return Breakeven(
        currency=spec.currency,
        verdict="tie" if math.isclose(cloud, owned) else "own" if owned < cloud else "rent",
        average_gpus=average_gpus,
        peak_gpus=peak_gpus,
        headroom_gpus=spec.headroom,
        owned_gpus=owned_gpus,
        average_rented_gpus=rented_gpus,
        cloud_price_per_gpu_hour=rent,
        owned_price_per_gpu_hour=own,
        hours=spec.hours,
        shape_utilization=average_gpus / owned_gpus,
        break_even_utilization=own / rent,
        cloud_monthly_cost=cloud,
        owned_monthly_cost=owned,
        hybrid=None,
        assumptions=(IDEAL_SCALING, _ALL_IN),
        warnings=(
            *price_slips("--cloud-price", rent, spec.currency, own),
            *price_slips("--owned-price", own, spec.currency, rent, most_times=3),
        ),
    )


def document(result: Breakeven) -> Document:
    return Document(steps(result), assumptions(result)[:1])


def steps(result: Breakeven) -> list[Block]:
    cloud_cost, owned_cost = result.cloud_monthly_cost, result.owned_monthly_cost
    cloud, owned = money(cloud_cost, result.currency), money(owned_cost, result.currency)
    gpus, hours = plural(result.owned_gpus, "GPU"), f"{result.hours:,g} h"
    period = "a month" if 28 * 24 <= result.hours <= 31 * 24 else f"per {hours}"
    verdict = {
        "own": f"Own: {owned} {period} for {gpus}, against {cloud} to rent.",
        "rent": f"Rent: {cloud} {period}, against {owned} to own {gpus}.",
        "tie": f"A tie: {cloud} {period}, rented or owned.",
    }[result.verdict]
    hybrid = None
    if result.hybrid is not None and 0 < result.hybrid.owned_gpus < result.owned_gpus:
        hybrid = (
            f"Cheaper than either: own {result.hybrid.owned_gpus:,} and rent the rest, for "
            f"{money(result.hybrid.monthly_cost, result.currency)} {period}."
        )
    rent = unit_price(result.cloud_price_per_gpu_hour, result.currency)
    own = unit_price(result.owned_price_per_gpu_hour, result.currency)
    count, rented = f"{result.owned_gpus:,}", f"{result.average_rented_gpus:,.5g}"
    needed = f"{result.peak_gpus:,} peak + {result.headroom_gpus:,} headroom"
    used = f"{result.average_gpus:,.5g} average / {count} owned"
    prices = f"{own} owned / {rent} rented"
    figures = [
        Figure("GPUs to own", count, needed),
        Figure("Shape utilization", percent(result.shape_utilization), used),
        Figure("Break-even utilization", percent(result.break_even_utilization), prices),
        Figure(f"Rented, {period}", cloud, f"{rented} GPUs x {rent} x {hours}", cloud_cost),
        Figure(f"Owned, {period}", owned, f"{count} GPUs x {own} x {hours}", owned_cost),
    ]
    return [Paragraph(verdict, "verdict"), Paragraph(hybrid), Figures(figures, "steps")]
