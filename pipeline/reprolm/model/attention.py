"""Causal attention with grouped queries, by the fastest kernel that the device has."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# Up to this length a head's scores fit in a CPU's cache.
SHORT_LENGTH = 512
_BLOCK = 128


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    """Attention over (rows, heads, length, head size). Without a mask, it is causal."""
    short = q.shape[2] <= SHORT_LENGTH and mask is None
    if q.is_cpu and q.dtype == torch.bfloat16 and short and torch.compiler.is_compiling():
        return by_matmuls(q, k, v)
    if not q.is_cpu:
        # Some GPU kernels lack grouped queries, and SDPA would silently take a quadratic one.
        k, v = _for_each_query(q, k, v)
    return scaled_dot_product_attention(
        q, k, v, attn_mask=mask, is_causal=mask is None, enable_gqa=q.is_cpu
    )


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
