"""`reprolm eval MODEL ...`"""

import argparse
import math
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from reprolm.cli.score_tables import aligned
from reprolm.config import pipeline
from reprolm.core import files, params, paths
from reprolm.core.errors import UserError
from reprolm.data.rows.bits_per_byte import unlearnt
from reprolm.runtime import environment

if TYPE_CHECKING:
    from reprolm.study.candidates import Candidate
    from reprolm.study.comparing import Scores

Row = dict[str, float | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        type=_as_typed,
        help="a phase, checkpoint, run, experiment, folder or Hub id; the first is the reference",
    )
    add("--tasks", type=lambda text: text.split(","), metavar="A,B", help="default: eval.tasks")
    add("--limit", type=int, metavar="N", help="examples of each task (default: eval.limit)")
    add("--tokens", type=int, metavar="N", help="of each source (default: eval.val_tokens)")
    add("--length", type=int, metavar="N", help="the most context for text (default: each one's)")
    add("--out", type=lambda name: Path(name).absolute(), metavar="DIR", help="a new folder")


def _as_typed(name: str) -> str:
    """The command runs at the top of the workspace, so a path from a folder below is made whole."""
    return str(Path(name).absolute()) if Path(name).exists() and not paths.PARAMS.exists() else name


def run(arguments: argparse.Namespace) -> None:
    values = params.read_yaml(paths.PARAMS)
    given = {"tasks": arguments.tasks, "limit": arguments.limit, "val_tokens": arguments.tokens}
    values["eval"] |= {k: v for k, v in given.items() if v is not None}
    values["eval"] |= {"baselines": [], "target": None}
    settings = pipeline.check(values, "reprolm eval")
    out = arguments.out or paths.state() / "eval" / time.strftime("%Y%m%d-%H%M%S")
    if out.exists():
        raise UserError(f"{out} exists already. Name a new folder.")
    if arguments.length is not None and arguments.length < 1:
        raise UserError(f"--length is {arguments.length}, but should be 1 or more.")
    environment.apply(settings.hardware)  # Before torch loads.
    from reprolm.study import comparing, plots
    from reprolm.study.candidates import candidates

    chosen = list({c.name: c for name in arguments.models for c in candidates(name)}.values())
    paths.scratch().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=paths.scratch(), prefix=".eval-") as work:
        found = comparing.compare(chosen, settings, arguments.length, Path(work))
    table = _table(found)
    files.write_json(out / "scores.json", table)
    comparing.save_examples(found, out)
    if any(each.step for each in chosen):
        panels = {figure: partial(_over_steps, chosen, rows) for figure, rows in table.items()}
        files.write_text(out / "steps.svg", plots.svg(panels))

    for figure, rows in table.items():
        lines = [[name, f"{row['value']:.4f}", *_against(row)] for name, row in rows.items()]
        print("\n" + aligned([[figure, "", f"minus {next(iter(rows))}", ""], *lines]))
    bits = {name: {"val_bpb": row["value"]} for name, row in table.get(comparing.BITS, {}).items()}
    saved = [path.name for path in sorted(out.iterdir()) if path.suffix != ".jsonl"]
    print("", *unlearnt(bits), sep="\n")
    print(f"Intervals are paired, at 95%. {out} has {', '.join(saved)} and each example.")


def _table(found: "dict[str, Scores]") -> dict[str, dict[str, Row]]:
    """For each figure, each model's value, and its difference from the first that has one."""
    table: dict[str, dict[str, Row]] = {}
    for name, scores in found.items():
        for figure, value in scores.values.items():
            rows = table.setdefault(figure, {})
            first, row = found[next(iter(rows), name)], dict[str, float | None](value=value)
            if first is not scores:
                row |= {"difference": value - first.values[figure], "interval": None}
                if figure in scores.measures and figure in first.measures:
                    _, half = scores.measures[figure].minus(first.measures[figure])
                    row["interval"] = half if math.isfinite(half) else None
            rows[name] = row
    return table


def _against(row: Row) -> list[str]:
    if (gap := row.get("difference")) is None:
        return ["", ""]
    if (half := row["interval"]) is None:
        return [f"{gap:+.4f}", "no interval"]
    return [f"{gap:+.4f} +- {half:.4f}", "within the noise" if abs(gap) <= half else ""]


def _over_steps(chosen: "list[Candidate]", rows: dict[str, Row], axes: Any) -> None:
    """A line for each run, and a level for each model that is no checkpoint."""
    lines: dict[str, list[tuple[int, Any]]] = {}
    for each in (each for each in chosen if each.run and each.step and each.name in rows):
        lines.setdefault(str(each.run), []).append((each.step or 0, rows[each.name]["value"]))
    for name, points in lines.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=name)
    levels = rows.keys() - {each.name for each in chosen if each.step}
    for number, name in enumerate(sorted(levels), len(lines)):
        axes.axhline(rows[name]["value"], linestyle="--", color=f"C{number}", label=name)
    axes.set_xlabel("step")
