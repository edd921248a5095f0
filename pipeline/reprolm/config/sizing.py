"""One dial for a model's size: its depth, with the proportions of the model in the settings."""

from typing import Any

from reprolm.core.errors import UserError


def at_depth(values: dict[str, Any], depth: int) -> dict[str, Any]:
    """The settings with this many layers. The width follows, in whole heads of the same size."""
    model, pretrain = values["model"], values["pretrain"]
    if model["init_from"]:
        raise UserError(
            "a depth sizes a model from scratch, but model.init_from has its own shape."
        )
    if depth < 1:
        raise UserError(f"a depth is 1 or more, not {depth}.")
    heads = max(1, round(model["heads"] * depth / model["layers"]))
    most = max(1, heads * model["kv_heads"] // model["heads"])
    routed = [n for n in range(depth) if n * model["layers"] // depth in model["expert_layers"]]
    shape = {
        "layers": depth,
        "heads": heads,
        "kv_heads": max(count for count in range(1, most + 1) if heads % count == 0),
        "width": model["width"] // model["heads"] * heads,
        "ffn": 8 * max(1, round(model["ffn"] * heads / model["heads"] / 8)),
        "expert_layers": routed or [depth - 1] * bool(model["experts"]),
    }
    if pretrain["optimizer"] == "muon":  # With this, its rate carries over to the new width.
        pretrain = pretrain | {"base_width": pretrain["base_width"] or model["width"]}
    return values | {"model": model | shape, "pretrain": pretrain}
