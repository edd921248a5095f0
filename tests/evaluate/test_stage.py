"""The eval stage in a real workspace, and against a Hub on loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

from reprolm.config.eval_specs import pin_eval
from reprolm.core import files, params
from reprolm.evaluate.settings import EvalSettings
from tests.data.sources.fetching import parquet
from tests.data.sources.server import Handler, Server
from tests.driver import ROOT, environment
from tests.evaluate import small

pytestmark = pytest.mark.slow


def test_phases_and_a_baseline_are_scored_in_one_table(workspace, monkeypatch):
    monkeypatch.chdir(workspace.path)
    small.define("choose")
    small.write_rows("code.jsonl", [small.problem("same", "x"), small.problem("zero", "0")])
    small.saved("snapshots/base")
    workspace.use(
        "eval.tasks=[choose,humaneval]",
        "eval.task_folder=tasks",
        "eval.task_data.humaneval=code.jsonl",
        "eval.baselines=[snapshots/base]",
        "eval.run_code=true",
        "eval.code_tokens=4",
        "eval.limit=10",
    )
    assert workspace.repro("eval") == ["resolve", "eval"]

    scores = workspace.metrics("eval")
    assert list(scores) == ["unigram", "pretrain", "sft", "snapshots/base"]
    for name, folder in (("sft", "models/sft"), ("snapshots/base", "snapshots/base")):
        assert scores[name]["weights_sha256"] == files.sha256(Path(folder, "model.safetensors"))
        assert scores[name]["tasks"]["humaneval"] == {"pass@1": 0, "pass@1_stderr": 0}
    summary = workspace.run("reprolm", "summary")
    rows = (row["tasks"]["choose"] for name, row in scores.items() if name != "unigram")
    cells = " ".join(f"{row['acc']:.4f} +- {row['acc_stderr']:.4f}" for row in rows)
    assert f"choose acc - {cells}" in " ".join(summary.split())
    assert "Only the first examples" in summary

    small.write_rows("tasks/questions.jsonl", small.questions(5))
    settings = EvalSettings(**params.read_yaml(Path("params.yaml"))["eval"])
    pin_eval(settings, trial=False)
    assert "data/specs/eval" in workspace.run("dvc", "status", "eval")


class Converting(Handler):
    """The Hub keeps a Parquet copy of a dataset on a branch."""

    def do_GET(self):
        self.path = self.path.replace("refs%2Fconvert%2Fparquet", self.server.converted)
        super().do_GET()

    do_HEAD = do_POST = do_GET


SCRIPT = """
import sys
from reprolm.evaluate.settings import EvalSettings
from reprolm.evaluate.examples import Examples
from reprolm.config.eval_prefetch import prefetch

settings = EvalSettings(tasks=["plain", "scripted"], task_folder="tasks")
if sys.argv[1] == "fetch":
    prefetch(settings)
print([task["examples"] for task in Examples(settings, "need").describe()["tasks"].values()])
"""


def test_prefetched_tasks_load_offline(cwd):
    hub = {"dataset_kwargs": None, "dataset_name": "logiqa"}
    small.define("scripted", dataset_path="EleutherAI/logiqa", **hub)
    small.define("plain", dataset_path="some/set", dataset_kwargs={"revision": "0" * 40})

    def run(server, word, **changes):
        where = {"HF_ENDPOINT": server.url, "HF_HOME": str(cwd / "cache"), **changes}
        env = environment(PYTHONPATH=str(ROOT / "pipeline"), **where)
        done = subprocess.run([sys.executable, "-c", SCRIPT, word], env=env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    with Server() as server:
        server.RequestHandlerClass = Converting
        server.commits["0" * 40] = {"test.parquet": parquet(small.questions(3))}
        server.converted = server.commit({"logiqa/test/0000.parquet": parquet(small.questions(5))})
        server.commit({"logiqa.py": b"# A loading script."})
        assert run(server, "fetch") == "[3, 5]"
    assert run(server, "load", HF_HUB_OFFLINE="1") == "[3, 5]"
