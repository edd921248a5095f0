"""`dvc repro` on the smoke recipe, in a path with a space."""

import json
import math

import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.model import transformers_loading
from tests.driver import ROOT
from tests.fixtures.make_v1_workspace import DATA


def test_first_run_goes_through_every_stage(smoke):
    stages = [
        "filter",
        "tokenizer",
        "tokenize",
        "chat",
        "pairs",
        "prompts",
        "pretrain",
        "sft",
        "align",
        "rl",
        "eval",
        "export",
        "report",
    ]
    downloads = ["download@sotu-early", "download_sft@demo-chat", "download_benchmarks", "starts"]
    assert sorted(smoke.first_run) == sorted(["resolve", *downloads, *stages])


def test_data_outputs_are_those_of_the_first_release(smoke):
    released = files.read_json(ROOT / "tests/fixtures/v1/smoke.json")
    # Chats are now split by their first turn.
    same = {name: sha for name, sha in released.items() if not name.startswith("data/chat/sft/")}
    assert smoke.checksums(*DATA).items() >= same.items()


def test_second_run_only_resolves_and_leaves_git_clean(workspace):
    assert workspace.repro() == ["resolve"]
    assert workspace.run("git", "status", "--porcelain") == ""


def test_training_lowers_the_loss(smoke):
    assert smoke.metrics("pretrain")["val_loss"] < math.log(1024) - 0.3
    scores = smoke.metrics("eval")
    assert scores["sft"]["chat_loss"] < scores["pretrain"]["chat_loss"]


def test_stock_model_agrees_with_the_trainer_on_held_out_data(smoke):
    scores = smoke.metrics("eval")
    for key in ("val_loss", "val_bpb"):
        assert scores["pretrain"][key] == pytest.approx(smoke.metrics("pretrain")[key], rel=1e-2)
    assert scores["sft"]["chat_loss"] == pytest.approx(smoke.metrics("sft")["val_loss"], rel=1e-2)


def test_bits_per_byte_is_over_the_real_bytes_of_the_held_out_text(smoke):
    texts = pq.read_table(smoke.path / "data/clean/val")["text"].to_pylist()
    tokenizer = AutoTokenizer.from_pretrained(smoke.path / "models/tokenizer")
    ids = [i for text in texts for i in [*tokenizer.encode(text), tokenizer.eos_token_id]]
    size = len("".join(texts).encode()) - len(tokenizer.decode(ids[:1]).encode())
    for scores in (smoke.metrics("pretrain"), smoke.metrics("eval")["unigram"]):
        bits = scores["val_loss"] * (len(ids) - 1) / math.log(2)
        assert scores["val_bpb"] == pytest.approx(bits / size, rel=1e-9)


def test_export_loads_with_stock_classes_and_is_the_fine_tuned_model(smoke):
    folder = smoke.path / "models/export/hf"
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Hello!"}], add_generation_prompt=True, return_tensors="pt"
    )
    trained = AutoModelForCausalLM.from_pretrained(smoke.path / "models/sft")
    assert torch.equal(model(**prompt).logits, trained(**prompt).logits)
    stops = tokenizer.convert_ids_to_tokens(model.generation_config.eos_token_id)
    assert stops == ["<|im_end|>", "<|endoftext|>"]
    assert not list(folder.glob("*.py"))


def test_export_that_is_another_model_is_refused(workspace):
    path = workspace.path / "models/sft/config.json"
    files.write_json(path, files.read_json(path) | {"rms_norm_eps": 1e-2})
    before = workspace.checksums("models/export")
    assert "is not the trained model" in workspace.stage("export", ok=False)
    assert workspace.checksums("models/export") == before


def test_tokenizer_that_transformers_would_misread_is_refused(workspace):
    folder = workspace.path / "models/sft"
    files.write_json(folder / "config.json", {"model_type": "qwen2"})
    with pytest.raises(UserError, match="splits text otherwise"):
        transformers_loading.load_tokenizer(folder)


def test_mlflow_has_a_parent_with_the_stages_that_ran(smoke):
    client, runs = smoke.mlflow()
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    children = [run for run in runs if run is not parent]
    assert [run.info.run_name for run in children] == smoke.first_run[1:]
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    pretrain = next(run for run in children if run.info.run_name == "pretrain")
    assert (
        float(pretrain.data.params["lr"]) == smoke.lock("pretrain")["params"]["params.yaml"]["lr"]
    )
    curve = client.get_metric_history(pretrain.info.run_id, "loss")
    assert sorted(point.step for point in curve) == list(range(2, 21, 2))
    tags = pretrain.data.tags
    assert tags["mlflow.source.git.commit"] == smoke.run("git", "rev-parse", "HEAD~1").strip()
    assert tags["input.data/tokens"] == files.sha256(smoke.path / "data/tokens/manifest.json")
    assert tags["version.torch"] == torch.__version__ and tags["hardware.device"]
    assert parent.data.metrics["pretrain.val_bpb"] == smoke.metrics("pretrain")["val_bpb"]


def test_plots_draw_the_loss(workspace):
    plots = json.loads(workspace.run("dvc", "plots", "show", "--json"))["data"]
    points = plots[
        "dvc.yaml::pretrain loss" if "dvc.yaml::pretrain loss" in plots else "pretrain loss"
    ][0]["content"]["data"]["values"]
    assert {int(point["step"]) for point in points} == set(range(2, 21, 2))


def test_summary_shows_the_figures_and_a_sample(smoke):
    output = smoke.run("reprolm", "summary")
    assert f"{smoke.metrics('eval')['pretrain']['val_bpb']:.3f}" in output
    assert "pretrain, given 'The'" in output


def test_outputs_are_links_into_the_cache(smoke):
    assert all(path.stat().st_nlink > 1 for path in smoke.path.glob("data/**/*.parquet"))


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        ("lr=2e-4", {"pretrain"}),
        ("seed=1", {"pretrain", "sft", "align", "rl"}),
        ("sft.lr=2e-4", {"sft"}),
        ("sft.val_share=0.2", {"chat"}),
        ("pretrain.mix.sotu-early=2", {"pretrain"}),
        ("filter.min_chars=9", {"filter"}),
        ("executor.workers=1 pretrain.log_every=1 pretrain.checkpoint_every=3", set()),
    ],
)
def test_a_param_makes_stale_only_the_stages_that_read_it(workspace, change, stale):
    workspace.use(*change.split())
    assert workspace.stale() == stale


@pytest.mark.parametrize(
    ("path", "stale"),
    [
        ("pipeline/reprolm/train/loop/schedule.py", {"pretrain", "sft", "align", "rl"}),
        ("pipeline/reprolm/train/phases/finetune.py", {"sft", "align", "rl"}),
        (
            "pipeline/reprolm/data/tokenize/chatml.jinja",
            {"tokenizer", "tokenize", "chat", "pairs", "prompts"},
        ),
        ("pipeline/conf/demo_chat.jsonl", {"download_sft@demo-chat", "export"}),
        ("pipeline/reprolm/provenance/report/page.jinja", {"report"}),
    ],
)
def test_a_file_makes_stale_only_the_stages_that_read_it(workspace, path, stale):
    with (workspace.path / path).open("a") as file:
        file.write("\n")
    assert workspace.stale() == stale


def test_code_that_decides_no_result_makes_no_stage_stale(workspace):
    for package in ("core", "tracking", "runtime", "config", "doctor", "workspace", "cli"):
        modules = list(workspace.path.glob(f"pipeline/reprolm/{package}/**/*.py"))
        assert modules, package
        for path in modules:
            path.write_text(f"{path.read_text()}# A comment.\n")
    assert workspace.stale() == set()


def test_misspelt_key_stops_the_run_before_any_work(workspace):
    path = workspace.path / "params.yaml"
    path.write_text(path.read_text().replace("  warmup:", "  warmpu:", 1))
    output = workspace.run("dvc", "repro", ok=False)
    assert "pretrain.warmpu is not a setting. Did you mean warmup?" in output
    assert output.count("Running stage") == 1


def test_stage_run_by_hand_refuses_tokens_of_another_tokenizer(workspace):
    workspace.use("tokenizer.vocab_size=900")
    workspace.stage("tokenizer")
    assert "data/tokens was made with another tokenizer" in workspace.stage("pretrain", ok=False)
