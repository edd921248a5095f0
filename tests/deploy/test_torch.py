"""Which torch `make` ends up with. The real pip installs from an index in a folder."""

import subprocess

import pytest

from reprolm.core import files
from requirements import pick_torch
from tests.deploy.pythons import PIP, Python, pip_settings, publish, torch_files, version_seen
from tests.driver import environment

ROCM = {"version": "2.10.0+rocm7.2.4", "hip": "7.2"}
CUDA = {"version": "2.13.0+cu130", "kernels": "sm_90"}


@pytest.fixture
def pick(tmp_path):
    plain, amd = tmp_path / "plain", tmp_path / "amd"
    publish(plain, "torch", "2.13.0", torch_files("2.13.0"))
    extra = ("Provides-Extra: device-gfx942", 'Requires-Dist: kernels; extra == "device-gfx942"')
    publish(amd, "torch", "2.13.0+rocm10.0.0", torch_files("2.13.0+rocm10.0.0", "10.0"), *extra)
    publish(amd, "kernels", "1", {"kernels.py": "__version__ = 'gfx942'"})

    def pick(gpu, own=None, base=None, named="", index=None):
        venv = Python(tmp_path / "a venv", **own or {})
        base = Python(tmp_path / "a base", **base or {})
        (venv.packages / "pip").symlink_to(PIP)
        before = base.contents()
        options = [f"--base={base.program}", f"--gpu={gpu}", f"--torch={named}"]
        options.append(f"--index={amd.as_uri() if index is None else index}")
        done = subprocess.run(
            [venv.program, pick_torch.__file__, *options],
            env=environment(**pip_settings(plain)),
            capture_output=True,
            text=True,
        )
        assert base.contents() == before
        assert "Traceback" not in done.stderr
        assert bool(done.returncode) == ("error: " in done.stderr)
        return venv.program, done.stdout + done.stderr

    return pick


@pytest.mark.parametrize(
    ("gpu", "found", "version", "words"),
    [
        ("none", {}, "2.13.0", "Installing torch==2.13.0."),
        ("none", {"own": CUDA}, CUDA["version"], ""),
        ("gfx942", {"own": ROCM}, ROCM["version"], "Keeping"),
        ("none", {"own": ROCM, "named": "torch==2.13.0"}, ROCM["version"], "Keeping"),
        ("gfx942", {"base": ROCM}, ROCM["version"], "Using"),
        ("gfx942", {"own": CUDA, "base": ROCM}, ROCM["version"], "Using"),
        ("none", {"base": ROCM}, ROCM["version"], "Using"),
        ("gfx1201", {"own": ROCM}, ROCM["version"], "has kernels only for gfx90a, gfx942"),
        ("gfx942", {"base": ROCM | {"version": "2.9.1"}, "index": ""}, "", "is older than 2.10"),
        ("gfx90a", {"base": ROCM | {"body": "import gone"}, "index": ""}, "", "does not import"),
        ("gfx90a,gfx942", {"index": ""}, "", "needs torch[device-gfx90a,device-gfx942]=="),
        ("mi250", {}, "", "gfx90a for MI250"),
    ],
)
def test_the_build_suits_the_gpu_and_a_rocm_one_stays(pick, gpu, found, version, words):
    python, output = pick(gpu, **found)
    assert version_seen(python, "torch") == version
    assert words in output


def test_a_cuda_build_gives_way_to_the_one_with_the_amd_gpus_kernels(pick):
    python, _ = pick("gfx942", own=CUDA, base=CUDA)
    assert version_seen(python, "torch") == "2.13.0+rocm10.0.0"
    assert version_seen(python, "kernels") == "gfx942"


@pytest.mark.parametrize(
    ("gpus", "targets"),
    [
        ([], []),
        ([(90010, 416)] * 8, ["gfx90a"]),
        ([(90402, 1216), (90010, 416)], ["gfx90a", "gfx942"]),
        ([(100306, 4), (120001, 128)], ["gfx1201"]),  # The first is a Ryzen's own.
    ],
)
def test_targets_are_read_from_the_drivers_topology(tmp_path, gpus, targets):
    for node, (target, simds) in enumerate([(0, 0), *gpus]):
        text = f"cpu_cores_count 0\nsimd_count {simds}\ngfx_target_version {target}\n"
        files.write_text(tmp_path / f"{node}/properties", text)
    assert pick_torch.amd_targets(tmp_path) == targets
