"""The files that the provenance vouches for, and whether they are still the same."""

from pathlib import Path
from typing import Any

from reprolm.core import checksums, files, paths, phases
from reprolm.core.errors import UserError

PROVENANCE, FORMAT = paths.EXPORT / "provenance.json", 1
SETTINGS = paths.EXPORT / "params.yaml"
Checksums = dict[str, str]
# Each of these has a manifest, as has each source in data/raw.
_DATA = (paths.CLEAN, paths.DROPPED, *(phase.data for phase in phases.PHASES.values()))


def read_provenance() -> dict[str, Any]:
    provenance = files.read_json(PROVENANCE)
    found = provenance.get("format") if isinstance(provenance, dict) else None
    files.check_format(PROVENANCE, found, FORMAT)
    if not isinstance(provenance.get("artifacts"), dict):
        raise UserError(f"{PROVENANCE} lists no artifacts. {checksums.REPAIR}")
    # Release 0.1 lacked these, and gave each format the whole provenance.
    lists: dict[str, Any] = {"hub_models": [], "stale": [], "earlier": []}
    return lists | {"kept": {}, "public_sha256": None} | provenance


def formats(provenance: dict[str, Any]) -> list[Path]:
    """The folder of each exported format. Only these are meant to be published."""
    names = provenance["artifacts"].get(str(paths.EXPORT), {})
    return sorted({paths.EXPORT / name.partition("/")[0] for name in names if "/" in name})


def inventory(export: Path) -> dict[str, Checksums]:
    """The SHA-256 of every file, by folder. Data is not read: its manifests have the checksums."""
    listed = {
        str(folder): {
            files.MANIFEST: files.sha256(folder / files.MANIFEST),
            **files.read_manifest(folder)["files"],
        }
        for folder in (*_sources(), *_DATA)
    }
    models = (phase.model for phase in phases.PHASES.values())
    places = {str(folder): folder for folder in (paths.TOKENIZER, *models)}
    places[str(paths.EXPORT)] = export
    found = {name: _files_in(folder) for name, folder in places.items()}
    sums = checksums.read_all([path for inside in found.values() for path in inside.values()])
    for name, inside in found.items():
        listed[name] = {file: sums[path] for file, path in inside.items()}
    return listed


def differences(within: Path | None = None) -> list[str]:
    """A sentence for each file that differs from the provenance, is missing from it, or is extra.

    Every byte is read, since neither a manifest nor a file's time would show a failing disk.
    """
    provenance = read_provenance()
    artifacts, own = provenance["artifacts"], files.sha256(PROVENANCE)
    expected = {
        Path(folder) / n: sha for folder in artifacts for n, sha in artifacts[folder].items()
    }
    copy = provenance["public_sha256"] or own
    expected |= {PROVENANCE: own} | {each / PROVENANCE.name: copy for each in formats(provenance)}

    folders = {*map(Path, artifacts), *_sources()}
    if within:
        folders = {folder for folder in folders if folder.is_relative_to(within)}
        expected = {path: sha for path, sha in expected.items() if path.is_relative_to(within)}
    present = {path for folder in folders for path in _files_in(folder).values()}
    unreadable: dict[Path, str] = {}
    found = checksums.read_all([path for path in expected if path in present], unreadable)

    def fault(path: Path) -> str | None:
        if path not in expected:
            return "is extra: the provenance does not list it"
        if path not in present:
            return "is missing"
        if path in unreadable:
            return f"cannot be read: {unreadable[path]}"
        if found[path] != expected[path]:
            return f"differs: its SHA-256 starts {found[path][:12]}, not {expected[path][:12]}"
        return None

    return [f"{path} {what}." for path in sorted({*expected, *present}) if (what := fault(path))]


def _sources() -> list[Path]:
    return sorted(path.parent for path in paths.RAW.glob(f"*/*/{files.MANIFEST}"))


def _files_in(folder: Path) -> dict[str, Path]:
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path for path in found}
