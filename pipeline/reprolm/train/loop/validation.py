"""The held-out figures during training."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reprolm.data.rows.bits_per_byte import bits_per_byte, text_bytes
from reprolm.data.rows.layout import INPUTS, TARGETS, Dataset, blank_rows, spread
from reprolm.train.loop.engine import Engine
from reprolm.train.loop.objective import NextToken

PROBE_TOKENS = 64


def passes(engine: Engine, dataset: Dataset, indices: list[int]) -> Iterator[Tensor]:
    """These rows in the groups that `engine.measure` takes, the last one padded."""
    size = engine.pass_rows * engine.job.parallel.dp
    for start in range(0, len(indices), size):
        some = np.stack([dataset.row(index) for index in indices[start : start + size]])
        rows = np.zeros((size, *some.shape[1:]), np.int64)
        rows[:, :3], rows[: len(some)] = blank_rows(1, dataset.length), some
        yield torch.from_numpy(rows)


def validate(engine: Engine) -> dict[str, float]:
    job, by_source = engine.job, {}
    total: Counter[str] = Counter()
    for name, dataset in job.val.items():
        sums: Counter[str] = Counter()
        for rows in passes(engine, dataset, spread(dataset, job.phase.val_tokens)):
            size = text_bytes(rows[:, TARGETS].numpy(), job.token_bytes)
            sums.update(
                {**engine.measure(rows), "units": int(job.objective.units(rows)), "bytes": size}
            )
        total.update(sums)
        if sums["units"]:
            by_source[f"val_bpb_by_source.{name}"] = bits_per_byte(sums["loss"], sums["bytes"])
    if not by_source:
        return {}
    figures = {f"val_{name}": total[name] / total["units"] for name in job.objective.figures}
    if isinstance(job.objective, NextToken):
        figures |= {"val_bpb": bits_per_byte(total["loss"], total["bytes"]), **by_source}
    return figures


def probe(engine: Engine) -> dict[str, Any]:
    """A few tokens and the loss that the live network gives them, for export to check against."""
    job = engine.job
    ids = job.data.rows(job.sample(job.steps) - 1, job.sample(job.steps))[0, INPUTS, :PROBE_TOKENS]
    rows = blank_rows(engine.pass_rows * job.parallel.dp, job.data.length)
    rows[0, INPUTS, : len(ids)], rows[0, TARGETS, : len(ids) - 1] = ids, ids[1:]
    loss = engine.measure(torch.from_numpy(rows), NextToken())["loss"] / (len(ids) - 1)
    return {"ids": ids.tolist(), "loss": loss, "exact": engine.dtype == torch.float32}
