"""The text of `docs/params.md`, made from the typed settings."""

import json
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from reprolm.config.compose import defaults
from reprolm.config.pipeline import Params
from reprolm.core import params
from reprolm.core.phases import PHASES
from reprolm.data.sources.settings import SourceSettings

_HEADER = """# Params reference

Every key of `params.yaml`, with the default that a recipe starts from.
[Settings](pipeline.md#settings) says how to change them. This page is made from the typed settings:
`python -m reprolm.config.reference > docs/params.md`.
"""
_NAMES = {int: "integer", float: "number", str: "text", bool: "true, false", type(None): "null"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def page() -> str:
    values = defaults()
    groups = {
        name: inner for name in Params.model_fields if (inner := params.section(Params, name))
    }
    source = {name: field.default for name, field in SourceSettings.model_fields.items()}
    tables: list[tuple[str, type[params.Settings], Any]] = [("Top level", Params, values)]
    tables += [("`sources.NAME`", SourceSettings, source)]
    tables += [(f"`{name}`", inner, values[name]) for name, inner in groups.items()]
    lines = [_HEADER]
    shown: dict[str, str] = {}
    for title, kind, given in tables:
        rows = list(_rows(kind, given, nested=kind is not Params))
        lines.append(f"## {title}\n")
        if title.strip("`") in PHASES:  # They share most keys, which stand once.
            if earlier := " and ".join(dict.fromkeys(shown[row] for row in rows if row in shown)):
                same = (row.split("|")[1].strip() for row in rows if row in shown)
                lines.append(f"As in {earlier}: {', '.join(same)}.\n")
            rows = [row for row in rows if shown.setdefault(row, title) == title]
        lines += ["| Key | Default | Takes | Meaning |", "|---|---|---|---|", *rows, ""]
    return "\n".join(lines)


def _rows(kind: type[params.Settings], values: dict[str, Any], nested: bool) -> Iterator[str]:
    for name, field in kind.model_fields.items():
        if inner := params.section(kind, name):
            if nested:
                rows = _rows(inner, values[name], nested)
                yield from (row.replace("`", f"`{name}.", 1) for row in rows)
            continue
        default = json.dumps(values[name], ensure_ascii=False)
        meaning = " ".join((field.description or "").split())
        cells = [f"`{name}`", f"`{default}`", _takes(field.annotation, field.metadata), meaning]
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _takes(kind: Any, notes: list[Any]) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        field = FieldInfo.from_annotation(kind)
        return _takes(field.annotation, field.metadata)
    if origin is Literal:
        return ", ".join(f"`{part}`" for part in parts)
    if origin in (Union, UnionType):
        return " or ".join(_takes(part, []) for part in parts)
    if origin in (list, dict):
        return f"{'list' if origin is list else 'map'} of {_takes(parts[-1], [])}"
    bounds = [(getattr(n, key), key) for n in notes for key in _BOUNDS if hasattr(n, key)]
    lower, upper = ([b for b in bounds if b[1].startswith(side)] for side in "gl")
    tightest = sorted(lower)[-1:] + sorted(upper)[:1]
    limits = [f"{_BOUNDS[key]} {value:g}" for value, key in tightest]
    return f"{_NAMES.get(kind, 'keys')} {', '.join(limits)}".strip()


if __name__ == "__main__":
    print(page(), end="")
