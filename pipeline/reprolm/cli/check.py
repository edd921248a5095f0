"""`reprolm check [--update] [--demo-data]`"""

import argparse
import sys

from reprolm.workspace import checking
from reprolm.workspace.checking import Row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--update", action="store_true", help=f"write new figures to {checking.COMMITTED}")
    add("--demo-data", action="store_true", help="run your settings on the demo's sources")


def run(arguments: argparse.Namespace) -> None:
    rows = checking.check(arguments.update, arguments.demo_data)
    failed = any(row.fault for row in rows)
    print(f"### reprolm check: {'failed' if failed else 'passed'}\n")
    print("| Run | Figure | Now | Committed | Noise | Verdict |\n|---|---|--:|--:|--:|---|")
    for row in rows:
        numbers = ("" if n is None else f"{n:.3f}" for n in (row.now, row.committed, row.noise))
        print("| " + " | ".join([row.run, row.figure, *numbers, _verdict(row)]) + " |")
    if failed:
        sys.exit(1)


def _verdict(row: Row) -> str:
    if row.fault:
        return f"**{row.fault}**"
    if row.now is None or row.committed is None or row.noise is None:
        return ""
    return "better" if row.now < row.committed - row.noise else "same"
