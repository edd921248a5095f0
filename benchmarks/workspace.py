"""A scratch workspace for the benchmarks."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import reprolm


@contextmanager
def workspace(settings: list[str], stages: list[str]) -> Iterator[None]:
    """Enter a scratch workspace in which the real pipeline has run as far as `stages`."""
    with TemporaryDirectory() as folder:
        _call("reprolm.cli.main", "init", folder)
        with chdir(folder):
            repro(settings, stages)
            yield


def repro(settings: list[str], stages: list[str]) -> None:
    """Change these settings of the current workspace, and run it as far as `stages`."""
    _call("reprolm.cli.main", "use", *settings)
    _call("dvc", "repro", *stages)


def _call(*command: str) -> None:
    code = {"PYTHONPATH": str(Path(reprolm.__file__).parents[1])}
    subprocess.run(
        [sys.executable, "-m", *command],
        check=True,
        env=os.environ | code,
        stdout=subprocess.DEVNULL,
    )
