"""Reading a remote file as a stream that reconnects at the byte where it was cut."""

import io
import os
from pathlib import Path
from typing import Any

import urllib3

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.core.progress import Progress
from reprolm.data.sources import http
from reprolm.data.sources.listing import File
from reprolm.data.sources.retry import Transient, with_retries

_CHUNK = 1 << 20
_OVER_HTTP = ("http", "huggingface", "modelscope")


class RemoteFile(io.RawIOBase):
    """A seekable remote file. Only what is read is fetched."""

    def __init__(self, what: str, file: File) -> None:
        self._what, self._file = what, file
        self._stream: Any = None
        self._position = self._stream_position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.size is not None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size or 0)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Fill the whole buffer unless the file ends, since formats are detected from one read."""
        filled = 0
        while filled < len(buffer) and (data := self.next_bytes(len(buffer) - filled)):
            buffer[filled : filled + len(data)] = data
            filled += len(data)
        return filled

    def next_bytes(self, most: int) -> bytes:
        """Return up to `most` bytes, or none at the end. Each call has its own count of retries."""
        if self._file.size is not None and self._position >= self._file.size:
            return b""
        data = with_retries(self._what, lambda: self._read(most))
        self._position += len(data)
        return data

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _read(self, most: int) -> bytes:
        try:
            if not self._stream or not 0 <= self._position - self._stream_position <= _CHUNK:
                self._connect()
            read = getattr(self._stream, "read1", self._stream.read)
            while True:
                gap = self._position - self._stream_position
                data = read(min(gap or most, _CHUNK))
                self._stream_position += len(data)
                if not data and (gap or self._file.size is not None):
                    raise EOFError
                if not gap:
                    return data
        except (FileNotFoundError, PermissionError) as error:
            cause = type(error).__name__
            raise UserError(f"{self._what}: {cause}. Check the URL and your access.") from None
        except (OSError, EOFError, urllib3.exceptions.HTTPError):
            self._disconnect()
            raise Transient(f"the transfer was cut at byte {self._stream_position:,}") from None

    def _connect(self) -> None:
        self._disconnect()
        file = self._file
        if file.via not in _OVER_HTTP:
            import fsspec

            self._system = fsspec.url_to_fs(file.via)[0]  # An archive's closes once it is dropped.
            stream = self._system.open(file.location, "rb")
            self._stream, self._stream_position = stream, self._position
            stream.seek(self._position)
            return
        response = http.get(self._what, file.location, file.via, self._position)
        if file.stamp and (http.stamp(response) or file.stamp) != file.stamp:
            response.close()
            raise UserError(f"{self._what} changed on the server while it was read. Run again.")
        self._stream = response.raw
        self._stream_position = self._position if response.status_code == 206 else 0

    def _disconnect(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = None


def fetch(what: str, file: File, path: Path) -> str:
    """Complete the copy at `path`, which a killed run may have begun, and return its SHA-256."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Without a size or a sign of change, the old bytes and the new may be of different files.
    resumable = file.size is not None and (file.stamp or file.sha256 or file.via == "huggingface")
    with (
        path.open("ab" if resumable else "wb") as copy,
        RemoteFile(what, file) as remote,
        Progress(what, file.size, "B", copy.tell()) as progress,
    ):
        remote.seek(copy.tell())
        while data := remote.next_bytes(_CHUNK):
            copy.write(data)
            copy.flush()
            progress.advance(len(data))
    checksum = files.sha256(path)
    if file.sha256 not in (None, checksum):
        path.unlink()
        raise UserError(
            f"{what} arrived with SHA-256 {checksum}, and its publisher gives {file.sha256}. "
            "The copy is deleted. Run again; if it repeats, try another mirror."
        )
    return checksum
