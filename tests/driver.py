"""A real workspace, driven as a user drives it."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from reprolm.core import files, params
from tests.warm import client as fork_server

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
# A command that is given any other variable starts new interpreters, as an import may read it.
FORKABLE = {"HF_HUB_OFFLINE", "MLFLOW_TRACKING_URI", "REPROLM_SCRATCH"}


def environment(**changes):
    inherited = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return {**inherited, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **changes}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


class Workspace:
    """`run` forks stages and commands from a server that has done the imports, unless `cold`."""

    def __init__(self, path, cold=False):
        self.path, self.cold = path, cold

    @classmethod
    def create(cls, path, *use, cold=False):
        command = [sys.executable, "-m", "reprolm.cli.main", "init", str(path)]
        code = environment(PYTHONPATH=str(ROOT / "pipeline"))
        subprocess.run(command, env=code, check=True, capture_output=True)
        workspace = cls(path, cold)
        workspace.use(*use)
        return workspace

    def copy(self, path):
        """Hard links among the files stay links, so outputs still share the cache's."""
        self.settle()
        subprocess.run(["cp", "-a", self.path, path], check=True)
        return Workspace(path)

    def start(self, *command, **env):
        """Its stages are never forks, so they can be signalled and inspected."""
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        return subprocess.Popen(
            command,
            cwd=self.path,
            env=environment(**env),
            text=True,
            start_new_session=True,
            **pipes,
        )

    def run(self, *command, ok=True, **env):
        """The command's output. With ok=False it must fail, in words and with no traceback."""
        forkable = command[0] in ("dvc", "reprolm", "sh") and env.keys() <= FORKABLE
        if forkable and not (self.cold or fork_server.HAS_GPU):
            env |= fork_server.variables(environment(**env))
        process = self.start(*command, **env)
        output = process.communicate()[0]
        assert (process.returncode == 0) == ok, output
        assert "Traceback" not in output, output
        return output

    def use(self, *words):
        return self.run("reprolm", "use", *words)

    def stage(self, name, *arguments, **options):
        """Run one stage's script by hand."""
        return self.run("sh", "pipeline/python.sh", f"stages/{name}.py", *arguments, **options)

    def repro(self, *arguments, **env):
        """The stages that ran."""
        return stages_run(self.run("dvc", "repro", *arguments, **env))

    def stale(self):
        """The stages whose own deps or params changed, after resolve has had its say."""
        self.stage("resolve")
        return set(json.loads(self.run("dvc", "status", "--json"))) - {"resolve"}

    def commit(self):
        self.run("git", "add", "-A")
        self.run("git", "commit", "-qm", "Run")

    def metrics(self, stage):
        return files.read_json(self.path / f"metrics/{stage}.json")

    def lock(self, stage):
        return params.read_yaml(self.path / "dvc.lock")["stages"][stage]

    def checksums(self, *folders):
        found = (path for folder in folders for path in (self.path / folder).rglob("*"))
        return {str(p.relative_to(self.path)): files.sha256(p) for p in found if p.is_file()}

    def settle(self):
        """Wait until the uploaders have delivered everything to MLflow."""
        wait_for(lambda: not list(self.path.glob(".reprolm/journals/*/*.jsonl")))

    def mlflow(self):
        """A client of the workspace's store, and its runs, oldest first."""
        from mlflow import MlflowClient

        self.settle()
        client = MlflowClient(f"sqlite:///{self.path}/.reprolm/mlflow.db")
        experiment = client.get_experiment_by_name("reprolm").experiment_id
        return client, client.search_runs([experiment], order_by=["start_time"])


def stages_run(output):
    return re.findall(r"Running stage '(.+)'", output)
