"""Which run a stage resumes, reuses or starts."""

from reprolm.core import files, workdir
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
