"""The one table of training phases, and of the roles in which they read their sources.

A phase's name is that of its stage in `dvc.yaml`, of its section in `params.yaml`, and of its
folder under `models/`. `train/phases/objectives.py` says what each phase minimises.
"""

from dataclasses import dataclass
from pathlib import Path

from reprolm.core import paths


@dataclass(frozen=True)
class Role:
    """What a source is used for. Its spec is under `data/specs/NAME`, its files `data/raw/NAME`."""

    name: str
    key: str
    """The list in `params.yaml` that names these sources."""
    download: str
    """The stage that fetches them."""
    filtered_by: str | None
    """The stage that keeps or drops each record, if any does."""
    label: str
    """What the model card and the report call it."""

    @property
    def read_as(self) -> str:
        """The role that decides which splits and columns of a source are read."""
        return "protected" if self.name == "benchmarks" else self.name


@dataclass(frozen=True)
class Phase:
    name: str
    prepared_by: str
    """The stage that writes its rows."""
    data: Path
    """The folder of those rows."""
    roles: tuple[Role, ...]
    chat: bool = False
    """Whether it fine-tunes the phase before it on conversations, and is skipped without any."""
    pairs: bool = False
    """Whether a row holds chosen and rejected replies, and so is twice `model.length` long."""
    generates: bool = False
    """Whether the model writes its own replies. A row then holds one prompt and its answer."""

    @property
    def model(self) -> Path:
        return paths.MODELS / self.name

    @property
    def branch_spec(self) -> Path:
        """What resolve learnt of its `branch_from`."""
        return paths.SPECS / (f"branch_{self.name}.json" if self.chat else "branch.json")

    @property
    def teacher_spec(self) -> Path:
        return paths.SPECS / f"teacher_{self.name}.json"


def _fine_tuning(name: str, prepared_by: str, label: str, **kind: bool) -> Phase:
    role = Role(name, f"{name}.sources", f"download_{name}", prepared_by, label)
    return Phase(name, prepared_by, paths.CHAT / name, (role,), chat=True, **kind)


_CORPUS = Role("corpus", "corpus", "download", "filter", "pretraining")
_TOKENS = Role("tokens", "pretokenized", "download_tokens", None, "pretraining, as tokens")
_PROTECTED = Role("protected", "filter.protected", "download_protected", None, "protected")
# One stage fetches them all: resolve adds eval's tasks, when DVC has already listed the stages.
_BENCHMARKS = Role("benchmarks", "filter.benchmarks", "download_benchmarks", None, "protected")
_EXAMPLES = [
    Role(
        name, f"filter.quality.{name}", f"download_{name}", None, f"{name} examples for the filter"
    )
    for name in ("good", "bad")
]

PRETRAIN = Phase("pretrain", "tokenize", paths.TOKENS, (_CORPUS, _TOKENS))
SFT = _fine_tuning("sft", "chat", "fine-tuning")
ALIGN = _fine_tuning("align", "pairs", "preferences", pairs=True)
RL = _fine_tuning("rl", "prompts", "reinforcement learning", generates=True)

PHASES = {phase.name: phase for phase in (PRETRAIN, SFT, ALIGN, RL)}
"""By name, in the order in which they run."""
FINE_TUNING = [phase for phase in PHASES.values() if phase.chat]
TAUGHT = (PRETRAIN, SFT)
"""The phases that can have a teacher."""
ROLES = {role.name: role for phase in PHASES.values() for role in phase.roles}
ROLES |= {role.name: role for role in (_PROTECTED, _BENCHMARKS, *_EXAMPLES)}
CHAT_ROLES = tuple(role.name for phase in FINE_TUNING for role in phase.roles)
"""The roles whose records are stored whole, as JSON, rather than as text."""


def trained(before: Phase | None = None) -> list[Phase]:
    """The phases that were not skipped in this workspace, in order."""
    order = list(PHASES.values())
    earlier = order[: order.index(before)] if before else order
    found = [phase for phase in earlier if not (phase.model / paths.SKIPPED).exists()]
    # A workspace of release 0.1 has no folder for rl until its next run.
    return [phase for phase in found if phase != RL or RL.model.exists()]


def last_trained(before: Phase | None = None) -> Phase:
    return trained(before)[-1]
