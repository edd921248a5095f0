"""Checking params.yaml, and composing it."""

import shutil

import pytest
import yaml

from reprolm.config import pipeline
from reprolm.config.compose import base_layer, composed
from reprolm.config.params_file import as_override, write_params
from reprolm.core import params, paths
from reprolm.core.errors import UserError
from tests.driver import ROOT


@pytest.fixture(autouse=True)
def conf(cwd):
    shutil.copytree(ROOT / paths.CONF, cwd / paths.CONF)
    paths.PARAMS.write_text("version: 1\n")
    write_params(["recipe=default"])


def use(*words):
    write_params([as_override(word) for word in words])
    return pipeline.check(params.read_yaml(paths.PARAMS), paths.PARAMS)


def test_use_warns_when_removed_or_protected_text_would_return(capsys):
    use("filter.remove=[a/b.txt:1]", "filter.protected=[hle]")
    use("lr=1e-3")
    assert capsys.readouterr().err == ""
    assert use("recipe=smoke").filter.remove == ["a/b.txt:1"]
    assert "filter.protected no longer lists hle" in capsys.readouterr().err
    use("filter.remove=[]")
    assert "filter.remove no longer lists a/b.txt:1" in capsys.readouterr().err


def test_a_long_path_with_spaces_is_written_so_that_it_reads_back():
    path = "/shared storage/" + "a long name/" * 10
    assert use(f"tokenizer.init_from={path}").tokenizer.init_from == path


def test_committed_files_hold_every_key():
    assert (ROOT / paths.CONF / "base.yaml").read_text() == base_layer()
    pipeline.check(params.read_yaml(ROOT / paths.PARAMS), paths.PARAMS)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("lrr=1e-3", "lrr is not a setting. Did you mean lr?"),
        ("sft.epoch=2", "sft.epoch is not a setting. Did you mean epochs?"),
        ("sources.a.pth=x", "sources.a.pth is not a setting. Did you mean path?"),
        ("lr=-1", "lr is -1, but should be greater than 0"),
        ("lr=fast", "lr is 'fast', but should be a valid number"),
        ("lr=nan", "lr is nan"),
        ("pretrain.batch=2.5", "pretrain.batch is 2.5"),
        ("pretrain.batch=true", "pretrain.batch is True"),
        ("pretrain.tokens=1e9", "set exactly one of pretrain.steps, pretrain.tokens and"),
        ("pretrain.optimizer=sgd", "pretrain.optimizer is 'sgd', but should be 'adamw' or 'muon'"),
        ("pretrain.steps=0", "Set model.init_from too"),
        ("model.heads=3", "model.width (256) must be a multiple of twice model.heads (3)"),
        ("model.vocab_size=100", "model.vocab_size (100) is below tokenizer.vocab_size (6144)"),
        ("model.family=qwen2", "model.family=qwen2 needs its own tokenizer"),
        ("parallel.ranks=3", "pretrain.batch (16) must be a multiple of the 3 ranks"),
        ("parallel.zero=2", "parallel.zero=2 needs parallel.engine=deepspeed"),
        ("parallel.engine=deepspeed parallel.zero=2", "muon needs parallel.engine=torch"),
        ("parallel.ranks=8 parallel.pp=8", "parallel.pp (8) is more than the model's 4 layers"),
        ("parallel.ranks=4 parallel.tp=2", "set parallel.zero=3"),
        ("pretrain.mix.sotoo=1", "pretrain.mix weighs sotoo, but the sources are sotu"),
        ("corpus=[]", "corpus is empty"),
        ("corpus=sotu", "corpus is 'sotu', but should be a valid list"),
        ("recipe=smok", "there is no recipe named smok. Did you mean smoke?"),
        ("version=2", "version is 2"),
    ],
)
def test_a_mistake_gets_one_message_that_names_it_and_changes_nothing(words, message):
    before = paths.PARAMS.read_text()
    with pytest.raises(UserError) as error:
        use(*words.split())
    assert message in str(error.value) and "\n" not in str(error.value)
    assert paths.PARAMS.read_text() == before


def test_a_missing_key_is_named_and_restored():
    paths.PARAMS.write_text(paths.PARAMS.read_text().replace("  width: 256", ""))
    with pytest.raises(UserError, match=r"model\.width is missing"):
        pipeline.check(params.read_yaml(paths.PARAMS), paths.PARAMS)
    assert use().model.width == 256


@pytest.mark.parametrize("text", ["lr: 1\nlr: 2\n", "a: 1\nb: [\n"])
def test_broken_yaml_is_named_by_line(text):
    paths.PARAMS.write_text(text)
    with pytest.raises(UserError, match=r"params\.yaml, line [23]"):
        params.read_yaml(paths.PARAMS)


def test_recipe_resets_all_but_the_users_sources_and_hardware():
    fresh = use("recipe=smoke")
    use("recipe=polyglot", "hardware=cpu", "seed=7", "sources.mine.path=a b/我, too.txt")
    again = use("recipe=smoke")
    assert again.sources["mine"].path == ["a b/我, too.txt"]
    assert again.hardware.device == "cpu"
    assert again.model_copy(update={"sources": {}, "hardware": fresh.hardware}) == fresh


def test_later_layers_win():
    settings = use("model.layers=3", "model=llama-80m", "recipe=qwen-7b", "parallel.pp=2")
    assert (settings.model.width, settings.model.layers, settings.lr) == (768, 3, 1.25e-6)
    assert settings.model.init_from is None


def test_every_yaml_reader_sees_the_same_values():
    use("lr=2e-5", "eval.prompts=['no','1e3','a, b: #c','']", "pretrain.steps=1e3")
    values = params.read_yaml(paths.PARAMS)
    assert values == yaml.safe_load(paths.PARAMS.read_text()) == composed([])
    assert values["eval"]["prompts"] == ["no", "1e3", "a, b: #c", ""]


@pytest.mark.parametrize(
    ("preset", "count"),
    [
        ("llama-80m", 82_594_560),
        ("llama-215m", 215_127_040),
        ("amd-135m", 134_105_856),
        ("qwen2.5-1.5b", 1_543_714_304),
        ("qwen2.5-7b", 7_615_616_512),
        ("moe-500m", 501_467_136),
    ],
)
def test_preset_has_its_published_parameter_count(preset, count):
    from reprolm.model import architecture
    from tests.train.cases import VOCABULARY

    config = architecture.from_shape(
        use(f"model={preset}", "tokenizer.init_from=a/b").model, VOCABULARY
    )
    assert architecture.skeleton(config).num_parameters() == count
