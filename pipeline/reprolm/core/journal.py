"""The tracking journal: stages append events to one JSON Lines file for each pipeline run.

A separate process (`reprolm.tracking.mlflow_uploader`) sends them to MLflow. So no stage pays for
importing MLflow or waits on its server, and a killed stage still gets a true status.
"""

import hashlib
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, Self

import psutil

from reprolm.core import locks, paths
from reprolm.core.errors import warn

DELIVERY_SECONDS = 10.0
UPLOADER_LOG = "uploader.log"
SWANLAB, SWANLAB_MODES = "REPROLM_SWANLAB", ("online", "offline")
UNTRACKED = "REPROLM_UNTRACKED"
"""Set for the scratch runs of `reprolm check`, whose journals nothing uploads."""
Event = dict[str, Any]


def without_secrets(text: object) -> str:
    """Remove the user, password and token of every URI in `text`."""
    text = str(text)
    # A password that should have been escaped is cut up by URI parsers, which quote the pieces.
    if login := re.search(r"://[^:/]*:(.+)@", os.environ.get("MLFLOW_TRACKING_URI", "")):
        text = text.replace(f":{login[1]}@", "@")
        for piece in re.findall(r"[^/?#@:]{4,}", login[1]):
            text = re.sub(rf"(?<![\w.]){re.escape(piece)}(?![\w.])", "***", text)
    text = re.sub(r"(?i)([?&;]\w*(?:password|pwd|token|secret)=)[^&;\s]*", r"\1***", text)
    return re.sub(r"://[^/\s]*@", "://", text)


def folder() -> Path:
    """Return the folder of the current MLflow store's journals.

    Each store has its own, so that waiting events never reach another. Credentials do not count.
    """
    uri = re.sub(r"://.*@", "://", os.environ.get("MLFLOW_TRACKING_URI", "")).partition("?")[0]
    return paths.state() / "journals" / hashlib.sha256(uri.encode()).hexdigest()[:12]


def _driver() -> psutil.Process:
    """Return the dvc process that runs this stage, or this process if it was started by hand."""
    process = psutil.Process()
    with suppress(psutil.Error):
        while "DVC_STAGE" in process.environ() and (parent := process.parent()):
            process = parent
    return process


def identify(process: psutil.Process | None = None) -> dict[str, Any]:
    """Return a process's id and start time. The id alone is ambiguous, as ids are reused."""
    process = process or psutil.Process()
    return {"pid": process.pid, "started": process.create_time()}


def lives(identity: dict[str, Any]) -> bool:
    """Return whether the process that `identify` described is still running on this machine."""
    try:
        process = psutil.Process(identity["pid"])
        same = abs(process.create_time() - identity["started"]) < 2
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read(file: BinaryIO) -> Iterator[Event]:
    """Yield the events from the file's position on. An unfinished last line is left unread."""
    while (line := file.readline()).endswith(b"\n"):
        try:
            event = json.loads(line)
        except ValueError:  # Empty, or cut short by a kill or a full disk.
            continue
        yield event
    file.seek(-len(line), os.SEEK_CUR)


class Writers:
    """The processes that have opened a journal: dvc and its stages."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._living: list[dict[str, Any]] = []

    def at_work(self) -> bool:
        """Return whether any is running on this machine. A stage may outlive a killed dvc."""
        if not any(map(lives, self._living)):
            mine = (e for e in read(self._file) if e.get("host") == socket.gethostname())
            self._living = [each for e in mine for each in (e, e["stage"]) if lives(each)]
        return bool(self._living)


class Journal:
    """One stage's events. It can be pickled, so that a rank writes to its launcher's run."""

    def __init__(self, path: Path, run: str) -> None:
        self.path, self.run = path, run

    @classmethod
    def open(cls, run: str) -> Self:
        """Open this pipeline run's journal, and start its uploader if none is running."""
        driver, experiment = _driver(), os.environ.get("DVC_EXP_NAME")
        identity = {"host": socket.gethostname(), "experiment": experiment, **identify(driver)}
        checksum = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        name = f"{int(driver.create_time() * 1000)}-{checksum[:12]}"
        journal = cls(folder() / f"{name}.jsonl", run)
        journal.path.parent.mkdir(parents=True, exist_ok=True)
        if not journal.path.exists():
            _check_swanlab()
        journal.write("pipeline", **identity, stage=identify())
        with suppress(OSError):  # On a full disk, `write` has warned.
            journal._start_uploader()
        return journal

    def _start_uploader(self) -> None:
        if UNTRACKED in os.environ:
            return
        with self.path.open("r+b") as file:
            if not locks.lock_open_file(file, wait=False):  # A running uploader holds it.
                return
        with (self.path.parent / UPLOADER_LOG).open("ab") as log:
            subprocess.Popen(
                [sys.executable, "-m", "reprolm.tracking.mlflow_uploader", str(self.path)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=paths.root(),
                start_new_session=True,
            )

    def write(self, kind: str, **facts: Any) -> None:
        """Append an event. A failed write is a warning, since tracking must not stop a stage."""
        event = {"kind": kind, "run": self.run, "time": time.time(), **facts}
        try:
            _append(self.path, event)
        except OSError as error:
            warn(f"could not write to {self.path}, so MLflow will miss a record: {error}")

    def log(self, step: int, values: dict[str, float]) -> None:
        self.write("metrics", step=step, values=values)

    def await_delivery(self) -> None:
        """Wait briefly for the uploader, which a batch job or container kills when it ends."""
        if UNTRACKED in os.environ:
            return
        deadline = time.monotonic() + DELIVERY_SECONDS
        while time.monotonic() < deadline:
            with suppress(FileNotFoundError):
                receipt = json.loads(self.path.with_suffix(".receipt").read_bytes())
                if receipt["offset"] >= self.path.stat().st_size:
                    return
                if receipt["failing"]:
                    break
            time.sleep(0.05)
        warn(
            "MLflow has not taken this stage's records yet. They are kept, and go with the next "
            f"run or `reprolm ui`. The cause is in {self.path.parent / UPLOADER_LOG}."
        )


def _append(path: Path, event: Event) -> None:
    with path.open("ab", buffering=0) as file:
        # The leading newline closes a line that a full disk cut short.
        file.write(f"\n{json.dumps(event, default=str)}\n".encode())


def _check_swanlab() -> None:
    if mode := os.environ.get(SWANLAB):
        if mode not in SWANLAB_MODES:
            warn(f"{SWANLAB} is {mode!r}, so SwanLab is off. Set it to online or offline.")
        elif not find_spec("swanlab"):
            warn(f"{SWANLAB} is set, but SwanLab is not installed. Run `pip install swanlab`.")
