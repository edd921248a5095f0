"""The model families that reprolm trains and exports. Imports neither torch nor transformers.

To add a family whose layers compute what Llama's do, add a row to `FAMILIES`. Training runs its own
forward pass (network.py) over the class's modules, so any other family also needs support there.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from reprolm.core.errors import UserError


@dataclass(frozen=True)
class Family:
    """How a transformers class differs from Llama's, and which export formats can hold it."""

    gguf: str | None = None
    """llama.cpp's name for the architecture. None refuses a GGUF export."""
    megatron: bool = False
    """Whether Megatron's GPTModel computes the same. False refuses a Megatron export."""
    onnx: bool = False
    """Whether onnxruntime-genai builds it. False refuses an ONNX export."""
    qkv_bias: bool = False
    """The query, key and value projections always have a bias."""
    qk_norm: bool = False
    """Queries and keys pass through an RMSNorm before RoPE."""
    experts: bool = False
    """Layers may have routed experts, configured and stored as in Qwen3-MoE."""
    head_dim: int | None = None
    """The head size when config.json gives none. None means width / heads."""
    tokenizer: str | None = None
    """A published tokenizer, if transformers forces its pre-tokenizer on the whole family."""

    def exports_as(self, export_format: str) -> bool:
        return bool(getattr(self, export_format, True))


# The keys are `model_type` in config.json, and the values of `model.family` in params.yaml.
FAMILIES = {
    "llama": Family(gguf="llama", megatron=True, onnx=True),
    "qwen2": Family(
        gguf="qwen2", megatron=True, onnx=True, qkv_bias=True, tokenizer="Qwen/Qwen2.5-1.5B"
    ),
    "qwen3": Family(gguf="qwen3", megatron=True, onnx=True, qk_norm=True, head_dim=128),
    "qwen3_moe": Family(gguf="qwen3moe", megatron=True, qk_norm=True, experts=True),
}
ACTIVATIONS = ("silu", "gelu", "gelu_pytorch_tanh", "relu", "relu2")


def sliding_window_key(config: Mapping[str, Any]) -> str | None:
    """Return the key that turns on sliding-window attention in a config, or None if it is off."""
    # Qwen's configs give a window size even while their switch is off.
    switched = "use_sliding_window" in config or str(config.get("model_type")).startswith("qwen")
    key = "use_sliding_window" if switched else "sliding_window"
    return key if config.get(key) else None


def shape_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """The shape keys of `model` in params.yaml, from a config.json of transformers 4 or 5."""
    layers, heads = config.get("num_hidden_layers"), config.get("num_attention_heads")
    rope, activation = rope_of(config), config.get("hidden_act")
    shape = {
        "family": config["model_type"],
        "width": config.get("hidden_size"),
        "layers": layers,
        "heads": heads,
        "kv_heads": config.get("num_key_value_heads") or heads,
        "ffn": config.get("intermediate_size"),
        "activation": activation if activation in ACTIVATIONS else "silu",
        "vocab_size": config.get("vocab_size"),
        "tied": bool(config.get("tie_word_embeddings")),
        "norm_eps": float(config.get("rms_norm_eps", 1e-6)),
        "rope_base": rope["rope_theta"],
        "rope_scaling": "yarn" if rope["rope_type"] == "yarn" else None,
    }
    if not FAMILIES[config["model_type"]].experts:
        return shape | {"experts": 0, "active_experts": 0, "expert_layers": [], "balance_weight": 0}
    step, dense = config.get("decoder_sparse_step", 1), config.get("mlp_only_layers") or []
    return shape | {
        "ffn": config.get("moe_intermediate_size"),
        "experts": config.get("num_local_experts") or config.get("num_experts"),
        "active_experts": config.get("num_experts_per_tok"),
        "expert_layers": [n for n in range(step - 1, layers or 0, step) if n not in dense],
        "balance_weight": config.get("router_aux_loss_coef", 0.001),
    }


def rope_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """RoPE's settings as transformers 5 has them. Version 4 kept some at the top of the config."""
    rope = dict(config.get("rope_parameters") or config.get("rope_scaling") or {})
    base = rope.get("rope_theta") or config.get("rope_theta") or 10000
    return {"rope_type": rope.pop("type", "default"), **rope, "rope_theta": float(base)}


def check_trainable(config: Mapping[str, Any], place: object) -> None:
    """Refuse a config.json that asks for what training does not do. `place` names the model."""
    if (family := config.get("model_type")) not in FAMILIES:
        raise UserError(f"{place} is a {family} model. reprolm trains {', '.join(FAMILIES)}.")
    rope = {**config, **rope_of(config)}
    asked = {
        sliding_window_key(config): True,
        "layer_types": set(config.get("layer_types") or ()) - {"full_attention"},
        "is_causal": config.get("is_causal") is False,
        "attention_dropout": config.get("attention_dropout"),
        "quantization_config": config.get("quantization_config"),
        # The publisher's own code, which may compute anything.
        "auto_map": "AutoModelForCausalLM" in (config.get("auto_map") or ()),
        "partial_rotary_factor": rope.get("partial_rotary_factor") not in (None, 1),
        # It picks its frequencies by the longest row in a pass, so micro_batch would matter.
        "longrope": "longrope" in (rope.get("rope_type"), rope.get("type")),
    }
    if key := next((key for key, wanted in asked.items() if key and wanted), None):
        raise UserError(
            f"{place}: config.json sets {key}, which reprolm cannot train with. If the model is "
            "the same without it, remove it in a copy of the folder, and start from that."
        )
