"""How sure a decision is, and the one step that would make it surer."""

from dataclasses import replace
from typing import get_args

from gpuplan.core.results import weakest
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import duration, figure, percent
from gpuplan.decision.kept_pools import in_use
from gpuplan.decision.result import Assurance, Level
from gpuplan.decision.retest import retest
from gpuplan.proof.prove import Proved
from gpuplan.simulation.untested import Simulated
from gpuplan.studies.results import Ranking

_LARGE_MARGIN = 2.0  # from which most of the fleet rests on what the traffic does not show
_KEPT_UP = "in a simulation, this fleet kept up with"
_NO_BURSTS = "but sudden bursts of traffic were not checked"
_LOAD_TEST = "load-test one replica"


def assurance(proved: Proved, replay: bool, ranking: Ranking | None) -> Assurance | None:
    if proved.final.choice.best is None:
        return None
    if proved.miss:
        statement = "in a simulation this fleet fell behind, so do not sign for it"
        return Assurance("failed", statement, None)
    pools = proved.final.sizing.problem.pools
    found = {pool.name: _of_pool(proved, pool.name, replay) for pool in pools}
    names = sorted(found, key=lambda name: -get_args(Level).index(found[name].level))
    least = found[names[0]]
    if any(each.level != least.level for each in found.values()):
        least = replace(least, statement=f"for {names[0]}, the least sure part, {least.statement}")
    first = ranking.worth_testing if ranking and least.level == "estimated" else None
    tests = (retest(proved, name, first) for name in names)
    command, advice = next(filter(None, tests), (None, None))
    if ranking and first and advice and first != ranking.layouts[0].config:
        advice = f"Testing a runner-up is expected to save the most. {advice}"
    return replace(least, loadtest_command=command, loadtest_advice=advice)


def _of_pool(proved: Proved, name: str, replay: bool) -> Assurance:
    final, best = proved.final, proved.final.choice.best
    assert best is not None
    workload, proof = final.case.workload(name), proved.proofs.get(name)
    used = in_use(workload, best)
    bases = [final.sizing.pools[name].configs[each.name].basis for each in used]
    if not bases:
        statement = "the hosted API is priced, but its speed was not measured"
        return Assurance("stated", statement, "measure its latency and check its rate limits")
    if workload.traffic.layout == "demand_series":
        statement = "the number of GPUs needed is as the plan states it"
        return Assurance("stated", statement, "give the traffic itself, with load tests")
    if weakest(bases) == "estimated":
        statement = "the servers' speed is worked out from their hardware, and was not measured"
        return Assurance("estimated", statement, _LOAD_TEST)
    if "stated" in bases:
        return Assurance("stated", "the servers' speed is as the plan states it", _LOAD_TEST)
    if "observed" in bases:
        statement = f"the servers' speed was seen in production, {_NO_BURSTS}"
        return Assurance("tested", statement, _LOAD_TEST)
    if untested := [each.capacity.how for each in used if isinstance(each.capacity, Simulated)]:
        statement = (
            "the servers will be set up in a way that was not tested, so their speed is simulated"
        )
        if name in final.stages and final.stages[name].distrust:
            statement += ", on a cautious guess"
        return Assurance("extrapolated", statement, f"load-test it with {untested[0]}")
    if workload.waits:
        statement = "the servers' speed was measured, but work that may wait was not simulated"
        return Assurance("tested", statement, None)
    if proof is None or not proof.passed:
        statement = "a simulation suggests that the plan allows too little for sudden bursts"
        step = "remove burst_factor"
        if proof is None or name in final.untested:
            statement = f"the servers' speed was measured, {_NO_BURSTS}"
            step = "see the warning on why it was not replayed"
        return Assurance("tested", statement, step if replay else "run it without --no-replay")
    found = _replayed(workload.traffic, proof.burst_factor or 1.0)
    if any(part.pool.name == name and part.share.any() for part in best.schedule.hosted):
        found = replace(
            found, statement=f"{found.statement}, apart from those sent to a hosted API"
        )
    if "simulated" in bases:
        hits = f"{percent(proof.cache_hit_rate or 0)} of the text sent"
        found = replace(found, statement=f"{found.statement}, reusing earlier work for {hits}")
    if proved.planned:
        found = replace(found, statement=f"{found.statement} (later months were not simulated)")
    if (doubt := final.stages[name].distrust) is None:
        return found
    guess = "the servers' speed is a cautious guess, as tests say too little"
    return Assurance(
        "extrapolated", f"{found.statement}; {guess}", f"improve the load tests ({doubt})"
    )


def _replayed(traffic: Traffic, margin: float) -> Assurance:
    if traffic.layout == "request_log":
        return Assurance("replayed", f"{_KEPT_UP} the real requests of your log", None)
    source = "the plan's description of the traffic"
    if traffic.step_s is not None:
        source = f"the traffic's totals for each {duration(traffic.step_s)}"
    if margin >= _LARGE_MARGIN:
        source += f", whose guessed bursts multiply the load by {figure(margin)}"
    return Assurance("rebuilt", f"{_KEPT_UP} requests rebuilt from {source}", "give a request log")
