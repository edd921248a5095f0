"""The params as a tracking server may see them."""

import re
from typing import Any

from reprolm.core import credentials

_WITHHELD = "(withheld)"
# These name or quote documents, or are URLs, whose very path may be the key to a shared file.
_PRIVATE = re.compile(
    r"sources\..+\.(?:url|validation|blobs|(?:where|exclude)\..+)"
    r"|filter\.remove|eval\.(?:chat_)?prompts|sft\.system"
)


def shared(params: dict[str, Any]) -> dict[str, Any]:
    """Return dotted params without secrets, and without what tells of the corpus's text."""
    return {key: _shared(key, value) for key, value in params.items()}


def without_secret_variables(entries: list[str]) -> list[str]:
    """Drop the secrets that release 0.1 allowed among the `NAME=value` of hardware.environment."""
    return [e for e in entries if not credentials.is_secret_variable(*e.partition("=")[::2])]


def _shared(key: str, value: Any) -> Any:
    if value and _PRIVATE.fullmatch(key):
        return _WITHHELD
    if key == "hardware.environment":
        return without_secret_variables(value)
    return credentials.stripped(value) if isinstance(value, str) else value
