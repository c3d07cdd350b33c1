"""Rules that span several keys. They read the raw data, so that one run reports every mistake."""

from collections.abc import Iterator

from gpuplan.core.engine import LIMITS
from gpuplan.core.errors import suggest
from gpuplan.core.fleet import DEFAULT_SCENARIOS
from gpuplan.core.offers import FIXED_KINDS
from gpuplan.hardware.catalog import Catalog
from gpuplan.hardware.names import gpu_key, one_slip_apart
from gpuplan.plan.file import offer_rules
from gpuplan.plan.file.document import Fault, Key, Raw, entries, mapping
from gpuplan.plan.file.offer_rules import kind_of
from gpuplan.plan.file.schema import ServerSpec
from gpuplan.plan.file.values import as_list

_NEEDS_MODEL = "needs the pool's model; add that, or remove this"
_NEEDS_TESTS = dict.fromkeys((*LIMITS, "speculation"), "is for the replay, which needs load_tests")
_NEEDS_TESTS["tested_cache_hit_rate"] = "is of load_tests"


def broken_rules(plan: Raw, catalog: Catalog) -> Iterator[Fault]:
    pools, offers = entries(plan, "pools"), entries(plan, "offers")
    for name in offers:
        yield from offer_rules.of_offer(name, offers, catalog)
    yield from offer_rules.of_policy(plan)
    yield from (slips := list(_of_slips(pools, offers, catalog)))
    # A misspelt offer has its own error, and may be the one that a pool lacks.
    doubted = {str(key[1]): offers[str(key[1])] | {"gpu": None} for key, _ in slips}
    for name, pool in pools.items():
        yield from _of_pool(("pools", name), pool, has_slo="slo" in plan)
        yield from _of_supply(("pools", name), pool, offers | doubted, catalog)
    for name, scenario in entries(plan, "scenarios").items():
        yield from _of_scenario(("scenarios", name), scenario, plan, catalog)
    yield from _of_horizon(mapping(plan, "horizon"))
    if isinstance(plan.get("current"), dict):
        yield from _of_current(plan["current"], offers, pools)


def _gpus_of(pool: Raw) -> list[str]:
    named = (entry.get("gpu") for entry in (*entries(pool, "configs").values(), pool))
    return [gpu for gpu in named if isinstance(gpu, str)]


def _of_slips(pools: dict[str, Raw], offers: dict[str, Raw], catalog: Catalog) -> Iterator[Fault]:
    """Such an offer would be dropped, and the answer be a dearer one."""
    used = {gpu_key(catalog, gpu): gpu for pool in pools.values() for gpu in _gpus_of(pool)}
    for name, offer in offers.items():
        if not isinstance(gpu := offer.get("gpu"), str) or gpu_key(catalog, gpu) in used:
            continue
        if near := [each for each in used.values() if one_slip_apart(catalog, gpu, each)]:
            cause = f"no config runs on {gpu}, which is one slip from {near[0]}"
            yield ("offers", name, "gpu"), f"{cause}; spell the two alike, or remove the offer"


def _of_pool(key: Key, pool: Raw, has_slo: bool) -> Iterator[Fault]:
    if not pool:
        yield key, "is empty; give traffic and configs, or demand and gpu"
    elif ("traffic" in pool) == ("demand" in pool):
        yield key, "needs either traffic (with configs) or demand (with gpu)"
    else:
        source, needs, refuses = ("traffic", "configs", "gpu")
        if "demand" in pool:
            source, needs, refuses = ("demand", "gpu", "configs")
        if not pool.get(needs):
            yield key, f"a pool with {source} needs {needs}; add it"
        if refuses in pool:
            yield (*key, refuses), f"does not go with {source}; use {needs}"
    if "model" in pool and "demand" in pool:
        yield (*key, "model"), "does not go with demand, which is already in GPUs; remove it"
    if "context" in pool and "model" not in pool:
        yield (*key, "context"), _NEEDS_MODEL
    for name, split in entries(pool, "splits").items():
        yield from _of_split((*key, "splits", name), split, pool)
    for name, config in entries(pool, "configs").items():
        yield from _of_config((*key, "configs", name), config, pool, has_slo)


def _of_split(key: Key, split: Raw, pool: Raw) -> Iterator[Fault]:
    configs = entries(pool, "configs")
    if key[-1] in configs:
        yield key, "has a config's name; rename it"
    if "deadline" in pool:
        yield key, "needs a replay, which work that waits cannot have; remove it, or the deadline"
    for role in ("prefill", "decode"):
        if not isinstance(name := split.get(role), str):
            continue
        if name not in configs:
            hint = suggest(name, configs)
            yield (*key, role), f"must name the config of its {role} replicas; {hint}"
        elif "load_tests" not in configs[name]:
            yield (*key, role), f"is simulated from load tests, which {name} lacks; add them"


def _of_config(key: Key, config: Raw, pool: Raw, has_slo: bool) -> Iterator[Fault]:
    given = config.keys() & {"load_tests", "goodput_rps"}
    if len(given) == 2 or not (given or "model" in pool or "metrics" in config):
        others = "" if given else ", or serving metrics, or the pool's model for an estimate"
        yield key, f"needs either load_tests or goodput_rps{others}"
    elif "goodput_rps" not in given and not (has_slo or "slo" in pool):
        subject = "load tests are judged" if given else "goodput is found"
        yield key, f"{subject} against an slo; add one, like slo: {{ttft: 2s, tpot: 50ms}}"
    for name, why in _NEEDS_TESTS.items():
        if name in config and "load_tests" not in config:
            yield (*key, name), f"{why}; add them, or remove this"
    if isinstance(metrics := config.get("metrics"), dict) and "files" not in metrics:
        yield (*key, "metrics"), "needs files; add them"
    for name in ServerSpec.model_fields:
        if name in config and "model" not in pool:
            yield (*key, name), _NEEDS_MODEL


def _of_supply(key: Key, pool: Raw, offers: dict[str, Raw], catalog: Catalog) -> Iterator[Fault]:
    allowed = [str(name) for name in as_list(pool.get("offers", list(offers)))]
    unknown = [name for name in allowed if name not in offers]
    for name in unknown if offers else ():
        yield (*key, "offers"), f"no offer is called '{name}'; {suggest(name, offers)}"
    if offers and not allowed:
        yield (*key, "offers"), "is empty; name an offer, or remove it to allow them all"
    for name in allowed if "demand" in pool else ():
        if any("per_request" in cost for cost in entries(offers.get(name, {}), "costs").values()):
            yield key, f"demand counts no requests, which {name} charges for; use per_month there"
    gpus, sold = _gpus_of(pool), [offers[name].get("gpu") for name in allowed if name in offers]
    if unknown or not gpus or not sold or not all(isinstance(gpu, str) for gpu in sold):
        return
    if {gpu_key(catalog, gpu) for gpu in gpus}.isdisjoint(gpu_key(catalog, str(g)) for g in sold):
        hint = suggest(gpus[0], map(str, sold))
        yield key, f"no offer open to it prices {' or '.join(gpus)}; add one, or {hint}"


def _of_scenario(key: Key, scenario: Raw, plan: Raw, catalog: Catalog) -> Iterator[Fault]:
    pools = entries(plan, "pools")
    for name in as_list(scenario.get("pools", [])) if pools else ():
        if isinstance(name, str) and name not in pools:
            yield (*key, "pools"), f"no pool is called '{name}'; {suggest(name, pools)}"
    if scenario.get("pools") == []:
        yield (*key, "pools"), "is empty; name a pool, or remove it to mean them all"
    needs = {"pools": "traffic_factor", "gpu": "failed_gpus"}
    yield from offer_rules.unmet_needs(key, scenario, needs)
    meant = str(key[-1]).lower().replace("-", "_").replace(" ", "_")
    changes = scenario.keys() & {"traffic_factor", "failed_gpus"}
    # Plans written before half_traffic was a default may have their own, under any spelling.
    own = meant == "half_traffic" and changes
    if meant != key[-1] and meant in DEFAULT_SCENARIOS and not own:
        yield key, f"is nearly a default scenario; write {meant}, or another name"
    elif key[-1] not in DEFAULT_SCENARIOS and not changes:
        yield key, "changes nothing; give traffic_factor or failed_gpus"
    sold = [str(offer["gpu"]) for offer in entries(plan, "offers").values() if "gpu" in offer]
    gpu = scenario.get("gpu")
    if isinstance(gpu, str) and gpu_key(catalog, gpu) not in {gpu_key(catalog, g) for g in sold}:
        yield (*key, "gpu"), f"no offer has it; {suggest(gpu, sold)}"


def _of_horizon(horizon: Raw) -> Iterator[Fault]:
    if horizon.get("futures") and "traffic_growth" in horizon:
        yield ("horizon", "traffic_growth"), "each future has its own; remove this one"
    if not horizon.get("futures") and "known_after" in horizon:
        yield ("horizon", "known_after"), "is for futures; add them, or remove it"


def _of_current(current: Raw, offers: dict[str, Raw], pools: dict[str, Raw]) -> Iterator[Fault]:
    fleet = bool(current.get("gpus") or "elastic" in current)
    if ("monthly_cost" in current) + fleet + ("offer" in current) != 1:
        yield ("current",), "needs either monthly_cost, a fleet (gpus, elastic) or offer; give one"
    if isinstance(offer := current.get("offer"), str) and offers:
        if offer not in offers or kind_of(offers[offer]) == "api":
            yield ("current", "offer"), f"is not an offer of GPUs; {suggest(offer, offers)}"
        for name, pool in pools.items():
            if not any("metrics" in config for config in entries(pool, "configs").values()):
                why = f"counts replicas in metrics, which {name} lacks"
                yield ("current", "offer"), f"{why}; add them"
    held = mapping(current, "gpus")
    for name in held:
        if offers and name not in offers:
            yield ("current", "gpus", name), f"is not an offer; {suggest(name, offers)}"
        elif kind_of(offers.get(name, {})) == "api":
            yield ("current", "gpus", name), "is a hosted API, with no GPUs; give it as elastic"
        elif name in offers:
            yield from offer_rules.of_todays_gpus(name, held, offers[name])
    elastic = current.get("elastic")
    if isinstance(elastic, str) and offers:
        if elastic not in offers:
            yield ("current", "elastic"), f"is not an offer; {suggest(elastic, offers)}"
        elif kind_of(offers[elastic]) in FIXED_KINDS or elastic in held:
            yield ("current", "elastic"), "must be a rented offer that is not under gpus"
        elif offer_rules.available_from_s(offers[elastic]):
            yield ("current", "elastic"), "is not available today; remove its available_from"
