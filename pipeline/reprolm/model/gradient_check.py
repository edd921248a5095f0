"""Checking the hand-written gradient of `loss.py` against autograd's, of the same losses."""

import torch
from torch import nn

from reprolm.core.errors import UserError
from reprolm.model.loss import Head, Lesson

_TOKENS, _WIDTH, _VOCABULARY, _Z_LOSS = 48, 8, 32, 0.01
# Of the gradient's norm. Rounding gives about a fiftieth of it.
_TOLERANCE = 1e-5


def check_gradient() -> None:
    """A term that is added to the loss alone would show in the curves and never be minimised."""
    generator = torch.Generator().manual_seed(0)
    hidden = torch.randn(1, _TOKENS, _WIDTH, generator=generator).requires_grad_()
    weight = nn.Parameter(torch.randn(_VOCABULARY, _WIDTH, generator=generator))
    targets = torch.randint(_VOCABULARY, (1, _TOKENS), generator=generator)
    weights = torch.randn(1, _TOKENS, generator=generator)  # DPO's have either sign.
    head = Head(weight, torch.float32, sparse=False)
    teacher = Lesson(hidden.detach().flip(1), weight.detach()[:-2], 0.7)
    for z_loss, lesson in ((0.0, None), (_Z_LOSS, None), (_Z_LOSS, teacher)):
        by_hand, _ = head(hidden, targets, weights, z_loss, lesson)
        taught = (lesson.hidden[0] @ lesson.head.T, lesson.share) if lesson else ()
        losses, _ = head.kernel(hidden[0] @ weight.T, targets[0], weights[0], z_loss, *taught)
        ours, theirs = (
            torch.cat([each.flatten() for each in torch.autograd.grad(total, (hidden, weight))])
            for total in (by_hand, losses @ weights[0])
        )
        if not (gap := float((ours - theirs).norm() / theirs.norm())) <= _TOLERANCE:
            raise UserError(
                f"the gradient of the loss differs from autograd's by {gap:.2g} of its size, so "
                "training would not minimise the loss that it reports. In losses_and_slope, in "
                "pipeline/reprolm/model/loss.py, give each term of `losses` its part of `slope`."
            )
