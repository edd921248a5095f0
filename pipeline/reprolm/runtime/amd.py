"""AMD GPUs as the driver lists them, and the variables that AMD says they need.

It imports only the standard library, since `make` and the stages use it before torch.
"""

import re
from dataclasses import dataclass
from pathlib import Path

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
# Under WSL2 the GPU, whoever made it, is this device, and there is no topology.
DXG = Path("/dev/dxg")
_RYZEN = re.compile(r"gfx(90[29c]|103[3567]|1103|115.)")


@dataclass(frozen=True)
class Note:
    targets: tuple[str, ...]
    name: str
    value: str
    otherwise: str
    """What happens without the variable."""
    mended: tuple[int, int] | None = None
    """The first ROCm release that can do without it."""

    def holds_for(self, torch_version: str) -> bool:
        """Whether this build of torch needs the variable, or may."""
        rocm = re.search(r"\+rocm(\d+)\.(\d+)", torch_version)
        return not (rocm and self.mended) or (int(rocm[1]), int(rocm[2])) < self.mended


_INSTINCT = ("gfx908", "gfx90a", "gfx942", "gfx950")
# pipeline/conf/hardware repeats these, with their sources.
NOTES = (
    Note(_INSTINCT, "HSA_NO_SCRATCH_RECLAIM", "1", "small collectives are 5 to 10 times slower"),
    Note(("gfx1201",), "TORCH_BLAS_PREFER_HIPBLASLT", "0", "training may reset the GPU", (10, 1)),
    Note(("gfx1201",), "NCCL_PROTO", "Simple", "collectives may deadlock", (7, 3)),
)


def is_built_in(target: str | None) -> bool:
    """Whether this gfx target is the graphics of a Ryzen processor."""
    return _RYZEN.fullmatch(target or "") is not None


def _gpus() -> list[tuple[int, str]]:
    """The count of SIMD units and the gfx target of each GPU."""
    gpus = []
    for path in TOPOLOGY.glob("*/properties"):
        try:
            node = dict(line.split()[:2] for line in path.read_text().splitlines())
        except OSError:  # A container is refused those of the GPUs that it was not given.
            continue
        if number := int(node.get("gfx_target_version", 0)):
            name = f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}"
            gpus.append((int(node["simd_count"]), name))
    return gpus


def targets() -> list[str]:
    """The gfx targets of the cards to train on: not built-in graphics, nor a far smaller card."""
    cards = [(size, name) for size, name in _gpus() if not is_built_in(name)]
    return sorted({name for size, name in cards if 4 * size > max(cards)[0]})


def under_wsl() -> bool:
    """Whether Windows passes a GPU through, and no NVIDIA driver with it."""
    return DXG.exists() and not Path("/usr/lib/wsl/lib/libcuda.so.1").exists()


def only_built_in() -> bool:
    """Whether the driver is there for a Ryzen's graphics alone."""
    return bool(_gpus()) and not targets()
