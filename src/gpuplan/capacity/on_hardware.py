"""What a pool's model adds to a config: a check that it fits, a ceiling, and a first estimate."""

from dataclasses import dataclass, replace

import numpy as np

from gpuplan.capacity.demand import Capacity, Demand, no_cache_credit
from gpuplan.core.errors import InputError
from gpuplan.core.load import Floats, Load
from gpuplan.core.loadtest import Slo
from gpuplan.core.results import Notice
from gpuplan.core.units import figure, percent, plural
from gpuplan.hardware.fit import memory_assumption, memory_doubts
from gpuplan.hardware.replica import Replica
from gpuplan.hardware.roofline import GOOD, POOR, Efficiency, Roofline, at_lengths, ceilings


@dataclass(frozen=True)
class OnHardware:
    replica: Replica
    context: int
    slo: Slo
    known: Capacity | None  # from load tests or a stated figure; None asks for an estimate
    longest_tokens: float = 0.0  # that at least one request in a hundred has

    def demand(self, load: Load) -> Demand:
        replica, context = self.replica, self.context
        assumptions = (memory_assumption(replica, context),)
        if rejection := self._rejection():
            basis = "estimated" if self.known is None else self.known.demand(load).basis
            return Demand(basis, None, rejection=rejection, assumptions=assumptions)
        demand = self._estimate(load) if self.known is None else self.known.demand(load)
        warnings = (*memory_doubts(replica, context), *demand.warnings)
        return self._with_ceiling(
            load,
            replace(demand, assumptions=(*assumptions, *demand.assumptions), warnings=warnings),
        )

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
        rates = [
            (m.prompt_tokens, m.output_tokens, m.goodput_rps)
            for m in demand.mixes
            if m.output_tokens
        ]
        prompt_tokens, output_tokens = load.mean_lengths()
        if not prompt_tokens or not output_tokens:
            prompt_tokens, output_tokens = rates[0][:2] if rates else (None, None)
        goodput_rps = load.goodput_rps(demand.replicas)
        if not prompt_tokens or not output_tokens or not goodput_rps:
            return demand
        rates = rates or [(prompt_tokens, output_tokens, goodput_rps)]
        shares = [
            rps / ceilings(self.replica, p, o).overall_rps for p, o, rps in rates if p and o and rps
        ]
        demand = replace(demand, ceilings=ceilings(self.replica, prompt_tokens, output_tokens))
        if (share := max(shares, default=0)) <= 1 or demand.replicas is None:
            return demand
        message = (
            f"goodput is {percent(share)} of the ceiling of {self.replica.gpus} x "
            f"{self.replica.gpu.name}, so the ceiling is used; suspect a warm prefix cache, a "
            "total for more GPUs than gpus_per_replica, or quantization that the plan does not "
            "state"
        )
        return replace(
            demand,
            replicas=demand.replicas * share,
            above_ceiling=share,
            weights_s=None if demand.weights_s is None else demand.weights_s * share,
            warnings=(Notice("above_ceiling", message), *demand.warnings),
        )

    def _estimate(self, load: Load) -> Demand:
        prompt_tokens, output_tokens = load.mean_lengths()
        if prompt_tokens is None or output_tokens is None:
            raise InputError(
                "a config with no load test is estimated from token lengths, which the traffic "
                "lacks; give it prompt_tokens and output_tokens"
            )
        typical = at_lengths(self.replica, prompt_tokens, output_tokens)
        low_running, high_running = (
            float(typical.goodput_rps(self.slo, s)[1][0]) for s in (POOR, GOOD)
        )
        if not low_running:
            verdict = (
                "only a well-tuned server could meet" if high_running else "no server could meet"
            )
            rejection = f"estimated: {verdict} the objective, even at a light load; load-test it"
            return Demand("estimated", None, rejection=rejection)
        replicas, missed = self._replicas(load, POOR, low_running)
        fewest, _ = self._replicas(load, GOOD, high_running)
        low_rps, high_rps = (figure(load.goodput_rps(each) or 0) for each in (replicas, fewest))
        message = (
            f"Goodput is estimated, not measured: {low_rps} to {high_rps} req/s, and the low end "
            "is used."
        )
        assumptions = Notice("estimated_goodput", message), *no_cache_credit(load, "An estimated")
        warnings = []
        if missed > 0.01:
            message = (
                f"{percent(missed)} of requests are in buckets whose lengths may miss the "
                "objective at any load; load-test at those lengths"
            )
            warnings.append(Notice("more_gpus_cannot_help", message))
        return Demand(
            "estimated", replicas, fewest, warnings=tuple(warnings), assumptions=assumptions
        )

    def _replicas(
        self, load: Load, server: Efficiency, usual_running: float
    ) -> tuple[Floats, float]:
        """Replicas per bucket, and the share of requests that more of them would not help."""
        totals = load.columns
        # Tokens can be counted where no request finished; they are then taken as one request's.
        worked = totals["prompt_tokens"] + totals["output_tokens"] > 0
        requests = np.where(totals["requests"] > 0, totals["requests"], worked)
        count = np.where(requests > 0, requests, 1)
        roofline = Roofline(
            self.replica, totals["prompt_tokens"] / count, totals["output_tokens"] / count
        )
        rates_rps, running = roofline.goodput_rps(self.slo, server, min(usual_running, 1.0))
        seen = requests * load.observed
        return requests / load.grid.bucket_s / rates_rps, float(
            seen[running == 0].sum() / seen.sum()
        )
