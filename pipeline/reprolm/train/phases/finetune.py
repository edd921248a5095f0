"""SFT, DPO and GRPO as jobs for the one training loop."""

from reprolm.core import paths, phases
from reprolm.core.errors import UserError
from reprolm.data.rows import chat_rows
from reprolm.data.rows.vocabulary import TEMPLATE, Vocabulary
from reprolm.model import architecture
from reprolm.model.lora import Lora
from reprolm.train.loop.branching import scheduled
from reprolm.train.loop.identity import Inputs
from reprolm.train.loop.mixture import Mixture
from reprolm.train.loop.objective import Objective
from reprolm.train.loop.planning import for_trial
from reprolm.train.loop.runs import start_digest
from reprolm.train.loop.training_job import Job
from reprolm.train.phases.finetune_settings import FineTuneParams, FineTuning


def plan(kind: phases.Phase, settings: FineTuneParams, objective: Objective) -> tuple[Job, Inputs]:
    """The job that trains the model of the last phase before `kind` on the rows of `kind`."""
    name, start = kind.name, phases.last_trained(before=kind).model
    phase: FineTuning = getattr(settings, name)
    sources = chat_rows.open_chats(name, "train")
    phase = for_trial(phase, settings.parallel) if settings.trial else phase
    if phase.lora_rank and not phase.lora_embeddings and not (start / TEMPLATE).exists():
        raise UserError(
            f"{start} is a base model, which with a frozen head cannot learn to end a reply. "
            f"Set {name}.lora_embeddings=true."
        )
    vocabulary = Vocabulary.load(paths.TOKENIZER)
    weights = {each: phase.mix[each] if phase.mix else len(rows) for each, rows in sources.items()}
    if not any(weights.values()):
        raise UserError(f"no source with a weight in {name}.mix has a record to train on.")
    job = Job(
        name=name,
        config=architecture.from_folder(start, vocabulary),
        start=start.absolute(),
        data=Mixture(sources, weights, settings.seed),
        val=chat_rows.open_chats(name, "val"),
        masked=True,
        token_bytes=vocabulary.token_bytes,
        lr=phase.lr,
        steps=0,
        phase=phase,
        parallel=settings.parallel,
        hardware=settings.hardware,
        objective=objective,
        lora=adapters(phase),
        keep_best=phase.keep_best,
    )
    entries = {"start": start_digest(start), "tokens": chat_rows.checksum(name)}
    return scheduled(job, settings, entries)


def adapters(phase: FineTuning) -> Lora | None:
    if not phase.lora_rank:
        return None
    alpha = phase.lora_alpha or 2 * phase.lora_rank
    targets = phase.lora_targets and sorted(set(phase.lora_targets))
    return Lora(phase.lora_rank, alpha, phase.lora_embeddings, targets)
