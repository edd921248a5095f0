"""Running shards on a Ray cluster whose nodes all see the workspace at the same path."""

import logging
import os
import pickle
import shlex
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from reprolm.core import paths
from reprolm.core.errors import UserError, say
from reprolm.core.quiet import silence_dependencies

RETRIES = 3
_LIBRARY = Path(__file__).resolve().parents[2]


def finish(calls: dict[str, Callable[[], None]], address: str, limit: int | None) -> Iterator[None]:
    """Yields once for each call that is done. Ray repeats those of a lost worker elsewhere."""
    ray = _connect(address)

    # Nested, so that Ray sends it whole: it must run on a node that cannot import this module.
    def attempt(call: bytes, needed: list[str]) -> str | None:
        if missing := [path for path in needed if not Path(path).exists()]:
            return f"the Ray node {socket.gethostname()} cannot see {missing[0]}"
        pickle.loads(call)()
        return None

    remote = ray.remote(num_cpus=1, max_retries=RETRIES)(attempt)
    needed = [str(_LIBRARY), str(paths.root())] + [
        str(folder) for folder in [paths.scratch()] if folder.exists()
    ]
    waiting = list(reversed(calls))
    running: dict[Any, str] = {}
    try:
        while waiting or running:
            # A few for each core keep the cluster busy, and Ray's queue short.
            room = limit or 2 * max(1, int(ray.cluster_resources().get("CPU", 0)))
            while waiting and len(running) < room:
                name = waiting.pop()
                running[remote.remote(pickle.dumps(calls[name]), needed)] = name
            ray.wait(list(running))
            for done in ray.wait(list(running), num_returns=len(running), timeout=0)[0]:
                _collect(ray, done, running.pop(done))
                yield
    finally:
        for unfinished in running:
            ray.cancel(unfinished, force=True)


def _collect(ray: Any, done: Any, shard: str) -> None:
    try:
        fault = ray.get(done)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError | OSError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise UserError(
            f"Ray could not finish shard {shard} in {RETRIES + 1} tries ({type(error).__name__}). "
            "If memory ran out, start its nodes with a lower --num-cpus. Finished shards are "
            "kept, so run again to go on."
        ) from None
    if fault:
        raise UserError(f"{fault}. Mount the workspace on every node, at the same path.")


def _connect(address: str) -> Any:
    silence_dependencies()
    try:
        import ray
    except ImportError:
        raise UserError(
            "executor.ray is set, but Ray is not installed. Run `pip install ray` in this "
            "environment, or set executor.ray to null."
        ) from None
    if ray.is_initialized():
        return ray
    # Workers import this copy of the library, which for a queued experiment is its snapshot.
    # No access token goes along, as Ray shows these variables in its logs.
    search = [str(_LIBRARY), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    variables = {"PYTHONPATH": os.pathsep.join(search), "DVC_ROOT": str(paths.root())}
    variables["REPROLM_SCRATCH"] = str(paths.scratch())
    runtime: dict[str, Any] = {"env_vars": variables}
    if (quoted := shlex.quote(sys.executable)) != sys.executable:
        # Ray puts the interpreter into a shell command unquoted, so a space in it stops workers.
        runtime["py_executable"] = quoted
    try:
        ray.init(_reachable(address), runtime_env=runtime, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise UserError(
            "executor.ray: the cluster needs its token. Put it in RAY_AUTH_TOKEN or in "
            "~/.ray/auth_token; `ray get-auth-token` on the head prints it."
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"executor.ray is {address!r}, but no Ray cluster could be joined there ({cause}). "
            "Run `ray start --head` on this machine, or `ray start --address=HOST:PORT` to make "
            "it a node of your cluster; or set executor.ray to null."
        ) from None
    cores, nodes = ray.cluster_resources().get("CPU", 0), sum(n["Alive"] for n in ray.nodes())
    say(f"Ray: cores {cores:.0f}, nodes {nodes}" + ("" if cores else "; waiting for workers"))
    return ray


def _reachable(address: str) -> str:
    """Resolve `address` and check that it answers. Ray would retry a dead one for minutes."""
    from ray._private.services import canonicalize_bootstrap_address

    found = canonicalize_bootstrap_address(address) if address == "auto" else address
    host, _, port = found.rpartition(":")
    if not port.isdigit() or "/" in host:
        raise ValueError("it must be auto or HOST:PORT")
    socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    return found
