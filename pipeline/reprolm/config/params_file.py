"""Writing `params.yaml` from the words that a user types."""

from reprolm.config import pipeline
from reprolm.config.compose import composed
from reprolm.config.render import render
from reprolm.core import files, params, paths
from reprolm.core.errors import UserError, warn

_GROUPS = ("recipe", "model", "hardware")
_PATHS = (".path", ".init_from", ".branch_from")


def write_params(overrides: list[str]) -> None:
    values = composed(overrides)
    pipeline.check(values, f"{paths.PARAMS} is unchanged")
    before = params.read_yaml(paths.PARAMS).get("filter")
    for key in ("remove", "protected"):
        listed = before.get(key) if isinstance(before, dict) else None
        if isinstance(listed, list) and (
            lost := [e for e in listed if e not in values["filter"][key]]
        ):
            warn(
                f"filter.{key} no longer lists {', '.join(map(str, lost))}, so training may see it."
            )
    files.write_text(paths.PARAMS, render(pipeline.Params, values))


def as_override(word: str) -> str:
    key, equals, value = word.partition("=")
    if key.startswith(("+", "~")) or key in _GROUPS:
        return word
    if not equals:
        raise UserError(f"{word} is not KEY=VALUE.")
    if key.endswith(_PATHS) and value != "null" and not value.startswith(("'", '"')):
        value = "'" + value.replace("'", r"\'") + "'"
    # Hydra may add the key: a new source needs that, and our check explains a misspelt one.
    return f"++{key}={value}"
