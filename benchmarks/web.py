"""From a crawl to a corpus: extraction, rules, the classifier, reuse, and what a model gains."""

import json
import statistics
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import adding_data, web_rules
from benchmarks.corpus import read_rows
from benchmarks.workspace import repro, workspace
from reprolm.core import files, phases
from reprolm.data.filter import quality
from reprolm.data.filter.parts import Part
from reprolm.data.sources import pages

SEEDS = (0, 1, 2)
PAGES, LABELLED = "web/pages.jsonl.zst", "web/labelled.jsonl.zst"
_SMALL_MODEL = [
    *("default", "model=tiny", "model.width=64", "model.ffn=192", "model.tied=false"),
    *("tokenizer.vocab_size=1024", "pretrain.steps=100", "pretrain.compile=none", "sft.sources=[]"),
]


def extraction(data: Path) -> dict[str, float]:
    from datatrove.pipeline.extractors import Trafilatura

    rows, scores = read_rows(data / PAGES), {}
    sides = {
        "exact": lambda markup: pages.article(markup, "exact"),
        "fast": lambda markup: pages.article(markup, "fast"),
        "datatrove": Trafilatura().extract,
    }
    for name, extract in sides.items():
        extract("<html><body><p>Its imports are not timed.</p></body></html>")
        started = time.process_time()
        texts = [extract(row["html"]) or "" for row in rows]
        speed = len(rows) / (time.process_time() - started)
        scores[f"f1_{name}"] = score = _f1([row["article"] for row in rows], texts)
        print(f"extraction, {name}: F1 {score:.3f}, {speed:.0f} pages a CPU second")
    return scores


def _f1(truths: list[str], texts: list[str]) -> float:
    """As the benchmark's authors have it: precision and recall of 4-word shingles, by page."""

    def shingles(text: str) -> Counter[tuple[str, ...]]:
        words = "".join(c if c.isalnum() or c == "_" else " " for c in text).split()
        return Counter(tuple(words[at : at + 4]) for at in range(max(len(words) - 3, bool(words))))

    pairs = list(zip(map(shingles, truths), map(shingles, texts), strict=True))
    precision = statistics.mean((true & own).total() / own.total() for true, own in pairs if own)
    recall = statistics.mean((true & own).total() / true.total() for true, own in pairs if true)
    return 2 * precision * recall / (precision + recall)


def classifier(data: Path) -> dict[str, float]:
    rows, sides = read_rows(data / LABELLED), []
    with TemporaryDirectory() as folder:
        for label in (1, 0):
            texts = [row["text"] for row in rows if row["label"] == label]
            pq.write_table(pa.table({"text": texts}), path := Path(folder, f"{label}.parquet"))
            sides.append([Part("0", str(label), path, 0, len(texts))])
        found = quality.train(quality.Training(sides[0], sides[1], ()), Path(folder))
    print(f"classifier: {found}")
    return {"auc": found["auc"]}


def end_to_end(data: Path) -> dict[str, float]:
    """The same small model and steps on the same pages, scored on other pages that raters liked."""
    from reprolm.evaluate.models import Model
    from reprolm.study.held_out_text import bits

    clean = [row["text"] for row in read_rows(data / LABELLED) if row["label"]]
    size, means = sum(len(text.encode()) for text in clean), {}
    with TemporaryDirectory() as scratch:
        for number, row in enumerate(read_rows(data / PAGES)):
            files.write_text(Path(scratch, f"{number}.html"), row["html"])
        for side, kind in (("extracted", "null"), ("raw", "text")):
            source = [f"sources.pages.path={scratch}", f"sources.pages.format={kind}"]
            with workspace([*_SMALL_MODEL, *source, "corpus=[pages]"], ["tokenize"]):
                own = []
                for seed in SEEDS:
                    repro([f"seed={seed}"], ["pretrain"])
                    model = Model.load(side, phases.PRETRAIN.model.absolute(), "cpu", "fp32")
                    own.append(float(bits(model, clean).sum()) / size)
            means[f"bits_per_byte_{side}"] = statistics.mean(own)
            print(f"end to end, {side}: {', '.join(f'{each:.3f}' for each in own)} bits per byte")
    return means


PARTS = {
    "extraction": extraction,
    "rules": web_rules.run,
    "classifier": classifier,
    "adding": adding_data.run,
    "end-to-end": end_to_end,
}


def run(data: Path, parts: list[str] | None = None) -> dict[str, float]:
    found = (PARTS[name](data) for name in parts or PARTS)
    return {key: round(value, 4) for figures in found for key, value in figures.items()}


if __name__ == "__main__":
    print(json.dumps(run(Path(sys.argv[1]).absolute(), sys.argv[2:])))
