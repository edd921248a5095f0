"""Held-out loss by transformers' own forward pass, and a unigram baseline on the same tokens."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from reprolm.core.errors import UserError
from reprolm.core.progress import Progress
from reprolm.data.rows.bits_per_byte import bits_per_byte, text_bytes
from reprolm.data.rows.layout import INPUTS, POSITIONS, TARGETS, Dataset, spread
from reprolm.data.rows.token_rows import TokenRows

UNIGRAM_TOKENS = 100_000_000
_LOGITS, _LEAST_POSITIONS = 2**24, 512


@dataclass
class _Score:
    token_bytes: np.ndarray
    nats: float = 0.0
    tokens: int = 0
    size: int = 0

    def add(self, nats: float, targets: np.ndarray) -> None:
        self.nats += nats
        self.tokens += int((targets >= 0).sum())
        self.size += text_bytes(targets, self.token_bytes)

    def figures(self) -> dict[str, float]:
        if not self.tokens:
            return {}
        return {"val_loss": self.nats / self.tokens, "val_bpb": bits_per_byte(self.nats, self.size)}


def _batches(dataset: Dataset, tokens: int, size: int) -> Iterator[np.ndarray]:
    chosen = spread(dataset, tokens)
    for start in range(0, len(chosen), size):
        yield np.stack([dataset.row(index) for index in chosen[start : start + size]])


def summed_nats(model: Any, rows: torch.Tensor) -> float:
    # With no mask and no cache, transformers keeps apart what restarts its positions.
    out = model.model(rows[:, INPUTS], position_ids=rows[:, POSITIONS], use_cache=False)
    # One long row's logits can outweigh the model.
    size = max(_LEAST_POSITIONS, _LOGITS // model.config.vocab_size)
    hidden, targets = out.last_hidden_state.flatten(0, 1), rows[:, TARGETS].flatten()
    return sum(
        cross_entropy(model.lm_head(some).float(), theirs, reduction="sum").item()
        for some, theirs in zip(hidden.split(size), targets.split(size), strict=True)
    )


@torch.inference_mode()
def held_out(
    model: Any, label: str, val: Mapping[str, Dataset], tokens: int, token_bytes: np.ndarray
) -> dict[str, float]:
    """Return the loss and bits per byte on about `tokens` tokens of each validation source."""
    score = _Score(token_bytes)
    with Progress(label, sum(len(spread(d, tokens)) for d in val.values()), "seq") as progress:
        for dataset in val.values():
            size = max(1, _LOGITS // (dataset.length * model.config.vocab_size))
            for batch in _batches(dataset, tokens, size):
                nats = summed_nats(model, torch.from_numpy(batch).to(model.device))
                if not math.isfinite(nats):
                    raise UserError(f"{label}: the loss is {nats}. Try eval.precision=fp32.")
                score.add(nats, batch[:, TARGETS])
                progress.advance(len(batch))
    return score.figures()


def unigram_nats(train: Mapping[str, TokenRows], vocabulary: int) -> np.ndarray:
    """Each token's loss by its frequency in the training data, with add-one smoothing."""
    counts, total = np.ones(vocabulary), sum(source.tokens for source in train.values())
    stride = 2**16 * max(1, total // UNIGRAM_TOKENS)
    for source in train.values():
        for start in range(0, source.tokens, stride):
            counts += np.bincount(source.span(start, start + 2**16), minlength=len(counts))
    return -np.log(counts / counts.sum())


def unigram(
    train: Mapping[str, TokenRows], val: Mapping[str, Dataset], tokens: int, token_bytes: np.ndarray
) -> dict[str, float]:
    """Score the same tokens as `held_out` does, with no context."""
    nats, score = unigram_nats(train, len(token_bytes)), _Score(token_bytes)
    for dataset in val.values():
        for batch in _batches(dataset, tokens, 256):
            targets = batch[:, TARGETS]
            score.add(float(nats[targets[targets >= 0]].sum()), targets)
    return score.figures()
