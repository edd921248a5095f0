"""Bits per byte, which compares models whatever their tokenizers."""

import math

import numpy as np


def text_bytes(targets: np.ndarray, token_bytes: np.ndarray) -> int:
    return int(token_bytes[targets[targets >= 0]].sum())


def bits_per_byte(nats: float, size: int) -> float:
    """End tokens cost bits and stand for no bytes, so this is the size of a real encoding."""
    return nats / math.log(2) / max(size, 1)
