"""A stage ends with the dvc that started it, whichever shell DVC goes through."""

import json
import shutil
from contextlib import suppress

import psutil
import pytest

from reprolm.core import files
from tests.driver import BIN, ROOT, Workspace, wait_for
from tests.pipeline.declarations import script, stages

STAGE = """
import os, sys, time
from pathlib import Path
from reprolm.core.stage import run

def pause(name):
    Path(name).write_text(f"{os.getpid()} {sys.executable}")
    while Path("hold " + name).exists():
        time.sleep(0.05)

def main(stage):
    pause("working")
    Path("finished").touch()
    os._exit(0)

pause("importing")
run(main, resumable=True)
"""


@pytest.fixture
def small(tmp_path):
    stage = {"cmd": stages(ROOT)["pretrain"]["cmd"]}
    contents = {
        "dvc.yaml": json.dumps({"stages": {"pretrain": stage}}),
        ".dvc/config": "[core]\nno_scm = true\ncheck_update = false\n",
        "params.yaml": "version: 1\n",
        "stages/pretrain.py": STAGE,
    }
    for name, text in contents.items():
        files.write_text(tmp_path / name, text)
    (tmp_path / "pipeline").symlink_to(ROOT / "pipeline")
    return Workspace(tmp_path)


def is_over(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("shell", [{}, {"SHELL": shutil.which("bash")}], ids=["sh", "bash"])
@pytest.mark.parametrize("moment", ["importing", "working"])
def test_a_stage_does_not_outlive_dvc(small, shell, moment):
    hold, news = small.path / f"hold {moment}", small.path / moment
    hold.touch()
    with small.start("dvc", "repro", **shell) as dvc:
        try:
            pid = wait_for(lambda: news.exists() and news.read_text()).split()[0]
            stage = psutil.Process(int(pid))
            dvc.kill()
            dvc.wait()
        finally:
            hold.unlink()
        wait_for(lambda: is_over(stage))
    assert not (small.path / "finished").exists()


def test_a_stage_gets_the_python_of_a_dvc_that_is_not_on_the_path(small):
    small.run(BIN / "dvc", "repro", PATH="/usr/bin:/bin")
    assert (small.path / "finished").exists()
    assert (small.path / "working").read_text().endswith(f" {BIN}/python3")


def test_every_stage_is_started_in_the_way_that_is_tested_here():
    starts = {entry["cmd"].partition(script(entry))[0] for entry in stages(ROOT).values()}
    assert len(starts) == 1
