"""DCGM's figures, joined to the replicas that the GPUs serve."""

from collections import defaultdict

import numpy as np

from gpuplan.core.load import Floats, Mask
from gpuplan.readers.prometheus import labels as said
from gpuplan.readers.prometheus import names
from gpuplan.readers.prometheus.readings import Readings, first_known, ratio
from gpuplan.readers.prometheus.replicas import Replica
from gpuplan.readers.prometheus.reply import Labels

_BLANK = 1e9  # DCGM writes a huge number for a reading that it lacks

Join = tuple[Replica, bool]  # and whether it was by pod


class Gpus:
    def __init__(self, readings: Readings, up: dict[Replica, Mask]) -> None:
        self._feed, self._window, self._up = readings.feed, readings.window, up
        self._pods, self._hosts = defaultdict(list), defaultdict(list)
        for replica in up:
            self._pods[replica.place.name].append(replica)
            for host in replica.hosts:
                self._hosts[replica.place.cluster, host].append(replica)
        self._seen: dict[Join, dict[str, Mask]] = defaultdict(dict)  # by UUID
        self._claimed: set[str] = set()  # hosts where DCGM says which pod has which GPU
        self.found = False
        means = {name: self._means(name) for name in names.DCGM if name in self._feed.names}
        self.columns: dict[Replica, dict[str, Floats]] = {}
        self.by_host: set[Replica] = set()
        for join, seen in self._seen.items():
            replica, by_pod = join
            if by_pod or not ((replica, True) in self._seen or replica.hosts & self._claimed):
                mine = {name: each[join] for name, each in means.items() if join in each}
                self._join(replica, by_pod, np.sum(list(seen.values()), axis=0), mine)

    def _means(self, name: str) -> dict[Join, Floats]:
        """Over time and over a replica's GPUs."""
        tallies: dict[Join, Floats] = {}
        for page in self._feed.values(name):
            for labels, times_s, values in page:
                self.found = True
                # A point shows the last scrape before it, so it belongs to the interval it ends.
                at = np.ceil((times_s - self._window.start_s) / self._window.step_s).astype(int) - 1
                uuid = labels.get("UUID") or f"{sorted(said.hosts_of(labels))}{labels.get('gpu')}"
                for join in self._joins(labels):
                    part = join[0].part
                    mine = (at >= part.start) & (at < part.stop) & (values >= 0) & (values < _BLANK)
                    if mine.any():
                        rows = at[mine] - part.start
                        tally = tallies.setdefault(join, np.zeros((2, len(part))))
                        np.add.at(tally[0], rows, values[mine])
                        np.add.at(tally[1], rows, 1)
                        self._seen[join].setdefault(uuid, np.zeros(len(part), bool))[rows] = True
        return {join: ratio(*tally) for join, tally in tallies.items()}

    def _joins(self, labels: Labels) -> list[Join]:
        place, pod, hosts = said.place_of(labels), said.pod_of(labels), said.hosts_of(labels)
        if pod and "dcgm" not in pod:  # else it is the exporter's own
            self._claimed |= hosts
            return [
                (replica, True)
                for replica in self._pods.get(pod, ())
                if all(
                    a == b or not (a and b) for a, b in zip(replica.place[:2], place, strict=False)
                )
            ]
        near = (r for host in hosts for r in self._hosts.get((place.cluster, host), ()))
        return [(replica, False) for replica in dict.fromkeys(near)]

    def _join(self, replica: Replica, by_pod: bool, gpus: Floats, means: dict[str, Floats]) -> None:
        """GPUs that several replicas might be using are given to none."""
        cluster, _, pod, _ = replica.place
        if by_pod:
            rivals = {r for r in self._pods[pod] if r.place[:3] == replica.place[:3]}
        else:
            rivals = {r for host in replica.hosts for r in self._hosts[cluster, host]}
        sharing = np.zeros(self._window.count)
        for rival in rivals:
            sharing[rival.rows] += self._up[rival]
        alone = (sharing[replica.rows] == 1) & self._up[replica] & (gpus > 0)
        if not alone.any():
            return
        mean = defaultdict(lambda: np.full(len(gpus), np.nan), means)
        busy = [{"gpu_busy": mean[names.GPU_UTIL] / 100}, {"gpu_busy": mean[names.ENGINE_ACTIVE]}]
        columns = first_known(busy) | {
            "memory_usage": ratio(mean[names.FB_USED], mean[names.FB_USED] + mean[names.FB_FREE]),
            "bandwidth_busy": mean[names.DRAM_ACTIVE],
            "tensor_busy": mean[names.TENSOR_ACTIVE],
            "gpus": gpus,
        }
        self.columns[replica] = {name: np.where(alone, v, np.nan) for name, v in columns.items()}
        if not by_pod:
            self.by_host.add(replica)
