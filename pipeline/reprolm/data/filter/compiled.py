"""Compiling the kernels once for each machine, whatever the number of workers and workspaces."""

import importlib.util
import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from reprolm.core import files, locks


@cache
def kernels(module_name: str = "kernels") -> ModuleType:
    """Import a module of kernels from a copy in the user's cache folder, named by its checksum.

    numba keys its cache by a file's place and time, and both are new in every clone and every
    queued experiment. It adds the processor and its own version itself.
    """
    import numba

    source = Path(__file__).with_name(f"{module_name}.py")
    name = f"reprolm_kernels_{files.sha256(source)[:16]}"
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        copy = home / "reprolm" / "kernels" / f"{name}.py"
        compiled = copy.with_suffix(f".{numba.__version__}.{sys.implementation.cache_tag}")
        # The first import compiles while the other workers wait. Later imports run side by side.
        with locks.lock_at(copy.with_suffix(".lock")):
            if not (copy.exists() and compiled.exists()):
                if not copy.exists():
                    files.write_text(copy, source.read_text(encoding="utf-8"))
                module = _import(name, copy)
                compiled.touch()
                return module
        return _import(name, copy)
    except (OSError, RuntimeError):
        # No home folder, or a read-only one: numba caches beside the source.
        return importlib.import_module(f"{__package__}.{module_name}")


def _import(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
