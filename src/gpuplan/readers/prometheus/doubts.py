"""What a reader of the imported figures should be warned of."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpuplan.core.load import Floats, Mask
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Gap
from gpuplan.core.units import duration, figure, listed, moment, percent, plural
from gpuplan.readers.prometheus.gpus import Gpus
from gpuplan.readers.prometheus.names import WORK, found
from gpuplan.readers.prometheus.readings import Readings
from gpuplan.readers.prometheus.replicas import Replica
from gpuplan.readers.prometheus.traffic import Total, Work
from gpuplan.readers.prometheus.window import Window

_MOST_REMARKS = 5


def gaps_of(known: Mask, window: Window) -> tuple[Gap, ...]:
    edges = np.flatnonzero(np.diff(np.r_[True, known, True])).reshape(-1, 2).tolist()
    return tuple(Gap(window.start_s + a * window.step_s, (b - a) * window.step_s) for a, b in edges)


def in_gaps(totals: Iterable[Total], column: str) -> float:
    sums = (np.nansum(t.columns[column][~t.known]) for t in totals if column in t.columns)
    return round(float(sum(sums)), 6)


def server_doubts(remarks: Iterable[str]) -> list[Notice]:
    message = "the server warns that its answer may be wrong or partial ({}); import again"
    return [Notice("gaps", message.format(r)) for r in remarks][:_MOST_REMARKS]


def work_doubts(readings: Readings, work: Work, by_model: bool) -> Iterator[Notice]:
    for model, total in (work.models if by_model else {"": work.fleet}).items():
        yield from _gaps(f"{model}: " * bool(model), total, work.window)
    yield from _counting(readings, work)
    yield from _load(work)
    yield from _roles(work)
    if len(work.models) > 1 and not by_model:
        yield Notice(
            "several_models",
            f"{listed(list(work.models))} are added up, though each needs its own replicas; "
            "import them apart, with --by-model or --selector",
        )


def _gaps(subject: str, total: Total, window: Window) -> Iterator[Notice]:
    if not (gaps := gaps_of(total.known, window)):
        return
    longest = max(gaps, key=lambda gap: gap.duration_s)
    message = (
        f"{subject}no data for {duration(sum(gap.duration_s for gap in gaps))}, in "
        f"{plural(len(gaps), 'gap')} (the longest from {moment(longest.start_s, True)}); "
        "those rows are empty, not zero; check the scrape targets"
    )
    if work := _amounts({column: in_gaps([total], column) for column in WORK}):
        message += f". Counters rose by at least {work} meanwhile, which no row holds"
    yield Notice("gaps", message)


def _amounts(counts: dict[str, float]) -> str:
    return listed([f"{figure(n)} {name.replace('_', ' ')}" for name, n in counts.items() if n])


def _counting(readings: Readings, work: Work) -> Iterator[Notice]:
    names = readings.feed.names
    counts = {c: sum(readings.left_out.get(name, 0) for name in found(names, c)) for c in WORK}
    if left_out := _amounts(counts):
        yield Notice(
            "gaps",
            f"some counters were already high when first scraped; those {left_out} are left "
            "out, and earlier rows lack whatever those servers did; start later",
        )
    unseen = []
    for replica in readings.scraped.replicas.values():
        up = work.window.covered((clock.up_s for clock in replica.clocks.values()), replica.part)
        if (up - replica.seen)[work.fleet.known[replica.rows]].sum() > 1e-6:
            unseen.append(replica.name)
    if unseen:
        yield Notice(
            "gaps",
            f"{listed(unseen)} ran unscraped for a time; the work is spread evenly over that "
            "time, which may hide a peak; check its scrape target",
        )
    if readings.summed_labels:
        yield Notice(
            "possible_duplicates",
            f"a replica has several series that differ in {listed(sorted(readings.summed_labels))}"
            ", and they are added up; if they are copies, pick one with --selector",
        )
    columns, known = work.fleet.columns, work.fleet.known
    for column in WORK:
        if column not in columns or np.isnan(columns[column][known]).any():
            where = "some intervals" if column in columns else "any replica"
            yield Notice(
                "metrics_missing",
                f"no counter of {column.replace('_', ' ')} was found for {where}; check that it "
                "is scraped and selected",
            )


def _load(work: Work) -> Iterator[Notice]:
    known = work.fleet.known
    columns = {name: np.nan_to_num(values[known]) for name, values in work.fleet.columns.items()}
    none: Floats = np.zeros(int(known.sum()))
    tokens = columns.get("prompt_tokens", none) + columns.get("output_tokens", none)
    if "requests" in columns and (count := int(((columns["requests"] == 0) & (tokens > 0)).sum())):
        message = f"tokens but no finished request in {plural(count, 'interval')}"
        yield Notice("missing_tokens", f"{message}; they count as load, but check the server there")
    if (queued := columns.get("waiting", none) >= 1).any():
        yield Notice(
            "demand_understated",
            f"requests were queueing in {percent(float(queued.mean()))} of intervals, up to "
            f"{figure(columns['waiting'].max())} at once. Counters show work served, so demand "
            "is understated there, and its true peak may be higher; allow for that with "
            "traffic_factor",
        )


def _roles(work: Work) -> Iterator[Notice]:
    if work.prefillers:
        yield Notice(
            "disaggregated",
            "Prefill and decode servers both count each request, so traffic is taken from the "
            "decode servers and cache hits from the prefill servers; replicas include both.",
        )
    lengths = {
        track.replica: np.nansum(work.tracks["output_tokens"][track]) / np.nansum(requests)
        for track, requests in work.tracks["requests"].items()
        if track in work.tracks["output_tokens"] and np.nansum(requests) >= 1
    }
    brief = [r.name for r, mean in lengths.items() if 0 < mean < 1.05 and r not in work.prefillers]
    if brief and max(lengths.values()) > 2:
        yield Notice(
            "possible_duplicates",
            f"{listed(brief)} gave one token a request, as a prefill server does. If so, those "
            "requests are counted twice; leave them out with --selector",
        )


def gpu_doubts(gpus: Gpus, up: dict[Replica, Mask]) -> Iterator[Notice]:
    if not gpus.found:
        message = "no DCGM metric was found, so GPUs are not counted"
        yield Notice("metrics_missing", f"{message}; scrape dcgm-exporter, or check --gpu-selector")
        return
    lacking = [
        replica.name
        for replica, is_up in up.items()
        if (is_up & np.isnan(gpus.columns.get(replica, {}).get("gpus", np.nan))).any()
    ]
    if lacking:
        yield Notice(
            "metrics_missing",
            f"DCGM cannot be joined to {listed(lacking)} in some or all intervals, so those GPU "
            "cells are empty. It needs the replica's pod label (DCGM_EXPORTER_KUBERNETES=true), "
            "or a host that runs one replica",
        )
    if gpus.by_host:
        yield Notice(
            "check_hardware",
            f"every GPU on the host of {listed(sorted(r.name for r in gpus.by_host))} is taken to "
            "be that replica's; if some are not, leave them out with --gpu-selector",
        )
