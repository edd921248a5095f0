"""One source, from wherever it is to data/raw/ROLE/NAME."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reprolm.core import files, params, paths
from reprolm.core.errors import UserError
from reprolm.data.sources import local
from reprolm.data.sources.file_batch import Batch, convert, copy
from reprolm.data.sources.listing import SPEC_FORMAT, File, Listing
from reprolm.data.sources.settings import SourceSettings
from reprolm.data.sources.tally import Tally
from reprolm.runtime.executor import Executor

# Small files share a batch, so that they share a part.
BATCH_BYTES = 64 << 20


@dataclass
class _Result:
    outputs: dict[str, tuple[Path, str]] = field(default_factory=dict)
    """For each output's name, where it lies now and its SHA-256."""
    origins: dict[str, str | None] = field(default_factory=dict)
    """The SHA-256 of each file that was read."""
    figures: dict[str, Any] = field(default_factory=dict)


def identity(role: str, name: str) -> dict[str, Any]:
    """What names a download's unfinished work.

    It excludes the parsing options, so that correcting one keeps the downloaded files. Each
    batch is named for all that it depends on, so none is used wrongly.
    """
    source, _ = _read_spec(role, name)
    return source.model_dump(exclude={"max_bad_share", "encoding", "format", "text"})


def download(role: str, name: str, executor: Executor, work: Path) -> dict[str, Any]:
    """Write the source's folder and return its figures. `work` keeps what a killed run finished."""
    (source, spec), work = _read_spec(role, name), work.absolute()
    pinned, checksum = spec.get("commit"), spec.get("checksum")
    found, commit, stated_license = _find(name, source, role, work, pinned)
    if pinned not in (None, commit):
        raise UserError(
            f"{name} has changed on its hub since it was pinned. Name its old state in "
            f"sources.{name}.revision, or delete {paths.source_spec(role, name)} to take the new."
        )
    source = source.model_copy(update={"license": source.license or stated_license})
    whole = Batch(name, role, source, found, work / "spool")
    result = (_copy if role == "tokens" else _convert)(whole, executor, work / "download")
    # The listing has each file's change time, so it also shows an edit that was undone.
    if checksum and (local.find(name, source, role) != found or local.checksum(found) != checksum):
        raise UserError(f"the files of {name} changed after resolve ran. Run `dvc repro` again.")
    content = files.digest(result.origins) if all(result.origins.values()) else None
    out = files.fresh_folder(paths.RAW / role / name)
    for target, (path, _) in result.outputs.items():
        files.link_or_copy(path, out / target)
    files.write_manifest(
        out,
        {target: checksum for target, (_, checksum) in result.outputs.items()},
        source=name,
        license=source.license,
        revision=commit or checksum or content,
        documents=result.figures.get("kept"),
        origins=result.origins,
    )
    return {"files": len(result.origins), **result.figures}


def _read_spec(role: str, name: str) -> tuple[SourceSettings, dict[str, Any]]:
    """The source, and its whole spec: local files have a `checksum`, a hub's a `commit`."""
    path = paths.source_spec(role, name)
    spec = files.read_json(path)
    files.check_format(path, spec.get("format"), SPEC_FORMAT)
    return params.validate(SourceSettings, spec["source"], path), spec


def _find(name: str, source: SourceSettings, role: str, work: Path, commit: str | None) -> Listing:
    """Each client takes a while to import, so only the one that is needed is."""
    if source.huggingface:
        from reprolm.data.sources import huggingface_datasets

        return huggingface_datasets.find(name, source, role, work, commit)
    if source.lm_eval:
        from reprolm.data.sources import lm_eval_tasks

        return lm_eval_tasks.find(name, source.lm_eval, work, commit)
    if source.modelscope:
        from reprolm.data.sources import modelscope

        return modelscope.find(name, source, role)
    if source.url:
        from reprolm.data.sources import urls

        return Listing(urls.find(name, source, role))
    return Listing(local.find(name, source, role))


def _convert(whole: Batch, executor: Executor, folder: Path) -> _Result:
    batches = {batch.key: batch for batch in _batches(whole)}
    if whole.source.max_docs:
        done = _up_to(whole.source.max_docs, list(batches.values()), executor, folder)
    else:
        _try_first_record(whole, executor, folder)
        done = executor.run(convert, batches, folder)
    result, tally, trained = _Result(), Tally(), 0
    splits = {file.name: file.split for file in whole.files}
    for key, answer in done.items():
        tally.add(answer["tally"])
        result.origins |= answer["origins"]
        if splits[next(iter(answer["origins"]))] != "val":
            trained += answer["tally"]["kept"]
        for part, checksum in answer["parts"].items():
            target = f"part-{len(result.outputs):05}.parquet"
            result.outputs[target] = (folder / key / part, checksum)
    tally.judge(whole.name, whole.source.max_bad_share)
    if whole.source.validation and trained in (0, tally.kept):
        raise UserError(
            f"sources.{whole.name}.validation holds {'none' if trained else 'all'} of the "
            "source's documents. Name a part of them."
        )
    result.figures = tally.figures()
    return result


def _up_to(cap: int, batches: list[Batch], executor: Executor, folder: Path) -> dict[str, Any]:
    """The first documents in order. Validation files come first, and get a tenth of the cap."""
    done: dict[str, Any] = {}
    held_out, trained = 0, 0
    for batch in batches:
        is_val = batch.files[0].split == "val"
        room = max(cap // 10, 1) - held_out if is_val else max(cap - held_out, 1) - trained
        if room > 0:
            batch = replace(batch, limit=room)
            done |= executor.run(convert, {batch.key: batch}, folder)
            kept = done[batch.key]["tally"]["kept"]
            held_out, trained = (held_out + kept, trained) if is_val else (held_out, trained + kept)
            if not held_out + trained:
                _refuse_if_all_bad(batch, done[batch.key])
    return done


def _try_first_record(whole: Batch, executor: Executor, folder: Path) -> None:
    """A wrong column should show before a long download, not after it."""
    sizes = [BATCH_BYTES if file.size is None else file.size for file in whole.files if file.via]
    if sum(sizes) >= BATCH_BYTES:
        trial = replace(next(_batches(whole)), limit=1)
        _refuse_if_all_bad(whole, executor.run(convert, {trial.key: trial}, folder)[trial.key])


def _refuse_if_all_bad(whole: Batch, answer: dict[str, Any]) -> None:
    tally = Tally().add(answer["tally"])
    if 0 < tally.read == tally.bad.total() and whole.source.max_bad_share < 1:
        raise tally.refusal(whole.name)


def _copy(whole: Batch, executor: Executor, folder: Path) -> _Result:
    names = {file.name for file in whole.files}
    if not names:
        raise UserError(f"{whole.name} has no .bin and .idx files. Check sources.{whole.name}.")
    for name in sorted(names):
        if lacking := {name[:-4] + ".bin", name[:-4] + ".idx"} - names:
            raise UserError(f"{whole.name}: {name} has no {min(lacking)} beside it. Add it.")
        if name.startswith("/") or ".." in name.split("/"):
            raise UserError(f"{whole.name}: the name {name} leads out of its folder. Rename it.")
    result = _Result()
    done = executor.run(copy, {batch.key: batch for batch in _batches(whole)}, folder)
    for key, answer in done.items():
        result.origins |= answer["origins"]
        for index, (name, checksum) in enumerate(answer["origins"].items()):
            result.outputs[name] = (folder / key / str(index), checksum)
    result.figures["bytes"] = sum(path.stat().st_size for path, _ in result.outputs.values())
    return result


def _batches(whole: Batch) -> Iterator[Batch]:
    group: list[File] = []
    size = 0
    for file in whole.files:
        if group and (size >= BATCH_BYTES or file.split != group[0].split):
            yield replace(whole, files=group)
            group, size = [], 0
        group.append(file)
        size += BATCH_BYTES if file.size is None else file.size
    yield replace(whole, files=group)
