"""The model: a shape to train from scratch, or a checkpoint to start from."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from reprolm.core.marks import Added, ReplacedBy
from reprolm.core.params import Count, Positive
from reprolm.data.rows.settings import ModelLength
from reprolm.model.families import ACTIVATIONS, FAMILIES

# With init_from the shape is the checkpoint's, whose checksum is then in a run's identity.
_SHAPE = ReplacedBy("model.start")


class ModelShape(ModelLength):
    family: Annotated[Literal[*FAMILIES], _SHAPE] = "llama"  # type: ignore[valid-type]
    """The transformers class. init_from brings its own and its shape, and refuses changes."""
    width: Annotated[Positive, _SHAPE] = 256
    """The hidden size."""
    layers: Annotated[Positive, _SHAPE] = 4
    """Transformer layers."""
    heads: Annotated[Positive, _SHAPE] = 4
    """Query heads."""
    kv_heads: Annotated[Positive, _SHAPE] = 4
    """Key and value heads; fewer than heads groups the queries."""
    ffn: Annotated[Positive, _SHAPE] = 704
    """The inner size of an MLP, or of each expert."""
    activation: Annotated[Literal[*ACTIVATIONS], _SHAPE, Added("silu")] = "silu"  # type: ignore[valid-type]
    """What gates an MLP. GGUF and Megatron take only silu."""
    vocab_size: Annotated[Positive | None, _SHAPE] = None
    """Rows of the embedding; null follows the tokenizer."""
    tied: Annotated[bool, _SHAPE] = True
    """Whether the output head shares the embedding."""
    norm_eps: Annotated[float, Field(gt=0), _SHAPE] = 1e-5
    """RMSNorm's epsilon."""
    rope_base: Annotated[float, Field(gt=1), _SHAPE] = 10000.0
    """The base of RoPE's frequencies."""
    rope_scaling: Annotated[Literal["yarn"] | None, Added(None)] = None
    """yarn stretches RoPE from the context of init_from or branch_from to this length."""
    experts: Annotated[Count, _SHAPE] = 0
    """qwen3_moe: experts in each of expert_layers."""
    active_experts: Annotated[Count, _SHAPE] = 0
    """qwen3_moe: experts that each token goes to."""
    expert_layers: Annotated[list[Count], _SHAPE] = []
    """qwen3_moe: the layers that have experts, counted from 0."""
    balance_weight: Annotated[float, Field(ge=0), _SHAPE] = 0.01
    """qwen3_moe: weight of the load-balance loss."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"model.width ({self.width}) must be a multiple of twice model.heads "
                f"({self.heads}), as RoPE turns pairs."
            )
        if self.heads % self.kv_heads:
            raise ValueError(
                f"model.heads ({self.heads}) must be a multiple of model.kv_heads "
                f"({self.kv_heads})."
            )
        if not FAMILIES[self.family].experts:
            if self.experts or self.active_experts or self.expert_layers:
                routed = " or ".join(name for name, family in FAMILIES.items() if family.experts)
                raise ValueError(f"model.experts and its like need model.family={routed}.")
        elif not 1 <= self.active_experts <= self.experts:
            raise ValueError(f"model.active_experts must be 1 to model.experts ({self.experts}).")
        elif not self.expert_layers or max(self.expert_layers) >= self.layers:
            raise ValueError(f"model.expert_layers must list layers from 0 to {self.layers - 1}.")
        return self


class ModelSettings(ModelShape):
    init_from: str | None = None
    """A Hugging Face id or folder to start from; null trains from scratch."""
    revision: str | None = None
    """A branch, tag or commit of init_from."""
