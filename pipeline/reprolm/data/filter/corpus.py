"""The filter stage from top to bottom: raw sources in, clean splits and dropped documents out."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from reprolm.core import files
from reprolm.core.errors import UserError, say, warn
from reprolm.data.filter.duplicates import Duplicates
from reprolm.data.filter.first_pass import FirstPass, Judges
from reprolm.data.filter.masks import KINDS
from reprolm.data.filter.parts import Part, list_parts, source_checksums
from reprolm.data.filter.protected import protect
from reprolm.data.filter.removal import find_listed, refuse_missing
from reprolm.data.filter.rules import Reason
from reprolm.data.filter.settings import FilterSettings
from reprolm.data.filter.words import warm_up
from reprolm.data.filter.write import SPLITS, Write, write
from reprolm.runtime.executor import Executor

Results = dict[str, dict[str, Any]]


def filter_corpus(
    corpus: list[Path],
    protected: list[Path],
    clean: Path,
    dropped: Path,
    settings: FilterSettings,
    executor: Executor,
    work: Path,
    trial: bool = False,
    judges: Judges | None = None,
) -> dict[str, Any]:
    """Filter the raw source folders, of which the earlier wins a duplicate. Returns the metrics."""
    work, parts, judges = work.absolute(), list_parts(corpus), judges or Judges()
    if parts:
        warm_up()

    removed, missing = find_listed(
        parts, settings.remove, settings.mask, executor, work / "removed"
    )
    if missing:
        refuse_missing(missing, trial)
    index = protect(protected, settings.mask, settings.quote_words, executor, work / "protected")
    first = FirstPass(parts, settings, judges, executor, work)
    first.run(index, [(path.parent.name, source_checksums([path])) for path in protected], removed)
    outputs, (contents, bands) = first.outputs, first.runs()

    duplicates = Duplicates(parts, outputs, executor, work, settings.mask, first.least_score)
    duplicates.find_exact(contents)
    search = duplicates.find_near(bands, settings.similarity) if settings.similarity else {}
    duplicates.write_verdicts(work / "verdicts")

    common = settings, work / "verdicts", outputs, index, int(settings.val_share * 2**64)
    writes = {part.name: Write(part, *common, judges.rules_of(part.source)) for part in parts}
    results = _write(writes, executor, work / "write")
    if settings.val_share:
        results |= _write(_fill_empty_split(writes, results), executor, work / "split")

    sources = {
        folder.name: _tally([results[part.name] for part in parts if part.source == folder.name])
        for folder in corpus
    }
    for name, own in sources.items():
        own["languages"] = first.languages(name)
    figures = _tally(list(results.values())) | ({"quality": first.quality} if first.quality else {})
    figures |= {"sources": sources, "protected": index.figures, "near_duplicate_search": search}
    _publish(parts, results, clean, dropped, source_checksums(corpus))
    if parts:
        _report_protected(index.figures["sources"], results)
        _report(figures, settings, dropped)
    return figures


def _write(tasks: dict[str, Write], executor: Executor, folder: Path) -> Results:
    results = executor.run(write, tasks, folder, Write.content)
    return {name: {**result, "folder": folder / name} for name, result in results.items()}


def _fill_empty_split(tasks: dict[str, Write], results: Results) -> dict[str, Write]:
    """Return the task to run again if a small corpus left one split empty.

    The document that moves is the one that a slightly different `val_share` would move first.
    """
    train, val = (sum(result[split] for result in results.values()) for split in SPLITS)
    hashes = [(value, name) for name, result in results.items() for value in result["hash_range"]]
    if hashes and val and not train:
        highest, name = max(hashes)
        warn("every document fell to validation, so the one with the highest hash is for training.")
        return {name: replace(tasks[name], val_below=highest)}
    if hashes and train > 1 and not val:
        lowest, name = min(hashes)
        warn(
            f"filter.val_share chose none of the {train} documents, so the one with the lowest "
            "hash is held out. Raise filter.val_share for a steadier validation loss."
        )
        return {name: replace(tasks[name], val_below=lowest + 1)}
    return {}


def _tally(results: list[dict[str, Any]]) -> dict[str, Any]:
    reasons = {
        reason.name: sum(result["reasons"][reason.name] for result in results) for reason in Reason
    }
    read, kept = sum(reasons.values()), reasons.pop(Reason.kept.name)
    keys = ("train", "val", "train_bytes", "val_bytes", "masked")
    sums: dict[str, Any] = {key: sum(result[key] for result in results) for key in keys}
    sums["masks"] = {kind: sum(one["masks"].get(kind, 0) for one in results) for kind in KINDS}
    for key, order in (("rules", str), ("lengths", int)):
        counts = sum((Counter(result[key]) for result in results), Counter[str]())
        sums[key] = {name: counts[name] for name in sorted(counts, key=order)}
    return {"read": read, "kept": kept, "dropped": read - kept, "reasons": reasons, **sums}


def _publish(
    parts: list[Part], results: Results, clean: Path, dropped: Path, raw: dict[str, str]
) -> None:
    """Link the written parts into `clean` and `dropped`, and write both manifests."""
    checksums: dict[Path, dict[str, str]] = {clean: {}, dropped: {}}
    for folder in checksums:
        files.fresh_folder(folder)
    for part in parts:
        for kind, checksum in results[part.name]["checksums"].items():
            folder, prefix = (clean, f"{kind}/") if kind in SPLITS else (dropped, "")
            name = f"{prefix}{part.source}/{part.path.name}"
            files.link_or_copy(results[part.name]["folder"] / kind, folder / name)
            checksums[folder][name] = checksum
    # The token files repeat `texts`, which ties them to these rows. It leaves out the ids, so that
    # renaming a file makes no training stale.
    texts = {
        f"{split}/{part.source}/{part.path.stem}": checksum
        for part in parts
        for split, checksum in results[part.name]["texts"].items()
    }
    files.write_manifest(clean, checksums[clean], texts=files.digest(texts))
    files.write_manifest(dropped, checksums[dropped], raw=raw)


def _report_protected(sources: dict[str, dict[str, int]], results: Results) -> None:
    """Say how many texts of each protected source matched, so that a miss does not go unseen."""
    quoted = {name for result in results.values() for name in result["quoted"]}
    found = Counter(name.partition("/")[0] for name in quoted)
    if not sources:
        say("filter: nothing is protected. List benchmarks or books in filter.protected.")
    for name, figures in sources.items():
        say(
            f"filter: documents were dropped for {found[name]:,} of the {figures['documents']:,} "
            f"protected texts of {name}."
            if found[name]
            else f"filter: no document was dropped for the protected texts of {name}."
        )
        if figures["unprotected"]:
            say(f"filter: {figures['unprotected']:,} entries of {name} are too short to protect.")


def _report(figures: dict[str, Any], settings: FilterSettings, dropped: Path) -> None:
    if not figures["kept"]:
        raise UserError(
            f"the filter kept none of the {figures['read']:,} documents ({_reasons(figures)}). "
            f"See {dropped}, and loosen the filter settings or add text."
        )
    if not figures["train"]:
        raise UserError(
            "every document that the filter kept is in a source's own validation split. "
            "Add a source with training text to `corpus`."
        )
    say(
        f"filter: kept {figures['kept']:,} of {figures['read']:,} documents, "
        f"{figures['val']:,} of them for validation; dropped: {_reasons(figures)}"
    )
    if figures["masked"]:
        say(
            f"filter: masked {figures['masks']['keys']:,} keys and {figures['masks']['emails']:,} "
            f"e-mail addresses in {figures['masked']:,} documents."
        )
    for name, source in figures["sources"].items():
        if source["dropped"] - source["reasons"]["quality"] > source["read"] / 2:
            warn(
                f"{name} lost {source['dropped']:,} of its {source['read']:,} documents "
                f"({_reasons(source)}). `reprolm inspect {name}` shows them."
            )
    if not figures["near_duplicate_search"].get("settled", True):
        say("filter: long chains of revisions outlasted the search, so a few may remain.")
    if not figures["val"]:
        remedy = "Add documents, or set `format: paragraphs` on the source"
        warn(
            "no document is left for validation, so there will be no validation loss. "
            f"{remedy if settings.val_share else 'Raise filter.val_share'}."
        )


def _reasons(figures: dict[str, Any]) -> str:
    counts = Counter(figures["reasons"]).most_common()
    return ", ".join(f"{count:,} {reason}" for reason, count in counts if count) or "none"
