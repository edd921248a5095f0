"""All the examples that the settings ask for, loaded once for every model."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from reprolm.core import files, paths
from reprolm.core.errors import warn
from reprolm.data.sources import task_names
from reprolm.data.sources.field_break import FIELD_BREAK
from reprolm.evaluate import humaneval
from reprolm.evaluate.humaneval import Problem
from reprolm.evaluate.settings import HUMANEVAL, EvalSettings
from reprolm.evaluate.task_data import Unavailable
from reprolm.sandbox import programs


class Examples:
    """The loaded lm-eval tasks and HumanEval problems."""

    def __init__(self, settings: EvalSettings, hub: Literal["need", "try", "skip"]) -> None:
        """`hub` says whether tasks with no local data must load, may fail, or are skipped."""
        self._settings, self._hub = settings, hub
        self.tasks: dict[str, dict[str, Any]] = {}
        self.problems: list[Problem] = []
        self.reads: list[Path] = []
        """What the user's task definitions name."""
        self.local: set[str] = set()
        """The listed tasks of which the user gave any data or definition."""
        self.stand_ins: dict[str, Path] = {}
        """The file or folder that takes the place of each task's data."""
        self._own: set[str] = set()
        # A suite's names are known to be good, so a trial need not wait for lm-eval's index.
        known = {HUMANEVAL, *(task_names.SUITES if hub == "skip" else ())}
        if {*settings.tasks, *settings.task_data} - known or settings.task_folder:
            self._load_tasks()
        if HUMANEVAL in settings.tasks or settings.target:
            self._load_problems()

    def _load_tasks(self) -> None:
        from reprolm.evaluate.tasks import Tasks

        tasks = Tasks(self._settings)
        self.reads, self.stand_ins, self._own = tasks.reads, tasks.stand_ins, tasks.own
        self.local = set(filter(tasks.is_local, tasks.names))
        for name in tasks.names:
            if self._hub != "skip" or name in self.local:
                with self._trying():
                    self.tasks[name] = tasks.load(name)

    def _load_problems(self) -> None:
        if run_code := self._settings.run_code:
            programs.check()
        given = self._settings.task_data.get(HUMANEVAL)
        if self._hub != "skip" or given:
            with self._trying():
                path = paths.local(given) if given else None
                self.problems = humaneval.load(path, humaneval.KEY, tested=run_code)

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            if self._hub == "need":
                raise
            warn(f"{error} The trial goes on without it, and a full run would stop.")

    def describe(self) -> dict[str, Any]:
        """Return each task's version, shots, number of examples and a checksum of those."""
        found: dict[str, Any] = {}
        for name, task in self._leaves().items():
            facts = {"version": str(task.VERSION), "shots": task.config.num_fewshot}
            found[name] = facts | self._facts(name, task.eval_docs)
        if self.problems:
            found[HUMANEVAL] = self._facts(HUMANEVAL, self.problems)
        return {"lm_eval": metadata.version("lm_eval"), "tasks": found} if found else {}

    def texts(self) -> dict[str, list[str]]:
        """Return each example that is scored as the filter would protect it: every text field."""
        tasks = {name: task.eval_docs for name, task in self._leaves().items()}
        if HUMANEVAL in self._settings.tasks and self.problems:
            tasks[HUMANEVAL] = [[problem.prompt, problem.solution] for problem in self.problems]
        return {
            name: [FIELD_BREAK.join(_strings(doc)) for doc in islice(docs, self._settings.limit)]
            for name, docs in tasks.items()
        }

    def _leaves(self) -> dict[str, Any]:
        return {name: task for each in self.tasks.values() for name, task in each["tasks"].items()}

    def _facts(self, name: str, examples: Any) -> dict[str, Any]:
        scored = min(len(examples), self._settings.limit or len(examples))
        checksum = files.digest([repr(example) for example in examples])
        given = name in self.stand_ins or name in self._settings.task_data
        # Under a name of lm-eval's, the user's own task would pass for the published one.
        stand_in = given or (name in self._own and name in task_names.names())
        facts = {"scored": scored, "examples": len(examples), "sha256": checksum}
        return facts | ({"stand_in": True} if stand_in else {})


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
