"""The background process that uploads a pipeline run's journal to MLflow while the run lasts."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from reprolm.core import files, journal, locks
from reprolm.core.errors import say
from reprolm.core.journal import Event, Writers, without_secrets
from reprolm.core.processes import tune_garbage_collector
from reprolm.tracking.mlflow_runs import Recorder, is_refusal

REJECTED = "rejected.log"
# An event that fails this often, while the store takes other writes, will never be taken.
MAX_FAILURES = 10
_POLL_SECONDS, _RETRY_SECONDS, _BATCH = 0.1, 5.0, 100
_logged: set[str] = set()


class Delivery:
    """Uploads one journal. A `.receipt` file beside it records the offset that has been reached."""

    def __init__(self, path: Path) -> None:
        self.path, self._receipt = path, path.with_suffix(".receipt")
        receipt: dict[str, Any] = {"offset": 0, "strikes": 0, "over": False, "runs": {}}
        with suppress(FileNotFoundError, ValueError):  # Without one, it is delivered again.
            receipt = json.loads(self._receipt.read_bytes())
        self._offset, self._failures = receipt["offset"], receipt["strikes"]
        self._recorder, self._over = Recorder(receipt["runs"]), receipt["over"]

    def behind(self) -> bool:
        return self._offset < self.path.stat().st_size

    def attempt(self) -> bool:
        """Deliver what is new. Returns whether nothing is left."""
        try:
            for offset, events in self._batches():
                self._deliver(events)
                self._offset, self._failures = offset, 0
                self.save_receipt(failing=False)
        except Exception as error:  # Whatever the store's trouble, the events wait on disk.
            _log_once("MLflow did not take the records, which are kept", error)
            self.save_receipt(failing=True)
            return False
        return True

    def _deliver(self, events: list[Event]) -> None:
        """Record a batch. If the store works but refuses it, set the guilty events aside."""
        try:
            self._recorder.record(events)
        except Exception as error:
            self._recorder.check()
            self._failures += 1
            if not is_refusal(error) and self._failures < MAX_FAILURES:
                raise
            if len(events) > 1:
                for event in events:
                    self._deliver([event])
                return
            _log_once(f"MLflow refused a record, which is set aside in {REJECTED}", error)
            with self.path.with_name(REJECTED).open("a") as file:
                file.write(json.dumps(events[0]) + "\n")

    def close(self) -> bool:
        """Deliver the rest of a run that is over, and delete its files."""
        if not self._over:  # The last write is the best guess of when a killed stage ended.
            journal.Journal(self.path, "").write("over", time=self.path.stat().st_mtime)
            self._over = True
        if delivered := self.attempt():
            self.path.unlink()
            self._receipt.unlink(missing_ok=True)
        return delivered

    def save_receipt(self, failing: bool) -> None:
        """`failing` tells a stage that waits for the upload to give up."""
        facts = {"offset": self._offset, "strikes": self._failures, "failing": failing}
        with suppress(OSError):  # A full disk.
            files.write_json(
                self._receipt, {**facts, "over": self._over, "runs": self._recorder.runs}
            )

    def _batches(self) -> Iterator[tuple[int, list[Event]]]:
        """Yield (end offset, events): a run's consecutive metrics together, other events alone."""
        batch: list[Event] = []
        with self.path.open("rb") as file:
            offset = file.seek(self._offset)
            for event in journal.read(file):
                joins = batch and event["kind"] == batch[0]["kind"] == "metrics"
                if batch and not (
                    joins and event["run"] == batch[0]["run"] and len(batch) < _BATCH
                ):
                    yield offset, batch
                    batch = []
                batch.append(event)
                offset = file.tell()
        if batch:
            yield offset, batch


def _log_once(what: str, error: Exception) -> None:
    """Log each distinct error once, so that a long outage does not fill the log."""
    cause = re.sub(r" at 0x\w+", "", without_secrets(error))
    if (message := f"{what}. {type(error).__name__}: {cause}") not in _logged:
        _logged.add(message)
        with suppress(OSError):
            say(f"{time.ctime()}: {message}")


def deliver_leftovers(before: Path | None = None) -> bool:
    """Deliver the journals of ended runs whose uploader died or found no server, oldest first.

    Returns whether none is left. Order matters, as a resumed stage must follow its first steps.
    """
    for path in sorted(journal.folder().glob("*.jsonl")):
        if before and path.name >= before.name:
            break
        with suppress(FileNotFoundError), path.open("r+b") as file:
            first = next(journal.read(file), None)
            file.seek(0)
            if first is None or Writers(file).at_work():
                continue
            # On this machine, the journal's own uploader may be finishing, so wait for it.
            # A run on another machine lasts as long as its uploader holds the lock.
            local = first.get("host") == socket.gethostname()
            if locks.lock_open_file(file, wait=local) and not Delivery(path).close():
                return False
    return True


def _start_swanlab(path: Path) -> None:
    """Start the SwanLab feed in its own process, so that it cannot hold up MLflow."""
    if os.environ.get(journal.SWANLAB) in journal.SWANLAB_MODES:
        with path.open("rb") as file:
            subprocess.Popen([sys.executable, "-m", "reprolm.tracking.swanlab_feed"], stdin=file)


def main(path: Path) -> None:
    """Upload the journal until its pipeline run ends, retrying through outages."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        # Stages that open the journal while this process starts each start another uploader.
        locks.lock_open_file(file, wait=True)
        if not path.with_suffix(".receipt").exists():
            _start_swanlab(path)
        delivery, writers, retry = Delivery(path), Writers(file), 0.0
        while writers.at_work():
            due = delivery.behind() and time.monotonic() >= retry
            if due and not (deliver_leftovers(path) and delivery.attempt()):
                delivery.save_receipt(failing=True)
                retry = time.monotonic() + _RETRY_SECONDS
            time.sleep(_POLL_SECONDS)
        if deliver_leftovers(path):
            delivery.close()


if __name__ == "__main__":
    tune_garbage_collector()
    main(Path(sys.argv[1]))
