"""What is particular to workspaces of release 0.1."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reprolm.config.source_specs import HUB_KEYS
from reprolm.core import files, params, paths, phases
from reprolm.core.errors import UserError

# Every stage depended on it, and now none does.
_OLD_DEP = "pipeline/reprolm/core"


def require_upgraded() -> None:
    """Refuse to fetch and train everything again after the code of release 0.1 was replaced."""
    if not paths.LOCK.exists() or _OLD_DEP not in paths.LOCK.read_text():
        return
    locked = params.read_yaml(paths.LOCK)["stages"]
    deps = (dep["path"] for name in phases.PHASES for dep in locked.get(name, {}).get("deps", []))
    if _OLD_DEP in deps:
        raise UserError(
            f"{paths.LOCK} was written by reprolm 0.1, so every stage would run again. "
            "`reprolm upgrade` keeps the finished ones."
        )


def unpinned_specs() -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """Each download from a hub, with its spec's path, and that spec with the commit that it read.

    Release 0.1 noted the commit only in the download's manifest.
    """
    for role in phases.ROLES.values():
        for path in sorted((paths.SPECS / role.name).glob("*.json")):
            spec, raw = files.read_json(path), paths.RAW / role.name / path.stem
            on_hub = HUB_KEYS.keys() & spec["source"].keys()
            if on_hub and "commit" not in spec and (raw / files.MANIFEST).exists():
                # A ModelScope source's is of the files that were read, so a cap leaves it unknown.
                capped = {"modelscope", "max_docs"} <= spec["source"].keys()
                commit = None if capped else files.read_manifest(raw)["revision"]
                yield f"{role.download}@{path.stem}", path, spec | {"commit": commit}
