"""A worker's job: some of a source's files in, Parquet parts out."""

import io
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.core.phases import CHAT_ROLES
from reprolm.core.progress import Progress
from reprolm.data.sources import columns, formats
from reprolm.data.sources.listing import File
from reprolm.data.sources.part_writer import PartWriter
from reprolm.data.sources.records import Page, Skipped, column_names
from reprolm.data.sources.settings import SourceSettings
from reprolm.data.sources.tally import Tally
from reprolm.data.sources.unpack import HEAD_BYTES, Unpacker

# A file that opens with this many bad rows has another layout than we think.
_HOPELESS = 1000
_SAMPLE_ROWS = 20


@dataclass(frozen=True)
class Batch:
    """The files of one source that one worker converts."""

    name: str
    role: str
    source: SourceSettings
    files: list[File]
    spool: Path
    """Where remote files are kept until their batch is done."""
    limit: int | None = None
    """Stop after this many documents."""
    byte_limit: int | None = None
    """Stop after the document that brings the kept text to this many bytes."""
    streamed: bool = False
    """Fetch only what is read of a remote file, which is then neither kept nor checked."""

    @property
    def key(self) -> str:
        """A checksum of the files and settings, which names the folder of the finished batch."""
        # These change no row, or do so only through the limits.
        settings = self.source.for_download("max_bad_share", "max_tokens", "rename")
        limits = [self.limit, self.byte_limit, self.streamed] if self.byte_limit else self.limit
        return files.digest([settings, limits, *map(vars, self.files)])[:24]

    @property
    def content(self) -> list[Any] | None:
        """All that its rows depend on, whatever other files the source has; None if unknown."""
        if not all(file.sha256 or file.stamp for file in self.files):
            return None
        settings = self.source.for_download("path", "url", "files", "validation", "max_tokens")
        strict = "max_bad_share" in self.source.model_fields_set
        limits = [self.limit, self.byte_limit, self.streamed, strict]
        return [self.name, self.role, settings, limits, *map(vars, self.files)]

    def is_full(self, tally: Tally) -> bool:
        return tally.kept == self.limit or 0 < (self.byte_limit or 0) <= tally.bytes

    def copy_of(self, file: File) -> Path:
        """Return the path that a remote file is downloaded to."""
        return self.spool / files.digest(vars(file))[:24]


def convert(batch: Batch, out: Path) -> dict[str, Any]:
    """Parse the files into Parquet parts. Returns the counts, and checksums of parts and files."""
    names = ["id", "text", "license", "split"]
    if batch.role in CHAT_ROLES:  # Without a column, every chat has the manifest's licence.
        names = ["id", "record", "license"][: 3 if batch.source.license_column else 2]
    writer = PartWriter(out, names)
    tally, origins, blobs = Tally(), {}, None
    if batch.source.blobs:
        from reprolm.data.sources.blobs import BlobStore

        blobs = BlobStore(batch.name, batch.source.blobs)
    for file in batch.files:
        if batch.is_full(tally):
            break
        raw, origins[file.name] = _open(file, batch)
        with io.BufferedReader(raw, HEAD_BYTES) as stream:
            items = _screened(batch, file, stream, out, tally)
            for place, row in _kept(batch, blobs.filled(items) if blobs else items, tally):
                if row[2:] and "url" not in names:  # It is null for what is no page.
                    writer.widen("url")
                    names.append("url")
                writer.add(
                    (f"{batch.name}/{place}", *row[:2], file.split, *row[2:], None)[: len(names)]
                )
    parts = writer.close()
    for file in batch.files:
        if file.via and not batch.streamed:
            batch.copy_of(file).unlink(missing_ok=True)
    return {"tally": vars(tally), "parts": parts, "origins": origins}


def copy(batch: Batch, out: Path) -> dict[str, Any]:
    """Take the files as they are. Never a link, as DVC would make the user's file read-only."""
    origins = {}
    for index, file in enumerate(batch.files):
        path, origins[file.name] = _whole(file, batch)
        (shutil.move if file.via else shutil.copyfile)(path, out / str(index))
    return {"origins": origins}


def _open(file: File, batch: Batch) -> tuple[Any, str | None]:
    """The file's bytes and their SHA-256, which for a file read in part is the publisher's."""
    if not batch.streamed:
        path, checksum = _whole(file, batch)
        return io.FileIO(path), checksum
    if not file.via:
        return io.FileIO(file.location), None
    from reprolm.data.sources.remote import RemoteFile

    return RemoteFile(f"{batch.name}, {file.name}", file), file.sha256


def _whole(file: File, batch: Batch) -> tuple[Path, str]:
    if not file.via:
        return Path(file.location), files.sha256(Path(file.location))
    from reprolm.data.sources.remote import fetch

    return batch.copy_of(file), fetch(f"{batch.name}, {file.name}", file, batch.copy_of(file))


def _screened(batch: Batch, file: File, stream: Any, scratch: Path, tally: Tally) -> Iterator[Any]:
    """Yield each record of a file, or the reason that it is unreadable or unwanted."""
    source, role, position = batch.source, batch.role, 0
    unpacker = Unpacker(lambda: file.size or stream.tell(), scratch)
    wanted = columns.wanted_columns(source, role)
    named = wanted or source.where or source.exclude or source.license_column
    framing = role == "protected" and not named
    items = formats.read(file.name, stream, unpacker, source, wanted, framing)
    first = list(islice(items, _SAMPLE_ROWS))
    sample = [record for _, record in first if isinstance(record, dict)]
    # What passes for the columns of a takedown list may be its first person.
    names = column_names(["?"] if role == "protected" else next(iter(sample), ()))
    tally.columns = tally.columns or names
    if columns.text_in_doubt(sample, source, role):
        raise UserError(
            f"{file.name}: which column is the text is unclear (found: {', '.join(names)}). "
            f"Set sources.{batch.name}.text to the column that holds the text."
        )
    with Progress(f"{batch.name}, {file.name}", file.size, "B") as progress:
        for count, (place, item) in enumerate(chain(first, items), 1):
            yield place, (isinstance(item, dict) and columns.screen(item, source)) or item
            if count % 256 == 0 or isinstance(item, Page):
                progress.advance(stream.tell() - position)
                position = stream.tell()


def _kept(batch: Batch, items: Any, tally: Tally) -> Iterator[tuple[str, Any]]:
    """Turn one file's records into rows, and account for each."""
    source, protected, bad = batch.source, batch.role == "protected", 0
    # A protected row that is not read would stay in training.
    strict = protected and "max_bad_share" not in source.model_fields_set
    with closing(items):
        for count, (place, item) in enumerate(items, 1):
            row = columns.convert(item, source, batch.role) if isinstance(item, dict) else item
            if type(row) is tuple:
                tally.kept += 1
                tally.bytes += len(row[0])
                item.clear()  # Every reader up the line still holds it.
                yield place, row
                if batch.is_full(tally):
                    return
            elif isinstance(row, Skipped):
                tally.skipped[row.reason] += 1
            else:
                tally.note(place, row._replace(detail="") if protected else row)
                hopeless = (bad := bad + 1) == count == _HOPELESS and source.max_bad_share < 1
                if hopeless or (strict and row.reason != "null_text"):
                    raise tally.refusal(batch.name)
