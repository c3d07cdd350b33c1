"""An engine's counters, and a formula over them, in PromQL."""

import math
from collections.abc import Sequence
from textwrap import indent
from typing import NamedTuple

from gpuplan.readers.prometheus.labels import RANKS, ROUTE, TOTALLED
from gpuplan.readers.prometheus.names import DEMAND, PREFIXES, prefix_of, spellings
from gpuplan.readers.prometheus.window import LOOKBACK_S
from gpuplan.verbs.export.formula import LENGTHS, Formula

_DRAIN_S = 60  # a standing queue counts as the load that would clear it in this time


def number(value: float) -> str:
    return f"{value:.10g}"


def span(seconds: float) -> str:
    whole = math.ceil(seconds - 1e-9)
    units = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))
    return next(f"{whole // size}{unit}" for size, unit in units if whole % size == 0)


def call(function: str, *arguments: str) -> str:
    """With no function, brackets."""
    if len(line := f"{function}({', '.join(arguments)})") < 60 and "\n" not in line:
        return line
    return "\n".join([f"{function}(", indent(",\n".join(arguments), "  "), ")"])


def joined(operator: str, parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else call("", f"\n{operator} ".join(parts))


class Counters(NamedTuple):
    """One pool's series. Each query gives one value with no labels, or none."""

    prefix: str
    selector: str  # of its own replicas
    # Both halves of a split count each prompt, and to the decoding half all of it looks cached.
    traffic_selector: str
    cache_selector: str
    demand_query: str | None  # the user's own
    in_gpus: bool  # whether that gives GPUs, which no engine counts, and not requests a second
    window_s: float  # of each rate

    def over(self, window_s: float) -> "Counters":
        return self._replace(window_s=window_s)

    def _sum(self, quantity: str, selector: str, shape: str) -> str:
        """Where a replica has several of a quantity's names, the first is taken."""
        names = [name for name in spellings(quantity) if prefix_of(name) == self.prefix]
        names = [n for n in names if f"{n}_total" not in names or self.prefix.startswith("ray")]
        copies = list(ROUTE)
        if PREFIXES[self.prefix] == "sglang":
            copies += [*RANKS, *TOTALLED * (quantity in ("running", "waiting"))]
        either = " or ".join(shape.replace("$", name + selector) for name in names)
        return f"sum(max without ({', '.join(copies)}) ({either}))" if names else ""

    def rate(self, quantity: str) -> str:
        if quantity == "requests" and PREFIXES[self.prefix] == "tgi":
            quantity = "succeeded"  # its count of requests has some twice
        selectors = {"cached_tokens": self.cache_selector, "turned_away": self.selector}
        shape = f"rate($[{span(self.window_s)}])"
        if self.window_s < LOOKBACK_S:  # a live pod with one scrape in the window must still count
            shape += f" or irate($[{span(LOOKBACK_S)}]) and $"
        return self._sum(quantity, selectors.get(quantity, self.traffic_selector), shape)

    def gauge(self, quantity: str, shape: str = "$") -> str:
        return self._sum(quantity, self.selector, shape)

    @property
    def demand(self) -> str:
        return "\n".join(["sum(", indent(self.demand_query or "", "  "), ")"])

    @property
    def present(self) -> str:
        """Empty unless work is being counted or none is running. So a counter under another name
        is not taken for an idle service."""
        idle = f"{self.gauge('running')} == 0"
        return joined("or", [self.rate("prompt_tokens"), self.rate("requests"), idle])

    @property
    def unserved_rps(self) -> str:
        """Counters stop rising once replicas are full. What is beyond them queues or is refused."""
        standing = or_zero(self.gauge("waiting", f"min_over_time($[{span(self.window_s)}])"))
        refused = self.rate("turned_away")
        return joined("+", [f"{standing} / {_DRAIN_S}", *[or_zero(refused)] * bool(refused)])

    def work(self, formula: Formula) -> str:
        """The replicas that the finished work needed."""
        terms = self._terms(formula)
        sums = ([f"{number(w)} * {terms[name]}" for name, w in s.items()] for s in formula.sums)
        highest, *others = (joined("+", each) for each in sums)
        for other in others:
            highest = call("clamp_min", highest, call("scalar", other))
        if not formula.anchors:
            return highest
        *lengths, factors = map(_table, zip(*formula.anchors, strict=True))
        squares = []
        for table, name, usual in zip(lengths, LENGTHS, formula.usual_lengths, strict=True):
            mean = call("clamp_min", f"{self._each(terms[name])}\nor vector({number(usual)})", "1")
            squares.append(joined("-", [table, f"scalar(ln({mean}))"]) + " ^ 2")
        distance = joined("+", [*squares, "1e-12"]) + " ^ 2"
        weighed, whole = call("sum", f"{factors}\n/ {distance}"), call("sum", f"1 / {distance}")
        return f"{highest}\n* " + call("exp", f"{weighed}\n/ {whole}")

    def _each(self, tokens: str) -> str:
        return f"{tokens}\n/ ({self.rate('requests')} > 0)"

    def _terms(self, formula: Formula) -> dict[str, str]:
        """As `Formula.rates` has them."""
        terms = {name: or_zero(self.rate(name)) for name in DEMAND}
        prompts, outputs = terms["prompt_tokens"], terms["output_tokens"]
        computed = call("clamp_min", f"{prompts}\n- {terms['cached_tokens']}", "0")
        mean = self._each(joined("+", [prompts, f"{outputs} / 2"]))
        most, usual = number(formula.most_context), number(formula.usual_context)
        context = joined("or", [call("clamp_max", mean, most), f"vector({usual})"])
        terms["computed_tokens"] = computed if formula.cached else prompts
        return terms | {"residency": f"{outputs}\n* {context}", "gpus": self.demand}


def or_zero(query: str) -> str:
    """Many counters appear only with their first event."""
    return f"({query} or vector(0))" if query else "vector(0)"


def _table(values: Sequence[float]) -> str:
    """Constants, as one series each."""
    row = 'label_replace(vector({}), "mix", "{}", "", "")'
    return f"({' or '.join(row.format(number(value), n) for n, value in enumerate(values))})"
