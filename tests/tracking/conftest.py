import shutil

import pytest

from reprolm.core import paths
from reprolm.tracking import mlflow_runs


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    """An empty store, as making one takes seconds. Its path needs escaping in a URI."""
    root = tmp_path_factory.mktemp("store") / "a b%20c?d#e"
    root.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_ROOT", str(root))
        mlflow_runs.connect()
    return root / ".reprolm/mlflow.db"


@pytest.fixture
def store(tables, cwd):
    """The working folder has an embedded store."""
    paths.state().mkdir()
    return shutil.copy(tables, paths.state())
