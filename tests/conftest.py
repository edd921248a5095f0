import os

import pytest
from hypothesis import settings

from reprolm.core.quiet import silence_dependencies
from tests.driver import Workspace

silence_dependencies()
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in (
    "DVC_ROOT",
    "MLFLOW_TRACKING_URI",
    "REPROLM_SCRATCH",
    "MLFLOW_EXPERIMENT_NAME",
    "REPROLM_HOSTFILE",
    "REPROLM_SWANLAB",
    "SHELL",  # As in a container or under cron, where DVC falls back on /bin/sh.
    "SLURM_JOB_ID",
):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cwd(tmp_path, monkeypatch):
    """An empty working folder, with a space in its name."""
    folder = tmp_path / "work space"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """A workspace in which `dvc repro` has run the smoke recipe. Tests only read it."""
    workspace = Workspace.create(tmp_path_factory.mktemp("smoke") / "my models", "smoke")
    workspace.first_run = workspace.repro()
    workspace.commit()
    return workspace


@pytest.fixture
def workspace(smoke, tmp_path):
    """A copy of `smoke` to change."""
    return smoke.copy(tmp_path / "a copy")
