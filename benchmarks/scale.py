"""Time and peak memory of download, filter and tokenize, on a small and on a large corpus.

The last line printed is JSON: each step's figures on both, and the large over the small.
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from reprolm.core import files, paths
from reprolm.core.errors import plain_errors
from reprolm.core.quiet import silence_dependencies
from reprolm.runtime.executor import Executor
from reprolm.runtime.settings import ExecutorSettings

Figures = dict[str, float]
OUTPUTS = {"download": paths.RAW, "filter": paths.CLEAN, "tokenize": paths.TOKENS}


def step(name: str, data: Path) -> Callable[[], object]:
    """A stage's work on the current folder. Each imports only its own code, as its script does."""
    executor, work = Executor(ExecutorSettings()), Path("work", name).absolute()
    if name == "download":
        from benchmarks.corpus import prepare

        return partial(prepare, data, Path.cwd())
    if name == "filter":
        from reprolm.data.filter.corpus import filter_corpus
        from reprolm.data.filter.settings import FilterSettings

        raw = [paths.RAW / "corpus" / n for n in files.read_json(paths.list_spec("corpus"))]
        settings = FilterSettings()
        return partial(filter_corpus, raw, [], paths.CLEAN, paths.DROPPED, settings, executor, work)
    if name == "tokenizer":
        from reprolm.data.tokenize import build, clean
        from reprolm.data.tokenize.settings import TokenizerTraining

        training = TokenizerTraining(sample_bytes=10_000_000)
        return partial(build.train, clean.parts(paths.CLEAN, "train"), training, paths.TOKENIZER)
    from reprolm.data.tokenize.shards import encode_corpus

    ready = paths.RAW / "tokens"
    return partial(encode_corpus, paths.CLEAN, ready, paths.TOKENIZER, paths.TOKENS, executor, work)


def _run_step(name: str, data: Path, folder: Path) -> None:
    os.chdir(folder)
    with plain_errors():
        work, started = step(name, data), time.perf_counter()
        work()
    seconds = time.perf_counter() - started
    del work  # Its workers end with it, and the kernel then adds their peaks to ours.
    usage = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    figures = {"seconds": seconds, "largest_mb": max(u.ru_maxrss for u in usage) * 1024 / 1e6}
    files.write_json(Path("figures.json"), figures)


def measure(name: str, data: Path, folder: Path) -> Figures:
    """Run a step in a new process, and watch the memory of it and its workers together."""
    child = multiprocessing.get_context("spawn").Process(
        target=_run_step, args=(name, data, folder)
    )
    child.start()
    root, together = psutil.Process(child.pid), 0
    while child.is_alive():
        with suppress(psutil.Error):
            # The proportional size counts a page that processes share once.
            family = [root, *root.children(recursive=True)]
            together = max(together, sum(process.memory_full_info().pss for process in family))
        child.join(0.05)
    if child.exitcode:
        sys.exit(f"error: the {name} step failed.")
    return {**files.read_json(folder / "figures.json"), "together_mb": together / 1e6}


def measure_all(data: Path) -> dict[str, Figures]:
    figures: dict[str, Figures] = {}
    with TemporaryDirectory() as scratch:
        for name in ("download", "filter", "tokenizer", "tokenize"):
            measured = measure(name, data.absolute(), Path(scratch))
            files.remove(Path(scratch, "work"))
            if name in OUTPUTS:
                size = sum(path.stat().st_size for path in (scratch / OUTPUTS[name]).rglob("*"))
                measured["output_mb"] = size / 1e6
                figures[name] = {key: round(value, 2) for key, value in measured.items()}
                print(data, name, figures[name], flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    for size in ("--small", "--large"):
        parser.add_argument(size, type=Path, required=True, help="a folder with corpus/")
    arguments = parser.parse_args()
    silence_dependencies()
    small, large = measure_all(arguments.small), measure_all(arguments.large)
    ratios = {
        name: {key: round(large[name][key] / max(value, 0.01), 2) for key, value in figures.items()}
        for name, figures in small.items()
    }
    print(json.dumps({"small": small, "large": large, "ratios": ratios}))


if __name__ == "__main__":
    main()
