"""A login node that reaches a hub, and compute nodes that reach nothing."""

import re

import pytest

from tests.data.sources.server import Handler, Server
from tests.driver import Workspace, stages_run
from tests.runtime.trials import enter, namespace

SLURM = {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "1", "SLURM_JOB_NODELIST": "node"}


class Models(Handler):
    """The Hub serves a model as it does a dataset, under other paths."""

    def do_GET(self):
        self.path = re.sub(r"^(/api)?(/models)?/acme/", r"\1/datasets/acme/", self.path)
        super().do_GET()

    do_HEAD = do_POST = do_GET


@pytest.mark.slow
def test_fetch_then_data_then_training_with_no_route_out(workspace, tmp_path):
    published = {p.name: p.read_bytes() for p in (workspace.path / "models/pretrain").iterdir()}
    hub = {"HF_HOME": str(tmp_path / "hub cache"), "HF_HUB_DISABLE_XET": "1"}
    with Server() as server:
        server.RequestHandlerClass, hub["HF_ENDPOINT"] = Models, server.url
        server.commit(published)
        server.files["notes.txt"] = b"The harvest was good, and the nation is at peace. " * 3
        words = ["model.init_from=acme/tiny", f"sources.notes.url='{server.url}/notes.txt'"]
        workspace.use(*words, "corpus=[sotu-early,notes]", "sft.sources=[]", "pretrain.steps=2")
        assert stages_run(workspace.run("reprolm", "fetch", **hub)) == ["resolve", "download@notes"]

    with namespace("node") as node:

        def job(place, name, *stages, **options):
            script = [*enter(node), "bash", f"deploy/slurm/{name}.sbatch", *stages]
            return place.run(*script, **SLURM, **hub | options)

        assert {"filter", "tokenizer", "tokenize"} <= set(stages_run(job(workspace, "prepare")))
        own = Workspace(tmp_path / "second job")
        assert "Commit them" in workspace.run("reprolm", "init", own.path, "--from=.", ok=False)
        workspace.commit()
        workspace.run("reprolm", "init", own.path, "--from=.")

        output = job(own, "train", "pretrain", ok=False, HF_HOME=str(tmp_path / "empty"))
        assert re.search("acme/tiny.*Run `reprolm fetch`", output, re.DOTALL)
        assert "pretrain" not in stages_run(output)
        assert set(stages_run(job(own, "train", "pretrain"))) == {"resolve", "pretrain"}

    # The job waited for MLflow, and it began at the published model's loss, not at a new one's.
    assert not list(own.path.glob(".reprolm/journals/*/*.jsonl"))
    assert own.metrics("pretrain")["val_loss"] < workspace.metrics("pretrain")["val_loss"] + 0.2
    cache = {path.stat().st_ino for path in (workspace.path / ".dvc/cache").rglob("*")}
    outputs = [*own.path.glob("data/tokens/**/*.bin"), *own.path.glob("models/pretrain/model.*")]
    assert {path.stat().st_ino for path in outputs} <= cache


def test_a_workspace_is_not_copied_from_a_folder_that_is_none_or_into_itself(smoke, tmp_path):
    assert "not the top" in smoke.run("reprolm", "init", tmp_path / "a", "--from=data", ok=False)
    assert "is inside" in smoke.run("reprolm", "init", "jobs/a", "--from=.", ok=False)
