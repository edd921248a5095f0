"""`reprolm study seeds|sweep|ladder|mix|fit`"""

import argparse
import json
import math
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from reprolm.core import files, params
from reprolm.core.errors import UserError
from reprolm.core.phases import PHASES

_STUDIES = {
    "seeds": "the spread of each metric over seeds",
    "sweep": "rank the values of KEY=A,B,..., with intervals",
    "ladder": "fit a scaling law to small runs, and propose the run for a budget",
    "mix": "fit small runs on sampled mixes, and propose pretrain.mix",
}


def _above_0(kind: type, text: str) -> Any:
    try:
        if 0 < (number := kind(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is no {'whole ' * (kind is int)}number above 0")


def _list_of(one: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: list(map(one, text.split(",")))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    count, number = partial(_above_0, int), partial(_above_0, float)
    studies = parser.add_subparsers(dest="study", required=True, metavar="STUDY")
    parsers = {name: studies.add_parser(name, help=text) for name, text in _STUDIES.items()}
    for own in parsers.values():
        own.add_argument("words", nargs="*", metavar="KEY=VALUE", help="as for `reprolm use`")
        own.add_argument("--jobs", type=count, help="runs at once (default: as the GPUs allow)")
        own.add_argument("--dry-run", action="store_true", help="print the cost, and stop")
    for add in (parsers[name].add_argument for name in ("seeds", "sweep")):
        add("--seeds", type=count, default=3, help="default: 3")
        add("--stage", choices=[*PHASES, "eval"], help="the stage to stop at and judge")
        add("--metric", help="a figure of its metrics (default: such as val_bpb)")
    parsers["sweep"].add_argument(
        "--text", type=lambda name: Path(name).absolute(), help="judge by bits per byte on this"
    )
    add = parsers["ladder"].add_argument
    add("--depths", type=_list_of(count), help="default: four, up to half of model.layers")
    add("--ratios", type=_list_of(number), default=[5, 10, 20], help="tokens a parameter")
    budget = parsers["ladder"].add_mutually_exclusive_group().add_argument
    budget("--flops", type=number, help="the budget (default: 8 times the largest rung's)")
    budget("--hours", type=number, help="the budget, in GPU-hours")
    add = parsers["mix"].add_argument
    add("--depth", type=count, help="of the proxies (default: a quarter of model.layers)")
    add("--ratio", type=number, default=20, help="their tokens a parameter (default: 20)")
    add("--runs", type=count, help="default: 3 for each source, and 3 more")
    add("--max-epochs", type=number, default=4, help="of a source in the full run (default: 4)")
    add("--targets", type=_list_of(str), help="the sources to judge by (default: all)")

    fit = studies.add_parser("fit", help="fit a law to anyone's table")
    laws = fit.add_subparsers(dest="law", required=True)
    ladder, mix = (laws.add_parser(name).add_argument for name in ("ladder", "mix"))
    ladder("table", type=Path, metavar="TABLE.csv", help="with the columns parameters and tokens")
    ladder("--at", type=_list_of(number), required=True, metavar="PARAMETERS,TOKENS")
    mix("mixes", type=Path, metavar="MIXES.csv", help="a column of names, and one for each source")
    mix("losses", type=Path, metavar="LOSSES.csv", help="joined to it on the first column")
    mix("--at", type=Path, required=True, metavar="OTHER.csv", help="the mixes to predict")
    for add in (ladder, mix):
        add("--loss", default="loss", metavar="COLUMN")
        add("--json", action="store_true")


def run(arguments: argparse.Namespace) -> None:
    if arguments.study == "fit":
        _fit(arguments)
        return
    from reprolm.cli.score_tables import aligned
    from reprolm.cli.terminal import harmless
    from reprolm.study import experiments, ladder, mix, sweep, words

    # Each stops the runs too. They inherit an ignored SIGINT, as `&` leaves it, unless it is set.
    hang_up = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    for name in (signal.SIGINT, signal.SIGTERM, *hang_up):
        signal.signal(name, signal.default_int_handler)
    given, lab = vars(arguments), experiments.Lab(arguments.jobs, arguments.dry_run)
    study: Any
    study, options = {
        "seeds": (sweep.seeds, sweep.Judging),
        "sweep": (sweep.sweep, sweep.Judging),
        "ladder": (ladder.ladder, ladder.Rungs),
        "mix": (mix.mix, mix.Proxies),
    }[arguments.study]
    asked = options(**{key: given[key] for key in options.__annotations__ if key in given})
    found = study(lab, arguments.words, asked)
    found.write(folder := lab.folder / f"{arguments.study}-{files.digest(found.table)[:8]}")
    print(harmless("\n".join(["", aligned(found.table), "", *found.sentences])))
    print(f"Plots: {folder / 'page.html'}")
    print(f"To adopt it:\n    {words.use_line(found.adopt)}\n" * bool(found.adopt), end="")
    if lab.failed:
        sys.exit("error: some runs failed. The same command tries those again.")


def _fit(arguments: argparse.Namespace) -> None:
    from reprolm.study import fits

    if arguments.law == "mix":
        found = fits.mix(arguments.mixes, arguments.losses, arguments.loss, arguments.at)
    elif len(arguments.at) == 2:
        found = fits.ladder(arguments.table, arguments.loss, *arguments.at)
    else:
        raise UserError("--at takes PARAMETERS,TOKENS, such as 1.3e9,26e9.")
    if arguments.json:
        print(json.dumps(found))
        return
    for name, value in params.flatten(found):
        numbers = [] if value is None else value if isinstance(value, list | tuple) else [value]
        print(f"{name}: {', '.join(f'{number:.5g}' for number in numbers) or 'unknown'}")
