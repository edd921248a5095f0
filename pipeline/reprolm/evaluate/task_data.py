"""Where a task's examples come from: a local file, or the Hugging Face Hub."""

import tempfile
from pathlib import Path
from typing import Any

from reprolm.core.errors import UserError
from reprolm.data.sources import formats
from reprolm.data.sources.records import Bad, Record
from reprolm.data.sources.settings import SourceSettings
from reprolm.data.sources.unpack import HEAD_BYTES, Unpacker

# A loading script, which `datasets` no longer runs, is all that these hold on their main branch.
SCRIPTED = ("EleutherAI/logiqa",)
_FORMATS = "Give JSON Lines, a JSON array or Parquet, with the columns of the task's dataset."


class Unavailable(UserError):
    """A task that comes with lm-eval, or its data, cannot be had on this machine."""

    def __init__(self, name: str, error: Exception, key: str) -> None:
        super().__init__(
            f"{name} cannot be loaded ({cause(error)}). If the Hub is out of reach, name a local "
            f"copy in {key}, or fill the cache with `reprolm fetch` on a machine that reaches it."
        )


def cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}"


def read_rows(path: Path, key: str) -> dict[str, Record]:
    """Read every record, by FILE:LINE. A bad row is an error, as dropping it changes the score."""
    if not path.is_file():
        raise UserError(f"{key}: there is no file {path}.")
    rows: dict[str, Record] = {}
    unpacker = Unpacker(lambda: path.stat().st_size, Path(tempfile.gettempdir()))
    with path.open("rb", HEAD_BYTES) as file:
        as_json = SourceSettings(format="json")  # Parquet is known by its first bytes.
        for place, row in formats.read(str(path), file, unpacker, as_json, set()):  # type: ignore[arg-type]
            if isinstance(row, Bad):
                fault = row.detail or row.reason.replace("_", " ")
                raise UserError(f"{key}: {place} cannot be read ({fault}). {_FORMATS}")
            if odd := next(iter(rows.values()), row).keys() ^ row.keys():
                raise UserError(
                    f"{key}: {place} and the first row differ in having {min(odd)}. "
                    "Give every row the same columns."
                )
            rows[place] = row
    if not rows:
        raise UserError(f"{key}: {path} holds no rows. {_FORMATS}")
    return rows


def import_datasets() -> Any:
    """Import `datasets` with its download counting and progress bars off."""
    import datasets

    # It would report each load to a host other than HF_ENDPOINT.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    return datasets


def load_scripted(repo: str, config: str | None) -> Any:
    """Load a dataset, from the Hub's Parquet conversion if it has only a loading script."""
    from huggingface_hub import snapshot_download

    datasets, config = import_datasets(), config or "default"
    try:
        return datasets.load_dataset(repo, config)
    except (RuntimeError, OSError):  # The script; or offline, where only the copy is cached.
        where: Any = {"repo_type": "dataset", "revision": "refs/convert/parquet"}
        folder = Path(snapshot_download(repo, allow_patterns=f"{config}/*", **where), config)
    splits = {split.name: sorted(map(str, split.iterdir())) for split in folder.iterdir()}
    return datasets.DatasetDict(
        {name: datasets.Dataset.from_parquet(parts) for name, parts in splits.items()}
    )
