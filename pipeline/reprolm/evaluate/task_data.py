"""Where a task's examples come from: a local file, or the Hugging Face Hub."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from reprolm.core.errors import UserError
from reprolm.data.sources import formats
from reprolm.data.sources.records import Bad, Record
from reprolm.data.sources.settings import SourceSettings
from reprolm.data.sources.task_names import CONVERTED, PARQUET
from reprolm.data.sources.unpack import HEAD_BYTES, Unpacker

_FORMATS = "Give JSON Lines, a JSON array or Parquet, with the columns of the task's dataset."


class Unavailable(UserError):
    """A task that comes with lm-eval, or its data, cannot be had on this machine."""

    def __init__(self, name: str, error: Exception, key: str) -> None:
        remedy = (
            f"The Hub is out of reach: name a local copy in {key}, or fill the cache with "
            "`reprolm fetch` on a machine that reaches it"
            if _out_of_reach(error)
            else f"Mend that, or name a local copy in {key}"
        )
        super().__init__(f"{name} cannot be loaded ({cause(error)}). {remedy}.")


def _out_of_reach(error: BaseException | None) -> bool:
    """Whether a failed connection, or offline mode, is among the error's causes."""
    if error is None:
        return False
    kinds = {kind.__name__ for kind in type(error).__mro__}
    failed = kinds & {"ConnectionError", "TransportError", "TimeoutError"}
    return bool(failed) or _out_of_reach(error.__cause__)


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
            assert isinstance(row, dict), "only a crawl has records to skip"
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


@contextmanager
def at_commits(commits: dict[str, str]) -> Iterator[None]:
    """Make `load_dataset` read these commits, and the Hub's Parquet copy in place of a script.

    A task calls it from its YAML's settings or from its own Python, so the function is replaced.
    """
    load_dataset = import_datasets().load_dataset

    def load(path: str, name: str | None = None, **options: Any) -> Any:
        given = options.pop("revision", None)
        if not given and path + PARQUET in commits:
            return _converted(path, name, commits[path + PARQUET], options.get("split"))
        try:
            return load_dataset(path, name, revision=given or commits.get(path), **options)
        except RuntimeError as error:
            if "scripts are no longer supported" not in str(error) or Path(path).exists():
                raise
            remark = f"{path} has only a loading script, which is not run, and no Parquet copy"
            failure: Exception = LookupError(remark)
        except ConnectionError as error:  # Offline, the copy may be all that is cached.
            failure = error
        try:
            return _converted(path, name, CONVERTED, options.get("split"))
        except (OSError, ValueError) as error:
            raise failure from error

    with mock.patch("datasets.load_dataset", load):
        yield


def _converted(repo: str, config: str | None, revision: str, split: str | None) -> Any:
    from huggingface_hub import snapshot_download

    datasets, config = import_datasets(), config or "default"
    where: Any = {"repo_type": "dataset", "revision": revision}
    folder = Path(snapshot_download(repo, allow_patterns=f"{config}/*", **where), config)
    parts = {each.name: sorted(map(str, each.iterdir())) for each in folder.iterdir()}
    found = datasets.DatasetDict({k: datasets.Dataset.from_parquet(v) for k, v in parts.items()})
    return found[split] if split else found
