"""Encode the clean corpus as Megatron .bin/.idx shards, and take in those written elsewhere."""

from functools import partial

from reprolm.core import files, paths
from reprolm.core.stage import Stage, run
from reprolm.data.filter import protected_sources
from reprolm.data.filter.screen import Screen, ScreenParams
from reprolm.data.tokenize.shards import encode_corpus
from reprolm.runtime.executor import Executor
from reprolm.runtime.reuse import reusing
from reprolm.runtime.settings import ExecutorParams


def main(stage: Stage) -> None:
    settings = stage.settings(ScreenParams).filter
    corpus = sorted(path.parent for path in (paths.RAW / "corpus").glob(f"*/{files.MANIFEST}"))
    protected = protected_sources.folders(settings.protected)
    with reusing(stage) as reuse, stage.workdir() as work:
        executor = Executor(stage.settings(ExecutorParams).executor, reuse)
        screen = partial(Screen.build, settings, corpus, protected, executor, work / "screen")
        figures = encode_corpus(
            paths.CLEAN, paths.RAW / "tokens", paths.TOKENIZER, paths.TOKENS, executor, work, screen
        )
    stage.record(figures)


if __name__ == "__main__":
    run(main)
