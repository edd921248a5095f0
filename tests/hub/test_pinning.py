import os

import pytest

from reprolm.core import files, paths
from reprolm.core.errors import UserError
from reprolm.hub.pinning import pin
from reprolm.hub.published import MODEL_FILES, fetch


def pinned(name):
    pin(paths.MODEL_SPEC, "model.init_from", name, None, MODEL_FILES)
    return paths.MODEL_SPEC.read_text()


def test_an_edit_changes_the_spec_even_with_size_and_time_put_back(cwd, monkeypatch):
    monkeypatch.setattr("reprolm.core.checksums._SETTLED_NS", -(10**12))
    weights = cwd / "my model/model.safetensors"
    files.write_text(weights, "one")
    os.utime(weights, (1, 1))
    first, changed = pinned("my model"), weights.stat().st_ctime_ns
    while weights.stat().st_ctime_ns == changed:
        weights.write_text("two")
        os.utime(weights, (1, 1))
    assert pinned("my model") != first
    assert fetch(paths.MODEL_SPEC, MODEL_FILES) == cwd / "my model"


def test_a_clone_without_the_folder_keeps_its_spec(cwd, capsys):
    files.write_text(cwd / "base/config.json", "{}")
    first = pinned("base")
    files.remove(cwd / "base")
    assert pinned("base") == first
    assert "its recorded checksums stand" in capsys.readouterr().err


def test_a_stages_output_is_no_starting_point(cwd):
    files.write_text(cwd / "models/pretrain/config.json", "{}")
    with pytest.raises(UserError, match="is a stage's output"):
        pinned("models/pretrain")


def test_a_missing_snapshot_is_not_looked_for_on_the_hub(cwd):
    with pytest.raises(UserError, match="there is no folder"):
        pinned("snapshots/amd-135m")
