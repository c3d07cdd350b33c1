"""Imports from the real server."""

import re

import httpx
import numpy as np
from helpers import codes, refusal
from prometheus_mock import column, rows
from prometheus_server import START_S, Samples, daily_rps, prometheus, vllm_fleet, vllm_replica
from pytest import approx

import gpuplan

DAY_S = 86_400


def test_thirty_days_with_a_restart_a_gap_and_a_change_of_pods(program, tmp_path, write):
    end_s = START_S + 30 * DAY_S
    gap_s = (START_S + 12 * DAY_S, START_S + 12 * DAY_S + 3 * 3600)
    lives = {"a": (-1, 31, 7.25), "b": (-1, 20, 41.5), "c": (20, 31, 23)}  # days, days, seconds
    samples, truth, in_gap = [], {}, {}
    for seed, (pod, (first, last, offset_s)) in enumerate(lives.items()):
        times_s = START_S + offset_s + np.arange(first * DAY_S, last * DAY_S, 60)
        restarts_s = [START_S + 5.6 * DAY_S] * (pod == "a")
        series, work = vllm_replica(
            pod, times_s, daily_rps(times_s, 3), restarts_s=restarts_s, detail=False, seed=seed
        )
        samples += [each.without(*gap_s) for each in series]
        for name, counts in work.items():
            for sums, span_s in ((truth, (START_S, end_s)), (in_gap, gap_s)):
                between = np.diff(np.interp(span_s, times_s, np.cumsum(counts)))[0]
                sums[name] = sums.get(name, 0) + between
    with prometheus(program, tmp_path / "server", samples) as url:
        result = gpuplan.import_prometheus(url, start=START_S, end=end_s, output="traffic.csv")
    for name, total in truth.items():
        written = sum(filter(None, column(name)))
        print(name, getattr(result, name) / total - 1, written / (total - in_gap[name]) - 1)
        assert getattr(result, name) == approx(total, rel=0.002)
        assert written == approx(total - in_gap[name], rel=0.002)
        assert getattr(result.in_gaps, name) == approx(in_gap[name], rel=0.02)
    (gap,) = result.gaps
    assert (gap.start_s, gap.duration_s) == approx((gap_s[0], 3 * 3600), abs=120)
    assert (result.restarts, result.peak_replicas, codes(result)) == (1, 2, {"gaps"})
    # The wave runs from 144 to 576 requests a minute, and a pod's first minute may be missing.
    minutes = [count for count in column("requests") if count is not None]
    assert min(minutes) > 60 and max(minutes) < 700


def test_serving_metrics_agree_with_the_servers_own_functions(program, tmp_path, write):
    start_s = START_S + 14 * 3600
    samples = vllm_fleet(hours=1, replicas=2, mean_rps=9, gpus=2, scrape_s=15, start_s=start_s)
    span = {"start": start_s, "end": start_s + 3600, "step": "5m"}
    with prometheus(program, tmp_path / "server", samples) as url:

        def ask(query):
            asked = span | {"query": query, "start": start_s + 300}
            reply = httpx.get(f"{url}/api/v1/query_range", params=asked, trust_env=False).json()
            return [float(value) for _, value in reply["data"]["result"][0]["values"]]

        def rise(name):
            return f'({name}{{pod="chat-1"}} - {name}{{pod="chat-1"}} offset 5m)'

        options = {"output": "traffic.csv", "metrics": "m.csv", **span}
        result = gpuplan.import_prometheus(url, selector='{pod=~"chat-.*"}', **options)
        ttft, itl = "vllm:time_to_first_token_seconds", "vllm:inter_token_latency_seconds"
        for name, query in {
            "ttft_p99_s": f"histogram_quantile(0.99, {rise(ttft + '_bucket')})",
            "itl_p50_s": f"histogram_quantile(0.5, {rise(itl + '_bucket')})",
            "ttft_mean_s": f"{rise(ttft + '_sum')} / {rise(ttft + '_count')}",
            "requests": f"sum{rise('vllm:request_success_total')}",
            "cpu_busy": f"{rise('process_cpu_seconds_total')} / 300",
            "kv_usage": 'avg_over_time(vllm:kv_cache_usage_perc{pod="chat-1"}[5m])',
            "bandwidth_busy": "avg(avg_over_time(DCGM_FI_PROF_DRAM_ACTIVE[5m]))",
        }.items():
            assert column(name, "m.csv")[1::2] == approx(ask(query), rel=1e-3), name
        nothing = refusal(gpuplan.import_prometheus, url, selector="pod=absent", **options)
        invalid = refusal(gpuplan.import_prometheus, url, selector='pod=~"("', **options)
    assert "It holds vllm:" in nothing and "error parsing regexp" in invalid
    assert (result.average_gpus, result.peak_gpus, result.average_replicas) == (4, 4, 2)
    assert set(column("memory_usage", "m.csv")) == {0.9}
    assert column("prompt_tokens_le_inf") == column("requests")


def test_published_scrapes(program, shared, tmp_path, write):
    """Each counter rises by its published value every minute, and each gauge stays as it is."""
    host, minutes = "lyris0073.lyris.clusters.nvidia.com", np.arange(4)
    targets = {
        "vllm-v1-2026-qwen3-30b": f"{host}:8000",
        "vllm-v0-2024-llama-8b": "old:8000",
        "vllm-v1-2025-idle": "idle:8000",
        "dcgm-gb200": f"{host}:9400",
    }
    samples = []
    for file, instance in targets.items():
        text = (shared / f"data/traffic/metrics/{file}.txt").read_text()
        for name, labels, value in re.findall(r"(?m)^([\w:]+)(\{.*\})? (\S+)$", text):
            labels = dict(re.findall(r'(\w+)="([^"]*)"', labels)) | {"instance": instance}
            rises = name.endswith(("_total", "_sum", "_count", "_bucket"))
            values = float(value) * (1 + minutes * rises)
            samples.append(Samples(name, labels, START_S + 60 * minutes, values))
    with prometheus(program, tmp_path / "server", samples) as url:
        span = {"start": START_S, "end": START_S + 180}
        result = gpuplan.import_prometheus(url, **span, output="traffic.csv", metrics="m.csv")
    assert column("requests") == [52_043 + 6] * 3
    assert column("prompt_tokens") == [19_045_253 + 90] * 3
    assert column("output_tokens") == [6_723_875 + 2546] * 3
    assert column("cached_tokens") == [5_793_216] * 3
    idle, new, old = rows("m.csv")[:3]
    assert (idle["requests"], idle["ttft_p99_s"], old["gpus"], new["gpus"]) == ("0", "", "", "4")
    assert float(new["tpot_mean_s"]) == approx(2979.432 / 52_043, rel=1e-4)
    assert float(old["itl_mean_s"]) == approx(98.3507 / 2537, rel=1e-4)
    assert (old["tpot_mean_s"], old["kv_usage"], new["gpu_busy"]) == ("", "0.002624", "0")
    assert result.peak_gpus is None and {"check_hardware", "metrics_missing"} <= codes(result)
