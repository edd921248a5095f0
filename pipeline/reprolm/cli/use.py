"""`reprolm use RECIPE [KEY=VALUE ...]`"""

import argparse

from reprolm.config.catalogue import by_priority
from reprolm.config.overrides import with_recipe
from reprolm.config.params_file import write_params
from reprolm.core import paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "reprolm use [RECIPE] [KEY=VALUE ...] [--priority N] [--depth N] [--shrink]"
    parser.add_argument(
        "words",
        nargs="*",
        metavar="RECIPE, KEY=VALUE",
        help="a recipe resets all but `sources`, `hardware` and what `filter` removes, protects, "
        "masks or licenses; without one, the rest stays",
    )
    parser.add_argument(
        "--priority",
        type=int,
        metavar="N",
        help="train on the catalogue's sources of priority 1 to N",
    )
    parser.add_argument(
        "--depth", type=int, metavar="N", help="this many layers, in the model's proportions"
    )
    parser.add_argument(
        "--shrink", action="store_true", help="cut the model, data and steps down to fit a laptop"
    )


def run(arguments: argparse.Namespace) -> None:
    words = with_recipe(arguments.words)
    if arguments.priority is not None:
        words += [f"corpus=[{','.join(by_priority(arguments.priority))}]", "pretrain.mix=null"]
    write_params(words, arguments.shrink, arguments.depth)
    print(f"Wrote {paths.PARAMS}. Run `dvc repro`.")
