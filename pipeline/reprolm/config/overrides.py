"""The KEY=VALUE words that a user types, in Hydra's grammar but in any language."""

import re
from typing import Any
from urllib.parse import quote, unquote

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from reprolm.core import credentials
from reprolm.core.errors import UserError

GROUPS = ("recipe", "model", "hardware")
_PATHS = (".path", ".init_from", ".branch_from", ".teacher", ".url", ".validation")
# What Hydra's lexer refuses outside quotes, although it means nothing there. It passes as %XX.
_UNLEXED = re.compile(r"[^\t -~]|[%!&#;<>^~`|]|(?<!\\)=|(?<=\w)'(?=\w)")


def with_recipe(words: list[str]) -> list[str]:
    """A first word that is only a name stands for the recipe."""
    is_name = words and "=" not in words[0] and not words[0].startswith("~")
    return [f"recipe={words[0]}", *words[1:]] if is_name else list(words)


def is_for_hydra(word: str) -> bool:
    """Whether the word chooses a preset or deletes a key, rather than setting one."""
    return word.startswith("~") or word.lstrip("+").partition("=")[0] in GROUPS


def parse(word: str) -> tuple[str, Any]:
    """The key and its value. No message repeats the value, which may be a secret."""
    key, equals, text = word.lstrip("+").partition("=")
    if not (key and equals):
        raise UserError(f"{credentials.stripped(word)} is not KEY=VALUE.")
    is_list = text.startswith("[") and text.endswith("]")
    if key.endswith(_PATHS) and text != "null" and not (is_list or text.startswith(("'", '"'))):
        return key, text
    lexable = _UNLEXED.sub(lambda match: _escaped(match[0]), text)
    try:
        override = OverridesParser.create().parse_override(f"key={lexable}")
        if not override.is_sweep_override():
            return key, _restored(override.value())
    except HydraException:
        pass
    raise UserError(
        f"the value of {key} cannot be read. Write a list as [a,b], and put text with commas, "
        f"brackets or quotes in quotes: '{key}=[\"a, b\"]'."
    )


def _escaped(character: str) -> str:
    return "%7E" if character == "~" else quote(character, errors="surrogateescape")


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return {_restored(key): _restored(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_restored(inner) for inner in value]
    return unquote(value) if isinstance(value, str) else value
