"""Trace, removal and verify in a real workspace, under DVC."""

import json

import pytest

from reprolm.core import files
from tests.data.filter.conftest import read_rows

pytestmark = pytest.mark.slow


def trace(workspace, *words):
    return json.loads(workspace.run("reprolm", "trace", "--json", *words))


def test_model_is_traced_by_its_run_or_its_lock_whatever_the_params_say(workspace):
    asked = [("--step", "20"), ("--step", "3", "--phase", "sft")]
    before = [trace(workspace, *words)["pieces"] for words in asked]
    workspace.use("seed=7", "pretrain.batch=4", "model.length=32")
    assert trace(workspace, *asked[0])["pieces"] == before[0]
    for phase in ("pretrain", "sft"):  # As in a clone after `dvc pull`.
        files.remove(workspace.path / ".reprolm" / phase)
    assert [trace(workspace, *words)["pieces"] for words in asked] == before
    lock = workspace.path / "dvc.lock"
    lock.write_text(lock.read_text().replace("seed: 0", "seed: 7"))
    assert "cannot be traced" in workspace.run("reprolm", "trace", "--step", "1", ok=False)


def test_verify_names_the_artifact_that_differs(workspace):
    assert "Every artifact is as" in workspace.run("reprolm", "verify")
    path = next(workspace.path.glob("data/tokens/train/*/*.bin"))
    changed = b"\1\1" + path.read_bytes()[2:]
    path.unlink()
    path.write_bytes(changed)
    output = workspace.run("reprolm", "verify", ok=False)
    assert f"{path.relative_to(workspace.path)} differs" in output


def test_removal_rebuilds_from_the_downloads_and_two_ranks_replay_exactly(workspace):
    document = read_rows(workspace.path / "data/clean/train")[1]
    passage = document["text"][200:320]
    (holder,) = trace(workspace, "--text", passage)["holders"]
    assert (holder["id"], holder["status"]) == (document["id"], "train")

    workspace.use(f"filter.remove=[{holder['id']},{holder['checksum']}]", "parallel.ranks=2")
    assert workspace.repro("pretrain") == ["resolve", "filter", "tokenizer", "tokenize", "pretrain"]
    found = trace(workspace, "--text", passage)
    assert [(each["status"], each["reason"]) for each in found["holders"]] == [
        ("dropped", "removed")
    ]
    assert any("models/export was made from an earlier" in gap for gap in found["gaps"])

    files.remove(workspace.path / "models/export")
    workspace.use("parallel.ranks=1", "lr=1e-4")
    output = workspace.run("reprolm", "verify", "--replay")
    assert "trained again from step 10, is the same bit for bit" in output
