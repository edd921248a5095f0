"""The checks of a device, on the CPU's real kernels and on ones that are broken on purpose."""

import pytest
import torch
from torch.nn import functional

from reprolm.core.errors import UserError
from reprolm.doctor import device_trial, kernel_checks, preflight
from reprolm.doctor.finding import Finding
from reprolm.model import attention
from reprolm.runtime.world import World
from tests.train.cases import MOE, make_job

CPU, REAL = torch.device("cpu"), functional.scaled_dot_product_attention


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("masked", [False, True])
def test_a_sound_attention_kernel_passes(dtype, masked):
    assert kernel_checks.attention(CPU, dtype, 64, 256, masked).status == "ok"


def sees_the_future(*qkv, **options):
    return REAL(*qkv, enable_gqa=True)


def one_bad_row(*qkv, **options):
    out = REAL(*qkv, **options)
    return out * (torch.arange(out.shape[2]) != 30)[:, None]


def wrong_backward(q, k, v, **options):
    return REAL(q, 2 * k - k.detach(), v, **options)


def not_a_number(*qkv, **options):
    return REAL(*qkv, **options) * torch.nan


def not_built(*qkv, **options):
    raise RuntimeError("HIP error: invalid device function")


@pytest.mark.parametrize(
    "kernel", [sees_the_future, one_bad_row, wrong_backward, not_a_number, not_built]
)
def test_a_faulty_attention_kernel_stops_training(kernel, monkeypatch):
    monkeypatch.setattr(attention, "scaled_dot_product_attention", kernel)
    with pytest.raises(UserError, match=r"before the first step.\n  attention: .* Install a torch"):
        preflight.check_rank(make_job(precision="bf16"), World(CPU))


def test_the_quadratic_kernel_is_a_warning(monkeypatch):
    monkeypatch.setattr(
        kernel_checks, "_FUSED", kernel_checks._FUSED[1:]
    )  # None of which a CPU has.
    finding = kernel_checks.attention(CPU, torch.float32, 8, 32, False)
    assert finding.status == "warning" and "AOTRITON" in finding.remedy


def test_a_slow_matmul_is_a_warning(monkeypatch):
    monkeypatch.setattr(kernel_checks.hardware, "matmul_flops", lambda *_: 100e12)
    statuses = [kernel_checks.matmul(CPU, torch.bfloat16, peak).status for peak in (181, 1307)]
    assert statuses == ["ok", "warning"]


def test_an_all_reduce_that_loses_a_rank_fails(monkeypatch):
    monkeypatch.setattr(World, "sum", lambda _, tensor: tensor)
    assert kernel_checks.all_reduce(World(CPU, size=2)).status == "failure"


def test_a_wrong_gradient_scale_fails_the_layout_check(monkeypatch):
    job, backward = device_trial.shrunk(make_job(MOE)), torch.Tensor.backward
    expected = device_trial.history(job.changed(micro_batch=2), World(CPU))
    assert device_trial.compare(device_trial.history(job, World(CPU)), expected, job).status == "ok"
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: backward(2 * loss))
    assert (
        device_trial.compare(device_trial.history(job, World(CPU)), expected, job).status
        == "failure"
    )


def test_a_crash_is_laid_at_the_check_that_was_running():
    found = [Finding(check, "ok", "") for check in ("matmul", "attention", "matmul")]
    merged = device_trial.merged(found, 2, "rank 1 was ended by signal 11")
    assert [each.status for each in merged] == ["ok", "failure", "skipped", "skipped"]
    assert "signal 11" in merged[1].seen
