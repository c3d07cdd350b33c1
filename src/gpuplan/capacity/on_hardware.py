"""What a pool's model adds to a config: a check that it fits, a ceiling, and a first estimate."""

from dataclasses import astuple, dataclass, replace
from functools import partial

import numpy as np

from gpuplan.capacity.demand import Capacity, Demand, no_cache_credit
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Load
from gpuplan.core.loadtest import Slo
from gpuplan.core.results import Notice
from gpuplan.core.units import figure, percent, plural
from gpuplan.hardware.estimate import curves, goodput_range
from gpuplan.hardware.fit import estimate_assumptions, memory_assumption, memory_doubts
from gpuplan.hardware.replica import Replica
from gpuplan.hardware.roofline import ceilings

_LENGTH_STEP = 0.03  # buckets whose lengths are this close share an estimate
_AT_ONCE = 2000  # pairs of lengths, which bounds the memory


@dataclass(frozen=True)
class OnHardware:
    replica: Replica
    context: int
    slo: Slo
    known: Capacity | None  # from load tests or a stated figure; None asks for an estimate
    longest_tokens: float = 0.0  # that at least one request in a hundred has
    prompt_tail: float = 1.0  # the prompt at the objective's percentile, over the mean one

    def demand(self, load: Load) -> Demand:
        replica, context = self.replica, self.context
        assumptions = (memory_assumption(replica, context),)
        if rejection := self._rejection():
            basis = "estimated" if self.known is None else self.known.demand(load).basis
            return Demand(basis, None, rejection=rejection, assumptions=assumptions)
        demand = self._estimate(load) if self.known is None else self.known.demand(load)
        warnings = (*memory_doubts(replica, context), *demand.warnings)
        demand = replace(demand, assumptions=(*assumptions, *demand.assumptions), warnings=warnings)
        return self._with_ceiling(load, demand)

    def _rejection(self) -> str | None:
        replica, context = self.replica, self.context
        if round(self.longest_tokens) > context:
            limit = "raise context" if context < replica.model.max_context else "use another model"
            return (
                f"long requests have at least {self.longest_tokens:,.0f} tokens, past the context "
                f"of {context:,}; {limit}, or leave them out"
            )
        if (reason := replica.why_not(context)) is None:
            return None
        fewest = replica.fewest_gpus(context)
        fix = f"it needs {plural(fewest, 'GPU')} a replica, or" if fewest else "it needs"
        fix = "lower context" if context > replica.model.max_context else f"{fix} smaller weights"
        return f"{replica.model.name} does not fit: {reason}; {fix}"

    def _with_ceiling(self, load: Load, demand: Demand) -> Demand:
        """Hold each tested mix to its own ceiling, and a stated figure to the traffic's."""
        if self.replica.gpu.bandwidth_gb_s is None or demand.replicas is None:
            return demand
        tested = (mix for mix in demand.mixes if mix.output_tokens)
        rates = [(mix.prompt_tokens, mix.output_tokens, mix.goodput_rps) for mix in tested]
        prompt_tokens, output_tokens = load.mean_lengths()
        if not prompt_tokens or not output_tokens:
            prompt_tokens, output_tokens = rates[0][:2] if rates else (None, None)
        goodput_rps = load.goodput_rps(demand.replicas)
        if not prompt_tokens or not output_tokens or not goodput_rps:
            return demand
        rates = rates or [(prompt_tokens, output_tokens, goodput_rps)]
        ceiling = partial(ceilings, self.replica)
        shares = [rps / ceiling(p, o).overall_rps for p, o, rps in rates if p and o and rps]
        at_usual = ceiling(prompt_tokens, output_tokens)
        if (share := max(shares, default=0)) <= 1:
            return replace(demand, ceilings=at_usual)
        message = (
            f"goodput is {percent(share)} of the ceiling of {self.replica.gpus} x "
            f"{self.replica.gpu.name}, so the ceiling is used; suspect a warm prefix cache, a "
            "total for more GPUs than gpus_per_replica, or quantization that the plan does not "
            "state"
        )
        return replace(
            demand,
            replicas=demand.replicas * share,
            # The top of the bracket is past the ceiling too.
            fewest_replicas=None if demand.fewest_replicas is None else demand.replicas * share,
            ceilings=at_usual,
            above_ceiling=share,
            warnings=(Notice("above_ceiling", message), *demand.warnings),
        )

    def _estimate(self, load: Load) -> Demand:
        if load.idle:
            return Demand("estimated", np.zeros(load.grid.count))
        prompt_tokens, output_tokens = load.mean_lengths()
        if prompt_tokens is None or output_tokens is None:
            raise InputError(
                "a config with no load test is estimated from token lengths, which the traffic "
                "lacks; give it prompt_tokens and output_tokens"
            )
        means = prompt_tokens, output_tokens
        typical = goodput_range(self.replica, *means, self.slo, self.prompt_tail)
        if not typical.low_rps:
            which = "a slow server would miss" if typical.high_rps else "no server could meet"
            fix = "load-test it" if typical.high_rps else "loosen it"
            verdict = f"estimated: {which} the objective, even at a light load"
            return Demand("estimated", None, rejection=f"{verdict}; {fix}")
        ends, missed = self._replicas(load, means, astuple(typical))
        low_rps, likely_rps, high_rps = (figure(load.goodput_rps(each) or 0) for each in ends)
        message = (
            f"Goodput is estimated, not measured: {low_rps} to {high_rps} req/s, likely "
            f"{likely_rps}, and the low end is used."
        )
        assumptions = Notice("estimated_goodput", message), *estimate_assumptions(self.replica)
        assumptions += no_cache_credit(load, "An estimated")
        most, likely, fewest = ends
        demand = Demand("estimated", most, fewest, assumptions=assumptions, likely_replicas=likely)
        if missed <= 0.01:
            return demand
        message = (
            f"{percent(missed)} of requests are in buckets whose lengths may miss the objective at "
            "any load; load-test at those lengths"
        )
        return replace(demand, warnings=(Notice("more_gpus_cannot_help", message),))

    def _replicas(
        self, load: Load, mean_tokens: tuple[float, float], at_mean_rps: tuple[float, ...]
    ) -> tuple[Floats, float]:
        """Replicas per bucket at the low end, the likely figure and the high end; and the share of
        requests that more replicas would not help."""
        tokens = np.array([load.columns["prompt_tokens"], load.columns["output_tokens"]])
        # Tokens can be counted where no request finished; they are then taken as one request's.
        requests = np.where(load.columns["requests"] > 0, load.columns["requests"], tokens.any(0))
        means = np.maximum(mean_tokens, 1)[:, None]
        lengths = np.maximum(tokens / np.where(requests > 0, requests, 1), 1)
        steps = np.rint(np.log(lengths / means) / _LENGTH_STEP)
        cells, cell = np.unique(steps[0] + 1j * steps[1], return_inverse=True)
        prompts, outputs = means * np.exp(np.array([cells.real, cells.imag]) * _LENGTH_STEP)
        # A bucket that barely meets the objective, or cannot, would ask for replicas without end.
        # It gets those that keep one request in each, or fewer if the mean lengths need that.
        usual = curves(self.replica, *mean_tokens, self.slo, self.prompt_tail)
        busy = [min(rps / end.alone_rps[0], 1) for rps, end in zip(at_mean_rps, usual, strict=True)]
        met_rps, least_rps = np.empty((2, 3, len(cells)))
        for start in range(0, len(cells), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            ends = curves(self.replica, prompts[part], outputs[part], self.slo, self.prompt_tail)
            for n, end in enumerate(ends):
                met_rps[n, part] = end.goodput_rps(self.slo)
                least_rps[n, part] = busy[n] * end.alone_rps
        rates_rps = np.maximum.accumulate(np.maximum(met_rps, least_rps))
        seen = requests * load.observed
        missed = float(seen[met_rps[0, cell] == 0].sum() / seen.sum())
        return requests / load.grid.bucket_s / rates_rps[:, cell], missed
