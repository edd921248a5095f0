"""The output head and its cross-entropy in one pass, so that all the logits never exist at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from reprolm.model.batch import send

# Logits held at a time. A CPU wants them in its cache; a GPU wants few, large matmuls.
_CPU_LOGITS, _GPU_LOGITS, _TILE_ROWS = 2**22, 2**27, 256
Kernel = Callable[..., tuple[Tensor, Tensor]]
Scorer = Callable[..., tuple[Tensor, Tensor]]
"""The call of a `Head`: hidden states, targets and weights in; the total and each loss out."""


class Lesson(NamedTuple):
    """A teacher's last hidden states and head, and the share of the loss that is its."""

    hidden: Tensor
    head: Tensor
    share: float


def chunk_rows(vocab_size: int, on_cpu: bool) -> int:
    """How many positions have their logits computed at a time."""
    room = (_CPU_LOGITS if on_cpu else _GPU_LOGITS) // vocab_size
    return max(1, room // _TILE_ROWS) * _TILE_ROWS


def losses_and_slope(
    logits: Tensor,
    targets: Tensor,
    weights: Tensor,
    z_loss: float,
    taught: Tensor | None = None,
    share: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Each token's loss, and the gradient of their weighted sum by the logits.

    The gradient is written by hand. `gradient_check.py` compares it with autograd's. With a
    teacher's logits in `taught`, `share` of the loss is the divergence from its distribution.
    """
    scores, targets = logits.float(), targets[:, None]
    total = scores.logsumexp(-1, keepdim=True)
    losses, slope = total - scores.gather(1, targets), (scores - total).exp()
    wanted = (torch.arange(scores.shape[1], device=scores.device) == targets).float()
    if taught is not None:
        theirs, known = taught.float().log_softmax(-1), taught.shape[1]
        gap = (theirs.exp() * (theirs - scores[:, :known] + total)).sum(-1, keepdim=True)
        losses = losses.lerp(gap, share)
        wanted = wanted.lerp(pad(theirs.exp(), (0, scores.shape[1] - known)), share)
    if z_loss:
        losses, slope = losses + z_loss * total**2, slope * (1 + 2 * z_loss * total)
    return losses[:, 0], ((slope - wanted) * weights[:, None]).to(logits.dtype)


class Head(nn.Module):
    """The output projection, which returns cross-entropy losses rather than logits."""

    def __init__(self, weight: nn.Parameter, dtype: torch.dtype, sparse: bool) -> None:
        """`sparse` skips the positions without a target."""
        super().__init__()
        self.weight, self.dtype, self.sparse = weight, dtype, sparse
        self.kernel: Kernel = losses_and_slope

    def forward(
        self,
        hidden: Tensor,
        targets: Tensor,
        weights: Tensor,
        z_loss: float = 0.0,
        lesson: Lesson | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The weighted sum of the losses; and, with no gradient, each position's own.

        Give it targets that are on the CPU: to find them on a GPU, a sparse head must wait.
        """
        shape, device = targets.shape, hidden.device
        hidden, targets = hidden.flatten(0, 1), targets.flatten()
        weights = send(weights.flatten(), device)
        theirs = lesson.hidden.flatten(0, 1).to(self.dtype) if lesson else None
        if self.sparse:
            chosen = (targets >= 0).nonzero()[:, 0]
            targets, chosen = targets[chosen], send(chosen, device)
            hidden, weights = hidden.index_select(0, chosen), weights.index_select(0, chosen)
            theirs = None if theirs is None else theirs.index_select(0, chosen)
        targets = send(targets, device)
        counted = targets >= 0
        targets, weights = targets.clamp(min=0), (weights * counted).float()

        def kernel(logits: Tensor, chunk: slice) -> tuple[Tensor, Tensor]:
            own = logits, targets[chunk], weights[chunk], z_loss
            if lesson is None or theirs is None:
                return self.kernel(*own)
            return self.kernel(*own, theirs[chunk] @ lesson.head.T, lesson.share)

        learning = torch.is_grad_enabled()
        total, each = _ChunkedLoss.apply(
            hidden.to(self.dtype), self.weight, weights, kernel, learning
        )
        if self.sparse:
            return total, each.new_zeros(shape.numel()).index_copy_(0, chosen, each).view(shape)
        return total, (each * counted).view(shape)


class _ChunkedLoss(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so none is computed twice."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        head: Tensor,
        weights: Tensor,
        kernel: Callable[[Tensor, slice], tuple[Tensor, Tensor]],
        learning: bool,
    ) -> tuple[Tensor, Tensor]:
        rows = chunk_rows(len(head), hidden.is_cpu)
        head, losses = head.to(hidden.dtype), torch.empty_like(weights)
        by_hidden = torch.empty_like(hidden) if learning else None
        by_head = None
        if learning and ctx.needs_input_grad[1]:
            by_head = torch.zeros_like(head, dtype=torch.float32)
        for start in range(0, len(hidden), rows):
            chunk = slice(start, start + rows)
            losses[chunk], slope = kernel(hidden[chunk] @ head.T, chunk)
            if by_hidden is not None:
                torch.mm(slope, head, out=by_hidden[chunk])
            if by_head is not None and slope.dtype == torch.float32:
                by_head.addmm_(slope.T, hidden[chunk])
            elif by_head is not None:
                by_head += slope.T @ hidden[chunk]
        ctx.slopes = [by_hidden, by_head]
        ctx.mark_non_differentiable(losses)
        return (losses * weights).sum(), losses

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        # Letting go of them lets autograd keep the head's gradient rather than copy it.
        slopes, ctx.slopes = ctx.slopes, None
        scaled = (None if slope is None else slope.mul_(grads[0]) for slope in slopes)
        return *scaled, None, None, None
