"""Deciding, over all sources at once, which records are duplicates and which are held out."""

import numpy as np

from reprolm.core.errors import warn

# `original` is the number of the first record with the same tokens, which may be its own.
VERDICT = np.dtype([("original", "i8"), ("val", "?")])


def judge(records: np.ndarray, source_ends: list[int], val_share: float, role: str) -> np.ndarray:
    """Return a `VERDICT` for each record: which one it repeats, and whether it is held out.

    The split follows from the prompt's hash, so adding data moves no record to the other side.
    """
    verdicts = np.zeros(len(records), VERDICT)
    _, firsts, groups = np.unique(records["content"], return_index=True, return_inverse=True)
    verdicts["original"] = records["number"][firsts[groups]]
    kept, prompts = verdicts["original"] == records["number"], records["prompt"]
    val = prompts < np.uint64(int(val_share * 2**64))
    sources = np.searchsorted(source_ends, records["number"], "right")
    owned = [own for n in range(len(source_ends)) if (own := kept & (sources == n)).any()]
    # The hashes of a small source can all fall on one side. Move what another share would first.
    for own in owned:
        if val[own].all():
            val[prompts == prompts[own].max()] = False
    if val_share and kept.any() and not val[kept].any():
        needed = [prompts[own].max() for own in owned]
        if len(spare := np.setdiff1d(prompts[kept], needed)):
            val[prompts == spare.min()] = True
            warn(
                f"{role}.val_share chose none of the {kept.sum():,} records, so one prompt is held "
                "out. Raise it for a steadier validation loss."
            )
    verdicts["val"] = val
    return verdicts
