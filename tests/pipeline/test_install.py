"""reprolm installed outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.driver import BIN, ROOT, Workspace, stages_run

pytestmark = pytest.mark.slow
OUTPUTS = ("data/raw", "data/clean", "data/dropped", "data/tokens", "data/chat", "models")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(requirement, folder):
    """A new environment with reprolm in it. The other packages are borrowed from this one."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ("--no-deps", "--no-build-isolation", "--ignore-installed", "--no-index")
    run(folder / "bin/python", "-m", "pip", "install", *options, requirement)
    found = run(folder / "bin/python", "-c", "import reprolm; print(reprolm.__file__)", cwd=folder)
    assert found.startswith(str(packages))
    return folder / "bin"


def from_wheel(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT)
    (wheel,) = tmp_path.glob("dist/*.whl")
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"reprolm"}
    return wheel


def from_git(tmp_path):
    """A repository of the files as they are now, committed or not."""
    repository = tmp_path / "repository"
    run("git", "init", "-q", repository)
    git = (
        "git",
        f"--git-dir={repository}/.git",
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@localhost",
    )
    run(*git, f"--work-tree={ROOT}", "add", "-A", cwd=ROOT)
    run(*git, "commit", "-qm", "Snapshot", cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    """For a wheel and for a git URL: the environment's scripts, and the workspace that it made."""
    found = []
    for source in (from_wheel, from_git):
        folder = tmp_path_factory.mktemp(source.__name__)
        scripts = install(source(folder), folder / "env")
        run(scripts / "reprolm", "init", "new place", cwd=folder)
        found.append((scripts, Workspace(folder / "new place", cold=True)))
    return found


def test_wheel_and_git_url_install_the_same_files_and_make_the_same_workspace(installs):
    def contents(scripts, workspace):
        (package,) = scripts.parent.glob("lib/*/site-packages/reprolm")
        installed = Workspace(package).checksums(".")
        sources = {name: sha for name, sha in installed.items() if "__pycache__" not in name}
        return sources, workspace.run("git", "ls-tree", "-r", "HEAD").splitlines()

    by_wheel, by_git = (contents(*each) for each in installs)
    assert by_wheel == by_git and "_workspace/dvc.yaml" in by_git[0]


def test_installed_reprolm_makes_a_workspace_that_gives_the_same_bytes(installs, smoke):
    scripts, workspace = installs[0]
    path = os.pathsep.join(p for p in os.environ["PATH"].split(os.pathsep) if p != str(BIN))
    workspace.run(scripts / "reprolm", "use", "smoke", "executor.workers=1", PATH=path)
    # Nothing is activated, so the stages must find the interpreter by themselves.
    output = workspace.run(scripts / "python", "-m", "dvc", "repro", PATH=path)
    assert stages_run(output) == smoke.first_run
    ours, theirs = workspace.checksums(*OUTPUTS), smoke.checksums(*OUTPUTS)
    # Only the provenance may tell of the time and the worker count.
    records = ("provenance.json", "hf/provenance.json", "params.yaml")
    differing = {path for path in ours | theirs if ours.get(path) != theirs.get(path)}
    assert differing == {f"models/export/{name}" for name in records}


def test_command_runs_the_workspaces_own_code(workspace):
    summary = workspace.path / "pipeline/reprolm/cli/summary.py"
    summary.write_text(summary.read_text().replace("The model is in", "Edited"))
    assert "Edited" in Workspace(workspace.path / "metrics").run("reprolm", "summary")


def test_init_leaves_a_folder_with_files_alone(smoke):
    assert "is not empty" in smoke.run("reprolm", "init", "metrics", ok=False)
