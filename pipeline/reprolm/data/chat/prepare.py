"""The chat and pairs stages from top to bottom: raw records in, packed rows out."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reprolm.core import files, paths, phases
from reprolm.core.errors import UserError, say, warn
from reprolm.data.chat import split
from reprolm.data.chat.judge import RECORD, Scan, read_records, scan
from reprolm.data.chat.settings import ChatData
from reprolm.data.chat.write_rows import CLOSE, OPEN, SPLITS, Write, write
from reprolm.data.filter.parts import Part, PartOutputs, list_parts, source_checksums
from reprolm.data.filter.protected import build_index
from reprolm.data.filter.settings import FilterSettings
from reprolm.runtime.executor import Executor

EXAMPLES = "examples.txt"
_REMEDIES = {
    "too_long": "Raise model.length.",
    "no_layout": "docs/fine-tuning.md lists the layouts.",
    "template_omits": "Set tokenizer.init_from to a copy with another chat template, or none.",
}


@dataclass(frozen=True)
class _Written:
    part: Part
    folder: Path
    result: dict[str, Any]


def prepare(role: str, settings: ChatData, val_share: float, work: Path) -> dict[str, Any]:
    """Write `data/chat/ROLE`, and return the metrics. The earlier source wins a duplicate."""
    work, executor, pairs = work.absolute(), Executor(settings.executor), phases.PHASES[role].pairs
    sources = files.read_json(paths.list_spec(role))
    parts = list_parts([paths.RAW / role / name for name in sources])
    outputs = PartOutputs(work / "scan")
    outputs.index(parts)

    index = _protect(settings, executor, work / "protected") if parts else None
    length, tokenizer = settings.model.length, paths.TOKENIZER.absolute()
    scans = {
        part.name: Scan(part, pairs, tokenizer, length, index, settings.filter.quote_words)
        for part in parts
    }
    executor.run(scan, scans, outputs.folder)

    records = [read_records(outputs.folder / part.name) for part in parts]
    ends = list({part.source: part.end for part in parts}.values())
    verdicts = split.judge(np.concatenate([np.empty(0, RECORD), *records]), ends, val_share, role)
    shares = np.split(verdicts, np.cumsum([len(own) for own in records], dtype=int))
    writes = {
        name: Write(scans[name], outputs, own) for name, own in zip(scans, shares, strict=False)
    }
    results = executor.run(write, writes, work / "pack")
    written = [_Written(part, work / "pack" / part.name, results[part.name]) for part in parts]

    by_source = {name: [w for w in written if w.part.source == name] for name in sources}
    _publish(role, by_source, length * (1 + pairs), val_share)
    return {**_tally(written), "sources": {name: _tally(own) for name, own in by_source.items()}}


def _protect(settings: ChatData, executor: Executor, folder: Path) -> Path | None:
    """Index the protected texts in `folder`, and return it. Returns None if there are none."""
    parts = list_parts([paths.RAW / "protected" / name for name in settings.filter.protected])
    return folder if build_index(parts, FilterSettings(), executor, folder)["ngrams"] else None


def _tally(written: list[_Written]) -> dict[str, Any]:
    counts, reasons = Counter[str](), Counter[str]()
    for one in written:
        counts.update(one.result["counts"])
        reasons.update(one.result["reasons"])
    keys = ("read", "kept", "cut", *SPLITS, "tokens", "supervised_tokens")
    return {
        **{key: counts[key] for key in keys},
        "fill": round(counts["tokens"] / max(counts["positions"], 1), 4),
        "dropped": reasons.total(),
        "reasons": dict(reasons.most_common()),
    }


def _publish(role: str, sources: dict[str, list[_Written]], length: int, val_share: float) -> None:
    """Link the finished parts into `data/chat/ROLE`, report on them, and write the manifest."""
    out, checksums = files.fresh_folder(paths.CHAT / role), {}
    splits: dict[str, dict[str, dict[str, int]]] = {name: {} for name in SPLITS}
    shown = f"The model learns the text between {OPEN} and {CLOSE}.\n\n"
    for source, written in sources.items():
        for one in written:
            prefix = f"{source}/{one.part.path.stem}"
            for name, checksum in one.result["files"].items():
                files.link_or_copy(one.folder / name, out / f"{prefix}.{name}")
                checksums[f"{prefix}.{name}"] = checksum
            for name, rows in one.result["rows"].items():
                if rows:
                    splits[name].setdefault(source, {})[f"{prefix}.{name}.npy"] = rows
        shown += next(filter(None, (one.result["shown"] for one in written)), "")
    # After the lists of dropped records are in place, and before the manifest says all is well.
    for source, written in sources.items():
        _report(source, written, out)
    if sources:
        files.write_text(out / EXAMPLES, shown)
        checksums[EXAMPLES] = files.sha256(out / EXAMPLES)
        say(f"{role}: {out / EXAMPLES} shows what the model will learn")
        if not splits["val"]:
            remedy = "Add records with other prompts" if val_share else f"Raise {role}.val_share"
            warn(f"{role} has no validation data, so there will be no validation loss. {remedy}.")
    tokenizer = files.sha256(paths.TOKENIZER / "tokenizer.json")
    raw = source_checksums([paths.RAW / role / name for name in sources])
    files.write_manifest(out, checksums, tokenizer=tokenizer, length=length, splits=splits, raw=raw)


def _report(source: str, written: list[_Written], out: Path) -> None:
    figures = _tally(written)
    firsts = {key: case for one in reversed(written) for key, case in one.result["firsts"].items()}
    causes = "".join(
        f"\n  {count:,} {reason}, such as {firsts[reason]}. {_REMEDIES.get(reason, '')}".rstrip()
        for reason, count in figures["reasons"].items()
    )
    where = f"{out / source} lists the dropped ones:{causes}"
    if not figures["kept"]:
        raise UserError(
            f"none of the {figures['read']:,} records of {source} can be trained on. Mend it, or "
            f"take it out of {out.name}.sources. {where if causes else ''}".rstrip()
        )
    say(
        f"{source}: kept {figures['kept']:,} of {figures['read']:,} records, "
        f"{figures['val']:,} for validation and {figures['cut']:,} cut at a turn; "
        f"rows are {figures['fill']:.1%} full"
    )
    if causes:
        warn(f"{source} lost {figures['dropped']:,} records. {where}")
