"""Learning from a teacher's distribution over the next token, beside the text's own."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from reprolm.core import files, paths
from reprolm.core.phases import Phase
from reprolm.data.rows.layout import INPUTS, TARGETS
from reprolm.data.rows.vocabulary import Vocabulary, optional_json
from reprolm.hub import published, teachers
from reprolm.model import architecture
from reprolm.model.batch import Batch
from reprolm.model.loss import Lesson, Scorer
from reprolm.model.network import Network
from reprolm.model.weights import stored_weights
from reprolm.train.loop.objective import NextToken


@dataclass(frozen=True, kw_only=True)
class Distillation(NextToken):
    """`weight` of the loss is KL(teacher, student). Validation has the cross-entropy alone."""

    teacher: Path
    weight: float
    tokens: int
    """How many the two models share. Either may have more rows."""
    checksum: str = ""

    @property
    def entries(self) -> dict[str, Any]:
        return {"taught": {"by": self.checksum, "weight": self.weight}}

    def sums(self, head: Scorer, hidden: Tensor, batch: Batch) -> Tensor:
        if not torch.is_grad_enabled():
            return super().sums(head, hidden, batch)
        own: Any = head
        network = _loaded(self.teacher, hidden.device, own.dtype, own.sparse)
        with torch.no_grad():
            network(batch.rows[:, INPUTS], **batch.tensors())
        states, targets = network.objective.states.pop(), batch.host[:, TARGETS]
        lesson = Lesson(states, network.lm_head.weight[: self.tokens], self.weight)
        return head(hidden, targets, torch.ones_like(targets), self.z_loss, lesson)[0][None]


def taught(phase: Phase, weight: float, objective: NextToken) -> NextToken:
    """The objective with the teacher that resolve has pinned for this phase, if there is one."""
    if not (spec := optional_json(phase.teacher_spec)).get("name"):
        return objective
    folder = published.folder_of(spec, teachers.FILES)
    ours = Tokenizer.from_file(str(paths.TOKENIZER / "tokenizer.json"))
    name = files.read_json(paths.TOKENIZER_SPEC)["name"]
    tokens = teachers.check_vocabulary(phase, folder, ours, name)
    checksum = published.digest(spec)
    return Distillation(
        objective.z_loss, teacher=folder.absolute(), weight=weight, tokens=tokens, checksum=checksum
    )


class _States:
    """Takes the place of a loss, to keep the last hidden states."""

    figures = ("loss",)

    def __init__(self) -> None:
        self.states: list[Tensor] = []

    def sums(self, head: Scorer, hidden: Tensor, batch: Batch) -> Tensor:
        self.states.append(hidden)
        return hidden.new_zeros(1)


@cache
def _loaded(folder: Path, device: torch.device, dtype: torch.dtype, masked: bool) -> Any:
    """Each rank that has the student's head holds the whole teacher, in the run's precision."""
    config = architecture.from_folder(folder, Vocabulary(np.zeros(0), eos=0, bos=None))
    network, weights = Network(config, dtype, masked), stored_weights(config, folder)
    network.to(dtype).to_empty(device=device).requires_grad_(False)
    if config.tie_word_embeddings:
        network.lm_head.weight = network.model.embed_tokens.weight
    for name, weight in network.named_weights():
        weight.copy_(weights(name))
    network.objective = _States()
    return network
