"""The chat, pairs and prompts stages from top to bottom: raw records in, rows out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reprolm.core import files, paths, phases
from reprolm.core.errors import UserError, say, warn
from reprolm.data.chat import split
from reprolm.data.chat.fields import Rename
from reprolm.data.chat.judge import RECORD, Scan, read_records, scan
from reprolm.data.chat.screen import Screen
from reprolm.data.chat.settings import ChatData, ChatSplit
from reprolm.data.chat.template import Template
from reprolm.data.chat.write_rows import CLOSE, OPEN, SPLITS, Write, write
from reprolm.data.filter import protected_sources
from reprolm.data.filter.masks import masked_strings
from reprolm.data.filter.parts import Part, PartOutputs, list_parts, source_checksums
from reprolm.data.filter.protected import protect
from reprolm.data.rows.vocabulary import TEMPLATE, special_names
from reprolm.runtime.executor import Executor

EXAMPLES = "examples.txt"
_REMEDIES = {
    "too_long": "Raise model.length.",
    "no_layout": "docs/fine-tuning.md lists the layouts; {source}.rename names other columns.",
    "unknown_role": "Set {source}.rename.ROLE to user, assistant, system or tool.",
    "unknown_key": "Set {source}.rename.KEY to our name for it, or to null to ignore it.",
    "weighted": "Set {source}.rename.KEY to null to learn all of it.",
    "marked_bad": "Set {source}.rename.KEY to null to learn it all the same.",
    "templated": "Give the turns without the markers.",
    "license": "Set {source}.license, or add to filter.licenses.",
    "template_omits": "Set tokenizer.init_from to a copy with another chat template, or none.",
}


@dataclass(frozen=True)
class _Written:
    part: Part
    folder: Path
    result: dict[str, Any]


def prepare(role: str, settings: ChatData, shares: ChatSplit, work: Path) -> dict[str, Any]:
    """Write `data/chat/ROLE`, and return the metrics. The earlier source wins a duplicate."""
    work, executor, phase = work.absolute(), Executor(settings.executor), phases.PHASES[role]
    pairs = phase.pairs
    sources = files.read_json(paths.list_spec(role))
    parts = list_parts([paths.RAW / role / name for name in sources])
    outputs = PartOutputs(work / "scan")
    outputs.index(parts)

    rules, length = settings.filter, settings.model.length
    folders = protected_sources.folders(rules.protected) if parts else []
    protected = protect(folders, rules.mask, rules.quote_words, executor, work / "protected")
    manifests = {name: files.read_manifest(paths.RAW / role / name) for name in sources}
    screens = {
        name: Screen(pairs, Rename(raw.get("rename", {})), raw.get("license"), rules, protected)
        for name, raw in manifests.items()
    }
    tokenizer = paths.TOKENIZER.absolute()
    scans = {
        part.name: Scan(part, screens[part.source], tokenizer, length, phase.generates)
        for part in parts
    }
    scanned = executor.run(scan, scans, outputs.folder)

    records = [read_records(outputs.folder / part.name) for part in parts]
    ends = list({part.source: part.end for part in parts}.values())
    earlier = split.earlier_prompts(phases.SFT.data) if phase != phases.SFT and parts else None
    joined = np.concatenate([np.empty(0, RECORD), *records])
    verdicts = split.judge(joined, ends, shares.val_share, role, earlier)
    by_part = np.split(verdicts, np.cumsum([len(own) for own in records], dtype=int))
    writes = {
        name: Write(scans[name], outputs, own) for name, own in zip(scans, by_part, strict=False)
    }
    results = executor.run(write, writes, work / "pack")
    written = [
        _Written(part, work / "pack" / part.name, scanned[part.name] | results[part.name])
        for part in parts
    ]

    by_source = {name: [w for w in written if w.part.source == name] for name in sources}
    for name, own in by_source.items():
        _refuse_unmatched(name, screens[name].rename, own)
    _publish(role, by_source, settings, shares)
    figures = {**_tally(written), "sources": {name: _tally(own) for name, own in by_source.items()}}
    if sources and (system := _default_system(tokenizer)):
        say(f"{role}: chats with no system prompt get {system!r}. sft.system sets another.")
        figures["system"] = system
    return figures


def _default_system(tokenizer: Path) -> str | None:
    source = (tokenizer / TEMPLATE).read_text("utf-8")
    return Template(source, special_names(tokenizer), tokenizer).default_system()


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


def _publish(
    role: str, sources: dict[str, list[_Written]], settings: ChatData, shares: ChatSplit
) -> None:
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
    _refuse_lost(role, sources, settings.model.length, shares.max_lost_share)
    for source, written in sources.items():
        _report(source, written, out, settings.filter.mask)
    if sources:
        files.write_text(out / EXAMPLES, shown)
        checksums[EXAMPLES] = files.sha256(out / EXAMPLES)
        say(f"{role}: {out / EXAMPLES} shows what the model will learn")
        if not splits["val"]:
            remedy = "Add records with prompts that no phase trains on"
            remedy = remedy if shares.val_share else f"Raise {role}.val_share"
            warn(f"{role} has no validation data, so there will be no validation loss. {remedy}.")
    tokenizer = files.sha256(paths.TOKENIZER / "tokenizer.json")
    raw = source_checksums([paths.RAW / role / name for name in sources])
    length = settings.model.length * (1 + phases.PHASES[role].pairs)
    files.write_manifest(out, checksums, tokenizer=tokenizer, length=length, splits=splits, raw=raw)


def _refuse_unmatched(source: str, rename: Rename, written: list[_Written]) -> None:
    """Raise `UserError` for a misspelt name, as another column could be learnt in its place."""
    unmatched = rename.keys() - {name for one in written for name in one.result["renamed"]}
    # A dropped record is not read to its end, and the report says why none was kept.
    if unmatched and _tally(written)["kept"]:
        raise UserError(
            f"sources.{source}.rename names {', '.join(sorted(unmatched))}, but no record that was "
            "read has such a column, key, role or type. Correct it, or take it out."
        )


def _refuse_lost(role: str, sources: dict[str, list[_Written]], length: int, most: float) -> None:
    """Raise `UserError` if `length` loses more than the share `most` of a source."""
    faults, enough, longest = [], 0, 0
    for source, written in sources.items():
        if needs := sorted(need for one in written for need in one.result["needs"]):
            lengths, records = np.array(needs).T
            # The share that is lost at each of those lengths.
            lost = (1 - records.cumsum() / records.sum()).round(9)
            longest = max(longest, int(lengths[-1]))
            if (fits := int(lengths[np.argmax(lost <= most)])) > length and most < 1:
                figures, enough = _tally(written), max(enough, fits)
                faults.append(
                    f"{records[lengths > length].sum() / records.sum():.1%} of {source} "
                    f"({figures['reasons'].get('too_long', 0):,} of {figures['read']:,} records "
                    f"dropped, {figures['cut']:,} cut at a turn)"
                )
    if faults:
        enough, longest = (-(-tokens // 64) * 64 for tokens in (enough, longest))
        raise UserError(
            f"model.length={length} loses {' and '.join(faults)}, and {role}.max_lost_share is "
            f"{most:g}. Set model.length={enough}; all records fit in {longest}. "
            f"Or raise {role}.max_lost_share to accept the loss."
        )


def _report(source: str, written: list[_Written], out: Path, mask: Sequence[str]) -> None:
    figures = _tally(written)
    if unused := list(dict.fromkeys(name for one in written for name in one.result["unused"])):
        names = ", ".join(masked_strings(unused, mask))
        say(f"{source}: columns not used: {names}. sources.{source}.rename gives one a use.")
    firsts = {key: case for one in reversed(written) for key, case in one.result["firsts"].items()}
    causes = "".join(
        f"\n  {count:,} {reason}, such as {firsts[reason]}."
        + f" {_REMEDIES.get(reason, '')}".format(source=f"sources.{source}").rstrip()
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
