"""Each replica's load, latency and GPUs in each interval."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuplan.core.cells import number_cells, text_cell, time_cells
from gpuplan.core.load import Floats, Mask
from gpuplan.readers.prometheus.gpus import Gpus
from gpuplan.readers.prometheus.histograms import histograms_of, quantile
from gpuplan.readers.prometheus.labels import UNNAMED
from gpuplan.readers.prometheus.names import CPU_SECONDS, LATENCIES, found
from gpuplan.readers.prometheus.readings import Readings, Tracks, first_known, ratio, summed
from gpuplan.readers.prometheus.replicas import Replica, Scraped
from gpuplan.readers.prometheus.traffic import Work

_PERCENTILES = (50, 90, 95, 99)
_COUNTS = ("requests", "prompt_tokens", "output_tokens", "cached_tokens", "failed")
_COLUMNS = (
    *_COUNTS,
    *(f"{q}_{s}_s" for q in LATENCIES for s in ("mean", *(f"p{p}" for p in _PERCENTILES))),
    *("running", "waiting", "queue_mean_s", "preemptions", "kv_usage", "gpu_busy"),
    *("memory_usage", "bandwidth_busy", "tensor_busy", "cpu_busy", "gpus"),
)
_PAGE_ROWS = 5000

Column = dict[Replica, Floats]


@dataclass(frozen=True)
class Serving:
    columns: dict[str, Column]
    gpus: Gpus


def replicas_up(scraped: Scraped, work: Work) -> dict[Replica, Mask]:
    """A replica counts where it ran for half the interval, so a handover is not two replicas."""
    return {
        r: (scraped.window.covered((c.up_s for c in r.clocks.values()), r.part) >= 0.5)
        & work.fleet.known[r.rows]
        for r in scraped.replicas.values()
    }


def read_serving(readings: Readings, work: Work, up: dict[Replica, Mask]) -> Serving:
    columns = {name: _by_replica(work.tracks[name]) for name in (*_COUNTS, "running", "waiting")}
    columns["preemptions"] = _by_replica(readings.counter("preemptions"))
    for name in (*_COUNTS, "preemptions"):  # many counters appear only with their first event
        columns[name] = {replica: np.nan_to_num(v) for replica, v in columns[name].items()}
    columns["kv_usage"] = {}
    for (replica, _, _), usage in readings.gauge("kv_usage", share=True).items():
        columns["kv_usage"][replica] = np.fmax(columns["kv_usage"].get(replica, usage), usage)
    for quantity in (*LATENCIES, "queue"):
        columns[f"{quantity}_mean_s"] = first_known(_means(readings, quantity))
    for quantity in LATENCIES:
        names = found(readings.feed.names, quantity, "_bucket")
        for (column, replica), values in first_known(_tails(readings, n) for n in names).items():
            columns.setdefault(f"{quantity}_{column}_s", {})[replica] = values
    if CPU_SECONDS in readings.feed.names:
        columns["cpu_busy"] = {
            replica: ratio(used_s, replica.seen * readings.window.step_s)
            for replica, used_s in _by_replica(readings.increases(CPU_SECONDS)).items()
        }
    # Work that was spread over a hole in the scrapes is no observation of the replica.
    for each in columns.values():
        for replica, values in each.items():
            each[replica] = np.where(replica.seen >= 0.5, values, np.nan)
    gpus = Gpus(readings, up)
    for replica, figures in gpus.columns.items():
        for column, values in figures.items():
            columns.setdefault(column, {})[replica] = values
    return Serving(columns, gpus)


def _by_replica(tracks: Tracks) -> Column:
    return summed((track.replica, values) for track, values in tracks.items())


def _means(readings: Readings, quantity: str) -> Iterator[Column]:
    for name in found(readings.feed.names, quantity, "_sum"):
        counter = name.removesuffix("_sum") + "_count"
        if counter in readings.feed.names:
            sums, counts = (_by_replica(readings.increases(each)) for each in (name, counter))
            yield {r: ratio(sums[r], counts[r]) for r in sums if r in counts}


def _tails(readings: Readings, name: str) -> dict[tuple[str, Replica], Floats]:
    tracks = readings.increases(name, "le")
    tracks = summed((track._replace(model=""), counts) for track, counts in tracks.items())
    return {
        (f"p{percentile}", replica): quantile(histogram, percentile / 100)
        for replica, _, histogram in histograms_of(tracks)
        for percentile in _PERCENTILES
    }


def serving_rows(
    serving: Serving, work: Work, up: dict[Replica, Mask], by_model: bool
) -> Iterator[list[str]]:
    """The header, then the rows in order of time."""
    columns = {
        name: serving.columns[name]
        for name in _COLUMNS
        if any((~np.isnan(v) & up[r]).any() for r, v in serving.columns.get(name, {}).items())
    }
    yield ["timestamp", "replica", *["model"] * by_model, *columns]
    models = _busiest_models(work) if by_model else {}
    window = work.window
    stride = max(_PAGE_ROWS * window.count // max(sum(len(r.part) for r in up), 1), 1)
    for first in range(0, window.count, stride):
        part = range(window.count)[first : first + stride]
        times, page = time_cells(window.times_s(part)), list[list[str]]()
        for replica, is_up in up.items():
            low, high = (max(edge - replica.part.start, 0) for edge in (part.start, part.stop))
            at = low + np.flatnonzero(is_up[low:high])
            if not len(at):
                continue
            texts = [[times[i] for i in at + replica.part.start - first]]
            texts.append([text_cell(replica.name)] * len(at))
            if by_model:
                texts.append([models[replica][i] if replica in models else UNNAMED for i in at])
            for each in columns.values():
                texts.append(number_cells(each[replica][at]) if replica in each else [""] * len(at))
            page += map(list, zip(*texts, strict=True))
        yield from sorted(page)


def _busiest_models(work: Work) -> dict[Replica, list[str]]:
    """A replica has one row, so that its GPUs count once, whatever adapters it serves."""
    loads: dict[Replica, dict[str, Floats]] = {}
    each = (pair for name in ("requests", "running") for pair in work.tracks[name].items())
    for (replica, model, _), load in summed(each).items():
        loads.setdefault(replica, {})[text_cell(model)] = np.nan_to_num(load, nan=-1)
    return {
        replica: np.array(list(mine), object)[np.argmax(list(mine.values()), axis=0)].tolist()
        for replica, mine in loads.items()
    }
