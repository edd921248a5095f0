"""Runs inside its own network and process namespaces: starts a Ray cluster and works on it.

It leaves `ray/`, `local/` and `report.json` in the current folder, for test_ray_cluster.py.
"""

import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

import reprolm
from reprolm.core import files, paths
from reprolm.core.errors import UserError
from reprolm.data.filter.corpus import filter_corpus
from reprolm.data.filter.first_pass import Judges
from reprolm.data.filter.rule_sets import SourceRules
from reprolm.data.filter.settings import FilterSettings
from reprolm.data.tokenize.shards import encode_corpus
from reprolm.runtime.executor import Executor
from reprolm.runtime.settings import ExecutorSettings

HEAD = "127.0.0.1:6379"


def start(*arguments):
    # The nodes do not get our PYTHONPATH, so only the executor can lead them to the library.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--node-ip-address=127.0.0.1"]
    command += ["--object-store-memory=100000000", *arguments]
    subprocess.run(command, env=environment, check=True, cwd="/")


def lose_the_first_node(function, marker, task, out):
    """Once in the whole run, the node goes down with a shard written and not yet handed in."""
    result = function(task, out)
    with suppress(FileExistsError):
        marker.touch(exist_ok=False)
        next(p for p in psutil.Process().parents() if p.name() == "raylet").kill()
        psutil.Process().kill()
    return result


def library(_, out):
    return reprolm.__file__


class Unlucky(Executor):
    def run(self, function, tasks, folder, *content):
        from tests.runtime import ray_trial  # By name, as workers have another __main__.

        if folder.name == "tokenize":
            function = partial(ray_trial.lose_the_first_node, function, Path("lost").absolute())
        return super().run(function, tasks, folder, *content)


def data_stages(out, executor):
    raw = sorted((paths.RAW / "corpus").absolute().glob("*/"))
    clean, settings = out / "clean", FilterSettings(val_share=0.2)
    own = {"own.py:keeps": "def keeps(text): return 'Gentlemen' not in text[:20]"}
    rules = {raw[1].name: SourceRules(["web", *own], own)}
    folders, work = (raw, [], clean, out / "dropped"), Path("work", out, "filter")
    filter_corpus(*folders, settings, executor, work, judges=Judges(rules))
    work, ready = Path("work", out, "tokens"), paths.RAW / "tokens"
    encode_corpus(clean, ready, Path("tokenizer"), out / "tokens", executor, work)


def message(address, function, task):
    try:
        Executor(ExecutorSettings(ray=address)).run(function, {"a": task}, Path("work", "faults"))
    except UserError as error:
        return str(error)


def main():
    from tests.runtime import ray_trial
    from tests.runtime.shard_functions import misbehave

    data_stages(Path("local"), Executor(ExecutorSettings(workers=2)))
    report = {"no_cluster": [message(address, misbehave, "work") for address in ("auto", HEAD)]}
    start("--head", "--num-cpus=0", "--include-dashboard=false")
    for _ in range(2):
        start(f"--address={HEAD}", "--num-cpus=1")

    executor = Unlucky(ExecutorSettings(ray="auto"))
    data_stages(Path("ray"), executor)
    report["library"] = executor.run(ray_trial.library, {"a": 0}, Path("work", "library"))["a"]
    report["refusal"] = message("auto", misbehave, "refuse")
    report["death"] = message("auto", misbehave, "die")
    import ray

    report["alive"] = sorted(node["Alive"] for node in ray.nodes())
    files.write_json(Path("report.json"), report)


if __name__ == "__main__":
    main()
