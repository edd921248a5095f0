import os
import socket
import subprocess
import sys
import time

import psutil
import pytest

from reprolm.core.errors import UserError
from reprolm.runtime.executor import Executor
from reprolm.runtime.settings import ExecutorSettings
from tests.runtime.shard_functions import misbehave, square, wait_for_gate


def pool(workers=2):
    return Executor(ExecutorSettings(workers=workers))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("workers", [1, 2])
def test_results_and_files_come_in_the_order_of_the_tasks(cwd, workers):
    tasks = {f"group {n % 2}/{n}": n for n in (7, 3, 11, 0, 5)}
    results = pool(workers).run(square, tasks, cwd / "shards")
    assert [result["square"] for result in results.values()] == [49, 9, 121, 0, 25]
    assert (cwd / "shards/group 1/11/square").read_text() == "121"


def test_workers_serve_many_calls_and_end_with_their_executor(cwd):
    executor, tasks = pool(), {"a": 1, "b": 2, "c": 3}
    first, second = (
        {result["pid"] for result in executor.run(square, tasks, cwd / name).values()}
        for name in "xy"
    )
    assert first == second and len(first) == 2 and os.getpid() not in first
    del executor
    assert all(map(gone, first))


def test_one_task_starts_no_worker(cwd):
    assert pool().run(square, {"a": 1}, cwd)["a"]["pid"] == os.getpid()


def count_connections(_, out):
    return len(psutil.Process().net_connections("inet"))


def test_workers_do_not_share_an_open_connection(cwd):
    with socket.create_server(("127.0.0.1", 0)):
        assert pool().run(count_connections, {"a": 0, "b": 0}, cwd) == {"a": 0, "b": 0}


@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("refuse", UserError, r"^books\.jsonl, line 3: no text\.$"),
        ("die", UserError, r"shard bad died \(Killed\).*lower executor\.workers"),
        ("divide", ZeroDivisionError, "in misbehave"),
        ("unpicklable", RuntimeError, "this and that"),
    ],
)
def test_a_fault_stops_the_other_workers_and_a_rerun_goes_on(cwd, how, kind, message):
    executor = pool()
    with pytest.raises(kind, match=message):
        executor.run(misbehave, {"slow": "sleep", "good": "work", "bad": how}, cwd)
    assert [path.name for path in cwd.glob("[!.]*")] == ["good"]
    executor.run(misbehave, {"slow": "work", "good": "refuse", "bad": "work"}, cwd)
    assert sorted(path.name for path in cwd.iterdir()) == ["bad", "good", "slow"]


KILLED_STAGE = """
from pathlib import Path
from tests.runtime.test_executor import pool, wait_for_gate
here = Path.cwd()
tasks = {"a": (here, None), "b": (here, "gate"), "c": (here, "gate")}
pool().run(wait_for_gate, tasks, here / "shards")
"""


def test_a_killed_stage_keeps_its_finished_shards_and_leaves_no_worker(cwd):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", KILLED_STAGE], env=environment) as stage:
        try:
            eventually(lambda: len(list(cwd.glob("shards/.[bc].*.partial"))) == 2)
            eventually(lambda: len(list(cwd.glob("*.pid"))) == 2)
        finally:
            stage.kill()
    workers = {int(path.stem) for path in cwd.glob("*.pid")}
    eventually(lambda: all(map(gone, workers)))

    results = pool().run(wait_for_gate, dict.fromkeys("abc", (cwd, None)), cwd / "shards")
    assert [pid in workers for pid in results.values()] == [True, False, False]


def test_ray_without_its_package_says_what_to_install(cwd, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UserError, match="pip install ray"):
        Executor(ExecutorSettings(ray="auto")).run(square, {"a": 1}, cwd)
