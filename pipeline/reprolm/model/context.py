"""RoPE for a longer context than a model was trained at. Imports no torch."""

from collections.abc import Mapping
from typing import Any

from reprolm.core.errors import UserError
from reprolm.model.families import rope_of
from reprolm.model.settings import ModelShape

_ORIGINAL = "original_max_position_embeddings"
Rope = dict[str, Any]


def rope_for(shape: ModelShape, before: Rope, positions: int) -> Rope:
    """The RoPE that `shape` asks for, in a model that had `before` over so many positions."""
    rope = {"rope_type": "default", "rope_theta": shape.rope_base}
    if shape.rope_scaling is None:
        return rope
    original = before.get(_ORIGINAL, positions)  # A second stretch starts from the first context.
    if shape.length <= original:
        raise UserError(
            f"model.rope_scaling is yarn, which needs a model to go on from whose context is "
            f"shorter than model.length ({shape.length}). Set pretrain.branch_from or "
            "model.init_from and a greater length, or model.rope_scaling=null."
        )
    return rope | {"rope_type": "yarn", "factor": shape.length / original, _ORIGINAL: original}


def extended(config: Mapping[str, Any], shape: ModelShape, place: object) -> Rope | None:
    """The RoPE of a stored model at `shape.length`; None if it has that many positions already."""
    positions, rope = config.get("max_position_embeddings") or shape.length, rope_of(config)
    if shape.length <= positions:
        return None
    # params.yaml always has a base, so only one above the model's is known to be meant.
    base = max(shape.rope_base, rope["rope_theta"])
    if shape.rope_scaling and rope["rope_type"] in ("default", "yarn"):
        return rope_for(shape, rope, positions) | {"rope_theta": base}
    if base > rope["rope_theta"] and not shape.rope_scaling:
        return rope | {"rope_theta": base}
    yarn = "model.rope_scaling=yarn, or " * (not shape.rope_scaling)
    instead = f", in place of yarn, as its RoPE is {rope['rope_type']}" * (not yarn)
    raise UserError(
        f"model.length is {shape.length}, but {place} has only {positions} positions. To extend "
        f"them, set {yarn}a model.rope_base above its {rope['rope_theta']:g}{instead}."
    )
