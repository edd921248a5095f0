"""GGUF files, as real llama.cpp reads them."""

import json
import shutil

import gguf
import pytest
import torch
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.data.tokenize import bpe
from reprolm.export import gguf_file, gguf_tokenizer, writers
from reprolm.export.settings import ExportSettings
from tests.data.tokenize import corpora
from tests.export import llama_cpp
from tests.export.models import SPECIALS, byte_level, convert, save, sentencepiece
from tests.hub import cached

TEXTS = [
    "In 1862, THEY'RE paid $10,000 and they're owed 12345.\n\n\tdef f(x_1):   return (the)\r\n",
    "龘 你好。 𠮷野家，ｆｕｌｌ　“quotes” 👩‍🔬 café Привет नमस्ते",
    corpora.speeches()[5][:1500],
]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Who are you?"},
    {"role": "assistant", "content": "A model."},
    {"role": "user", "content": "Name a river."},
]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}
slow = pytest.mark.slow


def case(name, kind, tokenizer=None, marks=slow, **changes):
    return pytest.param(kind, tokenizer or (lambda: None), changes, id=name, marks=marks)


def largest_gap(server, model, ids):
    """Between the log-probabilities of llama.cpp's 20 likeliest next tokens and transformers'."""
    # They are taken before the bias, which keeps the reply from being half a character.
    reply = server.greedy(ids, 1, n_probs=20, logit_bias=[["a", 1000]])
    top = reply["completion_probabilities"][0]["top_logprobs"]
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    return max(abs(each["logprob"] - expected[each["id"]].item()) for each in top)


def same_chat(server, tokenizer):
    text = server.post("apply-template", messages=CHAT)["prompt"]
    ids = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    return server.encode(text) == ids


@llama_cpp.needed
@pytest.mark.parametrize(
    ("kind", "make_tokenizer", "changes"),
    [
        case("llama", "llama", marks=()),
        case("qwen2", "qwen2", marks=()),
        case("llama-2", "llama", sentencepiece, marks=(), tie_word_embeddings=False),
        case("llama-3", "llama-3", lambda: byte_level("llama-3")),
        case("qwen3", "qwen3", lambda: byte_level("smollm"), dtype=torch.bfloat16),
        case("experts", "experts", lambda: bpe.train(["a"], 259, SPECIALS)),
        case("biases", "llama", lambda: sentencepiece(True), attention_bias=True, mlp_bias=True),
        case("linear", "llama", rope={"rope_type": "linear", "factor": 4.0}),
        case("yarn", "qwen2", rope=YARN),
    ],
)
def test_llama_cpp_gives_the_same_ids_and_predictions(kind, make_tokenizer, changes, tmp_path):
    save(tmp_path / "hf", kind, make_tokenizer(), **changes)
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "hf", dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "hf")
    out = convert(tmp_path / "hf", tmp_path / "gguf", "--to", "gguf", "--types", "f16")
    with llama_cpp.serve(out / "model-f16.gguf") as server:
        for text in TEXTS:
            assert server.encode(text) == tokenizer.encode(text)
        # It rounds keys and values to f16. A wrong order or RoPE base is off by about 1.
        assert largest_gap(server, model, tokenizer.encode(TEXTS[2])[:400]) < 0.03


@slow
@llama_cpp.needed
@pytest.mark.parametrize("metaspace", [False, True])
def test_a_chat_gets_no_start_token_or_space_that_training_lacked(metaspace, tmp_path):
    save(tmp_path / "hf", "llama", sentencepiece(metaspace), chat=True)
    out = convert(tmp_path / "hf", tmp_path / "gguf", "--to", "gguf", "--types", "f16")
    with llama_cpp.serve(out / "model-f16.gguf") as server:
        assert same_chat(server, AutoTokenizer.from_pretrained(tmp_path / "hf"))


def same_greedy_text(server, folder, prompt, count):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.encode(prompt)
    new = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)[0, len(ids) :]
    reply = server.greedy(prompt, count)
    assert reply["tokens"] == new.tolist()
    assert reply["content"] == tokenizer.decode(new, skip_special_tokens=True)
    assert all(server.encode(text) == tokenizer.encode(text) for text in TEXTS)
    return model, tokenizer, reply["content"]


@llama_cpp.needed
def test_llama_cpp_runs_the_model_that_the_pipeline_trained(smoke, tmp_path):
    settings = ExportSettings(formats=["hf", "gguf", "megatron"], megatron_tp=2, megatron_pp=2)
    trained = smoke.path / "models"
    figures = writers.export_all(trained / "sft", trained / "tokenizer", tmp_path, settings)
    assert all(each["probe_difference"] < 0.05 for each in figures.values())
    with llama_cpp.serve(tmp_path / "gguf/model-f16.gguf") as server:
        model, tokenizer, _ = same_greedy_text(server, tmp_path / "hf", "The Congress of", 16)
        assert same_chat(server, tokenizer)
    with llama_cpp.serve(tmp_path / "gguf/model-q8_0.gguf") as server:
        assert largest_gap(server, model, tokenizer.encode(TEXTS[0])) < 0.03
    draft = "--model-draft", tmp_path / "gguf/model-q8_0.gguf", "--spec-type", "draft-simple"
    with llama_cpp.serve(tmp_path / "gguf/model-f16.gguf", *draft, "--draft-p-min", "0") as server:
        same_greedy_text(server, tmp_path / "hf", "The Congress of", 16)
        assert server.greedy("The Congress of", 16)["timings"]["draft_n_accepted"] > 0


@slow
@llama_cpp.needed
def test_llama_cpp_runs_smollm2_as_transformers_does(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M"
    cached.download(name)
    out = convert(name, tmp_path / "gguf", "--to", "gguf", "--types", "f16")
    with llama_cpp.serve(out / "model-f16.gguf") as server:
        assert "capital" in same_greedy_text(server, name, "The capital of France is", 24)[2]
    shutil.rmtree(out)


def test_q8_0_keeps_vectors_routers_and_odd_rows_as_floats(tmp_path, capsys):
    save(tmp_path / "hf", "experts", moe_intermediate_size=40)
    out = convert(tmp_path / "hf", tmp_path / "gguf", "--to", "gguf", "--types", "q8_0")
    assert 0 < json.loads(capsys.readouterr().out)["q8_0_divergence"] < 0.01
    types = {t.name: t.tensor_type.name for t in gguf.GGUFReader(out / "model-q8_0.gguf").tensors}
    parts = ("attn_q", "ffn_up_exps", "ffn_down_exps", "ffn_gate_inp", "attn_q_norm")
    assert [types[f"blk.1.{p}.weight"] for p in parts] == ["Q8_0", "Q8_0", "F16", "F32", "F32"]
    assert (out / "Modelfile").read_text().startswith("FROM ./model-q8_0.gguf\n")


def test_a_file_that_is_another_model_never_appears(tmp_path, monkeypatch):
    model = save(tmp_path / "hf")
    words = (tmp_path / "hf", tmp_path / "gguf", "--to", "gguf")
    with monkeypatch.context() as patch:
        quantize = gguf.quantize
        patch.setattr(gguf_file.gguf, "quantize", lambda data, kind: quantize(data * 1.01, kind))
        with pytest.raises(UserError, match="does not reload from model-f16"):
            convert(*words)
    weight = model.model.layers[1].mlp.up_proj.weight.data
    for value, message in ((1e5, "f16 holds up to 65504"), (torch.nan, "not finite")):
        weight[3, 3] = value
        model.save_pretrained(tmp_path / "hf")
        with pytest.raises(UserError, match=message):
            convert(*words)
    # A huge weight on a dead input costs f16 nothing, and q8_0 all the others of its block.
    weight[3, 3] = 0
    model.model.norm.weight.data[::32], model.model.embed_tokens.weight.data[:, ::32] = 0, 500
    model.model.norm.weight.data *= 300
    model.save_pretrained(tmp_path / "hf")
    with pytest.raises(UserError, match="q8_0 makes this another model"):
        convert(*words)
    assert [path.name for path in tmp_path.iterdir()] == ["hf"]


def changed(tokenizer, **parts):
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


def test_a_tokenizer_that_llama_cpp_would_split_otherwise_is_refused():
    digits = [pre_tokenizers.Digits(), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    for tokenizer, message in [
        (Tokenizer(models.Unigram()), "it is Unigram"),
        (changed(byte_level(), normalizer=normalizers.NFKC()), "normalizes text with NFKC"),
        (changed(byte_level(), pre_tokenizer=pre_tokenizers.ByteLevel()), "adds a space"),
        (changed(byte_level(), pre_tokenizer=pre_tokenizers.Sequence(digits)), "Digits"),
        (changed(byte_level("smollm"), pre_tokenizer=None), "neither byte-level"),
        (changed(sentencepiece(), pre_tokenizer=pre_tokenizers.Whitespace()), "than LLaMA-2's"),
        (corpora.llama_2_style(), "never joins"),
    ]:
        with pytest.raises(UserError, match=message):
            gguf_tokenizer.splitting(tokenizer, "here")
    (greedy := byte_level()).add_special_tokens([AddedToken("<|end|>", rstrip=True)])
    gguf_tokenizer.splitting(greedy, "here")
    with pytest.raises(UserError, match="the spaces around"):
        gguf_tokenizer.splitting(greedy, "here", template="{{ text }}<|end|>")


@llama_cpp.needed
def test_llama_cpp_stops_and_samples_as_the_generation_config_says(tmp_path):
    save(tmp_path / "hf")
    stops = [300, 301, 302, 303, 304]
    stated = {"eos_token_id": [*stops, 9999], "do_sample": True, "temperature": 0.6, "top_p": 0.9}
    files.write_json(tmp_path / "hf/generation_config.json", stated)
    out = convert(tmp_path / "hf", tmp_path / "gguf", "--to", "gguf", "--types", "f16")
    with llama_cpp.serve(out / "model-f16.gguf") as server:
        for token in (0, *stops, 305):
            reply = server.greedy([5, 6], 2, logit_bias=[[token, 1000]])
            assert (reply["stop_type"] == "eos") == (token != 305)
        used = server.post("completion", prompt=[5], n_predict=1, logit_bias=[[0, 1000]])
    values = [used["generation_settings"][k] for k in ("temperature", "top_p", "top_k", "min_p")]
    assert values == pytest.approx([0.6, 0.9, 50, 0])
    files.write_json(tmp_path / "hf/generation_config.json", {"eos_token_id": [*stops, 305]})
    with pytest.raises(UserError, match="no more than 6 tokens"):
        convert(tmp_path / "hf", tmp_path / "more", "--to", "gguf")
