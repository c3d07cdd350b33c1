"""`export`: a plan's scaling rules as Kubernetes objects, or its assumptions as alerts."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

from gpuplan.core.errors import InputError, Problems, one_of, shown, suggest
from gpuplan.core.fleet import Autoscaler
from gpuplan.core.results import Notice
from gpuplan.core.servers import web_address
from gpuplan.core.units import listed
from gpuplan.decision.decide import decide
from gpuplan.plan.file.document import load
from gpuplan.readers.prometheus.names import parse_engine
from gpuplan.readers.prometheus.queries import parse_selector
from gpuplan.sizing.case import Case, prefill_name, whole_name
from gpuplan.verbs.decide import with_case
from gpuplan.verbs.export import alerts, document, names, scalers
from gpuplan.verbs.export.deployable import SHORTEST_RATE_S, Billed, as_decided, deployable
from gpuplan.verbs.export.deployments import deployments
from gpuplan.verbs.export.metric import Metric, metric_of
from gpuplan.verbs.export.promql import Counters
from gpuplan.verbs.export.result import Deployment, Export, Target


class _Asked(NamedTuple):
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
    if "@" in text:
        raise InputError("a login would be saved in the file; give KEDA a TriggerAuthentication")
    url = web_address(text)
    if url is None or url.port == 0 or not text.isprintable() or set(text) & set(" ?#"):
        raise InputError(f"{shown(text)} is not an address; write it like http://prometheus:9090")
    return text.rstrip("/")


def _chosen(case: Case, asked: _Asked) -> list[str]:
    pools, name = sorted(workload.name for workload in case.workloads), asked.pool
    if name is not None and name not in pools:
        raise InputError(f"--pool: {shown(name)} is not in the plan; {suggest(name, pools)}")
    if name is None and pools[1:] and (asked.deployment or asked.selector or asked.demand_query):
        flags = "--deployment, --selector and --demand-query"
        raise InputError(f"--pool: {flags} describe one pool; name one of {listed(pools)}")
    return pools if name is None else [name]


def _export(case: Case, asked: _Asked) -> Export:
    chosen, decision = _chosen(case, asked), decide(case)
    empty = Export(
        to=asked.to,
        currency=decision.currency,
        assumptions=decision.assumptions,
        warnings=decision.warnings,
    )
    if decision.best is None or decision.why_no_answer:
        return replace(empty, nearest_miss=f"no fleet meets the objective: {decision.nearest_miss}")
    empty = replace(empty, decided_monthly_cost=decision.best.monthly_cost)
    decided = as_decided(case, decision, decision.best)
    chosen += [half for name in chosen if (half := prefill_name(name)) in decision.pools]
    wakes = {w.name for w in case.workloads if w.traffic.load.requests is None}
    # Half of a split counts the other's work, which is none while either is down.
    whole = {w.name for w in decided.case.workloads if not (w.split or w.is_prefill)}
    wakes |= whole.intersection(chosen if asked.demand_query else ())
    billed = deployable(decided, asked.to == "hpa", wakes)
    if billed.decision.why_no_answer and asked.to == "alerts":
        billed = decided
    elif billed.decision.why_no_answer:
        miss = (
            f"{'; and '.join(billed.changes)}. Then {billed.decision.nearest_miss}. Add an offer "
            "to rent from, raise its max_gpus, or give each pool offers of its own"
        )
        return replace(empty, nearest_miss=miss)
    chosen = [name for name in chosen if name in billed.best.pools]  # one with no load is not
    found = [each for each in deployments(billed.problem, billed.schedule) if each.pool in chosen]
    if not found:
        words = " ".join(w for name in chosen for w in document.served_elsewhere(billed, name))
        return replace(empty, nearest_miss=f"no replica is yours to scale. {words}".rstrip(". "))
    found = _named(found, asked.deployment)
    metrics = [
        metric_of(billed, each, _counters(billed, each.pool, found, asked)) for each in found
    ]
    pools = {name: [m for m in metrics if m.deployment.pool == name] for name in chosen}
    notes, proofs = list(document.notes(decided, billed, asked.to, pools)), billed.decision.replay
    if asked.to == "alerts":
        groups = [alerts.group(billed, own) for own in pools.values() if own]
        objects, adapter = [{"groups": groups}], ""
    else:
        objects, adapter = _scalers(metrics, asked)
    return replace(
        empty,
        monthly_cost=billed.best.monthly_cost,
        slo_attainment={n: proofs[n].slo_attainment if n in proofs else None for n in pools},
        assurance=billed.decision.assurance,
        deployments=tuple(found),
        load_errors={metric.deployment.name: metric.error for metric in metrics},
        objects=tuple(objects),
        yaml=document.comment(notes, adapter) + document.as_yaml(objects),
        assumptions=(*(Notice("export", note) for note in notes), *billed.decision.assumptions),
        warnings=billed.decision.warnings,
    )


def _scalers(metrics: list[Metric], asked: _Asked) -> tuple[list[dict[str, Any]], str]:
    """The objects, and the YAML for any adapter that they need."""
    scaled, namespace = [(each.deployment, each.trigger) for each in metrics], asked.namespace
    if asked.to == "keda":
        return [scalers.scaled_object(d, namespace, t, asked.prometheus) for d, t in scaled], ""
    rules = [scalers.adapter_rule(each, namespace, query) for each, (query, _) in scaled]
    adapter = "\n" + document.as_yaml([{"externalRules": rules}])
    return [scalers.plain_hpa(each, namespace, trigger) for each, trigger in scaled], adapter


def _named(found: list[Deployment], name: str | None) -> list[Deployment]:
    """Where a pool has several Deployments, the user's name takes the place of the pool's."""
    if name is None or len(found) == 1:
        return [replace(each, name=name or each.name) for each in found]
    base = names.plain_name(min((each.pool for each in found), key=len))
    words = [(name, *filter(None, [each.name.removeprefix(base)])) for each in found]
    given = names.distinct(words)
    return [replace(each, name=given[w]) for each, w in zip(found, words, strict=True)]


def _counters(billed: Billed, pool: str, found: list[Deployment], asked: _Asked) -> Counters:
    workload, query = billed.case.workload(pool), asked.demand_query
    decode = whole_name(pool, billed.decision.pools)
    split = workload.is_prefill or workload.split is not None

    def selector(name: str) -> str:
        pods = "|".join(names.pod_pattern(each.name) for each in found if each.pool == name)
        labels = asked.selector or f'{{namespace="{asked.namespace}"}}'
        return labels if asked.selector and not split else f'{labels[:-1]},pod=~"{pods}"}}'

    if (in_gpus := workload.traffic.load.requests is None) and query is None:
        quoted = json.dumps(pool, ensure_ascii=False)
        quoted = "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
        query = f"gpuplan_demand_gpus{{pool={quoted}}}"
    own, traffic, cache = map(selector, (pool, decode, prefill_name(decode) if split else decode))
    window_s = max((billed.case.autoscaler or Autoscaler()).metric_delay_s, SHORTEST_RATE_S)
    return Counters(asked.prefix, own, traffic, cache, query, in_gpus, window_s)
