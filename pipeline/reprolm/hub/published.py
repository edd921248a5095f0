"""Fetching a published model or tokenizer, exactly as resolve pinned it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reprolm.core import files, paths
from reprolm.core.errors import UserError

TOKENIZER_FILES = [
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
]
MODEL_FILES = ["config.json", "model*.safetensors", "model.safetensors.index.json"]
WHOLE_MODEL = [*MODEL_FILES, *TOKENIZER_FILES, "generation_config.json"]


def fetch(spec_path: Path, patterns: list[str]) -> Path | None:
    """The folder that a spec names, or None when the setting is null. Never link to its files."""
    spec: dict[str, Any] = files.read_json(spec_path)
    return None if spec["name"] is None else folder_of(spec, patterns)


def digest(spec: dict[str, Any]) -> str:
    """What a run's fingerprint holds of the model that it started from."""
    return spec.get("commit") or files.digest(spec.get("files"))


def folder_of(spec: dict[str, Any], patterns: list[str]) -> Path:
    if "files" in spec:
        folder = paths.stored(spec["name"])
        if not folder.is_dir():
            raise UserError(f"{spec['key']}: the folder {folder} is missing.")
        return folder
    from huggingface_hub import snapshot_download

    with hub_errors(spec["key"], spec["name"]):
        return Path(
            snapshot_download(spec["name"], revision=spec["commit"], allow_patterns=patterns)
        )


def find_model(name: str) -> Path:
    """Return the folder of a local model, or download one from the Hub."""
    if (folder := Path(name).expanduser()).is_dir():
        if (folder / paths.SKIPPED).exists():
            raise UserError(f"{name} holds no model, as that phase was skipped.")
        if not (folder / "config.json").exists():
            raise UserError(f"{name} has no config.json, so it is no Hugging Face model folder.")
        return folder
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or Path(folder.parts[0]).exists():
        raise UserError(f"{name} is no folder. Name a model's folder, or a Hub id.")
    from huggingface_hub import snapshot_download

    with hub_errors("MODEL", name):
        return Path(snapshot_download(name, allow_patterns=WHOLE_MODEL))


@contextmanager
def hub_errors(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client raises its HTTP library's errors beside its own.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{key}: {name} is no folder, and the Hugging Face Hub did not serve it ({cause}). "
            "Check the name and revision, HF_TOKEN for a gated model, and HF_ENDPOINT."
        ) from None
