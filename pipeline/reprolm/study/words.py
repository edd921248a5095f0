"""Between settings and the KEY=VALUE words of `dvc exp run -S` and `reprolm use`."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from reprolm.config.pipeline import Params
from reprolm.core import params

Values = dict[str, Any]
_PIECE = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*')|.""", re.DOTALL)


def choices(word: str) -> list[str]:
    """KEY=A,B as KEY=A and KEY=B. A comma in brackets or quotes is part of a value."""
    key, equals, text = word.partition("=")
    found, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if piece == "," and not depth:
            found.append("")
        else:
            found[-1] += piece
    return [key + equals + value for value in found]


def changes(old: Values, new: Values) -> Iterator[str]:
    """The words that turn one `params.yaml` into another."""
    for key in params.keys(Params):
        before, after = params.look_up(old, key), params.look_up(new, key)
        if before == after:
            continue
        if isinstance(before, dict) and isinstance(after, dict):  # Hydra merges them.
            if dict(params.flatten(before)).keys() <= dict(params.flatten(after)).keys():
                after = _changed(before, after)
            else:
                yield f"{key}=null"
        yield f"{key}={_typed(after)}"


def _changed(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {k: _changed(old.get(k), v) for k, v in new.items() if k not in old or old[k] != v}


def _typed(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_typed(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_typed, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"(?i)(?!(true|false|null|inf|nan)$)[a-z][a-z\d_./-]*", value):
        return value
    # In Hydra's quotes, a backslash is special only before a quote.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda m: 2 * m[1] + '\\"' * bool(m[2]), value) + '"'


def use_line(words: list[str]) -> str:
    return shlex.join(["reprolm", "use", *words])
