"""Choosing what travels in `data/starts`, from what resolve has pinned."""

import os
from pathlib import Path

from reprolm.core import files, paths
from reprolm.core.phases import PHASES, TAUGHT
from reprolm.data.rows.vocabulary import optional_json
from reprolm.evaluate.pinned import MODELS_SPEC
from reprolm.hub import starts
from reprolm.train.loop import runs

SHARED = paths.SPECS / "shared.json"
"""For each phase, the checkpoints that `reprolm checkpoints share` has chosen."""


def write_starts_spec() -> None:
    """A folder outside the workspace has no place in a clone, and is left out."""
    teachers = (phase.teacher_spec for phase in TAUGHT)
    models = [files.read_json(path) for path in (paths.MODEL_SPEC, paths.TOKENIZER_SPEC, *teachers)]
    folders: dict[str, dict[str, str]] = {}
    for spec in (*models, *files.read_json(MODELS_SPEC).values()):
        if "files" in spec and not spec["key"].endswith("branch_from"):
            place = Path(os.path.normpath(paths.local(spec["name"])))
            if paths.root() in place.parents:
                name = str(place.relative_to(paths.root()))
                folders[name] = folders.get(name, {}) | spec["files"]
    named = (files.read_json(phase.branch_spec)["name"] for phase in PHASES.values())
    checkpoints = {name for names in optional_json(SHARED).values() for name in names}
    checkpoints |= {in_scratch(Path(name)) for name in named if name and _is_of_a_run(Path(name))}
    files.write_json(starts.SPEC, {"folders": folders, "checkpoints": sorted(checkpoints)})


def in_scratch(checkpoint: Path) -> str:
    """A checkpoint's place in anyone's scratch folder."""
    return str(Path(*checkpoint.parts[-4:]))


def _is_of_a_run(checkpoint: Path) -> bool:
    return checkpoint.parent.match(runs.pattern("*"))
