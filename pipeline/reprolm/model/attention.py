"""Causal attention with grouped queries, by the fastest kernel that the device has."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention

from reprolm.data.rows.layout import INPUTS, POSITIONS
from reprolm.model.batch import send

# Up to this length a head's scores fit in a CPU's cache.
SHORT_LENGTH = 512
_BLOCK = 128


@dataclass(frozen=True)
class Documents:
    """The documents or conversations of some packed rows, with the rows laid end to end."""

    sizes: list[int]
    bounds: Tensor
    """On the device, in int32: where each starts, and then where the last ends."""
    spread: Tensor | None = None
    """Where endings share a start: the places of the tokens, with each as a whole document."""
    own: Tensor | None = None
    """The entries of `spread` that are no copies."""

    @classmethod
    def of(cls, rows: Tensor, device: torch.device) -> Self:
        """Find them in rows that are on the CPU."""
        opens, ids = rows[:, POSITIONS] == 0, rows[:, INPUTS]
        # Padding is a run of one-token documents that are all alike. As one document they give
        # the same result, since each then averages equal values, and cost the kernel one call.
        alone = opens & pad(opens[:, 1:], (0, 1), value=True)
        opens[:, 1:] &= ~(alone[:, 1:] & alone[:, :-1] & (ids[:, 1:] == ids[:, :-1]))
        opens[:, 0] = True
        positions = rows[:, POSITIONS].contiguous()
        endings = pad((positions[:, 1:] > 0) & (positions.diff() <= 0), (1, 0))
        bounds = pad((opens | endings).flatten(), (0, 1), value=True).nonzero()[:, 0]
        if not endings.any():
            return cls(bounds.diff().tolist(), send(bounds.int(), device))
        pieces, own, first = [], [], 0
        for start, end in pairwise(bounds.tolist()):
            shared = int(positions.flatten()[start] * endings.flatten()[start])
            first = first if shared else start
            pieces.append(
                torch.cat([torch.arange(first, first + shared), torch.arange(start, end)])
            )
            own.append(pieces[-1] >= start)
        sizes = list(map(len, pieces))
        found = (
            torch.tensor([0, *sizes]).cumsum(0).int(),
            torch.cat(pieces),
            torch.cat(own).argwhere()[:, 0],
        )
        return cls(sizes, *(send(each, device) for each in found))


def attend(q: Tensor, k: Tensor, v: Tensor, documents: Documents | None = None) -> Tensor:
    """Causal attention over (rows, heads, length, head size), within each document if given."""
    if documents is not None:
        return _by_document(q, k, v, documents)
    short = q.shape[2] <= SHORT_LENGTH
    if q.is_cpu and q.dtype == torch.bfloat16 and short and torch.compiler.is_compiling():
        return by_matmuls(q, k, v)
    return _causal(q, k, v)


def _causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if not q.is_cpu:
        # Some GPU kernels lack grouped queries, and SDPA would silently take a quadratic one.
        k, v = _for_each_query(q, k, v)
    return scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=q.is_cpu)


def has_varlen(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    """Whether variable-length flash attention takes these. Else each document is a call of SDPA."""
    fits = head_size % 8 == 0 and head_size <= 256
    return device.type == "cuda" and dtype == torch.bfloat16 and fits


# Documents differ from pass to pass, so a layer is compiled on either side of this.
@torch.compiler.disable
def _by_document(q: Tensor, k: Tensor, v: Tensor, documents: Documents) -> Tensor:
    rows, sizes, bounds = len(q), documents.sizes, documents.bounds
    q, k, v = (each.transpose(1, 2).flatten(0, 1) for each in (q, k, v))
    if documents.spread is not None:
        q, k, v = (each.index_select(0, documents.spread) for each in (q, k, v))
    if has_varlen(q.device, q.dtype, q.shape[-1]):
        q, k, v = (each.contiguous() for each in (q, *_for_each_query(q, k, v)))
        # That window is causal attention: all that lies before, and nothing after.
        out = varlen_attn(q, k, v, bounds, bounds, max(sizes), max(sizes), window_size=(-1, 0))
        assert isinstance(out, Tensor)
    else:
        pieces = (each.unsqueeze(0).transpose(1, 2).split(sizes, 2) for each in (q, k, v))
        out = torch.cat([each.transpose(1, 2) for each in map(_causal, *pieces)], 1).squeeze(0)
    if documents.own is not None:
        out = out.index_select(0, documents.own)
    return out.unflatten(0, (rows, -1)).transpose(1, 2)


def by_matmuls(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Causal attention as plain matmuls, a block of queries at a time.

    SDPA's CPU kernel is no faster in bf16 than in fp32. Compiled, this takes half its time.
    """
    k, v = _for_each_query(q, k, v)
    blocks, end = [], 0
    # A block of queries needs no key past its own end. The gradient of a split is one `cat`,
    # where that of each slice would be padded to the whole.
    for queries in q.split(_BLOCK, 2):
        start, end = end, end + queries.shape[2]
        index = torch.arange(end)
        scores = (queries @ k[:, :, :end].mT).float() * q.shape[-1] ** -0.5
        scores = scores + torch.where(index[start:, None] < index, -torch.inf, 0.0)
        blocks.append(scores.softmax(-1).to(v.dtype) @ v[:, :, :end])
    return torch.cat(blocks, 2)


def _for_each_query(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    group = q.shape[1] // k.shape[1]
    return k.repeat_interleave(group, dim=1), v.repeat_interleave(group, dim=1)
