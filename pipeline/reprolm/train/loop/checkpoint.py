"""The one checkpoint format: `torch.distributed.checkpoint`, keyed by Hugging Face parameter name.

`checkpoint.json` beside the tensors holds the format version, the step, the data position, the
conditions that a replay must repeat, and a checksum of every file. What LoRA freezes is left out.
"""

import errno
import hashlib
import json
import os
import pickle
import shutil
import warnings
from functools import cache
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
import xxhash
from torch import Tensor
from transformers import AutoConfig

from reprolm.core import files
from reprolm.core.errors import UserError
from reprolm.core.paths import CHECKPOINT_FACTS
from reprolm.model.lora import Lora
from reprolm.model.weights import Weights, stored_weights
from reprolm.runtime.world import World
from reprolm.train.loop.checkpoint_reader import Reader
from reprolm.train.loop.runs import CHECKPOINT_FORMAT, Run


def cause_of(error: BaseException) -> str:
    if isinstance(error, dcp.CheckpointException):
        error = next(iter(error.failures.values()))[0]
    if isinstance(error, pickle.UnpicklingError):  # Its message advises loading it unsafely.
        return "it holds something other than tensors"
    # torch's writer reports a write that the disk cut short as a wrong position.
    return os.strerror(errno.ENOSPC) if "unexpected pos" in str(error) else str(error)


def checksums(folder: Path, names: list[str]) -> dict[str, str | None]:
    """The checksum of each file; None for one that is missing."""
    found: dict[str, str | None] = {}
    for name in names:
        try:
            with (folder / name).open("rb") as file:
                found[name] = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[type-var]
        except FileNotFoundError:
            found[name] = None
    return found


def damage(folder: Path, world: World) -> str | None:
    """What is wrong with a checkpoint, if anything."""
    try:
        facts = json.loads((folder / CHECKPOINT_FACTS).read_bytes())
        version, expected = facts["format"], facts["files"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return f"{CHECKPOINT_FACTS} is missing or broken"
    files.check_format(folder, version, CHECKPOINT_FORMAT)
    parts = world.gather(checksums(folder, list(expected)[world.rank :: world.size]))
    found = {name: checksum for part in parts for name, checksum in part.items()}
    wrong = [name for name in expected if found[name] != expected[name]]
    return f"{wrong[0]} is missing or not as it was written" if wrong else None


def require_whole(folder: Path, world: World) -> None:
    if fault := damage(folder, world):
        raise UserError(f"{folder} is damaged: {fault}. `reprolm checkpoints` lists the others.")


def hold(folder: Path, held: Path) -> None:
    """Link a whole checkpoint's files into `held`, as a running job may prune it at any time."""
    if not folder.is_dir():
        raise UserError(f"{folder} is gone. `reprolm checkpoints` lists what is left.")
    shutil.copytree(folder, held, copy_function=lambda a, b: files.link_or_copy(Path(a), Path(b)))
    if fault := damage(held, World(torch.device("cpu"))):
        raise UserError(f"{folder} is damaged: {fault}.")


def load(folder: Path, state: dict[str, Tensor], world: World) -> None:
    """Fill `state` in place, whatever layout wrote the checkpoint."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
            dcp.load(state, storage_reader=Reader(folder), no_dist=world.size == 1)
    except dcp.CheckpointException as error:
        raise UserError(
            f"could not load {folder}: {cause_of(error)}. `reprolm checkpoints` lists the others."
        ) from None


def shapes(folder: Path) -> dict[str, torch.Size]:
    return Reader(folder).shapes


def tensors_in(folder: Path) -> Weights:
    """Whole tensors by checkpoint key, one at a time in a single process."""
    sizes, alone = shapes(folder), World(torch.device("cpu"))

    def read(name: str) -> Tensor:
        state = {name: torch.empty(sizes[name])}
        load(folder, state, alone)
        return state[name]

    return read


def lora_of(folder: Path) -> Lora | None:
    facts = files.read_json(folder / CHECKPOINT_FACTS)["identity"]["lora"]
    return Lora(**facts) if facts else None


def weights_in(folder: Path, base: Path | None = None) -> Weights:
    """The model's tensors, with any adapters merged into the frozen ones of the run's `base`."""
    read, names, base = tensors_in(folder), shapes(folder), base or Run(folder.parent).base
    frozen = cache(lambda: stored_weights(AutoConfig.from_pretrained(base), base))

    def unmerged(name: str) -> Tensor:
        return read(name) if name in names else frozen()(name).float()

    return lora.merged(unmerged, names) if (lora := lora_of(folder)) else read
