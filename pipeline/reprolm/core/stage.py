"""What a stage script runs in: its entry in `dvc.yaml`, its settings, its metrics, its tracking."""

import os
import shlex
import signal
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path
from typing import Any

from reprolm.core import (
    checksums,
    dvc_files,
    files,
    git,
    later_metrics,
    params,
    paths,
    stage_code,
    stage_record,
    workdir,
)
from reprolm.core.attempts import Attempts
from reprolm.core.errors import Stopped, UserError, plain_errors
from reprolm.core.journal import Journal, identify
from reprolm.core.params import flatten, look_up
from reprolm.core.phases import PHASES
from reprolm.core.processes import follow_parent, tune_garbage_collector
from reprolm.core.quiet import silence_dependencies
from reprolm.core.stage_code import Code

# A stage this long has given the uploader time to start, so waiting for delivery costs little.
_LONG_SECONDS = 5.0
_SPEED_POINTS = 200


class Stage:
    def __init__(self, argv: list[str]) -> None:
        self.arguments, self._began = argv[1:], time.time()
        self.name, self._entry = _find_entry(argv)
        self.all_params = params.read_yaml(paths.PARAMS)
        """To write down, never to act on: DVC does not watch the undeclared ones."""
        self.params = self._declared(self.all_params)
        self.code = Code.of(self._entry)
        deps = (dep for dep in self._entry.get("deps", []) if not stage_code.is_code(dep))
        self.inputs = {dep: files.content_digest(Path(dep)) for dep in deps}
        """A checksum of each declared file or folder that is not code."""

        self.journal, self.announced = Journal.open(uuid.uuid4().hex), False
        self._git, self._machine = git.state(), stage_record.machine()
        self.attempts = Attempts(
            self.journal.run, self._began, **self._git, code=self.code.digest, **self._machine
        )
        self._figures: dict[str, Any] = {}
        self._speeds: dict[str, float] = {}

    def settings(self, kind: type[params.S]) -> params.S:
        """The params that `kind` has fields for. Each must be declared, or DVC would miss edits."""
        for key in params.keys(kind):
            if not declares(self._entry, key):
                raise UserError(
                    f"{self.name} reads {key}, which {paths.PIPELINE} does not declare for it. "
                    "Add it to the stage's params."
                )
        return params.validate(kind, params.select(kind, self.all_params), paths.PARAMS)

    def _declared(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The params that `dvc.lock` will have."""
        prefixes = tuple(f"{name}." for name in self._entry.get("params", []))
        return {key: value for key, value in flatten(values) if f"{key}.".startswith(prefixes)}

    @property
    def accepted_code(self) -> list[str]:
        """The checksums of this code, and of all that `reprolm keep` has declared equal to it."""
        return stage_code.equivalents(self.name, self.code.digest)

    @contextmanager
    def workdir(self, identity: Any = None) -> Iterator[Path]:
        """A folder that survives a kill while the code and `identity` stay. Success deletes it.

        The identity is the stage's inputs and params, unless another is given.
        """
        parts = [self.inputs, self.params] if identity is None else [identity]
        names = [files.digest([*parts, code]) for code in self.accepted_code]
        begun = (name for name in names if workdir.folder_of(self.name, name).exists())
        with workdir.locked(self.name, next(begun, names[0])) as work:
            self.attempts.keep_in(work, written=list(work.iterdir()))
            yield work
            self.require_unchanged()
            files.remove(work)

    def require_unchanged(self) -> None:
        """DVC hashes a stage's code and params after it ends, and would lock an edit as read."""
        now = self._declared(params.read_yaml(paths.PARAMS))
        edited = [key for key in self.params | now if self.params.get(key) != now.get(key)]
        # The other inputs are read-only outputs of earlier stages.
        specs = (dep for dep in self.inputs if Path(dep).is_relative_to(paths.SPECS))
        edited += [dep for dep in specs if files.content_digest(Path(dep)) != self.inputs[dep]]
        code = list(Code.of(self._entry).edits_since(self.code))
        if edited or code:
            keep = " If the edit of the code is harmless, run `reprolm keep` instead of undoing it."
            raise UserError(
                f"{', '.join(edited + code)} changed while {self.name} ran, so dvc.lock would "
                "claim what the stage did not read. Its work is kept: undo the edit, and `dvc "
                f"repro` takes it up.{keep * bool(code)}"
            )

    def edited_since_resolve(self, keys: list[str]) -> list[str]:
        """Those of the keys that resolve saw with another value."""
        if "DVC_STAGE" not in os.environ:  # By hand, resolve leaves nothing in the lock.
            return []
        seen = dvc_files.params_of(dvc_files.locked()["resolve"])
        return [key for key in keys if look_up(seen, key) != look_up(self.all_params, key)]

    def record(self, figures: dict[str, Any], speeds: Mapping[int, float] | None = None) -> None:
        """Write the stage's metrics file, and send its numbers to MLflow.

        `speeds` has a training's tokens a second by step, of which the record keeps a sample.
        """
        files.write_json(paths.METRICS / f"{self.name}.json", figures)
        self._figures, points = figures, sorted((speeds or {}).items())
        sample = points[:: -(len(points) // _SPEED_POINTS + 1)][::-1]
        self._speeds = {str(step): round(speed, 1) for step, speed in sample}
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
            all_params=dict(flatten(self.all_params)),
            inputs={**self.inputs, "code": self.code.digest},
            machine=self._machine,
            commit=self._git["commit"] or "",
            code_changed=self._git["code_changed"],
            **identify(),
        )

    def account(self) -> dict[str, Any]:
        """The stage's record, as of a successful end at this moment."""
        declared = self._entry.get("params", [])
        return {
            "run": self.attempts.run,
            "attempts": self.attempts.as_finished(),
            "tokens_per_second": self._speeds,
            "settings": {key: look_up(self.all_params, key) for key in declared},
            "inputs": self.inputs,
            "code": vars(self.code),
            "figures": self._figures,
        }


def run(main: Callable[[Stage], None], resumable: bool = False, recorded: bool = True) -> None:
    """Run a stage script's `main` as one tracked run. A resumable one announces itself.

    `recorded` is false for a stage that nothing in the export comes from. The export depends on
    the folder of the records, so another record there would make it stale.
    """
    silence_dependencies()
    tune_garbage_collector()
    if "DVC_STAGE" in os.environ:
        # DVC passes no signal on, and a stage that outlived it would race the next `dvc repro`.
        dvc = os.environ.get(f"REPROLM_PARENT_OF_{os.getpid()}")  # From pipeline/python.sh.
        follow_parent(signal.SIGTERM, int(dvc) if dvc else None)
    with plain_errors():
        stage, started, status = Stage(sys.argv), time.monotonic(), "FAILED"
        stage_code.note_start(stage.name, stage.code)
        if not resumable:
            stage.announce()
        try:
            # In a record, a manifest stands for its folder, so the folder must match it.
            for dep in stage.inputs if recorded else ():
                checksums.require_whole(Path(dep))
            main(stage)
            stage.require_unchanged()
            if recorded:
                stage_record.write(stage.name, stage.account())
            if stage.name in PHASES:
                later_metrics.settle(stage.name)
            status = "FINISHED"
        except (KeyboardInterrupt, Stopped):
            status = "KILLED"
            raise
        finally:
            stage.attempts.end(status)
            if not stage.announced:
                stage.announce()
            stage.journal.write("end", status=status)
            if time.monotonic() - started > _LONG_SECONDS:
                stage.journal.await_delivery()
        stage.require_unchanged()  # Again, as that wait can take seconds.
        stage_code.note_start(stage.name, None)


def entry_of(name: str, graph: Mapping[str, Any]) -> dict[str, Any]:
    """The entry of a stage such as `download@books` among the stages of `dvc.yaml`."""
    group, _, item = name.partition("@")
    if "foreach" not in (entry := graph[group]):
        return entry
    command = entry["do"]["cmd"]  # DVC also takes a list.
    return entry["do"] | {
        "cmd": command.replace("${item}", item) if isinstance(command, str) else command,
        "deps": [dep.replace("${item}", item) for dep in entry["do"].get("deps", [])],
    }


def declares(entry: Mapping[str, Any], key: str) -> bool:
    """Whether a stage's entry lists the key or its section, as a param or as untracked."""
    declared = [*entry.get("params", []), *entry.get("meta", {}).get("untracked", [])]
    return any(f"{key}.".startswith(f"{name}.") for name in declared)


def _find_entry(argv: list[str]) -> tuple[str, dict[str, Any]]:
    """The stage whose command this process is, found the same way under DVC and by hand."""
    command = [f"stages/{Path(argv[0]).name}", *argv[1:]]
    graph = params.read_yaml(paths.PIPELINE)["stages"]
    for group in graph:
        name = f"{group}@{argv[-1]}" if "foreach" in graph[group] else group
        entry = entry_of(name, graph)
        words = shlex.split(entry["cmd"]) if isinstance(entry["cmd"], str) else []
        if list(dropwhile(lambda word: not word.startswith("stages/"), words)) == command:
            return name, entry
    raise UserError(f"no stage in {paths.PIPELINE} has the command {shlex.join(command)}.")
