"""Ways to run a tested replica that no test measured: with speculation, or as half of a split."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpuplan.capacity.demand import Capacity, Demand
from gpuplan.core.engine import NO_CACHE_LIMIT, Engine
from gpuplan.core.load import Floats, Load
from gpuplan.core.loadtest import Slo
from gpuplan.core.results import Notice
from gpuplan.simulation.cautious_replica import Cautious
from gpuplan.simulation.predict import SteadyReplica
from gpuplan.simulation.records import BOTH, DECODE, PREFILL

_MOST_FOR_DECODE = 0.25  # of a split's TTFT, which ends with a step on the decode replica
# What a split's prefill replicas may get of an end-to-end target, in the order of trying.
PREFILL_SHARES = (0.4, 0.6, 0.8, 0.2)


@dataclass(frozen=True)
class Speculation:
    acceptance_length: float  # tokens that a sequence gains in a step, its own included
    draft_tokens: int
    draft_cost: float  # of one draft token, as a share of reading the weights and the cache

    def applied(self, engine: Engine, context_tokens: float) -> Engine:
        """A real step drafts, and then checks each draft token as it would a prompt's. It is run
        as one short step for each token that it gains. A usual sequence holds `context_tokens`."""
        gain, drafting = self.acceptance_length, 1 + self.draft_tokens * self.draft_cost
        checking_s = self.draft_tokens * engine.prefill_s * (1 + self.draft_cost)
        step_s, cache_s = engine.step_s * drafting, engine.cache_s * drafting
        sequence_s = engine.sequence_s + checking_s
        # A prompt still waits out half of a real step, and then takes a whole one.
        longer = 1.5 * (1 - 1 / gain)
        beside_s = longer * (sequence_s + cache_s * context_tokens)
        return replace(
            engine,
            step_s=step_s / gain,
            sequence_s=sequence_s / gain,
            cache_s=cache_s / gain,
            crowd_s=engine.crowd_s / gain,
            offset_s=engine.offset_s + longer * step_s,
            offset_token_s=engine.offset_token_s + longer * step_s / engine.batch_tokens,
            offset_sequence_s=engine.offset_sequence_s + beside_s,
        )


@dataclass(frozen=True)
class Simulated:
    """Goodput on the engine model, at the traffic's usual lengths."""

    tested: Capacity
    as_tested: Callable[[], Cautious] = field(repr=False)
    replica: Callable[[], Cautious] = field(repr=False)
    slo: Slo
    usual: tuple[float, float]
    how: str  # what was not measured
    role: int
    hit_share: float  # of each prompt, beyond what the tests had
    prefill_share: float = PREFILL_SHARES[0]

    @property
    def own_slo(self) -> Slo:
        """The part of the objective that falls to its role. A transfer counts as prefill."""
        slo, ttft_s, e2e_s = self.slo, self.slo.ttft_s, self.slo.e2e_s
        if self.role == DECODE and e2e_s:
            return replace(slo, e2e_s=e2e_s - min(ttft_s or e2e_s, self.prefill_share * e2e_s))
        if self.role != PREFILL:
            return slo
        if ttft_s is not None:
            ttft_s -= min(2 * (slo.tpot_s or slo.itl_s or ttft_s), _MOST_FOR_DECODE * ttft_s)
        elif e2e_s:
            ttft_s = self.prefill_share * e2e_s
        return Slo(ttft_s, percentile=slo.percentile, error_rate=slo.error_rate)

    def demand(self, load: Load) -> Demand:
        measured = self.tested.demand(load)
        if measured.rejection and not measured.mixes:  # the model does not fit
            return measured
        note = f"Its goodput is simulated: no test measured {self.how}."
        notes = (Notice("simulated_goodput", note),)
        found = Demand("simulated", None, mixes=measured.mixes, assumptions=notes)
        if (replicas := self._replicas(load)) is None:
            rejection = f"simulated with {self.how}, no load meets the objective"
            return replace(found, rejection=rejection)
        # Where the tests give the plain replica less than the model does, this one gets as much
        # less. Or it would win only for not having been measured.
        plain = self._plain._replicas(load)
        if plain is not None and measured.replicas is not None and plain[load.observed].any():
            replicas *= max(measured.replicas[load.observed].sum() / plain[load.observed].sum(), 1)
        return replace(found, replicas=replicas, warnings=measured.warnings)

    @cached_property
    def _plain(self) -> "Simulated":
        return replace(self, replica=self.as_tested, role=BOTH)

    def _replicas(self, load: Load) -> Floats | None:
        if self._goodput_rps is None:
            return None
        totals, engine = load.with_lengths(*self.usual).columns, self.replica().model.engine
        count = np.where(totals["requests"] > 0, totals["requests"], 1)
        means = totals["prompt_tokens"] / count, totals["output_tokens"] / count
        # Goodput need not follow the work of a request, but a replay then finds the margin.
        own_s = work_s(engine, self.role, *means, self.hit_share)
        more = own_s / work_s(engine, self.role, *self.usual, 0)
        return np.asarray(totals["requests"] / load.grid.bucket_s / self._goodput_rps * more)

    @cached_property
    def _goodput_rps(self) -> float | None:
        replica, mix = self.replica(), self.usual
        model = replace(replica.model, engine=_own_part(replica.model.engine, self.role))
        if self.role == PREFILL:
            mix, model = (mix[0], 1.0), replace(model, spreads=(model.spreads[0], 0))
        goodput_rps = SteadyReplica(model, mix, self.own_slo).goodput_rps()
        return goodput_rps and goodput_rps / replica.pessimism


def work_s(
    engine: Engine, role: int, prompts: Floats | float, outputs: Floats | float, hit_share: float
) -> Floats:
    """The least that a request takes of a replica in this role."""
    made = np.ones_like(outputs) if role == PREFILL else np.maximum(outputs, 2.0)
    # A prompt that is wholly cached still has its last token computed.
    found = np.minimum(hit_share, 1 - 1 / np.maximum(prompts, 1.0))
    return _own_part(engine, role).least_work_s(np.maximum(prompts, 1.0), made, found)


def _own_part(engine: Engine, role: int) -> Engine:
    if role != DECODE:
        return engine
    return replace(
        engine, prefill_step_s=0, prefill_s=0, attention_s=0, batch_tokens=NO_CACHE_LIMIT
    )
