"""The `reprolm` command."""

import argparse
import importlib
import os
import signal
import sys
from importlib import metadata
from pathlib import Path

from reprolm.core.errors import UserError, plain_errors
from reprolm.core.processes import tune_garbage_collector
from reprolm.core.quiet import silence_dependencies

# Each is a module here with `add_arguments(parser)` and `run(arguments)`.
COMMANDS = {
    "init": "make a new git and DVC workspace, ready to run",
    "use": "compose a recipe and overrides into params.yaml",
    "why": "say what the next dvc repro will run, and why",
    "keep": "accept an edit of the code as harmless",
    "upgrade": "bring this workspace to the installed release",
    "check": "for CI: run your settings in small, and compare with the committed figures",
    "doctor": "check this machine before it trains",
    "prove": "check and time training on one card, beside the transformers Trainer",
    "plan": "estimate a run's memory, disk, time and cost",
    "fetch": "download all that a run needs, for nodes with no internet",
    "inspect": "show what the filter kept and dropped, with the counts",
    "summary": "print the last run's metrics and samples",
    "chat": "talk to a model",
    "eval": "score checkpoints, folders and Hub models side by side",
    "study": "let small runs decide: seeds, sweeps, scaling ladders and mixes",
    "checkpoints": "list, prune, export or share training checkpoints",
    "disk": "show where the disk has gone, and free what nothing needs",
    "convert": "convert a model to GGUF or Megatron, or back from Megatron",
    "speculate": "measure speculative decoding with a draft model",
    "trace": "find which documents hold a passage, or made up a step",
    "verify": "check every artifact against the export's provenance",
    "register": "add the export to MLflow's model registry",
    "ui": "open MLflow's web page on this machine",
}
_INSTALLED_CODE = ("init", "upgrade")
_NEED_WHAT_WAS_PULLED = ("checkpoints", "eval", "plan", "doctor")
_TAKE_A_LIST = ("use", "eval")
_ANYWHERE = ("init", "prove", "chat", "convert", "speculate")


def main() -> None:
    silence_dependencies()
    tune_garbage_collector()
    workspace = _find_workspace()
    command = sys.argv[1] if len(sys.argv) > 1 else None
    if workspace and command not in _INSTALLED_CODE:
        if command in COMMANDS and not (workspace / f"pipeline/reprolm/cli/{command}.py").exists():
            sys.exit(f"error: this workspace's release has no `{command}`. Run `reprolm upgrade`.")
        _run_its_code(workspace)
    parser = argparse.ArgumentParser(prog="reprolm", description="Raw text to a language model.")
    # Only an installed package has one, and `prove` also runs from a bare clone.
    version = "" if command in COMMANDS else metadata.version("reprolm")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name == command:
            module = importlib.import_module(f"reprolm.cli.{name}")
            module.add_arguments(subparser)
    if command in _TAKE_A_LIST:  # An option may stand in the middle of it.
        arguments = commands.choices[command].parse_intermixed_args(sys.argv[2:])
    else:
        arguments, rest = parser.parse_known_args()
        if rest and ("words" not in arguments or any(word.startswith("-") for word in rest)):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        getattr(arguments, "words", []).extend(rest)
    with plain_errors():
        if command not in _ANYWHERE and getattr(arguments, "study", None) != "fit":
            if workspace is None:
                raise UserError(f"{Path.cwd()} is in no workspace. `reprolm init DIR` makes one.")
            os.chdir(workspace)
        if command in _NEED_WHAT_WAS_PULLED:
            importlib.import_module("reprolm.hub.starts").restore()
        try:
            module.run(arguments)
            sys.stdout.flush()
        except BrokenPipeError:  # The reader has had enough, as `head` does.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + signal.SIGPIPE)


def _find_workspace() -> Path | None:
    folders = (Path.cwd(), *Path.cwd().parents)
    whole = (f for f in folders if (f / "dvc.yaml").is_file() and (f / "pipeline/reprolm").is_dir())
    return next(whole, None)


def _run_its_code(workspace: Path) -> None:
    """A workspace has its own copy of the library, which may be edited or of another release."""
    code = workspace / "pipeline"
    if Path(__file__).resolve() != (code / "reprolm/cli/main.py").resolve():
        search = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
        if os.environ.get("PYTHONPATH", "").split(os.pathsep)[0] == str(code):
            sys.exit(f"error: {code / 'reprolm'} is incomplete. Restore it with git.")
        command = [sys.executable, "-P", "-m", "reprolm.cli.main", *sys.argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "PYTHONPATH": search})


if __name__ == "__main__":
    main()
