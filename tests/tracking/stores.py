"""Real MLflow stores, and journals to deliver to them."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import psutil
import requests

from reprolm.core import journal, paths
from reprolm.core.journal import Journal
from reprolm.tracking import mlflow_runs
from tests.driver import ROOT, environment, wait_for
from tests.runtime.trials import alive
from tests.tracking.scripted_stage import MACHINE


def ended_run(name="1", experiment=None):
    """The journal of a pipeline run whose processes are gone."""
    journal.folder().mkdir(parents=True, exist_ok=True)
    stage = Journal(journal.folder() / f"{name}.jsonl", uuid.uuid4().hex)
    gone = {"pid": os.getpid(), "started": 0}
    stage.write("pipeline", host=socket.gethostname(), experiment=experiment, **gone, stage=gone)
    return stage


def announce(stage, name="pretrain", key=None, params=None):
    params = params or {"lr": 0.001}
    facts = {"inputs": {}, "commit": "c0ffee", "code_changed": False, "machine": MACHINE}
    stage.write("start", key=key, stage=name, params=params, all_params=params, **facts)
    return stage


def runs(name):
    client, experiment = mlflow_runs.connect()
    found = client.search_runs([experiment], order_by=["start_time"])
    return [run for run in found if run.info.run_name == name]


def curve(run, key="loss"):
    points = mlflow_runs.connect()[0].get_metric_history(run.info.run_id, key)
    return sorted((point.step, point.value) for point in points)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, **options):
    """Run a server until the block ends. Yields its processes."""
    env = environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", **options.pop("env", {}))
    server = subprocess.Popen(command, env=env, start_new_session=True, **options)

    def answers():
        assert server.poll() is None
        with suppress(requests.RequestException):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok

    family = []
    try:
        wait_for(answers)
        family = [psutil.Process(server.pid), *psutil.Process(server.pid).children(True)]
        yield family
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
        wait_for(lambda: not any(alive(process.pid) for process in family))


def mlflow_server(database, port):
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    return serving([*command, "--workers=1", f"--backend-store-uri=sqlite:///{database}"], port)


class _Forward(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as far:
            other = {self.request: far, far: self.request}
            while not self.server.closed.is_set():
                for end in select.select(other, [], [], 0.05)[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    other[end].sendall(data)


class _Relay(ThreadingTCPServer):
    allow_reuse_address = True


@contextmanager
def relay(port, target):
    """Forward `port` to `target` until the block ends: an outage without a server's slow start."""
    with _Relay(("127.0.0.1", port), _Forward) as server:
        server.target, server.closed = ("127.0.0.1", target), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield
        finally:
            server.shutdown()
            server.closed.set()


class ScriptedStage(subprocess.Popen):
    def __init__(self, key, *prefix, **env):
        command = [*prefix, sys.executable, "-m", "tests.tracking.scripted_stage", key]
        search = [str(ROOT / "pipeline"), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = environment(PYTHONPATH=os.pathsep.join(search), **env)
        super().__init__(command, env=env, text=True, **pipes)

    def do(self, *words):
        for word in words:
            print(word, file=self.stdin, flush=True)
            assert self.stdout.readline() == f"{word}\n", self.stderr.read()


def helpers():
    """The uploaders and SwanLab feeds of the working folder."""
    found = psutil.process_iter(["cwd", "cmdline"])
    ours = (process for process in found if process.info["cwd"] == str(paths.root()))
    return [each for each in ours if "-m reprolm.tracking." in " ".join(each.info["cmdline"] or [])]
