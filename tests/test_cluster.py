"""The same answers from a real Dask scheduler with two worker processes, even if one dies."""

import json
import os
import socket

import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from helpers import CLOUD, refusal, table

import gpuplan
from gpuplan.core.executor import each

# Dask's own sockets and threads outlive the workers that these tests kill.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=2, threads_per_worker=4, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def plan(write, run):
    """Two pools of synthetic bursts, each in three files, that need a margin to pass."""
    run("init", "example")
    random, pools = np.random.default_rng(1), {}
    for name in ("chat", "code"):
        for part in range(3):
            bursts_s = part * 600 + np.repeat(np.arange(0, 600, 60), 1500)
            times_s = np.sort(bursts_s + random.uniform(0, 40, len(bursts_s))).round(3)
            rows = ((time_s, 950, 250) for time_s in times_s)
            write(f"{name}/{part}.csv", table("timestamp,prompt_tokens,output_tokens", rows))
        tested = {"gpu": "H100", "load_tests": "example/synthetic-h100.csv"}
        pools[name] = {"traffic": name, "configs": {"h100": tested}}
    plan = {"slo": {"ttft": "1s", "tpot": "50ms"}, "pools": pools, "offers": {"cloud": CLOUD}}
    return write("plan.yaml", json.dumps(plan))


def dying_once(task, marker):
    class Dying(WorkerPlugin):
        name = "dying"

        def transition(self, key, start, finish, **_):
            if finish == "executing" and task in str(key) and not marker.exists():
                marker.touch()
                os._exit(1)

    return Dying()


@pytest.mark.parametrize("task", ["_totals", "run"])
def test_a_decision_is_the_same_though_a_worker_dies(client, plan, run, tmp_path, task):
    here = run("decide", plan, "--format", "json")
    assert all(proof["burst_factor"] > 1 for proof in json.loads(here.out)["replay"].values())
    client.wait_for_workers(2)
    client.register_plugin(dying_once(task, tmp_path / "died"))
    there = run("decide", plan, "--format", "json", "--cluster", client.scheduler.address)
    client.unregister_worker_plugin("dying")
    assert (tmp_path / "died").exists()
    assert (there.status, there.out) == (0, here.out)


def test_traffic_replays_and_errors_are_the_same(client, plan, write):
    address = client.scheduler.address
    assert gpuplan.traffic("chat", cluster=address).to_dict() == gpuplan.traffic("chat").to_dict()
    there = gpuplan.replay(plan, replicas=4, cluster=address)
    assert there.to_dict() == gpuplan.replay(plan, replicas=4).to_dict()
    write("chat/3.csv", "timestamp,prompt_tokens,output_tokens\n1900,5,5\n1901,many,5\n")
    assert "3.csv, line 3: prompt_tokens is 'many'" in refusal(
        gpuplan.traffic, "chat", cluster=address
    )


def test_a_bad_address_is_one_clear_error(run, write):
    log = write("log.csv", "timestamp,prompt_tokens\n1,50\n")
    with socket.create_server(("127.0.0.1", 0)) as own:
        port = own.getsockname()[1]
        for address in ("nowhere", f"tcp://me:secret@127.0.0.1:{port}", f"ftp://127.0.0.1:{port}"):
            done = run("traffic", log, "--cluster", address)
            assert (done.status, done.err[:17]) == (2, "error: --cluster:")
            assert "secret" not in done.err


def test_answers_keep_their_order_and_the_first_error_is_raised():
    assert each(abs, range(0, -40, -1), "") == list(range(40))
    with pytest.raises(ValueError, match="'a'"):
        each(int, ["1", "a", "b"], "")
