"""Resolve's record of the weights and tokenizer that a run starts from."""

import re
from pathlib import Path
from typing import Any

from reprolm.core import files, paths
from reprolm.core.checksums import checksums
from reprolm.core.errors import UserError, warn
from reprolm.hub.published import hub_errors


def pin(
    spec_path: Path, key: str, name: str | None, revision: str | None, patterns: list[str]
) -> None:
    """Write the spec that `published.fetch` reads: a folder's checksums, or a Hub commit."""
    previous = files.read_json(spec_path) if spec_path.exists() else {}
    if (spec := pinned(previous, key, name, revision, patterns)) != previous:
        files.write_json(spec_path, spec)


def pinned(
    previous: dict[str, Any], key: str, name: str | None, revision: str | None, patterns: list[str]
) -> dict[str, Any]:
    spec: dict[str, Any] = {"key": key, "name": name}
    if name is None:
        pass
    elif (folder := paths.stored(name)).is_dir():
        spec["files"] = _folder_checksums(key, folder, patterns)
    elif previous.get("name") == name and previous.get("revision") == revision:
        if "files" in previous:
            warn(f"{key}: the folder {folder} is missing, so its recorded checksums stand.")
        spec = {**previous, "key": key}
    elif is_hub_id(name) and patterns != [paths.CHECKPOINT_FACTS]:
        from huggingface_hub import model_info

        with hub_errors(key, name):
            spec |= {"revision": revision, "commit": model_info(name, revision=revision).sha}
    else:
        raise UserError(f"{key}: there is no folder {folder}.")
    return spec


def is_hub_id(name: str) -> bool:
    ours = name.startswith((f"{paths.MODELS}/", f"{paths.SNAPSHOTS}/"))
    return not ours and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) is not None


def _folder_checksums(key: str, folder: Path, patterns: list[str]) -> dict[str, str]:
    if folder.resolve().is_relative_to((paths.root() / paths.MODELS).resolve()):
        raise UserError(
            f"{key}: {folder} is a stage's output, which DVC deletes when the stage runs. "
            f"Copy it first: cp -r it to {paths.SNAPSHOTS}/NAME, and name that."
        )
    found = sorted({path for pattern in patterns for path in folder.glob(pattern)})
    if not found:
        raise UserError(f"{key}: {folder} holds none of {', '.join(patterns)}.")
    return {path.name: checksum for path, checksum in checksums(found).items()}
