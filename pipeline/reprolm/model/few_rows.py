"""Linear maps for the few rows of a decoding pass, on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

_FEW = 32


class _FewRows(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(0, -2)
        if len(rows) > _FEW or not input.is_cpu or input.dtype != torch.float32:
            return super().forward(input)
        # On Zen 3, MKL is twice as fast with the weight as the first factor, and with two
        # columns as with one.
        columns = torch.cat([rows, rows]) if len(rows) == 1 else rows
        out = (self.weight @ columns.T).T[: len(rows)].contiguous()
        return (out if self.bias is None else out + self.bias).unflatten(0, input.shape[:-1])


def hasten(model: Any) -> None:
    """Have a model's linear maps take the faster way. It changes only their last bits."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _FewRows
