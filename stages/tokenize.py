"""Encode the clean corpus as Megatron .bin/.idx shards, and take in those written elsewhere."""

from reprolm.core import paths
from reprolm.core.stage import Stage, run
from reprolm.data.tokenize.shards import encode_corpus
from reprolm.runtime.executor import Executor
from reprolm.runtime.settings import ExecutorParams


def main(stage: Stage) -> None:
    executor = Executor(stage.settings(ExecutorParams).executor)
    with stage.workdir() as work:
        figures = encode_corpus(
            paths.CLEAN, paths.RAW / "tokens", paths.TOKENIZER, paths.TOKENS, executor, work
        )
    stage.record(figures)


if __name__ == "__main__":
    run(main)
