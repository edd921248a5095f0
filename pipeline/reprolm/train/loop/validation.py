"""The held-out figures during training."""

from collections import Counter
from typing import Any

import torch

from reprolm.data.rows.bits_per_byte import bits_per_byte, text_bytes
from reprolm.data.rows.layout import INPUTS, TARGETS, blank_rows
from reprolm.model.batch import Batch
from reprolm.train.loop.batches import Batches, Generated
from reprolm.train.loop.engine import Engine
from reprolm.train.loop.objective import NextToken

PROBE_TOKENS = 64


def validate(engine: Engine, batches: Batches) -> dict[str, float]:
    """The objective's figures on the held-out rows; empty when there are none."""
    if isinstance(batches, Generated):
        return batches.validate()
    job, by_source = engine.job, {}
    total: Counter[str] = Counter()
    for name in job.val:
        sums: Counter[str] = Counter()
        for batch in batches.held_out(name):
            size = text_bytes(batch.rows[:, TARGETS].numpy(), job.token_bytes)
            sums.update(
                {**engine.measure(batch), "units": int(job.objective.units(batch)), "bytes": size}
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
    ids = job.data.row(job.sample(job.steps) - 1)[INPUTS, :PROBE_TOKENS]
    rows = blank_rows(engine.pass_rows * job.parallel.dp, job.data.length)
    rows[0, INPUTS, : len(ids)], rows[0, TARGETS, : len(ids) - 1] = ids, ids[1:]
    loss = engine.measure(Batch(torch.from_numpy(rows)), NextToken())["loss"] / (len(ids) - 1)
    return {"ids": ids.tolist(), "loss": loss, "exact": engine.dtype == torch.float32}
