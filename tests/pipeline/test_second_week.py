"""Continuing a model, comparing it with its parent, and handing it to a colleague."""

import csv
import json
import math

import pyarrow.parquet as pq
import pytest
import torch
from huggingface_hub import ModelCard
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer

from reprolm.core import dvc_files, files, params
from reprolm.train.loop.runs import Run
from tests.data.tokenize import corpora
from tests.driver import Workspace
from tests.evaluate.small import questions, write_rows
from tests.export import llama_cpp
from tests.export.test_gguf import largest_gap
from tests.tracking.stores import free_port, serving

pytestmark = pytest.mark.slow
CONTEXT, STABLE, STEPS, MORE = 32, 80, 200, 300


@pytest.fixture(scope="module")
def continued(tmp_path_factory):
    """A model that went on at twice its context, with a new source and without its first one."""
    path = tmp_path_factory.mktemp("continued") / "my models"
    sizes = f"model.length={CONTEXT}", "pretrain.batch=32", f"pretrain.steps={STEPS}"
    workspace = Workspace.create(path, "default", "--shrink", "sft.sources=[]", *sizes)
    for name, speeches in ("old", slice(0, 60, 2)), ("new", slice(1, 60, 2)):
        write_rows(path / f"{name}.jsonl", ({"text": t} for t in corpora.speeches(60)[speeches]))
    workspace.use("sources.old={path:old.jsonl,license:CC-BY-NC-4.0}", "corpus=[old]", sizes[-1])
    workspace.use("filter.val_share=0.15", "budgets=null")
    workspace.repro("pretrain")
    workspace.run("reprolm", "checkpoints", "export", "snapshots/parent")
    workspace.parents = workspace.checksums("models/tokenizer")

    workspace.use("pretrain.branch_from=last", f"pretrain.steps={STABLE}")
    assert "make it longer" in workspace.run("dvc", "repro", ok=False)
    assert (path / "models/pretrain/model.safetensors").exists()
    write_rows(path / "piqa.jsonl", questions())
    workspace.use(
        *("sources.new={path:new.jsonl,license:MIT}", "corpus=[new]", f"pretrain.steps={MORE}"),
        *(f"model.length={2 * CONTEXT}", "model.rope_scaling=yarn", "pretrain.batch=16"),
        *("export.formats=[hf,gguf]", "export.gguf_types=[f16]", "export.languages=[en]"),
        *(
            "eval.tasks=[piqa]",
            "eval.task_data.piqa=piqa.jsonl",
            "eval.baselines=[snapshots/parent]",
        ),
    )
    workspace.repro()
    workspace.commit()
    return workspace


def own_run(workspace):
    found = map(Run, workspace.path.glob(".reprolm/pretrain/*/run-1"))
    return next(run for run in found if run.made(workspace.path / "models/pretrain"))


def held_out(workspace):
    texts = pq.read_table(workspace.path / "data/clean/val")["text"].to_pylist()
    return texts, AutoTokenizer.from_pretrained(workspace.path / "models/tokenizer")


def test_the_branch_keeps_its_tokenizer_joins_its_curve_and_stays_pinned(continued):
    assert continued.checksums("models/tokenizer") == continued.parents
    with (continued.path / "metrics/plots/pretrain.csv").open() as file:
        assert [int(row["step"]) for row in csv.DictReader(file)] == list(range(10, MORE + 1, 10))
    assert files.read_json(continued.path / "data/specs/branch.json")["facts"]["step"] == STABLE
    assert continued.repro() == ["resolve"]
    listed = continued.run("reprolm", "checkpoints")
    assert listed.count("<- models/pretrain") == 1 and "model.rope_scaling=yarn" in listed
    assert f"val_loss {continued.metrics('pretrain')['val_loss']:.4f}  <-" in listed


def test_the_card_has_the_lineage_with_its_licences(continued):
    card = ModelCard.load(continued.path / "models/export/hf/README.md")
    assert (
        f"| pretrain | 1 to {STABLE} | {CONTEXT} | 81.9K tokens of old (CC-BY-NC-4.0) |"
        in card.text
    )
    assert "An earlier run read old, whose licence is non-commercial" in card.text
    assert "unknown here" not in card.text and card.data.language == ["en"]


def test_twice_the_context_lowers_the_loss_on_the_later_half(continued):
    texts, tokenizer = held_out(continued)
    ids = torch.tensor([token for text in texts for token in tokenizer.encode(text)])
    rows = ids.unfold(0, 2 * CONTEXT + 1, 2 * CONTEXT)[:200]

    def halves(folder):
        with torch.no_grad():
            logits = AutoModelForCausalLM.from_pretrained(continued.path / folder)(
                rows[:, :-1]
            ).logits
        return (
            cross_entropy(logits.mT, rows[:, 1:], reduction="none")
            .view(-1, 2, CONTEXT)
            .mean((0, 2))
        )

    parent, child = halves("snapshots/parent"), halves("models/export/hf")
    print(f"By half of the context, the parent has {parent} and the child {child}.")
    # The further steps lower both halves. The context must lower the later one by more.
    assert child[1] < parent[1] and child[1] - child[0] < parent[1] - parent[0] - 0.05


@llama_cpp.needed
def test_llama_cpp_agrees_with_it_past_the_first_context(continued, tmp_path):
    texts, tokenizer = held_out(continued)
    model = AutoModelForCausalLM.from_pretrained(continued.path / "models/export/hf")
    files.link_or_copy(continued.path / "models/export/gguf/model-f16.gguf", tmp_path / "a.gguf")
    with llama_cpp.serve(tmp_path / "a.gguf") as server:
        for text in texts:
            assert largest_gap(server, model, tokenizer.encode(text)[: 2 * CONTEXT - 2]) < 0.02


def test_eval_scores_a_run_a_folder_and_a_commit_on_the_same_examples(continued, tmp_path):
    run, out = own_run(continued), tmp_path / "scores"
    names = "snapshots/parent", run.folder, "pretrain", "main"
    output = continued.run("reprolm", "eval", *names, "--out", out)
    table = files.read_json(out / "scores.json")
    bits, last = table["bits per byte"], f"pretrain {run.folder.parent.name[:6]} step {MORE}"
    assert bits[last] == bits["pretrain"] == bits["main"] and last in output
    assert bits["pretrain"]["difference"] + bits["pretrain"]["interval"] < 0
    staged = continued.metrics("eval")
    for name in ("pretrain", "snapshots/parent"):
        assert table["piqa acc"][name]["value"] == staged[name]["tasks"]["piqa"]["acc"]
    assert table["piqa acc"]["pretrain"]["interval"] is not None
    assert "<svg" in (out / "steps.svg").read_text()

    examples = [json.loads(line) for line in (out / "1-snapshots-parent.jsonl").open()]
    assert sum(each["task"] == "piqa" and "output" in each for each in examples) == 12
    texts, tokenizer = held_out(continued)
    model = AutoModelForCausalLM.from_pretrained(continued.path / "snapshots/parent")
    ids = torch.tensor([tokenizer.eos_token_id, *tokenizer.encode(texts[0][:32768])])
    windows = zip(ids[:-1].split(CONTEXT), ids[1:].split(CONTEXT), strict=True)
    nats = sum(
        cross_entropy(model(x[None]).logits[0], y, reduction="sum").item() for x, y in windows
    )
    assert examples[0]["bits"] == pytest.approx(nats / math.log(2), rel=1e-5)


def test_a_colleague_gets_the_baseline_the_curves_and_a_checkpoint_to_go_on_from(
    continued, tmp_path
):
    ours, theirs = continued.copy(tmp_path / "ours"), Workspace(tmp_path / "theirs")
    ours.run("dvc", "remote", "add", "-d", "shelf", str(tmp_path / "a remote"))
    ours.run("reprolm", "checkpoints", "share")
    ours.run("git", "add", "-f", "piqa.jsonl")
    ours.commit()
    ours.run("dvc", "push")
    ours.run("git", "clone", "-q", ".", str(theirs.path))
    theirs.run("dvc", "pull")

    with serving(["reprolm", "ui", f"--port={(port := free_port())}"], port, cwd=theirs.path):
        client, runs = theirs.mlflow()
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    curve = client.get_metric_history(parent.info.run_id, "pretrain.loss")
    assert max((p.step, p.value) for p in curve) == (MORE, ours.metrics("pretrain")["loss"])

    theirs.use("pretrain.branch_from=last", f"pretrain.steps={MORE // 2}")
    output = theirs.run("dvc", "repro", "eval", REPROLM_SCRATCH="a larger disk")
    assert "branching from step 120" in output and "'filter'" not in output.replace(
        "Stage 'filter'", ""
    )
    baseline = "snapshots/parent"
    assert theirs.metrics("eval")[baseline] == ours.metrics("eval")[baseline]


def test_freeing_the_disk_keeps_what_a_commit_an_experiment_or_a_branch_needs(continued, tmp_path):
    workspace = continued.copy(tmp_path / "a copy")
    made = {}
    for name, steps in ("kept", STABLE + 1), ("removed", STABLE + 2):
        words = "-n", name, "-S", f"pretrain.steps={steps}", "pretrain"
        workspace.run("dvc", "exp", "run", *words)
        made[name] = workspace.checksums("models/pretrain")
    assert "experiment kept" in workspace.run("reprolm", "checkpoints")
    locked = params.read_yaml(workspace.path / "dvc.lock")["stages"]
    assert locked.keys() - dvc_files.in_step(locked).keys() == {
        "sft",
        "align",
        "rl",
        "eval",
        "export",
        "report",
    }
    workspace.run("dvc", "exp", "remove", "removed")
    workspace.run("git", "reset", "-q", "--hard")
    workspace.run("dvc", "checkout", "--force")

    def stored():
        return set(workspace.checksums(".dvc/cache/files", ".reprolm/pretrain").values())

    before = stored()
    assert "--free frees" in workspace.run("reprolm", "disk") and stored() == before
    workspace.run("reprolm", "disk", "--free")
    weights = "models/pretrain/model.safetensors"
    assert made["removed"][weights] in before - stored()

    def steps():
        return sorted(int(p.name[5:]) for p in workspace.path.glob(".reprolm/pretrain/*/*/step-*"))

    assert steps() == [STABLE, STABLE + 2, 120, STEPS, MORE]
    workspace.run("reprolm", "disk", "--free", "--all")
    assert steps() == [STABLE, 120, MORE]
    assert workspace.stale() == set()
    workspace.run("dvc", "exp", "apply", "kept")
    assert workspace.checksums("models/pretrain") == made["kept"]
