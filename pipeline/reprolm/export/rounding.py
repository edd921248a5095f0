"""Choosing the number format of an export. Training keeps its weights in fp32."""

from dataclasses import replace

import torch

from reprolm.core import paths
from reprolm.core.errors import say
from reprolm.data.rows.vocabulary import optional_json
from reprolm.export.stored_model import Model
from reprolm.model import generation

_LEAST_KEPT = 0.9


def in_precision(model: Model, wanted: str, before: Model | None) -> Model:
    """The model in `export.precision`. `before` is the one that it was fine-tuned from."""
    if wanted == "auto":
        came = optional_json(generation.SPEC).get("stored", {}).get("dtype") == "bfloat16"
        trained = not optional_json(model.place / paths.PROBE).get("exact", True)
        if not (came or trained):
            return model
        if before and (kept := kept_share(model, before)) < _LEAST_KEPT:
            say(
                f"export: bf16 would keep only {kept:.0%} of what {model.place} learnt, so it "
                "stays in fp32. export.precision=bf16 rounds it all the same."
            )
            return model
    dtype = torch.float32 if wanted == "fp32" else torch.bfloat16
    if model.config.dtype == dtype:
        return model
    return replace(model, weights=lambda name: model.weights(name).to(dtype), original=model)


def kept_share(model: Model, before: Model) -> float:
    """How much of the change from `before` is left in bf16, along the change's own direction.

    A weight that was a bf16 number is rounded back to it after a small step, such as DPO takes.
    """
    kept = whole = 0.0
    for name in model.sizes:
        now, then = model.weights(name).float(), before.weights(name).float()
        kept += float(((now.bfloat16().float() - then.bfloat16().float()) * (now - then)).sum())
        whole += float((now - then).square().sum())
    return kept / whole if whole else 1.0
