"""Runs that share a machine's GPUs. The locks and processes are real; the GPUs are only listed."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch

from reprolm.core.errors import UserError
from reprolm.runtime import hardware, leases
from reprolm.runtime.hardware import Accelerator
from tests.driver import ROOT, environment

HOLDER = """
import sys
from reprolm.runtime import leases
leases.take({0: "-0", 2: "-1"}, int(sys.argv[1]))
print(leases.held(), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def start(cwd):
    def start(count):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [sys.executable, "-c", HOLDER, str(count)]
        variables = environment(PYTHONPATH=str(ROOT / "pipeline"))
        process = stack.enter_context(subprocess.Popen(command, env=variables, text=True, **pipes))
        stack.callback(process.kill)
        return process, process.stdout.readline().strip()

    leases.release()
    with ExitStack() as stack:
        yield start
    leases.release()


def test_each_run_gets_a_gpu_of_its_own_and_a_large_one_is_not_starved(start):
    (first, one), (second, other) = start(1), start(1)
    assert (one, other) == ("[0]", "[2]")
    large, said = start(2)
    assert said.startswith("waiting for 2 GPU")
    first.kill()
    first.wait()
    late, said = start(1)
    assert said.startswith("waiting for 1 GPU")
    second.kill()
    assert large.stdout.readline() == "[0, 2]\n"
    large.kill()
    assert late.stdout.readline().strip() in ("[0]", "[2]")


def test_a_stage_picks_the_free_gpu_and_never_the_integrated_one(start, monkeypatch):
    card, integrated = Accelerator("R9700", "gfx1201", 32), Accelerator("R9700", "gfx1036", 1)
    monkeypatch.setattr(hardware, "accelerators", lambda _: [card, integrated, card])
    start(1)
    assert hardware.pick_device("cuda") == torch.device("cuda", 0), "only a stage takes a lease"
    monkeypatch.setenv("DVC_STAGE", "pretrain")
    assert hardware.pick_device("cuda") == torch.device("cuda", 2)
    assert start(1)[1] == "[2]", "its own ranks inherit the lease"
    with pytest.raises(UserError, match="2 x R9700, too few"):
        hardware.pick_device("cuda", 2)
