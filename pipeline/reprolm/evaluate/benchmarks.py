"""Scoring one model after another on the same tasks."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from reprolm.core import files, paths
from reprolm.core.errors import say, warn
from reprolm.evaluate import caveats, humaneval, solutions, speculation
from reprolm.evaluate.caveats import Result
from reprolm.evaluate.examples import Examples
from reprolm.evaluate.models import Model, find_device
from reprolm.evaluate.overlap import TrainingText
from reprolm.evaluate.pinned import model_folder
from reprolm.evaluate.settings import HUMANEVAL, EvalSettings


class Benchmarks:
    """Loads the tasks once, and scores any number of models on them."""

    def __init__(
        self, settings: EvalSettings, trial: bool, work: Path, seen: TrainingText | None = None
    ) -> None:
        """Each finished score is saved in `work`, so that a killed run resumes from there."""
        self._settings = settings = settings.for_trial() if trial else settings
        if settings.target and settings.target_device:
            # Before the draft is on a GPU, which a later and larger lease might not include.
            find_device(settings.target_device)
        self._examples, self._work = Examples(settings, hub="try" if trial else "need"), work
        self._problems = self._examples.problems[: settings.limit]
        self.details = self._examples.describe()
        """What the scores were taken on, and the scores of the tasks inside groups."""
        self.outputs: dict[str, dict[str, list[dict[str, Any]]]] | None = None
        """Set it to {} to collect each model's examples, by the name of their score."""
        self._overlapping: dict[str, set[int]] = {}
        for task, by_phase in (seen.quoting(self._examples.texts(), work) if seen else {}).items():
            self._overlapping[task] = numbers = set().union(*by_phase.values())
            counts = {phase: len(each) for phase, each in by_phase.items()}
            self.details["tasks"][task] |= {"overlapping": len(numbers), "overlap_by_phase": counts}

    def score(self, model: Model) -> dict[str, Any]:
        """Return the model's checksum, its scores by task, and their caveats."""
        scorers = {name: partial(self._task, model, name) for name in self._examples.tasks}
        if HUMANEVAL in self._settings.tasks and self._problems:
            scorers[HUMANEVAL] = partial(self._code, model)
        found: dict[str, Any] = {"tasks": {}, "caveats": {}}
        inner: dict[str, Any] = {}
        for name, scorer in scorers.items():
            result = self._once(model, name, scorer)
            found["tasks"] |= result["scores"]
            inner |= result["inner"]
            for task, members in result["members"].items():
                if self.outputs is not None:
                    examples = [each for member in members for each in result["examples"][member]]
                    self.outputs.setdefault(model.name, {})[task] = examples
                cut = sum(result["cut"].get(member, 0) for member in members)
                own = caveats.of_task([self.details["tasks"][member] for member in members], cut)
                if own:
                    found["caveats"][task] = own
                    warn(f"{model.name} on {task}: {caveats.in_words(own)}")
                if "overlapping" in own and (clean := result["clean"][task]):
                    found.setdefault("clean_tasks", {})[task] = clean
                    say(f"{model.name} on {task}: {_side_by_side(result['scores'][task], clean)}")
        if found["tasks"]:
            facts = {"precision": model.precision, "context": model.context, "subtasks": inner}
            self.details.setdefault("models", {})[model.name] = facts
        return {"weights_sha256": model.sha256, **found}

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

    def _once(self, model: Model, task: str, score: Callable[[], Result]) -> Result:
        # The stage's fingerprint knows neither the Hub's data nor what `auto` came to.
        key = files.digest([model.name, model.precision, task, self.details["tasks"]])
        if not (path := self._work / f"{key}.json").exists():
            files.write_json(path, score())
        return files.read_json(path)

    def _task(self, model: Model, name: str) -> Result:
        from reprolm.evaluate import harness  # Seconds of imports, which most runs do not need.

        loaded, settings = self._examples.tasks[name], self._settings
        sizes = (settings.limit, settings.batch_tokens)
        return harness.score(
            model, name, loaded, *sizes, self._overlapping, self.outputs is not None
        )

    def _code(self, model: Model) -> Result:
        settings, problems = self._settings, self._problems
        asked = solutions.prompts(model, problems, settings.code_tokens)
        sizes = settings.code_samples, settings.code_temperature, settings.batch_tokens
        texts = solutions.write(model, asked, *sizes)
        verdicts = humaneval.grade(problems, texts, f"{model.name} on {HUMANEVAL}")
        lines = (
            json.dumps({"problem": number, "verdict": verdict, "solution": text}) + "\n"
            for number, each in enumerate(zip(verdicts, texts, strict=True))
            for verdict, text in zip(*each, strict=True)
        )
        name = model.name.replace("/", "--")
        files.write_text(paths.state() / HUMANEVAL / f"{name}.jsonl", "".join(lines))
        examples = [
            {
                "example": number,
                "output": own,
                "scores": {"pass@1": humaneval.figures([each])["pass@1"]},
            }
            for number, (each, own) in enumerate(zip(verdicts, texts, strict=True))
        ]
        seen = self._overlapping.get(HUMANEVAL, ())
        clean = [each for number, each in enumerate(verdicts) if number not in seen]
        return Result(
            scores={HUMANEVAL: humaneval.figures(verdicts)},
            inner={},
            clean={HUMANEVAL: humaneval.figures(clean) if clean else {}},
            members={HUMANEVAL: [HUMANEVAL]},
            cut={HUMANEVAL: sum(prompt.cut for prompt in asked)},
            examples={HUMANEVAL: examples},
        )


def _side_by_side(full: dict[str, float], clean: dict[str, float]) -> str:
    shared = (key for key in clean if key in full and not key.endswith("_stderr"))
    return "; ".join(f"{k} {full[k]:.4f}, and {clean[k]:.4f} on the clean examples" for k in shared)
