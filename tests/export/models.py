"""Small models, saved by transformers, in which any misplaced row or setting shows."""

import argparse
import json
from functools import cache

import torch
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX
from transformers.tokenization_utils_base import generate_merges

from reprolm.cli import convert as command
from reprolm.data.tokenize import bpe, build
from tests.data.tokenize import corpora

LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
# 8 heads in 2 groups, since 4 in 2 would hide a wrong order.
SHAPE = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "intermediate_size": 80,
    "vocab_size": 900,
    "max_position_embeddings": 16384,
    "rms_norm_eps": 1e-3,
    "bos_token_id": None,
    "eos_token_id": 0,
}
MODELS = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama-3": ("llama", {"rope": LLAMA_3, "head_dim": 16}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}),
    "experts": ("qwen3_moe", {**EXPERTS, "norm_topk_prob": True, "tie_word_embeddings": True}),
    "some-experts": ("qwen3_moe", {**EXPERTS, "mlp_only_layers": [0]}),
}
SPECIALS = [build.END, build.TURN_START, build.TURN_END]


@cache
def _learnt():
    # With numbers, spaces and capitals in the vocabulary, the patterns give different ids.
    extra = "1862 12345 10,000 THEY'RE they're   \n\n\t(the) x_1 你好。 café\r\n" * 200
    return bpe.train([*corpora.speeches()[:2], extra], 800, SPECIALS).to_str()


def byte_level(style="ours"):
    """Our own kind, or the same vocabulary behind a published pre-tokenizer."""
    tokenizer = Tokenizer.from_str(_learnt())
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=style == "smollm")
    if style == "smollm":
        first = pre_tokenizers.Digits(individual_digits=True)
    elif style == "qwen":
        first = pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX), "isolated")
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_tokens(["<tool_call>"])
    elif style == "llama-3":
        pattern = PRETOKENIZE_REGEX.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
        first, tokenizer.model.ignore_merges = (
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            True,
        )
        opening = [(build.TURN_START, 1)]
        tokenizer.post_processor = processors.TemplateProcessing(
            f"{build.TURN_START} $A", special_tokens=opening
        )
    else:
        return tokenizer
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first, as_bytes])
    return tokenizer


def sentencepiece(metaspace=False):
    """LLaMA-2's kind, with the merges that transformers derives from a SentencePiece model."""
    spec = json.loads(corpora.llama_2_style().to_str())
    spec["model"]["merges"] = generate_merges(spec["model"]["vocab"], skip_tokens=["</s>"])
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_special_tokens(SPECIALS[1:])
    if metaspace:  # As transformers 5 saves it.
        tokenizer.normalizer = None
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def save(folder, kind="llama", tokenizer=None, chat=False, dtype=torch.float32, **changes):
    family, options = MODELS[kind]
    options = SHAPE | options | changes
    rope = {"rope_type": "default", "rope_theta": 500_000.0, **options.pop("rope", {})}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, rope_parameters=rope, **options)
    model = AutoModelForCausalLM.from_config(config, experts_implementation="eager").eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(1 if "norm" in name else 0, 0.3 if weight.ndim == 1 else 0.15)
    model.to(dtype).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    tokenizer = tokenizer or byte_level("qwen" if family == "qwen2" else "ours")
    end = "</s>" if tokenizer.token_to_id("</s>") else build.END
    template = build.CHATML.read_text() if chat is True else chat or None
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=end, chat_template=template
    ).save_pretrained(folder)
    return model


def convert(*words):
    """`reprolm convert`, in this process."""
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    command.run(parser.parse_args([str(word) for word in words]))
    return words[1]
