"""`export`: a plan's scaling rules as Kubernetes objects, or its assumptions as alerts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast, get_args
from urllib.parse import urlsplit

from gpuplan.core.errors import InputError, Problems, located, one_of, shown, suggest
from gpuplan.core.fleet import Autoscaler
from gpuplan.core.results import Notice
from gpuplan.core.units import listed
from gpuplan.decision.decide import decide
from gpuplan.decision.result import Decision
from gpuplan.plan.file.document import load
from gpuplan.readers.prometheus.queries import parse_selector
from gpuplan.sizing.case import Case, Workload, prefill_name
from gpuplan.verbs.decide import with_case
from gpuplan.verbs.export import alerts, document, names, scalers
from gpuplan.verbs.export.deployable import SHORTEST_RATE_S, Billed, as_decided, deployable
from gpuplan.verbs.export.deployments import deployments
from gpuplan.verbs.export.metric import Metric
from gpuplan.verbs.export.promql import Counters, parse_engine
from gpuplan.verbs.export.result import Deployment, Export, Target


@dataclass(frozen=True)
class _Asked:
    to: Target
    pool: str | None
    deployment: str | None
    namespace: str
    prometheus: str
    prefix: str
    selector: str
    demand_query: str | None


def export(
    plan: str | Path,
    *,
    to: str,
    pool: str | None = None,
    overrides: Mapping[str, object] | None = None,
    deployment: str | None = None,
    namespace: str = "default",
    prometheus: str = "http://prometheus-operated.monitoring.svc:9090",
    engine: str = "vllm",
    selector: str | None = None,
    demand_query: str | None = None,
) -> Export:
    """The rules that a plan's best fleet is billed for, `to` "keda" or "hpa"; or its "alerts".

    The result's `yaml` is the file. It is empty, and `nearest_miss` says why, where the plan has no
    answer or nothing in it runs on Kubernetes. `prometheus` is only written down, never contacted.
    """
    problems = Problems()
    with problems.at("--to"):
        target = cast(Target, one_of(to, get_args(Target)))
    with problems.at("--deployment"):
        deployment = None if deployment is None else names.checked(deployment, dots=True)
    with problems.at("--namespace"):
        names.checked(namespace)
    with problems.at("--prometheus"):
        prometheus = _address(prometheus)
    with problems.at("--engine"):
        prefix = parse_engine(engine)
    with problems.at("--selector"):
        labels = parse_selector(selector and _printable(selector))
    with problems.at("--demand-query"):
        if demand_query is not None:
            demand_query = "\n".join(map(_printable, demand_query.strip().splitlines() or [""]))
    problems.raise_any()
    asked = _Asked(target, pool, deployment, namespace, prometheus, prefix, labels, demand_query)
    return with_case(load(plan), overrides or {}, lambda case: _export(case, asked), None)


def _printable(text: str) -> str:
    if not text.expandtabs().isprintable() or not text.strip():
        raise InputError(f"{shown(text)} is blank or has a control character; write plain PromQL")
    return text


def _address(text: str) -> str:
    try:
        parts = urlsplit(text)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if "@" in text:
        raise InputError("a login would be saved in the file; give KEDA a TriggerAuthentication")
    if not sound or not text.isprintable() or set(text) & set(" ?#"):
        raise InputError(f"{shown(text)} is not an address; write it like http://prometheus:9090")
    return text.rstrip("/")


def _chosen(case: Case, asked: _Asked) -> list[str]:
    pools = sorted(workload.name for workload in case.workloads)
    if asked.pool is not None:
        if asked.pool not in pools:
            raise InputError(
                f"{shown(asked.pool)} is not in the plan; {suggest(asked.pool, pools)}"
            )
        return [asked.pool]
    if pools[1:] and (asked.deployment or asked.selector or asked.demand_query):
        raise InputError(
            f"--deployment, --selector and --demand-query describe one pool; name one of "
            f"{listed(pools)}"
        )
    return pools


def _export(case: Case, asked: _Asked) -> Export:
    with located("--pool"):
        chosen = _chosen(case, asked)
    decided = decide(case)
    empty = Export(
        to=asked.to,
        currency=decided.currency,
        assumptions=decided.assumptions,
        warnings=decided.warnings,
    )
    if decided.best is None or decided.why_no_answer:
        return replace(empty, nearest_miss=f"no fleet meets the objective: {decided.nearest_miss}")
    empty = replace(empty, decided_monthly_cost=decided.best.monthly_cost)
    first = as_decided(case, decided)
    chosen += [half for name in chosen if (half := prefill_name(name)) in decided.pools]
    wakes = {w.name for w in case.workloads if w.traffic.load.requests is None}
    # Half of a split counts the other's work, which is none while either is down.
    whole = {w.name for w in first.case.workloads if not (w.split or w.is_prefill)}
    wakes |= whole.intersection(chosen if asked.demand_query else ())
    billed = deployable(first, asked.to == "hpa", frozenset(wakes))
    if billed.decision.why_no_answer and asked.to == "alerts":
        billed = first
    elif billed.decision.why_no_answer:
        miss = (
            f"{'; and '.join(billed.changes)}. Then {billed.decision.nearest_miss}. Add an offer "
            "to rent from, raise its max_gpus, or give each pool offers of its own"
        )
        return replace(empty, nearest_miss=miss)
    decision = billed.decision
    assert decision.best is not None and decision.curves.schedule is not None
    found = deployments(decision.curves.problem, decision.curves.schedule)
    chosen = [name for name in chosen if name in decision.best.pools]  # one with no load is not
    if not (found := _named([each for each in found if each.pool in chosen], asked.deployment)):
        words = " ".join(w for name in chosen for w in document.served_elsewhere(decision, name))
        return replace(empty, nearest_miss=f"no replica is yours to scale. {words}".rstrip(". "))
    return _written(empty, decided, billed, chosen, found, asked)


def _named(found: list[Deployment], name: str | None) -> list[Deployment]:
    """Where a pool has several Deployments, the user's name takes the place of the pool's."""
    if name is None or len(found) == 1:
        return [replace(each, name=name or each.name) for each in found]
    pool = min((each.pool for each in found), key=len)
    base = names.distinct([(pool,)])[pool,]
    words = [(name, *filter(None, [each.name.removeprefix(base)])) for each in found]
    given = names.distinct(words)
    return [replace(each, name=given[w]) for each, w in zip(found, words, strict=True)]


def _counters(workload: Workload, found: list[Deployment], asked: _Asked) -> Counters:
    decode = workload.name.removesuffix(prefill_name("")) if workload.is_prefill else workload.name
    split = workload.is_prefill or workload.split is not None

    def selector(pool: str) -> str:
        pods = "|".join(names.pod_pattern(each.name) for each in found if each.pool == pool)
        labels = asked.selector or f'{{namespace="{asked.namespace}"}}'
        return labels if asked.selector and not split else f'{labels[:-1]},pod=~"{pods}"}}'

    query = asked.demand_query
    if query is None and workload.traffic.load.requests is None:
        pool = json.dumps(workload.name, ensure_ascii=False)
        pool = "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in pool)
        query = f"gpuplan_demand_gpus{{pool={pool}}}"
    caching = prefill_name(decode) if split else decode
    own, traffic, cache = map(selector, (workload.name, decode, caching))
    return Counters(asked.prefix, own, traffic, cache, query, workload.is_prefill)


def _written(
    empty: Export,
    decided: Decision,
    billed: Billed,
    pools: list[str],
    found: list[Deployment],
    asked: _Asked,
) -> Export:
    decision, metrics = billed.decision, dict[Deployment, Metric]()
    window_s = max((billed.case.autoscaler or Autoscaler()).metric_delay_s, SHORTEST_RATE_S)
    for each in found:
        workload = billed.case.workload(each.pool)
        counters = _counters(workload, found, asked)
        metrics[each] = Metric.of(decision, workload, each.config, counters, window_s)
    errors = {each.name: metric.error(decision, each) for each, metric in metrics.items()}
    notes, groups = list(document.of_fleet(decided, billed)), []
    for pool in pools:
        own = [each for each in found if each.pool == pool]
        notes.append(document.of_pool(decision, pool))
        if asked.to != "alerts":
            notes += [document.of_deployment(decision, d, metrics[d], errors[d.name]) for d in own]
        elif own:
            groups.append(alerts.group(decision, own, metrics[own[0]]))
    notes += document.to_set(decision, asked.to, found, list(metrics.values()))
    triggers = {each: metric.trigger(each) for each, metric in metrics.items()}
    namespace, address, adapter = asked.namespace, asked.prometheus, ""
    objects: list[dict[str, Any]] = [{"groups": groups}]
    if asked.to == "keda":
        objects = [scalers.scaled_object(d, namespace, t, address) for d, t in triggers.items()]
    elif asked.to == "hpa":
        objects = [scalers.plain_hpa(d, namespace, t) for d, t in triggers.items()]
        rules = [scalers.adapter_rule(d, namespace, query) for d, (query, _) in triggers.items()]
        notes.append("An HPA needs a metrics adapter. Add this to prometheus-adapter's settings:")
        adapter = "\n" + document.as_yaml([{"externalRules": rules}])
    assert decision.best is not None
    proofs = decision.replay
    return replace(
        empty,
        monthly_cost=decision.best.monthly_cost,
        slo_attainment={n: proofs[n].slo_attainment if n in proofs else None for n in pools},
        assurance=decision.assurance,
        deployments=tuple(found),
        load_errors=errors,
        objects=tuple(objects),
        yaml=document.comment(notes, adapter) + document.as_yaml(objects),
        assumptions=(*(Notice("export", note) for note in notes), *decision.assumptions),
        warnings=decision.warnings,
    )
