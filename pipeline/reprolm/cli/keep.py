"""`reprolm keep [STAGE ...]`"""

import argparse
import sys

from reprolm.core import paths, stage_code
from reprolm.core.errors import UserError, warn
from reprolm.runtime import job
from reprolm.workspace import first_release, keeping, staleness

_MOST_FILES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="default: every stage")


def run(arguments: argparse.Namespace) -> None:
    first_release.require_upgraded()
    with job.while_idle():
        accepted = keeping.keep(arguments.stages)
    for stage, edits in accepted.items():
        more = f" and {len(edits) - _MOST_FILES} more" * (len(edits) > _MOST_FILES)
        print(
            f"{stage} is kept"
            + f", under the edits of {', '.join(edits[:_MOST_FILES])}{more}" * bool(edits)
        )
    if accepted:
        print(f"Commit {paths.LOCK} and {stage_code.KEPT} together with the edits.", flush=True)
    else:
        print("No finished or interrupted stage has edits to accept.", flush=True)
    _publish()


def _publish() -> None:
    """Write the provenance again, if all that it lacks is the accepted edits."""
    try:
        stale = [verdict for verdict in staleness.verdicts() if verdict.reasons]
    except UserError as error:
        warn(f"the next `dvc repro` will stop: {error}")
        return
    others = [
        verdict.stage
        for verdict in stale
        if verdict.stage not in keeping.PUBLISHERS
        or any(reason.kind not in ("code", "spec") for reason in verdict.reasons)
    ]
    if others:
        print(f"Still stale: {', '.join(others)}. `reprolm why` gives the reasons.")
    elif stale:
        print("Writing the export's provenance and the report again.", flush=True)
        repro = [sys.executable, "-m", "dvc", "repro", "--single-item", "resolve"]
        sys.exit(job.run([*repro, *keeping.PUBLISHERS]))
