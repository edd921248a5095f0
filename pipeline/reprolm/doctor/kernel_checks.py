"""Real work on a rank's device, against answers worked out on the CPU."""

import time
import warnings

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from reprolm.doctor.finding import Finding
from reprolm.model.attention import attend
from reprolm.runtime import hardware
from reprolm.runtime.world import World

# The largest relative error of a row. Rounding stays ten times below, and a wrong kernel far above.
_TOLERANCE = {torch.bfloat16: 0.1, torch.float32: 0.01}
_FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
_EXPERIMENTAL = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"
# Of `hardware.peak_tflops`: a slower matmul gets a warning.
_LEAST_SHARE = 0.25
REINSTALL = "Install a torch built for this device, and unset any HSA_OVERRIDE_GFX_VERSION."
CONNECT = (
    "NCCL_DEBUG=INFO shows more. Within a node, try NCCL_P2P_DISABLE=1 and the kernel option "
    "iommu=pt; between nodes, set NCCL_SOCKET_IFNAME."
)


def _error(ours: Tensor, exact: Tensor) -> float:
    """The worst row's relative error, as a fault in one tile would vanish in a mean."""
    sizes = exact.norm(dim=-1)
    errors = (ours.cpu().float() - exact).norm(dim=-1) / (sizes + sizes.mean())
    return float(errors.nan_to_num(torch.inf, torch.inf).max())


def _noise(dtype: torch.dtype, *shapes: tuple[int, ...]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype).float() for shape in shapes]


def attention(
    device: torch.device, dtype: torch.dtype, head_size: int, length: int, masked: bool
) -> Finding:
    """Check the attention kernel forward and backward, called as training calls it."""
    length = min(length, 256 if device.type == "cpu" else 2048)
    queries, keys = (1, length, 2, head_size), (1, length, 1, head_size)
    *inputs, slope = (t.transpose(1, 2) for t in _noise(dtype, queries, keys, keys, queries))
    document = torch.arange(length) * (3 if masked else 1) // length
    visible = (document[:, None] == document).tril()

    def by_hand(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return (q @ k.mT * head_size**-0.5).masked_fill(~visible, -torch.inf).softmax(-1) @ v

    def by_kernel(*qkv: Tensor) -> Tensor:
        q, k, v = (tensor.to(device, dtype) for tensor in qkv)
        mask = visible[None, None].to(device) if masked else None
        return attend(q, k, v, mask).float().cpu()

    inputs = [tensor.requires_grad_() for tensor in inputs]
    ours, exact = (
        (out.detach(), *torch.autograd.grad(out, inputs, slope))
        for out in (by_kernel(*inputs), by_hand(*inputs))
    )
    forward, *backward = map(_error, ours, exact)
    seen = f"the kernel is off by {forward:.2g} forward and {max(backward):.2g} backward"
    if max(forward, *backward) > _TOLERANCE[dtype]:
        return Finding(
            "attention",
            "failure",
            f"{seen}, where {_TOLERANCE[dtype]} is allowed. It would spoil the model.",
            f"{REINSTALL} On a Radeon, try {_EXPERIMENTAL}=0.",
        )
    try:
        with warnings.catch_warnings(action="ignore"), sdpa_kernel(_FUSED):
            if device.type != "npu":  # torch_npu chooses its kernel by itself.
                by_kernel(*inputs)
    except RuntimeError:
        return Finding(
            "attention",
            "warning",
            "there is no fused kernel, so memory grows with the square of model.length.",
            f"On a Radeon, set {_EXPERIMENTAL}=1. Otherwise try bf16, or a newer torch.",
        )
    return Finding("attention", "ok", f"{seen}.")


def matmul(device: torch.device, dtype: torch.dtype, peak_tflops: float | None) -> Finding:
    left, right = _noise(dtype, (512, 512), (512, 512))
    error = _error(left.to(device, dtype) @ right.to(device, dtype), left @ right)
    if error > _TOLERANCE[dtype]:
        return Finding("matmul", "failure", f"a product is off by {error:.2g}.", REINSTALL)
    speed = hardware.matmul_flops(device, dtype) / 1e12
    seen = f"{speed:.3g} TFLOP/s in {str(dtype).removeprefix('torch.')}"
    if not peak_tflops or dtype != torch.bfloat16:
        return Finding("matmul", "ok", f"{seen}.")
    seen += f", {speed / peak_tflops:.0%} of hardware.peak_tflops."
    if speed >= _LEAST_SHARE * peak_tflops:
        return Finding("matmul", "ok", seen)
    remedy = "Look for another process on the device, a power cap, or a partitioned GPU."
    return Finding("matmul", "warning", seen, remedy)


def all_reduce(world: World) -> Finding:
    if world.size == 1:
        return Finding("all-reduce", "skipped", "parallel.ranks is 1.")
    # Small whole numbers, whose sum is exact in any order.
    pattern = torch.arange(2**20 if world.device.type == "cpu" else 2**24) % 13 + 1.0
    for _ in range(2):  # The first also connects the ranks.
        mine = (pattern * (world.rank + 1)).to(world.device)
        started = time.perf_counter()
        float(world.sum(mine)[0])
        seconds = time.perf_counter() - started
    if not torch.equal(mine.cpu(), pattern * (world.size * (world.size + 1) // 2)):
        return Finding("all-reduce", "failure", "the sum over the ranks is wrong.", CONNECT)
    seen = f"{world.size} ranks sum {mine.nbytes / 1e6:.0f} MB in {seconds * 1e3:.1f} ms."
    return Finding("all-reduce", "ok", seen)
