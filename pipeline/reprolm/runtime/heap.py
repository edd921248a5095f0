"""The C allocator's settings for training on a CPU."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameter numbers, from malloc.h.


def keep_freed_memory() -> None:
    """Stop glibc from returning freed activations to the kernel, which zeroes them every step."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 2**25)
        mallopt(_TRIM_THRESHOLD, 2**30)
