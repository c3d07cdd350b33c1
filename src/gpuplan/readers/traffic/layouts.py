"""Exports whose rows are not yet requests or intervals, made into plain tables."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np

from gpuplan.core.errors import InputError, located
from gpuplan.core.results import Notice
from gpuplan.core.units import parse_delay_s
from gpuplan.readers.numbers import decimal_mark, plain, sampled
from gpuplan.readers.records import PARENT, fields, json_records
from gpuplan.readers.table import Row, Table, leaf
from gpuplan.readers.traffic.columns import column_index, role_named, role_of, roles_in
from gpuplan.readers.traffic.options import TrafficOptions, option
from gpuplan.readers.traffic.selection import PARTS, SESSIONS, named

_CACHED = re.compile(r"""["']cached_tokens\\?["']: ?(\d+)""")
_METRIC = ("series", "metric", "metricname", "name", "namevalue", "measurement", "label")
_VALUE = ("total", "sum", "value")  # best first; Azure Monitor's Count is of samples
_PAGING = ("totaliscapped", "totalpages", "hasmore", "hasnextpage")
_MOST_METRICS = 1000


def plain_layout(table: Table, options: TrafficOptions) -> Table:
    table = replace(table, remarks=(*table.remarks, *_cut_off(table)))
    for layout in (_row_for_each_metric, _quiet_buckets, _turns_with_delays, _cached_in_metadata):
        table = layout(table, options) or table
    return table


def _cut_off(table: Table) -> Iterator[Notice]:
    """Signs that an API's pages are not all there."""
    if table.format != "json" or not named(table, _PAGING):
        return
    records = ({leaf(k): v for k, v in fields(r)} for _, r in json_records(table.source))
    pages = [[r.get(k) for k in _PAGING] for r in takewhile(lambda r: r.keys() & _PAGING, records)]
    capped, counts, *more = zip(*pages or [[None] * len(_PAGING)], strict=True)
    name, fix = table.source.path.name, "give the others too, if you have not"
    if True in capped:
        message = "is cut off at the gateway's cap on rows, so its period is not all there"
        yield Notice("gaps", f"{name} {message}; export shorter periods, and give them all")
    elif isinstance(counts[0], int) and counts[0] > len(pages):
        yield Notice("gaps", f"{name} holds {len(pages)} of {counts[0]} pages; {fix}")
    elif any(each[-1] is True for each in more):
        yield Notice("gaps", f"{name} says that more pages follow; {fix}")


def _row_for_each_metric(table: Table, options: TrafficOptions) -> Table | None:
    """As Azure Monitor, CloudWatch and Grafana 5 write: each metric gets a column."""
    roles = roles_in(table)
    names = named(table, _METRIC)
    values = [i for name in _VALUE for i in named(table, [name]) if i not in names]
    if not (names and values and "timestamp" in roles) or "prompt_tokens" in roles:
        return None
    metric = max(names, key=lambda i: sum(bool(role_of(row[i][:80])) for row in table.sample))
    known = any(role_of(row[metric][:80]) or ":" in row[metric] for row in table.sample)
    if not known and leaf(table.header[metric]) != "series":
        return None
    labels = [*named(table, PARTS), *(column_index(table, name) for name in options.chosen_by)]
    keys = [roles["timestamp"], *dict.fromkeys(labels)]
    found: dict[tuple[str, ...], dict[str, list[Row]]] = {}
    for line, cells in table.rows():
        earlier = found.setdefault((*(cells[i] for i in keys),), {}).setdefault(cells[metric], [])
        # Azure Monitor repeats a metric for each value of a dimension that it does not show.
        if earlier and not options.sum_repeats and (len(cells) == 3 or cells == earlier[-1][1]):
            raise InputError(
                f"{table.where(line)}: this metric has this time already; remove one or, if they "
                f"are parts of one total, set {option('sum_repeats')}"
            )
        earlier.append((line, cells))
    metrics = list({name: 0 for by_metric in found.values() for name in by_metric})
    if len(metrics) > _MOST_METRICS:
        raise InputError(f"{table.source}: over {_MOST_METRICS:,} series; export their sum")

    def rows() -> Iterator[Row]:
        for key, by_metric in found.items():
            longest: list[Row] = sorted(by_metric.values(), key=len)[-1]
            for depth, (line, _) in enumerate(longest):
                parts = (by_metric.get(name, [])[depth:] for name in metrics)
                yield line, [*key, *(p[0][1][values[0]] if p else "0" * bool(depth) for p in parts)]

    header = (*(table.header[index] for index in keys), *metrics)
    return replace(table, header=header, made=rows, sparse=True)


def _quiet_buckets(table: Table, options: TrafficOptions) -> Table | None:
    """A time with an empty list under it, or blank in OpenAI's usage, had no requests."""
    roles = roles_in(table)
    nested = "timestamp" in roles and table.header[roles["timestamp"]].startswith(PARENT)
    if not nested and len(named(table, ["starttime", "endtime", "nummodelrequests"])) < 3:
        return None
    counts = [i for i, n in enumerate(table.header) if role_named(n).endswith("s")]
    own = [i for i, name in enumerate(table.header) if not name.startswith(PARENT)]

    def rows() -> Iterator[Row]:
        for line, cells in table.rows():
            if "requests" in roles and not any(cells[index] for index in counts):
                yield line, ["0" if i in counts else cell for i, cell in enumerate(cells)]
            elif any(cells[index] for index in counts + own):
                yield line, cells

    return replace(table, made=rows, sparse="requests" in roles)


def _turns_with_delays(table: Table, options: TrafficOptions) -> Table | None:
    """A later turn takes its conversation's time, and the sum of the delays since."""
    roles, sessions = roles_in(table), named(table, SESSIONS)
    if not (sessions and {"timestamp", "delay"} <= roles.keys()):
        return None
    time, delay = roles["timestamp"], roles["delay"]
    nested = table.header[time].startswith(PARENT)
    if not nested and all(row[time] for row in table.sample):
        return None
    spelt = any(row[delay].endswith("s") for row in table.sample)  # as 1m4.3s

    def rows() -> Iterator[Row]:
        latest, mark = dict[str, tuple[str, float]](), decimal_mark(table, [delay], [delay])
        for line, cells in table.rows():
            cells = list(cells)
            start, waited = latest.get(cells[sessions[0]], ("", 0.0))
            if cells[time] and not (nested and cells[time] == start):
                start, waited = cells[time], 0.0
            else:
                with located(table.where(line)):
                    wait = plain(cells[delay], mark) or "0"
                    waited += parse_delay_s(wait if spelt else f"{wait}s")  # or in its own unit
            latest[cells[sessions[0]]] = start, waited
            cells[time], cells[delay] = start, f"{waited:.6f}".replace(".", mark)
            yield line, cells

    message = "A later turn is taken to come its delay after the turn before it was sent."
    remarks = [*table.remarks, Notice("turns", message)]
    if "prompt_tokens" in roles:
        lengths = sampled(table, roles["prompt_tokens"])
        later = [bool(row[delay]) for row in table.sample]
        if any(later) and np.nansum(lengths[later]) / sum(later) < np.nansum(lengths) / len(later):
            message = "later turns have shorter prompts; if they leave out the history, add it"
            remarks.append(Notice("check_units", message))
    header = (*("delay_s" if spelt and i == delay else n for i, n in enumerate(table.header)),)
    return replace(table, header=header, made=rows, delayed=True, remarks=(*remarks,))


def _cached_in_metadata(table: Table, options: TrafficOptions) -> Table | None:
    """LiteLLM keeps cached tokens only within the JSON of a column."""
    if not (found := named(table, ["metadata"])) or "cached_tokens" in roles_in(table):
        return None
    if not any(_CACHED.search(cells[found[0]]) for cells in table.sample):
        return None

    def rows() -> Iterator[Row]:
        for line, cells in table.rows():
            yield line, [*cells, match[1] if (match := _CACHED.search(cells[found[0]])) else ""]

    return replace(table, header=(*table.header, "cached_tokens"), made=rows)
