"""What one pass of the network is given."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Every field is a tensor with one entry for each row, so that all are split alike."""

    rows: Tensor
    """Inputs, targets and positions, as `data/rows/layout.py` describes them."""
    reference: Tensor | None = None
    """For DPO, in float64: entry n of a row is the reference model's margin on its pair n."""

    def tensors(self) -> dict[str, Tensor]:
        """The fields that are set. Pipelines split plain tensors, so the network takes these."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def split(self, size: int) -> list[Self]:
        """Batches of `size` rows each."""
        tensors = self.tensors()
        pieces = zip(*(tensor.split(size) for tensor in tensors.values()), strict=True)
        return [type(self)(**dict(zip(tensors, piece, strict=True))) for piece in pieces]

    def to(self, device: torch.device) -> Self:
        tensors = self.tensors().items()
        return type(self)(**{name: value.to(device, non_blocking=True) for name, value in tensors})
