"""Fetch one source and store it as Parquet: download.py ROLE NAME."""

from reprolm.core.stage import Stage, run
from reprolm.data.sources.download import download, identity
from reprolm.runtime.executor import Executor
from reprolm.runtime.reuse import reusing
from reprolm.runtime.settings import ExecutorParams


def main(stage: Stage) -> None:
    role, name = stage.arguments
    settings = stage.settings(ExecutorParams).executor
    with reusing(stage) as reuse, stage.workdir(identity(role, name)) as work:
        stage.record(download(role, name, Executor(settings, reuse), work))


if __name__ == "__main__":
    run(main)
