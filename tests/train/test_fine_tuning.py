"""The best checkpoint, weights for chat sources, branches, and adapters as peft loads them."""

from collections import Counter
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from reprolm.core import files, paths
from reprolm.core.errors import Stopped, UserError
from reprolm.core.phases import ALIGN, SFT
from reprolm.export import writers
from reprolm.export.settings import ExportSettings
from reprolm.provenance.trace.history import history
from reprolm.provenance.trace.replay import replay
from reprolm.train.loop import checkpoint
from reprolm.train.loop.runs import all_runs, read_log
from tests.provenance.trace import lab
from tests.provenance.trace.conftest import _trained, trained  # noqa: F401

pytestmark = pytest.mark.usefixtures("trained")
# So many passes over so few chats overfit them.
OVERFITTING = {"steps": 60, "lr": 3e-2, "val_every": 6, "val_tokens": 10**4, "keep_last": 1}


def weights(phase):
    return files.sha256(phase.model / "model.safetensors")


def test_the_step_that_validates_best_is_passed_on_also_after_a_stop_at_it():
    lab.train("sft", **OVERFITTING)
    run, whole = all_runs("sft")[-1], weights(SFT)
    losses = {e["step"]: e["val_loss"] for e in read_log(run.log) if "val_loss" in e}
    best = min(losses, key=losses.get)
    assert list(losses) == list(range(0, 61, 6)) and 0 < best < 60
    assert run.steps() == [best, 60] and history("sft").done == best
    name, model = "model.norm.weight", AutoModelForCausalLM.from_pretrained(SFT.model)
    assert model.state_dict()[name].equal(checkpoint.tensors_in(run.checkpoint(best))(name))

    files.remove(run.folder)
    with pytest.raises(Stopped):
        lab.train("sft", stop_at=best, **OVERFITTING)
    lab.train("sft", **OVERFITTING)
    assert weights(SFT) == whole
    lab.train("sft", keep_best=False, **OVERFITTING)
    assert weights(SFT) != whole and history("sft").done == 60


def test_chat_sources_are_drawn_by_their_weights():
    batches = lab.train("sft", steps=10, mix={"one": 3.0, "two": 1.0})
    found = history("sft")
    drawn = [each for step in batches for each in found.rows_of(step)]
    assert Counter(name for name, _, _ in drawn) == {"one": 30, "two": 10}
    seen = [row for step in batches for row in batches[step]]
    assert all((rows.row(n) == row).all() for (_, n, rows), row in zip(drawn, seen, strict=True))


@pytest.mark.parametrize("phase", [SFT, ALIGN])
def test_a_branch_of_a_fine_tune_ends_as_one_longer_run_would(phase):
    options = {"schedule": "constant", "warmup": 0, "keep_best": False, "lora_rank": 2, "lr": 1e-2}
    lab.train(phase.name, steps=7, **options)
    whole = weights(phase)
    lab.train(phase.name, steps=3, **options)
    assert list(lab.train(phase.name, "last", steps=7, **options)) == [4, 5, 6, 7]
    assert weights(phase) == whole and replay(history(phase.name), None, 0).passed
    with pytest.raises(UserError, match="was trained with another lora"):
        lab.train(phase.name, "last", steps=9, **options | {"lora_rank": 4})


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize(("sft", "rank"), [({}, 3), ({"lora_rank": 2, "lora_alpha": 1.0}, 5)])
def test_the_adapter_of_one_phase_or_two_gives_the_merged_models_logits_in_peft(sft, rank):
    lab.train("sft", steps=4, lr=1e-2, **sft)
    own = {"lora_rank": 3, "lora_targets": ["v_proj", "down_proj"], "lora_embeddings": False}
    lab.train("align", steps=4, lr=1e-2, keep_best=False, **own)
    stored = checkpoint.shapes(all_runs("align")[-1].checkpoint(4))
    assert {name.partition(".lora_")[0].rpartition(".")[2] for name in stored} == {
        "v_proj",
        "down_proj",
    }

    out, ids = Path("out/adapter"), torch.arange(3, 40)[None]
    writers.export_all(
        ALIGN.model, paths.TOKENIZER, out.parent, ExportSettings(formats=["adapter"])
    )
    base, merged = map(AutoModelForCausalLM.from_pretrained, (out / "base", ALIGN.model))
    assert (base(ids).logits - merged(ids).logits).abs().max() > 1e-2
    adapted = PeftModel.from_pretrained(base, out)
    assert adapted.peft_config["default"].r == rank
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-5, rtol=0)
