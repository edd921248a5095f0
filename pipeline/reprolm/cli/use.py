"""`reprolm use RECIPE [KEY=VALUE ...]`"""

import argparse

from reprolm.config import pipeline
from reprolm.config.catalogue import by_priority
from reprolm.config.compose import composed
from reprolm.config.render import render
from reprolm.core import files, params, paths
from reprolm.core.errors import UserError, warn

_GROUPS = ("recipe", "model", "hardware")
_PATHS = (".path", ".init_from", ".branch_from")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "reprolm use [RECIPE] [KEY=VALUE ...] [--priority N]"
    parser.add_argument(
        "words",
        nargs="*",
        metavar="RECIPE, KEY=VALUE",
        help="a recipe resets all but `sources`, `hardware` and `filter.remove`; without one, the "
        "rest stays",
    )
    parser.add_argument(
        "--priority",
        type=int,
        metavar="N",
        help="train on the catalogue's sources of priority 1 to N",
    )


def run(arguments: argparse.Namespace) -> None:
    words = list(arguments.words)
    if words and "=" not in words[0]:
        words[0] = f"recipe={words[0]}"
    if arguments.priority is not None:
        words += [f"corpus=[{','.join(by_priority(arguments.priority))}]", "pretrain.mix=null"]
    write_params([as_override(word) for word in words])
    print(f"Wrote {paths.PARAMS}. Run `dvc repro`.")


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
