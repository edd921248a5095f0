"""Writing settings as YAML, each key with its description."""

import json
from collections.abc import Iterator
from typing import Any

from omegaconf import OmegaConf

from reprolm.core import params


def render(kind: type[params.Settings], values: dict[str, Any], comments: bool = True) -> str:
    return "\n".join(_lines(kind, values, comments)).lstrip("\n") + "\n"


def _lines(kind: type[params.Settings], values: dict[str, Any], comments: bool) -> Iterator[str]:
    for name, field in kind.model_fields.items():
        if name not in values:
            continue
        if inner := params.section(kind, name):
            yield f"\n{name}:"
            for line in _lines(inner, values[name], comments):
                yield "  " + line.lstrip("\n")
            continue
        first, *rest = _entry(name, values[name])
        note = " ".join((field.description or "").split()) if comments else ""
        yield f"{first:<28}  # {note}" if note else first
        yield from rest


def _entry(name: str, value: Any) -> list[str]:
    # OmegaConf's spelling, so that DVC (YAML 1.2) and Hydra (YAML 1.1) read the same value.
    lines = OmegaConf.to_yaml({name: value}).splitlines()
    if isinstance(value, str) and len(lines) > 1:  # Folded, so a comment would land inside it.
        return [f"{name}: {json.dumps(value, ensure_ascii=False)}"]
    if isinstance(value, list) and len(lines) > 1:
        items = [line.removeprefix("- ") for line in lines[1:]]
        if len(items) != len(value) or any(set(item) & set(",[]{}:#?") for item in items):
            items = [json.dumps(item, ensure_ascii=False) for item in value]
        return [f"{name}: [{', '.join(items)}]"]
    return lines
