import os
import sys
from collections import Counter

import pytest
from filelock import FileLock
from hypothesis import settings

from reprolm.core import files
from reprolm.core.processes import tune_garbage_collector
from reprolm.core.quiet import silence_dependencies
from tests.driver import Workspace

silence_dependencies()
tune_garbage_collector()
sys.dont_write_bytecode = False
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in (
    "DVC_ROOT",
    "MLFLOW_TRACKING_URI",
    "PYTHONDONTWRITEBYTECODE",  # Each process would compile the library again.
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


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files with the most slow tests go first, so that the workers finish together."""
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[item.path])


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
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "first run"
    original, stages = shared / "my models", shared / "stages.json"
    with FileLock(shared / "lock"):  # One worker runs it, and each takes a copy.
        if not original.exists():
            # In fp32, so that its export is a link to its model on a CPU with bf16 too.
            first = Workspace.create(original, "smoke", "export.precision=fp32", cold=True)
            ran = first.repro()
            first.commit()
            files.write_json(stages, ran)
    assert stages.exists(), "the smoke recipe failed in another worker"
    workspace = Workspace(original).copy(tmp_path_factory.mktemp("smoke") / "my models")
    workspace.first_run = files.read_json(stages)
    return workspace


@pytest.fixture
def workspace(smoke, tmp_path):
    """A copy of `smoke` to change."""
    return smoke.copy(tmp_path / "a copy")
