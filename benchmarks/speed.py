"""Whole commands, each against a baseline timed in the same run. The large inputs are synthetic."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np

CASES = Path(__file__).resolve().parents[2] / "shared/cases"
GPUPLAN = (sys.executable, "-m", "gpuplan")
LOG_ROWS = 10_000_000
AHEAD = (
    "scenarios={doubled: {traffic_factor: 2}, outage: {failed_gpus: 2}}",
    "horizon={length: 3y, discount_rate: 8%, rent_change: {low: -30%, mid: -15%, high: 0}}",
    "horizon.traffic_growth={low: 0, mid: 30%, high: 80%}",
    "offers.cloud.price_per_gpu_hour={low: 3, mid: 4.5, high: 6}",
    "offers.buy={kind: owned, gpu: H100-SXM, lead_time: 3mo, ownership: {node_price: 35000,"
    " life: 4y, node_power_kw: 1, price_per_kwh: 0.12, monthly_cost_per_node: 600}}",
    "pools.chat.traffic_factor={low: 0.8, mid: 1, high: 1.3}",
)


def seconds(*command):
    """The best of three runs."""
    times_s = []
    for _ in range(3):
        start_s = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times_s.append(time.perf_counter() - start_s)
    return min(times_s)


def report(name, taken_s, baseline, baseline_s):
    ratio = taken_s / baseline_s
    print(f"{name:40} {taken_s:5.2f} s = {ratio:4.1f} x {baseline} ({baseline_s:.2f} s)")


def synthetic_log(path):
    duckdb.sql(
        f"""COPY (SELECT TIMESTAMP '2026-01-05' + to_microseconds(range * 60000) AS timestamp,
                         hash(range) % 3000 AS prompt_tokens, hash(-range) % 300 AS output_tokens
                  FROM range({LOG_ROWS})) TO '{path}'"""
    )


def synthetic_year(folder):
    """A year of five-minute buckets, 10 GPU types and 30 offers."""
    random, step = np.random.default_rng(0), np.arange(105_120)
    requests = (
        3e5 * (1 + 0.6 * np.sin(step * 2 * np.pi / 288)) * random.lognormal(0, 0.12, len(step))
    )
    rows = np.c_[step * 300, requests]
    np.savetxt(folder / "year.csv", rows, "%d", ",", header="timestamp,requests", comments="")
    configs, offers = {}, {}
    for gpu in "ABCDEFGHIJ":
        goodput_rps = random.uniform(2, 12)
        configs[gpu] = {"gpu": gpu, "goodput_rps": goodput_rps}
        price = goodput_rps * random.uniform(0.2, 0.25)
        for kind, markup in (("owned", 1), ("committed", 1.3), ("on_demand", 2.1)):
            offer = {"kind": kind, "gpu": gpu, "price_per_gpu_hour": price * markup}
            offers[f"{kind}-{gpu}"] = offer | {"gpus_per_node": int(random.choice([1, 4, 8]))}
    plan = {"pools": {"chat": {"traffic": "year.csv", "configs": configs}}, "offers": offers}
    (folder / "year.yaml").write_text(json.dumps(plan))
    return folder / "year.yaml"


def main():
    imports = "importing NumPy and DuckDB", seconds(sys.executable, "-c", "import numpy, duckdb")
    for case in ("two-gpus", "azure-week", "burstgpt"):
        if (CASES / case).is_dir():
            report(
                f"decide {case}", seconds(*GPUPLAN, "decide", CASES / case / "plan.yaml"), *imports
            )
        else:
            print(f"skipped: {CASES / case} is absent")
    if (week := CASES / "azure-week" / "plan.yaml").is_file():
        real = "--set", "policy.autoscaler=hpa", "--set", "offers.cloud.startup_delay=5m"
        report("decide azure-week, autoscaled", seconds(*GPUPLAN, "decide", week, *real), *imports)
        ahead = [part for setting in AHEAD for part in ("--set", setting)]
        report("decide azure-week, 3 years", seconds(*GPUPLAN, "decide", week, *ahead), *imports)
    with tempfile.TemporaryDirectory() as name:
        year = synthetic_year(Path(name))
        report(
            "decide a year, 10 GPU types, 30 offers", seconds(*GPUPLAN, "decide", year), *imports
        )
        log = Path(name, "log.csv")
        synthetic_log(log)
        query = (
            "SELECT floor(epoch(timestamp) / 300), count(*), sum(prompt_tokens), "
            f"sum(output_tokens) FROM '{log}' GROUP BY 1"
        )
        bare_s = seconds(sys.executable, "-c", f"import duckdb; duckdb.sql({query!r}).fetchall()")
        report(
            f"traffic on {LOG_ROWS:,} rows",
            seconds(*GPUPLAN, "traffic", log),
            "a bare DuckDB query",
            bare_s,
        )


if __name__ == "__main__":
    main()
