"""Experiments, queues and remotes, through real DVC."""

import csv
import io
import json

import psutil
import pytest
from transformers import AutoTokenizer

from tests.driver import Workspace, stages_run, wait_for

pytestmark = pytest.mark.slow
AFTER_PRETRAIN = ["sft", "align", "rl", "eval", "export", "report"]
DATA = ("data/raw", "data/clean", "data/dropped", "data/tokens", "data/chat")


def write_corpus(folder, smoke):
    import pyarrow.parquet as pq

    folder.mkdir()
    texts = pq.read_table(smoke.path / "data/clean/train")["text"].to_pylist()
    (folder / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def queue_workers(workspace):
    everything = (process.info for process in psutil.process_iter(["cmdline", "cwd"]))
    here = (info for info in everything if (info["cwd"] or "").startswith(str(workspace.path)))
    return [info for info in here if "queue-worker" in (info["cmdline"] or ())]


def test_new_learning_rate_reruns_training_and_no_data_stage(workspace):
    workspace.use("sft.warmup=2")  # An edit of params.yaml, which must survive.
    output = workspace.run("dvc", "exp", "run", "-S", "lr=2e-4", "-n", "slower")
    assert stages_run(output) == ["resolve", "pretrain", *AFTER_PRETRAIN]
    assert "it has another lr (0.003, now 0.0002)" in output
    assert workspace.lock("pretrain")["params"]["params.yaml"]["lr"] == 2e-4
    assert workspace.lock("sft")["params"]["params.yaml"]["sft.warmup"] == 2
    client, runs = workspace.mlflow()
    run = [run for run in runs if run.info.run_name == "pretrain"][-1]
    assert (run.data.params["lr"], run.data.tags["dvc.experiment"]) == ("0.0002", "slower")
    rates = client.get_metric_history(run.info.run_id, "lr")
    assert max(point.value for point in rates) == pytest.approx(2e-4)
    assert workspace.repro() == ["resolve"]


def test_new_chat_and_preference_data_do_not_rerun_pretrain(workspace):
    chats = (workspace.path / "pipeline/conf/demo_chat.jsonl").read_text().splitlines(True)
    (workspace.path / "my chats.jsonl").write_text("".join(chats[:120]))
    workspace.use(
        *("sources.mine.path=my chats.jsonl", "sft.sources=[mine]", "sft.lora_rank=4"),
        *("sources.pairs.path=pipeline/conf/demo_pairs.jsonl", "align.sources=[pairs]"),
        *("align.lr=1e-3", "align.batch=4", "align.epochs=4", "align.val_share=0.3"),
        *("align.compile=none", "align.log_every=1", "align.keep_best=false"),
        *("sft.system='Be \"brief\" %}, 好'", "export.formats=[hf,adapter]", "align.lora_rank=2"),
    )
    ran = set(workspace.repro())
    assert ran == {
        "resolve",
        "download_sft@mine",
        "download_align@pairs",
        "tokenizer",
        "chat",
        "pairs",
        "prompts",
        *AFTER_PRETRAIN,
    }
    with (workspace.path / "metrics/plots/align.csv").open() as file:
        assert float(next(csv.DictReader(file))["loss"]) == pytest.approx(0.693147, abs=1e-3)
    figures = workspace.metrics("align")
    assert figures["val_margin"] > 0 and figures["val_accuracy"] > 0.5
    exported, aligned = (
        workspace.path / f"models/{n}/model.safetensors" for n in ("export/hf", "align")
    )
    assert exported.read_bytes() == aligned.read_bytes()

    opening = '<|im_start|>system\nBe "brief" %}, 好<|im_end|>'
    assert opening in (workspace.path / "data/chat/sft/examples.txt").read_text()
    tokenizer = AutoTokenizer.from_pretrained(workspace.path / "models/export/adapter")
    for role in ("user", "system"):
        text = tokenizer.apply_chat_template([{"role": role, "content": "a"}], tokenize=False)
        assert text.startswith(opening) == (role == "user")
    told = [workspace.run("reprolm", "summary")]
    told += [
        (workspace.path / n).read_text()
        for n in ("metrics/report.html", "models/export/hf/README.md")
    ]
    for text in told:
        assert "DPO, beta 0.1, LoRA of rank 2" in text and "AdamW at 0.001" in text
        assert f"margin {figures['val_margin']:.3g}, accuracy {figures['val_accuracy']:.1%}" in text


def test_queued_sweep_on_an_ignored_corpus_and_applying_its_winner(smoke, tmp_path):
    workspace = Workspace.create(
        tmp_path / "a sweep",
        "smoke",
        "sft.sources=[]",
        "sources.mine.path=my text",
        "corpus=[mine]",
    )
    write_corpus(workspace.path / "my text", smoke)
    with (workspace.path / ".gitignore").open("a") as file:
        file.write("/my text/\n")
    workspace.repro("tokenize", "chat", "pairs", "prompts")
    workspace.commit()
    cached = set(workspace.path.glob(".dvc/cache/files/*/*/*"))

    workspace.run("dvc", "exp", "run", "--queue", "-S", "lr=1e-3,3e-3")
    workspace.run("dvc", "queue", "start", "-j", "2")
    # Not `dvc queue status`, whose messages a busy worker may miss, or read half written.
    finished = ("git", "for-each-ref", "refs/exps/??/*/*")
    wait_for(lambda: len(workspace.run(*finished).splitlines()) == 2, 600)
    wait_for(lambda: not queue_workers(workspace))

    table = csv.DictReader(io.StringIO(workspace.run("dvc", "exp", "show", "--csv")))
    rows = {float(row["lr"]): row for row in table if row["Experiment"]}
    assert sorted(rows) == [1e-3, 3e-3]
    _, runs = workspace.mlflow()
    tracked = {r.data.tags["dvc.experiment"]: r for r in runs if r.info.run_name == "pretrain"}
    assert {name: float(run.data.params["lr"]) for name, run in tracked.items()} == {
        row["Experiment"]: lr for lr, row in rows.items()
    }
    assert sum(run.info.run_name in ("download@mine", "filter", "tokenize") for run in runs) == 3
    added = set(workspace.path.glob(".dvc/cache/files/*/*/*")) - cached
    assert added and not any(path.read_bytes().startswith(b"PAR1") for path in added)

    loss = "val_loss"
    winner = min(rows.values(), key=lambda row: float(row[loss]))
    workspace.run("dvc", "exp", "apply", winner["Experiment"])
    assert workspace.repro() == ["resolve"]
    assert workspace.metrics("pretrain")["val_loss"] == pytest.approx(float(winner[loss]))


def test_pulled_clone_has_only_resolve_to_run(workspace, tmp_path):
    workspace.run("dvc", "remote", "add", "-d", "shelf", str(tmp_path / "a remote"))
    workspace.commit()
    workspace.run("dvc", "push")
    workspace.run("git", "clone", "-q", ".", str(tmp_path / "a clone"))
    clone = Workspace(tmp_path / "a clone")
    clone.run("dvc", "pull")
    assert clone.repro() == ["resolve"]
    assert clone.checksums("models") == workspace.checksums("models")
    clone.stage("report")  # With no checkpoint, journal or MLflow run to draw on.
    assert clone.checksums("metrics") == workspace.checksums("metrics")
