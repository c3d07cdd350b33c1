"""Input past a limit is refused under a cap on memory and time, and every ending is clean."""

import gzip
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import CLOUD, series

import gpuplan
from gpuplan.readers.unpacking import zstd

resource = pytest.importorskip("resource", reason="limits on a process need Unix")

HEADER = b"timestamp,prompt_tokens\n"
PLAN = {"pools": {"p": {"demand": "gpus.csv", "gpu": "H100"}}, "offers": {"cloud": CLOUD}}
ALIASES = "a: &a [x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 9)}]\n"
    for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.fixture
def start(write, tmp_path):
    """The command in a process of its own, with 1.5 GB of memory and 60 s of CPU time."""
    (tmp_path / "tmp").mkdir()

    def start(*arguments, file_bytes=resource.RLIM_INFINITY, stdout=subprocess.PIPE, **variables):
        caps = {"DATA": 1500 << 20, "CPU": 60, "FSIZE": file_bytes}
        setting = "".join(f"r.setrlimit(r.RLIMIT_{n}, ({v}, {v})); " for n, v in caps.items())
        code = f"import resource as r; {setting}from gpuplan.cli.main import main; main()"
        variables |= {"TMPDIR": str(tmp_path / "tmp"), "OPENBLAS_NUM_THREADS": "1"}
        return subprocess.Popen(
            [sys.executable, "-B", "-c", code, *map(str, arguments)],
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | variables,
        )

    yield start
    assert list((tmp_path / "tmp").iterdir()) == list(tmp_path.glob("*.part")) == []


def refused(process):
    _, said = process.communicate()
    assert (process.returncode, said.count("\n")) == (2, 1), said
    return said


def packed(compress):
    return lambda: compress(HEADER) + compress(b"1,500\n" * 50_000) * 8000  # 2.4 GB


@pytest.mark.parametrize(
    ("command", "content", "words"),
    [
        ("decide", lambda: "# padding\n" * 200_000, "limit of 1,000,000 characters"),
        (
            "decide",
            lambda: "".join(" " * depth + "a:\n" for depth in range(25)),
            "nests or repeats",
        ),
        ("decide", lambda: "pools: " + "[" * 100_000, "nest too deeply"),
        ("decide", lambda: ALIASES, "nests or repeats"),
        ("traffic", lambda: HEADER + b"1970-01-01,5\n2026-01-01,5\n", "remove the stray row"),
        ("traffic --bucket 1s", lambda: HEADER + b"0,5\n1e8,5\n", "2,000,000 buckets"),
        ("traffic", lambda: HEADER + b"1,5\n" + b"9" * 40_000_000, "16,000,000 characters"),
        ("traffic", packed(gzip.compress), "200 times its size"),
        ("traffic", packed(zstd.compress), "200 times its size"),
        ("goodput", packed(gzip.compress), "200 times its size"),
    ],
)
def test_past_a_limit(start, write, command, content, words):
    assert words in refused(start(*command.split(), write("input", content())))


def test_one_json_object_has_a_limit(write, run, monkeypatch):
    monkeypatch.setattr("gpuplan.readers.records.MAX_VALUE", 2_000_000)
    done = run("traffic", write("log.json", '{"timestamp": "' + "9" * 5_000_000 + '"}'))
    assert (done.status, "limit of 2,000,000" in done.err) == (2, True)


def test_a_full_disk_leaves_the_earlier_file(start, write):
    write("gpus.csv", series([1, 2], column="gpus"))
    plan, earlier = write("plan.yaml", json.dumps(PLAN)), write("out.json", "earlier")
    assert "has room" in refused(start("decide", plan, "-o", earlier, file_bytes=1000))
    assert earlier.read_text() == "earlier"
    assert "no room" in refused(start("decide", plan, "-o", "plan.xlsx", file_bytes=1000))
    log = write("log.csv", (HEADER.decode() + "1,500\n" * 5000).encode("utf-16"))
    assert "no room for temporary files" in refused(start("traffic", log, file_bytes=1000))
    with Path("printed.txt").open("w") as printed:
        assert "disk is full" in refused(start("catalog", file_bytes=1000, stdout=printed))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("tail", "status", "said"),
    [
        ("peak L4 -o /dev/full", 2, "error: /dev/full: cannot be written (No space left"),
        ("peak L4 > /dev/full", 2, "error: the disk is full"),
        ("--version > /dev/full 2>&1", 2, ""),
        ("--version >&-", 0, ""),
    ],
)
def test_a_full_device_is_no_bug(tail, status, said):
    command = f"{shlex.quote(sys.executable)} -m gpuplan {tail}"
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (status, bool(said))
    assert done.stderr.startswith(said)


@pytest.mark.parametrize("module", ["signal", "typing", "typer", "gpuplan.core.files"])
def test_ctrl_c_during_an_import(module):
    code = f"""
import os, sys
sys.modules.pop({module!r}, None)
sys.addaudithook(lambda e, of: e == "import" and of[0] == {module!r} and os.kill(os.getpid(), 2))
from gpuplan.__main__ import main
main()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "Interrupted.\n")


@pytest.mark.parametrize("command", ["catalog", "--help"])
def test_a_closed_pipe_is_no_error(start, command):
    reading, writing = os.pipe()
    os.close(reading)
    process = start(command, stdout=writing)
    os.close(writing)
    assert (process.communicate()[1], process.returncode) == ("", 141)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing(start, write, tmp_path, stop):
    for part in range(2):
        rows = f"{part},500\n" * 3_000_000
        write(f"logs/{part}.csv", (HEADER.decode() + rows).encode("utf-16"))
    process = start("traffic", "logs", "-o", "out.json")
    while process.poll() is None and not list((tmp_path / "tmp").glob("*/*.csv")):
        time.sleep(0.01)
    process.send_signal(stop)
    said = "Interrupted.\n" * (stop == signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (said, 128 + stop)
    assert not Path("out.json").exists()


@pytest.mark.flips
def test_an_install_that_cannot_keep_a_cache(start, write, tmp_path):
    write("gpus.csv", series([1, 3, 1, 1], 300, "gpus"))
    plan = write("plan.yaml", json.dumps(PLAN | {"policy": {"autoscaler": "hpa"}}))
    # Root can write anywhere, so numba is offered only a folder that cannot be made.
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    nowhere["NUMBA_CACHE_DIR"] = str(tmp_path / "gpus.csv" / "cache")
    printed, _ = start("decide", plan, "--format", "json", **nowhere).communicate()
    assert json.loads(printed) == gpuplan.decide(plan).to_dict()
