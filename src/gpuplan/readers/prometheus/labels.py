"""What a series' labels say about where it came from."""

import re
from typing import NamedTuple

from gpuplan.readers.prometheus.reply import Labels

UNNAMED = "unnamed"
# These differ between copies of one series: from a high-availability pair, or from two jobs.
_SCRAPER = ("prometheus_replica", "__replica__", "replica", "receive_replica", "prometheus")
_ROUTE = ("job", "service", "endpoint")
_RANKS = ("tp_rank", "pp_rank", "moe_ep_rank")  # each rank repeats its replica's figures
_HOSTS = ("Hostname", "hostname", "node", "kubernetes_node", "host")
_ROLES = ("engine_type", "llm_d_ai_role", "role")
# An engine splits its own work by these, so their series add up.
PARTS = {"engine", "dp_rank", "model_name", "is_streaming", "priority", "instance", *_RANKS}

Key = tuple[tuple[str, str], ...]


class Place(NamedTuple):
    """A replica."""

    cluster: str
    namespace: str
    name: str
    worker: str  # Ray runs several replicas in one pod


def first_of(labels: Labels, *names: str) -> str:
    return next((labels[name] for name in names if name in labels), "")


def pod_of(labels: Labels) -> str:
    """Where the scraper's own `pod` clashes with the metric's, the metric's is `exported_pod`."""
    return first_of(labels, "exported_pod", "pod", "pod_name", "kubernetes_pod_name")


def place_of(labels: Labels) -> Place:
    namespace = first_of(labels, "exported_namespace", "namespace", "kubernetes_namespace")
    name = pod_of(labels) or "/".join(
        filter(None, [first_of(labels, *_HOSTS), labels.get("instance")])
    )
    name = name or first_of(labels, "replica", *_ROLES, "job") or UNNAMED
    worker = first_of(labels, "ReplicaId", "WorkerId")
    return Place(first_of(labels, "cluster", "k8s_cluster_name"), namespace, name, worker)


def hosts_of(labels: Labels) -> set[str]:
    """Every name that its machine goes by."""
    address = re.sub(r":\d+$", "", labels.get("instance", ""))
    return {address, *(labels.get(name, "") for name in _HOSTS)} - {""}


def model_of(labels: Labels) -> str:
    return first_of(labels, "model_name", "model", "model_id") or UNNAMED


def role_of(labels: Labels) -> str | None:
    """Whether the server only prefills or only decodes."""
    words = re.split("[-_]", first_of(labels, *_ROLES) or pod_of(labels))
    roles = {"prefill", "decode"}.intersection(words)
    return roles.pop() if len(roles) == 1 else None


def is_follower(labels: Labels) -> bool:
    """Whether it comes from a rank that only repeats the first rank's figures."""
    return "dp_rank" not in labels and any(labels.get(rank, "0") != "0" for rank in _RANKS)


def copy_of(labels: Labels) -> Key:
    """Which of a series' copies this is."""
    if not (pod_of(labels) or "instance" in labels):
        return tuple((name, labels[name]) for name in _SCRAPER[:2] if name in labels)
    return tuple((name, labels[name]) for name in (*_SCRAPER, *_ROUTE) if name in labels)


def identity_of(labels: Labels) -> Key:
    """What the copies of a series share. Prometheus 3 respells a bound of 1 as 1.0."""
    apart = {"__name__", *dict(copy_of(labels))}
    kept = {name: value for name, value in labels.items() if name not in apart}
    if "le" in kept:
        kept["le"] = kept["le"].removesuffix(".0")
    return tuple(sorted(kept.items()))


def without_repeats(identity: Key, gauge: bool) -> Key:
    """SGLang's gauges also give a total beside each priority's part."""
    repeats = (*_RANKS, "priority") if gauge else _RANKS
    return tuple(pair for pair in identity if pair[0] not in repeats)
