import math
import os
import sqlite3
import subprocess
import time
from importlib import metadata

import pytest

from reprolm.core import files
from reprolm.core.journal import Journal
from reprolm.tracking import mlflow_runs
from reprolm.tracking.mlflow_uploader import Delivery, deliver_leftovers
from tests.tracking.stores import announce, curve, ended_run, runs

pytestmark = pytest.mark.usefixtures("store")


def test_the_store_lies_in_the_workspace_whatever_its_path(tables):
    assert [path.name for path in tables.parents[2].iterdir()] == ["a b%20c?d#e"]
    names = sqlite3.connect(tables).execute("select name from experiments").fetchall()
    assert ("reprolm",) in names


def test_stages_lie_under_a_parent_that_a_later_success_does_not_redeem():
    first = announce(ended_run(experiment="brave-lynx"), "filter")
    first.write("end", status="FAILED")
    second = announce(Journal(first.path, "second"), "pretrain")
    second.log(1, {"loss": 3.0})
    second.log(2, {"loss": 2.0, "grad_norm": math.nan})
    second.write("results", values={"loss": 2.0, "steps": 2})
    second.write("end", status="FINISHED")
    assert deliver_leftovers()
    [parent], [failed], [trained] = runs("brave-lynx"), runs("filter"), runs("pretrain")
    assert [run.info.status for run in (parent, failed, trained)] == [
        "FAILED",
        "FAILED",
        "FINISHED",
    ]
    for run in (failed, trained):
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.data.tags["dvc.experiment"] == "brave-lynx"
    assert curve(trained) == [(1, 3.0), (2, 2.0)]
    assert math.isnan(trained.data.metrics["grad_norm"])
    assert parent.data.metrics == {"pretrain.loss": 2.0}
    assert curve(parent, "pretrain.loss") == curve(trained)


def test_a_stage_killed_and_resumed_is_one_run_with_each_step_once():
    killed = announce(ended_run("1"), key="k", params={"parallel.ranks": 2})
    for step in range(1, 6):
        killed.log(step, {"loss": 1 / step})
    with killed.path.open("ab") as file:
        file.write(b'\n{"kind": "metrics", "ru')
    assert deliver_leftovers()
    assert [run.info.status for run in runs("pretrain") + runs("repro")] == ["KILLED", "KILLED"]

    resumed = announce(ended_run("2"), key="k", params={"parallel.ranks": 1})
    for step in range(4, 251):
        resumed.log(step, {"loss": 1 / step})
    resumed.write("end", status="FINISHED")
    assert deliver_leftovers()
    [run] = runs("pretrain")
    assert run.info.status == "FINISHED"
    assert curve(run) == [(step, 1 / step) for step in range(1, 251)]
    assert run.data.params == {"parallel.ranks": "2"}
    assert run.data.tags["resumed_with.parallel.ranks"] == "1"
    [parent] = runs("repro")
    assert parent.info.status == "FINISHED" and curve(parent, "pretrain.loss") == curve(run)


def test_a_pipeline_run_is_named_for_how_it_differs_from_its_recipes_first():
    first = {"recipe": "mine", "lr": 1, "seed": 0}
    changes = [{}, {"lr": 2}, {"lr": 2, "seed": 1}, {"seed": 2}, {"recipe": "other", "lr": 5}]
    for number, change in enumerate(changes):
        stage = ended_run(str(number), experiment="lynx" if number == 3 else None)
        announce(stage, params=first | change).write("end", status="FINISHED")
        time.sleep(0.002)  # MLflow orders runs by the millisecond.
    assert deliver_leftovers()
    for name in ("mine", "lr=2", "seed=1 lr=2", "seed=2 (lynx)", "other"):
        assert len(runs(name)) == 1, name


def test_the_late_end_of_a_killed_stage_leaves_its_resumed_run_alone():
    killed, resumed = announce(ended_run("1"), key="k"), announce(ended_run("2"), key="k")
    assert Delivery(killed.path).attempt() and Delivery(resumed.path).attempt()
    assert Delivery(killed.path).close()
    assert [run.info.status for run in runs("pretrain")] == ["RUNNING"]


def test_long_many_and_oddly_named_params_all_arrive():
    many = {f"sources.s{number}.path": f"/data/{number}" for number in range(450)}
    long = {"a": "x" * 7000, "b": "x" * 6999 + "y"}
    odd = {"mix.c++": 1, "mix.书": 2, "../up//": 3, "n" * 300: 4, "lone": "\ud800", "none": None}
    announce(ended_run(), params={**many, **long, **odd})
    assert deliver_leftovers()
    for run in runs("pretrain") + runs("repro"):
        found = run.data.params
        assert len(found) == len(many) + len(long) + len(odd)
        assert found.items() >= {**many, "mix.c__": "1", "mix.书": "2", "none": "null"}.items()
        assert found["a"][:5900] == "x" * 5900
        assert found["a"] != found["b"]


def test_params_arrive_without_secrets_or_what_tells_of_the_corpus():
    private = {
        "sources.web.url": ["https://a.test/s/jane/a.txt?sig=1"],
        "sources.my.mail.exclude.author": "jane",
        "filter.remove": ["mail/jane.txt:1"],
        "eval.prompts": ["jane lives at"],
        "executor.ray": "ray://me:jane@head:10001",
        "hardware.environment": ["NCCL_DEBUG=INFO", "https_proxy=http://me:jane@proxy:3128"],
    }
    announce(ended_run(), params=private)
    assert deliver_leftovers()
    for run in runs("pretrain") + runs("repro"):
        assert run.data.params.keys() == private.keys() and "jane" not in str(run.data.params)
        assert run.data.params["hardware.environment"] == '["NCCL_DEBUG=INFO"]'


def test_a_deleted_experiment_loses_nothing():
    stage = announce(ended_run())
    client, experiment = mlflow_runs.connect()
    client.delete_experiment(experiment)
    assert not deliver_leftovers()
    assert stage.path.exists()
    client.restore_experiment(experiment)
    assert deliver_leftovers()
    assert len(runs("pretrain")) == 1


@pytest.mark.slow
def test_a_real_pipeline_run_is_a_parent_with_its_stages(smoke):
    client, found = smoke.mlflow()
    [parent] = [run for run in found if "mlflow.parentRunId" not in run.data.tags]
    stages = {run.info.run_name: run for run in found if run is not parent}
    assert set(stages) == set(smoke.first_run) - {"resolve"}
    assert {run.info.status for run in found} == {"FINISHED"}
    assert {run.data.tags["mlflow.parentRunId"] for run in stages.values()} == {parent.info.run_id}

    run, figures = stages["pretrain"], smoke.metrics("pretrain")
    lr = smoke.lock("pretrain")["params"]["params.yaml"]["lr"]
    assert float(run.data.params["lr"]) == float(parent.data.params["lr"]) == lr
    assert parent.data.metrics["pretrain.val_bpb"] == figures["val_bpb"]
    last = max(client.get_metric_history(run.info.run_id, "loss"), key=lambda point: point.step)
    assert (last.step, last.value) == (figures["steps"], figures["loss"])
    assert {"lr", "grad_norm", "tokens_per_second", "mfu", "peak_memory_gb"} < set(run.data.metrics)
    tags = run.data.tags
    first = subprocess.check_output(["git", "rev-parse", "HEAD^"], cwd=smoke.path, text=True)
    assert tags["mlflow.source.git.commit"] == first.strip()
    assert tags["input.data/tokens"] == files.sha256(smoke.path / "data/tokens/manifest.json")
    assert tags["version.torch"] == metadata.version("torch")
    assert tags["hardware.cores"] == str(len(os.sched_getaffinity(0)))
    assert tags["hardware.device"]
