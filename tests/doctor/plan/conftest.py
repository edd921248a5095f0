import shutil

import pytest

from reprolm.config.params_file import write_params
from reprolm.core import paths
from tests.driver import ROOT


@pytest.fixture
def conf(cwd):
    """A folder with the default recipe's settings, and nothing built."""
    shutil.copytree(ROOT / paths.CONF, cwd / paths.CONF)
    paths.PARAMS.write_text("version: 1\n")
    write_params(["recipe=default"])
