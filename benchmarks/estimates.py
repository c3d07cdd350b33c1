"""The roofline's goodput range against published load tests, with no load test given to it.

Each sweep is compared twice: at its top throughput, and at an objective that its own steps span.
"""

import csv
import statistics
from pathlib import Path

from gpuplan.core.loadtest import Slo
from gpuplan.hardware.architectures import model_from
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.names import find_model, matching_gpus
from gpuplan.hardware.quantization import stored_as
from gpuplan.hardware.replica import Replica
from gpuplan.hardware.roofline import ceilings, goodput_range_rps

MEASUREMENTS = Path(__file__).resolve().parents[2] / "shared/data/loadtests/measurements.csv"
YI_34B = {"model_type": "llama", "hidden_size": 7168, "num_hidden_layers": 60, "vocab_size": 64000}
YI_34B |= {"num_attention_heads": 56, "num_key_value_heads": 8, "intermediate_size": 20480}
YI_34B |= {"max_position_embeddings": 4096}
SAME_SHAPE = {
    "llama-13b": "Llama-2-13B",
    "QuantTrio/Qwen3-Coder-30B-A3B-Instruct-AWQ": "Qwen3-30B-A3B-AWQ",
}


def replica_of(row):
    catalog, name = load_catalog(), row["model"]
    model = (
        model_from(name, YI_34B)
        if "Yi-" in name
        else find_model(catalog, SAME_SHAPE.get(name, name))
    )
    if "gemma-4" in name:  # its launch script's default, by the publisher's notes
        model = stored_as(model, None, "fp8")
    return Replica(model, matching_gpus(catalog, row["gpu"])[0], int(row["gpus_per_replica"]))


def throughput_rps(row):
    if row["request_throughput"]:
        return float(row["request_throughput"])
    # A closed loop that gives only latencies: Little's law.
    life_ms = float(row["ttft_mean_ms"]) + float(row["tpot_mean_ms"]) * float(
        row["mean_output_tokens"]
    )
    return float(row["concurrency"]) * 1000 / life_ms


def tpot_s(row):
    return float(row["tpot_p99_ms"] or row["tpot_mean_ms"]) / 1000


def comparisons(path=MEASUREMENTS):
    """For each sweep and objective: the measured rate, the range's two ends and the ceiling."""
    sweeps = {}
    with path.open() as file:
        for row in csv.DictReader(file):
            if float(row["failed"] or 0) <= 0.01 * float(row["completed"] or 1):
                sweeps.setdefault(row["sweep"], []).append(row)
    for name, rows in sweeps.items():
        top = max(rows, key=throughput_rps)
        cases = {"top throughput": (top, Slo())}
        # The objective is the TPOT of the step two thirds of the way up, where it has no queue.
        calm = sorted((r for r in rows if float(r["ttft_p50_ms"] or 0) < 5000), key=tpot_s)
        if len(calm) > 1:
            target_s = tpot_s(calm[(2 * len(calm) - 1) // 3])
            best = max((row for row in calm if tpot_s(row) <= target_s), key=throughput_rps)
            cases["goodput"] = best, Slo(tpot_s=target_s)
        if name.startswith("guidellm"):
            met = [r for r in rows if tpot_s(r) <= 0.025 and float(r["ttft_p99_ms"]) <= 500]
            cases["500 ms and 25 ms"] = max(met, key=throughput_rps), Slo(0.5, 0.025)
        for case, (row, slo) in cases.items():
            asked = (
                replica_of(row),
                float(row["mean_input_tokens"]),
                float(row["mean_output_tokens"]),
            )
            ends = goodput_range_rps(*asked, slo)
            yield case, name, throughput_rps(row), *ends, ceilings(*asked).overall_rps


def main():
    if not MEASUREMENTS.exists():
        print(f"skipped: {MEASUREMENTS} is absent")
        return
    by_case = {}
    for case, *figures in comparisons():
        by_case.setdefault(case, []).append(figures)
    for case, rows in by_case.items():
        covered = sum(0 < low <= measured <= high for _, measured, low, high, _ in rows)
        lows = statistics.median(low / measured - 1 for _, measured, low, _, _ in rows)
        highs = statistics.median(high / measured - 1 for _, measured, _, high, _ in rows)
        ends = f"median ends {lows:+.0%} and {highs:+.0%}"
        zeros = sum(low == 0 for _, _, low, _, _ in rows)
        print(f"{case}: covers {covered} of {len(rows)}; {ends}; {zeros} with a low end of zero")
        for name, measured, low, high, ceiling in rows:
            figures = f"{measured:7.3g} against {low:7.3g} to {high:7.3g}"
            mark = "" if 0 < low <= measured <= high else "  outside"
            print(f"  {name:72} {figures}, {measured / ceiling:4.0%} of the ceiling{mark}")


if __name__ == "__main__":
    main()
