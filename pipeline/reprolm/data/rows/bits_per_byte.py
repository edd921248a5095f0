"""Bits per byte, which compares models whatever their tokenizers."""

import math

import numpy as np


def text_bytes(targets: np.ndarray, token_bytes: np.ndarray) -> int:
    """Count the bytes of text that the targets stand for, skipping the ignored ones."""
    return int(token_bytes[targets[targets >= 0]].sum())


def bits_per_byte(nats: float, size: int) -> float:
    """Convert a summed loss to bits per byte. End tokens add to the loss, but not to `size`."""
    return nats / math.log(2) / max(size, 1)
