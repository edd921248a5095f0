"""A study's runs, as ordinary DVC experiments that leave the workspace alone.

An experiment is named for all that decides it. So git's refs are the only record of what is done,
and any study finds the runs of any other.
"""

import io
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from reprolm.config import pipeline
from reprolm.core import files, git, locks, params, paths, stage_code
from reprolm.core.errors import UserError, say
from reprolm.core.phases import PHASES
from reprolm.core.progress import Progress
from reprolm.study import cost, words
from reprolm.study.words import Values
from reprolm.workspace import dvc_lock, staleness

DIVERGED = "diverged"
_NOT_FINITE = re.compile(r"^error: .* is -?(nan|inf) at step \d+", re.MULTILINE)
_TRAINS = re.compile(rf"Running stage '({'|'.join(PHASES)})'")


@dataclass
class Trial:
    """One run: its settings, and then its outcome."""

    label: str
    values: Values
    stage: str = "pretrain"
    shortcut: Callable[[], Values] | None = None
    """Gives settings with the same result for less work, once the trials before it have run."""
    shared_tokens: int = 0
    """What that spares."""
    name: str = field(default="", init=False)
    commit: str | None = field(default=None, init=False)
    fault: str | None = field(default=None, init=False)

    def metrics(self, stage: str | None = None) -> dict[str, Any]:
        return self.read(paths.METRICS / f"{stage or self.stage}.json")

    def read(self, path: Path) -> dict[str, Any]:
        return YAML(typ="safe").load(git.ask("show", f"{self.commit}:./{path}")) or {}


class Lab:
    def __init__(self, jobs: int | None = None, dry: bool = False) -> None:
        if new := git.ask("ls-files", "-o", "--exclude-standard", "--", *git.CODE):
            raise UserError(f"experiments would not see {new.splitlines()[0]}. `git add` it first.")
        self.values = params.read_yaml(paths.PARAMS)
        self.folder = paths.state() / "studies"
        self.failed = False
        """Whether a run has failed, other than by diverging."""
        self._jobs, self._dry, self._code = jobs, dry, _code()
        self._running: dict[subprocess.Popen[bytes], Path] = {}
        self._starting, self._stopped = threading.Lock(), threading.Event()

    def run(self, chains: Sequence[Sequence[Trial]]) -> None:
        """Fill in each trial's outcome. Chains go side by side, and the trials of one in order."""
        trials = [trial for chain in chains for trial in chain]
        for trial in trials:
            trial.name = self._name(trial)
        left = {trial.name: trial for trial in trials if not self._look_up(trial)}
        say(f"study: {len(trials)} runs, of which {len(left)} are left to do.")
        jobs = cost.announce(list(left.values()), self.values, self._jobs) if left else 1
        if self._dry:
            sys.exit(0)
        with (
            Progress("study", len(left), "run") as self._progress,
            ThreadPoolExecutor(jobs) as pool,
        ):
            waiting = {pool.submit(self._run_chain, chain, jobs) for chain in chains}
            try:
                while waiting:
                    done, waiting = wait(waiting, 10, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    logs = list(self._running.values())
                    self._progress.advance(0, "; ".join(map(_progress_in, logs[:4])))
            finally:
                self._stop()
        self.failed = any(trial.fault not in (None, DIVERGED) for trial in trials)
        if not any(trial.fault is None for trial in trials):
            raise UserError(f"no run has finished. {trials[0].label}: {trials[0].fault}")

    def _name(self, trial: Trial) -> str:
        """resolve checks its settings, and gives the checksums of what comes from outside."""
        pipeline.check(trial.values, trial.label)
        with redirect_stderr(io.StringIO()), staleness.resolved_apart(trial.values) as folder:
            read = (path for path in (folder / paths.SPECS).rglob("*") if path.is_file())
            specs = {str(path.relative_to(folder)): files.sha256(path) for path in read}
        return "study-" + files.digest([trial.values, self._code[trial.stage], specs])[:10]

    def _look_up(self, trial: Trial) -> bool:
        """Take the outcome of an earlier try, if that has one which would repeat."""
        with self._starting:  # A start changes the working folder, to resolve.
            return self._outcome(trial)

    def _outcome(self, trial: Trial) -> bool:
        trial.commit = dvc_lock.experiments().get(trial.name)
        log = self._log(trial)
        diverged = (
            not trial.commit
            and log.exists()
            and bool(_NOT_FINITE.search(log.read_text(errors="replace")))
        )
        if trial.commit and trial.stage in (
            "pretrain",
            "sft",
        ):  # It may also have ended worse than guessing.
            guessing = math.log(trial.metrics("tokenizer")["vocab_size"])
            diverged = trial.metrics().get("val_loss", 0) > guessing
        trial.fault = DIVERGED if diverged else None
        return bool(trial.commit or trial.fault)

    def _log(self, trial: Trial) -> Path:
        return self.folder / "logs" / f"{trial.name}.log"

    def _run_chain(self, chain: Sequence[Trial], jobs: int) -> None:
        for trial in chain:
            if self._look_up(trial):
                continue
            self._log(trial).parent.mkdir(parents=True, exist_ok=True)
            # DVC inherits the lock, so an experiment that outlived a killed study is waited for.
            with self._log(trial).open("ab") as log:
                while not (locks.lock_open_file(log, wait=False) or self._stopped.wait(0.5)):
                    pass
                if not self._look_up(trial):
                    log.truncate(0)
                    self._experiment(trial, log, jobs)
            if self._stopped.is_set():
                return
            if not self._look_up(trial):
                errors = re.findall(
                    "(?im)^error: (.*)", self._log(trial).read_text(errors="replace")
                )
                trial.fault = f"failed: {[*errors, 'no message.'][0]} See {self._log(trial)}"
            say(f"study: {trial.label}: {trial.fault or f'done, as {trial.name}'}")
            self._progress.advance()

    def _experiment(self, trial: Trial, log: Any, jobs: int) -> None:
        # DVC stashes the workspace to take its snapshot, and data stages use every core. So one
        # experiment starts at a time, in a session of its own that Ctrl-C does not reach.
        with self._starting:
            if self._stopped.is_set():
                return
            now = params.read_yaml(paths.PARAMS), _code()
            if now != (self.values, self._code) or self._name(trial) != trial.name:
                raise UserError(
                    "the settings, code or data have changed under the study, so further runs "
                    "would not compare. Undo that and run it again; the finished ones are kept."
                )
            values = trial.shortcut() if trial.shortcut else trial.values
            command = [sys.executable, "-m", "dvc", "exp", "run", "--temp", "-n", trial.name]
            command += [f"--set-param=++{word}" for word in words.changes(self.values, values)]
            threads = str(max(1, len(os.sched_getaffinity(0)) // jobs))
            process = subprocess.Popen(
                [*command, trial.stage],
                env={"OMP_NUM_THREADS": threads, **os.environ} if jobs > 1 else None,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            self._running[process] = path = self._log(trial)
            while process.poll() is None:
                text = path.read_text(errors="replace")
                if _TRAINS.search(text) or (self._stopped.is_set() and "Running stage" in text):
                    break
                time.sleep(0.1)
        process.wait()
        del self._running[process]

    def _stop(self) -> None:
        """Trainings save a checkpoint, from which the study's next try goes on."""
        self._stopped.set()
        with self._starting:
            for process in list(self._running):
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGINT)


def _code() -> dict[str, str]:
    """For each stage, a checksum of its entry and code, and of those before it."""
    found, last = {}, ""
    for name, entry in params.read_yaml(paths.PIPELINE)["stages"].items():
        code = stage_code.Code.of(entry.get("do", entry))
        found[name] = last = files.digest([last, entry, code.digest])
    return found


def _progress_in(log: Path) -> str:
    lines = re.findall(r"(?m)^\w+: \d+/\d+, \S+ left", log.read_text(errors="replace"))
    return lines[-1] if lines else "starting"
