"""`reprolm doctor`, and the quick checks, as a user meets them."""

import json
import socket
import subprocess

import pytest

from reprolm.doctor import workspace_checks as checks
from reprolm.runtime import hardware
from tests.driver import Workspace, environment


@pytest.mark.slow
def test_two_ranks_pass_and_the_report_holds_no_secret(tmp_path):
    folder = Workspace.create(tmp_path / "new", "smoke").path
    command = ["reprolm", "doctor", "hardware=cpu", "parallel.ranks=2", "parallel.zero=3", "--json"]
    variables = environment(HF_TOKEN="hf_hidden", NCCL_DEBUG="WARN")
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    passed = {each["check"] for each in report["findings"] if each["status"] == "ok"}
    assert passed >= {"disk", "git", "tracking", "matmul", "attention", "all-reduce", "layout"}
    assert report["environment"]["NCCL_DEBUG"] == "WARN" and "hf_hidden" not in done.stdout


@pytest.mark.slow
@pytest.mark.skipif(hardware.build() == "rocm", reason="this torch is the right one")
def test_wrong_rocm_set_up_stops_training_and_no_data_stage(workspace):
    workspace.use("hardware=mi300x")
    both = {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}
    workspace.stage("tokenize", **both)
    output = workspace.stage("pretrain", ok=False, **both)
    assert "stopped before the first step" in output
    assert "ROCm build of torch for gfx942" in output and "Unset HIP_VISIBLE_DEVICES" in output


@pytest.mark.slow
def test_a_tracking_server_that_is_down_is_named_without_its_password(cwd, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hidden@{address}")
        finding = checks.try_tracking()
    assert finding.status == "failure" and address in finding.seen and "hidden" not in finding.seen
