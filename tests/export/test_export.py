"""The export stage's formats, the checks before training, and the command's guards."""

import errno
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import normalizers
from torch.nn.functional import cross_entropy
from transformers import AutoTokenizer, GenerationConfig

from reprolm.config.compose import defaults
from reprolm.config.exportable import check_exportable, pin_generation
from reprolm.config.pipeline import Params
from reprolm.core import files, params, paths
from reprolm.core.errors import UserError
from reprolm.export import writers
from reprolm.export.settings import ExportSettings
from reprolm.hub.pinning import pin
from reprolm.hub.published import MODEL_FILES, TOKENIZER_FILES
from reprolm.model import generation, network
from reprolm.model.settings import ModelShape
from reprolm.train.phases.pretrain import adopt_weights
from tests.data.tokenize.corpora import publish
from tests.driver import ROOT, environment
from tests.export.models import EXPERTS, SHAPE, byte_level, convert, save

EVERY_FORMAT = ExportSettings(formats=["hf", "gguf", "megatron"], gguf_types=["f16"])
PUBLISHED = {"eos_token_id": [7, 6, 0], "do_sample": True, "temperature": 0.6, "top_p": 0.9}


def test_a_model_that_never_chatted_has_no_chat_template_or_its_stop_token(smoke, tmp_path):
    trained = smoke.path / "models"
    writers.export_all(trained / "pretrain", trained / "tokenizer", tmp_path, EVERY_FORMAT)
    for folder in ("hf", "megatron/tokenizer"):
        assert AutoTokenizer.from_pretrained(tmp_path / folder).chat_template is None
        assert GenerationConfig.from_pretrained(tmp_path / folder).eos_token_id == [0]
    assert "tokenizer.chat_template" not in gguf.GGUFReader(tmp_path / "gguf/model-f16.gguf").fields
    assert (tmp_path / "gguf/Modelfile").read_text() == (
        'FROM ./model-f16.gguf\nTEMPLATE """{{ .Prompt }}"""\nPARAMETER stop "<|endoftext|>"\n'
    )


@pytest.mark.parametrize(("phase", "chats"), [("pretrain", False), ("sft", True)])
def test_adopted_weights_keep_a_template_only_if_they_came_with_one(smoke, cwd, phase, chats):
    shutil.copytree(smoke.path / paths.TOKENIZER, paths.TOKENIZER)
    start = shutil.copytree(smoke.path / "models" / phase, Path("start"))
    files.write_json(start / generation.NAME, PUBLISHED)
    pin(paths.MODEL_SPEC, "model.init_from", "start", None, MODEL_FILES)
    adopt_weights(ModelShape(length=128), paths.PRETRAIN)
    assert bool(AutoTokenizer.from_pretrained(paths.PRETRAIN).chat_template) == chats
    adopted = GenerationConfig.from_pretrained(paths.PRETRAIN)
    assert (adopted.eos_token_id, adopted.temperature) == ([2] * chats + [7, 6, 0], 0.6)


@pytest.mark.parametrize("kind", ["llama", "experts"])
def test_a_model_that_bf16_moves_far_is_allowed_its_own_rounding_and_no_more(kind, cwd):
    model, ids = save(cwd / "model", kind), torch.arange(5, 69)[None]

    def losses():
        return cross_entropy(model(ids).logits[0, :-1].float(), ids[0, 1:], reduction="none")

    exact = losses()
    with torch.autocast("cpu", torch.bfloat16):
        rounding = (losses() - exact).abs().mean().item()

    def export(gap):
        probe = {"ids": ids[0].tolist(), "loss": exact.mean().item() + gap, "exact": False}
        files.write_json(cwd / "model" / paths.PROBE, probe)
        return writers.export_all(cwd / "model", cwd / "model", cwd / str(gap), ExportSettings())

    assert export(0.05 + rounding / 2)["hf"]["probe_difference"] > 0.05
    with pytest.raises(UserError, match="is not the trained model"):
        export(0.05 + rounding * 3)


@pytest.mark.parametrize("name", EVERY_FORMAT.formats)
def test_each_format_is_checked_against_the_trainers_loss(name, cwd):
    model, ids = save(cwd / "model"), torch.arange(5, 69)[None]
    probe = {"ids": ids[0].tolist(), "loss": model(ids, labels=ids).loss.item(), "exact": True}
    files.write_json(cwd / "model" / paths.PROBE, probe)
    settings = EVERY_FORMAT.model_copy(update={"formats": [name]})
    figures = writers.export_all(cwd / "model", cwd / "model", cwd / "good", settings)
    assert figures[name]["probe_difference"] < 1e-5
    model.config.rope_parameters["rope_theta"] = 10000.0
    files.write_text(cwd / "model/config.json", model.config.to_json_string())
    with pytest.raises(UserError, match="is not the trained model"):
        writers.export_all(cwd / "model", cwd / "model", cwd / "bad", settings)
    with pytest.raises(UserError, match="trained with another tokenizer"):
        writers.export_all(cwd / "model", publish(cwd / "t", byte_level("qwen")), cwd, settings)


def test_a_forward_pass_that_is_not_the_stock_one_is_refused_though_the_probe_agrees(
    cwd, monkeypatch
):
    model, ids = save(cwd / "model"), torch.arange(5, 69)[None]
    probe = {"ids": ids[0].tolist(), "loss": model(ids, labels=ids).loss.item(), "exact": False}
    files.write_json(cwd / "model" / paths.PROBE, probe)
    monkeypatch.setattr(network, "attend", lambda *qkv, real=network.attend: 1.01 * real(*qkv))
    with pytest.raises(UserError, match="would not compute what transformers'"):
        writers.export_all(cwd / "model", cwd / "model", cwd / "out", ExportSettings())


def test_hugging_face_takes_a_model_that_the_other_formats_refuse(cwd):
    model = save(cwd / "model", hidden_act="gelu")
    figures = writers.export_all(cwd / "model", cwd / "model", cwd / "out", ExportSettings())
    assert figures == {"hf": {"parameters": model.num_parameters()}}


def settings(export, **model):
    values = defaults() | {"corpus": ["a"]}
    values["export"] |= export
    values["model"] |= model
    return params.validate(Params, values, "params.yaml")


ROUTED = {"family": "qwen3_moe", "experts": 4, "active_experts": 2}


@pytest.mark.parametrize(
    ("export", "model", "message"),
    [
        ({"formats": ["gguf"]}, ROUTED | {"expert_layers": [1, 3]}, "them in 2 of 4"),
        (
            {"formats": ["megatron"]},
            ROUTED | {"expert_layers": [1], "active_experts": 1},
            "one act",
        ),
        ({"formats": ["gguf"]}, {"layers": 513}, "at most 512"),
        ({"formats": ["megatron"], "megatron_pp": 3}, {}, "megatron_pp .* one of 1, 2, 4"),
        ({"formats": ["megatron"], "megatron_tp": 4}, {"ffn": 70}, r"_tp .* one of 1, 2\."),
        (
            {"formats": ["megatron"], "megatron_tp": 3},
            {"width": 96, "heads": 12, "kv_heads": 4, "ffn": 96},
            r"one of 1, 2, 4\.",
        ),
    ],
)
def test_params_alone_refuse_a_shape_that_the_format_cannot_hold(export, model, message):
    with pytest.raises(UserError, match=message):
        settings(export, **model)
    settings(export | {"formats": ["hf"]}, **model)


def start_from(tokenizer=None, **config):
    folder = publish(Path("start"), tokenizer or byte_level(), eos_token="<|endoftext|>")
    files.write_json(folder / "config.json", {"model_type": "llama", **SHAPE, **config})
    pin(paths.MODEL_SPEC, "model.init_from", "start", None, MODEL_FILES)
    pin(paths.TOKENIZER_SPEC, "model.init_from", "start", None, TOKENIZER_FILES)


@pytest.mark.parametrize(
    ("export", "config", "message"),
    [
        ("gguf", {"model_type": "qwen3_moe", **EXPERTS}, "norm_topk_prob is off"),
        (
            "gguf",
            {
                "model_type": "qwen3_moe",
                **EXPERTS,
                "norm_topk_prob": True,
                "decoder_sparse_step": 2,
            },
            "them in 1 of 2",
        ),
        ("gguf", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "RoPE scaling"),
        ("gguf", {"model_type": "qwen2", "head_dim": 16}, "add up to its width"),
        ("gguf", {"hidden_act": "gelu"}, "sets hidden_act"),
        ("megatron", {"rope_scaling": {"type": "linear", "factor": 2.0}}, "RoPE scaling"),
        ("megatron", {"attention_bias": True}, "attention_bias"),
        ("megatron", {"num_hidden_layers": 3}, "3 layers 2 ways"),
        ("megatron", {"hidden_size": None}, "does not describe a model"),
    ],
)
def test_resolve_refuses_a_published_model_that_the_format_cannot_hold(
    cwd, export, config, message
):
    start_from(**config)
    with pytest.raises(UserError, match=message):
        check_exportable(settings({"formats": [export], "megatron_pp": 2}, init_from="start"))
    check_exportable(settings({"formats": ["hf"]}, init_from="start"))


def test_resolve_refuses_a_published_tokenizer_only_for_gguf(cwd, capsys):
    (tokenizer := byte_level()).normalizer = normalizers.Lowercase()
    start_from(tokenizer)
    check_exportable(settings({"formats": ["megatron"]}, init_from="start"))
    with pytest.raises(UserError, match=r"tokenizer of start does: .* Lowercase"):
        check_exportable(settings({"formats": ["gguf"]}, init_from="start"))
    shutil.rmtree("start")  # As in a clone that has pulled the outputs.
    check_exportable(settings({"formats": ["gguf"]}, init_from="start"))
    assert "not checked until the export stage" in capsys.readouterr().err


def test_resolve_refuses_a_template_or_stops_that_would_be_exported_wrongly(cwd):
    start_from()
    numbered = "{% for m in messages %}{{ loop.index }}. {{ m.content }}<|im_end|>{% endfor %}"
    files.write_text(Path("start/chat_template.jinja"), numbered)
    chats = settings({"formats": ["gguf"]}, init_from="start")
    chats = chats.model_copy(update={"sft": chats.sft.model_copy(update={"sources": ["a"]})})
    with pytest.raises(UserError, match="template of start has no form in Ollama's"):
        check_exportable(chats)
    without = chats.export.model_copy(update={"gguf_modelfile": False})
    check_exportable(chats := chats.model_copy(update={"export": without}))
    files.write_json(Path("start", generation.NAME), {"eos_token_id": list(range(7))})
    pin_generation()
    with pytest.raises(UserError, match="start has 7"):
        check_exportable(chats)


def test_published_stops_and_sampling_reach_exports_of_a_folder_that_lacks_them(cwd):
    save(start := Path("start"))
    save(trained := Path("models/sft"), chat=True)
    files.write_json(start / generation.NAME, PUBLISHED)
    pin(paths.MODEL_SPEC, "model.init_from", "start", None, MODEL_FILES)
    pin_generation()
    shutil.rmtree(start)  # As in a clone that has pulled the outputs.
    pin_generation()
    writers.export_all(trained, trained, Path("out"), EVERY_FORMAT)
    for folder in ("out/hf", "out/megatron/tokenizer", convert(trained, "copy", "--to", "hf")):
        expected = PUBLISHED | {"eos_token_id": [2, 7, 6, 0]}  # 2 ends a turn.
        assert files.read_json(Path(folder, generation.NAME)) == expected
    assert "PARAMETER temperature 0.6\n" in Path("out/gguf/Modelfile").read_text()

    save(other := Path("models/align"), num_hidden_layers=1)  # Left by a run of another model.
    assert generation.read(other) == {"eos_token_id": [0]}
    generation.SPEC.unlink()
    pin_generation()
    with pytest.raises(UserError, match="could not read the stop tokens"):
        writers.export_all(trained, trained, Path("lost"), EVERY_FORMAT)


@pytest.mark.parametrize("name", EVERY_FORMAT.formats)
def test_a_write_that_fails_keeps_the_systems_reason_and_leaves_nothing(name, saved, cwd):
    """The commands tell a full disk by its errno. A limit on a file's size stands in for one."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            convert(saved, "out", "--to", name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.errno == errno.EFBIG
    assert not list(cwd.iterdir())


def test_the_early_check_imports_neither_torch_nor_transformers():
    modules = "reprolm.config.exportable, reprolm.export.gguf_tokenizer, reprolm.export.ollama"
    check = f"import sys, {modules}; sys.exit(bool({{'torch', 'transformers'}} & set(sys.modules)))"
    code = environment(PYTHONPATH=str(ROOT / "pipeline"))
    assert subprocess.run([sys.executable, "-c", check], env=code).returncode == 0


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    save(folder := tmp_path_factory.mktemp("saved"))
    return folder


def weights(change):
    def harm():
        change(held := load_file("hf/model.safetensors"))
        save_file(held, "hf/model.safetensors")

    return harm


def shorter_vocabulary():
    shutil.rmtree("hf")
    save(Path("hf"), vocab_size=700)


def config(**values):
    path = Path("hf/config.json")
    return lambda: files.write_json(path, files.read_json(path) | values)


def generating(**values):
    return lambda: files.write_json(Path("hf", generation.NAME), values)


@pytest.mark.parametrize(
    ("harm", "words", "message"),
    [
        (None, "hf hf --to gguf", "exists already"),
        (None, "hf hf/config.json/out --to gguf", "cannot be written"),
        (None, "hf out --to gguf --tp 2", "--tp goes only with --to megatron"),
        (None, "hf out --to megatron --pp 0", "1 or more"),
        (None, "hf out --to megatron --tp 3", "one of 1, 2, 4, 8"),
        (None, "hf out --to gguf --tokenizer hf", "is for a Megatron checkpoint"),
        (None, "./nothing out --to gguf", "is no folder"),
        (config(model_type="gpt2"), "", "is a gpt2 model"),
        (config(vocab_size=1000), "", "has 900 rows"),
        (config(num_hidden_layers=1), "", "has no place for"),
        (config(num_hidden_layers=3), "", "Is one missing"),
        (generating(eos_token_id="</s>"), "", "list of token ids"),
        (generating(top_p="0.9"), "", "top_p is '0.9'"),
        (shorter_vocabulary, "", "has 800 tokens, and hf has embeddings for 700"),
        (weights(lambda held: held.update({"lm_head.weight": torch.ones(900, 64)})), "", "its own"),
        (lambda: shutil.copy("hf/model.safetensors", "hf/model-2.safetensors"), "", "twice"),
        (lambda: Path("hf/model.safetensors").unlink(), "", r"no model\*\.safetensors"),
        (lambda: Path("hf/tokenizer.json").write_text("{}"), "", "cannot be loaded"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(saved, cwd, harm, words, message):
    shutil.copytree(saved, "hf")
    if harm:
        harm()
    with pytest.raises(UserError, match=message):
        convert(*(words or "hf out --to gguf").split())
    assert [path.name for path in cwd.iterdir()] == ["hf"]


def test_convert_writes_through_a_link_and_keeps_what_appears_meanwhile(cwd, monkeypatch):
    save(Path("hf"))
    Path("disk").mkdir()
    Path("out").symlink_to("disk")
    convert(Path("hf"), Path("out"), "--to", "hf")
    assert Path("disk/config.json").exists()

    monkeypatch.setitem(
        writers.WRITERS, "hf", lambda *_: files.write_text(Path("new/notes.txt"), "mine")
    )
    with pytest.raises(UserError, match="other files meanwhile"):
        convert(Path("hf"), Path("new"), "--to", "hf")
    assert Path("new/notes.txt").read_text() == "mine"
