"""The model families that reprolm trains and exports. Imports neither torch nor transformers.

To add a family whose layers compute what Llama's do, add a row to `FAMILIES`. Training runs its own
forward pass (network.py) over the class's modules, so any other family also needs support there.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Family:
    """How a transformers class differs from Llama's, and which export formats can hold it."""

    gguf: str | None = None
    """llama.cpp's name for the architecture. None refuses a GGUF export."""
    megatron: bool = False
    """Whether Megatron's GPTModel computes the same. False refuses a Megatron export."""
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
        return {"hf": True, "gguf": self.gguf is not None, "megatron": self.megatron}[export_format]


# The keys are `model_type` in config.json, and the values of `model.family` in params.yaml.
FAMILIES = {
    "llama": Family(gguf="llama", megatron=True),
    "qwen2": Family(gguf="qwen2", megatron=True, qkv_bias=True, tokenizer="Qwen/Qwen2.5-1.5B"),
    "qwen3": Family(gguf="qwen3", megatron=True, qk_norm=True, head_dim=128),
    "qwen3_moe": Family(gguf="qwen3moe", megatron=True, qk_norm=True, experts=True),
}


def sliding_window_key(config: Mapping[str, Any]) -> str | None:
    """Return the key that turns on sliding-window attention in a config, or None if it is off."""
    # Qwen's configs give a window size even while their switch is off.
    key = "use_sliding_window" if "use_sliding_window" in config else "sliding_window"
    return key if config.get(key) else None
