"""Studies in a real workspace, as DVC experiments."""

import csv
import re
import shlex
import signal

import pytest

from tests.driver import wait_for

pytestmark = pytest.mark.slow


def study(workspace, *words, **options):
    """Its output, and its table by the first column."""
    output = workspace.run("reprolm", "study", *words, **options)
    page = workspace.path / re.search("Plots: (.*)", output)[1]
    assert "<svg" in page.read_text()
    with page.with_name("table.csv").open() as file:
        return output, {row[0]: row[1:] for row in csv.reader(file)}


def adopt(workspace, output):
    workspace.run(*shlex.split(output.splitlines()[-1]))


def state(workspace):
    asked = (["status", "--porcelain", "--branch"], ["diff", "HEAD"], ["stash", "list"])
    return [workspace.run("git", *words) for words in asked], workspace.checksums("models")


def test_a_stopped_sweep_goes_on_calls_noise_noise_and_repeats_no_run(workspace):
    workspace.use("pretrain.steps=21")
    before = state(workspace)
    words = "sweep", "pretrain.log_every=2,5", "--seeds", "2"
    process = workspace.start("reprolm", "study", *words)
    logs = workspace.path / ".reprolm/studies/logs"
    wait_for(lambda: len(list(logs.glob("*.log"))) == 2)
    process.send_signal(signal.SIGTERM)
    assert "FLOPs" in process.communicate()[0] and process.returncode == 130
    assert state(workspace) == before

    output, table = study(workspace, *words, "--jobs", "2")
    assert "4 runs, of which 3 are left" in output and "The differences are noise" in output
    assert table["pretrain.log_every=5"][2] == "within the noise" and "edge" not in output
    output, spread = study(workspace, "seeds", "--seeds", "2")
    assert "of which 0 are left" in output and float(spread["val_bpb"][1]) > 0
    assert spread["val_bpb"][0] == table["pretrain.log_every=2"][0]
    assert state(workspace) == before
    runs = [run.data.tags for run in workspace.mlflow()[1] if run.data.tags["dvc.experiment"]]
    assert {tags.get("dvc.stage") for tags in runs} == {None, "pretrain"}


def test_other_tokenizers_meet_on_one_text_and_a_diverged_run_is_a_row(workspace):
    words = "sweep", "tokenizer.vocab_size=400,1024", "pretrain.weight_decay=0.1,1e30", "--seeds=1"
    output, table = study(workspace, *words)
    assert table.pop("setting")[0] == "bits per byte on one text"
    assert [row[2] for row in table.values()] == ["best", "", "diverged", "diverged"]
    best = next(iter(table))
    own = float(table["tokenizer.vocab_size=1024 pretrain.weight_decay=0.1"][0])
    # Its run is the workspace's own, whose fine-tune is still in step and must not be scored.
    scored = workspace.run("reprolm", "eval", "pretrain")
    assert re.search(rf"^pretrain +{own:.4f}", scored, re.MULTILINE)
    assert "at the edge of the range" in output and output.endswith(f"reprolm use {best}\n")
    assert "of which 0 are left" in workspace.run("reprolm", "study", *words, "--dry-run")


def test_a_ladder_shares_its_starts_and_its_prediction_reaches_the_report(workspace):
    workspace.use("sft.sources=[]", "pretrain.batch=2", "pretrain.checkpoint_every=1000")
    refused = workspace.run("reprolm", "study", "ladder", "--depths=1,2", ok=False)
    assert "needs 3 sizes" in refused
    output, table = study(workspace, "ladder", "--depths=1,2,3", "--ratios=0.5,1", "--flops=3e11")
    log = workspace.path / f".reprolm/studies/logs/{table['depth 3, 1 tokens a parameter'][4]}.log"
    assert "branching from step" in log.read_text()
    adopt(workspace, output)
    workspace.repro()
    figures = workspace.metrics("pretrain")
    assert f"It should reach {figures['val_bpb_predicted']:.4f}" in output
    assert figures["val_bpb"] == pytest.approx(figures["val_bpb_predicted"], rel=0.1)
    report = (workspace.path / "metrics/report.html").read_text()
    assert f"where {figures['val_bpb_predicted']:.4f} was predicted" in report
    last = [run for run in workspace.mlflow()[1] if run.data.tags.get("reprolm.kind")][-1]
    assert last.data.metrics["pretrain.val_bpb_predicted"] == figures["val_bpb_predicted"]


def test_a_mix_favours_its_target_as_far_as_that_may_repeat(workspace):
    lines = (f"{n} plus {n % 7} makes {n + n % 7}. " * 3 for n in range(400))
    (workspace.path / "sums.txt").write_text("\n".join(lines))
    workspace.use("sources.sums={path:sums.txt,format:lines}", "corpus=[sotu-early,sums]")
    words = "--runs=5", "--ratio=1", "--targets=sums", "--max-epochs=1", "--jobs=2"
    output, table = study(workspace, "mix", *words)
    tokens, by_size, proposed, epochs = map(float, table["sums"])
    assert by_size < proposed == pytest.approx(tokens / (20 * 8 * 128), abs=0.001) and epochs == 1
    adopt(workspace, output)
    workspace.repro("pretrain")
    assert 0.95 < workspace.metrics("pretrain")["epochs"]["sums"] <= 1
