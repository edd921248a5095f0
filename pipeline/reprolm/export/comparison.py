"""Comparing what an export reloads with the model that it was written from."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from reprolm.core import files, paths
from reprolm.core.errors import UserError
from reprolm.export.stored_model import Model

# A trainer in bf16 rounds each activation, and the check runs in fp32.
_TOLERANCE = {True: 1e-3, False: 5e-2}
_MOST_ROUNDING = 0.5
_TEXT = (
    "The river rises in the hills north of the town, and reaches the sea 120 miles later. In the "
    "spring of 1913 it broke its banks, and the people who lived there built a wall of stone."
)


def probe_ids(source: Model) -> list[int]:
    """Return the tokens on which the trainer recorded a loss, or else those of a fixed sentence."""
    if (path := source.place / paths.PROBE).exists():
        return files.read_json(path)["ids"]
    return source.tokenizer.encode(_TEXT)[: source.shape.length]


def against_trainer(source: Model, logits: Callable[[list[int]], Tensor]) -> dict[str, float]:
    """Check that `logits` reproduces the trainer's probe loss, if the model has one."""
    if not (path := source.place / paths.PROBE).exists():
        return {}
    if source.original:
        return _against_original(source, source.original, logits)
    probe = files.read_json(path)
    ids, tolerance = probe["ids"], _TOLERANCE[probe["exact"]]
    losses = _losses(logits, ids)
    loss = losses.mean().item()
    agrees = math.isclose(loss, probe["loss"], rel_tol=tolerance / 10, abs_tol=tolerance)
    if not agrees and not probe["exact"]:
        # Some models are far more sensitive to rounding, so measure how much this one is.
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
            rounding = (_losses(source.logits, ids) - losses).abs().mean().item()
        agrees = abs(loss - probe["loss"]) <= tolerance + min(rounding, _MOST_ROUNDING)
    if not agrees:
        raise UserError(
            f"the export of {source.place} is not the trained model: its loss on the probe is "
            f"{loss:.5f}, and the trainer's was {probe['loss']:.5f}."
        )
    return {"probe_difference": abs(loss - probe["loss"])}


def _against_original(
    rounded: Model, original: Model, logits: Callable[[list[int]], Tensor]
) -> dict[str, float]:
    """Two strict checks, before the rounding and after it, in place of one that allows for it."""
    ids = probe_ids(original)
    loss, expected, exact = (
        _losses(each, ids).mean().item() for each in (logits, rounded.logits, original.logits)
    )
    if not math.isclose(loss, expected, rel_tol=_TOLERANCE[True] / 10, abs_tol=_TOLERANCE[True]):
        raise UserError(
            f"the export of {original.place} is not the trained model: its loss on the probe is "
            f"{loss:.5f}, and that of the rounded weights is {expected:.5f}."
        )
    return against_trainer(original, original.logits) | {"rounding_difference": abs(loss - exact)}


def _losses(logits: Callable[[list[int]], Tensor], ids: list[int]) -> Tensor:
    scores = logits(ids)[:-1].float()
    return functional.cross_entropy(scores, torch.tensor(ids[1:]), reduction="none")


def require_identical(source: Model, reloaded: Model) -> dict[str, float]:
    """Check that both models have the same shape, and the same bits in every weight."""
    if reloaded.shape != source.shape:
        raise UserError(f"{source.place} is a {source.shape}, but reloads as a {reloaded.shape}.")
    for name in source.sizes:
        ours, theirs = source.weights(name), reloaded.weights(name)
        require_finite(source, name, ours)
        if ours.dtype != theirs.dtype or not torch.equal(ours, theirs):
            raise UserError(f"{name} does not reload as it is in {source.place}. Check the disk.")
    return {"parameters": sum(size.numel() for size in source.sizes.values())}


def require_finite(source: Model, name: str, weight: Tensor) -> None:
    if not weight.isfinite().all():
        raise UserError(f"{source.place}: {name} has values that are not finite numbers.")
