"""A batch job's life, with the real DVC and a stage of a few lines of shell."""

import json
import os
import signal
import subprocess
import sys

import pytest

from reprolm.core import files
from tests.driver import ROOT, Workspace, stages_run, wait_for

JOB = (sys.executable, "-m", "reprolm.runtime.job", "dvc", "repro")
CODE = {"PYTHONPATH": str(ROOT / "pipeline")}
# As a training stage does, it goes on saving after the signal has ended dvc.
STAGE = """
trap 'sleep 0.5; touch saved; exit 143' TERM
touch started
while [ -e hold ]; do sleep 0.05; done
cp corpus model
"""


@pytest.fixture
def small(tmp_path):
    stage = {"cmd": "sh stage.sh", "deps": ["corpus"], "outs": ["model"]}
    config = "[core]\nno_scm = true\ncheck_update = false\n"
    contents = {"dvc.yaml": json.dumps({"stages": {"train": stage}}), ".dvc/config": config}
    for name, text in {**contents, "stage.sh": STAGE, "corpus": "one"}.items():
        files.write_text(tmp_path / name, text)
    return Workspace(tmp_path)


def test_a_job_is_alone_in_its_workspace_and_ends_after_its_stage_has_saved(small):
    (small.path / "hold").touch()
    job = small.start(*JOB, **CODE, SHELL="/bin/sh")
    try:
        wait_for((small.path / "started").exists)
        assert f"(process {job.pid} on " in small.run(*JOB, ok=False, **CODE)
    finally:
        job.terminate()
    assert job.wait() == 143
    assert (small.path / "saved").exists()


def test_the_next_job_is_not_blocked_by_a_killed_one_and_reads_no_file_again(small):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        held = {"write": {"model": {"pid": bystander.pid, "cmd": "dvc repro"}}}
        files.write_json(small.path / ".dvc/tmp/rwlock", held)
        assert stages_run(small.run(*JOB, **CODE)) == ["train"]
    # Only a DVC that reads the file again can notice this edit.
    corpus, stamp = small.path / "corpus", (small.path / "corpus").stat()
    corpus.write_text("two")
    os.utime(corpus, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert stages_run(small.run(*JOB, **CODE)) == []
    assert "corpus" in small.run("dvc", "status", DVC_SITE_CACHE_DIR=str(small.path / "new node"))


def program(path, script):
    files.write_text(path, f"#!/bin/sh\n{script}")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("number", "restarts", "script", "code", "requeued"),
    [
        (signal.SIGUSR1, 0, STAGE, 0, True),
        (signal.SIGUSR1, 100, STAGE, 143, False),
        (signal.SIGUSR1, 0, STAGE.replace("exit 143", "exit 0"), 0, False),
        (signal.SIGTERM, 0, STAGE, 143, False),
        (None, 0, "exit 7", 7, False),
    ],
    ids=["time limit", "never gets further", "finished just then", "cancelled", "failed"],
)
def test_the_slurm_script_requeues_only_unfinished_work_at_the_time_limit(
    small, number, restarts, script, code, requeued
):
    (small.path / "deploy").symlink_to(ROOT / "deploy")
    (small.path / "hold").touch()
    program(small.path / ".venv/bin/python3", f'[ "$3" = fetch ] && exit\n{script}')
    program(small.path / ".venv/bin/scontrol", '[ -e saved ] && echo "scontrol $*"')
    slurm = {"SLURM_JOB_ID": "12", "SLURM_JOB_NUM_NODES": "4", "SLURM_JOB_NODELIST": "n[1-4]"}
    job = small.start(
        "bash", "deploy/slurm/train.sbatch", **slurm, SLURM_RESTART_COUNT=str(restarts)
    )
    if number:
        wait_for((small.path / "started").exists)
        job.send_signal(number)
    assert job.wait(120) == code
    assert (small.path / "saved").exists() == bool(number)
    assert ("scontrol requeue 12" in job.communicate()[0]) == requeued
