"""`reprolm disk [--free] [--all]`"""

import argparse

from reprolm.cli.score_tables import aligned
from reprolm.core.errors import UserError
from reprolm.workspace import disk_use, dvc_lock

_UNITS = ((1e12, "TB"), (1e9, "GB"), (0, "MB"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--free", action="store_true", help="delete what is marked as not needed")
    parser.add_argument("--all", action="store_true", help="also models that nothing names")


def run(arguments: argparse.Namespace) -> None:
    with dvc_lock.repository() as repo, repo.lock:
        if arguments.free and disk_use.is_busy():
            raise UserError("a stage is running, and its outputs are in no lock yet. Wait for it.")
        shares = disk_use.shares(repo, arguments.all)
        sizes = disk_use.sizes(shares)
        rows = [
            [share.title, _shown(size), "" if share.needed else "not needed"]
            for share, size in zip(shares, sizes, strict=True)
        ]
        print(aligned([*rows, ["all, with a linked file counted once", _shown(sum(sizes)), ""]]))
        spare = sum(size for share, size in zip(shares, sizes, strict=True) if not share.needed)
        if arguments.free:
            for share in (share for share in shares if not share.needed):
                disk_use.free(share)
            print(f"\nFreed {_shown(spare)}.")
        elif spare:
            print(f"\n--free frees {_shown(spare)}. `dvc exp remove` lets more go.")


def _shown(size: int) -> str:
    unit, name = next(each for each in _UNITS if size >= each[0])
    return f"{size / (unit or 1e6):,.1f} {name}"
