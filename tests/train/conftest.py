import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def _unpacked(tmp_path_factory):
    folder, archive = tmp_path_factory.mktemp("v1"), "fixtures/v1/workspace.tar.xz"
    subprocess.run(["tar", "-xf", Path(__file__).parents[1] / archive], cwd=folder, check=True)
    subprocess.run(["git", "checkout", "-q", "params.yaml", "data"], cwd=folder, check=True)
    return folder


@pytest.fixture
def first_release(_unpacked, cwd):
    """The settings, data, models and runs that the first release left, as the working folder."""
    for name in ("data", "models", ".reprolm"):
        shutil.copytree(_unpacked / name, cwd / name)
    shutil.copy(_unpacked / "params.yaml", cwd)
