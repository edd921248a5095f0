"""`reprolm verify [--replay [FROM] | --repair]`"""

import argparse
import re
from pathlib import Path

from reprolm.cli.terminal import harmless
from reprolm.core import params, paths
from reprolm.core.checksums import REPAIR
from reprolm.core.errors import UserError
from reprolm.core.phases import PHASES
from reprolm.provenance.record import artifacts
from reprolm.provenance.trace.history import History, first_phase, history, run_at
from reprolm.runtime import environment, job
from reprolm.runtime.settings import HardwareSettings

TOLERANCE = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def start(text: str) -> str | Path:
        return text if text in ("", *PHASES) else Path(text).absolute()

    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--repair",
        action="store_true",
        help="delete each output that is not as dvc.lock has it, and its damaged copy in the cache",
    )
    mode.add_argument(
        "--replay",
        nargs="?",
        const="",
        type=start,
        metavar="FROM",
        help="also train again from a checkpoint to the next, and compare. FROM is a phase, a run "
        "or a checkpoint (default: the first phase that trained)",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        default=TOLERANCE,
        metavar="SHARE",
        help="where a replay cannot be exact, as on a GPU: the largest difference, as a share of "
        f"the distance that its steps moved the weights (default: {TOLERANCE})",
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.repair:
        return _repair()
    if not 0 <= arguments.tolerance < 1:
        raise UserError("--tolerance must be from 0 to below 1, at which no training would pass.")
    # First, so that a misspelt name does not wait for the checksums of a corpus.
    chosen = None if arguments.replay is None else _choose(arguments.replay)
    faults = []
    if chosen and not paths.EXPORT.exists():
        print(f"There is no {paths.EXPORT} yet, so no artifact was checked.")
    elif differences := artifacts.differences():
        print(harmless("\n".join(differences)))
        count = (
            f"{len(differences):,} artifacts differ" if differences[1:] else "1 artifact differs"
        )
        faults.append(f"{count} from the provenance. {REPAIR}")
    else:
        print("Every artifact is as the export's provenance lists it.", flush=True)
    if chosen:
        values = params.read_yaml(paths.PARAMS).get("hardware", {}) if paths.PARAMS.exists() else {}
        environment.apply(params.validate(HardwareSettings, values, paths.PARAMS))
        from reprolm.provenance.trace.replay import replay  # Only now, as it imports torch.

        outcome = replay(*chosen, arguments.tolerance)
        print(outcome.sentence, flush=True)
        faults += [] if outcome.passed else ["the replay did not give the weights that were kept."]
    if faults:
        raise UserError(" And ".join(faults))


def _repair() -> None:
    from reprolm.workspace import repair  # Only now, as it imports DVC.

    with job.while_idle():
        damaged = repair.delete_damaged()
    for path in damaged:
        print(harmless(f"deleted {path}"))
    if damaged:
        print("Now run `dvc pull` if a remote has them, or else `dvc repro`.")
    else:
        print("No output is damaged. If some are missing or extra, run `dvc repro`.")


def _choose(start: str | Path) -> tuple[History, int | None]:
    """The run to replay, and the step to start from if one was named."""
    if isinstance(start, Path):
        if not (named := re.fullmatch(r"step-(\d+)", start.name)):
            return history(*run_at(start)), None
        if not start.is_dir():
            raise UserError(f"there is no checkpoint {start}. `reprolm checkpoints` lists them.")
        return history(*run_at(start.parent)), int(named[1])
    return history(start or first_phase()), None
