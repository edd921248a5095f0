"""Each recipe as a trial, with local stand-ins for its data and published models."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from reprolm.core import files, params
from tests.driver import ROOT, Workspace

pytestmark = pytest.mark.slow
RECIPES = sorted({path.stem for path in ROOT.glob("pipeline/conf/recipe/*")} - {"smoke", "rl-toy"})
# What the trial switch leaves alone, and two cores cannot hold.
SMALL = {
    "width": 32,
    "layers": 4,
    "heads": 4,
    "kv_heads": 2,
    "ffn": 48,
    "length": 128,
    "vocab_size": "null",
}


def stand_in_model(smoke, family, folder):
    base = smoke.path / "models/pretrain"
    shape = {"hidden_size": 32, "num_hidden_layers": 4, "intermediate_size": 48, "vocab_size": 1024}
    config = AutoConfig.for_model(family, num_attention_heads=4, num_key_value_heads=2, **shape)
    AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
    for path in base.glob("tokenizer*"):
        shutil.copyfile(path, folder / path.name)
    if family == "qwen2":  # Beside this config, it loads and is saved with Qwen's pattern.
        AutoTokenizer.from_pretrained(folder).save_pretrained(folder)


def stand_in_sources(workspace, smoke, values):
    """Each name gets its own share of real text, so that deduplication leaves it some."""
    texts = pq.read_table(smoke.path / "data/clean/train")["text"].to_pylist()
    good, chosen = values["filter"]["quality"]["good"], []
    names = values["corpus"] + values["filter"]["benchmarks"] + good
    if good:  # A classifier needs more examples than there are addresses.
        texts = [text[at : at + 2000] for text in texts for at in range(0, len(text), 2000)]
    for number, name in enumerate(names):
        lines = (json.dumps({"text": text}) + "\n" for text in texts[number :: len(names)])
        (workspace.path / f"{name}.jsonl").write_text("".join(lines))
        chosen.append(f"sources.{name}.path={name}.jsonl")
    for name in values["sft"]["sources"] + values["rl"]["sources"]:
        chosen.append(f"sources.{name}.path=pipeline/conf/demo_chat.jsonl")
    return chosen


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_runs_as_a_trial(recipe, smoke, tmp_path):
    workspace = Workspace.create(tmp_path / recipe, recipe, "trial=true")
    values = params.read_yaml(workspace.path / "params.yaml")
    model, parallel = values["model"], values["parallel"]
    # Each source is a stage, and the stand-ins for a recipe's two dozen would all be alike.
    values["corpus"] = values["corpus"][:3]
    changes = [f"corpus=[{','.join(values['corpus'])}]"]
    changes += [f"model.{key}={value}" for key, value in SMALL.items()]
    changes += ["rl.max_lost_share=0.5"]
    changes += ["tokenizer.vocab_size=512", "pretrain.compile=none", "sft.compile=none"]
    changes += [f"{phase}.micro_batch=2" for phase in ("pretrain", "sft")]
    changes += [
        f"parallel.ranks={min(parallel['ranks'], 2)}",
        f"parallel.pp={min(parallel['pp'], 2)}",
    ]
    changes += ["model.expert_layers=[1,3]"] * bool(model["experts"])
    for section in ("model", "tokenizer"):
        if values[section]["init_from"]:
            stand_in_model(smoke, model["family"], workspace.path / "snapshots/stand-in")
            changes.append(f"{section}.init_from=snapshots/stand-in")
    if values["pretrain"]["teacher"]:
        stand_in_model(smoke, model["family"], workspace.path / "snapshots/stand-in")
        changes += ["pretrain.teacher=snapshots/stand-in", "eval.target=null"]
    workspace.use(*changes, *stand_in_sources(workspace, smoke, values))

    workspace.repro("export", HF_HUB_OFFLINE="1")  # A trial leaves out the tasks that it lacks.

    assert workspace.metrics("pretrain")["steps"] == (0 if values["pretrain"]["steps"] == 0 else 3)
    for name in ("sft", "rl"):
        assert workspace.metrics(name)["steps"] == (3 if values[name]["sources"] else 0)
    assert ("teacher_weight" in workspace.metrics("pretrain")) == (recipe == "draft")
    assert all(workspace.metrics(f"download@{name}")["kept"] <= 200 for name in values["corpus"])
    assert (
        files.read_json(workspace.path / "models/export/hf/config.json")["model_type"]
        == model["family"]
    )
