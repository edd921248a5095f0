"""What a record says of a run that was killed, resumed elsewhere and then used again."""

import pickle

from reprolm.core import stage_record
from reprolm.core.journal import Journal


def attempt(folder, commit, began, steps, status, key="the run"):
    journal = Journal(folder / f"{commit}.jsonl", commit)
    facts = {"inputs": {"code": commit}, "code_changed": False, "machine": stage_record.machine()}
    journal.write("start", key=key, commit=commit, began=began, time=began, **facts)
    journal.write("tags", values={"folder": str(folder), "conditions": [{"ranks": 2}]}, time=began)
    rank = pickle.loads(pickle.dumps(journal))
    rank.write("tags", values={"hardware.device": f"device of {commit}"}, time=began)
    for step in steps:
        speed = {"tokens_per_second": began}
        rank.write("metrics", step=step, values=speed, time=began + step)
    if status:
        journal.write("end", status=status, time=began + 10)
    return journal.close_diary()


def test_record_holds_the_attempts_that_trained_and_not_one_that_took_their_weights(tmp_path):
    attempt(tmp_path, "killed", 100, [1, 2, 3], None)
    trained = stage_record.history(attempt(tmp_path, "resumed", 200, [3, 4], "FINISHED"))
    summary = [(a["commit"], a["seconds"], a["training"]["device"]) for a in trained["attempts"]]
    assert summary == [("killed", 3, "device of killed"), ("resumed", 10, "device of resumed")]
    assert trained["tokens_per_second"] == {"1": 100, "2": 100, "3": 200, "4": 200}
    assert trained["run"] == "the run"
    assert (
        stage_record.history(attempt(tmp_path, "reused", 300, [], "FINISHED", key=None)) == trained
    )
