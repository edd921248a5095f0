"""A key that is set takes effect, or is refused by name."""

import shlex
import shutil
from pathlib import Path

import pytest

from reprolm.config import pipeline
from reprolm.config.ignored_keys import check_ignored_keys
from reprolm.config.params_file import write_params
from reprolm.core import files, params, paths
from reprolm.core.errors import UserError
from reprolm.model import architecture
from tests.driver import ROOT

# From the config.json of HuggingFaceTB/SmolLM2-135M.
SMOL = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100000,
    "tie_word_embeddings": True,
    "vocab_size": 49152,
}
RECIPES = sorted(path.stem for path in (ROOT / paths.CONF).glob("recipe/*.yaml"))


@pytest.fixture(autouse=True)
def _workspace(cwd):
    shutil.copytree(ROOT / paths.CONF, paths.CONF)
    shutil.copy(ROOT / paths.PARAMS, cwd)
    files.write_json(Path("smol/config.json"), SMOL)


def resolve(words):
    write_params(shlex.split(words))
    settings = pipeline.check(params.read_yaml(paths.PARAMS), paths.PARAMS)
    files.write_json(paths.MODEL_SPEC, {"name": settings.model.init_from, "files": {}})
    check_ignored_keys(settings)


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_starts_from_any_model_without_a_word(recipe, capsys):
    resolve(f"recipe={recipe} model.init_from=smol")
    assert "no effect" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.rope_base=500000", r"model.rope_base is 500000.0, but .*smol\) has 100000"),
        ("model.layers=2", r"model.layers is 2, but .* has 30"),
        ("recipe=smoke model.layers=4", r"model.layers is 4, but .* has 30"),
        ("model=qwen2.5-1.5b", r"model.family is qwen2, but .* has llama.\n  model.width is 1536"),
        ("model.tied=false", "model.tied is false, but .* has true"),
        ("lr=1e-5", "lr is 1e-05, but .* Fine-tuning has sft.lr"),
        ("sft.lora_alpha=16", "without sft.lora_rank every weight is trained"),
        ("pretrain.branch_from=old/step-000010", "pretrain.steps is 0"),
        ("tokenizer.revision=v2", "tokenizer.init_from is null"),
    ],
)
def test_a_key_without_effect_is_refused_with_a_command_that_mends_it(words, message):
    recipe = "" if words.startswith("recipe") else "recipe=finetune"
    with pytest.raises(UserError, match=message) as error:
        resolve(f"{recipe} {words} model.init_from=smol")
    resolve(str(error.value).rpartition("reprolm use ")[2])


def test_the_published_value_and_the_length_may_be_set():
    resolve("recipe=finetune model.init_from=smol model.layers=30 model.length=64")


def test_a_shape_key_in_ones_own_recipe_is_set_on_purpose():
    text = "# @package _global_\ndefaults: [/recipe/smoke, _self_]\nrecipe: mine\nmodel: {ffn: 8}\n"
    (paths.CONF / "recipe/mine.yaml").write_text(text)
    with pytest.raises(UserError, match=r"yaml: model.ffn is 8, but .* has 1536.\n  Such"):
        resolve("recipe=mine model.init_from=smol")


def test_a_model_that_cannot_be_trained_is_refused_before_any_stage():
    files.write_json(Path("smol/config.json"), SMOL | {"sliding_window": 512})
    with pytest.raises(UserError, match="sets sliding_window"):
        resolve("recipe=finetune model.init_from=smol")


def test_an_option_of_another_schedule_is_named_and_keeps_its_run(capsys):
    resolve("recipe=smoke pretrain.decay_share=0.5")
    assert "pretrain.decay_share has no effect" in capsys.readouterr().err


def test_what_the_first_releases_default_recipe_gave_is_no_choice(capsys):
    files.write_json(Path("smol/config.json"), SMOL | {"tie_word_embeddings": False})
    resolve("model.tied=true model.init_from=smol")
    assert "no effect" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "rope"),
    [
        ("model.rope_base=5e5", {"rope_type": "default", "rope_theta": 5e5}),
        ("model.rope_scaling=yarn", {"rope_type": "yarn", "rope_theta": 1e5, "factor": 2.0}),
    ],
)
def test_a_context_past_the_models_needs_a_larger_base_or_yarn(words, rope):
    with pytest.raises(UserError, match="has only 8192 positions"):
        resolve("recipe=finetune model.init_from=smol model.length=16384")
    resolve(words)
    shape = pipeline.check(params.read_yaml(paths.PARAMS), paths.PARAMS).model
    config = architecture.from_folder(Path("smol"), [], shape)
    assert (
        config.max_position_embeddings == 16384 and config.rope_parameters.items() >= rope.items()
    )
    with pytest.raises(UserError, match="would be ignored"):
        resolve("model.length=8192")


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_shrinks_to_settings_that_a_laptop_runs(recipe):
    write_params([f"recipe={recipe}", "pretrain.batch=6", "filter.remove=[a]"], shrink=True)
    small = pipeline.check(params.read_yaml(paths.PARAMS), paths.PARAMS)
    assert (small.model.width, small.model.init_from, small.pretrain.batch) == (64, None, 6)
    assert small.pretrain.steps <= 160 and small.parallel.ranks <= 2 and len(small.corpus) <= 3
    assert small.filter.remove == ["a"] and small.hardware.device == "auto"
