"""What a series' labels say about where it came from."""

import re
from typing import NamedTuple

from gpuplan.readers.prometheus.reply import Labels

UNNAMED = "unnamed"
# These differ between copies of one series: from a high-availability pair, or from two jobs.
_SCRAPER = ("prometheus_replica", "__replica__", "replica", "receive_replica", "prometheus")
ROUTE = ("job", "service", "endpoint")
RANKS = ("tp_rank", "pp_rank", "moe_ep_rank")  # each rank repeats its replica's figures
TOTALLED = ("priority",)  # SGLang's gauges give a total beside each of its parts
MODELS = ("model_name", "model", "model_id")
_HOSTS = ("Hostname", "hostname", "node", "kubernetes_node", "host")
_ROLES = ("engine_type", "llm_d_ai_role", "role")
# An engine splits its own work by these, so their series add up.
PARTS = {"engine", "dp_rank", "model_name", "is_streaming", "priority", "instance", *RANKS}

Key = tuple[tuple[str, str], ...]


class Place(NamedTuple):
    cluster: str
    namespace: str
    name: str
    worker: str  # Ray runs several replicas in one pod


class Origin:
    def __init__(self, labels: Labels) -> None:
        def first(*names: str) -> str:
            return next((labels[name] for name in names if name in labels), "")

        # Where the scraper's own label clashes with the metric's, the metric's is `exported_`.
        self.pod = first("exported_pod", "pod", "pod_name", "kubernetes_pod_name")
        self.instance = first("instance")
        self.model = first(*MODELS) or UNNAMED
        self.hosts = {re.sub(r":\d+$", "", self.instance), *map(first, _HOSTS)} - {""}
        address = "/".join(filter(None, [first(*_HOSTS), self.instance]))
        self.place = Place(
            first("cluster", "k8s_cluster_name"),
            first("exported_namespace", "namespace", "kubernetes_namespace"),
            self.pod or address or first("replica", *_ROLES, "job") or UNNAMED,
            first("ReplicaId", "WorkerId"),
        )
        roles = {"prefill", "decode"}.intersection(re.split("[-_]", first(*_ROLES) or self.pod))
        self.role = roles.pop() if len(roles) == 1 else None
        self.follows = "dp_rank" not in labels and any(first(r) not in ("", "0") for r in RANKS)
        marks = (*_SCRAPER, *ROUTE) if self.pod or self.instance else _SCRAPER[:2]
        self.copy: Key = tuple((name, labels[name]) for name in marks if name in labels)
        # What the copies of a series share. Prometheus 3 respells a bound of 1 as 1.0.
        shared = sorted(labels.keys() - {"__name__", *marks})
        self.identity: Key = tuple((n, labels[n].removesuffix(".0" * (n == "le"))) for n in shared)
