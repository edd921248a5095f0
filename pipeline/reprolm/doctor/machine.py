"""A machine's set-up: the facts, gathered once, and checks that are pure functions of them."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

from reprolm.core.errors import UserError
from reprolm.doctor.finding import Finding, Status
from reprolm.runtime import amd, hardware
from reprolm.runtime.hardware import Accelerator
from reprolm.runtime.settings import HardwareSettings

KFD, NVIDIA, DXG = "/dev/kfd", "/dev/nvidiactl", str(amd.DXG)
ROCR, HIP, CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_VARIABLES = (ROCR, HIP, CUDA, "ASCEND_RT_VISIBLE_DEVICES", OVERRIDE)
_SHARED_MEMORY = 1e9
_INSTALL = {
    "rocm": "Install the ROCm build of torch{target}, or use Dockerfile.rocm",
    "cuda": "Install the CUDA or ROCm build of torch",
    "npu": "Install CANN and the torch_npu that matches this torch, and source CANN's set_env.sh",
}
_PACKAGES = {"C++ compiler": "g++", "Python.h": "python3-dev", "Triton": "torch's own triton"}


@dataclass(frozen=True)
class Machine:
    torch: str
    build: str
    devices: list[Accelerator] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    error: str = ""
    """Why torch could not list the devices."""
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bool] = field(default_factory=dict)
    """The drivers' device files that exist, and whether this user may read and write each."""
    only_built_in: bool = False
    """Whether AMD's driver is there for a Ryzen's graphics alone."""
    noted: Mapping[str, str] = field(default_factory=dict)
    """The variables of AMD's notes that are set."""
    shared_memory: int = 0
    compiler_gaps: list[str] = field(default_factory=list)

    @property
    def cards(self) -> list[Accelerator]:
        """The devices that training would take."""
        return list(hardware.usable(self.devices).values())

    @property
    def drivers(self) -> list[str]:
        """The builds of torch for which the machine seems to have a GPU."""
        present = {
            "rocm": (KFD in self.files and not self.only_built_in) or DXG in self.files,
            "cuda": NVIDIA in self.files,
        }
        return [build for build, found in present.items() if found]


def gather(wanted: str) -> Machine:
    try:
        devices, error = hardware.accelerators(wanted), ""
    except UserError as fault:
        devices, error = [], str(fault).removesuffix(" Run `reprolm doctor`.")
    found = [Path(KFD), Path(NVIDIA), *sorted(Path("/dev/dri").glob("renderD*"))]
    found += [amd.DXG] * amd.under_wsl()
    return Machine(
        torch=str(torch.__version__),
        build=hardware.build(),
        devices=devices,
        targets=hardware.targets(),
        error=error,
        variables={name: os.environ[name] for name in _VARIABLES if name in os.environ},
        files={str(path): os.access(path, os.R_OK | os.W_OK) for path in found if path.exists()},
        only_built_in=amd.only_built_in(),
        noted={note.name: os.environ[note.name] for note in amd.NOTES if note.name in os.environ},
        shared_memory=shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else 0,
        compiler_gaps=hardware.compiler_gaps(bool(devices)),
    )


def examine(
    machine: Machine, settings: HardwareSettings, ranks: int, compiles: bool
) -> list[Finding]:
    """Run every check of the set-up. `ranks` is this node's share."""
    return [
        _build(machine, settings),
        _driver(machine, settings),
        _variables(machine, settings),
        _devices(machine, settings, ranks),
        _target(machine, settings),
        _notes(machine),
        _shared_memory(machine, ranks),
        _compiler(machine, compiles),
    ]


def _is_amd(machine: Machine, settings: HardwareSettings) -> bool:
    if settings.device == "cpu" or (settings.device == "auto" and machine.only_built_in):
        return False
    return settings.gfx is not None or machine.build == "rocm"


def _without_gpu(machine: Machine, settings: HardwareSettings) -> Status:
    """How bad it is to get no GPU. `auto` takes the CPU only where no GPU was within reach."""
    in_reach = machine.error or machine.build in machine.drivers
    meant = settings.device != "auto" or settings.gfx or in_reach
    return "failure" if meant else "warning"


def _build(machine: Machine, settings: HardwareSettings) -> Finding:
    seen = f"torch {machine.torch} is a {machine.build} build"
    if settings.device == "cpu":
        return Finding("torch", "ok", f"{seen}.")
    needed: str = "rocm" if settings.gfx else settings.device
    status: Status = "failure"
    if needed == "auto" and not machine.devices:
        needed = next(iter(machine.drivers), "auto")
        status = "warning"
    if needed in ("auto", machine.build) or (needed, machine.build) == ("cuda", "rocm"):
        return Finding("torch", "ok", f"{seen}.")
    if status == "warning":
        seen += ", which cannot use the GPU that this machine seems to have: training is on the CPU"
    else:
        seen += f", and the hardware profile needs one for {settings.gfx or needed}"
    remedy = _INSTALL[needed].format(target=f" for {settings.gfx}" if settings.gfx else "")
    return Finding("torch", status, f"{seen}.", f"{remedy}; or choose hardware=cpu.")


def _driver(machine: Machine, settings: HardwareSettings) -> Finding:
    if not _is_amd(machine, settings):
        return Finding("driver", "skipped", "no AMD GPU is asked for.")
    status, files = _without_gpu(machine, settings), machine.files
    renderers = [usable for path, usable in files.items() if "renderD" in path]
    if machine.devices or (files.get(KFD) and any(renderers)):
        return Finding("driver", "ok", "this user can reach the GPU driver.")
    if DXG in files:
        return Finding(
            "driver",
            status,
            f"WSL2 offers a GPU as {DXG}, but torch cannot reach it.",
            "Install AMD's driver in Windows, and ROCm for WSL here.",
        )
    if KFD not in files or not renderers:
        return Finding(
            "driver",
            status,
            f"there is no {'/dev/dri/renderD*' if KFD in files else KFD}.",
            "Load the amdgpu driver. In Docker, add --device=/dev/kfd --device=/dev/dri; on a "
            "cluster, ask for a GPU node.",
        )
    return Finding(
        "driver",
        status,
        f"this user may not open {'/dev/dri/renderD*' if files[KFD] else KFD}.",
        "Run `sudo usermod -a -G render,video $USER` and log in again. In Docker, add "
        "--group-add with the number of the file's group.",
    )


def _variables(machine: Machine, settings: HardwareSettings) -> Finding:
    values = machine.variables
    shown = " ".join(f"{name}={value}" for name, value in values.items())
    if settings.device == "cpu" or not values:
        return Finding("variables", "ok", "none limits the devices that are used.")
    second = HIP if HIP in values else CUDA
    if ROCR in values and second in values:
        left = len([word for word in values[ROCR].split(",") if word.strip()])
        chosen = [word.strip() for word in values[second].split(",")]
        if any(word.isdigit() and int(word) >= left for word in chosen):
            return Finding(
                "variables",
                "failure" if _is_amd(machine, settings) else "warning",
                f"{shown} conflict: {ROCR} leaves {left} GPU(s), and {second} counts those from 0.",
                f"Unset {second}.",
            )
    if machine.build == "rocm" and HIP in values and values.get(CUDA, values[HIP]) != values[HIP]:
        return Finding("variables", "warning", f"{shown} differ, and {HIP} wins.", "Unset one.")
    if OVERRIDE in values and _is_amd(machine, settings):
        seen = f"{OVERRIDE} makes a GPU run the kernels of another."
        return Finding("variables", "warning", seen, "Unset it, unless torch has none for yours.")
    return Finding("variables", "ok", f"{shown}.")


def _devices(machine: Machine, settings: HardwareSettings, ranks: int) -> Finding:
    devices, hiding = machine.devices, [name for name in machine.variables if name != OVERRIDE]
    hint = f"Check {' and '.join(hiding)}" if hiding else "Check that the driver lists it"
    if not devices:
        status = _without_gpu(machine, settings)
        if status == "warning" and machine.only_built_in and machine.build == "rocm":
            seen = "training is on the CPU, as built-in graphics count as no GPU."
            return Finding("devices", status, seen, "Choose hardware=cuda to try them, or cpu.")
        if settings.device == "cpu" or status == "warning":
            return Finding("devices", "ok", "training is on the CPU.")
        seen = machine.error or "torch sees no GPU."
        return Finding("devices", status, seen, f"{hint}, or choose hardware=cpu.")
    alike = machine.cards
    seen = f"{len(alike)} x {alike[0].name}, with {alike[0].memory / 2**30:.0f} GiB each"
    if len(alike) < ranks:
        remedy = f"Lower parallel.ranks, or add nodes.{f' {hint}.' * bool(hiding)}"
        return Finding("devices", "failure", f"{seen}: too few for {ranks} ranks.", remedy)
    # Built-in graphics can report much of the system's memory as theirs.
    others = [each for each in devices if not amd.is_built_in(each.gfx)]
    if (largest := max(alike + others, key=lambda each: each.memory)) not in alike:
        remedy = f"To take that, hide the others with {ROCR if machine.build == 'rocm' else CUDA}."
        return Finding("devices", "warning", f"{seen}. {largest.name} is larger.", remedy)
    return Finding("devices", "ok", f"{seen}.")


def _target(machine: Machine, settings: HardwareSettings) -> Finding:
    if not machine.devices or (gfx := machine.cards[0].gfx) is None:
        return Finding("gfx", "skipped", "torch sees no AMD GPU.")
    if settings.gfx not in (None, gfx):
        right = [str(n) for n, each in enumerate(machine.devices) if each.gfx == settings.gfx]
        remedy = "Choose this machine's profile, or hardware=cuda."
        if right:
            remedy = f"Hide all but GPU {','.join(right)} with {ROCR}."
        seen = f"the first GPU is {gfx}, and the hardware profile is for {settings.gfx}."
        return Finding("gfx", "failure", seen, remedy)
    # A generic target covers a family, and the attention check will try a kernel in any case.
    if gfx in machine.targets or not machine.targets or "generic" in " ".join(machine.targets):
        return Finding("gfx", "ok", f"{gfx}.")
    seen = f"the GPU is {gfx}, and this torch has kernels only for {', '.join(machine.targets)}."
    return Finding("gfx", "failure", seen, _INSTALL["rocm"].format(target=f" for {gfx}") + ".")


def _notes(machine: Machine) -> Finding:
    gfx = machine.cards[0].gfx if machine.devices else None
    notes = [note for note in amd.NOTES if gfx in note.targets and note.holds_for(machine.torch)]
    if not notes:
        return Finding("amd-notes", "skipped", "none is about this device and this torch.")
    unmet = [note for note in notes if machine.noted.get(note.name) != note.value]
    shown = " ".join(f"{note.name}={note.value}" for note in unmet or notes)
    if not unmet:
        return Finding("amd-notes", "ok", f"{shown}.")
    seen = f"on {gfx}, {' and '.join(note.otherwise for note in unmet)}."
    return Finding("amd-notes", "warning", seen, f"Export {shown}.")


def _shared_memory(machine: Machine, ranks: int) -> Finding:
    seen = f"/dev/shm has {machine.shared_memory / 1e6:,.0f} MB free"
    if machine.shared_memory >= _SHARED_MEMORY or ranks == 1 or not machine.devices:
        return Finding("shm", "ok", f"{seen}.")
    return Finding(
        "shm",
        # Docker's and Kubernetes' 64 MB is known to be too little; the size between may do.
        "failure" if machine.shared_memory <= 2**26 else "warning",
        f"{seen}, and the collectives of several GPUs want 1 GB.",
        "In Docker, add --ipc=host; in Kubernetes, mount a memory volume there.",
    )


def _compiler(machine: Machine, compiles: bool) -> Finding:
    if not compiles:
        return Finding("compiler", "skipped", "nothing is compiled.")
    if not (gaps := machine.compiler_gaps):
        return Finding("compiler", "ok", "torch.compile has what it needs.")
    seen = f"no {' or '.join(gaps)} found, so training runs uncompiled and slower."
    remedy = f"Install {', '.join(_PACKAGES[gap] for gap in gaps)}."
    return Finding("compiler", "warning", seen, remedy)
