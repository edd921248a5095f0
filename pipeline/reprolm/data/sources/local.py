"""Sources on this machine: the user's files, and those that an installed package ships."""

import glob
import importlib.util
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from reprolm.core import files, paths
from reprolm.core.checksums import checksums
from reprolm.core.errors import UserError
from reprolm.core.phases import ROLES
from reprolm.data.sources.listing import File, combine, is_clutter
from reprolm.data.sources.settings import SourceSettings

# What a stage writes in these has a manifest.
_WIPED = (
    *(paths.RAW / role for role in ROLES),
    *(paths.CLEAN, paths.DROPPED, paths.TOKENS, paths.CHAT),
)
_OTHERS = (paths.SPECS, paths.METRICS)


class Absent(UserError):
    """The files are not here, which is normal in a clone that pulled the results."""


def find(name: str, source: SourceSettings, role: str) -> list[File]:
    """The source's files, in an order that is the same on every machine."""
    root = _package_folder(name, source.package) if source.package else paths.root()
    key = "files" if source.package else "path"
    absent: list[Absent] = []
    train: list[tuple[Path, list[Path]]] = []
    val: list[tuple[Path, list[Path]]] = []
    for setting, groups in (key, train), ("validation", val):
        for pattern in getattr(source, setting) or []:
            try:
                groups.append(_expand(root, pattern, f"sources.{name}.{setting}", role))
            except Absent as error:
                absent.append(error)
    if absent:  # With some files here, it is no clone, and an edit of those must not be missed.
        raise UserError(str(absent[0])) if train or val else absent[0]
    base = os.path.commonpath([folder for folder, _ in train + val])

    def described(groups: list[tuple[Path, list[Path]]]) -> list[File]:
        found = sorted({str(path) for _, group in groups for path in group})
        return [
            File(os.path.relpath(at, base), at, status.st_size, stamp=str(status.st_ctime_ns))
            for at, status in ((at, Path(at).stat()) for at in found)
        ]

    return combine(described(train), described(val), source, role)


def checksum(found: list[File]) -> str:
    """One checksum of these files' names and contents."""
    sums = checksums(Path(file.location) for file in found)
    return files.digest({file.name: sums[Path(file.location)] for file in found})


def _package_folder(name: str, package: str) -> Path:
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    if spec is None or not spec.submodule_search_locations:
        raise Absent(f"sources.{name}.package: {package} is not installed. Install it with pip.")
    return Path(spec.submodule_search_locations[0])


def _expand(root: Path, pattern: str, key: str, role: str) -> tuple[Path, list[Path]]:
    """The folder that a pattern starts from, and the files that it stands for."""
    if "://" in pattern:
        raise UserError(f"{key}: {pattern} is a URL. Give it as url.")
    typed = Path(pattern).expanduser()
    whole = Path(os.path.normpath(root / typed))
    folder, matches = whole if whole.is_dir() else whole.parent, [whole]
    # A real name wins over a glob, as "books [2020].jsonl" looks like one.
    if not whole.exists():
        while not folder.is_dir():
            folder = folder.parent
        rest = str(whole.relative_to(folder))
        matches = [folder / hit for hit in glob.glob(rest, root_dir=folder, recursive=True)]  # noqa: PTH207
    if role == "tokens":
        # Megatron names a pair by its prefix, and people name it by either file.
        prefixes = [str(path).removesuffix(".bin").removesuffix(".idx") for path in matches]
        pairs = (Path(p + end) for p in prefixes or [str(whole)] for end in (".bin", ".idx"))
        matches += [path for path in pairs if path.is_file()]
    found = [path for match in matches for path in _walk(match, key)]
    found = _without_outputs(found, folder, key)
    if role == "tokens":
        found = [path for path in found if path.suffix in (".bin", ".idx")]
    if not found:
        kind = ".bin and .idx files" if role == "tokens" else "files"
        raise Absent(f"{key}: no {kind} at {whole}. Check the path.")
    return folder, found


def _without_outputs(found: list[Path], start: Path, key: str) -> list[Path]:
    """With `path: data`, the pipeline would feed on what it writes."""
    # Folders are resolved and files are not, as an output may be a link into DVC's cache.
    wiped, others = ([(paths.root() / out).resolve() for out in outs] for outs in (_WIPED, _OTHERS))

    @cache
    def owner(folder: Path) -> str:
        real = folder.resolve()
        if top := next(filter(real.is_relative_to, wiped), None):
            inside = (above for above in (real, *real.parents) if above.is_relative_to(top))
            return "stage" if any((above / files.MANIFEST).exists() for above in inside) else "lost"
        return "stage" if any(map(real.is_relative_to, others)) else "user"

    if lost := [path for path in found if owner(start) != "user" or owner(path.parent) == "lost"]:
        raise UserError(
            f"{key}: {lost[0]} is where a stage writes, and deletes. Move it out, or delete it if "
            "a killed stage left it."
        )
    return [path for path in found if owner(path.parent) == "user"]


def _walk(path: Path, key: str, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if not os.access(path, os.R_OK):
        cause = "permission is denied" if path.exists() else "it is a link to nothing"
        raise UserError(f"{key}: cannot read {path}: {cause}. Mend or remove it.")
    if path.is_file():
        if not _is_utf8(str(path)):
            raise UserError(f"{key}: the name {str(path)!a} is not UTF-8. Rename it.")
        yield path
    elif not path.is_dir():
        raise UserError(f"{key}: {path} is a pipe or a device. Save its content to a file.")
    elif (real := path.resolve()) not in above:  # A link may lead back up.
        for child in path.iterdir():
            if not is_clutter(child.name):
                yield from _walk(child, key, (*above, real))


def _is_utf8(name: str) -> bool:
    return name.encode(errors="replace").decode() == name
