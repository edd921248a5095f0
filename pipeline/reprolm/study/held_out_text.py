"""The bits that any model, under its own tokenizer, needs for the workspace's held-out text."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from tokenizers import Tokenizer
from torch.nn.functional import cross_entropy

from reprolm.core import paths
from reprolm.core.progress import Progress
from reprolm.data.rows.layout import IGNORED
from reprolm.data.rows.token_rows import open_split
from reprolm.data.sources.settings import BYTES_A_TOKEN
from reprolm.data.tokenize import clean
from reprolm.evaluate.heldout import unigram_nats
from reprolm.evaluate.models import Model

# A longer document counts as several examples.
_MOST_CHARACTERS = 32_768
_LOGITS = 2**25


@dataclass(frozen=True)
class Document:
    id: str
    text: str


def documents(tokens: int, folder: Path = paths.CLEAN) -> list[Document]:
    """The validation documents of each source, up to about this many tokens of each."""
    found = []
    for parts in clean.parts(folder, "val").values() if folder.exists() else ():
        room = tokens * BYTES_A_TOKEN
        for document in _read(parts):
            found.append(document)
            if (room := room - len(document.text.encode())) <= 0:
                break
    return found


def _read(parts: list[Path]) -> Iterator[Document]:
    for part in parts:
        for batch in pq.ParquetFile(part).iter_batches(256, columns=["id", "text"]):
            for row in batch.to_pylist():
                for start in range(0, len(row["text"]), _MOST_CHARACTERS):
                    name = row["id"] + f" from character {start}" * bool(start)
                    yield Document(name, row["text"][start : start + _MOST_CHARACTERS])


@torch.inference_mode()
def bits(model: Model, texts: list[str], length: int | None = None) -> np.ndarray:
    """For each text, which is read in windows of the model's context, or of `length` if less."""
    tokenizer, size = model.tokenizer, min(length or model.context, model.context)
    first = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    windows = [
        (number, [first, *ids][start : start + size + 1])
        for number, ids in enumerate(tokenizer(texts, **options)["input_ids"])
        for start in range(0, len(ids), size)
    ]
    windows.sort(key=lambda window: -len(window[1]))
    nats = np.zeros(len(texts))
    with Progress(f"{model.name} on text", len(windows), "seq") as progress:
        while windows:
            count = max(1, _LOGITS // (len(windows[0][1]) * len(tokenizer)))
            (numbers, rows), windows = zip(*windows[:count], strict=True), windows[count:]
            ids = torch.tensor([row + [IGNORED] * (len(rows[0]) - len(row)) for row in rows])
            logits = model.logits(ids[:, :-1].clamp(min=0), ids.shape[1] - 1, use_cache=False)
            targets = ids[:, 1:].flatten().to(logits.device)
            losses = cross_entropy(logits.flatten(0, 1).float(), targets, reduction="none")
            model.check_finite(losses)
            np.add.at(nats, list(numbers), losses.view(len(rows), -1).sum(1).cpu().numpy())
            progress.advance(len(rows))
    return nats / math.log(2)


def unigram_bits(texts: list[str]) -> np.ndarray:
    """Under the workspace's tokenizer, by each token's frequency in its training data."""
    tokenizer = Tokenizer.from_file(str(paths.TOKENIZER / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    nats = unigram_nats(open_split("train", 1), max(tokenizer.get_vocab().values()) + 1)
    rows = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return np.array([nats[row.ids].sum() for row in rows]) / math.log(2)
