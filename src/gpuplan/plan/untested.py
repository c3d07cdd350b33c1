"""A plan's speculation and splits, as candidates built on tested ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from gpuplan.capacity.demand import LoadTested
from gpuplan.core.engine import Engine
from gpuplan.core.errors import InputError
from gpuplan.core.loadtest import Slo
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import figure, plural
from gpuplan.plan.file.schema import SplitSpec
from gpuplan.simulation.cautious_replica import Cautious
from gpuplan.simulation.evidence import UNFIT
from gpuplan.simulation.records import BOTH, DECODE, PREFILL
from gpuplan.simulation.untested import Simulated, Speculation
from gpuplan.sizing.case import Candidate, Split

_SEVERAL_TOKENS = 1.3  # in a mean chunk, which shows that a test had speculation already


def changed(
    calibrate: Callable[[], Cautious], change: Callable[[Engine], Engine]
) -> Callable[[], Cautious]:
    def replica() -> Cautious:
        found = calibrate()
        return replace(found, model=replace(found.model, engine=change(found.model.engine)))

    return cache(replica)


def speculating(
    candidate: Candidate, tested: LoadTested, speculation: Speculation, slo: Slo, traffic: Traffic
) -> Candidate:
    if slo.itl_s is not None:
        raise InputError(
            "gaps between tokens are not simulated with it; use a tpot target in place of itl, "
            "or load-test with speculation on and remove this"
        )
    for step in (mix.deciding for mix in tested.mixes):
        itl_s, tpot_s = step.statistic_s("itl", "mean"), step.statistic_s("tpot", "mean")
        if itl_s and tpot_s and itl_s > _SEVERAL_TOKENS * tpot_s:
            raise InputError(
                f"its load tests got {figure(itl_s / tpot_s)} tokens a step, so they include it "
                "already; remove this"
            )
    how = f"speculation at {plural(speculation.acceptance_length, 'token')} a step"
    prompt_tokens, output_tokens = (tokens or 0 for tokens in traffic.load.mean_lengths())
    change = partial(speculation.applied, context_tokens=prompt_tokens + output_tokens / 2)
    return _simulated(candidate, change, slo, traffic, how, BOTH)


def split_of(
    name: str, spec: SplitSpec, candidates: Sequence[Candidate], slo: Slo, traffic: Traffic
) -> Split:
    by_name, token_s = {each.name: each for each in candidates}, spec.transfer / 1000

    def sending(engine: Engine) -> Engine:  # so that prefill replicas can be judged by themselves
        return replace(engine, offset_token_s=engine.offset_token_s + token_s)

    how = "prefill and decode on separate replicas"
    prefill = _simulated(by_name[spec.prefill], sending, slo, traffic, how, PREFILL)
    decode = _simulated(by_name[spec.decode], lambda engine: engine, slo, traffic, how, DECODE)
    decode = replace(decode, name=name, hit_share=prefill.hit_share, hits_save=prefill.hits_save)
    return Split(name, replace(prefill, name=name), decode, token_s)


def _simulated(
    base: Candidate,
    change: Callable[[Engine], Engine],
    slo: Slo,
    traffic: Traffic,
    how: str,
    role: int,
) -> Candidate:
    prompt_tokens, output_tokens = traffic.load.mean_lengths()
    if base.calibrate is None:
        raise InputError(f"is simulated from the load tests of {base.name}, but {UNFIT}")
    if not prompt_tokens or not output_tokens:
        raise InputError(
            "is simulated at the traffic's lengths; give it prompt_tokens and output_tokens"
        )
    replica, usual = changed(base.calibrate, change), (prompt_tokens, output_tokens)
    capacity = Simulated(
        base.capacity, base.calibrate, replica, slo, usual, how, role, base.hit_share
    )
    return replace(base, capacity=capacity, calibrate=replica, role=role)
