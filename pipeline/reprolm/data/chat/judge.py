"""The first pass over chat data: parse, check and encode each record on its own."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import xxhash

from reprolm.data.chat.conversation import Broken, Conversation
from reprolm.data.chat.fast_encoder import FastEncoder
from reprolm.data.chat.fields import shown
from reprolm.data.chat.replies import Text
from reprolm.data.chat.screen import Screen, Sides
from reprolm.data.chat.split import prompt_keys
from reprolm.data.chat.targets import ChatEncoder
from reprolm.data.filter.parts import Part, write_ids
from reprolm.data.rows.packing import Example
from reprolm.data.tokenize.encoder import Disagreement

# One for each record that passed. `number` counts through all sources.
RECORD = np.dtype(
    [("number", "i8"), ("content", "V16"), ("keys", "u8", 3), ("examples", "i4"), ("cut", "?")]
)
# gigatoken takes longer to load than `tokenizers` takes for a smaller batch.
FAST_BYTES = 1 << 19
# No real text has longer tokens on average, so a huge record is not encoded only to be cut.
_CHARS_PER_TOKEN = 100
# A record is measured up to at least this many tokens, to name the length that it needs.
_MEASURED = 4096
# Each step is taken for this many records before the next, which keeps its code in the CPU's cache.
_GROUP = 1024


@dataclass(frozen=True)
class Scan:
    """The task of scanning one raw part."""

    part: Part
    screen: Screen
    tokenizer: Path
    length: int
    whole: bool = False
    """Whether a record counts only up to its last reply. It then has a row to itself."""


def scan(task: Scan, out: Path) -> dict[str, Any]:
    """Write a part's tokens, reply masks, `RECORD`s and dropped records into `out`.

    Returns the unused columns, the renamed names, and for each length how many records need it.
    A record's replies share it equally, so one that is cut at a turn is lost only in part.
    """
    encoder, records, sizes, ids = ChatEncoder.load(task.tokenizer), [], [], list[Any]()
    needs, unused, limit = defaultdict[int, float](float), set[str](), task.length + 1
    with (
        (out / "tokens").open("wb", 1 << 20) as tokens,
        (out / "marks").open("wb", 1 << 20) as marks,
        (out / "dropped").open("w") as dropped,
    ):
        for first, batch in _screened(task, encoder, ids):
            for number, (sides, encoded) in enumerate(_encoded(batch, encoder, limit), first):
                try:
                    if isinstance(sides, Broken):
                        raise sides
                    unused.update(sides[0].unused)
                    examples, ends = _fitted(sides, encoded, limit)
                    if task.whole:
                        ends = [max(ends)]
                        examples = examples[-1:] if ends[0] <= limit else []
                    for end in ends:
                        needs[end - 1] += 1 / len(ends)
                    if not examples:
                        reply = "answer" if task.whole else "first reply"
                        raise Broken("too_long", f"its {reply} needs {min(ends) - 1:,} tokens")
                except Broken as broken:
                    dropped.write(json.dumps([number, broken.reason, broken.detail]) + "\n")
                    continue
                content = xxhash.xxh3_128()
                for example in examples:
                    for file, values in ((tokens, example.ids), (marks, example.marks)):
                        file.write(values.data)
                        content.update(values.data)
                    sizes.append(len(example.ids))
                keys, cut = prompt_keys(sides[0]), max(ends) > limit
                records.append((number, content.digest(), keys, len(examples), cut))
    np.array(records, RECORD).tofile(out / "records")
    np.array(sizes, np.int64).tofile(out / "sizes")
    write_ids(out, ids)
    columns = [shown([name]) for name in sorted(unused)[:40] if name]
    return {
        "needs": sorted(needs.items()),
        "unused": columns,
        "renamed": [*task.screen.rename.used],
    }


def read_records(folder: Path) -> np.ndarray:
    return np.fromfile(folder / "records", RECORD)


def read_examples(folder: Path) -> Iterator[list[Example]]:
    """Yield the examples of each record that `scan` did not drop."""
    ids, marks = np.fromfile(folder / "tokens", np.int32), np.fromfile(folder / "marks", bool)
    spans = pairwise([0, *np.fromfile(folder / "sizes", np.int64).cumsum().tolist()])
    examples = (Example(ids[start:end], marks[start:end]) for start, end in spans)
    for count in read_records(folder)["examples"].tolist():
        yield [next(examples) for _ in range(count)]


def read_dropped(folder: Path) -> list[tuple[int, str, str]]:
    """Return the number, reason and detail of each record that `scan` dropped."""
    return [tuple(json.loads(line)) for line in (folder / "dropped").read_bytes().splitlines()]


def _screened(
    task: Scan, encoder: ChatEncoder, ids: list[Any]
) -> Iterator[tuple[int, list[Sides | Broken]]]:
    """Yield groups of records, each with its first number, and append their ids to `ids`."""
    has_licenses, may_hurry = "license" in pq.read_schema(task.part.path).names, True
    for first, batch in task.part.batches("id", "record", *["license"] * has_licenses):
        ids.append(batch["id"])
        records = batch["record"].to_pylist()
        if may_hurry and (encoder.fast or batch["record"].nbytes >= FAST_BYTES):
            try:
                encoder.fast = encoder.fast or FastEncoder(task.tokenizer)
                encoder.fast.check(records)
            except Disagreement:
                encoder.fast, may_hurry = None, False
        licenses = batch["license"].to_pylist() if has_licenses else []
        for start in range(0, len(records), _GROUP):
            group = slice(start, start + _GROUP)
            yield first + start, task.screen.apply(records[group], licenses[group])


def _encoded(
    group: list[Sides | Broken], encoder: ChatEncoder, limit: int
) -> Iterator[tuple[Sides | Broken, list[Example | Broken]]]:
    """Yield each record with its examples, which are not yet cut to `limit`."""
    texts: list[Text] = []
    starts = [0]
    for row, sides in enumerate(group):
        try:
            if not isinstance(sides, Broken):
                texts += [text for side in sides for text in _render(side, sides, encoder, limit)]
        except Broken as broken:
            group[row] = broken
        starts.append(len(texts))
    examples = encoder.encode(texts)
    return zip(group, (examples[start:end] for start, end in pairwise(starts)), strict=True)


def _render(side: Conversation, sides: Sides, encoder: ChatEncoder, limit: int) -> list[Text]:
    encoder.check_untemplated(side)
    replies = side.replies()[-1:] if len(sides) == 2 else side.replies()
    most = max(limit, _MEASURED)
    # A turn takes at least four tokens.
    if len(side.text) // _CHARS_PER_TOKEN + 4 * len(side.messages) > most:
        sizes = [*accumulate(max(len(m["content"]) // _CHARS_PER_TOKEN, 4) for m in side.messages)]
        replies = [reply for reply in replies if sizes[reply] <= most]
    return encoder.render(side.first(replies[-1] + 1), replies) if replies else []


def _fitted(sides: Sides, encoded: list[Any], limit: int) -> tuple[list[Example], list[int]]:
    """Return the examples as far as they fit `limit`, and the tokens that each reply needs."""
    examples, ends = [], []
    for example in encoded:
        if isinstance(example, Broken):
            raise example
        ends += example.ends
        if example.ends[-1] <= limit:
            examples.append(example)
        elif end := max((end for end in example.ends if end <= limit), default=0):
            examples.append(Example(example.ids[:end], example.marks[:end]))
    if unmeasured := (2 if len(sides) == 2 else len(sides[0].replies())) - len(ends):
        ends += [max(limit + 1, *(len(side.text) // 3 for side in sides))] * unmeasured
    if len(sides) == 1:
        return examples, ends
    if len(examples) == 2 and np.array_equal(examples[0].ids, examples[1].ids):
        raise Broken("same_replies", "the chosen reply is the rejected one")
    return examples if len(examples) == 2 else [], [max(ends)]
