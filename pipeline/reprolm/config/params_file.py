"""Writing `params.yaml` from the words that a user types."""

from typing import Any

from reprolm.config import branches, demo, held_defaults, pipeline
from reprolm.config.compose import defaults
from reprolm.config.local_sources import hide_from_git
from reprolm.config.new_keys import declare_new_keys
from reprolm.config.render import render
from reprolm.config.shrinking import shrunk
from reprolm.config.sizing import at_depth
from reprolm.core import files, params, paths, phases
from reprolm.core.errors import warn
from reprolm.runtime.settings import ParallelSettings

_NO_SHAPE = ("length", "rope_scaling", "init_from", "revision")


def write_params(words: list[str], shrink: bool = False, depth: int | None = None) -> None:
    declare_new_keys()
    values = demo.composed_without_demo(words)
    named = [word.lstrip("+").partition("=")[0] for word in words]
    if depth is not None:
        pipeline.check(values, f"{paths.PARAMS} is unchanged")
        values = at_depth(values, depth)
    if shrink:
        # The layout is checked by itself, as it is about to change.
        params.validate(ParallelSettings, values["parallel"], "parallel")
        pipeline.check(
            values | {"parallel": defaults()["parallel"]}, f"{paths.PARAMS} is unchanged"
        )
        values = shrunk(values, keep=named)
    hide_from_git(pipeline.check(values, f"{paths.PARAMS} is unchanged"))
    before = params.read_yaml(paths.PARAMS)
    _mention_ignored_shape(before, values, named)
    held_defaults.release(before, values, named, defaults())
    for key in ("remove", "protected", "mask"):
        listed = params.look_up(before, f"filter.{key}")
        if isinstance(listed, list) and (
            lost := [e for e in listed if e not in values["filter"][key]]
        ):
            warn(
                f"filter.{key} no longer lists {', '.join(map(str, lost))}, so training may see it."
            )
    files.write_text(paths.PARAMS, render(pipeline.Params, values))
    for phase in phases.PHASES.values():
        if f"{phase.name}.branch_from" in named:
            branches.forget_last(phase)


def _mention_ignored_shape(
    before: dict[str, Any], values: dict[str, Any], named: list[str]
) -> None:
    """Resolve refuses a changed shape, but cannot see a key that is set to the recipe's value."""
    model = values["model"]
    for name, value in model.items() if model["init_from"] else ():
        key = f"model.{name}"
        is_unchanged = value == params.look_up(before, key)
        if key in named and name not in _NO_SHAPE and is_unchanged:
            warn(f"{key} has no effect, as model.init_from brings its own shape.")
