"""One source, from wherever it is to data/raw/ROLE/NAME."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reprolm.core import files, params, paths
from reprolm.core.errors import UserError
from reprolm.core.phases import ROLES
from reprolm.data.sources import budget, local, url_pins
from reprolm.data.sources.file_batch import Batch, convert, copy
from reprolm.data.sources.listing import SPEC_FORMAT, File, Listing, format_of
from reprolm.data.sources.settings import SourceSettings
from reprolm.data.sources.tally import Tally
from reprolm.runtime.executor import Executor

# Small files share a batch, so that they share a part.
BATCH_BYTES, _PAGES = 64 << 20, 256


@dataclass
class _Result:
    outputs: dict[str, tuple[Path, str]] = field(default_factory=dict)
    """For each output's name, where it lies now and its SHA-256."""
    origins: dict[str, str | None] = field(default_factory=dict)
    """The SHA-256 of each file that was read."""
    figures: dict[str, Any] = field(default_factory=dict)


def identity(role: str, name: str) -> dict[str, Any]:
    """What names a download's unfinished work.

    It excludes the parsing options and the budget, so that correcting one keeps the downloaded
    files. Each batch is named for all that it depends on, so none is used wrongly.
    """
    source, _ = _read_spec(role, name)
    return source.for_download(
        "max_bad_share", "encoding", "format", "text", "rename", "max_tokens"
    )


def download(role: str, name: str, executor: Executor, work: Path) -> dict[str, Any]:
    """Write the source's folder and return its figures. `work` keeps what a killed run finished."""
    (source, spec), work = _read_spec(role, name), work.absolute()
    pinned, checksum = spec.get("commit"), spec.get("checksum")
    kind = ROLES[role].read_as
    found, commit, stated_license = _find(name, source, kind, work, pinned)
    if pinned not in (None, commit):
        raise UserError(
            f"{name} has changed on its hub since it was pinned. Name its old state in "
            f"sources.{name}.revision, or delete {paths.source_spec(role, name)} to take the new."
        )
    source = source.model_copy(update={"license": source.license or stated_license})
    whole = Batch(name, kind, source, found, work / "spool")
    url_pins.check(whole, {})  # The names and sizes, before a long download.
    result = (_copy if role == "tokens" else _convert)(whole, executor, work / "download")
    url_pins.pin(whole, result.origins)
    # The listing has each file's change time, so it also shows an edit that was undone.
    if checksum and (local.find(name, source, kind) != found or local.checksum(found) != checksum):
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
        **({"rename": source.rename} if source.rename else {}),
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
    any_kept = False

    def run(batches: list[Batch]) -> budget.Done:
        nonlocal any_kept
        tasks = {batch.key: batch for batch in batches}
        answers = executor.run(convert, tasks, folder, lambda batch: batch.content)
        any_kept = any_kept or any(answer["tally"]["kept"] for answer in answers.values())
        if not any_kept:
            _refuse_if_all_bad(whole, list(answers.values()))
        return list(zip(batches, answers.values(), strict=True))

    batches, limited = list(_batches(whole)), whole.source.max_docs or whole.source.max_tokens
    sizes = [BATCH_BYTES if file.size is None else file.size for file in whole.files if file.via]
    if sum(sizes) >= BATCH_BYTES and not whole.source.max_docs:
        # A wrong column should show before a long download, not after it.
        run([replace(batches[0], limit=1, streamed=True)])
    result, tally, trained = _Result(), Tally(), 0
    for batch, answer in budget.within(batches, run) if limited else run(batches):
        tally.add(answer["tally"])
        result.origins |= answer["origins"]
        if batch.files[0].split != "val":
            trained += answer["tally"]["kept"]
        for part, checksum in answer["parts"].items():
            target = f"part-{len(result.outputs):05}.parquet"
            result.outputs[target] = (folder / batch.key / part, checksum)
    tally.judge(whole.name, whole.source.max_bad_share)
    if whole.source.validation and trained in (0, tally.kept):
        raise UserError(
            f"sources.{whole.name}.validation holds {'none' if trained else 'all'} of the "
            "source's documents. Name a part of them."
        )
    result.figures = tally.figures()
    return result


def _refuse_if_all_bad(whole: Batch, answers: list[dict[str, Any]]) -> None:
    tally = Tally()
    for answer in answers:
        tally.add(answer["tally"])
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
        if group and (size >= BATCH_BYTES or file.split != group[0].split or _opens_a_batch(file)):
            yield replace(whole, files=group)
            group, size = [], 0
        group.append(file)
        size += BATCH_BYTES if file.size is None else file.size
    yield replace(whole, files=group)


def _opens_a_batch(file: File) -> bool:
    """Pages are slow to read, so batches of them are small. As names decide where one starts,
    a new file changes only its own."""
    kind = format_of(file.name)
    return kind == "warc" or (kind == "html" and int(files.digest(file.name), 16) % _PAGES == 0)
