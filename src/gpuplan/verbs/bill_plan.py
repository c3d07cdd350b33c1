"""What a bill gives a first plan: today's fleet, the prices paid, and the GPUs in use."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import groupby
from operator import attrgetter
from typing import Any

from gpuplan.core.errors import InputError, located, shown
from gpuplan.core.offers import FIXED_KINDS, OfferKind
from gpuplan.core.results import Notice
from gpuplan.core.spend import Spend, Statement
from gpuplan.core.units import MONTH_HOURS, figure, listed, money, parse_currency, plural
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.instances import named_card
from gpuplan.hardware.names import gpu_key
from gpuplan.plan.file.write import FIRST_LINES, label, yaml_lines
from gpuplan.readers.bills.statement import read_bills
from gpuplan.readers.files import find
from gpuplan.verbs.arguments import Paths, path_list

_KIND_WORDS: dict[OfferKind, str] = {
    "spot": "spot|preempt",
    "serverless": "serverless",
    "committed": r"commit|reserv|contract|savings|\d ?y(r|ear)?\b",
    "owned": r"\b(own|owned|buy|bought)\b|prem\b",
    "on_demand": "demand|cloud|rent",  # last, since any other word says more
}
_PLAN = """\
currency: {currency}

# Demand is the GPUs that the bill shows in use, which may be more than the traffic needed.
# {peaks}
# To size from traffic instead, run init again with --traffic and --tests as well.
{pools}
{offers}
{current}"""


@dataclass(frozen=True)
class Billed:
    """A statement in which each spend has its GPU and kind, and is named for its offer."""

    statement: Statement
    notices: tuple[Notice, ...]
    unpriced: tuple[Spend, ...]  # no offer, but their GPUs were in use all the same

    @property
    def currency(self) -> str:
        return self.statement.currency or "USD"

    @property
    def gpus(self) -> list[str]:
        return sorted({spend.gpu for spend in self.statement.spends if spend.gpu})

    @property
    def holds(self) -> str:
        hours = self.statement.hours
        return f"the prices paid from {min(hours)} to {max(hours)}"

    def only(self, gpu: str) -> "Billed":
        """Without the other GPUs, whose cost would pass for a saving."""
        catalog, spends = load_catalog(), self.statement.spends
        own = [each for each in self.gpus if gpu_key(catalog, each) == gpu_key(catalog, gpu)]
        if not own:
            has = listed(self.gpus)
            raise InputError(f"--gpu: the bill has no {shown(gpu)}, but {has}; give one")
        notices = list(self.notices)
        if others := [each for each in self.gpus if each not in own]:
            message = f"the bill's {listed(others)} is left out; add a pool or a config to plan it"
            notices.append(Notice("input_unused", message))
        kept = tuple(spend for spend in spends if spend.gpu in own)
        return Billed(replace(self.statement, spends=kept), tuple(notices), self.unpriced)

    def offers(self, **rented: str) -> str:
        """`rented` has further keys for each elastic offer."""
        lines = [
            "# Each price is the bill's effective cost over its GPU-hours.",
            "# A bill does not say when a commitment ends: add `remaining` under `held`, and",
            "# `term` for one that you could sign.",
            "offers:",
        ]
        for name, spends in _by_offer(self.statement.spends).items():
            offer = self._offer(spends) | ({} if spends[0].kind in FIXED_KINDS else rented)
            lines += [f"  {line}" for line in yaml_lines({name: offer}).split("\n")[:-1]]
        return "\n".join(lines)

    def current(self) -> str:
        hours, (_, cost) = sum(self.statement.hours.values()), _totals(self.statement.spends)
        rest = self.statement.total_cost - cost
        return (
            f"# What these GPUs cost over the bill's {figure(hours)} hours, as a month of 730.\n"
            f"# The rest of the bill came to {money(round(rest, 2), self.currency)}.\n"
        ) + yaml_lines({"current": {"monthly_cost": round(cost / hours * MONTH_HOURS, 2)}})

    def _offer(self, spends: Sequence[Spend]) -> dict[str, Any]:
        gpu, kind = spends[0].gpu, spends[0].kind
        gpu_hours, cost = _totals(spends)
        node_gpus = min(spend.gpus_per_node or 1 for spend in spends)
        offer: dict[str, Any] = {"kind": kind, "gpu": gpu}
        offer |= {
            "price_per_gpu_hour": float(f"{cost / gpu_hours:.6g}"),
            "gpus_per_node": node_gpus,
        }
        gpus = list(self._daily(spends).values())
        if kind in FIXED_KINDS:
            # What a savings plan covers varies from day to day.
            settled = math.isclose(gpus[-1], gpus[-2:][0], rel_tol=0.01)
            today = gpus[-1] if settled else sum(gpus[-7:]) / len(gpus[-7:])
            if nodes := int(today / node_gpus + 0.5):
                offer["held"] = {"gpus": nodes * node_gpus}
        elif kind == "spot":  # nothing shows that more could be had
            kinds = {spend.kind for spend in self.statement.spends if spend.gpu == gpu}
            if "on_demand" not in kinds:  # so it took the peaks
                gpus += self.statement.hourly_gpus.get(gpu or "", {}).values()
            offer["max_gpus"] = max(math.ceil(max(gpus) / node_gpus - 1e-9), 1) * node_gpus
        return offer

    def _daily(self, spends: Sequence[Spend], in_use: bool = False) -> dict[date, float]:
        """The mean GPUs of each day."""
        hours = self.statement.hours
        gpus = dict.fromkeys(sorted(hours), 0.0)
        for spend in spends:
            gpu_hours = spend.gpu_hours - in_use * spend.unused_gpu_hours
            gpus[spend.day] += gpu_hours / hours[spend.day]
        return gpus

    def demand_csv(self, gpu: str) -> str:
        spends = [spend for spend in self.statement.spends + self.unpriced if spend.gpu == gpu]
        rows = {str(day): gpus for day, gpus in self._daily(spends, in_use=True).items()}
        if hourly := self.statement.hourly_gpus.get(gpu):
            times = (f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%dT%H:%MZ}" for time_s in hourly)
            rows = dict(zip(times, hourly.values(), strict=True))
        lines = (f"{time},{max(round(gpus, 4), 0):.10g}\n" for time, gpus in rows.items())
        return "timestamp,gpus\n" + "".join(lines)


def read_billed(bills: Paths, gpu: str | None) -> Billed:
    """`gpu` is that of a plain table's offers whose names do not say."""
    with located("--bill"):
        statement = read_bills(find(path_list(bills) or []), None)
        parse_currency(statement.currency or "USD")
    spends = [_as_offer(spend, gpu) for spend in statement.spends]
    unpriced = [name for name, own in _by_offer(spends).items() if min(_totals(own)) <= 1e-9]
    if not (priced := tuple(spend for spend in spends if spend.name not in unpriced)):
        raise InputError(
            "--bill: it has no GPU-hours with a cost; give the export that holds the GPUs, or a "
            "table of date, offer, gpu_hours and cost",
            *(notice.message for notice in statement.warnings if notice.code.startswith("check")),
        )
    notices = list(statement.warnings)
    if vague := sorted({shown(s.name) for s in statement.spends if not (s.kind or _kind(s.name))}):
        message = (
            f"the name of {plural(len(vague), 'offer')} ({listed(vague)}) does not say how it is "
            "bought, so it is taken as on_demand; check its kind in the plan"
        )
        notices.append(Notice("check_offer", message))
    if unpriced:
        names = listed(list(map(shown, unpriced)))
        message = f"the bill gives no price for {names}, so it is no offer; add it with your own"
        notices.append(Notice("check_offer", message))
    others = tuple(spend for spend in spends if spend.name in unpriced)
    return Billed(replace(statement, spends=priced), tuple(notices), others)


def bill_plan(stem: str, given: Mapping[str, Any]) -> tuple[str, dict[str, str], Billed]:
    """A plan for the bill alone, and its demand series by their file names."""
    if others := [f"--{name.replace('_', '-')}" for name in given if name not in ("bill", "gpu")]:
        fix = "add them, or remove it"
        raise InputError(f"{listed(others)} needs --traffic and --tests too; {fix}")
    billed = read_billed(given["bill"], given.get("gpu"))
    if "gpu" in given:
        billed = billed.only(given["gpu"])
    step, pools, files = "1h" if billed.statement.hourly_gpus else "1d", {}, {}
    for gpu in billed.gpus:
        name = f"{re.sub(r'[^A-Za-z0-9_-]', '-', stem)}-demand-{label(gpu)}.csv"
        files[name] = billed.demand_csv(gpu)
        pools[label(gpu)] = {"demand": {"files": name, "step": step}, "gpu": gpu}
    peaks = "It has each hour's mean, which hides shorter peaks."
    if step == "1d":
        peaks = "It has each day's mean. Daily totals hide peaks, and so flatter a commitment."
        message = (
            "the bill's daily totals hide peaks, and so flatter a commitment; before signing one, "
            "plan from hourly rows or from --traffic"
        )
        billed = replace(billed, notices=(*billed.notices, Notice("coarse_series", message)))
    text = FIRST_LINES + _PLAN.format(
        currency=billed.currency,
        peaks=peaks,
        pools=yaml_lines({"pools": pools}),
        offers=billed.offers(startup_delay="0s") + "\n",  # the billed hours include start-up
        current=billed.current(),
    )
    return text, files, billed


def for_traffic(bills: Paths, gpu: str | None) -> Billed:
    """What the bill says of the one GPU that was load-tested."""
    billed = read_billed(bills, gpu)
    if gpu is None and billed.gpus[1:]:
        raise InputError(f"the bill has {listed(billed.gpus)}; give the one tested as --gpu")
    return billed.only(gpu or billed.gpus[0])


def _as_offer(spend: Spend, gpu: str | None) -> Spend:
    if spend.gpu and spend.kind:
        return replace(spend, name=f"{label(spend.gpu)}-{spend.kind.replace('_', '-')}")
    name = shown(spend.name)
    if not spend.name.isprintable() or len(spend.name) > 200 or spend.name == "<<":
        raise InputError(f"--bill: {name} cannot be an offer's name in a plan; rename it")
    named, catalog = named_card(spend.name.lower().replace("_", " ")), load_catalog()
    # `h100` in a name agrees with --gpu H100-PCIe.
    if gpu and (not named or named.split("-")[0].casefold() == gpu_key(catalog, gpu).split("-")[0]):
        named = gpu
    if not named:
        raise InputError(f"--bill: nothing says which GPU {name} is; give it, like --gpu H100-SXM")
    return replace(spend, gpu=named, kind=_kind(spend.name) or "on_demand")


def _kind(offer: str) -> OfferKind | None:
    text = offer.lower().replace("_", " ")
    return next((kind for kind, words in _KIND_WORDS.items() if re.search(words, text)), None)


def _by_offer(spends: Sequence[Spend]) -> dict[str, list[Spend]]:
    name = attrgetter("name")
    return {offer: list(own) for offer, own in groupby(sorted(spends, key=name), name)}


def _totals(spends: Sequence[Spend]) -> tuple[float, float]:
    return math.fsum(s.gpu_hours for s in spends), math.fsum(s.cost for s in spends)
