"""What git says of the workspace."""

import os
import subprocess
from contextlib import suppress
from typing import Any

from reprolm.core import paths, stage_code

CODE = (*stage_code.FOLDERS, str(paths.PIPELINE))


def ask(*arguments: str) -> str:
    """The output of a git command, or nothing when it fails or git is missing."""
    with suppress(FileNotFoundError):
        done = subprocess.run(["git", *arguments], capture_output=True, text=True)
        return "" if done.returncode else done.stdout.strip()
    return ""


def state() -> dict[str, Any]:
    """The commit, and whether the code has edits beyond it."""
    # An experiment runs on a temporary commit; DVC names the one that the user has.
    commit = os.environ.get("DVC_EXP_BASELINE_REV") or ask("rev-parse", "--verify", "-q", "HEAD")
    changed = commit and (
        ask("diff", "--name-only", commit, "--", *CODE)
        or ask("ls-files", "-o", "--exclude-standard", "--", *CODE)
    )
    return {"commit": commit or None, "code_changed": bool(changed)}
