"""Resolve's part in a branch: pinning its checkpoint, and refusing it before any output goes."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from reprolm.config.pipeline import Params
from reprolm.core import files, marks, paths
from reprolm.core.errors import UserError, say
from reprolm.core.phases import PHASES, PRETRAIN, Phase
from reprolm.data.rows.vocabulary import optional_json
from reprolm.hub import published
from reprolm.hub.pinning import pinned
from reprolm.train.loop import runs
from reprolm.train.loop.parents import branch_rope, check_parent, parent_of

LAST = "last"


def pin_branch(phase: Phase, asked: str | None) -> None:
    """With a copy of its facts, so that a branch still resumes when its parent has been pruned."""
    path, name = phase.branch_spec, asked
    previous = files.read_json(path) if path.exists() else {}
    if asked == LAST:
        name = previous["name"] if previous.get(LAST) else str(runs.short(_last(phase)))
    spec = pinned(previous, f"{phase.name}.branch_from", name, None, [paths.CHECKPOINT_FACTS])
    if name and (facts := paths.stored(name) / paths.CHECKPOINT_FACTS).is_file():
        spec["facts"] = files.read_json(facts)
    spec.pop(LAST, None)
    files.write_json(path, spec | {LAST: True} if asked == LAST else spec)


def forget_last(phase: Phase) -> None:
    """Have the next resolve choose `last` again, unless the branch has yet to make its model."""
    if (phase.model / paths.PROBE).exists() and (spec := optional_json(phase.branch_spec)).pop(
        LAST, None
    ):
        files.write_json(phase.branch_spec, spec)


def _last(phase: Phase) -> Path:
    """Of the run that made the phase's model, which `dvc exp apply` may have chosen."""
    finished = [run for run in runs.all_runs(phase.name) if run.facts()["finished"]]
    # `reprolm why` resolves in a folder that has no models.
    model = phase.model if paths.MODELS.exists() else paths.root() / phase.model
    if (model / paths.PROBE).exists():
        finished = [run for run in finished if run.made(model)]
    if not (finished and finished[-1].steps()):
        raise UserError(
            f"{phase.name}.branch_from is last, but the last run of {phase.name} has no checkpoint "
            "here. Whoever trained it can run `reprolm checkpoints share`. To take only its "
            f"weights, copy {phase.model} to {paths.SNAPSHOTS}/NAME and set model.init_from."
        )
    run = finished[-1]
    step = run.before_decay() or run.steps()[-1]
    say(f"{phase.name}.branch_from: last is {runs.short(run.checkpoint(step))}")
    return run.checkpoint(step)


def parents_tokenizer() -> str | None:
    """The folder of the tokenizer that pretraining must keep, if it is a branch."""
    if not (parent := parent_of(PRETRAIN)):
        return None
    name = str(runs.Run(Path(parent["name"]).parent).model)
    was_pinned = optional_json(paths.TOKENIZER_SPEC).get("name") == name
    return name if was_pinned or paths.stored(name).is_dir() else None


def check_branches(settings: Params) -> None:
    """As far as the settings tell. A stage checks the rest, such as the length of an epoch."""
    for phase in PHASES.values():
        if parent := parent_of(phase):
            own = getattr(settings, phase.name)
            ours = {"seed": settings.seed, "optimizer": own.optimizer, "steps": own.steps}
            check_parent(phase.name, parent, ours if phase.chat else ours | _model(settings))
    if settings.model.init_from is None:
        branch_rope(settings.model, parent_of(PRETRAIN))
    if settings.tokenizer.init_from and (name := parents_tokenizer()):
        _check_tokenizer(paths.stored(name) / "tokenizer.json")


def _model(settings: Params) -> dict[str, Any]:
    """The model's entries in a run's identity."""
    if settings.model.init_from:
        return {"model.start": published.digest(files.read_json(paths.MODEL_SPEC))}
    return {f"model.{key}": value for key, value in marks.counted(settings.model, ())}


def _check_tokenizer(theirs: Path) -> None:
    if theirs.exists() and (folder := published.fetch(paths.TOKENIZER_SPEC, ["tokenizer.json"])):
        ours, kept = (
            Tokenizer.from_file(str(p)).get_vocab() for p in (folder / theirs.name, theirs)
        )
        if not ours.items() <= kept.items():
            raise UserError(
                "tokenizer.init_from is another tokenizer than pretrain.branch_from was trained "
                "with. Set it to null, and the branch keeps its parent's."
            )
