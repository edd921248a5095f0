"""The examples of docs/extending.md, applied to a workspace as a reader would apply them."""

import math
import re
import shlex

import pyarrow.parquet as pq
import pytest

from reprolm.core import files
from tests.driver import ROOT, Workspace

pytestmark = pytest.mark.slow
PAGE = (ROOT / "docs/extending.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def apply(diff, path):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        text = path.read_text()
        assert text.count(old) == 1, f"{path} no longer has:\n{old}"
        path.write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    workspace = Workspace.create(tmp_path_factory.mktemp("extended"), "smoke")
    for module in blocks("python"):
        name = module.splitlines()[0].removeprefix("# ")
        (workspace.path / name).write_text(module)
    for patch in "".join(blocks("diff")).split("--- ")[1:]:
        name, diff = patch.split("\n", 1)
        apply(diff, workspace.path / name)
    (workspace.path / "notes.txt").write_text("abc 1234567\nabcdefg 123\n")
    settings = [word for line in blocks("sh") for word in shlex.split(line)[2:]]
    notes = "sources.notes.path=notes.txt", "sources.notes.format=lines"
    workspace.use(*settings, *notes, "corpus=[sotu-early,notes]", "pretrain.steps=2")
    workspace.repro("sft")
    return workspace


def test_the_rule_drops_only_the_document_that_is_mostly_digits(extended):
    assert extended.metrics("filter")["reasons"]["digits"] == 1
    (row,) = pq.read_table(extended.path / "data/dropped/notes").to_pylist()
    assert (row["id"], row["reason"]) == ("notes/notes.txt:1", "digits")
    assert row["score"] == pytest.approx(7 / 10)


def test_the_objective_is_what_fine_tuning_minimises(extended):
    figures = extended.metrics("sft")
    # -p ln p is at most 1/e, whereas so young a model's cross-entropy is near ln 1024.
    assert 0 < figures["val_loss"] <= 1 / math.e
    assert figures["val_cross_entropy"] == pytest.approx(math.log(1024), rel=0.1)


def test_the_family_is_trained_as_its_own_class(extended):
    assert files.read_json(extended.path / "models/sft/config.json")["model_type"] == "mistral"


def test_a_key_of_ones_own_is_one_field_and_reaches_dvc_the_recipes_and_the_run(extended):
    assert extended.lock("pretrain")["params"]["params.yaml"]["pretrain.muon_momentum"] == 0.9
    (run,) = extended.path.glob(".reprolm/pretrain/*/run-1/run.json")
    assert files.read_json(run)["identity"]["muon_momentum"] == 0.9
    assert "muon_momentum: 0.95" in (extended.path / "pipeline/conf/base.yaml").read_text()
