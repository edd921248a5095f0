"""Pretraining as a job for the one training loop."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from reprolm.core import files, paths
from reprolm.core.errors import UserError, warn
from reprolm.core.phases import PRETRAIN
from reprolm.data.rows.token_rows import open_split
from reprolm.data.rows.vocabulary import Vocabulary, copy_tokenizer, own_template, set_system_prompt
from reprolm.hub.published import MODEL_FILES, TOKENIZER_FILES, digest, fetch
from reprolm.model import architecture, context, generation
from reprolm.model.settings import ModelShape
from reprolm.model.weights import inherit_generation, stored_weights, write_model
from reprolm.train.loop import lineage
from reprolm.train.loop.branching import scheduled
from reprolm.train.loop.identity import Inputs
from reprolm.train.loop.mixture import Mixture
from reprolm.train.loop.objective import NextToken
from reprolm.train.loop.parents import branch_rope, parent_of
from reprolm.train.loop.planning import for_trial
from reprolm.train.loop.training_job import Job
from reprolm.train.phases.distillation import taught
from reprolm.train.phases.pretrain_settings import Pretraining, PretrainParams


def _starting_model() -> Path | None:
    """The folder of `model.init_from`, if any, whose token ids must agree with our tokenizer's."""
    start = fetch(paths.MODEL_SPEC, [*MODEL_FILES, "tokenizer.json", generation.NAME])
    if start is not None and (start / "tokenizer.json").exists():
        theirs, ours = (
            Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()
            for folder in (start, paths.TOKENIZER)
        )
        if not theirs.items() <= ours.items():
            raise UserError(
                "tokenizer.init_from gives tokens other ids than model.init_from was trained "
                "with. Set tokenizer.init_from=null to take the model's own."
            )
    return start


def adopt_weights(shape: ModelShape, out: Path) -> None:
    """With no steps, the pretrained model is `model.init_from`, with room for added tokens."""
    start = _starting_model()
    assert start is not None
    config = architecture.from_folder(start, Vocabulary.load(paths.TOKENIZER), shape)
    write_model(files.fresh_folder(out), config, stored_weights(config, start))
    # A model that was published with a chat template has learnt to chat.
    published = fetch(paths.MODEL_SPEC, TOKENIZER_FILES)
    copy_tokenizer(paths.TOKENIZER, out, template=bool(published and own_template(published)))
    if published and own_template(published):
        set_system_prompt(out, None)  # It has yet to learn that of sft.system.
    inherit_generation(start, out)
    files.write_json(out / paths.LINEAGE, lineage.of_model(start))


def plan(settings: PretrainParams) -> tuple[Job, Inputs]:
    """The job that trains on `data/tokens`, from scratch, a published model or a checkpoint."""
    phase, length = settings.pretrain, settings.model.length
    if settings.trial:
        phase = for_trial(phase, settings.parallel)
    vocabulary, start = Vocabulary.load(paths.TOKENIZER), _starting_model()
    entries: dict[str, Any] = {
        "tokenizer": files.sha256(paths.TOKENIZER / "tokenizer.json"),
        "tokens": files.digest(files.read_manifest(paths.TOKENS)["files"]),
    }
    if start is None:
        rope = branch_rope(settings.model, parent_of(PRETRAIN))
        config = architecture.from_shape(settings.model, vocabulary, rope)
    else:
        config = architecture.from_folder(start, vocabulary, settings.model)
        rope = context.extended(files.read_json(start / "config.json"), settings.model, start)
        entries["model.start"] = digest(files.read_json(paths.MODEL_SPEC))
    job = Job(
        name=PRETRAIN.name,
        config=config,
        start=start,
        data=_mixture(phase, length, settings.seed),
        val=open_split("val", length, phase.document_masks),
        masked=phase.document_masks,
        token_bytes=vocabulary.token_bytes,
        lr=settings.lr,
        steps=0,
        phase=phase,
        parallel=settings.parallel,
        hardware=settings.hardware,
        objective=taught(PRETRAIN, phase.teacher_weight, NextToken(phase.z_loss)),
        zero_init=phase.zero_init,
        base_width=phase.base_width,
    )
    return scheduled(job, settings, entries | ({"rope": rope} if rope else {}))


def _mixture(phase: Pretraining, length: int, seed: int) -> Mixture:
    everything = open_split("train", length, phase.document_masks)
    sources = {name: rows for name, rows in everything.items() if len(rows)}
    for name in phase.mix or everything:
        if name in sources or (phase.mix and not phase.mix[name]):
            continue
        tokens = everything[name].tokens if name in everything else 0
        fault = f"{name} has {tokens} training tokens, too few for one sequence of {length}."
        if phase.mix:
            raise UserError(f"{fault} Give it more text, or set pretrain.mix.{name}=0.")
        warn(f"{fault} It is left out.")
    if not sources:
        raise UserError("there is nothing to train on. Add text, or see metrics/filter.json.")
    weights = {name: phase.mix[name] if phase.mix else len(rows) for name, rows in sources.items()}
    return Mixture(sources, weights, seed)
