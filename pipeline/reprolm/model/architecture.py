"""The transformers configuration of the model that is trained."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig

from reprolm.core import files
from reprolm.core.errors import UserError, say
from reprolm.data.rows.vocabulary import Vocabulary
from reprolm.model import context
from reprolm.model.families import check_trainable, sliding_window_key
from reprolm.model.precision import settle_cpu_kernels
from reprolm.model.settings import ModelShape


def from_shape(
    shape: ModelShape, vocabulary: Vocabulary, rope: context.Rope | None = None
) -> PreTrainedConfig:
    """Build the configuration of a model that is trained from scratch. A branch has its `rope`."""
    rows = shape.vocab_size or len(vocabulary)
    if rows < len(vocabulary):
        raise UserError(
            f"model.vocab_size is {rows}, but the tokenizer has {len(vocabulary)} tokens. "
            "Set model.vocab_size=null to follow it."
        )
    if rows > len(vocabulary):
        say(f"The model has {rows} embeddings, and the tokenizer uses {len(vocabulary)} of them.")
    experts: dict[str, Any] = {}
    if shape.experts:
        experts = {
            "num_experts": shape.experts,
            "num_experts_per_tok": shape.active_experts,
            "moe_intermediate_size": shape.ffn,
            "mlp_only_layers": sorted(set(range(shape.layers)) - set(shape.expert_layers)),
            "norm_topk_prob": True,
            "router_aux_loss_coef": shape.balance_weight,
        }
    config = AutoConfig.for_model(
        shape.family,
        vocab_size=rows,
        hidden_size=shape.width,
        intermediate_size=shape.ffn,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        head_dim=shape.width // shape.heads,
        max_position_embeddings=shape.length,
        rms_norm_eps=shape.norm_eps,
        hidden_act=shape.activation,
        rope_parameters=rope or {"rope_type": "default", "rope_theta": shape.rope_base},
        tie_word_embeddings=shape.tied,
        bos_token_id=vocabulary.bos,
        eos_token_id=vocabulary.eos,
        **experts,
    )
    # Training attends to the whole sequence, and some classes have a window by default.
    if key := sliding_window_key(config.to_dict()):
        setattr(config, key, None)
    return config


def from_folder(
    folder: Path, vocabulary: Vocabulary, shape: ModelShape | None = None
) -> PreTrainedConfig:
    """Read a stored model's configuration, with room for added tokens and for `shape.length`."""
    check_trainable(files.read_json(folder / "config.json"), folder)
    config = AutoConfig.from_pretrained(folder)
    check_trainable(config.to_dict(), folder)  # Now with the defaults of its class.
    if shape and (rope := context.extended(config.to_dict(), shape, folder)):
        say(f"Extending the context from {config.max_position_embeddings} to {shape.length}.")
        config.rope_parameters, config.max_position_embeddings = rope, shape.length
    if len(vocabulary) > config.vocab_size:
        say(f"Growing the embeddings from {config.vocab_size} to {len(vocabulary)} tokens.")
        config.vocab_size = len(vocabulary)
    return config


def skeleton(config: PreTrainedConfig) -> Any:
    """Build the transformers model on the meta device, where tensors have shapes but no memory."""
    settle_cpu_kernels()
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, experts_implementation="eager"
        )


def flops_per_token(config: PreTrainedConfig, length: int) -> float:
    """Count forward and backward FLOPs as the PaLM paper does, with only the active experts."""
    model = skeleton(config)
    weights = model.lm_head.weight.numel()
    for name, parameter in model.model.layers.named_parameters():
        used = config.num_experts_per_tok / config.num_experts if ".experts." in name else 1
        weights += used * parameter.numel()
    queries = model.model.layers[0].self_attn.q_proj.out_features
    return 6 * weights + 12 * config.num_hidden_layers * queries * length
