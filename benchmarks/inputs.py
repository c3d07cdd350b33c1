"""Large inputs for the speed benchmarks. All but the ServeGen clients' rates are synthetic."""

import json
from pathlib import Path

import duckdb
import numpy as np

SHARED = Path(__file__).resolve().parents[2] / "shared"
YEAR_BUCKETS = 105_120


def request_log(folder, rows):
    """A week's requests as CSV."""
    path = folder / f"log-{rows}.csv"
    spacing_us = 7 * 86_400e6 / rows
    duckdb.sql(
        f"""COPY (SELECT TIMESTAMP '2026-01-05' + to_microseconds((range * {spacing_us})::BIGINT)
                         AS timestamp,
                         hash(range) % 3000 AS prompt_tokens, hash(-range) % 300 AS output_tokens
                  FROM range({rows})) TO '{path}'"""
    )
    return path


def many_offers(folder, buckets, seed=0):
    """A plan with five-minute buckets, 10 GPU types and 30 offers."""
    random, step = np.random.default_rng(seed), np.arange(YEAR_BUCKETS)
    daily = 3e5 * (1 + 0.6 * np.sin(step * 2 * np.pi / 288))
    rows = np.c_[step * 300, daily * random.lognormal(0, 0.12, len(step))][:buckets]
    _save(folder / f"series-{buckets}.csv", rows)
    configs, offers = {}, {}
    for gpu in "ABCDEFGHIJ":
        goodput_rps = random.uniform(2, 12)
        configs[gpu] = {"gpu": gpu, "goodput_rps": goodput_rps}
        price = goodput_rps * random.uniform(0.2, 0.25)
        for kind, markup in (("owned", 1), ("committed", 1.3), ("on_demand", 2.1)):
            offer = {"kind": kind, "gpu": gpu, "price_per_gpu_hour": price * markup}
            offers[f"{kind}-{gpu}"] = offer | {"gpus_per_node": int(random.choice([1, 4, 8]))}
    pools = {"chat": {"traffic": f"series-{buckets}.csv", "configs": configs}}
    return _plan(folder / f"offers-{buckets}.yaml", pools, offers)


def many_pools(folder, clients, types):
    """A plan with ServeGen's m-small clients as pools, on one or two GPU types."""
    gpus = dict(
        [("H100-SXM", (19.0, 2.2, 3.1, 4.5)), ("A100-SXM-80GB", (6.6, 1.1, 1.5, 2.1))][:types]
    )
    configs = {gpu: {"gpu": gpu, "goodput_rps": figures[0]} for gpu, figures in gpus.items()}
    offers = {
        f"{kind}-{gpu}": {"kind": kind, "gpu": gpu, "price_per_gpu_hour": price, "gpus_per_node": n}
        for gpu, (_, *prices) in gpus.items()
        for kind, price, n in zip(
            ("owned", "committed", "on_demand"), prices, (8, 8, 1), strict=True
        )
    }
    pools = {}
    for trace in sorted((SHARED / "data/traffic/servegen/m-small").glob("*trace.csv"))[:clients]:
        _save(folder / trace.name, np.loadtxt(trace, delimiter=",", usecols=(0, 1)) * [1, 600])
        pools[trace.stem] = {"traffic": trace.name, "configs": configs}
    return _plan(folder / f"pools-{clients}-{types}.yaml", pools, offers)


def _save(path, rows):
    np.savetxt(path, rows.round(), "%d", ",", header="timestamp,requests", comments="")


def _plan(path, pools, offers):
    path.write_text(json.dumps({"pools": pools, "offers": offers}))
    return path
