"""A Deployment's rule as a KEDA ScaledObject or a HorizontalPodAutoscaler."""

import math
from typing import Any

from gpuplan.billing.scaled import LOOP_S
from gpuplan.core.fleet import Autoscaler
from gpuplan.core.rule import Rule, Window
from gpuplan.verbs.export.names import plain_name
from gpuplan.verbs.export.promql import number
from gpuplan.verbs.export.result import Deployment

Data = dict[str, Any]
_FAILURES = 8  # turns of the loop with no metric, before KEDA falls back to the maximum


def scaled_object(
    deployment: Deployment, namespace: str, trigger: tuple[str, float], address: str
) -> Data:
    rule, (query, each) = deployment.rule, trigger
    metadata = {"serverAddress": address, "query": query, "threshold": number(_milli(each) / 1000)}
    metadata["ignoreNullValues"] = "false"  # else a missing series is no load, and it scales down
    spec: Data = {
        "minReplicaCount": deployment.min_replicas,
        "maxReplicaCount": deployment.max_replicas,
        "fallback": {"failureThreshold": _FAILURES, "replicas": deployment.max_replicas},
    }
    triggers = [{"type": "prometheus", "metricType": "AverageValue", "metadata": metadata}]
    if rule is not None:
        if not deployment.min_replicas:  # KEDA itself moves between none and one
            spec["pollingInterval"] = int(LOOP_S)
            spec["cooldownPeriod"] = math.ceil(rule.scale_down_window_s)
        spec["advanced"] = {"horizontalPodAutoscalerConfig": {"behavior": _behavior(rule)}}
        triggers += [_cron(window, rule, deployment.fixed_replicas) for window in rule.windows]
    spec["triggers"] = triggers
    return _object("keda.sh/v1alpha1", "ScaledObject", deployment, spec, namespace=namespace)


def plain_hpa(deployment: Deployment, namespace: str, trigger: tuple[str, float]) -> Data:
    target = {"type": "AverageValue", "averageValue": f"{_milli(trigger[1])}m"}
    external = {"metric": {"name": _metric_name(deployment, namespace)}, "target": target}
    spec = {
        "minReplicas": deployment.min_replicas,
        "maxReplicas": deployment.max_replicas,
        "metrics": [{"type": "External", "external": external}],
    }
    if deployment.rule is not None:
        spec["behavior"] = _behavior(deployment.rule)
    metadata = {"namespace": namespace, "annotations": {"gpuplan/query": trigger[0]}}
    return _object("autoscaling/v2", "HorizontalPodAutoscaler", deployment, spec, **metadata)


def adapter_rule(deployment: Deployment, namespace: str, query: str) -> Data:
    """For prometheus-adapter's `externalRules`. It offers a metric only if a series matches."""
    return {
        "seriesQuery": "up",
        "resources": {"namespaced": False},
        "name": {"matches": "^up$", "as": _metric_name(deployment, namespace)},
        "metricsQuery": query.replace("<<", '<<"<<">>'),  # which opens a template there
    }


def _metric_name(deployment: Deployment, namespace: str) -> str:
    return f"gpuplan_{namespace}_{plain_name(deployment.name)}"


def _object(
    version: str, kind: str, deployment: Deployment, spec: Data, **metadata: object
) -> Data:
    metadata = {"name": plain_name(deployment.name), **metadata}
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment.name}
    spec = {"scaleTargetRef": target, **spec}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def _milli(value: float) -> int:
    """Kubernetes compares thousandths. A lower target asks for more replicas."""
    return max(math.floor(value * 1000 + 1e-6), 1)


def _behavior(rule: Rule) -> Data:
    pods = {"type": "Pods", "value": 4, "periodSeconds": int(LOOP_S)}
    every = pods | {"type": "Percent", "value": 100}
    up = {"stabilizationWindowSeconds": 0, "selectPolicy": "Max", "policies": [pods, every]}
    down = {"stabilizationWindowSeconds": math.ceil(rule.scale_down_window_s), "policies": [every]}
    if rule.tolerance != Autoscaler.tolerance:  # older clusters refuse the field
        up["tolerance"] = down["tolerance"] = f"{round(rule.tolerance * 1000)}m"
    return {"scaleUp": up, "scaleDown": down}


def _cron(window: Window, rule: Rule, fixed_replicas: int) -> Data:
    def line(time_s: float, days_on: int) -> str:
        days_on, minutes = days_on + int(time_s // 86400), int(time_s % 86400 // 60)
        days = sorted({(day + 1 + days_on) % 7 for day in window.days})  # cron's Sunday is 0
        names = "*" if len(days) == 7 else ",".join(map(str, days))
        return f"{minutes % 60} {minutes // 60} * * {names}"

    metadata = {
        "timezone": rule.time_zone,
        "start": line(window.start_s, 0),
        "end": line(window.end_s, window.end_s < window.start_s),
        "desiredReplicas": str(fixed_replicas + window.replicas),
    }
    return {"type": "cron", "metadata": metadata}
