"""`dvc.lock`: what it says that each stage read, and making it say that of accepted code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.fs import localfs
from dvc.repo import Repo
from dvc_data.hashfile.build import build
from ruamel.yaml import YAML

from reprolm.core import files, git, paths, stage_code, stage_record
from reprolm.core.dvc_files import Entry
from reprolm.core.errors import UserError
from reprolm.core.stage_code import Code


@contextmanager
def repository() -> Iterator[Repo]:
    """The workspace as DVC sees it. It reads `dvc.lock` once, so open another after an edit."""
    try:
        with Repo() as repo:
            yield repo
    except DvcException as error:
        raise UserError(f"DVC: {error}") from None


@contextmanager
def editing_yaml(path: Path) -> Iterator[dict[str, Any]]:
    """The file's content to change, with its comments. A kill or a full disk leaves the old one."""
    yaml = YAML()
    yaml.preserve_quotes = True  # Without them, Hydra would read 'no' as false.
    yield (content := yaml.load(path))
    with files.atomic(path) as partial, partial.open("wb") as file:
        yaml.dump(content, file)


@contextmanager
def editing() -> Iterator[dict[str, Entry]]:
    if not paths.LOCK.exists():
        yield {}
        return
    with editing_yaml(paths.LOCK) as lock:
        yield lock["stages"]


def hashed(repo: Repo, dep: str, root: Path = Path()) -> Entry:
    """What DVC would lock for a dependency that lies under `root`."""
    place, ignore = str((root / dep).absolute()), repo.dvcignore
    _, meta, found = build(repo.cache.local, place, localfs, "md5", ignore=ignore, dry_run=True)
    sizes = {key: value for key, value in meta.to_dict().items() if key in ("size", "nfiles")}
    return {"path": dep, "hash": "md5", "md5": found.hash_info.value, **sizes}


def record_of(repo: Repo, name: str, locked: Entry) -> dict[str, Any] | None:
    """The record of the locked run, from the cache: a later, interrupted run deletes the file."""
    outs = {out["path"]: out.get("md5") for out in locked.get("outs", [])}
    if not (md5 := outs.get(str(stage_record.path_of(name)))):
        return None
    cached = Path(repo.cache.local.oid_to_path(md5))
    return stage_record.read(cached) if cached.exists() else None


def experiments() -> dict[str, str]:
    """The commit of each finished experiment, by its name, oldest first."""
    shown = ("--sort=committerdate", "--format=%(refname:lstrip=-1) %(objectname)")
    lines = git.ask("for-each-ref", *shown, "refs/exps/??/*/*").splitlines()
    return dict(line.split() for line in lines)


def declared(stage: Any) -> Entry:
    """A stage's dependencies with DVC's variables filled in, in the form of `dvc.yaml`."""
    return {"deps": [dep.def_path for dep in stage.deps]}


def code_of(name: str, record: dict[str, Any]) -> Code:
    """The code that the lock stands for: the record's, with the edits accepted since."""
    return stage_code.with_kept_edits(name, Code(**record["code"]))


def lock_code(repo: Repo, locked: Entry, entry: Entry) -> None:
    """Put today's code into a stage's lock.

    `dvc commit` would also take in other params, data and outputs.
    """
    rest = [dep for dep in locked.get("deps", []) if not stage_code.is_code(dep["path"])]
    code = [hashed(repo, dep) for dep in entry["deps"] if stage_code.is_code(dep)]
    locked["deps"] = sorted([*rest, *code], key=lambda dep: dep["path"])


def fill_run_cache(names: list[str]) -> None:
    """So that an experiment which returns to these stages' settings takes their outputs."""
    with repository() as repo, repo.lock:
        for stage in repo.index.stages:
            if stage.addressing in names and not (stage.frozen or stage.changed()):
                repo.stage_cache.save(stage)
