import json
import socket
import sqlite3
from pathlib import Path

import pytest

from reprolm.core import journal
from reprolm.core.journal import Journal, without_secrets
from reprolm.tracking import mlflow_runs
from reprolm.tracking.mlflow_uploader import MAX_FAILURES, REJECTED, Delivery, deliver_leftovers
from tests.driver import wait_for
from tests.tracking.stores import (
    ScriptedStage,
    announce,
    curve,
    ended_run,
    free_port,
    helpers,
    mlflow_server,
    relay,
    runs,
)

pytestmark = pytest.mark.usefixtures("store")
DATABASE = Path(".reprolm/mlflow.db")


def rejected():
    return [json.loads(line) for line in (journal.folder() / REJECTED).read_text().splitlines()]


def test_a_refused_point_is_set_aside_and_its_neighbours_arrive():
    stage = announce(ended_run())
    for step, value in enumerate([3.0, "three", 1.0]):
        stage.log(step, {"loss": value})
    Journal(stage.path, "never started").log(0, {"loss": 9.0})
    stage.write("end", status="FINISHED")
    assert deliver_leftovers()
    [run] = runs("pretrain")
    assert (run.info.status, curve(run)) == ("FINISHED", [(0, 3.0), (2, 1.0)])
    assert [event["values"] for event in rejected()] == [{"loss": "three"}, {"loss": 9.0}]


def test_runs_deleted_halfway_do_not_block_the_next_stage():
    stage = announce(ended_run())
    assert Delivery(stage.path).attempt()
    for run in runs("pretrain") + runs("repro"):
        mlflow_runs.connect()[0].delete_run(run.info.run_id)
    stage.log(1, {"loss": 1.0})
    stage.write("end", status="FINISHED")
    announce(Journal(stage.path, "next"), "sft").write("end", status="FINISHED")
    assert deliver_leftovers()
    assert [run.info.status for run in runs("sft") + runs("repro")] == ["FINISHED"] * 2


def test_a_point_that_always_breaks_the_store_is_given_up_in_the_end():
    with sqlite3.connect(DATABASE) as database:
        database.execute(
            "create trigger t before insert on metrics when new.step = 2 "
            "begin select abs(-9223372036854775808); end"  # Overflows.
        )
    stage = announce(ended_run())
    for step in (1, 2, 3):
        stage.log(step, {"loss": 1.0})
    assert [deliver_leftovers() for _ in range(MAX_FAILURES)] == [False] * (MAX_FAILURES - 1) + [
        True
    ]
    assert curve(runs("pretrain")[0]) == [(1, 1.0), (3, 1.0)]


def test_a_store_that_takes_no_writes_costs_no_event():
    stage = announce(ended_run())
    stage.log(1, {"loss": 1.0})
    with sqlite3.connect(DATABASE) as database:
        for table in ("metrics", "experiment_tags"):
            action = "begin select abs(-9223372036854775808); end"
            database.execute(f"create trigger no_{table} before insert on {table} {action}")
    assert not any(deliver_leftovers() for _ in range(MAX_FAILURES + 2))
    with sqlite3.connect(DATABASE) as database:
        database.executescript("drop trigger no_metrics; drop trigger no_experiment_tags")
    assert deliver_leftovers()
    assert curve(runs("pretrain")[0]) == [(1, 1.0)]


def test_a_stage_that_is_still_saving_after_dvc_was_killed_is_left_alone():
    stage, gone = ended_run(), {"pid": 1, "started": 0}
    facts = {"host": socket.gethostname(), "experiment": None, "stage": journal.identify()}
    stage.write("pipeline", **gone, **facts)
    assert deliver_leftovers()
    assert b'"over"' not in stage.path.read_bytes()


@pytest.mark.slow
def test_the_next_stage_replaces_a_dead_uploader():
    # With DVC_STAGE set, the stages take this process for the dvc that runs them both.
    try:
        for key in ("first", "second"):
            with ScriptedStage(key, DVC_STAGE="sft") as stage:
                stage.do(1, "FINISHED")
            [uploader] = helpers()
            if key == "first":
                uploader.kill()
                wait_for(lambda: not helpers())
        wait_for(lambda: [run.info.status for run in runs("sft")] == ["FINISHED"] * 2)
        assert len(runs("repro")) == 1
    finally:
        for uploader in helpers():
            uploader.kill()


def test_a_lost_receipt_doubles_nothing():
    stage = announce(ended_run())
    stage.log(1, {"loss": 1.0})
    assert Delivery(stage.path).attempt()
    stage.path.with_suffix(".receipt").write_text("")
    assert deliver_leftovers()
    assert [curve(run) for run in runs("pretrain")] == [[(1, 1.0)]]
    assert len(runs("repro")) == 1


@pytest.mark.parametrize("password", ["hunter22", "hunter22@x", "hunter22/x", "hunter22#x"])
def test_a_password_is_cut_from_messages_and_does_not_name_the_store(monkeypatch, capsys, password):
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.setattr("reprolm.tracking.mlflow_uploader._logged", set())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
    stage = announce(ended_run())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://localhost:{password}@{address}")
    assert not deliver_leftovers()
    logged = capsys.readouterr().err
    assert "which are kept" in logged
    assert "hunter22" not in logged
    assert stage.path.parent == journal.folder()
    assert without_secrets(f"{uri}/api failed") == f"http://{address}/api failed"
    assert "hunter22" not in without_secrets("Port could not be cast to integer: 'hunter22'")
    assert without_secrets("mysql://db/x?password=abc&ssl=1") == "mysql://db/x?password=***&ssl=1"


@pytest.fixture
def server(cwd, tables):
    """The port and the database of a running MLflow server."""
    port, database = free_port(), cwd.parent / "server.db"
    database.write_bytes(tables.read_bytes())
    with mlflow_server(database, port):
        yield port, database


@pytest.mark.slow
def test_a_server_that_comes_and_goes_gets_every_step_once(cwd, server, monkeypatch):
    port, (behind, database) = free_port(), server
    monkeypatch.delenv("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", raising=False)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter22@127.0.0.1:{port}")
    with ScriptedStage("k") as killed:
        killed.do(1, 2, "wait")
        assert "MLflow has not taken this stage's records yet" in killed.stderr.readline()
        with relay(port, behind):
            wait_for(lambda: [curve(run) for run in runs("sft")] == [[(1, 1), (2, 1 / 2)]])
            assert runs("sft")[0].info.status == "RUNNING"
        killed.do(3, 4)
        killed.kill()
    wait_for(lambda: not helpers())

    # The next run starts in the outage, and must not overtake the steps that still wait.
    with ScriptedStage("k") as resumed:
        resumed.do(4, 5, 6)
        kept = b"".join(path.read_bytes() for path in cwd.rglob("*") if path.is_file())
        assert f"127.0.0.1:{port}".encode() in kept
        assert b"hunter22" not in kept
        with relay(port, behind):
            resumed.do("FINISHED")
            wait_for(lambda: [run.info.status for run in runs("sft")] == ["FINISHED"])
            assert curve(runs("sft")[0]) == [(step, 1 / step) for step in range(1, 7)]
            wait_for(lambda: [run.info.status for run in runs("repro")] == ["FINISHED"])
            resumed.stdin.close()
            wait_for(lambda: not helpers())
    assert [path.name for path in journal.folder().iterdir()] == ["uploader.log"]
    assert b"hunter22" not in database.read_bytes()
    assert b"hunter22" not in (journal.folder() / "uploader.log").read_bytes()
