"""A checkpoint as a Hugging Face folder."""

import os
from pathlib import Path

from reprolm.core import files, paths
from reprolm.core.errors import UserError
from reprolm.export import huggingface
from reprolm.export.settings import ExportSettings
from reprolm.export.stored_model import Model, open_config
from reprolm.model import generation
from reprolm.train.loop import checkpoint, lineage
from reprolm.train.loop.runs import Run, facts_of


def write_snapshot(source: Path, out: Path) -> None:
    """The run may go on meanwhile, and prune the checkpoint."""
    run = Run(source.absolute().parent)
    if not source.is_dir() or not run.model.is_dir():
        raise UserError(f"{source} is no checkpoint of a run. `reprolm checkpoints` lists them.")
    held = run.folder / f".exporting-{os.getpid()}"
    try:
        checkpoint.hold(source, held)
        weights, stated = checkpoint.weights_in(held), generation.read(run.model, workspace=Path())
        with files.atomic(out) as folder:
            stored = Model(source, open_config(run.model), weights, run.model, stated)
            huggingface.write(stored, folder, ExportSettings())
            legs = lineage.of_checkpoint(run.phase, facts_of(held))
            files.write_json(folder / paths.LINEAGE, legs)
    finally:
        files.remove(held)
