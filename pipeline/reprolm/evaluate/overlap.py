"""Which examples of the tasks the workspace's training data quotes."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from reprolm.core import files, paths, phases
from reprolm.core.errors import say
from reprolm.core.phases import Phase
from reprolm.data.filter.overlap import Shard, quoted
from reprolm.data.filter.settings import FilterSettings
from reprolm.data.rows.chat_rows import open_chats
from reprolm.data.rows.layout import INPUTS, POSITIONS, Dataset
from reprolm.data.rows.token_rows import TokenRows, open_split
from reprolm.runtime.executor import Executor

_SHARD_TOKENS, _BATCH_TOKENS = 1 << 25, 1 << 18
# Batches of a token stream overlap by this much, so that no quotation is lost at a seam.
_SEAM_TOKENS = 1024
# What chat templates put between a short question and its answer, which count only side by side.
_MARKUP = re.compile(r"\A(?:assistant|model)(?:\n|\Z)|</?think>|\[/INST]|ASSISTANT:|### Response:")


class TrainingText:
    """The training split of every phase that ran. Results are kept in `.reprolm/overlap`."""

    def __init__(self, executor: Executor, code: str) -> None:
        """`code` is a checksum of the code that searches, as results hold only for that."""
        self._executor, self._code = executor, code

    def quoting(self, tasks: dict[str, list[str]], work: Path) -> dict[str, dict[str, list[int]]]:
        """Return the numbers of the quoted examples, by task and then by phase."""
        found: dict[str, dict[str, list[int]]] = {task: {} for task in tasks}
        places = [(task, number) for task, items in tasks.items() for number in range(len(items))]
        items = [item for each in tasks.values() for item in each]
        for phase in phases.trained() if items else ():
            for task, number in (places[each] for each in self._search(phase, items, work)):
                found[task].setdefault(phase.name, []).append(number)
        return found

    def _search(self, phase: Phase, items: list[str], work: Path) -> list[int]:
        # The manifest has the checksum of every file of tokens, and names their tokenizer.
        key = files.digest([self._code, files.content_digest(phase.data), items])
        if not (kept := paths.state() / "overlap" / f"{key}.json").exists():
            say(f"eval: looking for the tasks' examples in the data of {phase.name}")
            shards = {str(n): s for n, s in enumerate(_chats(phase) if phase.chat else _corpus())}
            # The filter's defaults, as a laxer filter.quote_words must not hide an overlap.
            rule = FilterSettings()
            flags = quoted(items, shards, rule.mask, rule.quote_words, self._executor, work / key)
            files.write_json(kept, np.flatnonzero(flags).tolist())
        return files.read_json(kept)


def earlier_training() -> str | None:
    """The setting by which pretraining went on from weights whose data is not known here."""
    specs = map(files.read_json, (paths.MODEL_SPEC, phases.PRETRAIN.branch_spec))
    return next((spec["key"] for spec in specs if spec["name"]), None)


def _corpus() -> Iterator[Shard]:
    """The clean text, and the pretokenized sources, which have none."""
    listed = map(Path, files.read_manifest(paths.CLEAN)["files"])
    parts = [part for part in listed if part.parts[0] == "train" and part.suffix == ".parquet"]
    yield from (partial(_texts, (paths.CLEAN / part).absolute()) for part in parts)
    eos, as_text = files.read_manifest(paths.TOKENS)["eos"], {part.parts[1] for part in parts}
    for source, rows in open_split("train", 1).items():
        for start in range(0, 0 if source in as_text else rows.tokens, _SHARD_TOKENS):
            yield partial(_decoded, _tokenizer(), partial(_documents, rows, start, eos))


def _chats(phase: Phase) -> Iterator[Shard]:
    for rows in open_chats(phase.name, "train").values():
        size = max(1, _SHARD_TOKENS // rows.length)
        for start in range(0, len(rows), size):
            chosen = range(start, min(start + size, len(rows)))
            yield partial(_decoded, _tokenizer(), partial(_conversations, rows, chosen))


def _tokenizer() -> Path:
    return (paths.TOKENIZER / "tokenizer.json").absolute()


def _texts(part: Path) -> Iterator[pa.Array]:
    with pq.ParquetFile(part) as file:
        for group in range(file.num_row_groups):
            yield from file.read_row_group(group, ["text"], use_threads=False)["text"].chunks


def _documents(rows: TokenRows, first: int, eos: int) -> Iterator[list[np.ndarray]]:
    for start in range(first, min(first + _SHARD_TOKENS, rows.tokens), _BATCH_TOKENS):
        ids = rows.span(start, start + _BATCH_TOKENS + _SEAM_TOKENS)
        yield np.split(ids, np.flatnonzero(ids == eos) + 1)


def _conversations(rows: Dataset, chosen: range) -> Iterator[list[np.ndarray]]:
    size = max(1, _BATCH_TOKENS // rows.length)
    for start in range(0, len(chosen), size):
        batch = np.concatenate([rows.row(index) for index in chosen[start : start + size]], 1)
        yield np.split(batch[INPUTS], np.flatnonzero(batch[POSITIONS] == 0)[1:])


def _decoded(path: Path, batches: Callable[[], Iterable[list[np.ndarray]]]) -> Iterator[pa.Array]:
    tokenizer = Tokenizer.from_file(str(path))
    # A special token ends a word, and is none itself.
    added = tokenizer.get_added_tokens_decoder()
    special = [number for number, token in added.items() if token.special]
    for batch in batches():
        turns = (np.split(ids, np.flatnonzero(np.isin(ids, special))) for ids in batch)
        texts = ([tokenizer.decode(part.tolist()) for part in each] for each in turns)
        yield pa.array(("\n".join(_MARKUP.sub("", t) for t in each) for each in texts), pa.string())
