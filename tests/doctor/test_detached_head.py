"""HEAD after a killed `dvc exp run`, with real DVC."""

import pytest

from reprolm.doctor import detached_head
from reprolm.doctor.workspace_checks import examine_git
from tests.driver import Workspace


@pytest.mark.slow
def test_head_that_a_killed_experiment_left_detached_is_found_and_mended(cwd):
    here = Workspace(cwd, cold=True)
    (cwd / "dvc.yaml").write_text("stages: {die: {cmd: test -e ../calm || kill -9 $PPID}}")
    here.run("git", "init", "-b", "trunk")
    here.run("git", "config", "user.name", "a")
    here.run("git", "config", "user.email", "a@localhost")
    (cwd / ".dvc").mkdir()
    (cwd / ".dvc/config").write_text("[core]\nanalytics = false\ncheck_update = false\n")
    here.commit()
    (cwd / "dvc.yaml").write_text((cwd / "dvc.yaml").read_text() + "\n# Not committed.\n")
    here.run("dvc", "exp", "run", ok=False)
    assert examine_git().status == "failure"
    (cwd / "../calm").touch()
    here.run("dvc", "exp", "run")
    assert examine_git().status == "failure"

    moved_on = here.copy(cwd.with_name("moved on"))
    detached_head.mend()
    assert examine_git().seen.startswith("on trunk")
    here.run("git", "checkout", "-q", here.run("git", "rev-parse", "HEAD").strip())  # As CI does.
    assert examine_git().status == "ok"

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(moved_on.path)
        moved_on.commit()
        commit = moved_on.run("git", "rev-parse", "HEAD")
        detached_head.mend()
        moved_on.run(*examine_git().remedy.split("`")[1].split())
        assert moved_on.run("git", "rev-parse", "trunk") == commit
