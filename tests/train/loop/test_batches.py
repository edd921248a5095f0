"""Batches that the model generates."""

from dataclasses import replace

import pytest
import torch

from reprolm.data.rows.layout import INPUTS, TARGETS
from reprolm.model.batch import Batch
from reprolm.train.loop.batches import StoredBatches
from reprolm.train.loop.objective import NextToken
from tests.train.cases import make_job, plain_training, stock_model
from tests.train.running import history, train


@torch.no_grad()
def least_likely(model, rows):
    """The same inputs, with the tokens that the model expects least as targets."""
    rows = torch.as_tensor(rows).clone()
    rows[:, TARGETS] = model(rows[:, INPUTS]).logits.argmin(-1)
    return rows


class Generated(StoredBatches):
    def at(self, step):
        model = stock_model(self._job)
        model.load_state_dict(self._engine.state(), strict=False)
        return Batch(least_likely(model, super().at(step).rows))


class OnGenerated(NextToken):
    def batches(self, engine, folder):
        return Generated(engine)


def test_each_batch_is_generated_by_the_weights_that_its_step_updates(tmp_path):
    job = replace(make_job(), objective=OnGenerated())
    expected, start = plain_training(job, least_likely), stock_model(job)
    stale = plain_training(job, lambda _, rows: least_likely(start, rows))
    assert stale != pytest.approx(expected, rel=1e-2)
    train(job, tmp_path / "run", stop_at=2)
    assert history(train(job, tmp_path / "run")) == pytest.approx(expected, rel=1e-4)
