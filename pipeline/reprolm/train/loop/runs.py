"""The folder of one training run: what it is, its checkpoints and its log. No torch is needed.

    .reprolm/STAGE/FINGERPRINT/run-N/{run.json, log.jsonl, model/, step-000100/, ...}

A fingerprint gets a second run when its first has finished and the code changes.
"""

import json
import shlex
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reprolm.core import attempts, files, paths
from reprolm.core.errors import UserError, say
from reprolm.core.paths import CHECKPOINT_FACTS

CHECKPOINT_FORMAT = 1
RUN_FACTS, RUN_FORMAT = "run.json", 1
# What an objective measures with the starting weights, before the first step.
REFERENCES = "reference"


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
        conditions, since = {**facts.get("conditions", [{}])[-1], **machine}, 0
        if earlier:
            before = _facts_of(self.checkpoint(earlier[-1]))
            since = before["since"] if before.get("conditions") == conditions else earlier[-1]
        return {"conditions": conditions, "since": since, "lineage": facts.get("lineage", {})}

    def surplus(self, last: int, milestones: bool = False) -> list[Path]:
        """The checkpoints that are neither among the newest nor kept for good."""
        older = self.steps()[:-last] if last else self.steps()
        return [f for f in map(self.checkpoint, older) if milestones or not _is_milestone(f)]

    def prune(self, last: int, milestones: bool = False) -> None:
        for folder in self.surplus(last, milestones):
            # Renamed first, so that a kill leaves no half checkpoint under a good name.
            folder.rename(folder.with_name(f".{folder.name}.partial"))
        for folder in self.folder.glob(".step-*.partial"):
            files.remove(folder)


def _is_milestone(checkpoint: Path) -> bool:
    """Marked when it was saved, so that a later `keep_every` cannot take it back."""
    return bool(_facts_of(checkpoint).get("kept"))


def _facts_of(checkpoint: Path) -> dict[str, Any]:
    try:
        return files.read_json(checkpoint / CHECKPOINT_FACTS)
    except UserError:
        return {}


def source_checksums() -> dict[str, str]:
    """Of each source's training tokens, so that a change of one leaves the others traceable."""
    manifest = files.read_manifest(paths.TOKENS)
    return {
        source: files.digest([manifest["files"][f"{shard['path']}.bin"] for shard in shards])
        for source, shards in manifest["splits"]["train"].items()
    }


def lineage() -> dict[str, Any]:
    """What the order of pretraining's data depends on, and its identity holds only checksums of."""
    branch = files.read_json(paths.BRANCH_SPEC)
    parent = branch["name"] and {"name": branch["name"], **branch["facts"]}
    return {"sources": source_checksums(), "parent": parent}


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
    """Of a phase's model. Not of its probe, whose last digits depend on the layout that took it."""
    inside = (path for path in model.iterdir() if path.name != paths.PROBE)
    return files.digest({path.name: files.sha256(path) for path in inside})


def all_runs(stage: str = "*") -> list[Run]:
    """Oldest first."""
    found = paths.scratch().glob(f"{stage}/*/run-*/{RUN_FACTS}")
    return [Run(path.parent) for path in sorted(found, key=lambda p: p.parent.stat().st_mtime)]


def open_run(
    work: Path, identity: dict[str, Any], conditions: dict[str, Any], accepted: Sequence[str] = ()
) -> Run:
    """The run to go on with in the locked folder `work`, or a new one.

    `identity` is what the fingerprint covers. `conditions` (code, layout) may change under an
    unfinished run, but a finished one stands only for the code that made it, and for the
    `accepted` code.
    """
    stage, number = work.parent.name, 1
    numbers = sorted(int(path.parent.name[4:]) for path in work.glob(f"run-*/{RUN_FACTS}"))
    found = [Run(work / f"run-{each}") for each in reversed(numbers)]
    for run in found:
        facts = run.facts()
        same_code = facts["conditions"][-1]["code"] in (conditions["code"], *accepted)
        if facts["finished"] and same_code and identity["steps"] in run.steps():
            changed = _differences(facts["conditions"][-1], conditions)
            say(
                f"{stage}: this run has finished before{changed and ', under another ' + changed}. "
                f"Using its weights. To train it again: reprolm checkpoints prune --keep 0 "
                f"{shlex.quote(str(run.folder))}"
            )
            return run
    for run in (run for run in found if not run.facts()["finished"]):
        history = run.facts()["conditions"] if run.steps() else []
        if not history:  # Nothing of the earlier attempts will be in the weights.
            attempts.forget(run.folder)
            if run.facts()["conditions"][-1] != conditions:
                files.remove(run.folder / REFERENCES)
        if history[-1:] != [conditions]:
            if history:
                say(f"{stage}: resuming under another {_differences(history[-1], conditions)}.")
            run.update(conditions=[*history, conditions])
        return run
    if found:
        number = numbers[-1] + 1
        say(
            f"{stage}: starting afresh, as the finished run had other code or has been pruned. If "
            "an edit of the code was harmless, stop and run `reprolm keep`."
        )
    elif others := all_runs(stage):
        changed = _differences(others[-1].facts()["identity"], identity)
        say(f"{stage}: starting afresh. {others[-1].folder} stays; it has another {changed}.")
    run = Run(work / f"run-{number}")
    facts = {
        "key": uuid.uuid4().hex,
        "finished": False,
        "identity": identity,
        "conditions": [conditions],
        # Only pretraining's identity names a tokenizer, and only it can branch.
        "lineage": lineage() if "tokenizer" in identity else {},
    }
    files.write_json(run.folder / RUN_FACTS, {"format": RUN_FORMAT, **facts})
    return run


def _differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    def show(key: str) -> str:
        values = f"{old.get(key)}, now {new.get(key)}"
        return f"{key} ({values})" if len(values) < 40 else key

    changed = [show(key) for key in {**new, **old} if old.get(key) != new.get(key)]
    return ", ".join(changed[:8]) + f" and {len(changed) - 8} more" * (len(changed) > 8)
