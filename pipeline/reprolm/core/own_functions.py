"""Loading a function of the user's from its file's text, which `config/own_code.py` has stored."""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from reprolm.core import files
from reprolm.core.errors import UserError


@cache
def load(name: str, source: str) -> Callable[..., Any]:
    """`name` is FILE.py:FUNCTION."""
    file, _, function = name.rpartition(":")
    module = ModuleType(f"own_{files.digest(source)[:16]}")
    sys.modules[module.__name__] = module  # Where dataclasses look for it.
    try:
        exec(compile(source, file, "exec"), vars(module))
    except Exception as error:
        raise UserError(f"{file} cannot be loaded: {error!r}.") from None
    return getattr(module, function)
