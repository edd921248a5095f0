"""Which run stands behind a model, and which rows it drew at each step. No torch is needed.

All comes from what the run recorded. Today's `params.yaml` may describe a run that never was.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reprolm.core import dvc_files, files, paths, phases, workdir
from reprolm.core.errors import UserError
from reprolm.data.rows import chat_rows
from reprolm.data.rows.layout import INPUTS, Dataset
from reprolm.data.rows.token_rows import open_split
from reprolm.train.loop import runs
from reprolm.train.loop.mixture import Mixture
from reprolm.train.loop.parents import parent_of, position
from reprolm.train.loop.runs import Run, short

Facts = dict[str, Any]


@dataclass(frozen=True)
class Leg:
    """The steps that one run took: a branch has its parent's before its own.

    Steps count from 1, as in the logs. `data` has only the sources whose rows are still on disk.
    """

    after: int
    last: int
    first_sample: int
    batch: int
    data: Mixture
    padding: int = 0
    """Blank rows at the end of the last step's batch."""

    def sample(self, done: int) -> int:
        blank = self.padding * (done == self.last)
        return self.first_sample + (done - self.after) * self.batch - blank

    @property
    def lost(self) -> list[str]:
        """The sources that it drew from, and that have changed since."""
        weights = self.data.weights
        return [name for name in weights if weights[name] and name not in self.data.sources]


@dataclass(frozen=True)
class History:
    """The steps behind a phase's model, of which `done` have been taken."""

    phase: str
    title: str
    run: Run | None = None
    done: int = 0
    legs: list[Leg] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What the model may have seen, beyond what `legs` can tell."""

    @property
    def length(self) -> int:
        """The length of a row. A leg of another length has no sources."""
        return next((leg.data.length for leg in self.legs if leg.data.sources), 1)

    def steps_of(self, source: str, rows: list[int]) -> list[int] | None:
        """Every step that draws one of these rows, also those to come. None if unknown."""
        known = [leg for leg in self.legs if source not in leg.lost]
        if self.gaps and not known:
            return None
        steps = set()
        for leg in (leg for leg in known if source in leg.data.sources):
            whole = [row for row in rows if row < len(leg.data.sources[source])]
            for sample in leg.data.samples_of(
                source, whole, leg.first_sample, leg.sample(leg.last)
            ):
                steps.add(leg.after + (sample - leg.first_sample) // leg.batch + 1)
        return sorted(steps)

    def rows_of(self, step: int) -> list[tuple[str, int, Dataset]]:
        """The source and row of each sequence in a step's batch."""
        leg = next((leg for leg in self.legs if leg.after < step <= leg.last), None)
        if leg is None:
            steps = f"Its steps are 1 to {self.legs[-1].last}." if self.legs else ""
            raise UserError(" ".join([f"{self.title}.", *(self.gaps or [steps])]).strip())
        samples = range(leg.sample(step - 1), leg.sample(step))
        if any(leg.data.turn(sample)[0] in leg.lost for sample in samples):
            raise UserError(
                f"{' '.join(self.gaps)} Bring that data back with `git checkout` and "
                "`dvc checkout`, or train on today's with `dvc repro`."
            )
        return [(name, row, leg.data.sources[name]) for name, row in map(leg.data.locate, samples)]


def history(phase: str, run: Run | None = None) -> History:
    """The history of `run`, or else of the phase's model, or else of its latest unfinished run."""
    model = paths.MODELS / phase
    if run is None and (model / paths.SKIPPED).exists():
        return History(phase, f"{phase} was skipped")
    if run is None and (model / "config.json").exists():
        if not (model / paths.PROBE).exists():
            gap = f"{model} is model.init_from, whose own training data is not known here."
            return History(phase, f"{phase} took no steps", gaps=[gap])
        made = [each for each in runs.all_runs(phase) if made_model(phase, each)]
        if not made:
            return _from_lock(phase)
        run = made[-1]
    if run is None:
        waiting = [each for each in runs.all_runs(phase) if not each.facts()["finished"]]
        if not waiting:
            return History(phase, f"{model} has not been made yet")
        run = ([each for each in waiting if workdir.in_use(each.folder.parent)] or waiting)[-1]
    facts = run.facts()
    steps = facts["identity"]["steps"]
    if made_model(phase, run):
        state = f"which made {model} in {(done := run.chosen_step()):,} steps"
    else:
        parent = facts["lineage"].get("parent")
        done = max([*run.steps(), *logged(run), parent["step"] if parent else 0])
        state = f"which has reached step {done:,} of {steps:,}"
    title = f"{phase}: {short(run.folder)}, {state}"
    return History(phase, title, run, done, *_legs_and_gaps(phase, facts))


def first_phase() -> str:
    """The first phase that trained: pretraining, unless the pipeline only fine-tunes."""
    adopted = (paths.PRETRAIN / "config.json").exists() and not (
        paths.PRETRAIN / paths.PROBE
    ).exists()
    later = phases.trained()[1:]
    return later[0].name if adopted and later else paths.PRETRAIN.name


def run_at(folder: Path) -> tuple[str, Run]:
    """The phase and the run of a folder that the user named."""
    # By pattern, since the folder may lie under another scratch folder than today's.
    for phase in phases.PHASES:
        if (folder / runs.RUN_FACTS).is_file() and folder.match(runs.pattern(phase)):
            return phase, Run(folder)
    raise UserError(f"{folder} is no run's folder. `reprolm checkpoints` lists them.")


def made_model(phase: str, run: Run) -> bool:
    return run.made(paths.MODELS / phase)


def logged(run: Run) -> dict[int, Facts]:
    """The figures of each step whose training loss was logged."""
    return {int(entry["step"]): entry for entry in runs.read_log(run.log) if "loss" in entry}


def _legs_and_gaps(phase: str, facts: Facts) -> tuple[list[Leg], list[str]]:
    try:
        legs = list(_legs(phase, facts, facts["identity"]["steps"]))
    except UserError as error:
        return [], [f"The steps of {phase} cannot be traced: {error}"]
    gaps = [
        f"Steps {leg.after + 1:,} to {leg.last:,} of {phase} drew on {', '.join(leg.lost)} as it "
        "was before its tokens or model.length changed, so they cannot be traced. The weights may "
        "hold text that has gone since."
        for leg in legs
        if leg.lost
    ]
    if "model.start" in facts["identity"]:
        gaps.append(f"{phase} began from model.init_from, whose own data is not known here.")
    return legs, gaps


def _legs(phase: str, facts: Facts, last: int) -> Iterator[Leg]:
    """The legs up to step `last`, oldest first. `facts` are a run's or a checkpoint's."""
    identity, lineage = facts["identity"], facts["lineage"]
    sources, checksum = _on_disk(phase, identity)
    if checksum != identity["tokens"]:
        then = lineage.get("sources", {})
        now = runs.source_checksums() if then else {}
        sources = {name: sources[name] for name in now if now[name] == then.get(name)}
    data, batch = Mixture(sources, identity["mix"], identity["seed"]), identity["batch"]
    padding = identity.get("padding", 0) * (last == identity["steps"])
    if parent := lineage.get("parent"):
        for leg in _legs(phase, parent, parent["step"]):
            alike = parent["identity"]["length"] == identity["length"]
            yield leg if alike else replace(leg, data=replace(leg.data, sources={}))
        at = position(parent, identity["length"])
        data = data.continuing(at["sample"], at["drawn"])
        first = at["sample"] + identity["skip"] * batch
        yield Leg(parent["step"], last, first, batch, data, padding)
    else:
        yield Leg(0, last, 0, batch, data, padding)


def _on_disk(phase: str, identity: Facts) -> tuple[Mapping[str, Dataset], str]:
    """Today's rows, and the checksum that a run on them has in its identity."""
    if phases.PHASES[phase].chat:
        return chat_rows.open_chats(phase, "train"), chat_rows.checksum(phase)
    found = open_split("train", identity["length"], identity["masks"])
    sources = {name: rows for name, rows in found.items() if len(rows)}
    return sources, files.digest(files.read_manifest(paths.TOKENS)["files"])


def _from_lock(phase: str) -> History:
    """Rebuild the history of a model that came by `dvc pull`, without its run's folder."""
    model = paths.MODELS / phase
    title = f"{phase}: {model}, as {paths.LOCK} describes it"
    with suppress(UserError, KeyError):
        facts = _locked_facts(phase)
        found = History(
            phase, title, None, facts["identity"]["steps"], *_legs_and_gaps(phase, facts)
        )
        # The probe's tokens open the last row that the run drew, so they check all of the above.
        _, row, rows = found.rows_of(found.done)[-1]
        ids = files.read_json(model / paths.PROBE)["ids"]
        if rows.row(row)[INPUTS, : len(ids)].tolist() == ids:
            best = files.read_json(paths.METRICS / f"{phase}.json").get("best_step")
            return replace(found, done=best or found.done)
    gap = (
        f"{model} was not made from today's data, or not as {paths.LOCK} says, and its run is "
        f"not in {short(paths.scratch())}. So its steps cannot be traced, and it may hold other "
        "text."
    )
    return History(phase, f"{phase}: {model}", gaps=[gap])


def _locked_facts(phase: str) -> Facts:
    """What `run.json` would say of the order of the data."""
    stage, figures = dvc_files.locked()[phase], files.read_json(paths.METRICS / f"{phase}.json")
    values = dvc_files.params_of(stage)
    if any(path.is_relative_to(paths.SPECS.parent) for path in outdated(phase)):
        raise UserError("its data has changed")
    skip, lineage = (
        values.get(f"{phase}.skip_steps", 0),
        {"parent": parent_of(phases.PHASES[phase])},
    )
    identity = {"seed": values["seed"], "steps": figures["steps"], "skip": skip}
    if phase == phases.PRETRAIN.name:
        identity |= {"length": values["model.length"], "masks": values["pretrain.document_masks"]}
        if files.read_json(paths.MODEL_SPEC)["name"]:
            identity["model.start"] = None
    sources, identity["tokens"] = _on_disk(phase, identity)
    mix = values.get(f"{phase}.mix")
    identity["mix"] = {name: mix[name] if mix else len(rows) for name, rows in sources.items()}
    if not sources:
        raise UserError("it has no data")
    length = identity["length"] = next(iter(sources.values())).length
    steps, rows = figures["steps"], figures["tokens"] // length
    if parent := lineage.get("parent"):
        at = position(parent, length)
        steps, rows = steps - parent["step"], rows - at["sample"] + at["skipped"]
    batch = rows // steps if values["trial"] else values[f"{phase}.batch"]
    if not 0 <= steps * batch - rows < batch:
        raise UserError("its figures are of another run")
    identity |= {"batch": batch, "padding": steps * batch - rows}
    return {"identity": identity, "lineage": lineage}


def outdated(stage: str) -> list[Path]:
    """The specs and outputs that have changed since a stage ran on them, by `dvc.lock`."""
    stages = dvc_files.locked()
    made = {out["path"]: out.get("md5") for each in stages.values() for out in each.get("outs", [])}

    def changed(path: Path, md5: str) -> bool:
        if path.is_relative_to(paths.SPECS) and path.is_file():
            return not dvc_files.has_read(stages[stage], path)
        return not path.exists() or made.get(str(path), md5) != md5

    deps = {Path(dep["path"]): dep.get("md5") for dep in stages.get(stage, {}).get("deps", [])}
    return [path for path, md5 in deps.items() if changed(path, md5)]
