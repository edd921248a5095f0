"""bzip2 and xz files of several streams, as pbzip2 and Wikipedia's dumps have them.

Python's own readers take padding between streams, or damage early in one, for the end of the file.
"""

import io
from collections.abc import Callable
from typing import IO, Any

_CHUNK = 64 << 10


def open_streams(decompressor: Callable[[], Any], file: IO[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Streams(decompressor, file))


class _Streams(io.RawIOBase):
    def __init__(self, decompressor: Callable[[], Any], file: IO[bytes]) -> None:
        self._new, self._file, self._current = decompressor, file, decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            packed = b""
            if self._current.eof:
                if not (packed := self._past_padding(self._current.unused_data)):
                    return 0
                self._current = self._new()
            elif self._current.needs_input and not (packed := self._file.read(_CHUNK)):
                raise EOFError("the last stream has no end marker")
            if data := self._current.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)

    def _past_padding(self, packed: bytes) -> bytes:
        while not (packed := packed.lstrip(b"\0")):
            if not (packed := self._file.read(_CHUNK)):
                break
        return packed
