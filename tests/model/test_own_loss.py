"""Another activation or loss trains as it would in plain PyTorch, or is stopped before it can."""

from dataclasses import replace

import pytest

from reprolm.core.errors import UserError
from reprolm.model import loss
from reprolm.model.gradient_check import check_gradient
from reprolm.model.stock_check import check_against_stock
from reprolm.train.loop.objective import NextToken
from tests.train.cases import MOE, make_job, plain_training
from tests.train.running import history, train


@pytest.mark.parametrize("model", [{"activation": "relu2"}, {"activation": "gelu", **MOE}])
def test_z_loss_and_activation_match_plain_pytorch(model, tmp_path):
    job = replace(make_job(model), objective=NextToken(z_loss=0.05))
    assert job.config.hidden_act == model["activation"]
    check_against_stock(job.config, 16, masked=False)
    assert history(train(job, tmp_path)) == pytest.approx(plain_training(job), rel=1e-4)


def test_a_term_that_is_added_to_the_loss_and_not_to_its_gradient_is_caught(monkeypatch):
    check_gradient()
    real = loss.losses_and_slope

    def with_z_loss(logits, *rest):
        losses, slope = real(logits, *rest)
        return losses + 1e-4 * logits.logsumexp(-1) ** 2, slope

    monkeypatch.setattr(loss, "losses_and_slope", with_z_loss)
    with pytest.raises(UserError, match="differs from autograd's"):
        check_gradient()
