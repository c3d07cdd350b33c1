"""`gpuplan serve` as a user runs it, on a free port of 127.0.0.1."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx


@contextmanager
def serving(folder, *arguments):
    """`folder` takes the server's temporary files."""
    command = [sys.executable, "-m", "gpuplan", "serve", "--port", "0", *map(str, arguments)]
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = process.stdout.readline().split()[1].rstrip("/")
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as http:
                yield SimpleNamespace(url=url, http=http, folder=folder, process=process)
        finally:
            process.terminate()


def finished(http, reply):
    assert reply.status_code == 202, reply.text
    while (job := http.get(f"/api/jobs/{reply.json()['id']}").json())["state"] == "running":
        time.sleep(0.05)
    return job


def decided(http, plan, files=()):
    sent = [("files", (name, content)) for name, content in dict(files).items()]
    return finished(http, http.post("/api/decide", data={"plan": plan}, files=sent))
