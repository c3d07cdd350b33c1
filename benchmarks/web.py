"""The calculators' time to answer over HTTP: on an idle server, and while two plans run."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import inputs
import numpy as np

QUERIES = {
    "a static file (the baseline)": "/static/app.css",
    "breakeven": "/api/breakeven?average=12&peak=20&cloud_price=4.5&owned_price=2.2",
    "compare": "/api/compare?a_gpus=4&a_throughput=9&a_price=2&b_gpus=4&b_throughput=7&b_price=3",
    "peak": "/api/peak?gpu=H100-SXM",
    "fit, with an estimate": "/api/fit?model=Llama-3.3-70B&gpu=H100-SXM&gpus=4"
    "&prompt_tokens=1000&output_tokens=200&tpot=50ms",
}


def measure(http, state, going_on):
    taken_ms = {name: [] for name in QUERIES}
    while going_on():
        for name, query in QUERIES.items():
            start_s = time.perf_counter()
            http.get(query).raise_for_status()
            taken_ms[name].append((time.perf_counter() - start_s) * 1000)
    for name, each in taken_ms.items():
        median, p99, most = np.percentile(each, [50, 99, 100])
        print(f"{state:10} {name:30} median {median:4.1f} ms, p99 {p99:4.1f}, most {most:5.1f}")


def main(folder):
    plan = inputs.many_offers(folder, inputs.YEAR_BUCKETS)
    files = [("files", (path.name, path.read_bytes())) for path in folder.glob("*.csv")]
    command = sys.executable, "-m", "gpuplan", "serve", "--port", "0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[1]
            with httpx.Client(base_url=url, trust_env=False) as http:
                end_s = time.monotonic() + 5
                measure(http, "idle", lambda: time.monotonic() < end_s)
                sent = {"data": {"plan": plan.read_text()}, "files": files}
                jobs = [http.post("/api/decide", **sent).json()["id"] for _ in range(2)]
                status = f"/api/jobs/{jobs[0]}"
                measure(http, "two plans", lambda: http.get(status).json()["state"] == "running")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
