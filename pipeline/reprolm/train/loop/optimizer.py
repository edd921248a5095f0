"""AdamW and Muon over whole or sharded parameters, with their state keyed by parameter name."""

import math
from collections import defaultdict

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim.adamw import adamw

from reprolm.train.loop.settings import PhaseSettings

EPSILON = 1e-8
MOMENTS = ("exp_avg", "exp_avg_sq")
MUON_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_STACK_ELEMENTS = 2**24


def local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def share_of(full: Tensor, like: Tensor) -> Tensor:
    """The part of `full` that this rank holds of `like`. Every rank has `full`, so none is sent."""
    if not isinstance(like, DTensor):
        return full
    return distribute_tensor(full, like.device_mesh, like.placements, src_data_rank=None).to_local()


def state_key(name: str, kind: str) -> str:
    return f"optimizer.{name}.{kind}"


def decays(parameter: Tensor) -> bool:
    return parameter.ndim > 1


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values of each matrix in a stack towards 1."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = (x / x.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-7)).to(dtype)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


class Optimizer:
    """AdamW, or Muon for the layers' matrices and AdamW for the rest.

    torch.optim.Muon takes neither stacked experts nor fp32, which a CPU without bf16 needs.
    """

    def __init__(
        self, weights: dict[str, Tensor], phase: PhaseSettings, dtype: torch.dtype
    ) -> None:
        self._weights, self._phase, self._dtype = weights, phase, dtype
        self._adamw: dict[bool, list[str]] = defaultdict(list)
        self._muon: dict[torch.Size, list[str]] = defaultdict(list)
        self.state: dict[str, Tensor] = {}
        for name, weight in weights.items():
            # A router's rows are classes, like the head's, so it stays with AdamW.
            if phase.optimizer == "muon" and weight.ndim > 1 and "_proj" in name:
                self._muon[weight.shape].append(name)
                kinds: tuple[str, ...] = ("momentum",)
            else:
                self._adamw[decays(weight)].append(name)
                kinds = MOMENTS
            self.state |= {state_key(name, kind): torch.zeros_like(weight) for kind in kinds}

    @torch.no_grad()
    def step(self, step: int, lr: float) -> None:
        ratio = self._phase.adamw_lr_ratio if self._phase.optimizer == "muon" else 1.0
        for decayed, names in self._adamw.items():
            self._step_adamw(names, step, lr * ratio, self._phase.weight_decay * decayed)
        for shape, names in self._muon.items():
            count = max(1, _STACK_ELEMENTS // shape.numel())
            for start in range(0, len(names), count):
                self._step_muon(names[start : start + count], shape, lr)

    def _step_adamw(self, names: list[str], step: int, lr: float, weight_decay: float) -> None:
        weights = [self._weights[name] for name in names]
        first, second = ([local(self.state[state_key(n, kind)]) for n in names] for kind in MOMENTS)
        adamw(
            [local(weight) for weight in weights],
            [local(weight.grad) for weight in weights],  # type: ignore[arg-type]
            first,
            second,
            [],
            list(torch.full((len(names),), float(step), device=first[0].device)),
            fused=True,
            amsgrad=False,
            beta1=self._phase.betas[0],
            beta2=self._phase.betas[1],
            lr=lr,
            weight_decay=weight_decay,
            eps=EPSILON,
            maximize=False,
        )

    def _step_muon(self, names: list[str], shape: torch.Size, lr: float) -> None:
        directions = []
        for name in names:
            grad, momentum = self._weights[name].grad, self.state[state_key(name, "momentum")]
            assert grad is not None
            local(momentum).lerp_(local(grad), 1 - MUON_MOMENTUM)
            local(grad).lerp_(local(momentum), MUON_MOMENTUM)
            directions.append(whole(grad))
        updates = orthogonalise(torch.stack(directions).flatten(0, -3), self._dtype)
        # This gives the update AdamW's typical size, so one learning rate suits both.
        size = 0.2 * math.sqrt(max(shape[-2:]))
        for name, update in zip(names, updates.reshape(len(names), *shape), strict=True):
            weight = self._weights[name]
            local(weight).mul_(1 - lr * self._phase.weight_decay)
            local(weight).add_(share_of(update, weight), alpha=-lr * size)
