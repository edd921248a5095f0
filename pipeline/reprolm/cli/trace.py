"""`reprolm trace --text PASSAGE | --step N | --id ID`"""

import argparse
import json
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

from reprolm.cli.terminal import harmless
from reprolm.core import paths, phases
from reprolm.core.errors import UserError
from reprolm.provenance.trace import chats, documents, drops
from reprolm.provenance.trace.findings import STATUSES, Findings, Holder, Piece
from reprolm.provenance.trace.history import (
    History,
    first_phase,
    history,
    logged,
    outdated,
    run_at,
)
from reprolm.provenance.trace.passage import Passage

_MEANINGS = {
    "train": "kept for training",
    "val": "held out for validation",
    "masked": "kept with the passage masked",
    "unjudged": "not filtered yet",
    "dropped": "dropped",
}
_STEP_RANGES, _SHOWN_CHARS = 12, 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("--text", metavar="PASSAGE", help="find who holds it, and when; - reads standard input")
    what("--step", type=int, metavar="N", help="list the documents of a step, counted from 1")
    what("--id", help="show a document of the corpus, why it was dropped, and what it matched")
    add = parser.add_argument
    add(
        "--phase",
        choices=phases.PHASES,
        help="default: all for --text, the first that trained for --step",
    )
    add(
        "--run",
        type=lambda text: Path(text).absolute(),
        metavar="FOLDER",
        help="a run of `reprolm checkpoints` (default: the model's, or else the unfinished one)",
    )
    add(
        "--limit",
        type=int,
        default=20,
        metavar="N",
        help="with --text, the most to show for each phase; 0 for all (default: 20)",
    )
    add("--json", action="store_true", help="print JSON, with every step and whole texts")


def run(arguments: argparse.Namespace) -> None:
    if arguments.limit < 0:
        raise UserError("--limit must be 0 or more.")
    if arguments.id is not None:
        if arguments.phase or arguments.run:
            raise UserError("--id shows the filter's verdict, so it takes no --phase or --run.")
        report, lines = _document(drops.explain(arguments.id))
    elif arguments.text is None:
        (trained,) = _histories(arguments.phase, arguments.run, [first_phase()])
        report, lines = _step(trained, arguments.step)
    else:
        histories = _histories(arguments.phase, arguments.run, list(phases.PHASES))
        piped = arguments.text == "-"
        text = os.fsdecode(sys.stdin.buffer.read()) if piped else arguments.text
        report, lines = _text(Passage(text), histories, arguments.limit or None)
    shown = json.dumps(report) if arguments.json else harmless("\n".join(lines))
    try:
        sys.stdout.buffer.write(f"{shown}\n".encode(sys.stdout.encoding, "replace"))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _histories(phase: str | None, folder: Path | None, usual: Sequence[str]) -> list[History]:
    if folder is None:
        return [history(each) for each in ([phase] if phase else usual)]
    own, chosen = run_at(folder)
    if phase not in (None, own):
        raise UserError(f"{folder} is a run of {own}, not of {phase}. Leave out --phase.")
    return [history(own, chosen)]


def _text(
    passage: Passage, histories: list[History], limit: int | None
) -> tuple[dict[str, Any], list[str]]:
    if not paths.RAW.is_dir() and not paths.CLEAN.is_dir():
        raise UserError("there is no data to search yet. Run `dvc repro` or `dvc pull`.")
    found, lines = Findings(), []
    for each in histories:
        own = (chats if phases.PHASES[each.phase].chat else documents).find(passage, each, limit)
        found += Findings(own.holders, own.counts, [*own.gaps, *each.gaps])
        lines.append(each.title)
        for holder in own.holders:
            lines += _holder_lines(holder, each)
        if hidden := own.counts.total() - len(own.holders):
            lines.append(f"\n  and {hidden:,} more, which --limit 0 shows")
        lines += [""] * bool(own.holders)
    models = [phase.model for phase in phases.PHASES.values()]
    found.gaps += [
        f"{model} was made from an earlier {older[0]}, whose data is not traced here."
        for model in (*models[1:], paths.EXPORT)
        if model.exists() and not (model / paths.SKIPPED).exists()
        if (older := [path for path in outdated(model.name) if path in models])
    ]
    lines += [*(f"Note: {gap}" for gap in found.gaps), _verdict(found, histories)]
    report = {
        "runs": {each.phase: _described(each) for each in histories},
        "counts": {status: found.counts[status] for status in STATUSES},
        "holders": [asdict(holder) for holder in found.holders],
        "gaps": found.gaps,
    }
    return report, lines


def _holder_lines(holder: Holder, trained: History) -> Iterator[str]:
    line = f", line {holder.line_in_document:,} of its text" if holder.line_in_document else ""
    yield f"\n  {_one_line(holder.id)}{line}" + f"  ({holder.checksum})" * bool(holder.checksum)
    yield from [f"    {_one_line(holder.url)}"] if holder.url else []
    yield f"    {holder.excerpt}"
    fate = _MEANINGS[holder.status]
    if holder.reason:
        other = holder.match not in (None, holder.id)
        fate += f": {holder.reason}" + f" ({_one_line(holder.match or '')})" * other
    yield f"    {fate}" + ", but cut at a turn, perhaps before the passage" * holder.cut
    if holder.steps is not None:
        kind = "record" if holder.document_steps is None else "passage"
        yield f"    the {kind}: {_when(holder.steps, trained)}"
    if holder.document_steps is not None and holder.document_steps != holder.steps:
        yield f"    any of the document: {_when(holder.document_steps, trained)}"


def _when(steps: list[int], trained: History) -> str:
    done = trained.done
    seen, ahead = [s for s in steps if s <= done], [s for s in steps if s > done]
    parts = [f"seen at {_ranges(seen)}"] if seen else []
    parts += [f"planned for {_ranges(ahead)}"] if ahead else []
    return "; ".join(parts) or ("in no step that can be traced" if trained.gaps else "never drawn")


def _ranges(steps: list[int]) -> str:
    runs = [[s for _, s in run] for _, run in groupby(enumerate(steps), lambda p: p[1] - p[0])]
    words = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_STEP_RANGES]]
    rest = sum(map(len, runs[_STEP_RANGES:]))
    return f"step{'s' * (len(steps) > 1)} {', '.join(words)}" + f" and {rest:,} more" * bool(rest)


def _verdict(found: Findings, histories: list[History]) -> str:
    limited = bool(found.gaps) or len(histories) < len(phases.PHASES)
    where = "the data that was searched" if limited else "any training data"
    counts = ", ".join(f"{found.counts[s]:,} {_MEANINGS[s]}" for s in STATUSES if found.counts[s])
    if not counts:
        return f"Not found in {where}."
    absent = not (limited or found.counts["train"] or found.counts["unjudged"])
    return f"Found: {counts}." + " It is in no training data." * absent


def _document(verdict: drops.Verdict) -> tuple[dict[str, Any], list[str]]:
    def quoted(text: str) -> str:
        return textwrap.indent(text[:_SHOWN_CHARS] + "…" * (len(text) > _SHOWN_CHARS), "    ")

    fate = f"dropped: {verdict.reason}" if verdict.reason else "kept"
    fate += f" ({verdict.match})" if verdict.match and "/" not in verdict.match else ""
    fate += "" if verdict.score is None else f", score {verdict.score:.3g}"
    lines = [f"{_one_line(verdict.id)}  ({verdict.checksum})  {fate}", quoted(verdict.text)]
    lines[1:1] = [_one_line(verdict.url)] if verdict.url else []
    if verdict.match and verdict.match_text:
        lines += [f"It matches {_one_line(verdict.match)}", quoted(verdict.match_text)]
    return asdict(verdict), lines


def _step(trained: History, step: int) -> tuple[dict[str, Any], list[str]]:
    pieces = (chats if phases.PHASES[trained.phase].chat else documents).of_step(trained, step)
    entry = logged(trained.run).get(step, {}) if trained.run else {}
    figures: dict[str, float] = {k: entry[k] for k in ("loss", "grad_norm", "lr") if k in entry}
    facts = [f"{pieces[-1].sequence:,} sequences", *(f"{k} {v:.4g}" for k, v in figures.items())]
    ahead = ", past the last that was logged" * (step > trained.done)
    lines = [trained.title, f"Step {step:,}{ahead}: {', '.join(facts)}", ""]
    lines += [line for piece in pieces for line in _piece_lines(piece)]
    sources = Counter(source for source, _, _ in trained.rows_of(step))
    lines.append("\nSequences: " + ", ".join(f"{n:,} of {s}" for s, n in sources.most_common()))
    listed = [asdict(piece) for piece in pieces]
    return {"run": _described(trained), "step": step, **figures, "pieces": listed}, lines


def _piece_lines(piece: Piece) -> Iterator[str]:
    size = f", {piece.tokens:,} token{'s' * (piece.tokens > 1)}" if piece.tokens else ""
    yield f"{piece.sequence:>4}  {_one_line(piece.id)}{size}"
    if text := _one_line(piece.text):
        yield textwrap.indent(text[:92] + "…" * (len(text) > 92), " " * 6)


def _one_line(text: str) -> str:
    """Remove line breaks, with which a file's name could pass for a line of the answer."""
    return " ".join(text.splitlines()).strip()


def _described(trained: History) -> dict[str, Any]:
    return {"folder": trained.run and str(trained.run.folder), "done": trained.done}
