import os
from dataclasses import replace

import pytest
import torch

from reprolm.runtime import hardware
from reprolm.runtime.settings import HardwareSettings
from reprolm.train.loop.ranks import launch_job
from tests.train.cases import make_job


@pytest.mark.parametrize("wanted", [False, True])
def test_determinism_is_set_before_a_gpu_rank_does_any_work(wanted, monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "pick_device", lambda *_, **__: torch.device("cuda", 0))
    monkeypatch.setattr(hardware, "claim", lambda device: "nccl")
    monkeypatch.setattr(os, "environ", {})
    job, seen = replace(make_job(), hardware=HardwareSettings(deterministic=wanted)), []

    def work(world):
        seen.append(torch.are_deterministic_algorithms_enabled())
        seen.append("CUBLAS_WORKSPACE_CONFIG" in os.environ)

    try:
        launch_job(work, job, tmp_path)
    finally:
        torch.use_deterministic_algorithms(False)
    assert seen == [wanted, wanted]
