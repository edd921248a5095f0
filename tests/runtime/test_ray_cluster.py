import json
import os
import secrets
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import reprolm
from benchmarks.corpus import prepare
from reprolm.core import files
from tests.data.tokenize.corpora import speeches, train

pytestmark = pytest.mark.slow

# No route leads out of the new network, and every process of the cluster ends with the trial.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    if not find_spec("ray"):
        pytest.skip("Ray is not installed")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("cannot make a network namespace, which keeps Ray's ports private")
    folder, texts = tmp_path_factory.mktemp("ray trial"), speeches()
    copies = [texts[0], texts[5].replace(" the ", " a ", 3)]
    for name, documents in {"a": texts[:4], "b": texts[4:8], "c": texts[8:] + copies}.items():
        lines = "".join(json.dumps({"text": text}) + "\n" for text in documents)
        files.write_text(folder / "corpus" / f"{name}.jsonl", lines)
    prepare(folder, folder)
    train(folder)
    with TemporaryDirectory() as short:  # Ray's socket paths may have only 107 bytes.
        environment = {
            **os.environ,
            "PYTHONPATH": f"{Path(__file__).parents[2]}:{Path(reprolm.__file__).parents[1]}",
            "RAY_TMPDIR": short,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_health_check_period_ms": "500",
        }
        environment.pop("RAY_ADDRESS", None)
        command = [*ISOLATED, sys.executable, "-m", "tests.runtime.ray_trial"]
        subprocess.run(command, cwd=folder, env=environment, check=True, timeout=600)
    return folder, files.read_json(folder / "report.json")


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_cluster_that_loses_a_worker_writes_the_bytes_of_the_local_pool(trial):
    folder, report = trial
    assert report["alive"] == [False, True, True]
    local = contents(folder / "local")
    assert {path.suffix for path in local} == {".json", ".parquet", ".bin", ".idx"}
    assert list(folder.glob("local/dropped/c.jsonl/*.parquet"))
    assert contents(folder / "ray") == local


def test_workers_import_this_copy_of_the_library(trial):
    assert Path(trial[1]["library"]).samefile(reprolm.__file__)


def test_faults_come_back_in_words(trial):
    report = trial[1]
    assert all("ray start --head" in message for message in report["no_cluster"])
    assert report["refusal"] == "books.jsonl, line 3: no text."
    assert "could not finish shard a in 4 tries" in report["death"]
