"""The code that a stage declares, and the edits of it that were accepted as harmless."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from reprolm.core import files, paths

FOLDERS = ("stages/", "pipeline/")
KEPT, KEPT_FORMAT = paths.SPECS / "kept.json", 1
# Relative to where a stage runs, so that a queued experiment's code is never taken for ours.
_STARTED = Path(".reprolm/started")


@dataclass(frozen=True)
class Code:
    digest: str
    files: dict[str, str]
    """A short checksum of each file. DVC hashes folders whole, and cannot name the edited one."""

    @classmethod
    def of(cls, entry: Mapping[str, Any], root: Path = Path()) -> Self:
        """The code of a stage's entry in `dvc.yaml`, as it is under `root`."""
        deps = [dep for dep in entry.get("deps", []) if is_code(dep)]
        found: dict[str, str] = {}

        def digest(path: Path) -> str | None:
            if path.is_dir():
                inside = (child for child in sorted(path.iterdir()) if not _is_clutter(child.name))
                return files.digest({child.name: digest(child) for child in inside})
            if not path.exists():
                return None
            found[str(path.relative_to(root))] = (checksum := files.sha256(path))[:12]
            return checksum

        return cls(files.digest({dep: digest(root / dep) for dep in deps}), found)

    def edits_since(self, before: "Code") -> dict[str, str | None]:
        """The checksum of each file that is new or changed, and None for each that is gone."""
        names = sorted({*self.files, *before.files})
        return {n: self.files.get(n) for n in names if self.files.get(n) != before.files.get(n)}


def is_code(dep: str) -> bool:
    return dep.startswith(FOLDERS)


def _is_clutter(name: str) -> bool:
    """What Python, editors and file systems leave among code. `.dvcignore` hides the same."""
    return name == "__pycache__" or name.startswith((".", "#")) or name.endswith("~")


def kept() -> dict[str, list[dict[str, Any]]]:
    """By stage, each time that `keep` or `upgrade` let work `made` with one checksum stand under
    an `accepted` one. `of` is "code", or the path of a spec whose format was migrated."""
    if not KEPT.exists():
        return {}
    stored = files.read_json(KEPT)
    files.check_format(KEPT, stored.get("format"), KEPT_FORMAT)
    return stored["stages"]


def add_kept(stage: str, entry: dict[str, Any]) -> None:
    stages = kept()
    stages[stage] = [*stages.get(stage, []), entry]
    files.write_json(KEPT, {"format": KEPT_FORMAT, "stages": stages})


def equivalents(stage: str, digest: str) -> list[str]:
    """`digest`, and every checksum that a chain of accepted edits connects with it."""
    links = [(entry["made"], entry["accepted"]) for entry in kept().get(stage, [])]
    found = [digest]
    for known in found:
        found += {other for link in links if known in link for other in link}.difference(found)
    return found


def with_kept_edits(stage: str, code: Code) -> Code:
    """What `code` has become through the edits that were accepted after it."""
    for entry in kept().get(stage, []):
        if entry["of"] == "code" and entry["made"] == code.digest:
            merged = code.files | entry["edits"]
            code = Code(entry["accepted"], {name: sha for name, sha in merged.items() if sha})
    return code


def note_start(stage: str, code: Code | None) -> None:
    """Remember the code of a stage that is under way, and with None that it has finished."""
    if code is None:
        files.remove(_STARTED / f"{stage}.json")
    else:
        files.write_json(_STARTED / f"{stage}.json", vars(code))


def unfinished(stage: str) -> Code | None:
    """The code under which a stage last started here, unless it went on to finish."""
    path = _STARTED / f"{stage}.json"
    return Code(**files.read_json(path)) if path.exists() else None
