"""The load test that would make a decision surer, for the configs that it relies on."""

from gpuplan.capacity.demand import Capacity, GivenInGpus, LoadTested, Observed, StatedGoodput
from gpuplan.capacity.load_test_warnings import doubts
from gpuplan.capacity.mix import Mix
from gpuplan.capacity.next_test import is_like, loadtest_command
from gpuplan.capacity.on_hardware import OnHardware
from gpuplan.capacity.sweeps import Lengths, length_ratio
from gpuplan.core.loadtest import Slo
from gpuplan.core.units import plural
from gpuplan.decision.kept_pools import in_use
from gpuplan.proof.prove import Proved
from gpuplan.simulation.records import BOTH
from gpuplan.simulation.untested import Simulated
from gpuplan.sizing.case import Candidate, Workload

_MENDED = {"wide_bracket", "short_run", "derated"}  # the doubts that `gpuplan loadtest` settles


def retest(proved: Proved, pool: str, config: str | None) -> tuple[str, str] | None:
    """The command, and what to do with it. With no `config`, an untested one goes first."""
    final = proved.final
    assert final.choice.best is not None
    workload, stage = final.case.workload(pool), final.stages.get(pool)
    candidates = [workload.candidate(config)] if config else in_use(workload, final.choice.best)
    for candidate in sorted(candidates, key=lambda c: isinstance(_known(c), LoadTested)):
        known, usual = _known(candidate), workload.traffic.load.mean_lengths()
        if isinstance(known, GivenInGpus) or candidate.role != BOTH:  # a split is no one replica
            return None
        mix = _nearest(known, usual)
        tested = mix.lengths if mix else (None, None)
        lengths = usual[0] or tested[0], usual[1] or tested[1]
        guessed = stage and (stage.distrust or "").startswith(f"{pool}.{candidate.name}: ")
        if isinstance(known, LoadTested) and mix and not guessed and _settled(mix, lengths):
            continue
        command = loadtest_command(
            workload.slo or Slo(),
            lengths,
            mix,
            goodput_rps=final.sizing.pools[pool].configs[candidate.name].goodput_rps,
            traffic=workload.traffic_flags,
            name=f"{pool} {candidate.name}",
            inputs=final.case.files,
        )
        return command, _advice(workload, candidate, final.case.doubts.entries[pool])
    return None


def _known(candidate: Candidate) -> Capacity | None:
    capacity = candidate.capacity
    return capacity.known if isinstance(capacity, OnHardware) else capacity


def _nearest(known: Capacity | None, usual: Lengths) -> Mix | None:
    if isinstance(known, LoadTested):
        return min(known.mixes, key=lambda mix: (not mix.best, length_ratio(usual, mix.lengths)))
    return known.observation.mix if isinstance(known, Observed) else None


def _settled(mix: Mix, lengths: Lengths) -> bool:
    return is_like(mix, lengths) and _MENDED.isdisjoint(doubt.code for doubt in doubts([mix]))


def _advice(workload: Workload, candidate: Candidate, entry: str) -> str:
    known, key = _known(candidate), f"pools.{entry}.configs.{candidate.name}.load_tests"
    place = f"give its file as {key}"
    if isinstance(known, StatedGoodput):
        place += ", in place of goodput_rps"
    elif isinstance(known, Simulated):
        place = f"{place}. Test it with speculation on, and then remove that key"
    elif isinstance(known, LoadTested) and entry != workload.name:  # its other parts share them
        place = f"add its file to {key}"
    if workload.slo is None or not workload.slo.targets_s:
        place += "; first add --ttft or --tpot, and state the same in the plan's slo"
    gpus = plural(candidate.gpus_per_replica, "GPU")
    return (
        f"From the plan's folder, run this against one spare replica of {workload.name}."
        f"{candidate.name} ({gpus}, {candidate.gpu}), and {place}"
    )
