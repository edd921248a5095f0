"""Scoring one model after another on the same tasks."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from reprolm.core import files, paths
from reprolm.evaluate import humaneval, solutions, speculation
from reprolm.evaluate.examples import Examples
from reprolm.evaluate.models import Model, find_device
from reprolm.evaluate.pinned import model_folder
from reprolm.evaluate.settings import HUMANEVAL, EvalSettings


class Benchmarks:
    """Loads the tasks once, and scores any number of models on them."""

    def __init__(self, settings: EvalSettings, trial: bool, work: Path) -> None:
        """Each finished score is saved in `work`, so that a killed run resumes from there."""
        self._settings = settings = settings.for_trial() if trial else settings
        if settings.target and settings.target_device:
            # Before the draft is on a GPU, which a later and larger lease might not include.
            find_device(settings.target_device)
        self._examples, self._work = Examples(settings, hub="try" if trial else "need"), work
        self._problems = self._examples.problems[: settings.limit]
        self.details = self._examples.describe()
        """What the scores were taken on, and the scores of the tasks inside groups."""

    def score(self, model: Model) -> dict[str, Any]:
        """Return the model's checksum and its scores by task."""
        scores: dict[str, Any] = {}
        inner: dict[str, Any] = {}
        for name in self._examples.tasks:
            found = self._once(model, name, partial(self._task, model, name))
            scores |= found[0]
            inner |= found[1]
        if HUMANEVAL in self._settings.tasks and self._problems:
            scores[HUMANEVAL] = self._once(model, HUMANEVAL, partial(self._code, model))
        if scores:
            facts = {"precision": model.precision, "context": model.context, "subtasks": inner}
            self.details.setdefault("models", {})[model.name] = facts
        return {"weights_sha256": model.sha256, "tasks": scores}

    def draft(self, model: Model, device: str) -> dict[str, float]:
        """Measure speculative decoding with `model` as the draft for `eval.target`, if set."""
        settings = self._settings
        if not (settings.target and self._problems):
            return {}
        folder, device = model_folder(settings.target), settings.target_device or device
        target = Model.load(settings.target, folder, device, settings.target_precision)
        facts = {"weights_sha256": target.sha256, "precision": target.precision}
        self.details["target"] = {"name": target.name, **facts}
        options = (settings.code_temperature, settings.code_tokens, settings.run_code)
        chosen = speculation.Options(settings.draft_tokens, *options)
        return speculation.measure(model, target, self._problems, chosen)

    def _once(self, model: Model, task: str, score: Callable[[], Any]) -> Any:
        # The stage's fingerprint knows neither the Hub's data nor what `auto` came to.
        key = files.digest([model.name, model.precision, task, self.details["tasks"]])
        if not (path := self._work / f"{key}.json").exists():
            files.write_json(path, score())
        return files.read_json(path)

    def _task(self, model: Model, name: str) -> Any:
        from reprolm.evaluate import harness  # Seconds of imports, which most runs do not need.

        loaded, settings = self._examples.tasks[name], self._settings
        return harness.score(model, name, loaded, settings.limit, settings.batch_tokens)

    def _code(self, model: Model) -> dict[str, float]:
        settings, problems = self._settings, self._problems
        asked = solutions.prompts(model, problems, settings.code_tokens, settings.code_temperature)
        texts = solutions.write(model, asked, settings.code_samples, settings.batch_tokens)
        verdicts = humaneval.grade(problems, texts, f"{model.name} on {HUMANEVAL}")
        lines = (
            json.dumps({"problem": number, "verdict": verdict, "solution": text}) + "\n"
            for number, each in enumerate(zip(verdicts, texts, strict=True))
            for verdict, text in zip(*each, strict=True)
        )
        name = model.name.replace("/", "--")
        files.write_text(paths.state() / HUMANEVAL / f"{name}.jsonl", "".join(lines))
        return humaneval.figures(verdicts)
