"""Set-ups that no machine here has, as the facts that would be gathered on them."""

from dataclasses import replace
from pathlib import Path

import pytest

from reprolm.doctor import disk, machine
from reprolm.doctor.machine import CUDA, HIP, KFD, NVIDIA, OVERRIDE, ROCR, Machine
from reprolm.runtime.hardware import Accelerator
from reprolm.runtime.settings import HardwareSettings
from tests.doctor.plan.test_profiles import PROFILES

MI300X = Accelerator("AMD Instinct MI300X", "gfx942", 192 * 2**30)
R9700 = Accelerator("AMD Radeon AI PRO R9700", "gfx1201", 32 * 2**30)
INTEGRATED = Accelerator("AMD Radeon Graphics", "gfx1036", 2**29)
RENDER = "/dev/dri/renderD128"
GOOD = Machine(
    "2.13.0",
    "rocm",
    [MI300X] * 2,
    ["gfx90a", "gfx942", "gfx1201"],
    files={KFD: True, RENDER: True},
    noted={"HSA_NO_SCRATCH_RECLAIM": "1"},
    shared_memory=10**11,
)
NONE = {"devices": []}
LAPTOP = {**NONE, "files": {}}
RYZEN = {**NONE, "only_built_in": True}
RADEONS = {
    "devices": [R9700] * 2,
    "noted": {"TORCH_BLAS_PREFER_HIPBLASLT": "0", "NCCL_PROTO": "Simple"},
}
BARE = {**RADEONS, "noted": {}}


def findings(profile, changes, ranks=2):
    settings = HardwareSettings(**PROFILES[profile])
    return machine.examine(replace(GOOD, **changes), settings, ranks, compiles=True)


@pytest.mark.parametrize(
    ("profile", "changes"),
    [
        ("mi300x", {}),
        ("cuda", {}),
        ("auto", {}),
        ("mi300x", {"variables": {ROCR: "4,5", CUDA: "0,1"}}),
        ("r9700", {**RADEONS, "devices": [R9700, R9700, INTEGRATED]}),
        ("auto", {**RADEONS, "devices": [replace(INTEGRATED, memory=2**36), R9700, R9700]}),
        ("auto", {**BARE, "torch": "2.13.0+rocm10.1.0"}),
        ("auto", {**RYZEN, "build": "cuda"}),
        ("auto", {**RYZEN, "build": "cpu", "files": {KFD: False, RENDER: False}}),
        ("auto", {**LAPTOP, "build": "cuda"}),
        ("cpu", {**NONE, "files": {KFD: False}, "shared_memory": 0}),
    ],
)
def test_a_sound_machine_gets_no_complaint(profile, changes):
    assert {finding.status for finding in findings(profile, changes)} <= {"ok", "skipped"}


@pytest.mark.parametrize(
    ("profile", "changes", "check", "status", "remedy"),
    [
        ("mi300x", {**NONE, "build": "cpu"}, "torch", "failure", "ROCm build of torch for gfx942"),
        ("mi300x", {**NONE, "build": "cuda"}, "torch", "failure", "ROCm build"),
        ("ascend-910b", {**LAPTOP, "build": "cpu"}, "torch", "failure", "torch_npu"),
        ("auto", {**NONE, "build": "cuda"}, "torch", "warning", "ROCm build"),
        ("mi300x", LAPTOP, "driver", "failure", "--device=/dev/kfd"),
        ("auto", LAPTOP, "driver", "warning", "--device=/dev/kfd"),
        ("auto", {**NONE, "files": {"/dev/dxg": True}}, "driver", "failure", "ROCm for WSL"),
        ("auto", {**NONE, "build": "cpu", "files": {"/dev/dxg": True}}, "torch", "warning", "ROCm"),
        ("mi300x", {**NONE, "files": {KFD: True}}, "driver", "failure", "--device=/dev/dri"),
        ("auto", {**NONE, "files": {KFD: False, RENDER: True}}, "driver", "failure", "usermod"),
        ("auto", {**NONE, "variables": {ROCR: "1", HIP: "1"}}, "variables", "failure", HIP),
        ("mi300x", {"variables": {ROCR: "2,3", CUDA: "2,3"}}, "variables", "failure", CUDA),
        ("mi300x", {"variables": {HIP: "0,1", CUDA: "2,3"}}, "variables", "warning", "Unset"),
        ("mi300x", {"variables": {OVERRIDE: "9.4.2"}}, "variables", "warning", "Unset"),
        ("auto", {**NONE, "variables": {HIP: "9"}}, "devices", "failure", HIP),
        ("auto", {**NONE, "build": "cuda", "files": {NVIDIA: True}}, "devices", "failure", "=cpu"),
        ("mi300x", {"devices": [MI300X]}, "devices", "failure", "parallel.ranks"),
        ("mi250", {}, "gfx", "failure", "this machine's profile"),
        ("r9700", {"devices": [MI300X, R9700, R9700]}, "gfx", "failure", "all but GPU 1,2"),
        ("auto", RYZEN, "devices", "warning", "hardware=cuda"),
        ("r9700", RYZEN, "devices", "failure", "hardware=cpu"),
        ("auto", {"noted": {}}, "amd-notes", "warning", "HSA_NO_SCRATCH_RECLAIM=1"),
        ("auto", {**BARE, "torch": "2.13.0+rocm10.0.0"}, "amd-notes", "warning", "HIPBLASLT=0."),
        ("auto", {**BARE, "torch": "2.10.0+rocm7.2.4"}, "amd-notes", "warning", "PROTO=Simple"),
        ("auto", {"targets": ["gfx90a"]}, "gfx", "failure", "torch for gfx942"),
        ("mi300x", {"shared_memory": 2**26}, "shm", "failure", "--ipc=host"),
        ("mi300x", {"compiler_gaps": ["Python.h"]}, "compiler", "warning", "python3-dev"),
    ],
)
def test_a_fault_is_found_with_its_remedy(profile, changes, check, status, remedy):
    (finding,) = (each for each in findings(profile, changes) if each.check == check)
    assert finding.status == status and remedy in finding.remedy


def test_a_user_can_overrule_one_check(monkeypatch):
    monkeypatch.setenv("REPROLM_IGNORE", "shm")
    found = findings("mi250", {"shared_memory": 0})
    assert [finding.check for finding in found if finding.stops] == ["gfx"]


def test_needs_on_one_file_system_add_up(tmp_path):
    (only,) = disk.gather([(tmp_path, 1, 2), (tmp_path / "not/yet", 10, 20)])
    assert (only.least, only.most) == (11, 22)
    statuses = [disk.examine([disk.Disk(Path(), free, 11, 22)]).status for free in (10, 21, 22)]
    assert statuses == ["failure", "warning", "ok"]
