"""What filter and tokenize take after 1% more documents, on ten times the benchmark corpus."""

import json
import shutil
import string
import time
from pathlib import Path

from benchmarks.corpus import corpus_files, read_rows
from benchmarks.workspace import repro, workspace
from reprolm.core import paths, stage_record

COPIES, STAGES = 10, ("filter", "tokenize")


def run(data: Path) -> dict[str, float]:
    rows = (row for path in corpus_files(data) for row in read_rows(path))
    texts = [row.get("text") or row["content"] for row in rows]
    with workspace(["default"], ["tokenizer"]):
        shutil.copytree(paths.TOKENIZER, "snapshots/tokenizer")
        for copy in range(COPIES):
            _write_copy(texts, copy)
        settings = ["sources.all.path=texts", "corpus=[all]"]
        first = _seconds([*settings, "tokenizer.init_from=snapshots/tokenizer"])
        kept, text = _bytes_only_in(paths.reuse()), sum(map(len, texts)) * COPIES
        _write_copy(texts[:: 100 // COPIES], COPIES)
        later = _seconds([])
    print(f"adding data to {text / 1e6:.0f} MB: seconds at first {first}, and after 1% {later}.")
    print(f"  The kept shards take {kept / 1e6:.0f} MB beyond the outputs.")
    share = sum(later[name] for name in STAGES) / sum(first[name] for name in STAGES)
    return {"time_after_adding": share, "reuse_bytes_per_byte": kept / text}


def _write_copy(texts: list[str], number: int) -> None:
    """With its letters rotated, a copy has the corpus's own duplicates and none of another's."""
    lower = string.ascii_lowercase
    table = str.maketrans(lower, lower[number:] + lower[:number])
    Path("texts").mkdir(exist_ok=True)
    with Path(f"texts/{number:02}.jsonl").open("w") as file:
        file.writelines(json.dumps({"text": text.translate(table)}) + "\n" for text in texts)


def _seconds(settings: list[str]) -> dict[str, float]:
    """Each stage's own time, and that of `dvc repro tokenize` once the download is done."""
    repro(settings, ["download"])
    started = time.perf_counter()
    repro([], ["tokenize"])
    whole = time.perf_counter() - started
    records = {name: stage_record.read(stage_record.path_of(name)) for name in STAGES}
    own = {name: record["attempts"][-1]["seconds"] for name, record in records.items()}
    return own | {"with DVC": round(whole, 1)}


def _bytes_only_in(folder: Path) -> int:
    found = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum(status.st_size for status in found if status.st_nlink == 1)
