"""The second pass: pack a part's kept records, list its dropped ones, and show a few."""

import json
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from reprolm.core import files
from reprolm.data.chat import judge
from reprolm.data.filter.parts import PartOutputs
from reprolm.data.rows import packing
from reprolm.data.rows.packing import Example

SPLITS = ("train", "val")
OPEN, CLOSE = "⟦⟧"
# A line for each packed item. A record has several when its template rewrites earlier replies.
_KEPT = pa.schema(
    {"id": "string", "split": "string", "row": "int64", "cut": "bool", "prompt": "uint64"}
)


@dataclass(frozen=True)
class Write:
    """The task of packing one scanned part."""

    scan: judge.Scan
    outputs: PartOutputs
    verdicts: np.ndarray


def write(task: Write, out: Path) -> dict[str, Any]:
    """Write a part's rows and its lists of kept and dropped records, and return its counts."""
    part, length = task.scan.part, task.scan.length * (1 + task.scan.screen.pairs)
    folder, verdicts = task.outputs.folder / part.name, task.verdicts
    records, examples = judge.read_records(folder), list(judge.read_examples(folder))
    kept = verdicts["original"] == records["number"]
    counts = Counter(read=part.end - part.first, kept=int(kept.sum()))
    counts["cut"] = int(records["cut"][kept].sum())
    rows, homes = {}, list[tuple[int, str, int]]()
    for split, side in zip(SPLITS, (~verdicts["val"], verdicts["val"]), strict=True):
        members = np.flatnonzero(kept & side).tolist()
        # The halves of a pair stay together.
        if task.scan.screen.pairs:
            owners, items = members, [examples[place] for place in members]
        else:
            owners = [place for place in members for _ in examples[place]]
            items = [[one] for place in members for one in examples[place]]
        plan = _save_rows(out / f"{split}.npy", items, length, not task.scan.whole) if items else []
        homes += [(owners[item], split, row) for row, held in enumerate(plan) for item in held]
        rows[split] = len(plan)
        counts[split] = len(members)
        counts["positions"] += rows[split] * length
        counts["tokens"] += sum(map(packing.positions_taken, items))
        counts["supervised_tokens"] += sum(int(np.count_nonzero(e.marks)) for i in items for e in i)

    if homes:
        _save_kept(out / "kept.parquet", sorted(homes), records, task)
    originals = task.outputs.ids(verdicts["original"][~kept])
    copies = zip(records["number"][~kept].tolist(), originals, strict=True)
    drops = judge.read_dropped(folder) + [(n, "duplicate", f"it repeats {o}") for n, o in copies]
    firsts = _save_dropped(out / "dropped.jsonl", sorted(drops), task.outputs)
    shown = {int(records["number"][n]): examples[n] for n in np.flatnonzero(kept)[:1000]}
    return {
        "counts": counts,
        "rows": rows,
        "reasons": Counter(reason for _, reason, _ in drops),
        "firsts": firsts,
        "shown": _show(shown, task),
        "files": {path.name: files.sha256(path) for path in sorted(out.iterdir())},
    }


def _save_rows(
    path: Path, items: list[list[Example]], length: int, packed: bool
) -> list[list[int]]:
    sizes = [packing.positions_taken(item) if packed else length for item in items]
    plan = packing.arrange(sizes, length)
    with path.open("wb") as file:
        header = {"descr": "<i4", "fortran_order": False, "shape": (len(plan), 3, length)}
        np.lib.format.write_array_header_1_0(file, header)
        for row in plan:
            file.write(packing.to_row([one for item in row for one in items[item]], length).data)
    return plan


def _save_kept(
    path: Path, homes: list[tuple[int, str, int]], records: np.ndarray, task: Write
) -> None:
    places, splits, rows = map(list, zip(*homes, strict=True))
    ids, prompts = task.outputs.ids(records["number"][places]), task.verdicts["prompt"][places]
    columns = [ids, splits, rows, records["cut"][places], prompts]
    pq.write_table(pa.table(columns, schema=_KEPT), path, compression="zstd")


def _save_dropped(
    path: Path, drops: list[tuple[int, str, str]], outputs: PartOutputs
) -> dict[str, str]:
    """Returns the first case of each reason."""
    firsts: dict[str, str] = {}
    if drops:
        names = outputs.ids(np.array([number for number, _, _ in drops], np.int64))
        with path.open("w", encoding="utf-8") as file:
            for name, (_, reason, detail) in zip(names, drops, strict=True):
                row = {"id": name, "reason": reason, "detail": _printable(detail)}
                file.write(json.dumps(row, ensure_ascii=False) + "\n")
                firsts.setdefault(reason, f"{name}: {row['detail']}")
    return firsts


def _printable(detail: str) -> str:
    """A detail can hold a template's error message, and is shown in a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in detail)


def _show(kept: dict[int, list[Example]], task: Write) -> str:
    """Decode a few records for people to read: the first two, and the one with the most replies."""
    if not kept:
        return ""
    tokenizer = Tokenizer.from_file(str(task.scan.tokenizer / "tokenizer.json"))
    fullest = max(kept, key=lambda number: sum(map(_count_replies, kept[number])))
    numbers, text = sorted({*list(kept)[:2], fullest}), ""
    for number, name in zip(numbers, task.outputs.ids(np.array(numbers)), strict=True):
        for place, example in enumerate(kept[number]):
            side = (" (chosen)", " (rejected)")[place] if task.scan.screen.pairs else ""
            text += f"--- {name}{side}\n{marked(example, tokenizer)}\n\n"
    return text


def _count_replies(example: Example) -> int:
    """Count the runs of marked tokens."""
    return int(np.count_nonzero(example.marks[1:] > example.marks[:-1]))


def marked(example: Example, tokenizer: Tokenizer) -> str:
    """Decode an example, with brackets around the text that the model learns."""
    text, count, seen = "", 0, 0
    for learnt, run in groupby(example.marks):
        # From the start each time, as some decoders drop a leading space.
        count += len(list(run))
        so_far = tokenizer.decode(example.ids[:count].tolist(), skip_special_tokens=False)
        text += f"{OPEN}{so_far[seen:]}{CLOSE}" if learnt else so_far[seen:]
        seen = len(so_far)
    return text
