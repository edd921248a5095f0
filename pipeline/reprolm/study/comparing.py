"""Scoring several models on the same held-out text, chats and tasks, an example at a time."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reprolm.config.pipeline import Params
from reprolm.core import files, params, paths, phases
from reprolm.core.errors import UserError, say
from reprolm.core.stage_code import Code
from reprolm.data.rows.chat_rows import open_chats
from reprolm.data.rows.layout import TARGETS, spread
from reprolm.evaluate.benchmarks import Benchmarks
from reprolm.evaluate.heldout import summed_nats
from reprolm.evaluate.models import Model
from reprolm.evaluate.overlap import TrainingText
from reprolm.evaluate.settings import UNIGRAM
from reprolm.export.stored_model import open_tokenizer
from reprolm.runtime.executor import Executor
from reprolm.study import held_out_text
from reprolm.study.candidates import Candidate
from reprolm.study.paired import Measure

BITS, CHAT = "bits per byte", "chat loss"


@dataclass
class Scores:
    """One model's figures, and the examples behind them."""

    values: dict[str, float] = field(default_factory=dict)
    measures: dict[str, Measure] = field(default_factory=dict)
    """For those of the figures that are a mean over examples."""
    examples: list[dict[str, Any]] = field(default_factory=list)

    def add(self, name: str, sums: Any, sizes: Any) -> None:
        self.measures[name] = Measure(np.array(sums, float), np.array(sizes, float))
        self.values[name] = self.measures[name].value

    def add_text(self, documents: list[held_out_text.Document], bits: np.ndarray) -> None:
        sizes = [len(document.text.encode()) for document in documents]
        self.add(BITS, bits, sizes)
        for document, own, size in zip(documents, bits, sizes, strict=True):
            self.examples.append(
                {"task": "text", "example": document.id, "bits": own, "bytes": size}
            )


def compare(
    candidates: list[Candidate], settings: Params, length: int | None, work: Path
) -> dict[str, Scores]:
    """By name, in the order given, and then a unigram model's if there is text."""
    documents = held_out_text.documents(settings.eval.val_tokens)
    texts, chats = [document.text for document in documents], list(_chats(settings))
    if not (texts or chats or settings.eval.tasks):
        raise UserError("there is no held-out data to score on. Run `dvc repro`, or give --tasks.")
    benchmarks = Benchmarks(settings.eval, False, work, _training_text(settings))
    benchmarks.outputs = outputs = dict[str, Any]()
    found = {}
    for candidate in candidates:
        say(f"eval: {candidate.name}")
        folder, device = candidate.fetch(work / "model"), settings.hardware.device
        model = Model.load(candidate.name, folder, device, settings.eval.precision)
        found[model.name] = scores = Scores()
        if texts:
            scores.add_text(documents, held_out_text.bits(model, texts, length))
        if chats and model.tokenizer.get_vocab() == open_tokenizer(paths.TOKENIZER).get_vocab():
            _add_chats(scores, model, chats)
        for task, figures in benchmarks.score(model)["tasks"].items():
            _add_task(scores, task, figures, outputs[model.name][task])
        del model
        files.remove(work / "model")
    if texts and (paths.TOKENS / files.MANIFEST).exists():
        found[UNIGRAM] = Scores()
        found[UNIGRAM].add_text(documents, held_out_text.unigram_bits(texts))
    return found


def save_examples(found: dict[str, Scores], out: Path) -> None:
    for number, (name, scores) in enumerate(found.items(), 1):
        lines = (json.dumps(each, ensure_ascii=False) + "\n" for each in scores.examples)
        files.write_text(
            out / f"{number}-{re.sub(r'[^A-Za-z0-9.]+', '-', name)[-80:]}.jsonl", "".join(lines)
        )


def _chats(settings: Params) -> Iterator[np.ndarray]:
    prepared = (phases.SFT.data / files.MANIFEST).exists()
    for rows in open_chats(phases.SFT.name, "val").values() if prepared else ():
        yield from map(rows.row, spread(rows, settings.eval.val_tokens))


def _training_text(settings: Params) -> TrainingText | None:
    """For the tasks' overlap with this workspace's data, once that is all prepared."""
    if all((phase.data / files.MANIFEST).exists() for phase in phases.PHASES.values()):
        code = Code.of(params.read_yaml(paths.PIPELINE)["stages"]["eval"])
        return TrainingText(Executor(settings.executor), code.digest)
    return None


@torch.inference_mode()
def _add_chats(scores: Scores, model: Model, rows: list[np.ndarray]) -> None:
    nats = [
        summed_nats(model.network, torch.from_numpy(r[None]).to(model.network.device)) for r in rows
    ]
    sizes = [int((row[TARGETS] >= 0).sum()) for row in rows]
    scores.add(CHAT, nats, sizes)
    for number, (own, size) in enumerate(zip(nats, sizes, strict=True)):
        scores.examples.append({"task": "chats", "example": number, "nats": own, "tokens": size})


def _add_task(
    scores: Scores, task: str, figures: dict[str, float], examples: list[dict[str, Any]]
) -> None:
    scores.examples += [{"task": task, **each} for each in examples]
    for metric, value in figures.items():
        if metric.endswith("_stderr"):
            continue
        scores.values[f"{task} {metric}"] = value
        own = [each["scores"][metric] for each in examples if metric in each["scores"]]
        if own and math.isclose(sum(own) / len(own), value):  # A perplexity is no such mean.
            scores.add(f"{task} {metric}", own, [1] * len(own))
