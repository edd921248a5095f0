"""`reprolm inspect [SOURCE] [--reason R]`"""

import argparse
import textwrap
from collections.abc import Iterator
from typing import Any

from reprolm.cli.score_tables import aligned
from reprolm.cli.terminal import harmless
from reprolm.core import files, params, paths
from reprolm.core.errors import UserError
from reprolm.data.filter.masks import KINDS, masked_strings
from reprolm.provenance.record.tables import short
from reprolm.provenance.trace import drops, samples

_KEPT, _BAR = "kept", 40
Figures = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="?", metavar="SOURCE", help="default: each source of the corpus")
    add(
        "--reason", metavar="R", help="show only these: kept, a reason, or a rule such as min_words"
    )
    add("--samples", type=int, metavar="N", help="for each reason (default: 2, or 10 of one)")
    add("--chars", type=int, default=300, metavar="N", help="of each text (default: 300)")


def run(arguments: argparse.Namespace) -> None:
    figures = files.read_json(paths.METRICS / "filter.json")
    sources, reason = figures["sources"], arguments.reason
    if arguments.source not in (None, *sources):
        hint = params.suggest(arguments.source, list(sources))
        raise UserError(f"the filter read no source {arguments.source}. {hint}")
    known = [_KEPT, *figures["reasons"], *(r.partition(": ")[2] for r in figures.get("rules", ()))]
    if reason not in (None, *known):
        raise UserError(f"no document went for {reason}. {params.suggest(reason, known)}")
    count = (10 if reason else 2) if arguments.samples is None else max(arguments.samples, 0)
    if quality := figures.get("quality"):
        print(f"The classifier's held-out AUC is {quality['auc']:.3f}.")
    for name in [arguments.source] if arguments.source else sources:
        print(harmless("\n".join(_counts(name, sources[name]))))
        for title, ids in _groups(name, sources[name], reason, count):
            print(f"\n== {name}: {title}" if ids else "", end="")
            for verdict in map(drops.explain, ids):
                print(harmless(_shown(verdict, arguments.chars)))


def _counts(name: str, own: Figures) -> Iterator[str]:
    path = paths.METRICS / f"download@{name}.json"
    fetched = files.read_json(path) if path.exists() else {}
    unread = fetched.get("skipped_by_reason", {}) | fetched.get("bad_by_reason", {})
    lost = {f"not read: {reason}": count for reason, count in unread.items()}
    for reason, count in own["reasons"].items():
        rules = {r: n for r, n in own.get("rules", {}).items() if r.startswith(f"{reason}: ")}
        lost |= rules or {reason: count}
    total = own["read"] + sum(unread.values())
    rows = [(title, n) for title, n in {_KEPT: own["kept"], **lost}.items() if n or title == _KEPT]
    yield f"\n{name}: {total:,} records"
    yield aligned([[f"  {title}", f"{n:,}", f"{n / max(total, 1):.1%}"] for title, n in rows])
    if spoken := own.get("languages"):
        yield "languages, as read: " + ", ".join(
            f"{n} {s:.0%}" for n, s in spoken.items() if s >= 0.005
        )
    if lengths := own.get("lengths"):
        yield "kept documents, by their bytes:"
        for size, count in lengths.items():
            bar = "#" * -(-_BAR * count // max(lengths.values()))
            yield f"  from {short(int(size)):>5} {count:>10,} {bar}"


def _groups(
    name: str, own: Figures, only: str | None, count: int
) -> Iterator[tuple[str, list[str]]]:
    if only in (None, _KEPT):
        yield _KEPT, samples.kept_ids(name, count)
    for reason in (reason for reason, dropped in own["reasons"].items() if dropped):
        if only in (None, reason):
            yield reason, samples.dropped_ids(name, reason, None, count)
        elif f"{reason}: {only}" in own.get("rules", ()):
            yield f"{reason}: {only}", samples.dropped_ids(name, reason, only, count)


def _shown(verdict: drops.Verdict, chars: int) -> str:
    def quoted(text: str) -> str:
        (text,) = masked_strings([text], KINDS)
        return textwrap.indent(text[:chars] + "…" * (len(text) > chars), "  | ", lambda _: True)

    rule = verdict.match if verdict.match and "/" not in verdict.match else None
    facts = [verdict.id, verdict.url, rule, verdict.score is not None and f"{verdict.score:.3g}"]
    lines = ["", "  ".join(str(fact) for fact in facts if fact), quoted(verdict.text)]
    if verdict.match_text:
        lines += [f"  matches {verdict.match}", quoted(verdict.match_text)]
    return "\n".join(lines)
