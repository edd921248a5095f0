"""The first pass over chat data: parse, check and encode each record on its own."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from reprolm.data.chat.conversation import Broken, Conversation
from reprolm.data.chat.layouts import to_conversation, to_pair
from reprolm.data.chat.targets import ChatEncoder, Example
from reprolm.data.filter.parts import Part, write_ids
from reprolm.data.filter.protected import Index, protected_ids
from reprolm.data.filter.words import split_words

# One for each record that passed. `number` counts through all sources.
RECORD = np.dtype(
    [("number", "i8"), ("content", "V16"), ("prompt", "u8"), ("examples", "i4"), ("cut", "?")]
)


@dataclass(frozen=True)
class Scan:
    """The task of scanning one raw part."""

    part: Part
    pairs: bool
    tokenizer: Path
    length: int
    protected: Path | None
    quote_words: int


def scan(task: Scan, out: Path) -> None:
    """Write a part's tokens, reply masks, `RECORD`s and dropped records into `out`."""
    encoder, records, sizes, ids = ChatEncoder.load(task.tokenizer), [], [], []
    with (
        (out / "tokens").open("wb") as tokens,
        (out / "marks").open("wb") as marks,
        (out / "dropped").open("w") as dropped,
    ):
        for first, batch in task.part.batches("id", "record"):
            ids.append(batch["id"])
            parsed = [_parse(record, task.pairs) for record in batch["record"].to_pylist()]
            for row, match in _protected(parsed, task):
                parsed[row] = Broken("protected", f"it quotes {match}")
            for number, sides in enumerate(parsed, first):
                try:
                    if isinstance(sides, Broken):
                        raise sides
                    examples, cut = _encode(sides, encoder, task.length + 1)
                except Broken as broken:
                    dropped.write(json.dumps([number, broken.reason, broken.detail]) + "\n")
                    continue
                content = xxhash.xxh3_128()
                for example in examples:
                    for file, values in zip((tokens, marks), example, strict=True):
                        file.write(values.data)
                        content.update(values.data)
                    sizes.append(len(example.ids))
                key = _prompt_key(sides[0])
                records.append((number, content.digest(), key, len(examples), cut))
    np.array(records, RECORD).tofile(out / "records")
    np.array(sizes, np.int64).tofile(out / "sizes")
    write_ids(out, ids)


def read_records(folder: Path) -> np.ndarray:
    return np.fromfile(folder / "records", RECORD)


def read_examples(folder: Path) -> Iterator[list[Example]]:
    """Yield the examples of each record that `scan` did not drop."""
    ids, marks = np.fromfile(folder / "tokens", np.int32), np.fromfile(folder / "marks", bool)
    ends = np.cumsum(np.fromfile(folder / "sizes", np.int64))
    examples = map(Example, np.split(ids, ends), np.split(marks, ends))
    for count in read_records(folder)["examples"]:
        yield [next(examples) for _ in range(count)]


def read_dropped(folder: Path) -> list[tuple[int, str, str]]:
    """Return the number, reason and detail of each record that `scan` dropped."""
    return [tuple(json.loads(line)) for line in (folder / "dropped").read_bytes().splitlines()]


def _parse(record: str, pairs: bool) -> tuple[Conversation, ...] | Broken:
    try:
        value = json.loads(record)
        return to_pair(value) if pairs else (to_conversation(value),)
    except Broken as broken:
        return broken


def _protected(
    parsed: list[tuple[Conversation, ...] | Broken], task: Scan
) -> Iterator[tuple[int, str]]:
    """Yield (row, protected id) where a conversation or one question quotes protected text."""
    if task.protected is None:
        return
    rows, texts = [], []
    for row, sides in enumerate(parsed):
        if not isinstance(sides, Broken):
            own = [*sides[0].said_by("user"), *("\n".join(side.texts()) for side in sides)]
            rows += [row] * len(own)
            texts += [text.encode(errors="replace") for text in own]
    words = split_words(pa.array(texts, pa.large_string()))
    matches = list(Index(task.protected).matches(words, task.quote_words))
    names = protected_ids(task.protected, np.array([match[1] for match in matches], np.int64))
    yield from zip((rows[match[0]] for match in matches), names, strict=True)


def _encode(
    sides: tuple[Conversation, ...], encoder: ChatEncoder, limit: int
) -> tuple[list[Example], bool]:
    """Return a conversation's examples or a pair's two, and whether later replies were cut off."""
    if len(sides) == 1:
        replies = sides[0].replies()
        if not (examples := encoder.examples(sides[0], replies, limit)):
            raise Broken("too_long", "its first reply ends past model.length")
        return examples, sum(map(count_replies, examples)) < len(replies)
    halves = [half for side in sides for half in encoder.examples(side, side.replies()[-1:], limit)]
    if len(halves) < 2:
        raise Broken("too_long", "a reply ends past model.length")
    if np.array_equal(halves[0].ids, halves[1].ids):
        raise Broken("same_replies", "the chosen reply is the rejected one")
    return halves, False


def count_replies(example: Example) -> int:
    """Count the runs of marked tokens."""
    return int(np.count_nonzero(example.marks[1:] > example.marks[:-1]))


def _prompt_key(conversation: Conversation) -> int:
    """Hash the system and user turns, ignoring case and spaces. This decides the record's split."""
    asked = "".join("".join(conversation.said_by("system", "user")).casefold().split())
    return xxhash.xxh3_64_intdigest(asked.encode())
