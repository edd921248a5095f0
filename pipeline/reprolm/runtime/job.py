"""Run a command as a workspace's one job, on a machine that may be new to it and may be taken away.

    python -m reprolm.runtime.job dvc repro

After SIGTERM it exits with 143, once the running stage has saved.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from reprolm.core import files, journal, locks, paths
from reprolm.core.errors import UserError, plain_errors
from reprolm.core.processes import follow_parent

STOPPED = 128 + signal.SIGTERM
_DVC_LOCKS, _HASHES = Path(".dvc/tmp/rwlock"), "DVC_SITE_CACHE_DIR"
_POLL_SECONDS, _UPLOADER_SECONDS = 0.1, 30.0


def run(command: list[str]) -> int:
    with _sole_job():
        _clear_dead_locks()
        earlier = _journals()
        with _carried_hashes() as settings:
            code = supervise(command, settings)
        _await_uploaders(_journals() - earlier)
    return code


def supervise(
    command: list[str],
    settings: dict[str, str] | None = None,
    on_signal: Callable[[], None] = lambda: None,
) -> int:
    """Run a command, and pass signals on. dvc ends at once, so wait for a stage that is saving."""
    try:
        process = subprocess.Popen(
            command,
            env={**os.environ, **(settings or {})},
            start_new_session=True,
            preexec_fn=lambda: follow_parent(signal.SIGTERM),
        )
    except OSError as error:
        raise UserError(f"cannot run {command[0]}: {error}.") from None
    signalled = []

    def pass_on(*_: object) -> None:
        signalled.append(True)
        on_signal()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGTERM, signal.SIGINT)}
    code = process.wait()
    while signalled and _group_lives(process.pid):
        time.sleep(_POLL_SECONDS)
    for number, handler in before.items():
        signal.signal(number, handler)
    return STOPPED if signalled else code if code >= 0 else 128 - code


def _group_lives(group: int) -> bool:
    """In a container nobody may reap an orphan, and a zombie still answers `killpg`."""
    for pid in psutil.pids():
        with suppress(ProcessLookupError, psutil.Error):
            if os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return True
    return False


@contextmanager
def _sole_job() -> Iterator[None]:
    """DVC's locks go by process id, so it cannot see a job on another machine."""
    lock, holder = locks.lock_at(paths.state() / "job.lock"), paths.state() / "job.holder"
    if not locks.take_if_free(lock):
        who = holder.read_text() if holder.exists() else "it has just started"
        raise UserError(
            f"another job is working in {Path.cwd()} ({who}). Wait for it, or give this one a "
            "workspace of its own: reprolm init DIR --from ."
        )
    try:
        holder.write_text(f"process {os.getpid()} on {socket.gethostname()}")
        yield
    finally:
        holder.unlink(missing_ok=True)
        lock.release()


@contextmanager
def while_idle() -> Iterator[None]:
    """For commands that change the code or `dvc.lock`, which a running stage relies on."""
    with _sole_job():
        if _dvc_is_running():
            raise UserError(f"dvc is running in {Path.cwd()}. Wait for it, or stop it first.")
        _clear_dead_locks()
        yield


def _dvc_is_running() -> bool:
    """Here, the id of a dvc that was killed elsewhere may be any process's."""
    with suppress(FileNotFoundError):
        written = _DVC_LOCKS.stat().st_mtime
        for pid in re.findall(r'"pid": (\d+)', _DVC_LOCKS.read_text()):
            with suppress(psutil.Error):
                holder = psutil.Process(int(pid))
                if holder.create_time() < written + 1 and "dvc" in " ".join(holder.cmdline()):
                    return True
    return False


def _clear_dead_locks() -> None:
    if not _dvc_is_running():
        _DVC_LOCKS.unlink(missing_ok=True)


@contextmanager
def _carried_hashes() -> Iterator[dict[str, str]]:
    """DVC keeps its files' hashes on the local disk, and on a new node would read terabytes again.

    They are in SQLite, which is unsafe on NFS, so the job works on a copy.
    """
    if _HASHES in os.environ:
        yield {}
        return
    kept = paths.state() / "dvc-hashes"
    with tempfile.TemporaryDirectory(prefix="dvc-hashes-") as local:
        if kept.exists():
            shutil.copytree(kept, local, dirs_exist_ok=True)
        yield {_HASHES: local}
        with files.atomic(kept) as partial:
            shutil.copytree(local, partial)


def _journals() -> set[Path]:
    return set(journal.folder().glob("*.jsonl"))


def _await_uploaders(journals: set[Path]) -> None:
    """The end of a job kills every process, and the last stages may not have reached MLflow."""
    deadline = time.monotonic() + _UPLOADER_SECONDS
    while time.monotonic() < deadline and any(map(_on_its_way, journals)):
        time.sleep(_POLL_SECONDS)


def _on_its_way(path: Path) -> bool:
    with suppress(UserError):
        return not files.read_json(path.with_suffix(".receipt"))["failing"]
    return path.exists()  # An uploader deletes what it has delivered.


if __name__ == "__main__":
    with plain_errors():
        if len(sys.argv) < 2:
            raise UserError("name a command, such as `python -m reprolm.runtime.job dvc repro`.")
        sys.exit(run(sys.argv[1:]))
