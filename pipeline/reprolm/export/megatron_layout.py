"""Where each Hugging Face weight lies in Megatron-Core's tensors, and how TP splits those."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from reprolm.export.shape import Shape
from reprolm.model.network import EMBEDDING, HEAD

WORDS, OUTPUT = "embedding.word_embeddings.weight", "output_layer.weight"
FINAL_NORM = "decoder.final_layernorm.weight"
LAYER = re.compile(r"decoder\.layers\.(\d+)\.")
# Transformer Engine fuses each norm into the projection after it, unless that is a router.
_FUSED_NORMS = {
    "input_layernorm.weight": "self_attention.linear_qkv.layer_norm_weight",
    "pre_mlp_layernorm.weight": "mlp.linear_fc1.layer_norm_weight",
}


@dataclass(frozen=True)
class Slot:
    """One Megatron tensor, and the Hugging Face weights that it is made of."""

    keys: tuple[str, ...]
    """One tensor of Megatron's, or one for each expert. Layers count across all stages."""
    names: tuple[str, ...]
    """The weights that it is made of."""
    split: Literal["copy", "rows", "words", "gated", "columns"]
    groups: int = 1
    """The rows come in this many groups, each with its share of every weight."""

    @property
    def stacked(self) -> bool:
        return ".experts." in self.names[0]

    def cut(self, weights: list[Tensor], rank: int, tp: int, words: int) -> dict[str, Tensor]:
        """One rank's tensors, in storage of their own. `words` is the padded vocabulary."""
        whole = weights[0]
        if len(weights) > 1:
            whole = torch.cat([w.unflatten(0, (self.groups, -1)) for w in weights], 1).flatten(0, 1)
        if self.split == "words" and words > len(whole):
            # The logit of the mean row is an average one. A row of zeros may be the likeliest.
            mean = whole.mean(0, dtype=torch.float32).to(whole.dtype)
            whole = torch.cat([whole, mean.expand(words - len(whole), -1)])
        if self.split == "gated":  # Each rank has its share of the gate, then its share of up.
            part = whole.unflatten(-2, (2, tp, -1)).select(-3, rank).flatten(-3, -2)
        elif self.split == "copy":
            part = whole
        else:
            part = whole.chunk(tp, dim=-1 if self.split == "columns" else 0)[rank]
        pieces = zip(self.keys, part if self.stacked else [part], strict=True)
        return {key: piece.clone(memory_format=torch.contiguous_format) for key, piece in pieces}

    def join(
        self, ranks: list[dict[str, Tensor]], sizes: Mapping[str, torch.Size]
    ) -> dict[str, Tensor]:
        """The weights, from the tensors of every rank."""
        parts = [
            torch.stack([held[key] for key in self.keys]) if self.stacked else held[self.keys[0]]
            for held in ranks
        ]
        if self.split == "gated":
            whole = torch.cat([part.unflatten(-2, (2, -1)) for part in parts], -2).flatten(-3, -2)
        elif self.split == "copy":
            whole = parts[0]
        else:
            whole = torch.cat(parts, dim=-1 if self.split == "columns" else 0)
        rows = [sizes[name][0] // self.groups for name in self.names]
        grouped = whole.unflatten(0, (self.groups, -1))[:, : sum(rows)].split(rows, dim=1)
        return {name: each.flatten(0, 1) for name, each in zip(self.names, grouped, strict=True)}


def slots(shape: Shape, layers: range) -> Iterator[Slot]:
    """Yield the slots of the pipeline stage that has these layers."""
    if layers.start == 0:
        yield Slot((WORDS,), (EMBEDDING,), "words")
    for layer in layers:
        ours, theirs = f"decoder.layers.{layer}.", f"model.layers.{layer}."
        for slot in _layer(shape, routed=layer in shape.expert_layers):
            keys, names = (ours + key for key in slot.keys), (theirs + name for name in slot.names)
            yield Slot(tuple(keys), tuple(names), slot.split, slot.groups)
    if layers.stop == shape.layers:
        yield Slot((FINAL_NORM,), ("model.norm.weight",), "copy")
        if not shape.tied or layers.start > 0:  # A later stage keeps its own copy of a tied head.
            yield Slot((OUTPUT,), (EMBEDDING if shape.tied else HEAD,), "words")


def _layer(shape: Shape, routed: bool) -> Iterator[Slot]:
    yield Slot(("input_layernorm.weight",), ("input_layernorm.weight",), "copy")
    for kind in ("weight", "bias") if shape.traits.qkv_bias else ("weight",):
        names = tuple(f"self_attn.{part}_proj.{kind}" for part in "qkv")
        yield Slot((f"self_attention.linear_qkv.{kind}",), names, "rows", shape.kv_heads)
    for part in "qk" if shape.traits.qk_norm else "":
        key = f"self_attention.{part}_layernorm.weight"
        yield Slot((key,), (f"self_attn.{part}_norm.weight",), "copy")
    yield Slot(("self_attention.linear_proj.weight",), ("self_attn.o_proj.weight",), "columns")
    yield Slot(("pre_mlp_layernorm.weight",), ("post_attention_layernorm.weight",), "copy")
    if not routed:
        names = ("mlp.gate_proj.weight", "mlp.up_proj.weight")
        yield Slot(("mlp.linear_fc1.weight",), names, "gated")
        yield Slot(("mlp.linear_fc2.weight",), ("mlp.down_proj.weight",), "columns")
        return
    yield Slot(("mlp.router.weight",), ("mlp.gate.weight",), "copy")
    first, second = (
        tuple(f"mlp.experts.local_experts.{n}.linear_fc{fc}.weight" for n in range(shape.experts))
        for fc in (1, 2)
    )
    yield Slot(first, ("mlp.experts.gate_up_proj",), "gated")
    yield Slot(second, ("mlp.experts.down_proj",), "columns")


def stored_key(key: str, first_layer: int, shape: Shape, impl: str) -> str:
    """Return a slot's key as a stage's file has it, where layers count from 0."""
    if not (found := LAYER.match(key)):
        return key
    layer, rest = int(found[1]), key[found.end() :]
    before_router = layer in shape.expert_layers and rest.startswith("pre_mlp")
    if impl == "transformer_engine" and not before_router:
        rest = _FUSED_NORMS.get(rest, rest)
    return f"decoder.layers.{layer - first_layer}.{rest}"


def slot_key(stored: str, first_layer: int) -> str:
    """Undo `stored_key`, for either implementation and for grouped experts."""
    if not (found := LAYER.match(stored)):
        return stored
    rest = stored[found.end() :]
    rest = next((plain for plain, fused in _FUSED_NORMS.items() if fused == rest), rest)
    rest = re.sub(r"experts\.(linear_fc\d\.weight)(\d+)$", r"experts.local_experts.\2.\1", rest)
    return f"decoder.layers.{int(found[1]) + first_layer}.{rest}"
