"""What a record says of work that was killed, resumed elsewhere and then used again."""

import os
import pickle
import time

import pytest

from reprolm.core.attempts import Attempts


def attempt(folder, commit, began):
    attempts = Attempts("own run", began, commit=commit)
    attempts.keep_in(folder, "the run", written=[folder / "log"])
    attempts.describe_training(ranks=2, device="the launcher's")
    pickle.loads(pickle.dumps(attempts)).describe_training(device=f"device of {commit}")
    return attempts


def test_record_holds_the_attempts_that_trained_and_not_one_that_took_their_weights(tmp_path):
    attempt(tmp_path, "killed", 100)
    (tmp_path / "log").touch()
    os.utime(tmp_path / "log", (103, 103))
    resumed = attempt(tmp_path, "resumed", time.time() - 1000)
    trained = resumed.as_finished()
    assert [(a["commit"], a["status"], a["training"]) for a in trained] == [
        ("killed", None, {"ranks": 2, "device": "device of killed"}),
        ("resumed", "FINISHED", {"ranks": 2, "device": "device of resumed"}),
    ]
    assert trained[0]["seconds"] == 3 and trained[1]["seconds"] == pytest.approx(1000, rel=0.5)
    resumed.end("FINISHED")
    reused = attempt(tmp_path, "reused", time.time())
    assert [a["commit"] for a in reused.as_finished()] == ["killed", "resumed"]
    assert reused.run == "the run"
