"""Running one function over many shards, and keeping the finished ones."""

import gc
import multiprocessing
import os
import pickle
import signal
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar

import psutil
from tqdm import TMonitor

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.core.processes import follow_parent
from reprolm.core.progress import Progress
from reprolm.runtime.reuse import Reuse
from reprolm.runtime.settings import ExecutorSettings

Task = TypeVar("Task")
Calls = dict[str, Callable[[], None]]
RESULT = "result.json"


class Executor:
    """Runs shards in this process, in a pool of worker processes or on a Ray cluster."""

    def __init__(self, settings: ExecutorSettings, reuse: Reuse | None = None) -> None:
        self._reuse = reuse
        self.workers = settings.workers or _cores()
        self._settings = settings
        self._pool: dict[Connection, BaseProcess] = {}
        weakref.finalize(self, _stop, self._pool)

    def run(
        self,
        function: Callable[[Task, Path], Any],
        tasks: Mapping[str, Task],
        folder: Path,
        content: Callable[[Task], Any] | None = None,
    ) -> dict[str, Any]:
        """Call `function(task, out)` for each task that `folder` does not hold yet.

        What it writes into `out` appears as `folder / name`. Its result must fit in JSON, and
        results come back in the order of `tasks`. Paths in a task must be absolute.

        `content` gives, for JSON, all that a task's files and result depend on, or None if that is
        unknown. A shard of the same content is then taken from the stage's last run.
        """
        folder = folder.absolute()
        contents = (
            {n: content(task) for n, task in tasks.items()} if content and self._reuse else {}
        )
        with self._reuse.around(contents, folder) if self._reuse else nullcontext():
            self._run(function, tasks, folder)
        return {name: files.read_json(folder / name / RESULT) for name in tasks}

    def _run(
        self, function: Callable[[Task, Path], Any], tasks: Mapping[str, Task], folder: Path
    ) -> None:
        calls: Calls = {
            name: partial(_call, function, task, folder / name)
            for name, task in tasks.items()
            if not (folder / name / RESULT).exists()
        }
        for parent in {(folder / name).parent for name in calls}:
            for left_by_a_kill in parent.glob(".*.partial"):
                files.remove(left_by_a_kill)
        with Progress(folder.name, len(tasks), "shard", len(tasks) - len(calls)) as progress:
            try:
                for _ in self._finish(calls):
                    progress.advance()
            except BaseException:
                _stop(self._pool)
                raise

    def _finish(self, calls: Calls) -> Iterator[None]:
        """Yields once for each call that is done."""
        if self._settings.ray and calls:
            from reprolm.runtime import ray_cluster

            return ray_cluster.finish(calls, self._settings.ray, self._settings.workers)
        if self.workers == 1 or len(calls) <= 1:
            return (call() for call in calls.values())
        return self._finish_in_pool(calls)

    def _finish_in_pool(self, calls: Calls) -> Iterator[None]:
        # Not ProcessPoolExecutor: it cannot stop a running task, nor say which one killed a worker.
        self._grow(min(self.workers, len(calls)))
        waiting, idle = list(reversed(calls)), list(self._pool)
        busy: dict[Any, str] = {}
        while waiting or busy:
            try:
                while waiting and idle:
                    pipe = idle.pop()
                    busy[pipe] = waiting.pop()
                    pipe.send(calls[busy[pipe]])
                pipe = wait(list(busy))[0]  # type: ignore[assignment]
                error = pipe.recv()
            except (EOFError, ConnectionError):
                raise _death(self._pool[pipe], busy[pipe]) from None
            if error is not None:
                raise error
            del busy[pipe]
            idle.append(pipe)
            yield

    def _grow(self, size: int) -> None:
        if len(self._pool) >= size:
            return
        context: Any = multiprocessing.get_context("fork" if _safe_to_fork() else "spawn")
        while len(self._pool) < size:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, os.getpid()), daemon=True)
            process.start()
            theirs.close()
            self._pool[ours] = process


def _cores() -> int:
    """Count the usable cores, within a container's CPU quota."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores
    return min(cores, -(-quota // period))


def _safe_to_fork() -> bool:
    """Return whether this process has no open connection and no other thread.

    A fork starts in milliseconds, where a new interpreter spends a second on imports. But it
    would share its parent's connections, and inherit the locks that other threads hold.
    """
    threads = [thread for thread in threading.enumerate() if not isinstance(thread, TMonitor)]
    return len(threads) == 1 and not psutil.Process().net_connections("inet")


def _stop(pool: dict[Connection, BaseProcess]) -> None:
    for process in pool.values():
        process.kill()
    while pool:
        pipe, process = pool.popitem()
        process.join()
        pipe.close()


def _death(process: BaseProcess, shard: str) -> UserError:
    process.join()
    code = process.exitcode or 0
    cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
    return UserError(
        f"the worker on shard {shard} died ({cause}). If memory ran out, lower executor.workers. "
        "Finished shards are kept, so run again to go on."
    )


def _serve(pipe: Connection, parent: int) -> None:
    follow_parent(signal.SIGKILL, parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # What a fork inherited is the parent's to finalize.
    while True:
        try:
            message = pipe.recv_bytes()
        except EOFError:
            return
        try:
            pickle.loads(message)()
        except Exception as error:
            pipe.send(_portable(error))
        else:
            pipe.send(None)


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, in a form that another process can load."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    if not isinstance(error, UserError):
        error.add_note(f"In the worker:\n{trace}")
    return error


def _call(function: Callable[[Task, Path], Any], task: Task, target: Path) -> None:
    if (target / RESULT).exists():  # Ray repeats a call whose worker was lost before it answered.
        return
    with files.atomic(target) as out:
        out.mkdir()
        files.write_json(out / RESULT, function(task, out))
