"""Traffic replayed on a fleet."""

from gpuplan.core.units import attained, duration, listed, moment, percent, plural
from gpuplan.proof.results import PoolReplay, Replay
from gpuplan.report.cells import cell
from gpuplan.report.charts.simulation import replay_charts
from gpuplan.report.document import (
    Block,
    Chart,
    Document,
    Group,
    Heading,
    Paragraph,
    Table,
    assumptions,
    notice_lists,
)


def document(result: Replay) -> Document:
    body: list[Block] = [Heading(_headline(result), 1)]
    for name, pool in result.pools.items():
        body.append(Group([Paragraph(_summary(name, pool))]))
        if len(result.pools) <= 2:
            body += [_latencies(pool), _worst_windows(pool)]
    codes = "burst_factor", "engine", "untested", "ratio", "turns", "failure", "pessimism"
    return Document(body, assumptions(result, *codes)[:4])


def page(result: Replay) -> Document:
    note = (
        "Queue and cache are the worst that a request found at its replica. A long replay shows "
        "the worst bucket of each stretch."
    )
    body: list[Block] = [Heading(_headline(result), 1)]
    for name, pool in result.pools.items():
        body += [Heading(name), Paragraph(_summary(name, pool)), _latencies(pool)]
        body += [*map(Chart, replay_charts(pool)), Paragraph(note, "note"), _worst_windows(pool)]
    return Document([*body, *notice_lists(result)], title="Replay")


def _headline(result: Replay) -> str:
    kind = "synthetic " * any(pool.synthetic for pool in result.pools.values())
    doubt = "" if all(pool.trusted for pool in result.pools.values()) else ", on a doubtful model"
    doubt += ", on part of the traffic" * result.warns_of("not_replayed")
    return (
        f"The replay {'passes' if result.passed else 'FAILS'}{doubt}: "
        f"{attained(result.slo_attainment)} of {plural(result.requests, kind + 'request')} "
        "met the objective."
    )


def _summary(name: str, pool: PoolReplay) -> str:
    ends = {"cancelled": pool.cancelled, "lost": pool.lost, "refused": pool.refused}
    facts = [f"{count:,} {end}" for end, count in ends.items() if count]
    facts += [f"longest queue {pool.peak_queue:,}", f"cache up to {pool.peak_cache_share:.0%} full"]
    facts += [f"{percent(pool.cache_hit_rate)} of prompt tokens cached"] * bool(pool.cache_hit_rate)
    facts += [plural(pool.preemptions, "preemption")] * bool(pool.preemptions)
    return (
        f"{name} on {plural(pool.average_replicas, 'replica')} of {listed(list(pool.configs))}, on "
        f"average: {'; '.join(pool.reasons) or 'passes'}. Objective: {pool.slo}. "
        f"{listed(facts, 9).capitalize()}."
    )


def _latencies(pool: PoolReplay) -> Table:
    rows = [["", "Mean", "p50", "p90", "p99", "Max"]]
    latencies = {"TTFT": pool.ttft_s, "TPOT": pool.tpot_s, "End to end": pool.e2e_s}
    for label, latency in latencies.items():
        rows.append([label, *(cell(seconds, duration) for seconds in vars(latency).values())])
    return Table(rows)


def _worst_windows(pool: PoolReplay) -> Table:
    first = f"Worst {duration(pool.grid.bucket_s)} from"
    rows = [
        [
            moment(window.start_s, pool.grid.dated),
            f"{window.requests:,}",
            attained(window.slo_attainment),
            f"{window.replicas:,}",
            f"{window.peak_queue:,}",
            f"{window.peak_cache_share:.0%}",
        ]
        for window in pool.worst_windows
    ]
    return Table([[first, "Requests", "Met", "Replicas", "Queue", "Cache"], *rows])
