"""What to do now, with what was signed taken as held."""

from collections.abc import Iterator
from dataclasses import replace

from gpuplan.core.fleet import Autoscaler, Problem, Scenario
from gpuplan.core.offers import Held
from gpuplan.core.units import listed, money, percent, plural, term, unit_price
from gpuplan.decision.result import Commitment
from gpuplan.optimise.choose import choose
from gpuplan.sizing.spikes import MUST_BE_SERVED
from gpuplan.verbs.track.accounts import accounts
from gpuplan.verbs.track.matching import Matched
from gpuplan.verbs.track.period import NEARLY_A_WEEK_S, Period, iso
from gpuplan.verbs.track.rebilled import Rebilled
from gpuplan.verbs.track.result import Action
from gpuplan.verbs.track.saved import Saved

_WORTH_DOING = 0.02  # of the planned cost
_WORTH_RETUNING = 0.005  # of the load, missed
_AGAIN = "decide again on this traffic"


class Adviser:
    def __init__(self, saved: Saved, matched: Matched, days: Period, needed: Rebilled | None):
        self._saved, self._best, self._days, self._needed = saved, saved.best, days, needed
        self._paid, self._twins = accounts(saved, needed, matched), matched.twins
        self._least, self._now = _WORTH_DOING * saved.best.monthly_cost, iso(days.today)
        self._excess = sum(each.excess_gpus for each in self._paid.values())

    def actions(self) -> list[Action]:
        found, needed = list(self._prices()), self._needed
        if miss := self._saved.nearest_miss:
            found.insert(
                0, Action("look", f"The decision itself did not hold: {miss}.", by=self._now)
            )
        if needed is None:
            look = Action("look", "Give --traffic, to see whether those GPU-hours were needed.")
            found += [look] * (abs(self._excess) > self._least)
            return found or [Action("nothing", "Nothing: the bill is as planned.")]
        if short := needed.unmet_share:
            message = f"Add capacity: the fleet cannot serve {percent(short)} of this traffic"
            return [Action("add_capacity", f"{message}, so {_AGAIN}.", by=self._now), *found]
        found += [*self._stale_rules(needed), *self._hours(needed)]
        if needed.problem.buckets * needed.problem.bucket_s < NEARLY_A_WEEK_S:
            more = "Track a whole week or more, to see whether to commit more or let a term lapse."
            found = found or [Action("nothing", "Nothing yet: the rule still fits.")]
            return [*found, Action("look", more)]
        found += self._contracts(self._as_held(needed.problem))
        nothing = Action("nothing", f"Nothing: no change saves {percent(_WORTH_DOING)} or more.")
        return found or [nothing]

    def _monthly(self, cost: float) -> str:
        return f"{money(cost, self._saved.currency)} a month"

    def _prices(self) -> Iterator[Action]:
        for name, each in self._paid.items():
            prices = each.actual_price_per_gpu_hour or 0, each.planned_price_per_gpu_hour or 0
            if each.price > self._least and all(prices):
                actual, planned = (unit_price(price, self._saved.currency) for price in prices)
                message = (
                    f"Check the price of {name}: it was billed at {actual} a GPU-hour, not "
                    f"{planned}, which costs {self._monthly(each.price)}."
                )
                yield Action("look", message, name, monthly_saving=each.price)

    def _stale_rules(self, needed: Rebilled) -> Iterator[Action]:
        missed, terms = needed.missed_shares(self._best), self._saved.autoscaler or Autoscaler()
        for name, peak_gpus in needed.schedule.peak_elastic_gpus.items():
            if peak_gpus > (most := self._best.peak_elastic_gpus.get(name, 0)):
                message = (
                    f"Raise the autoscaler's maximum on {name} from {most:,} to "
                    f"{plural(peak_gpus, 'GPU')}, which this traffic needed: {_AGAIN}, and "
                    "export it."
                )
                yield Action("change_autoscaler", message, name, peak_gpus, self._now)
            # A rule is tuned to its own traffic, and misses a little more of any other.
            elif missed.get(name, 0) > max(2 * terms.max_missed_share, _WORTH_RETUNING):
                message = (
                    f"Change the autoscaler on {name}: the planned rule is too late for "
                    f"{percent(missed[name])} of this load. The need shown here is under a rule "
                    f"that is in time, so {_AGAIN}, and export it."
                )
                yield Action("change_autoscaler", message, name, None, self._now)

    def _hours(self, needed: Rebilled) -> Iterator[Action]:
        """Of GPU-hours that were billed beyond the need, or short of it."""
        paid = self._paid
        offers = {name: offer for name, offer in self._saved.gpu_offers.items() if name in paid}
        rented = {name: paid[name].excess_gpus for name, offer in offers.items() if not offer.fixed}
        late = {c.offer for c in self._best.commitments if self._on_its_way(c)}
        awaited = (name for name, o in offers.items() if o.kind == "committed" or name in late)
        unseen = [name for name in awaited if not paid[name].billed_as]
        if (excess := sum(rented.values())) <= self._least:
            if self._excess < -self._least:
                why = "fewer GPUs ran than this traffic needs by the decision"
                yield Action("look", f"Check your latency: {why}.", by=self._now)
        elif unseen:
            why = "it is not on the bill, and the extra rent may be doing its work"
            message = f"Check that {listed(unseen)} is held and in use: {why}."
            yield Action("look", message, unseen[0], by=self._now)
        elif needed.coarse_s:
            message = "Give finer traffic, to see whether the extra GPU-hours were needed."
            yield Action("look", message)
        else:
            name, cost = max(rented, key=lambda name: rented[name]), self._monthly(excess)
            than = (
                f"the traffic needed, which costs {cost}. The decision assumed that demand is "
                "known in advance, so the rule that gpuplan export writes may save less"
                if self._saved.autoscaler is None
                else "the planned rule would have. Following that rule, which gpuplan export "
                f"writes, saves {cost}"
            )
            message = f"Change the autoscaler on {name}: it kept more GPUs than {than}."
            yield Action("change_autoscaler", message, name, None, self._now, excess)

    def _on_its_way(self, each: Commitment) -> bool:
        """Whether it may not have arrived by the first day that is compared."""
        wait_s, days = self._saved.gpu_offers[each.offer].lead_time_s, self._days
        arrives = days.end_of(wait_s)
        return bool(not each.held and arrives and days.hours and arrives > min(days.hours))

    def _price(self, name: str, held: bool = False) -> float:
        """The offer's own, moved as far as its account's was. Several may share an account."""
        offer = self._saved.gpu_offers[name]
        price = offer.held.price_per_gpu_hour if held and offer.held else offer.price_per_gpu_hour
        own = self._paid.get(name) or self._paid.get(self._twins.get(name, name))
        if own is None or (actual := own.actual_price_per_gpu_hour or 0) <= 0:
            return price
        planned = own.planned_price_per_gpu_hour
        return price * actual / planned if planned else actual

    def _as_held(self, problem: Problem) -> Problem:
        """At the prices that were really paid. The budget is what the decision left of it."""
        offers = []
        for offer in problem.offers:
            price = self._price(offer.name)
            if gpus := self._best.fixed_gpus.get(offer.name):
                old = min(offer.held_gpus / gpus, 1)
                price = old * self._price(offer.name, held=True) + (1 - old) * price
                offer = replace(offer, held=Held(gpus, price))
            elif not offer.fixed and price != offer.price_per_gpu_hour:
                offer = offer.priced_at(price)
            offers.append(offer)
        left = problem.limits.max_capital - sum(each.due_now for each in self._best.commitments)
        limits = replace(problem.limits, max_capital=max(left, 0))
        return replace(problem, offers=tuple(offers), limits=limits)

    def _contracts(self, problem: Problem) -> Iterator[Action]:
        held = problem.least_gpus
        as_signed = choose(replace(problem, signed_gpus=held), only_best=True).best
        if as_signed is None or (cheapest := choose(problem, only_best=True).best) is None:
            return
        added = {name: gpus - held.get(name, 0) for name, gpus in cheapest.fleet.fixed_gpus.items()}
        saving = as_signed.monthly_cost - cheapest.monthly_cost
        if saving <= self._least or not any(added.values()):
            yield from self._lapses(problem, as_signed.monthly_cost)
            return
        for offer, gpus in ((problem.offer(name), gpus) for name, gpus in added.items() if gpus):
            length = f" for {term(offer.term_s)}" if offer.term_s else ""
            message = (
                f"{'Buy' if offer.kind == 'owned' else 'Commit to'} {gpus:,} more {offer.gpu} "
                f"({offer.name}){length}, if this traffic will last: that saves "
                f"{self._monthly(saving)} in all. Before you sign, {_AGAIN}."
            )
            yield Action("commit_more", message, offer.name, gpus, self._now, saving)

    def _required(self, problem: Problem) -> Iterator[Scenario]:
        """What the fleet was chosen to serve beyond its traffic. A spike is its pool's peak."""
        saved = self._saved
        yield from (Scenario(name, **vars(s)) for name, s in saved.scenarios.items() if s.required)
        if any(n.code == "spike" and MUST_BE_SERVED in n.message for n in saved.assumptions):
            for pool in problem.pools:
                for config in pool.configs[:1]:
                    peak_gpus = saved.pools[pool.name].configs[config.name].peak_gpus or 0
                    if (factor := peak_gpus / config.gpus_per_replica / config.peak_replicas) > 1:
                        yield Scenario("spike", factor, (pool.name,), required=True)

    def _lapses(self, problem: Problem, monthly_cost: float) -> Iterator[Action]:
        problem = replace(problem, required=tuple(self._required(problem)))
        for commitment in (each for each in self._best.commitments if each.kind == "committed"):
            offer = problem.offer(commitment.offer)
            assert offer.held is not None
            rest = Held(
                offer.held.gpus - commitment.gpus, self._price(offer.name, not commitment.held)
            )
            # It is renewed, if at all, at what it costs now, so that only the lapse is saved.
            ended = offer.priced_at(self._price(offer.name, commitment.held))
            ended = replace(ended, held=rest if rest.gpus else None)
            offers = tuple(ended if each is offer else each for each in problem.offers)
            if (after := choose(replace(problem, offers=offers), only_best=True).best) is None:
                continue
            gpus = offer.held.gpus - after.fleet.fixed_gpus.get(offer.name, 0)
            if gpus > 0 and (saving := monthly_cost - after.monthly_cost) > self._least:
                end, today = (
                    self._days.end_of(self._saved.until_end_s(commitment)),
                    self._days.today,
                )
                if end and today and end < today:  # it was renewed, on a day that is not known
                    end = None
                message = (
                    f"Let {gpus:,} of the {commitment.gpus:,} {offer.gpu} of {offer.name} lapse "
                    f"{f'on {end}' if end else 'when you can'}, which then saves "
                    f"{self._monthly(saving)}."
                )
                yield Action("let_lapse", message, offer.name, gpus, iso(end), saving)
