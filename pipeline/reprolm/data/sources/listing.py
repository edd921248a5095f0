"""The files of a source, wherever it is."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from reprolm.core.errors import UserError
from reprolm.data.sources.settings import SourceSettings

SPEC_FORMAT = 1

PACKED_NAMES = (".gz", ".zst", ".zstd", ".bz2", ".xz", ".tgz", ".tar", ".zip")
_FORMATS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".jsonlines", ".jl"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
    **dict.fromkeys((".warc", ".wet"), "warc"),
    ".parquet": "parquet",
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
}
_NOTES = re.compile(
    r"(readme|licen[cs]e)(\.md|\.txt)?|dataset_(infos?|dict)\.json|_success|cache-\w+\.arrow", re.I
)


@dataclass(frozen=True)
class File:
    """One file of a source, local or remote."""

    name: str
    """Relative to the source, so that ids are the same on every machine."""
    location: str
    """A local path, a URL as the settings give it, or a path in the file system of `via`."""
    size: int | None = None
    sha256: str | None = None
    """What the publisher says that the checksum is."""
    stamp: str | None = None
    """Changes when the file does, so that unfinished work on the old one is not used."""
    via: str | None = None
    """None for a local file; else http, huggingface, modelscope or an fsspec URL."""
    split: str | None = None
    system: str | None = None
    """Tells apart the hosts and archives of fsspec URLs, which `location` leaves out."""

    @property
    def place(self) -> tuple[str | None, str]:
        return self.system, self.location


class Listing(NamedTuple):
    files: list[File]
    commit: str | None = None
    license: str | None = None
    """What the publisher states."""


def format_of(name: str) -> str | None:
    """Return the format that a name implies, such as json for `A.jsonl.gz`, or None for text."""
    name = name.lower()
    while name.endswith(PACKED_NAMES):
        name = name.rpartition(".")[0]
    return _FORMATS.get(PurePosixPath(name).suffix)


def is_clutter(name: str) -> bool:
    """Return whether this is a hidden or system file, such as .DS_Store."""
    return any(
        part in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
        or (part.startswith((".", "~$")) and part != "..")
        for part in PurePosixPath(name).parts
    )


def combine(train: list[File], val: list[File], source: SourceSettings, role: str) -> list[File]:
    """Return the files to read, with their splits. One that is in both lists is for validation."""
    if val:
        held_out = {file.place for file in val}
        train = [replace(file, split="train") for file in train if file.place not in held_out]
    if role != "protected":
        train = _train_splits(train)
    found = [*(replace(file, split="val") for file in val), *train]
    if role == "tokens":
        return [file for file in found if file.name.endswith((".bin", ".idx"))]
    if source.format in (None, "html"):
        found = _without_assets(found)
    data = [file for file in found if not _NOTES.fullmatch(file.name.rpartition("/")[2])]
    saved = {
        PurePosixPath(f.name).with_name("state.json") for f in data if f.name.endswith(".arrow")
    }
    data = [file for file in data if PurePosixPath(file.name) not in saved] if saved else data
    # Beside files of records, a README describes them. Among texts it is one more text.
    described = source.format not in ("text", "paragraphs", "lines") and any(
        source.format or format_of(file.name) not in (None, "html") for file in data
    )
    return data if described else found


def _without_assets(found: list[File]) -> list[File]:
    """A browser saves the pictures and scripts of NAME.html in a folder NAME_files."""
    pages = (file.name.rpartition(".")[0] for file in found if format_of(file.name) == "html")
    folders = {f"{page}_files" for page in pages}

    def is_asset(file: File) -> bool:
        return not folders.isdisjoint(map(str, PurePosixPath(file.name).parents))

    return [file for file in found if not is_asset(file)] if folders else found


def _train_splits(found: list[File]) -> list[File]:
    """Of each DatasetDict that save_to_disk wrote, keep the split called train, or the only one."""
    for index in [file.name for file in found if f"/{file.name}".endswith("/dataset_dict.json")]:
        top = index.removesuffix("dataset_dict.json")
        inside = [file.name.removeprefix(top) for file in found if file.name.startswith(top)]
        splits = sorted({name.partition("/")[0] for name in inside if "/" in name})
        if len(splits) > 1 and "train" not in splits:
            raise UserError(f"{index} has no train split. Name the folder of: {', '.join(splits)}.")
        others = tuple(f"{top}{split}/" for split in splits if split != "train" and splits[1:])
        found = [file for file in found if not file.name.startswith(others)]
    return found


def matching(key: str, patterns: Iterable[str], everything: list[File]) -> list[File]:
    """Return the files that match names, folders or globs. Refuses a pattern that matches none."""
    from fsspec.utils import glob_translate

    chosen = set()
    for pattern in patterns:
        pattern = pattern.strip("/")
        try:
            matches = re.compile(glob_translate(pattern)).match
        except ValueError as error:
            raise UserError(f"{key}: {pattern} is no valid glob ({error}). Mend it.") from None
        hits = {
            file
            for file in everything
            if file.name == pattern
            or (
                (matches(file.name) or file.name.startswith(f"{pattern}/"))
                and not is_clutter(file.name)
            )
        }
        if not hits:
            tops = sorted({"".join(file.name.partition("/")[:2]) for file in everything})
            raise UserError(
                f"{key}: no file matches {pattern}. The dataset has: {', '.join(tops[:30])}."
            )
        chosen |= hits
    return sorted(chosen, key=lambda file: file.name)
