"""Functions of the user's that the settings name as FILE.py:FUNCTION.

Resolve copies the file's text into a spec. So an edit reruns the stage that reads the spec, and the
function reaches queued experiments and Ray's workers.
"""

import ast
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from reprolm.core import files, paths
from reprolm.core.errors import UserError
from reprolm.train.phases.rl_settings import REWARDS

_SETS = ("web", "code")


def rules_spec(source: str, names: list[str] | None) -> dict[str, Any]:
    """The fields of a source's `SourceRules`."""
    key = f"sources.{source}.rules"
    own = (name for name in names or () if name not in _SETS)
    return {"names": names, "files": {name: text_of(key, name, _SETS) for name in own}}


def write_reward_spec(name: str) -> None:
    own = {} if name in REWARDS else {"source": text_of("rl.reward", name, REWARDS)}
    files.write_json(paths.REWARD_SPEC, own)


def text_of(key: str, name: str, built_in: tuple[str, ...]) -> str:
    """The text of the file that `name` names, which must define that function."""
    file, _, function = name.rpartition(":")
    if not file.endswith(".py"):
        raise UserError(f"{key}: {name} is not {', '.join(built_in)} or FILE.py:FUNCTION.")
    # An experiment's snapshot has the file as it was queued, if git tracks it.
    if not (path := Path(file) if Path(file).is_file() else paths.local(file)).is_file():
        raise UserError(f"{key}: there is no file {path}.")
    try:
        tree = ast.parse(text := decode_source(path.read_bytes()), file)
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{key}: {file} is not valid Python: {error}.") from None
    if function not in (node.name for node in tree.body if isinstance(node, ast.FunctionDef)):
        raise UserError(f"{key}: {file} defines no function {function}.")
    return text
