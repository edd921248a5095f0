"""`reprolm upgrade [--dry-run] [--base COMMIT]`"""

import argparse
from pathlib import Path

from reprolm.runtime import job
from reprolm.workspace import release_files, upgrading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only say what would happen")
    parser.add_argument(
        "--base", metavar="COMMIT", help="the last release's commit, where the history hides it"
    )


def run(arguments: argparse.Namespace) -> None:
    release = f"reprolm {release_files.version()}"
    if arguments.dry_run:
        plan = upgrading.plan(arguments.base)
    else:
        with job.while_idle():
            committed = upgrading.apply(plan := upgrading.plan(arguments.base))
    if plan.merged:
        print(f"{'Would merge' if arguments.dry_run else 'Merged'} {release} with your edits.")
    elif Path.cwd().resolve() == release_files.ROOT:
        print(
            f"The installed {release} is this workspace's own code. For a later one, `git pull` "
            "in a clone of the project, or else install it with pip; then upgrade again."
        )
    else:
        print(f"The workspace has the code of the installed {release}.")
    if plan.kept:
        print(f"Finished stages that the release leaves finished: {', '.join(plan.kept)}.")
    if plan.values:
        print(f"Keys that it sets in params.yaml: {', '.join(plan.values)}.")
    for note in plan.notes:
        print(note)
    if arguments.dry_run:
        print("Nothing was changed.")
    else:
        if not committed:
            print("Commit params.yaml, dvc.lock and data/specs before you queue an experiment.")
        print("CHANGELOG.md says what is new, and `reprolm why` what `dvc repro` will run.")
