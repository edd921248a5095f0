"""The folder of one training run: what it is, its checkpoints and its log. No torch is needed.

    .reprolm/PHASE/FINGERPRINT/run-N/{run.json, log.jsonl, model/, step-000100/, ...}

A fingerprint gets a second run when its first has finished and the code changes.
"""

import json
import os
import shlex
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reprolm.core import attempts, files, paths
from reprolm.core.branch_names import branch_names
from reprolm.core.errors import UserError, say
from reprolm.core.paths import CHECKPOINT_FACTS
from reprolm.model import config_file, generation

CHECKPOINT_FORMAT = 1
# Revision 2 sums packed attention and experts in another order. Before it, checkpoints name none.
KERNELS = 2
RUN_FACTS, RUN_FORMAT = "run.json", 1
# What an objective measures with the starting weights, before the first step.
REFERENCES = "reference"
Facts = dict[str, Any]


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / "log.jsonl"

    @property
    def model(self) -> Path:
        """The configuration and tokenizer, which make a checkpoint a whole model."""
        return self.folder / "model"

    @property
    def base(self) -> Path:
        """With LoRA, links to the starting model, whose frozen weights no checkpoint repeats."""
        return self.folder / "base"

    @property
    def outcome(self) -> Path:
        """The step that is passed on, with its validation and probe. Written after the last."""
        return self.folder / "outcome.json"

    @property
    def best_outcome(self) -> Path:
        return self.folder / "best.json"

    @property
    def phase(self) -> str:
        return self.folder.parents[1].name

    def best(self) -> Facts | None:
        """The outcome of the best step so far, while its checkpoint is there."""
        found = files.read_json(self.best_outcome) if self.best_outcome.exists() else None
        return found if found and found["step"] in self.steps() else None

    def chosen_step(self) -> int:
        """The step whose weights a run that has ended passes on."""
        return files.read_json(self.outcome).get("step", self.facts()["identity"]["steps"])

    def made(self, model: Path) -> bool:
        """Return whether this run produced a saved model, by comparing probe losses."""
        with suppress(UserError):
            return files.read_json(self.outcome)["probe"] == files.read_json(model / paths.PROBE)
        return False

    def before_decay(self) -> int | None:
        """The step of the checkpoint that a wsd run keeps from before its decay."""
        kept = (
            step for step in self.steps() if facts_of(self.checkpoint(step)).get("before_decay")
        )
        return next(kept, None)

    def create(self, identity: Facts, conditions: Facts, lineage: Facts) -> None:
        facts = {
            "format": RUN_FORMAT,
            "key": uuid.uuid4().hex,
            "experiment": os.environ.get("DVC_EXP_NAME"),
            "finished": False,
            "muon_by_gram": True,
            "identity": identity,
            "conditions": [conditions],
            "lineage": lineage,
        }
        files.write_json(self.folder / RUN_FACTS, facts)

    def facts(self) -> dict[str, Any]:
        facts = files.read_json(self.folder / RUN_FACTS)
        files.check_format(self.folder / RUN_FACTS, facts.get("format"), RUN_FORMAT)
        return facts

    def update(self, **facts: Any) -> None:
        files.write_json(self.folder / RUN_FACTS, self.facts() | facts)

    def checkpoint(self, step: int) -> Path:
        return self.folder / f"step-{step:06}"

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, oldest first."""
        names = (path.name.removeprefix("step-") for path in self.folder.glob("step-*"))
        return sorted(int(name) for name in names if name.isdigit())

    def stamp(self, step: int, machine: dict[str, Any]) -> dict[str, Any]:
        """What a new checkpoint must record for `trace` and `verify --replay`.

        `since` is the step from which the run has been under these conditions without a change.
        """
        facts, earlier = self.facts(), [other for other in self.steps() if other < step]
        conditions, since = {**facts["conditions"][-1], **machine}, 0
        if earlier:
            before = facts_of(self.checkpoint(earlier[-1]))
            since = before["since"] if before.get("conditions") == conditions else earlier[-1]
        lineage = facts["lineage"]
        return {"conditions": conditions, "since": since, "kernels": KERNELS, "lineage": lineage}

    def surplus(self, last: int, milestones: bool = False) -> dict[Path, str | None]:
        """The checkpoints that are neither among the newest, nor the best, nor kept for good.

        With each comes what names it in `branch_from`, if anything does. It must then stay.
        """
        older = self.steps()[:-last] if last else self.steps()
        if not milestones:
            best = self.best() or {}
            older = [s for s in older if s != best.get("step") and not _stays(self.checkpoint(s))]
        found = list(map(self.checkpoint, older))
        named = branch_points() if found else {}
        return {folder: named.get(folder.resolve()) for folder in found}

    def prune(self, last: int, milestones: bool = False) -> None:
        for folder, named_by in self.surplus(last, milestones).items():
            if not named_by:
                # Renamed first, so that a kill leaves no half checkpoint under a good name.
                folder.rename(folder.with_name(f".{folder.name}.partial"))
        for folder in self.folder.glob(".step-*.partial"):
            files.remove(folder)


def branch_points() -> dict[Path, str]:
    """Each checkpoint that the settings branch from, or a run that may resume or be replayed."""
    names = list(branch_names())
    for run in all_runs():
        facts = run.facts()
        if (parent := facts["lineage"].get("parent")) and (not facts["finished"] or run.steps()):
            names.append((parent["name"], str(short(run.folder))))
    return {paths.stored(str(name)).resolve(): place for name, place in reversed(names) if name}


def _stays(checkpoint: Path) -> bool:
    """Whether `keep_every` or wsd marked it when it was saved. Later settings do not undo that."""
    return any(map(facts_of(checkpoint).get, ("kept", "before_decay")))


def facts_of(checkpoint: Path) -> dict[str, Any]:
    """Empty for a damaged checkpoint."""
    try:
        return files.read_json(checkpoint / CHECKPOINT_FACTS)
    except UserError:
        return {}


def source_checksums() -> dict[str, str]:
    """A checksum of each source's tokens, so that a change of one leaves the others traceable."""
    manifest = files.read_manifest(paths.TOKENS)
    return {
        source: files.digest([manifest["files"][f"{shard['path']}.bin"] for shard in shards])
        for source, shards in manifest["splits"]["train"].items()
    }


def short(path: Path) -> Path:
    """A run's or checkpoint's folder, as the user would type it."""
    return path.relative_to(paths.root()) if path.is_relative_to(paths.root()) else path


def read_log(log: Path) -> list[dict[str, float]]:
    """One entry for each step, in order. What a resumed run did again replaces the first try."""
    entries: dict[int, dict[str, float]] = {}
    for line in log.read_bytes().splitlines() if log.exists() else []:
        try:
            entry = json.loads(line)
        except ValueError:  # Cut short by a kill or a full disk.
            continue
        entries[entry["step"]] = entries.get(entry["step"], {}) | entry
    return [entries[step] for step in sorted(entries)]


def start_digest(model: Path) -> str:
    """A checksum of what training reads in a model's folder."""
    unread = (paths.PROBE, paths.LINEAGE, paths.LORA, generation.NAME)
    inside = (path for path in model.iterdir() if path.name not in unread)
    checksums = {path.name: files.sha256(path) for path in inside}
    return files.digest(checksums | {config_file.NAME: config_file.checksum(model)})


def pattern(phase: str) -> str:
    """A glob for the folders of a phase's runs."""
    return f"{phase}/*/run-*"


def all_runs(phase: str = "*") -> list[Run]:
    """The runs of a phase, or of every phase, oldest first."""
    found = paths.scratch().glob(f"{pattern(phase)}/{RUN_FACTS}")
    return [Run(path.parent) for path in sorted(found, key=lambda p: p.parent.stat().st_mtime)]


def open_run(
    phase: str,
    work: Path,
    identity: Facts,
    conditions: Facts,
    lineage: Facts,
    accepted: Sequence[str] = (),
) -> Run:
    """The run of `phase` to go on with in the locked folder `work`, or a new one.

    `identity` is what the fingerprint covers. `conditions` (code, layout) may change under an
    unfinished run, but a finished one stands only for the code that made it, and for the
    `accepted` code.
    """
    numbers = sorted(int(path.parent.name[4:]) for path in work.glob(f"run-*/{RUN_FACTS}"))
    found = [Run(work / f"run-{number}") for number in reversed(numbers)]
    if run := next((r for r in found if _reusable(r, [conditions["code"], *accepted])), None):
        say(f"{phase}: {_reuse_notice(run, conditions)}")
    elif run := next((r for r in found if not r.facts()["finished"]), None):
        _resume(phase, run, conditions)
    else:
        _explain_fresh_start(phase, identity, repeated=bool(found))
        run = Run(work / f"run-{max(numbers, default=0) + 1}")
        run.create(identity, conditions, lineage)
    return run


def _reusable(run: Run, codes: list[str]) -> bool:
    """Whether one of these codes finished the run, and its last and best checkpoints are there."""
    facts = run.facts()
    same_code = facts["conditions"][-1]["code"] in codes
    needed = {facts["identity"]["steps"], *([run.chosen_step()] if run.outcome.exists() else [])}
    return facts["finished"] and same_code and needed <= set(run.steps())


def _reuse_notice(run: Run, conditions: Facts) -> str:
    changed = _differences(run.facts()["conditions"][-1], conditions)
    return (
        f"this run has finished before{changed and ', under another ' + changed}. "
        f"Using its weights. To train it again: reprolm checkpoints prune --keep 0 "
        f"{shlex.quote(str(run.folder))}"
    )


def _resume(phase: str, run: Run, conditions: Facts) -> None:
    """Record the conditions under which an unfinished run goes on."""
    history = run.facts()["conditions"]
    if not run.steps():  # Nothing of the earlier attempts will be in the weights.
        attempts.forget(run.folder)
        if history[-1] != conditions:
            files.remove(run.folder / REFERENCES)
            files.remove(run.log)  # With its validation of step 0.
        run.update(conditions=[conditions])
    elif history[-1] != conditions:
        say(f"{phase}: resuming under another {_differences(history[-1], conditions)}.")
        run.update(conditions=[*history, conditions])


def _explain_fresh_start(phase: str, identity: Facts, repeated: bool) -> None:
    if repeated:
        say(
            f"{phase}: starting afresh, as the finished run had other code or has been pruned. If "
            f"an edit of the code was harmless, stop and run `reprolm keep {phase}`."
        )
    elif others := all_runs(phase):
        changed = _differences(others[-1].facts()["identity"], identity)
        say(f"{phase}: starting afresh. {others[-1].folder} stays; it has another {changed}.")


def _differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    def show(key: str) -> str:
        values = f"{old.get(key)}, now {new.get(key)}"
        return f"{key} ({values})" if len(values) < 40 else key

    changed = [show(key) for key in {**new, **old} if old.get(key) != new.get(key)]
    return ", ".join(changed[:8]) + f" and {len(changed) - 8} more" * (len(changed) > 8)
