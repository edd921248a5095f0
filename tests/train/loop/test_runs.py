"""Which run a stage resumes, reuses or starts, and which checkpoints may be deleted."""

import subprocess
from argparse import Namespace

import pytest

from reprolm.cli import checkpoints
from reprolm.core import files, paths, phases, workdir
from reprolm.train.loop import runs


def open_run(identity, code):
    with workdir.locked("pretrain", files.digest(identity)) as work:
        run = runs.open_run("pretrain", work, {**identity, "steps": 1}, {"code": code}, {})
    run.checkpoint(1).mkdir(exist_ok=True)
    return run


def test_unfinished_run_resumes_under_new_code_and_records_it(cwd, capsys):
    run = open_run({"lr": 1}, "a")
    assert open_run({"lr": 1}, "b") == run
    assert "resuming under another code (a, now b)" in capsys.readouterr().err
    assert run.facts()["conditions"] == [{"code": "a"}, {"code": "b"}]


def test_a_reference_is_measured_again_under_new_code_until_a_step_is_saved(cwd):
    run = open_run({"lr": 1}, "a")
    (reference := run.folder / runs.REFERENCES).mkdir()
    for code, kept in ("a", True), ("b", False):
        run.checkpoint(1).rmdir()
        assert open_run({"lr": 1}, code) == run and reference.exists() == kept
    reference.mkdir()
    assert open_run({"lr": 1}, "c") == run and reference.exists()


def test_finished_run_is_reused_only_under_its_own_code(cwd):
    run = open_run({"lr": 1}, "a")
    run.update(finished=True)
    assert open_run({"lr": 1}, "a") == run
    assert open_run({"lr": 1}, "b") != run and run.steps() == [1]


def test_other_inputs_start_afresh_and_delete_nothing(cwd, capsys):
    run = open_run({"lr": 1, "tokens": "x"}, "a")
    assert open_run({"lr": 1, "tokens": "y"}, "a") != run and run.steps() == [1]
    assert "it has another tokens (x, now y)" in capsys.readouterr().err


def in_params(name):
    files.write_json(paths.PARAMS, {"pretrain": {"branch_from": name}})


def in_the_spec(name):
    files.write_json(phases.PRETRAIN.branch_spec, {"name": name})


def in_the_queue(name):
    in_params(name)
    for words in (
        "init -q",
        "add params.yaml",
        "-c user.name=a -c user.email=a@example.com commit -qm queued",
        "update-ref --create-reflog refs/exps/celery/stash HEAD",
    ):
        subprocess.run(["git", *words.split()], check=True)
    in_params(None)


def in_an_experiment(name):
    copy = paths.root() / ".dvc/tmp/exps/tmpa1"
    files.write_json(copy / paths.PARAMS, {"pretrain": {"branch_from": name}})


def in_a_new_run(name):
    child = open_run({"lr": 2}, "a")
    child.update(lineage={"parent": {"name": name}})
    child.checkpoint(1).rmdir()
    return child


def in_a_finished_run(name):
    child = in_a_new_run(name)
    child.update(finished=True)
    child.checkpoint(5).mkdir()
    return child


def prune(*named, keep):
    checkpoints.run(
        Namespace(action="prune", runs=[run.folder for run in named], keep=keep, dry_run=False)
    )


@pytest.fixture
def parent(cwd):
    run = open_run({"lr": 1}, "a")
    for step in (2, 3):
        run.checkpoint(step).mkdir()
    return run


@pytest.mark.parametrize(
    "name_it",
    [in_params, in_the_spec, in_the_queue, in_an_experiment, in_a_new_run, in_a_finished_run],
)
def test_prune_keeps_the_checkpoint_that_branch_from_names(name_it, parent, cwd, capsys):
    (cwd / "link").symlink_to(parent.folder)
    name_it("./link/step-000002/")
    prune(keep=1)
    assert parent.steps() == [2, 3]
    prune(parent, keep=0)
    assert parent.steps() == [2]
    assert f"keeping {runs.short(parent.checkpoint(2))}, as " in capsys.readouterr().out


def test_a_finished_branch_without_checkpoints_holds_its_parent_no_longer(parent):
    prune(in_a_finished_run(str(parent.checkpoint(2))), parent, keep=0)
    assert parent.steps() == []
