"""Bits per byte, which compares models whatever their tokenizers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np


def text_bytes(targets: np.ndarray, token_bytes: np.ndarray) -> int:
    """Count the bytes of text that the targets stand for, skipping the ignored ones."""
    return int(token_bytes[targets[targets >= 0]].sum())


def bits_per_byte(nats: float, size: int) -> float:
    """Convert a summed loss to bits per byte. End tokens add to the loss, but not to `size`."""
    return nats / math.log(2) / max(size, 1)


def unlearnt(scores: dict[str, Any]) -> Iterator[str]:
    """A sentence for each model in eval's figures that predicts text worse than token counts do."""
    floor = scores.get("unigram", {}).get("val_bpb", math.inf)
    for name, own in scores.items():
        if isinstance(own, dict) and own.get("val_bpb", 0) > floor:
            yield (
                f"{name} is worse than a unigram model, which ignores all context: "
                f"{own['val_bpb']:.3f} bits per byte against {floor:.3f}."
            )
