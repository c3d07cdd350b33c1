"""A result's buckets as CSV that gpuplan can read back."""

from collections.abc import Iterator, Mapping
from dataclasses import fields

from gpuplan.core.cells import csv_pieces, text_cell, time_cells
from gpuplan.core.load import Floats, Grid, Mask
from gpuplan.decision.result import Decision
from gpuplan.proof.results import Replay, Window


def demand_csv(decision: Decision) -> str:
    """For each config: the replicas that it needs, unrounded, and its GPUs in whole replicas."""
    configs, curves = decision.configs, decision.curves
    columns = {
        f"{label}." * (len(configs) > 1) + name: values
        for label, config in configs.items()
        for name, values in (("replicas", config.replicas), ("gpus", config.gpus))
        if values is not None
    }
    estimated = any(config.basis == "estimated" for config in configs.values())
    series = series_csv(curves.grid, curves.observed, columns, decision.warns_of("synthetic_data"))
    return "# Some goodput is estimated, not measured.\n" * estimated + series


def replay_csv(replay: Replay) -> str:
    """Each pool's buckets that had requests."""

    def rows() -> Iterator[list[str]]:
        yield ["timestamp", "pool", *(field.name for field in fields(Window)[1:])]
        for name, pool in replay.pools.items():
            times = dict(zip(pool.grid.starts_s.tolist(), _times(pool.grid), strict=True))
            for start_s, *values in (vars(window).values() for window in pool.buckets):
                yield [times[start_s], text_cell(name), *map(str, values)]

    synthetic = any(pool.synthetic for pool in replay.pools.values())
    remark = "# Synthetic: some arrivals were generated from a series.\n" * synthetic
    return "".join([remark, *csv_pieces(rows())])


def series_csv(grid: Grid, observed: Mask, columns: Mapping[str, Floats], synthetic: bool) -> str:
    def rows() -> Iterator[list[str]]:
        yield ["timestamp", *map(text_cell, columns)]
        seen = zip(*(values.tolist() for values in columns.values()), strict=True)
        for time, has_data in zip(_times(grid), observed, strict=True):
            cells = (
                (f"{value:.15g}" for value in next(seen, ())) if has_data else [""] * len(columns)
            )
            yield [time, *cells]

    remark = "# Synthetic: made from generated or assumed data.\n" * synthetic
    return "".join([remark, *csv_pieces(rows())])


def _times(grid: Grid) -> list[str]:
    return time_cells(grid.starts_s) if grid.dated else [f"{s:.15g}" for s in grid.starts_s]
