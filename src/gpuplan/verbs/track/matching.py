"""A bill's rows set against the decision's offers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpuplan.core.errors import InputError
from gpuplan.core.offers import FIXED_KINDS
from gpuplan.core.results import Notice
from gpuplan.core.spend import Spend, Statement, Unmatched
from gpuplan.core.units import listed, money
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.names import gpu_key
from gpuplan.verbs.track.period import Period
from gpuplan.verbs.track.saved import Saved

_SAME_SHARE = 0.02  # a bill's hours may be this far off, as where a day is cut short


@dataclass
class Matched:
    """It is empty where there is no bill."""

    hours: float = 0.0
    spends: dict[str, list[Spend]] = field(default_factory=dict)  # by offer
    # Offers that a provider's bill cannot tell from another, each with the one that takes its rows.
    twins: dict[str, str] = field(default_factory=dict)
    strangers: dict[str, None] = field(default_factory=dict)  # a plain table's, of no offer
    left_out: list[Unmatched] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    @property
    def rows(self) -> list[Spend]:
        return [spend for each in self.spends.values() for spend in each]

    def other_commitments(self, saved: Saved) -> Iterator[tuple[str, int]]:
        """The GPUs that it shows, where they are not the decision's. Each count is its mean."""
        shared = {*self.twins, *self.twins.values()}
        for name, spends in self.spends.items():
            if saved.offers[name].kind == "committed" and name not in shared:
                billed = sum(spend.gpu_hours for spend in spends) / self.hours
                planned = saved.best.fixed_gpus.get(name, 0)
                if round(billed) > 0 and abs(billed - planned) > max(0.5, _SAME_SHARE * planned):
                    yield name, round(billed)


def match(saved: Saved, statement: Statement, days: Period) -> Matched:
    """A plain table names its offers. Any other row goes to an offer of its GPU: one that is bought
    in the same way if there is one, and then one that the decision uses."""
    catalog, offers, used = load_catalog(), saved.offers, saved.best.offers
    cards = {n: gpu_key(catalog, o.gpu) for n, o in saved.gpu_offers.items() if o.kind != "owned"}
    by_name = {name.strip().casefold(): name for name in offers}
    found = Matched(sum(days.hours.values()), notices=list(statement.warnings))
    others = defaultdict[str, list[float]](list)
    for spend in (spend for spend in statement.spends if spend.day in days.hours):
        if spend.gpu is None:
            name = (
                spend.name if spend.name in offers else by_name.get(spend.name.strip().casefold())
            )
            why = "which is no offer of the decision"
            found.strangers |= {} if name else {spend.name: None}
        else:
            card, fixed = gpu_key(catalog, spend.gpu), spend.kind in FIXED_KINDS
            kinds = {name: offers[name].kind for name in cards if cards[name] == card}
            ranks = (
                ((kind in FIXED_KINDS) != fixed, n not in used, kind != spend.kind, n)
                for n, kind in kinds.items()
            )
            name, why = min(ranks)[-1] if kinds else None, f"as the decision rents no {spend.gpu}"
            alike = sorted(used & kinds.keys() - {name})
            found.twins |= {twin: name for twin in alike if name and kinds[twin] == kinds[name]}
        if name:
            found.spends.setdefault(name, []).append(spend)
        else:
            others[f"{spend.name}, {why}"].append(spend.cost)
    for reason, costs in others.items():
        found.left_out.append(Unmatched(reason, len(costs), sum(costs), saved.currency))
        message = f"{money(sum(costs), saved.currency)} of the bill is left out: {reason}"
        found.notices.append(Notice("input_unused", message))
    if not any(spend.cost or spend.gpu_hours for spend in found.rows):
        raise InputError(
            f"--bill: none of its rows is of {listed(list(offers))}{holding(found.left_out)}; "
            "give the bill of this fleet"
        )
    if costs := [spend.cost for spend in statement.spends if spend.day not in days.hours]:
        found.left_out += [Unmatched("GPUs on other days", len(costs), sum(costs), saved.currency)]
    found.left_out += statement.unmatched
    return found


def holding(rows: Sequence[Unmatched]) -> str:
    largest = sorted(rows, key=lambda each: -abs(each.cost))
    return f" (left out: {listed([each.reason for each in largest], 3)})" if rows else ""
