"""The bill's lines as formulas, as `bill` names them."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuplan.core.offers import HostedApi, Offer
from gpuplan.core.units import HOUR_S, MONTH_HOURS, YEAR_S
from gpuplan.planning.decision import Decision
from gpuplan.report.workbook.buckets import Buckets
from gpuplan.report.workbook.cells import Cells


class Charge(NamedTuple):
    offer: str
    item: str
    unit: str
    quantity: str
    price: str
    unit_price: float
    simulated: bool = False  # its quantity rests on a column of values


class Charges:
    def __init__(self, cells: Cells, buckets: Buckets) -> None:
        self._cells, self._buckets = cells, buckets
        self._hours = cells.input("Plan", "Hours in a month", MONTH_HOURS)

    def of(self, decision: Decision) -> Iterator[Charge]:
        for name, offer in decision.offers.items():
            used = any(served.offer == name for served in self._buckets.served)
            if isinstance(offer, HostedApi) and used:
                yield from self._for_tokens(offer)
            elif (
                isinstance(offer, Offer) and name in self._buckets.fixed_gpus | self._buckets.rented
            ):
                yield from self._for_gpus(offer)
            else:
                continue
            for cost in offer.costs:
                requests = cost.per_request and self._monthly(name, "requests")
                for unit, price, quantity in (
                    ("month", cost.per_month, "1"),
                    ("request", cost.per_request, requests),
                ):
                    if price:
                        cell = self._cells.input(name, f"{cost.name}, per {unit}", price)
                        yield Charge(name, cost.name, unit, str(quantity), cell, price)

    def _for_gpus(self, offer: Offer) -> Iterator[Charge]:
        cells, name, (own, *others) = self._cells, offer.name, offer.charges
        prices = self._prices(offer)
        if offer.fixed:
            gpus = self._buckets.fixed_gpus[name]
            if offer.held is not None:
                held, price = (
                    cells.input(name, "Of those, already held", offer.held.gpus),
                    offer.held.price_per_gpu_hour,
                )
                cell = cells.input(name, "Price per held GPU-hour", price)
                yield Charge(name, "held", "gpu_hour", f"{held}*{self._hours}", cell, price)
                gpus = f"({gpus}-{held})"
            hours = {own.item: f"{gpus}*{self._hours}"}
        else:
            weight = cells.whole(self._buckets.weight)
            hours = {
                item: f"SUMPRODUCT({weight},{cells.whole(column)})*{self._hours}"
                for item, column in self._buckets.rented[name].items()
            }
        billed = self._share(name, own.item, own.hours)
        for item, total in hours.items():
            price = own.price_per_gpu_hour
            yield Charge(name, item, "gpu_hour", total + billed, prices[0], price, item != own.item)
        for (item, share, price), cell in zip(others, prices[1:], strict=True):
            total = f"({'+'.join(hours.values())}){self._share(name, item, share)}"
            yield Charge(name, item, "gpu_hour", total, cell, price, len(hours) > 1)

    def _share(self, offer: str, item: str, hours: float | None) -> str:
        if hours is None or hours == 1:
            return ""
        label = f"Hours billed as {item}, for each hour held"
        return "*" + self._cells.input(offer, label, hours, "from the rate of interruptions")

    def _prices(self, offer: Offer) -> list[str]:
        """A cell for each of its charges."""
        charges, owned = offer.charges, offer.ownership

        def given(label: str, value: float, formula: str | None = None) -> str:
            return self._cells.input(offer.name, label, value, formula=formula)

        if owned is None:
            own = given("Price per GPU-hour", charges[0].price_per_gpu_hour)
            return [own] + [
                own if item == "interruptions" else given(f"Price per GPU-hour, {item}", price)
                for item, _, price in charges[1:]
            ]
        node, price = (
            given("GPUs in a node", offer.gpus_per_node),
            given("Node price", owned.node_price),
        )
        years, rate = (
            given("Life, years", owned.life_s / YEAR_S),
            given("Discount rate", owned.discount_rate),
        )
        resale = f"{price}*{given('Residual share', owned.residual)}"
        formulas = [f"PMT({rate},{years},-{price},{resale})/{YEAR_S / HOUR_S:.0f}"]
        if owned.running_per_node_hour[0][1]:
            power = {
                "Node power, kW": owned.node_power_kw,
                "PUE": owned.pue,
                "Price per kWh": owned.price_per_kwh,
            }
            formulas.append("*".join(given(label, value) for label, value in power.items()))
        formulas += [
            f"{given(f'{cost.name}, per node and month', cost.per_month)}/{MONTH_HOURS:.0f}"
            for cost in owned.monthly_costs
            if cost.per_month
        ]
        return [
            given(
                f"Price per GPU-hour, {charge.item}", charge.price_per_gpu_hour, f"{formula}/{node}"
            )
            for charge, formula in zip(charges, formulas, strict=True)
        ]

    def _for_tokens(self, api: HostedApi) -> Iterator[Charge]:
        prompt, output = (self._monthly(api.name, n) for n in ("prompt_tokens", "output_tokens"))
        cached = "0"
        if api.cached_share is not None:
            share = self._cells.input(api.name, "Share of prompt tokens cached", api.cached_share)
            cached = f"{prompt}*{share}"
        elif api.price_per_million_cached_tokens is not None:
            cached = self._monthly(api.name, "cached_tokens")
        for item, price, tokens in (
            ("input_tokens", api.price_per_million_input_tokens, f"({prompt}-{cached})"),
            ("cached_tokens", api.price_per_million_cached_tokens, cached),
            ("output_tokens", api.price_per_million_output_tokens, output),
        ):
            if price is not None:
                cell = self._cells.input(
                    api.name, f"Price per million {item.replace('_', ' ')}", price
                )
                yield Charge(api.name, item, "million_tokens", f"{tokens}/1E6", cell, price)

    def _monthly(self, offer: str, column: str) -> str:
        """So much of the load as the offer takes."""
        buckets, whole, parts = self._buckets, self._cells.whole, []
        for served in (each for each in buckets.served if each.offer == offer):
            if column not in buckets.loads[served.pool]:
                continue
            share = "-".join(map(whole, filter(None, (served.before, served.after))))
            load = whole(buckets.loads[served.pool][column])
            parts.append(
                f"SUMPRODUCT({whole(buckets.weight)},{load},{share})*{buckets.factors[served.pool]}"
            )
        return f"({'+'.join(parts) or 0})*{self._hours}*{HOUR_S:.0f}/{buckets.bucket_s}"
