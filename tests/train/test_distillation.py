"""`test_layouts.py` has whole runs with a teacher."""

import pytest
import torch
from tokenizers import Tokenizer

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.core.phases import PRETRAIN, SFT
from reprolm.hub.teachers import check_vocabulary
from reprolm.model import loss
from reprolm.model.batch import Batch
from reprolm.runtime.world import World
from reprolm.train.loop.loop import make_engine
from tests.export import models
from tests.train.cases import make_job, plain_loss, stock_model


@pytest.mark.parametrize("chats", [False, True])
def test_loss_and_gradient_in_chunks_are_plain_pytorchs(chats, monkeypatch):
    monkeypatch.setattr(loss, "chunk_rows", lambda *_: 7)
    job = make_job(chats=chats, taught=True, clip=None)
    engine, model, rows = (
        make_engine(job, World(torch.device("cpu"))),
        stock_model(job),
        job.data.rows(0, 8),
    )
    (expected := plain_loss(job, model, None, rows)).backward()
    found = gradients(engine, Batch(torch.from_numpy(rows)))
    assert found.pop("loss") == pytest.approx(expected.item(), abs=1e-5)
    theirs = {name: weight.grad for name, weight in model.named_parameters()}
    torch.testing.assert_close(found, theirs, atol=1e-5, rtol=0)


def gradients(engine, batch):
    """Of one step, with its loss."""
    found = {}
    engine._optimizer.step = lambda *_: found.update(
        {name: weight.grad for name, weight in engine.network.named_weights()}
    )
    return {"loss": engine.step(0, batch, 0.0)["loss"], **found}


def test_another_vocabulary_is_refused_with_both_names(cwd):
    (theirs := models.byte_level()).save(str(cwd / "tokenizer.json"))
    for phase in (PRETRAIN, SFT):
        files.write_json(phase.teacher_spec, {"name": "big/teacher"})
    (more := Tokenizer.from_str(theirs.to_str())).add_special_tokens(["<turn>"])
    assert check_vocabulary(PRETRAIN, cwd, more, "ours") == theirs.get_vocab_size()
    for phase, ours in ((SFT, more), (PRETRAIN, models.sentencepiece())):
        with pytest.raises(UserError, match=r"big/teacher, has another vocabulary .* than our/own"):
            check_vocabulary(phase, cwd, ours, "our/own")
