"""The tokenize stage against `tokenizers` batch encoding: the same files in, the same files out."""

import os
import statistics
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq
import tokenizers

from benchmarks.corpus import prepare
from benchmarks.isolation import cold_seconds
from reprolm.core import files, paths
from reprolm.data.rows import indexed
from reprolm.data.tokenize import build, clean
from reprolm.data.tokenize.settings import TokenizerTraining
from reprolm.data.tokenize.shards import encode_corpus
from reprolm.runtime.executor import Executor
from reprolm.runtime.settings import ExecutorSettings

REPEATS = 3


def run(data: Path) -> dict[str, float]:
    with TemporaryDirectory() as scratch:
        prepare(data, Path(scratch))
        with chdir(scratch):
            size = _keep_everything()
            sample = TokenizerTraining(sample_bytes=20_000_000)
            build.train(clean.parts(paths.CLEAN, "train"), sample, paths.TOKENIZER)
            ours = statistics.median(
                cold_seconds(partial(_imported, _ours)) for _ in range(REPEATS)
            )
            peer = cold_seconds(partial(_imported, _peer))
            made = files.read_manifest(paths.TOKENS)["files"]
            if made != files.read_manifest(Path("peer"))["files"]:
                raise RuntimeError("the two sides wrote different tokens")
    print(
        f"tokenize, {size / 1e6:.0f} MB on {len(os.sched_getaffinity(0))} cores: "
        f"reprolm {ours:.2f} s ({size / 1e6 / ours:.0f} MB/s, gigatoken {version('gigatoken')}), "
        f"tokenizers {tokenizers.__version__} {peer:.2f} s ({size / 1e6 / peer:.1f} MB/s); "
        "identical files"
    )
    return {"tokenize_vs_tokenizers": round(peer / ours, 2)}


def _keep_everything() -> int:
    """Stand the raw parts in for the clean ones, so that the whole corpus is encoded."""
    checksums, size = {}, 0
    for part in sorted((paths.RAW / "corpus").glob("*/*.parquet")):
        name = f"train/{part.parent.name}/{part.name}"
        files.link_or_copy(part, paths.CLEAN / name)
        checksums[name] = files.sha256(part)
        size += sum(len(text) for texts in clean.row_groups(part) for text in texts)
    files.write_manifest(paths.CLEAN, checksums, texts=files.digest(checksums))
    return size


def _imported(work: Callable[[], None]) -> Callable[[], None]:
    return work


def _ours() -> None:
    executor = Executor(ExecutorSettings())
    with TemporaryDirectory(dir=Path.cwd()) as work:
        ready = paths.RAW / "tokens"
        encode_corpus(paths.CLEAN, ready, paths.TOKENIZER, paths.TOKENS, executor, Path(work))


def _peer() -> None:
    """The library at its best: on every core, in batches of a row group, without offsets."""
    tokenizer = tokenizers.Tokenizer.from_file(str(paths.TOKENIZER / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    end, dtype = [tokenizer.token_to_id(build.END)], indexed.dtype_for(tokenizer.get_vocab_size())
    out = Path("peer")
    checksums: dict[str, str] = {}
    for part in sorted(paths.CLEAN.rglob("*.parquet")):
        prefix = out / part.relative_to(paths.CLEAN).with_suffix("")
        prefix.parent.mkdir(parents=True, exist_ok=True)
        lengths: list[int] = []
        with indexed.pair(prefix)[0].open("wb") as file, pq.ParquetFile(part) as table:
            for group in range(table.num_row_groups):
                texts = table.read_row_group(group, ["text"])["text"].to_pylist()
                rows = [row.ids + end for row in tokenizer.encode_batch_fast(texts)]
                file.write(np.fromiter(chain.from_iterable(rows), dtype).data)
                lengths += map(len, rows)
        indexed.write_index(prefix, dtype, np.array(lengths))
        checksums |= {str(p.relative_to(out)): files.sha256(p) for p in indexed.pair(prefix)}
    files.write_manifest(out, checksums)
