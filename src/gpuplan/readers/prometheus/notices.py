"""What a reader of the imported figures should be told."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from gpuplan.core.results import Notice
from gpuplan.core.units import duration, figure, listed, moment, percent, plural
from gpuplan.readers.prometheus.names import WORK, found
from gpuplan.readers.prometheus.traffic import Work

_MOST_REMARKS = 5


def server_warnings(remarks: Iterable[str]) -> list[Notice]:
    message = "the server warns that its answer may be wrong or partial ({}); import again"
    return [Notice("gaps", message.format(r)) for r in remarks][:_MOST_REMARKS]


def work_warnings(work: Work) -> list[Notice]:
    return [*_gaps(work), *_missing(work), *_overload(work), *_duplicates(work)]


def _amounts(counts: Mapping[str, float | None]) -> str:
    return listed([f"{figure(n)} {name.replace('_', ' ')}" for name, n in counts.items() if n])


def _gaps(work: Work) -> Iterator[Notice]:
    for model, total in work.written.items():
        if gaps := work.window.gaps(total.known):
            total_s = sum(gap.duration_s for gap in gaps)
            longest = max(gaps, key=lambda gap: gap.duration_s)
            message = (
                f"{model + ': ' if model else ''}no data for {duration(total_s)}, in "
                f"{plural(len(gaps), 'gap')} (the longest from {moment(longest.start_s, True)}); "
                "those rows are empty, not zero; check the scrape targets"
            )
            if lost := _amounts({column: total.sum(column, ~total.known) for column in WORK}):
                message += f". Counters rose by at least {lost} meanwhile, which no row holds"
            yield Notice("gaps", message)
    unaged = work.readings.left_out
    counts = {c: sum(unaged[name] for name in found(unaged, c)) for c in (*WORK, "turned_away")}
    if left_out := _amounts(counts):
        yield Notice(
            "gaps",
            f"some counters were already high when first scraped; those {left_out} are left "
            "out, and earlier rows lack whatever those servers did; start later",
        )
    unscraped = {r: (ran - r.seen) @ work.fleet.known[r.rows] for r, ran in work.ran.items()}
    if unseen := [replica.name for replica, intervals in unscraped.items() if intervals > 1e-6]:
        yield Notice(
            "gaps",
            f"{listed(unseen)} ran unscraped for a time; the work is spread evenly over that "
            "time, which may hide a peak; check its scrape target",
        )


def _missing(work: Work) -> Iterator[Notice]:
    columns, names = work.fleet.columns, work.readings.feed.names
    for column in WORK:
        if column not in columns or np.isnan(columns[column][work.fleet.known]).any():
            where = "some intervals" if column in columns else "any replica"
            message = f"no counter of {column.replace('_', ' ')} was found for {where}"
            yield Notice("metrics_missing", f"{message}; check that it is scraped and selected")
    # A server lacks the failures only until there is one.
    needed = {"tgi_request_success", *["tgi_request_failure"] * (not work.readings.feed.whole)}
    if "tgi_" in work.readings.prefixes and "requests" in columns and needed - names:
        yield Notice(
            "metrics_missing",
            "TGI's requests are its successes and failures, since tgi_request_count counts one on "
            f"an OpenAI route twice; add {listed(sorted(needed - names))}, if the server has it",
        )
    if bucketless := sorted(work.readings.bucketless):
        yield Notice(
            "metrics_missing",
            f"native histograms give means but no percentiles ({listed(bucketless, 8)}); set "
            "always_scrape_classic_histograms: true in Prometheus, and read their _bucket series",
        )


def _overload(work: Work) -> Iterator[Notice]:
    columns = {name: np.nan_to_num(v[work.fleet.known]) for name, v in work.fleet.columns.items()}
    tokens = columns.get("prompt_tokens", 0) + columns.get("output_tokens", 0)
    if count := int(np.sum((columns.get("requests", 1) == 0) & (tokens > 0))):
        message = f"tokens but no finished request in {plural(count, 'interval')}"
        yield Notice("missing_tokens", f"{message}; they count as load, but check the server there")
    if away := work.fleet.sum("turned_away"):
        fate = "rejections count as demand, retries too, at the served requests' mean lengths"
        fate = fate if "requests" in columns else "save the request counter too, so that they count"
        yield Notice("demand_understated", f"servers turned away {plural(away, 'request')}; {fate}")
    if np.any(queued := columns.get("waiting", 0) >= 1):
        yield Notice(
            "demand_understated",
            f"requests were queueing in {percent(float(np.mean(queued)))} of intervals, up to "
            f"{figure(columns['waiting'].max())} at once. Counters show work served, so demand "
            "is understated there; allow for a higher peak with traffic_factor",
        )


def _duplicates(work: Work) -> Iterator[Notice]:
    if labels := sorted(work.readings.summed_labels):
        message = f"a replica's series that differ in {listed(labels)} are added up; if they are"
        yield Notice("possible_duplicates", f"{message} copies, pick one with --selector")
    if work.split_models:
        yield Notice(
            "disaggregated",
            "Prefill and decode servers both count each request, so traffic is taken from the "
            "decode servers and cache hits from the prefill servers; replicas include both.",
        )
    lengths = {
        track: np.nansum(work.tracks["output_tokens"].get(track, 0)) / np.nansum(requests)
        for track, requests in work.tracks["requests"].items()
        if np.nansum(requests) >= 1 and work.counts("requests", *track[:2])
    }
    brief = [track.replica.name for track, mean in lengths.items() if 0 < mean < 1.05]
    if brief and max(lengths.values()) > 2:
        yield Notice(
            "possible_duplicates",
            f"{listed(brief)} gave one token a request, as a prefill server does. If so, those "
            "requests are counted twice; leave them out with --selector",
        )


def import_notices(work: Work, with_serving: bool) -> Iterator[Notice]:
    """Beside those that a saved reply gets too."""
    readings = work.readings
    yield Notice(
        "work_served",
        "Counters show work served, mostly as requests finish. Requests refused before the engine, "
        "and a server's work after its last sample, are not seen.",
    )
    if "cached_tokens" not in work.fleet.columns:
        yield Notice("no_cache_hits", "No cache hits are reported, so none are assumed.")
    if not readings.timed:
        message = "The server did not answer timestamp(), so each point is taken as a fresh sample"
        yield Notice("no_sample_times", f"{message}; a very short step shows false peaks.")
    if (spacing_s := max(c.spacing_s for c in readings.clocks)) > 1.1 * work.window.step_s:
        message = f"Samples are up to {duration(spacing_s)} apart, so shorter peaks are not seen."
        yield Notice("step_below_scrape", message)
    if with_serving and "tgi_" in readings.prefixes:
        yield Notice(
            "metrics_missing",
            "TPOT is left unmeasured for TGI, whose tgi_request_mean_time_per_token_duration "
            "includes prefill; judge it by --e2e, or by a load test",
        )
    if len(work.models) > len(work.written):
        message = f"{listed(list(work.models))} are added up, though each needs its own replicas"
        yield Notice("several_models", f"{message}; use --by-model or --selector")
