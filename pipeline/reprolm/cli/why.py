"""`reprolm why [STAGE]`"""

import argparse

from reprolm.cli.terminal import harmless
from reprolm.core.progress import duration
from reprolm.workspace import keeping, staleness
from reprolm.workspace.staleness import Verdict

_MOST_REASONS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "stage", nargs="?", metavar="STAGE", help="only what `dvc repro STAGE` would run"
    )


def run(arguments: argparse.Namespace) -> None:
    verdicts = staleness.verdicts()
    names = [staleness.RESOLVE, *(verdict.stage for verdict in verdicts)]
    wanted = set(keeping.named([arguments.stage] if arguments.stage else [], names))
    for verdict in reversed(verdicts):
        if verdict.stage in wanted and not verdict.frozen:
            wanted.update(verdict.upstream)
    chosen = [verdict for verdict in verdicts if verdict.stage in wanted]
    stale = [verdict for verdict in chosen if verdict.reasons or verdict.after]
    print(harmless("\n".join(map(_shown, stale))) or "Nothing is stale, so only resolve will run.")
    if frozen := [verdict.stage for verdict in chosen if verdict.frozen]:
        print(f"\nFrozen, whatever changes: {', '.join(frozen)}.")
    if any(reason.kind == "code" for verdict in stale for reason in verdict.reasons):
        print("\nIf the edits of the code change no result, `reprolm keep` accepts them.")


def _shown(verdict: Verdict) -> str:
    took = "" if verdict.seconds is None else f" (last time {duration(verdict.seconds)})"
    if not verdict.reasons:
        return f"{verdict.stage} runs only if {' or '.join(verdict.after)} gives other output{took}"
    lines = [reason.text for reason in verdict.reasons]
    if len(lines) > _MOST_REASONS + 1:
        lines[_MOST_REASONS:] = [f"and {len(lines) - _MOST_REASONS} more"]
    return "\n  ".join([f"{verdict.stage} is stale{took}:", *lines])
