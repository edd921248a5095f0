"""`reprolm init DIR [--from WORKSPACE]`"""

import argparse
from pathlib import Path

from reprolm.workspace import creation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")
    parser.add_argument(
        "--from",
        dest="origin",
        metavar="WORKSPACE",
        type=Path,
        help="copy this workspace's last commit, and share its DVC cache and .venv",
    )


def run(arguments: argparse.Namespace) -> None:
    folder: Path = arguments.folder.absolute()
    if arguments.origin:
        creation.create_from(arguments.origin.resolve(), folder)
        print(f"Made {folder}, with the finished stages of {arguments.origin.resolve()}.")
    else:
        creation.create(folder)
        print(f"Made {folder}. In it, run `dvc repro`; for a quick try, `reprolm use smoke` first.")
