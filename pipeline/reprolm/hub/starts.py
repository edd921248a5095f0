"""`data/starts`: the local models and checkpoints that runs start from, for `dvc push`.

    data/starts/{starts.json, folders/snapshots/NAME/..., runs/PHASE/FINGERPRINT/run-N/...}

After `dvc pull`, `restore` puts each back in its place, so no other code need know of the copies.
"""

from pathlib import Path
from shutil import copyfile

from reprolm.core import files, paths
from reprolm.core.checksums import checksums
from reprolm.core.errors import say, warn
from reprolm.hub.published import WHOLE_MODEL

SPEC = paths.SPECS / "starts.json"
_LISTED, _FOLDERS, _RUNS = (paths.STARTS / name for name in (SPEC.name, "folders", "runs"))
_BESIDE_WEIGHTS = [paths.LINEAGE, *(name for name in WHOLE_MODEL if "*" not in name)]


def store() -> dict[str, int]:
    """Fill `data/starts` with what the spec lists, and return the stage's figures."""
    spec = files.read_json(SPEC)
    files.fresh_folder(paths.STARTS)
    for name, pinned in list(spec["folders"].items()):
        if not _is_here(folder := paths.local(name)):
            del spec["folders"][name]
            continue
        for file in {*pinned, *(own for own in _BESIDE_WEIGHTS if (folder / own).is_file())}:
            with files.atomic(_FOLDERS / name / file) as copy:
                copyfile(folder / file, copy)  # A link would make the user's own file read-only.
    spec["checkpoints"] = [name for name in spec["checkpoints"] if _is_here(paths.scratch() / name)]
    for name in spec["checkpoints"]:
        _copy_checkpoint(paths.scratch() / name, _RUNS / name)
    _note({name: {} for name in spec["checkpoints"]})
    _note({f"seen {name}": pinned for name, pinned in spec["folders"].items()})
    files.write_json(_LISTED, spec)
    return {"folders": len(spec["folders"]), "checkpoints": len(spec["checkpoints"])}


def restore() -> None:
    """Put back what was pulled. It never replaces a file of the user's own."""
    if not _LISTED.exists():
        return
    listed, known = files.read_json(_LISTED), _known()
    for name, pinned in listed["folders"].items():
        folder, earlier = paths.local(name), known.get(name)
        if folder.exists() and not (earlier and earlier != pinned and _holds(folder, earlier)):
            if known.get(f"seen {name}") != pinned and not _holds(folder, pinned):
                warn(
                    f"{name} differs from the copy that was pulled, and yours is used. To take "
                    "that one, move yours away and run again."
                )
            continue
        for file in earlier or ():
            files.remove(folder / file)
        for path in filter(Path.is_file, (_FOLDERS / name).iterdir()):
            files.link_or_copy(path, folder / path.name)
        _note({name: pinned})
        say(f"{name} is restored from {paths.STARTS}.")
    # Only once, so that a checkpoint stays pruned.
    for name in (name for name in listed["checkpoints"] if name not in known):
        theirs, ours = _RUNS / name, paths.scratch() / name
        if not ours.exists() and _key(ours.parent) in (None, _key(theirs.parent)):
            _copy_checkpoint(theirs, ours)
            say(f"{ours} is restored from {paths.STARTS}.")
        _note({name: {}})


def _is_here(folder: Path) -> bool:
    if not folder.is_dir():
        warn(f"{folder} is missing, so `dvc push` will not pass it on.")
    return folder.is_dir()


def _holds(folder: Path, pinned: dict[str, str]) -> bool:
    found = checksums(path for name in pinned if (path := folder / name).is_file())
    return {path.name: checksum for path, checksum in found.items()} == pinned


def _key(run: Path) -> str | None:
    return files.read_json(run / "run.json")["key"] if (run / "run.json").exists() else None


def _copy_checkpoint(source: Path, target: Path) -> None:
    """With its run's other files. Those can change, so only the tensors are linked."""
    run = source.parent
    for path in (*run.glob("model/*"), *run.glob("base/*"), *run.glob("*.json*")):
        place = target.parent / path.relative_to(run)
        if path.suffix == ".safetensors":
            files.link_or_copy(path, place)
        elif not place.exists():
            files.write_text(place, path.read_text("utf-8"))
    with files.atomic(target) as folder:
        for path in source.iterdir():
            files.link_or_copy(path, folder / path.name)


def _known() -> dict[str, dict[str, str]]:
    """The files of each folder that was restored or `seen` here, and the checkpoints that were."""
    path = paths.state() / "restored.json"
    return files.read_json(path) if path.exists() else {}


def _note(more: dict[str, dict[str, str]]) -> None:
    if more:
        files.write_json(paths.state() / "restored.json", _known() | more)
