"""`reprolm check`, as a user and the user's CI run it."""

import re

import pytest

from reprolm.core import params
from tests.driver import Workspace

pytestmark = pytest.mark.slow


def verdicts(output, run):
    rows = (line.split("|") for line in output.splitlines() if line.startswith(f"| {run} |"))
    return {row[2].strip(): row[-2].strip() for row in rows if "unigram bits" not in row[2]}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    workspace = Workspace.create(tmp_path_factory.mktemp("checked") / "my models", "sft.sources=[]")
    workspace.run("reprolm", "check", "--update")
    workspace.commit()
    return workspace


def test_a_rate_100_times_too_large_fails_where_a_new_seed_of_sound_code_passes(checked, tmp_path):
    workspace = checked.copy(tmp_path / "a copy")
    workspace.use("seed=7", "lr=0.5")
    workspace.commit()
    output = workspace.run("reprolm", "check", ok=False)
    assert set(verdicts(output, "smoke").values()) == {"same"}
    assert verdicts(output, "your settings") == {"pretrain bits per byte": "**worse**"}
    left = workspace.run("git", "status", "--porcelain", "--ignored").splitlines()
    assert [line for line in left if "__pycache__" not in line] == []


def test_attention_that_sees_the_future_fails_also_where_the_data_is_absent(checked, tmp_path):
    workspace = checked.copy(tmp_path / "a copy")
    workspace.use("sources.mine.path=private/*.txt", "corpus=[mine]")
    path = workspace.path / "pipeline/reprolm/model/attention.py"
    path.write_text(path.read_text().replace("is_causal=True", "is_causal=False"))
    output = workspace.run("reprolm", "check", ok=False)
    for run in ("smoke", "your settings, demo data"):
        assert verdicts(output, run) == {"pretrain": "**the stage failed**"}
    assert "training would not compute what transformers' llama class does" in output


def test_init_writes_a_workflow_that_runs_it(checked):
    (job,) = params.read_yaml(checked.path / ".github/workflows/check.yml")["jobs"].values()
    assert re.match(r".venv/bin/reprolm check \| tee", job["steps"][-1]["run"])
    assert job["steps"][-1]["shell"] == "bash"
