"""Each replica's load, latency and GPUs in each interval."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from gpuplan.core.cells import text_cell
from gpuplan.core.load import Floats, Mask
from gpuplan.core.results import Notice
from gpuplan.core.units import listed
from gpuplan.readers.prometheus.histograms import quantile, read_histograms
from gpuplan.readers.prometheus.labels import UNNAMED, Origin, Place
from gpuplan.readers.prometheus.names import DEMAND, LATENCIES, found
from gpuplan.readers.prometheus.readings import Readings, Tracks, combined, ratio
from gpuplan.readers.prometheus.replicas import Replica
from gpuplan.readers.prometheus.traffic import Work

_DCGM = ("gpu_percent", "gpu_busy", "bandwidth_busy", "tensor_busy", "used_mib", "free_mib")
_BLANK = 1e9  # DCGM writes a huge number for a reading that it lacks

Join = tuple[Replica, bool]  # and whether it was by pod
Column = dict[Replica, Floats]


def read_serving(work: Work, gpus: dict[str, Column]) -> dict[str, Column]:
    """The columns, in order. To a replica, a request that it turned away has failed."""
    readings, tracks = work.readings, work.tracks
    columns = {name: _by_replica(tracks[name], work.unserved[name]) for name in DEMAND}
    columns["failed"] = _by_replica(tracks["failed"], tracks["turned_away"])
    for quantity in LATENCIES:
        columns |= {f"{quantity}_mean_s": _means(readings, quantity)} | _tails(readings, quantity)
    columns |= {name: _by_replica(tracks[name]) for name in ("running", "waiting")}
    columns["queue_mean_s"] = _means(readings, "queue")
    columns["preemptions"] = _by_replica(readings.counter("preemptions"))
    for name in (*DEMAND, "failed", "preemptions"):  # some appear only with their first event
        columns[name] = {replica: np.nan_to_num(v) for replica, v in columns[name].items()}
    usages = readings.gauge("kv_usage", share=True).items()
    columns["kv_usage"] = combined(((track.replica, usage) for track, usage in usages), np.fmax)
    used_s = _by_replica(readings.counter("cpu_seconds"))
    columns["cpu_busy"] = {r: ratio(used_s[r], r.seen * work.window.step_s) for r in used_s}
    # Work that was spread over a hole in the scrapes is no observation of the replica.
    for each in columns.values():
        each |= {r: np.where(r.seen >= 0.5, values, np.nan) for r, values in each.items()}
    last = {"cpu_busy": columns.pop("cpu_busy"), "gpus": gpus.get("gpus", {})}
    return columns | {name: each for name, each in gpus.items() if name not in last} | last


def _by_replica(*tracks: Tracks) -> Column:
    return combined((track.replica, values) for each in tracks for track, values in each.items())


def _means(readings: Readings, quantity: str) -> Column:
    sums, counts = (_by_replica(readings.counter(quantity, suffix=s)) for s in ("_sum", "_count"))
    return {replica: ratio(sums[replica], counts[replica]) for replica in sums if replica in counts}


def _tails(readings: Readings, quantity: str) -> dict[str, Column]:
    buckets: dict[Replica, list[tuple[float, Floats]]] = defaultdict(list)
    for (replica, _), histogram in read_histograms(readings, quantity).items():
        buckets[replica] += histogram.items()
    whole = {replica: combined(each) for replica, each in buckets.items()}
    return {
        f"{quantity}_p{at}_s": {replica: quantile(whole[replica], at / 100) for replica in whole}
        for at in (50, 90, 95, 99)
    }


def serving_rows(work: Work, columns: dict[str, Column]) -> Iterator[list[str]]:
    """The header, then the rows in order of time."""
    columns = {
        name: each
        for name, each in columns.items()
        if any((~np.isnan(values) & work.up[replica]).any() for replica, values in each.items())
    }
    yield ["timestamp", "replica", *["model"] * work.by_model, *columns]
    blocks = []
    for replica, is_up in work.up.items():
        labels = [np.full(len(is_up), text_cell(replica.name), object)]
        labels += [_busiest_model(work, replica)] if work.by_model else []
        unknown = np.full(len(is_up), np.nan)
        cells = [*labels, *(each.get(replica, unknown) for each in columns.values())]
        blocks.append(work.window.rows(np.flatnonzero(is_up), cells, replica.rows.start))
    yield from heapq.merge(*blocks)


def _busiest_model(work: Work, replica: Replica) -> Any:
    """A replica has one row, so that its GPUs count once, whatever adapters it serves."""
    each = (pair for name in ("requests", "running") for pair in work.tracks[name].items())
    loads = combined((text_cell(t.model), load) for t, load in each if t.replica is replica)
    loads = loads or {UNNAMED: replica.seen}
    return np.array(list(loads), object)[np.nan_to_num(list(loads.values()), nan=-1).argmax(axis=0)]


class Gpus:
    def __init__(self, work: Work) -> None:
        self._feed, self._window, self._up = work.readings.feed, work.window, work.up
        self._pods, self._hosts = defaultdict(list), defaultdict(list)
        for replica in work.up:
            self._pods[replica.place.name].append(replica)
            for host in replica.hosts:
                self._hosts[replica.place.cluster, host].append(replica)
        self._seen: dict[Join, dict[str, Mask]] = defaultdict(dict)  # by UUID
        self._claimed: set[str] = set()  # hosts where DCGM says which pod has which GPU
        self._found, self._by_host = False, list[str]()
        means = {quantity: self._means(quantity) for quantity in _DCGM}
        self.columns: dict[str, Column] = defaultdict(dict)
        for replica, by_pod in self._seen:
            if by_pod or not ((replica, True) in self._seen or replica.hosts & self._claimed):
                mine = {name: each.get((replica, by_pod), np.nan) for name, each in means.items()}
                self._join(replica, by_pod, mine)

    def _means(self, quantity: str) -> dict[Join, Floats]:
        """Over time and over a replica's GPUs."""
        tallies: dict[Join, Floats] = {}
        pages = (p for name in found(self._feed.names, quantity) for p in self._feed.pages(name))
        for labels, times_s, values in chain.from_iterable(pages):
            self._found, origin = True, Origin(labels)
            # A point shows the last scrape before it, so it belongs to the interval it ends.
            at = np.ceil((times_s - self._window.start_s) / self._window.step_s).astype(int) - 1
            uuid = labels.get("UUID") or f"{sorted(origin.hosts)}{labels.get('gpu')}"
            for join in self._joins(origin.place, origin.pod, origin.hosts):
                part, count = join[0].rows, len(join[0].seen)
                mine = (at >= part.start) & (at < part.stop) & (values >= 0) & (values < _BLANK)
                if len(rows := at[mine] - part.start):
                    tally = tallies.setdefault(join, np.zeros((2, count)))
                    tally += [np.bincount(rows, w, count) for w in (values[mine], None)]
                    self._seen[join].setdefault(uuid, np.zeros(count, bool))[rows] = True
        return {join: ratio(*tally) for join, tally in tallies.items()}

    def _joins(self, place: Place, pod: str, hosts: set[str]) -> list[Join]:
        if pod and "dcgm" not in pod:  # else it is the exporter's own
            self._claimed |= hosts
            scopes = {r: zip(r.place[:2], place[:2], strict=True) for r in self._pods.get(pod, ())}
            return [(r, True) for r in scopes if all(a == b for a, b in scopes[r] if a and b)]
        near = (r for host in hosts for r in self._hosts.get((place.cluster, host), ()))
        return [(replica, False) for replica in dict.fromkeys(near)]

    def _join(self, replica: Replica, by_pod: bool, mean: dict[str, Any]) -> None:
        """GPUs that several replicas might be using are given to none."""
        if by_pod:
            rivals = {r for r in self._pods[replica.place.name] if r.place[:3] == replica.place[:3]}
        else:
            rivals = {r for host in replica.hosts for r in self._hosts[replica.place.cluster, host]}
        sharing = np.zeros(self._window.count)
        for rival in rivals:
            sharing[rival.rows] += self._up[rival]
        gpus = np.sum(list(self._seen[replica, by_pod].values()), axis=0)
        alone = (sharing[replica.rows] == 1) & self._up[replica] & (gpus > 0)
        share = mean["gpu_percent"] / 100
        for name, values in {
            "gpu_busy": np.where(np.isnan(share), mean["gpu_busy"], share),
            "memory_usage": ratio(mean["used_mib"], mean["used_mib"] + mean["free_mib"]),
            "bandwidth_busy": mean["bandwidth_busy"],
            "tensor_busy": mean["tensor_busy"],
            "gpus": gpus,
        }.items():
            self.columns[name][replica] = np.where(alone, values, np.nan)
        if alone.any() and not by_pod:
            self._by_host.append(replica.name)

    def warnings(self) -> Iterator[Notice]:
        gpus, up = self.columns.get("gpus", {}), self._up
        lacking = [r.name for r in up if (up[r] & np.isnan(gpus.get(r, np.nan))).any()]
        if not self._found:
            message = "no DCGM metric was found, so GPUs are not counted; scrape dcgm-exporter"
            yield Notice("metrics_missing", f"{message}, or check --gpu-selector")
        elif lacking:
            yield Notice(
                "metrics_missing",
                f"DCGM cannot be joined to {listed(lacking)} in some or all intervals; it needs a "
                "pod label (DCGM_EXPORTER_KUBERNETES=true), or a host that runs one replica",
            )
        if self._by_host:
            yield Notice(
                "check_hardware",
                f"every GPU on the host of {listed(sorted(self._by_host))} is taken to be that "
                "replica's; if some are not, leave them out with --gpu-selector",
            )
