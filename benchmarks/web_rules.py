"""The `web` rules beside datatrove's four rule filters, on one core."""

import re
import statistics
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.corpus import read_rows
from reprolm.data.filter import limits, measures, rule_sets

_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|$)")


def run(data: Path) -> dict[str, float]:
    texts = [row["text"] for row in read_rows(data / "web/labelled.jsonl.zst")]
    texts += [row["article"] for row in read_rows(data / "web/pages.jsonl.zst")]
    texts += [row["text"] for row in read_rows(data / "corpus/c4_demo.jsonl")]
    array, peer = pa.array(texts), _peer()
    ours, our_seconds = _timed(lambda: rule_sets.by_web(array, limits.LIMITS))
    theirs, their_seconds = _timed(lambda: [peer(text) for text in texts])

    by_limits = rule_sets.broken(measures.measured(array), limits.WEB, limits.LIMITS)
    code, differences = measures.is_code(array, surely=True), Counter[str]()
    for row, reason in enumerate(theirs):
        if (row in ours) == bool(reason):
            continue
        if row in by_limits and row not in ours:
            differences[f"we leave {'code' if code[row] else 'another language'} unjudged"] += 1
        else:
            differences[f"document {row}: we say {ours.get(row)}, datatrove {reason}"] += 1
    agreement = 1 - differences.total() / len(texts)
    print(
        f"rules, {len(texts):,} documents: we drop {len(ours)} at "
        f"{array.nbytes / our_seconds / 1e6:.1f} MB/s, and datatrove {sum(map(bool, theirs))} at "
        f"{array.nbytes / their_seconds / 1e6:.2f} MB/s. {agreement:.2%} agree."
    )
    for cause, count in differences.items():
        print(f"  {count} x {cause}")
    return {"rules_agreement": agreement, "rules_vs_datatrove": their_seconds / our_seconds}


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the median CPU time of three runs after a first."""
    result, seconds = work(), []
    for _ in range(3):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    return result, statistics.median(seconds)


def _peer() -> Callable[[str], str | None]:
    """Gives the first reason to drop a text. It is FineWeb's set-up, with the fastest splitters."""
    from datatrove.data import Document
    from datatrove.pipeline import filters
    from datatrove.utils.word_tokenizers import WordTokenizer

    class Plain(WordTokenizer):
        word_tokenize = staticmethod(str.split)
        sent_tokenize = staticmethod(_SENTENCE.findall)

        def span_tokenize(self, text: str) -> list[tuple[int, int]]:
            return [found.span() for found in _SENTENCE.finditer(text)]

    steps = [
        filters.GopherRepetitionFilter(language=Plain()),
        filters.GopherQualityFilter(language=Plain()),
        filters.C4QualityFilter(filter_no_terminal_punct=False, language=Plain()),
        filters.FineWebQualityFilter(language=Plain()),
    ]

    def judge(text: str) -> str | None:
        # C4's filter also deletes lines, which we never do, so each step gets the text anew.
        verdicts = (step.filter(Document(text, "")) for step in steps)
        return next((verdict[1] for verdict in verdicts if verdict is not True), None)

    return judge
