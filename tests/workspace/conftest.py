import subprocess

import pytest

from tests.driver import ROOT, Workspace


@pytest.fixture
def old(tmp_path):
    """A workspace as release 0.1 left it. tests/fixtures/make_v1_workspace.py says what it has."""
    folder = tmp_path / "old work"
    folder.mkdir()
    archive = ROOT / "tests/fixtures/v1/workspace.tar.xz"
    subprocess.run(["tar", "-xf", archive, "--no-same-owner", "-C", folder], check=True)
    workspace = Workspace(folder)
    workspace.run("git", "checkout", "-q", ".")
    workspace.run("git", "config", "user.name", "A user")
    workspace.run("git", "config", "user.email", "user@localhost")
    return workspace
