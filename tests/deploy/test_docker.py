"""Dockerfile.rocm with no engine: its context by Docker's own client, and its steps by hand."""

import os
import re
import shutil
import subprocess
import sysconfig
import tomllib

import pytest
from docker.utils.build import exclude_paths

from reprolm.core import files
from tests.deploy.pythons import Python, pip_settings, publish, version_seen
from tests.driver import ROOT, environment


def context(folder):
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    patterns = [line for line in lines if not line.startswith("#")]
    sent = exclude_paths(str(folder), patterns, "Dockerfile.rocm")
    return {name for name in sent if (folder / name).is_file()}


def test_the_context_has_what_init_writes_and_no_data_or_credentials(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    names = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    wanted = {f"{name}/file" if (ROOT / name).is_dir() else name for name in names}
    wanted.add("pipeline/reprolm/cli/main.py")
    private = (".dvc/config.local", ".dvc/cache/a", ".env", ".git/config", ".reprolm/mlflow.db")
    large = (".venv/a", "books.jsonl", "data/raw/a", "models/a", "pipeline/__pycache__/a.pyc")
    for name in (*wanted, *private, *large):
        files.write_text(tmp_path / name, "")
    assert context(tmp_path) == wanted


@pytest.mark.slow
def test_the_install_steps_leave_the_images_torch_as_it_is(tmp_path):
    image = Python(tmp_path / "opt/venv", version="2.13.0+rocm10.0.0", hip="10.0")
    image.put("locked", "1", {"locked.py": "__version__ = 1"})
    # A lock of one package stands for the real one, whose packages come from this environment.
    (image.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    publish(tmp_path / "index", "locked", "2", {"locked.py": "__version__ = 2"})
    (pinned,) = re.findall(r"modelscope-hub==(\S+)", (ROOT / "requirements/dev.lock").read_text())
    publish(tmp_path / "index", "modelscope-hub", pinned, {})
    before, sent, folder = image.contents(), context(ROOT), tmp_path / "opt/reprolm"
    path = f"{image.program.parent}:{os.defpath}"
    # pip reads this variable the wrong way round: 0 turns the isolation off.
    env = environment(PATH=path, PIP_NO_BUILD_ISOLATION="0", **pip_settings(tmp_path / "index"))
    env = {name: value for name, value in env.items() if not name.startswith("MAKE")}

    for line in (ROOT / "Dockerfile.rocm").read_text().replace("\\\n", "").splitlines():
        match line.split():
            case ["ARG", setting]:
                env |= [setting.split("=")]
            case ["COPY", *sources, _]:
                for name in sent if sources == ["."] else sent.intersection(sources):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(ROOT / name, folder / name)
                files.write_text(folder / "requirements/base.lock", "locked==2\n")
                os.utime(folder / "requirements/base.lock", (1, 1))
            case ["RUN", "make", *_]:
                subprocess.run(line[4:], shell=True, cwd=folder, env=env, check=True)

    assert image.contents() == before
    assert version_seen(folder / ".venv/bin/python", "torch") == "2.13.0+rocm10.0.0"
    assert version_seen(folder / ".venv/bin/python", "locked") == "2"
    subprocess.run([folder / ".venv/bin/reprolm", "init", tmp_path / "new"], env=env, check=True)
    assert (tmp_path / "new/deploy/slurm/train.sbatch").exists()


@pytest.mark.parametrize(
    ("linter", "patterns"),
    [("hadolint", ["Dockerfile.rocm"]), ("shellcheck", ["deploy/slurm/*", "pipeline/python.sh"])],
)
def test_linters_find_nothing(linter, patterns):
    if not shutil.which(linter):
        pytest.skip(f"{linter} is not installed")
    subprocess.run([linter, *(path for each in patterns for path in ROOT.glob(each))], check=True)
