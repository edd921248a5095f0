import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import xxhash

import reprolm
from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.data.filter.compiled import kernels
from reprolm.data.filter.parts import list_parts
from tests.data.filter.conftest import Filtered, prose, read_rows, write_source

NUMBERED = [f"document {number}" for number in range(101)]
MESSY = {
    "a": [*(prose(seed) for seed in range(60)), "tiny", prose(3), prose(4, 98)],
    "b": [*(prose(seed, 97) for seed in range(50, 70)), "%" * 200, prose(999)],
}


def share(text):
    return xxhash.xxh3_128_intdigest(text.encode()) / 2**128


@pytest.mark.parametrize("part_rows", [101, 15, 4])
def test_each_document_is_in_the_one_split_that_its_hash_gives(run_filter, part_rows):
    result = run_filter(NUMBERED, part_rows=part_rows, val_share=0.2)
    for split, val in ("train", False), ("val", True):
        texts = [row["text"] for row in read_rows(result.folder / "clean" / split)]
        assert texts == [text for text in NUMBERED if (share(text) < 0.2) == val]


def test_added_sources_move_no_text_and_no_duplicate_spans_the_splits(run_filter):
    texts = [prose(seed) for seed in range(40)]
    before = run_filter({"old": texts}, val_share=0.5)
    more = {"first": texts[::-3], "old": texts, "last": [f"{text} more" for text in texts]}
    after = run_filter(more, val_share=0.5)
    for split in "train", "val":
        assert sorted(after.texts(split).values()) == sorted(before.texts(split).values())


def test_a_sources_own_split_is_kept_and_holds_no_copy_of_training_text(run_filter):
    own = [("train", 1), ("train", 2), ("train", 3), ("val", 4), ("val", 1)]
    rows = [{"text": prose(seed), "split": split} for split, seed in own]
    result = run_filter({"a": rows, "b": [prose(4, 99)]}, val_share=0.99)
    assert (list(result.texts("train")), list(result.texts("val"))) == (
        ["a/0", "a/1", "a/2"],
        ["a/3"],
    )


@pytest.mark.parametrize(
    ("val_share", "split", "pick"), [(1e-9, "val", min), (0.99999, "train", max)]
)
def test_a_small_corpus_fills_both_splits(run_filter, capsys, val_share, split, pick):
    result = run_filter(NUMBERED[:20], part_rows=6, val_share=val_share)
    assert list(result.texts(split).values()) == [pick(NUMBERED[:20], key=share)]
    assert sorted(result.texts().values()) == sorted(NUMBERED[:20])
    assert result.figures[split] == 1
    assert "warning" in capsys.readouterr().err


@pytest.mark.parametrize("val_share", [0.0, 0.01, 0.99999])
def test_a_lone_document_is_for_training_with_a_warning(run_filter, capsys, val_share):
    assert run_filter(["alone"], val_share=val_share).texts("train") == {"a/0": "alone"}
    assert "no document is left for validation" in capsys.readouterr().err


def test_a_corpus_with_nothing_to_train_on_is_refused(run_filter):
    with pytest.raises(UserError, match=r"kept none of the 101 documents \(101 too_short\)"):
        run_filter(NUMBERED, min_chars=500)
    with pytest.raises(UserError, match="own validation split"):
        run_filter([{"text": "held out", "split": "val"}])


def test_an_empty_corpus_gives_empty_manifests(run_filter):
    result = run_filter({}, [prose(1)])
    assert result.figures["read"] == 0
    for name in "clean", "dropped":
        assert files.read_manifest(result.folder / name)["files"] == {}


def test_every_document_is_accounted_for(run_filter, capsys):
    result = run_filter(MESSY, [prose(999)], part_rows=9, min_chars=5, val_share=0.2)
    kept, dropped = read_rows(result.folder / "clean"), read_rows(result.folder / "dropped")
    ids = [f"{name}/{number}" for name, texts in MESSY.items() for number in range(len(texts))]
    assert sorted(row["id"] for row in kept + dropped) == sorted(ids)
    expected = {
        "a": {"too_short": 1, "exact_duplicate": 1, "near_duplicate": 1},
        "b": {"near_duplicate": 10, "symbols": 1, "protected": 1},
    }
    for name, source in result.figures["sources"].items():
        assert Counter(row["reason"] for row in dropped if row["source"] == name) == expected[name]
        assert +Counter(source["reasons"]) == expected[name]
        assert source["read"] == len(MESSY[name]) == source["kept"] + source["dropped"]
        size = sum(len(row["text"]) for row in kept if row["source"] == name)
        assert source["train_bytes"] + source["val_bytes"] == size
    listed = {
        Path(name, path): checksum
        for name in ("clean", "dropped")
        for path, checksum in files.read_manifest(result.folder / name)["files"].items()
    }
    assert listed == {path: c for path, c in result.checksums.items() if path.suffix == ".parquet"}
    warnings = capsys.readouterr().err
    assert "b lost 12 of its 22 documents" in warnings
    assert "a lost" not in warnings


def test_the_bytes_do_not_depend_on_the_workers(run_filter):
    settings = {"remove": ["a/5"], "val_share": 0.2}
    one, two = (run_filter(MESSY, [prose(999)], 9, workers, **settings) for workers in (1, 2))
    assert (one.checksums, one.figures) == (two.checksums, two.figures)


def test_a_damaged_part_is_named(tmp_path):
    part = write_source(tmp_path / "a", NUMBERED) / "part-00000.parquet"
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"part-00000\.parquet cannot be read"):
        list_parts([part.parent])


STAGE = """
import os, signal, sys
from pathlib import Path
from reprolm.runtime.settings import ExecutorSettings
from reprolm.data.filter.settings import FilterSettings
from reprolm.data.filter.corpus import filter_corpus
from reprolm.runtime.executor import Executor

class Doomed(Executor):
    def run(self, function, tasks, folder, *content):
        if folder.match(sys.argv[1]):
            super().run(function, dict(list(tasks.items())[:2]), folder)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().run(function, tasks, folder, *content)

raw, outs = [Path("a"), Path("b")], [Path("clean"), Path("dropped")]
filter_corpus(raw, [], *outs, FilterSettings(), Doomed(ExecutorSettings(workers=2)), Path("work"))
"""


@pytest.mark.slow
def test_a_killed_stage_keeps_its_shards_and_ends_with_the_same_bytes(run_filter, cwd):
    for name, texts in MESSY.items():
        write_source(cwd / name, texts, 9)
    env = {**os.environ, "PYTHONPATH": str(Path(reprolm.__file__).parent.parent)}
    finished = {}
    for step in "work/scan", "round-0/compare", "work/write", "never":
        code = subprocess.run([sys.executable, "-c", STAGE, step], env=env).returncode
        assert code == (0 if step == "never" else -signal.SIGKILL)
        now = {path: path.stat().st_mtime_ns for path in cwd.rglob("result.json")}
        assert finished.items() < now.items()
        finished = now
    assert Filtered(cwd, {}).checksums == run_filter(MESSY, part_rows=9).checksums


def peak_megabytes(folder, texts):
    for name, documents in {"a": texts, "b": ["one more"]}.items():
        write_source(folder / name, documents, 1500)
    env = {**os.environ, "PYTHONPATH": str(Path(reprolm.__file__).parent.parent)}
    # A new process's ru_maxrss starts at its parent's, so ask for its own mark.
    script = STAGE.replace("workers=2", "workers=1") + "print(open('/proc/self/status').read())"
    command = [sys.executable, "-c", script, "never"]
    status = subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True).stdout
    return int(status.split(b"VmHWM:")[1].split()[0]) / 1000


@pytest.mark.slow
def test_memory_is_level_in_the_corpus_and_bounded_for_a_100_mb_line(tmp_path):
    vocabulary = np.array([f"{number:x} " for number in range(2**16, 2**17)], "S6")
    rng = np.random.default_rng(0)
    texts = [rng.choice(vocabulary, 1111).tobytes()[:-1].decode() for _ in range(15_000)]
    kernels()
    small = peak_megabytes(tmp_path / "small", texts[:1500])
    assert peak_megabytes(tmp_path / "large", texts) < 1.2 * small
    line = " ".join(texts)
    assert len(line) > 99e6
    assert peak_megabytes(tmp_path / "line", [line]) < 1000
    assert Filtered(tmp_path / "line", {}).texts()["a/0"] == line
