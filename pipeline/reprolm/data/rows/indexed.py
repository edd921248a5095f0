"""Megatron's indexed format: `.bin` has the ids back to back, and `.idx` says where each run lies.

A pair is named by its prefix, the path without either ending.
"""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reprolm.core.errors import UserError

# Magic, version, code of the ids' type, sequences, document boundaries.
_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_CODES = {"|u1": 1, "|i1": 2, "<i2": 3, "<i4": 4, "<i8": 5, "<u2": 8}
_DTYPES = {code: np.dtype(name) for name, code in _CODES.items()}
_REMEDY = "Fetch or write the pair again."


@dataclass(frozen=True)
class Index:
    """The contents of an `.idx` file."""

    dtype: np.dtype
    lengths: np.ndarray
    """Tokens in each sequence."""
    offsets: np.ndarray
    """The byte at which each sequence starts."""
    boundaries: np.ndarray
    """Document i is sequences boundaries[i] up to boundaries[i + 1]."""

    @property
    def documents(self) -> int:
        return len(self.boundaries) - 1

    @property
    def tokens(self) -> int:
        if not len(self.lengths):
            return 0
        return int(self.offsets[-1]) // self.dtype.itemsize + int(self.lengths[-1])


def pair(prefix: Path) -> tuple[Path, Path]:
    """Return the `.bin` and `.idx` paths of a prefix."""
    # Not with_suffix: a prefix may hold dots.
    return Path(f"{prefix}.bin"), Path(f"{prefix}.idx")


def dtype_for(vocab_size: int) -> np.dtype:
    # Megatron's own rule. It has no code for uint32, so large vocabularies use int32.
    return np.dtype("<u2" if vocab_size < 65_500 else "<i4")


def write_index(
    prefix: Path, dtype: np.dtype, lengths: np.ndarray, boundaries: np.ndarray | None = None
) -> None:
    """Write the `.idx` for sequences of these lengths. Without `boundaries`, each is a document."""
    if boundaries is None:
        boundaries = np.arange(len(lengths) + 1)
    sizes = lengths.astype("<i8") * dtype.itemsize
    with pair(prefix)[1].open("wb") as file:
        file.write(_HEADER.pack(_MAGIC, 1, _CODES[dtype.str], len(lengths), len(boundaries)))
        file.write(lengths.astype("<i4", order="C").data)
        file.write((sizes.cumsum() - sizes).data)
        file.write(boundaries.astype("<i8", order="C").data)


def read_index(prefix: Path) -> Index:
    """Map the `.idx`, and check that both files are as long as it says. No file is scanned."""
    bin_path, path = pair(prefix)
    for file in (bin_path, path):
        if not file.is_file():
            raise UserError(f"{file} is missing. {_REMEDY}")
    size = path.stat().st_size
    with path.open("rb") as stream:
        header = stream.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        raise UserError(f"{path} is not a Megatron index: it lacks the MMIDIDX header. {_REMEDY}")
    _, version, code, sequences, boundaries = _HEADER.unpack(header)
    if version != 1 or code not in _DTYPES:
        raise UserError(
            f"{path} has version {version} and type code {code}, and reprolm reads version 1 "
            f"with whole-number ids. {_REMEDY}"
        )
    expected = _HEADER.size + 12 * sequences + 8 * boundaries
    if size != expected or not boundaries:
        raise UserError(
            f"{path} has {size:,} bytes, but its header calls for {expected:,}: it is cut short, "
            f"damaged or multimodal. {_REMEDY}"
        )
    body = np.memmap(path, mode="r")[_HEADER.size :]
    index = Index(
        _DTYPES[code],
        body[: 4 * sequences].view("<i4"),
        body[4 * sequences : 12 * sequences].view("<i8"),
        body[12 * sequences :].view("<i8"),
    )
    found, wanted = bin_path.stat().st_size, index.tokens * index.dtype.itemsize
    if found != wanted:
        raise UserError(
            f"{bin_path} has {found:,} bytes, but {path.name} describes {wanted:,}: it is cut "
            f"short, or the two do not belong together. {_REMEDY}"
        )
    return index


def read_tokens(prefix: Path) -> np.ndarray:
    """Every id of a pair, as a read-only map of its `.bin`."""
    index = read_index(prefix)
    if not index.tokens:  # An empty file cannot be mapped.
        return np.frombuffer(b"", index.dtype)
    return np.memmap(pair(prefix)[0], index.dtype, mode="r")
