"""A quality classifier: logistic regression on the TF-IDF of hashed words and pairs of words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from reprolm.core.errors import UserError
from reprolm.data.filter import masks
from reprolm.data.filter.parts import Part
from reprolm.data.filter.words import content_hashes, split_words

LEVELS = 1 << 16
"""A score is the probability of being good, in this many steps."""
_BITS, _MOST_CHARS, _FOLDS, _STRENGTH = 20, 16_384, 5, 10.0
_MOST_EXAMPLES = 20_000
_MODEL = "model.npy"


@dataclass(frozen=True)
class Training:
    good: list[Part]
    bad: list[Part]
    mask: Sequence[str]


def train(task: Training, out: Path) -> dict[str, Any]:
    """Write the model. Returns the counts of examples, and the AUC on held-out folds."""
    good, bad = (_examples(parts, task.mask) for parts in (task.good, task.bad))
    if min(len(good), len(bad)) < 2 * _FOLDS:
        raise UserError(
            f"filter.quality has {len(good)} good and {len(bad)} bad documents, and needs "
            f"{2 * _FOLDS} of each. Add some, or set `format: paragraphs` on a source."
        )
    counts = _counts(pa.concat_arrays([good, bad]))
    labels = np.repeat([1, 0], [len(good), len(bad)])
    np.save(out / _MODEL, _fit(counts, labels))
    return {"good": len(good), "bad": len(bad), "auc": round(_held_out_auc(counts, labels), 4)}


def scores(model: Path, texts: pa.Array) -> NDArray[np.uint16]:
    probabilities = 1 / (1 + np.exp(-_logits(_load(model), _counts(texts))))
    return np.minimum(probabilities * LEVELS, LEVELS - 1).astype(np.uint16)


def threshold(histogram: NDArray[np.int64], keep: float) -> int:
    """The highest score that at least this share of the documents reach."""
    reaching = histogram[::-1].cumsum()[::-1]
    return int(np.flatnonzero(reaching >= keep * reaching[0])[-1])


def _examples(parts: list[Part], mask: Sequence[str]) -> pa.Array:
    """Distinct documents, chosen and ordered by their hashes, so that no order of files matters."""
    texts = pa.array([], pa.large_string())
    for _, batch in (each for part in parts for each in part.batches("text")):
        heads = pc.utf8_slice_codeunits(masks.masked(batch["text"], mask), 0, _MOST_CHARS)
        texts = pa.concat_arrays([texts, heads.cast(pa.large_string())])
        texts = texts.take(
            np.unique(content_hashes(texts)[0], return_index=True)[1][:_MOST_EXAMPLES]
        )
    return texts


def _counts(texts: pa.Array) -> Any:
    """A sparse matrix with 1 + ln(count) of each document's words and pairs."""
    from scipy import sparse

    words = split_words(pc.utf8_slice_codeunits(texts, 0, _MOST_CHARS))
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(words.starts))
    same = rows[1:] == rows[:-1]
    pairs = (words.hashes[:-1] * np.uint32(0x85EBCA6B) + words.hashes[1:])[same]
    columns = np.concatenate([words.hashes, pairs]) * np.uint32(0x9E3779B1) >> np.uint32(32 - _BITS)
    places = np.concatenate([rows, rows[1:][same]]), columns.astype(np.int32)
    counts = sparse.csr_array((np.ones(len(columns), np.float32), places), (len(texts), 1 << _BITS))
    counts.data = 1 + np.log(counts.data.astype(np.float64))
    return counts


def _weighted(counts: Any, idf: NDArray[np.float64]) -> Any:
    features = counts.copy()
    features.data *= idf[features.indices]
    lengths = np.sqrt((features * features).sum(axis=1))
    features.data /= np.repeat(np.maximum(lengths, 1e-9), np.diff(features.indptr))
    return features


def _fit(counts: Any, labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """The rows of IDF and of weights, each with the bias after it."""
    from sklearn.linear_model import LogisticRegression

    documents = np.bincount(counts.indices, minlength=1 << _BITS)
    # What one example alone has says nothing of the others.
    idf = (1 + np.log((1 + len(labels)) / (1 + documents))) * (documents > 1)
    options = {"solver": "liblinear", "class_weight": "balanced", "random_state": 0}
    fitted = LogisticRegression(C=_STRENGTH, **options).fit(_weighted(counts, idf), labels)
    # Rounded, so that a processor's last bits do not reach the corpus.
    return np.stack([np.append(idf, 0), np.append(fitted.coef_, fitted.intercept_)]).round(4)


def _logits(model: NDArray[np.float64], counts: Any) -> NDArray[np.float64]:
    return _weighted(counts, model[0]) @ model[1, :-1] + model[1, -1]


def _held_out_auc(counts: Any, labels: NDArray[np.int64]) -> float:
    from sklearn.metrics import roc_auc_score

    folds = [np.arange(len(labels)) % _FOLDS == fold for fold in range(_FOLDS)]
    found = (
        roc_auc_score(labels[f], _logits(_fit(counts[~f], labels[~f]), counts[f])) for f in folds
    )
    return float(sum(found)) / _FOLDS


@lru_cache(maxsize=1)
def _load(folder: Path) -> NDArray[np.float64]:
    return np.load(folder / _MODEL)
