"""Reading the text that the filter kept."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from reprolm.core import files
from reprolm.core.errors import UserError

_REMEDY = "Run `dvc checkout`, or `dvc repro --force --single-item filter`."


def parts(clean: Path, split: str) -> dict[str, list[Path]]:
    """The Parquet files of one split, by source."""
    found = defaultdict(list)
    for name in sorted(files.read_manifest(clean)["files"]):
        relative, path = Path(name), clean.absolute() / name
        if relative.parts[0] == split and relative.suffix == ".parquet":
            if not path.is_file():
                raise UserError(f"{path} is missing. {_REMEDY}")
            found[relative.parts[1]].append(path)
    return dict(found)


def row_groups(part: Path, first: int = 0, stop: int | None = None) -> Iterator[list[bytes]]:
    """The documents of each row group. They stay UTF-8, which is what the encoder wants."""
    with _open(part) as file:
        for group in range(file.num_row_groups)[first:stop]:
            yield _texts(file, group)


def text_bytes(part: Path) -> int:
    """Estimate the size of a part's text from the file's footer."""
    with _open(part) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return sum(group.total_byte_size for group in groups)


def _texts(file: pq.ParquetFile, group: int) -> list[bytes]:
    table = file.read_row_group(group, ["text"], use_threads=False)
    # Arrow keeps the memory that it frees, which after a long document is several times its size.
    pa.default_memory_pool().release_unused()
    texts = table["text"].cast(pa.large_binary()).to_pylist()
    del table
    pa.default_memory_pool().release_unused()
    return texts


@contextmanager
def _open(part: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(part) as file:
            yield file
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(f"{part} cannot be read ({error}). {_REMEDY}") from None
