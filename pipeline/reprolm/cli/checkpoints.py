"""`reprolm checkpoints [list | prune | export | share]`"""

import argparse
import json
import re
import sys
import textwrap
from pathlib import Path

from reprolm.config.starts_spec import SHARED, in_scratch
from reprolm.core import files, paths, workdir
from reprolm.core.errors import UserError
from reprolm.core.params import flatten
from reprolm.core.phases import PHASES, PRETRAIN, Phase
from reprolm.data.rows.vocabulary import optional_json
from reprolm.runtime import job
from reprolm.train.loop.runs import Run, all_runs, read_log, short


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    actions.add_parser("list", help="every run and its checkpoints (the default)")
    prune = actions.add_parser(
        "prune", help="delete older checkpoints of runs that are not running"
    )
    prune.add_argument(
        "runs", nargs="*", type=path, metavar="RUN", help="run folders (default: all)"
    )
    prune.add_argument(
        "--keep", type=int, default=1, help="newest ones to keep in each (default: 1)"
    )
    prune.add_argument("--dry-run", action="store_true", help="only say what would go")
    export = actions.add_parser("export", help="write a checkpoint as a Hugging Face folder")
    export.add_argument("folder", metavar="DIR", type=path, help="a new folder")
    export.add_argument(
        "--from", dest="checkpoint", type=path, help="default: the newest of pretrain's only run"
    )
    share = actions.add_parser("share", help="have `dvc push` pass on a model's last checkpoints")
    share.add_argument("phase", nargs="?", choices=PHASES, default=PRETRAIN.name)
    share.add_argument("--stop", action="store_true", help="share them no longer")


def run(arguments: argparse.Namespace) -> None:
    if arguments.action == "prune":
        _prune([Run(folder) for folder in arguments.runs], arguments.keep, arguments.dry_run)
    elif arguments.action == "export":
        _export(arguments.checkpoint or _newest(), arguments.folder)
    elif arguments.action == "share":
        _share(PHASES[arguments.phase], arguments.stop)
    else:
        _list()


def _list() -> None:
    if not (found := all_runs()):
        print(f"There are no training runs in {paths.scratch()}.")
    for phase in PHASES.values():
        own = [each for each in found if each.phase == phase.name]
        for each, differences in zip(own, _differences(own), strict=True):
            _show(each, phase, differences)


def _differences(runs: list[Run]) -> list[list[str]]:
    """For each run, its values of the settings in which the runs are not all alike."""
    settings = [
        dict(flatten(facts["identity"])) | {"code": facts["conditions"][-1].get("code")}
        for facts in map(Run.facts, runs)
    ]
    keys = dict.fromkeys(key for own in settings for key in own if key not in ("lr", "steps"))
    varied = [key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)]
    return [[f"{key}={_brief(own[key])}" for key in varied if key in own] for own in settings]


def _brief(value: object) -> str:
    """As `reprolm use` takes it. A checksum's start is enough to tell it from others."""
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return text[:6] if re.fullmatch("[0-9a-f]{40,}", text) else text


def _show(run: Run, phase: Phase, differences: list[str]) -> None:
    facts, steps = run.facts(), run.steps()
    state = "finished" if facts["finished"] else "unfinished"
    state = "running" if workdir.in_use(run.folder.parent) and not facts["finished"] else state
    words = [state, f"lr {facts['identity']['lr']}", f"{facts['identity']['steps']} steps"]
    words += [f"experiment {facts['experiment']}"] if facts.get("experiment") else []
    log = {int(entry["step"]): entry for entry in read_log(run.log)}
    if validated := [step for step in log if "val_loss" in log[step]]:
        step = run.chosen_step() if facts["finished"] else validated[-1]
        words.append(f"val_loss {log.get(step, log[validated[-1]])['val_loss']:.4f}")
    print(
        f"{short(run.folder)}: {', '.join(words)}" + f"  <- {phase.model}" * run.made(phase.model)
    )
    if differences:
        print(textwrap.indent(textwrap.fill(" ".join(differences), 100), "  "))
    best = run.chosen_step() if facts["finished"] else (run.best() or {}).get("step")
    marks = {run.before_decay(): "before the decay"} | ({best: "best"} if run.best() else {})
    for step in steps:
        size = sum(path.stat().st_size for path in run.checkpoint(step).iterdir())
        notes = [f"{k} {log[step][k]:.4f}" for k in ("loss", "val_loss") if k in log.get(step, {})]
        notes += [marks[step]] if step in marks else []
        print("  ".join(["", str(short(run.checkpoint(step))), f"{size / 1e6:,.1f} MB", *notes]))


def _prune(named: list[Run], keep: int, dry: bool) -> None:
    if keep < 0 or (keep == 0 and not named):
        raise UserError("--keep must be 1 or more, or 0 together with the runs to empty.")
    for each in named or all_runs():
        each.facts()  # For its message, when the folder is no run.
        if workdir.in_use(each.folder.parent):
            print(f"{short(each.folder)} is running, and is left alone.")
            continue
        for folder, named_by in each.surplus(keep, milestones=not keep).items():
            if named_by:
                print(f"keeping {short(folder)}, as {named_by} branches from it")
            else:
                print(f"{'would delete' if dry else 'deleting'} {short(folder)}")
        if not dry:
            each.prune(keep, milestones=not keep)


def _newest() -> Path:
    found = [each.checkpoint(steps[-1]) for each in all_runs("pretrain") if (steps := each.steps())]
    if not found:
        raise UserError(f"pretrain has no checkpoint in {paths.scratch()}.")
    if len(found) > 1:
        choices = "".join(f"\n  {short(folder)}" for folder in found)
        raise UserError(f"pretrain has several runs. Name a checkpoint with --from:{choices}")
    return found[0]


def _export(source: Path, out: Path) -> None:
    if out.exists():
        raise UserError(f"{out} exists already. Name a new folder.")
    from reprolm.workspace.snapshots import write_snapshot  # It imports torch.

    write_snapshot(source, out)
    print(f"Wrote {short(out)} from {short(source)}.")


def _share(phase: Phase, stop: bool) -> None:
    shared = {name: own for name, own in optional_json(SHARED).items() if name != phase.name}
    if not stop:
        made = [each for each in all_runs(phase.name) if each.made(phase.model) and each.steps()]
        if not made:
            raise UserError(f"the run that made {phase.model} has no checkpoint here.")
        wanted = {made[-1].steps()[-1], made[-1].before_decay(), made[-1].chosen_step()}
        steps = [step for step in made[-1].steps() if step in wanted]
        shared[phase.name] = [in_scratch(made[-1].checkpoint(step)) for step in steps]
    files.write_json(SHARED, shared)
    if code := job.run([sys.executable, "-m", "dvc", "repro", "starts"]):
        sys.exit(code)
    print(f"{paths.STARTS} is up to date. Commit, then `dvc push`.")
