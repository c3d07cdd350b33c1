"""A whole `replay` of a synthetic log, against the `csv` module merely reading it.

Usage: python benchmarks/replay_speed.py [REQUESTS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

TESTS = Path(__file__).resolve().parents[2] / "shared/data/loadtests/guidellm"
RATE_RPS, REPLICAS = 100, 8
PLAN = """
slo: {ttft: 500ms, tpot: 30ms}
pools:
  chat: {traffic: log.csv, configs: {h100: {gpu: H100-SXM, load_tests: replica.json}}}
offers:
  cloud: {kind: on_demand, gpu: H100-SXM, price_per_gpu_hour: 4.50}
"""
READ = "import csv, sys\nfor row in csv.reader(open(sys.argv[1], newline='')): pass"


def write_log(path, requests):
    time = (
        f"TIMESTAMP '2026-01-05' + to_microseconds(i * {10**6 // RATE_RPS} + (hash(i) % 9999)::INT)"
    )
    duckdb.sql(
        f"COPY (SELECT {time} AS timestamp, 100 + hash(i, 1) % 1800 AS prompt_tokens, "
        f"20 + hash(i, 2) % 400 AS output_tokens FROM range({requests}) t(i)) TO '{path}'"
    )


def measure(*command):
    """Wall seconds, and peak megabytes."""
    started_s = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started_s, usage.ru_maxrss / 1024


def main():
    if not TESTS.is_dir():
        print(f"skipped: {TESTS} is absent")
        return
    requests, gpuplan = (
        int(sys.argv[1]) if sys.argv[1:] else 30_000_000,
        (sys.executable, "-m", "gpuplan"),
    )
    with tempfile.TemporaryDirectory() as name:
        log, plan = Path(name, "log.csv"), Path(name, "plan.yaml")
        plan.write_text(PLAN)
        measure(*gpuplan, "calibrate", TESTS, "-o", Path(name, "replica.json"))
        replay = *gpuplan, "replay", plan, "--replicas", REPLICAS
        write_log(log, 1000)
        measure(*replay)  # compiles the kernel
        write_log(log, requests)
        read_s, _ = measure(sys.executable, "-c", READ, log)
        replay_s, megabytes = measure(*replay)
    print(
        f"replay of {requests:,} requests on {REPLICAS} replicas: {replay_s:.1f} s = "
        f"{replay_s / read_s:.1f} x csv reading them ({read_s:.1f} s), in {megabytes:.0f} MB"
    )


if __name__ == "__main__":
    main()
