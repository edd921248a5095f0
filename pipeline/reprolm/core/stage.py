"""What a stage script runs in: its entry in `dvc.yaml`, its settings, its metrics, its tracking."""

import os
import shlex
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, reduce
from itertools import dropwhile
from operator import getitem
from pathlib import Path
from typing import Any

from reprolm.core import files, params, paths, stage_record, workdir
from reprolm.core.errors import Stopped, UserError, plain_errors
from reprolm.core.journal import Journal, identify
from reprolm.core.processes import follow_parent
from reprolm.core.quiet import silence_dependencies

# A stage this long has given the courier time to start, so waiting for delivery costs little.
_LONG_SECONDS = 5.0


class Stage:
    def __init__(self, argv: list[str]) -> None:
        self.arguments, self.began = argv[1:], time.time()
        self.name, self._entry = _find_entry(argv)
        self.journal = Journal.open(uuid.uuid4().hex)
        self.announced = False
        self._values = params.read_yaml(paths.PARAMS)
        self._figures: dict[str, Any] = {}

    def settings(self, kind: type[params.S]) -> params.S:
        """The params that `kind` has fields for. Each must be declared, or DVC would miss edits."""
        declared = self._entry.get("params", []) + self._entry.get("meta", {}).get("untracked", [])
        for key in params.keys(kind):
            if not any(f"{key}.".startswith(f"{name}.") for name in declared):
                raise UserError(
                    f"{self.name} reads {key}, which {paths.PIPELINE} does not declare for it. "
                    "Add it to the stage's params."
                )
        return params.validate(kind, params.select(kind, self._values), paths.PARAMS)

    @cached_property
    def params(self) -> dict[str, Any]:
        """The declared params, as `dvc.lock` will have them."""
        flat = dict(flatten(self._values))
        prefixes = tuple(f"{name}." for name in self._entry.get("params", []))
        return {key: value for key, value in flat.items() if f"{key}.".startswith(prefixes)}

    @cached_property
    def inputs(self) -> dict[str, str | None]:
        """A checksum of each declared file or folder that is not code."""
        return _digests(self._entry, code=False)

    @cached_property
    def code(self) -> str:
        return code_digest(self._entry)

    @property
    def all_params(self) -> dict[str, Any]:
        """To write down, never to act on: DVC does not watch the undeclared ones."""
        return self._values

    @contextmanager
    def workdir(self) -> Iterator[Path]:
        """A folder that survives a kill while inputs, params and code stay. Success deletes it."""
        with workdir.locked(self.name, files.digest([self.inputs, self.params, self.code])) as work:
            self.journal.open_diary(work)
            yield work
            self.journal.close_diary()
            files.remove(work)

    def record(self, figures: dict[str, Any]) -> None:
        """Write the stage's metrics file, and send its numbers to MLflow."""
        files.write_json(paths.METRICS / f"{self.name}.json", figures)
        self._figures = figures
        numbers = {key: value for key, value in flatten(figures) if isinstance(value, int | float)}
        self.journal.write("results", values=numbers)

    def announce(self, key: str | None = None) -> None:
        """Start this stage's MLflow run, or go on with the one that was started under `key`."""
        self.announced = True
        self.journal.write(
            "start",
            key=key,
            stage=self.name,
            params=self.params,
            all_params=dict(flatten(self._values)),
            inputs={**self.inputs, "code": self.code},
            began=self.began,
            machine=stage_record.machine(),
            **_git_state(),
            **identify(),
        )

    def account(self) -> dict[str, Any]:
        """The stage's record, as of a successful end at this moment if it has not ended."""
        events, run = self.journal.close_diary(), self.journal.run
        if not any(event["kind"] == "end" and event["run"] == run for event in events):
            end = {"kind": "end", "run": run, "time": time.time(), "status": "FINISHED"}
            events = [*events, end]
        return {
            **stage_record.history(events),
            "settings": {key: look_up(self._values, key) for key in self._entry.get("params", [])},
            "inputs": self.inputs,
            "figures": self._figures,
        }


def run(main: Callable[[Stage], None], resumable: bool = False, recorded: bool = True) -> None:
    """Run a stage script's `main` as one tracked run. A resumable one announces itself.

    A stage that reads the records, or follows one that does, must leave none among them.
    """
    silence_dependencies()
    if "DVC_STAGE" in os.environ:
        # DVC passes no signal on, and a stage that outlived it would race the next `dvc repro`.
        dvc = os.environ.get(f"REPROLM_PARENT_OF_{os.getpid()}")  # From pipeline/python.sh.
        follow_parent(signal.SIGTERM, int(dvc) if dvc else None)
    with plain_errors():
        stage, started, status = Stage(sys.argv), time.monotonic(), "FAILED"
        if not resumable:
            stage.announce()
        try:
            main(stage)
            status = "FINISHED"
        except (KeyboardInterrupt, Stopped):
            status = "KILLED"
            raise
        finally:
            if not stage.announced:
                stage.announce()
            stage.journal.write("end", status=status)
            if recorded and status == "FINISHED":
                stage_record.write(stage.name, stage.account())
            if time.monotonic() - started > _LONG_SECONDS:
                stage.journal.await_delivery()


def code_digest(entry: Mapping[str, Any]) -> str:
    """A checksum of the code that a stage's entry in `dvc.yaml` declares."""
    return files.digest(_digests(entry, code=True))


def _digests(entry: Mapping[str, Any], code: bool) -> dict[str, str | None]:
    deps = entry.get("deps", [])
    chosen = (dep for dep in deps if dep.startswith(("stages/", "pipeline/")) == code)
    return {dep: files.content_digest(Path(dep)) for dep in chosen}


def look_up(values: Mapping[str, Any], key: str) -> Any:
    """The value of a dotted key; None when it is absent."""
    try:
        return reduce(getitem, key.split("."), values)
    except (KeyError, TypeError):
        return None


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _find_entry(argv: list[str]) -> tuple[str, dict[str, Any]]:
    """The stage whose command this process is, found the same way under DVC and by hand."""
    command, item = [f"stages/{Path(argv[0]).name}", *argv[1:]], argv[-1]
    for name, entry in params.read_yaml(paths.PIPELINE)["stages"].items():
        if "foreach" in entry:
            name, entry = f"{name}@{item}", dict(entry["do"])
            entry["cmd"] = entry["cmd"].replace("${item}", item)
            entry["deps"] = [dep.replace("${item}", item) for dep in entry["deps"]]
        words = shlex.split(entry["cmd"])
        if list(dropwhile(lambda word: not word.startswith("stages/"), words)) == command:
            return name, entry
    raise UserError(f"no stage in {paths.PIPELINE} has the command {shlex.join(command)}.")


def _git_state() -> dict[str, Any]:
    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()

    # An experiment runs on a temporary commit; DVC names the one that the user has.
    commit = os.environ.get("DVC_EXP_BASELINE_REV") or git("rev-parse", "--verify", "-q", "HEAD")
    code = ("--", "stages", "pipeline", str(paths.PIPELINE))
    changed = commit and (
        git("diff", "--name-only", commit, *code)
        or git("ls-files", "-o", "--exclude-standard", *code)
    )
    return {"commit": commit, "code_changed": bool(changed)}
