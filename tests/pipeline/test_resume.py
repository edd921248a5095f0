"""Killing `dvc repro`, and running it again."""

import os
import signal

import psutil
import pytest
from transformers import AutoModelForCausalLM

from reprolm.core import files, params
from tests.driver import wait_for

pytestmark = pytest.mark.slow
# Three epochs, so that the second kill lands in a later one.
LONGER = (
    "pretrain.steps=240",
    "pretrain.checkpoint_every=7",
    "pretrain.keep_last=1",
    "pretrain.val_every=100",
    "pretrain.keep_every=100",
)
WEIGHTS = "models/pretrain/model.safetensors"


def newest_step(workspace):
    runs = workspace.path.glob(".reprolm/pretrain/*/run-*/run.json")
    unfinished = (path.parent for path in runs if not files.read_json(path)["finished"])
    return max((int(p.name[5:]) for run in unfinished for p in run.glob("step-*")), default=0)


def interrupt(workspace, step, how):
    """Signal `dvc repro` and its stage once a checkpoint has reached `step`."""
    process = workspace.start("dvc", "repro", "pretrain")
    wait_for(lambda: newest_step(workspace) >= step or process.poll() is not None, 300)
    assert process.poll() is None, process.communicate()[0]
    family = psutil.Process(process.pid).children(recursive=True)
    stage = [child for child in family if "stages/pretrain.py" in child.cmdline()]
    if how == signal.SIGKILL:
        os.killpg(process.pid, how)
    else:
        process.send_signal(how)
    output = process.communicate()[0]
    psutil.wait_procs(stage, 1)
    return output


@pytest.fixture(scope="module")
def unbroken(smoke, tmp_path_factory):
    workspace = smoke.copy(tmp_path_factory.mktemp("unbroken") / "a copy")
    workspace.use(*LONGER)
    workspace.repro("pretrain")
    return workspace


def test_killed_run_resumes_to_the_same_bytes_as_one_mlflow_run(workspace, unbroken):
    workspace.use(*LONGER)
    interrupt(workspace, 14, signal.SIGKILL)
    assert workspace.mlflow()[1][-1].info.status == "KILLED"
    output = interrupt(workspace, 110, signal.SIGTERM)
    assert "resuming from step" in output
    assert f"saved step {newest_step(workspace)} and stopped" in output
    assert "unfinished, lr 0.003, 240 steps" in workspace.run("reprolm", "checkpoints")
    workspace.repro("pretrain")

    for path in (WEIGHTS, "metrics/plots/pretrain.csv", "metrics/plots/pretrain_val.csv"):
        assert files.sha256(workspace.path / path) == files.sha256(unbroken.path / path), path
    client, runs = workspace.mlflow()
    (run,) = [
        r
        for r in runs
        if r.info.run_name == "pretrain" and r.data.params["pretrain.steps"] == "240"
    ]
    assert run.info.status == "FINISHED"
    steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, "loss"))
    assert steps == list(range(2, 241, 2))


def test_branch_with_the_same_settings_is_the_same_run_and_a_skip_is_not(unbroken, tmp_path):
    workspace = unbroken.copy(tmp_path / "branch")
    (kept,) = workspace.path.glob(".reprolm/pretrain/*/run-1/step-000200")
    workspace.use(f"pretrain.branch_from={kept.relative_to(workspace.path)}")
    assert "branching from step 200" in workspace.run("dvc", "repro", "pretrain")
    assert files.sha256(workspace.path / WEIGHTS) == files.sha256(unbroken.path / WEIGHTS)

    workspace.use("pretrain.skip_steps=5", "pretrain.steps=210")
    workspace.repro("pretrain")
    (last,) = workspace.path.glob(".reprolm/pretrain/*/run-1/step-000210")
    assert files.read_json(last / "checkpoint.json")["sample"] == 215 * 8

    files.remove(kept)  # A branch with checkpoints of its own no longer needs its parent.
    workspace.use("pretrain.val_tokens=1")  # So that it loads one.
    assert "from step 210" in workspace.run("dvc", "repro", "-f", "-s", "resolve", "pretrain")

    length = params.read_yaml(workspace.path / "params.yaml")["model"]["length"]
    assert workspace.metrics("pretrain")["tokens"] == 210 * 8 * length
    tokens = (210 * 8 + 3 * 16) * length
    workspace.use(f"pretrain.branch_from={last.relative_to(workspace.path)}", "pretrain.batch=16")
    workspace.use("pretrain.steps=null", f"pretrain.tokens={tokens}")
    workspace.repro("pretrain")
    assert [workspace.metrics("pretrain")[key] for key in ("steps", "tokens")] == [213, tokens]

    workspace.use("model.width=64")
    assert "another model.width (32, now 64)" in workspace.run("dvc", "repro", "pretrain", ok=False)


def test_checkpoints_can_be_exported_and_pruned(unbroken, tmp_path):
    workspace = unbroken.copy(tmp_path / "kept")
    export = ("reprolm", "checkpoints", "export", "snapshots/my model")
    assert "has several runs" in workspace.run(*export, ok=False)
    workspace.run(*export, "--from", next(workspace.path.glob(".reprolm/*/*/*/step-000240")))
    snapshot = workspace.path / "snapshots/my model"
    assert files.sha256(snapshot / "model.safetensors") == files.sha256(workspace.path / WEIGHTS)
    assert AutoModelForCausalLM.from_pretrained(snapshot).config.hidden_size == 32

    def steps():
        return sorted(int(p.name[5:]) for p in workspace.path.glob(".reprolm/pretrain/*/*/step-*"))

    assert "would delete" in workspace.run("reprolm", "checkpoints", "prune", "--dry-run")
    assert steps() == [10, 20, 100, 200, 240]
    workspace.run("reprolm", "checkpoints", "prune")
    assert steps() == [20, 100, 200, 240]


def test_two_deepspeed_ranks_train_the_same_model_as_one_process(smoke, workspace):
    workspace.use("parallel.engine=deepspeed", "parallel.ranks=2", "parallel.zero=2")
    output = workspace.run("dvc", "repro", "export", REPROLM_SCRATCH="new scratch")
    assert "2 x " in output and "finished before" not in output
    exact = files.read_json(workspace.path / "models/sft/probe.json")["exact"]
    for stage in ("pretrain", "sft"):
        expected = pytest.approx(smoke.metrics(stage)["val_loss"], rel=1e-4 if exact else 1e-2)
        assert workspace.metrics(stage)["val_loss"] == expected


def test_new_layout_does_not_train_a_finished_run_again(smoke, workspace):
    workspace.use("pretrain.micro_batch=2")
    output = workspace.stage("pretrain")
    assert "finished before, under another micro_batch" in output and "resuming" not in output
    assert workspace.metrics("pretrain") == smoke.metrics("pretrain")
    workspace.use("pretrain.val_tokens=1")
    workspace.stage("pretrain")
    assert workspace.metrics("pretrain")["val_loss"] != smoke.metrics("pretrain")["val_loss"]
    assert files.sha256(workspace.path / WEIGHTS) == files.sha256(smoke.path / WEIGHTS)


def test_tokenizer_other_than_the_starting_models_is_refused(workspace):
    workspace.run("cp", "-r", "models/pretrain", "base")
    workspace.use("tokenizer.vocab_size=900")
    workspace.stage("tokenizer")
    workspace.use("model.init_from=base", "pretrain.steps=0")
    workspace.stage("resolve")
    assert "other ids than model.init_from" in workspace.stage("pretrain", ok=False)


def test_without_a_compiler_training_warns_and_goes_on(smoke, workspace):
    workspace.use("pretrain.compile=default")
    assert "no C++ compiler found" in workspace.stage(
        "pretrain", CXX="no-such-compiler", REPROLM_SCRATCH="new scratch"
    )
    assert files.sha256(workspace.path / WEIGHTS) == files.sha256(smoke.path / WEIGHTS)


def test_lora_with_a_frozen_head_is_refused_on_a_base_model(workspace):
    workspace.use("sft.lora_rank=4", "sft.lora_embeddings=false")
    assert "Set sft.lora_embeddings=true" in workspace.stage("sft", ok=False)
