"""Sources as they come and go under `dvc repro`."""

import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.data.sources.fetching import jsonl
from tests.data.sources.server import Server
from tests.data.tokenize.corpora import megatron_writes
from tests.driver import stages_run

pytestmark = pytest.mark.slow


def test_a_new_source_is_fetched_alone_and_once_although_its_bad_rows_were_refused(workspace):
    with Server() as server:
        server.files["a.jsonl"] = jsonl(["one", "two"]) + b"oops\n"
        workspace.use(f"sources.notes.url={server.url}/a.jsonl", "corpus=[sotu-early,notes]")
        output = workspace.run("dvc", "repro", "download", ok=False)
        assert stages_run(output) == ["resolve", "download@notes"]
        assert "raise sources.notes.max_bad_share" in output
        server.requests.clear()
        workspace.use("sources.notes.max_bad_share=0.5")
        assert workspace.repro("download") == ["resolve", "download@notes"]
    assert len(server.requests) == 1  # The look at its size and ETag.
    assert workspace.metrics("download@notes")["kept"] == 2
    assert not [path for path in workspace.path.glob(".reprolm/download@*/*") if path.is_dir()]


def test_pretrain_learns_from_megatrons_pairs_once_the_text_is_pruned(workspace):
    cycle = list(range(300, 307))
    megatron_writes(workspace.path / "pile_text_document", [[[*cycle * 9, 0]]] * 200, np.uint16)
    shutil.copytree(workspace.path / "models/tokenizer", workspace.path / "theirs")
    workspace.use(
        *("sources.pile.path=pile_text_document", "pretokenized=[pile]", "corpus=[]"),
        *("tokenizer.init_from=theirs", "pretrain.steps=60", "lr=1e-2"),
    )
    assert "is empty" not in workspace.run("dvc", "repro", "pretrain")
    assert not (workspace.path / "data/raw/corpus/sotu-early").exists()
    assert not (workspace.path / "metrics/download@sotu-early.json").exists()
    counts = {"train_documents": 198, "train_tokens": 198 * 64, "val_documents": 2}
    assert workspace.metrics("tokenize")["sources"] == {"pile": counts | {"val_tokens": 2 * 64}}
    model = AutoModelForCausalLM.from_pretrained(workspace.path / "models/pretrain")
    predicted = model(torch.tensor([[0, *cycle]])).logits[0].argmax(-1)
    assert predicted.tolist() == [*cycle, cycle[0]]
