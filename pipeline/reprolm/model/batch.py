"""What one pass of the network is given."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from reprolm.data.rows.layout import POSITIONS, TARGETS, blank_rows
from reprolm.runtime import hardware


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the tensor on `device`. The host does not wait for the copy."""
    if tensor.device.type == device.type:
        return tensor
    return hardware.staged_for(tensor.contiguous(), device).to(device, non_blocking=True)


@dataclass(frozen=True)
class Batch:
    """Every field is a tensor with one entry for each row, so that all are split alike."""

    rows: Tensor
    """Inputs, targets and positions, as `data/rows/layout.py` describes them."""
    reference: Tensor | None = None
    """In float64. For DPO, entry n of a row is the reference model's margin on its pair n. For
    GRPO, it is the weight of its target n."""
    left_on_host: Tensor | None = None
    """The CPU's copy of `rows`, which `to` keeps."""

    @classmethod
    def for_warm_up(cls, count: int, length: int, masked: bool) -> Self:
        """Rows that take as much memory as any: every position has a target."""
        rows = blank_rows(count, length)
        rows[:, TARGETS] = 0
        if masked:  # Two chats, or a pair.
            rows[:, POSITIONS] %= -(-length // 2)
        return cls(torch.from_numpy(rows))

    @property
    def host(self) -> Tensor:
        """`rows` on the CPU. Whatever decides a shape is read here, so as not to wait for a GPU."""
        return self.rows if self.left_on_host is None else self.left_on_host

    def tensors(self) -> dict[str, Tensor]:
        """The fields that are set. Pipelines split plain tensors, so the network takes these."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def split(self, size: int) -> list[Self]:
        """Batches of `size` rows each."""
        tensors = self.tensors()
        pieces = zip(*(tensor.split(size) for tensor in tensors.values()), strict=True)
        return [type(self)(**dict(zip(tensors, piece, strict=True))) for piece in pieces]

    def to(self, device: torch.device) -> Self:
        moved = {name: send(value, device) for name, value in self.tensors().items()}
        return type(self)(**moved | {"left_on_host": self.host.cpu()})
