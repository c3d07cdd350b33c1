"""The answer to `diff`: what changed between two decisions, and what each change cost."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

from gpuplan.core.errors import InputError
from gpuplan.core.results import Notice, Result, about
from gpuplan.core.units import percent
from gpuplan.sizing.case import prefill_name
from gpuplan.verbs.diff.saved import Option, Pool, Saved

Area = Literal["traffic", "goodput", "prices", "policy", "fleet"]
Value = float | str | None
Values = Iterator[tuple[tuple[Area, str], Value]]

_NOISE = 1e-9
_METHOD = Notice(
    "effects",
    "The effect of prices is exact: the old bill's quantities at the new prices. Those of traffic "
    "and goodput are estimates, which scale each pool's cost with its mean need. The fleet's is "
    "the rest: whole nodes, peaks, policy, and another choice of offers or of a split.",
)


@dataclass(frozen=True)
class Change:
    area: Area
    name: str  # its key in a decision's JSON, or `pools.NAME.split`
    old: Value  # None where it is absent
    new: Value


@dataclass(frozen=True)
class Effects:
    """They add up to the change in monthly cost."""

    traffic: float
    goodput: float
    prices: float
    fleet: float


@dataclass(frozen=True)
class Diff(Result):
    """Changes are new less old. They are None where either decision has no fleet."""

    kind: ClassVar[str] = "diff"
    currency: str
    old_monthly_cost: float | None
    new_monthly_cost: float | None
    monthly_cost_change: float | None
    change_share: float | None
    max_increase: float | None
    passed: bool
    nearest_miss: str | None
    effects: Effects | None
    changes: tuple[Change, ...]

    @property
    def why_no_answer(self) -> str | None:
        if self.new_monthly_cost is None:
            return f"The new decision has no fleet that meets the objective: {self.nearest_miss}."
        limit = percent(self.max_increase or 0)
        return None if self.passed else f"The increase is past the limit of {limit}."


def diff(old: Saved, new: Saved, max_increase: float | None) -> Diff:
    if old.currency != new.currency:
        raise InputError(
            f"one decision is in {old.currency} and the other in {new.currency}; price both in one"
        )
    if new.nearest_miss:  # its `best` is only the nearest fleet, and what that saves is no saving
        new = new.model_copy(update={"best": None})
    before, after = (None if d.best is None else d.best.monthly_cost for d in (old, new))
    change = None if before is None or after is None else after - before
    too_much = max_increase is not None and (change or 0) > (before or 0) * (max_increase + _NOISE)
    known, now = ([Notice(w.code, w.message) for w in d.warnings] for d in (old, new))
    gists = {warning.gist for warning in known}
    warnings = about("new", (warning for warning in now if warning.gist not in gists))
    if before is None:
        warnings.append(Notice("no_old_fleet", "The old decision has no fleet to compare with."))
    elif old.nearest_miss:  # still the baseline, or any increase would pass the gate
        message = f"The old cost is that of a fleet that falls short: {old.nearest_miss}."
        warnings.append(Notice("current_fleet_short", message))
    changes = sorted(_changes(old, new), key=lambda change: get_args(Area).index(change.area))
    return Diff(
        currency=new.currency,
        old_monthly_cost=before,
        new_monthly_cost=after,
        monthly_cost_change=change,
        change_share=change / before if change is not None and before else None,
        max_increase=max_increase,
        passed=after is not None and not too_much,
        nearest_miss=new.nearest_miss,
        effects=_effects(old, new, old.best, new.best) if old.best and new.best else None,
        changes=tuple(changes),
        assumptions=(_METHOD,),
        warnings=tuple(warnings),
    )


def _changes(old: Saved, new: Saved) -> Iterator[Change]:
    unknown = set[str]() if old.router and new.router else {"router"}  # an older one lacks it
    margins = set()
    for name in old.pools.keys() & new.pools.keys():
        was, now = old.pools[name], new.pools[name]
        if was.slo != now.slo:  # their fingerprints cover how the objective judged the data
            both = was.configs.keys() & now.configs.keys()
            unknown |= {f"pools.{name}.configs.{label}.fingerprint" for label in both}
        if _found_margin(old, new, name, name) and not _only_traffic_moved(old, new, was, now):
            margins.add(f"pools.{name}.burst_factor")
    before, after = dict(_values(old)), dict(_values(new))
    for area, key in before | after:
        values = before.get((area, key)), after.get((area, key))
        if key not in unknown and not _same(*values):
            yield Change("goodput" if key in margins else area, key, *values)


def _found_margin(old: Saved, new: Saved, old_name: str, new_name: str) -> bool:
    """Whether a pool's burst margin is a replay's finding, in either decision."""
    proofs = old.replay.get(old.whole(old_name)), new.replay.get(new.whole(new_name))
    return any(proof and proof.burst_factor for proof in proofs)


def _only_traffic_moved(old: Saved, new: Saved, was: Pool, now: Pool) -> bool:
    """Whether other traffic is served in the same way, and so explains what a replica can take."""
    rerouted = old.router and new.router and old.router != new.router
    return was.fingerprint != now.fingerprint and was.slo == now.slo and not rerouted


def _same(old: Value, new: Value) -> bool:
    if isinstance(old, float | int) and isinstance(new, float | int):
        return math.isclose(old, new, rel_tol=_NOISE)
    return old == new


def _flat(area: Area, key: str, values: Mapping[str, Any]) -> Values:
    for name, value in values.items():
        if name == "market" and isinstance(value, list):
            value = dict(zip(("low", "high"), value, strict=False))
        if isinstance(value, list):  # of named costs
            value = {str(item.get("name")): item for item in value if isinstance(item, dict)}
        if isinstance(value, dict):
            yield from _flat(area, f"{key}{name}.", value)
        elif name != "name" and (value or value is False):  # zero is a term that is not used
            is_number = isinstance(value, float | int) and not isinstance(value, bool)
            yield (area, key + name), value if is_number and abs(value) < 1e30 else str(value)


def _values(saved: Saved) -> Values:
    for name, pool in saved.pools.items():
        if (whole := saved.whole(name)) != name:  # its traffic and objective are that pool's
            yield ("policy", f"pools.{whole}.split"), next(iter(pool.configs), None)
        else:
            own = pool.model_dump(exclude={"slo", "configs"})
            yield from _flat("traffic", f"pools.{name}.", own)
            yield from _flat("goodput", f"pools.{name}.", pool.model_dump(include={"slo"}))
        for label, config in pool.configs.items():
            key = f"pools.{name}.configs.{label}."
            yield from _flat(
                "goodput", key, config.model_dump(exclude={"average_gpus", "peak_gpus"})
            )
            yield from _flat("fleet", key, {"peak_gpus": config.peak_gpus})
    yield from _flat("prices", "offers.", saved.offers)
    policy = {"bucket_s", "headroom", "autoscaler", "router", "limits", "horizon"}
    yield from _flat("policy", "", saved.model_dump(include=policy))
    if saved.best is not None:
        kept = {"strategy", "fixed_gpus", "elastic_gpu_hours"}
        yield from _flat("fleet", "best.", saved.best.model_dump(include=kept))


def _effects(old: Saved, new: Saved, before: Option, after: Option) -> Effects:
    prices = {
        (line.offer, line.item, line.unit): line.unit_price
        for option in new.options
        for line in option.lines
    }
    repriced = 0.0
    for line in before.lines:
        price = prices.get((line.offer, line.item, line.unit))
        if price is None and line.unit == "gpu_hour" and line.item != "held":
            price = line.unit_price * _price_ratio(old, new, line.offer)  # no option uses it now
        if price is not None:
            repriced += line.quantity * (price - line.unit_price)
    scale = 1 + repriced / before.monthly_cost if before.monthly_cost else 1.0
    now = _successors(old, new)
    added = (use for name, use in after.pools.items() if new.whole(name) not in now.values())
    traffic, goodput = sum(use.monthly_cost for use in added), 0.0
    for name, use in before.pools.items():
        successor = now.get(whole := old.whole(name), name)
        if name != whole and prefill_name(successor) in new.pools:
            successor = prefill_name(successor)
        more, slower = _growth(old, new, name, successor, _serving(old, before, name))
        traffic += use.monthly_cost * scale * (more - 1)
        goodput += use.monthly_cost * scale * more * (slower - 1)
    rest = after.monthly_cost - before.monthly_cost - traffic - goodput - repriced
    return Effects(
        traffic, goodput, repriced, 0.0 if abs(rest) < _NOISE * after.monthly_cost else rest
    )


def _successors(old: Saved, new: Saved) -> dict[str, str]:
    """Each whole pool's new name. One with the same traffic under another name was renamed."""
    was, now = ({n: p for n, p in d.pools.items() if d.whole(n) == n} for d in (old, new))
    added = {pool.fingerprint: name for name, pool in now.items() if name not in was}
    return {n: n if n in now else added.pop(pool.fingerprint, n) for n, pool in was.items()}


def _price_ratio(old: Saved, new: Saved, offer: str) -> float:
    was, now = (d.offers.get(offer, {}).get("price_per_gpu_hour") for d in (old, new))
    return now / was if isinstance(was, float) and isinstance(now, float) and was > 1e-30 else 1.0


def _serving(saved: Saved, option: Option, pool: str) -> str | None:
    """The config that serves most of a pool: the first on its fixed GPUs, or the most rented."""
    if option.hosted_shares.get(pool, 0) > 1 - _NOISE:
        return None
    fixed = [saved.offers.get(name, {}).get("gpu") for name in option.fixed_gpus]
    configs = saved.pools[pool].configs if pool in saved.pools else {}
    rentals = option.rental_order.get(pool) or filter(None, [option.rentals.get(pool)])
    most = max(rentals, key=lambda each: option.elastic_gpu_hours.get(each.offer, 0), default=None)
    rented = most.config if most else None
    return next((name for name, c in configs.items() if c.gpu in fixed and c.peak_gpus), rented)


def _growth(
    old: Saved, new: Saved, name: str, successor: str, config: str | None
) -> tuple[float, float]:
    """By how much a pool's need grew for its traffic, and for its goodput."""
    before, after = old.pools.get(name), new.pools.get(successor)
    if before is None or after is None:
        return 0.0, 1.0

    def ratio(was: float | None, now: float | None) -> float:
        return now / was if was and was > 1e-30 and now is not None else 1.0

    more = ratio(before.monthly_requests, after.monthly_requests)
    was, now = before.configs.get(config or ""), after.configs.get(config or "")
    if was is None or now is None:
        return more, 1.0
    if before.monthly_requests is None:  # demand in GPUs
        return ratio(was.average_gpus, now.average_gpus), 1.0
    margin = ratio(before.burst_factor, after.burst_factor)
    size = ratio(was.gpus_per_replica, now.gpus_per_replica)
    slower = ratio(now.goodput_rps, was.goodput_rps) * size
    if not _only_traffic_moved(old, new, before, after):
        found = _found_margin(old, new, name, successor)
        return (more, slower * margin) if found else (more * margin, slower)
    # With the same tests, goodput moves only because the requests' lengths did.
    same_tests = was.fingerprint == now.fingerprint and size == 1
    return (more * margin * slower, 1.0) if same_tests else (more * margin, slower)
