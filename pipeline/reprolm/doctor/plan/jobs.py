"""The jobs that the settings describe, made without their data or weights."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from transformers import PreTrainedConfig

from reprolm.config import teacher_specs
from reprolm.config.pipeline import Params
from reprolm.core import files, paths, phases
from reprolm.core.errors import UserError, warn
from reprolm.data.rows.vocabulary import Vocabulary
from reprolm.doctor.noise import noise
from reprolm.doctor.plan import corpus_size
from reprolm.hub.published import hub_errors
from reprolm.model import architecture
from reprolm.train.loop.planning import check_shape, count_padding, count_steps, for_trial
from reprolm.train.loop.training_job import Job
from reprolm.train.phases.finetune import adapters
from reprolm.train.phases.objectives import objective_of

# A run in epochs over data of unknown size is planned for this many tokens.
STAND_IN_TOKENS = 10**9


@dataclass(frozen=True)
class Planned:
    job: Job
    size: corpus_size.Size
    padding: int
    """Blank rows in the last batch. The job has none, as trials shorten it to a few full steps."""

    @property
    def length_is_known(self) -> bool:
        return self.size.tokens is not None or self.job.phase.epochs is None


def planned(settings: Params) -> list[Planned]:
    """The phases that will train, in order."""
    config, result = _config(settings), []
    for name, kind in phases.PHASES.items():
        phase, pretraining = getattr(settings, name), not kind.chat
        if phase.steps == 0 or not (pretraining or phase.sources):
            continue
        phase = for_trial(phase, settings.parallel) if settings.trial else phase
        length = settings.model.length * (2 if kind.pairs else 1)
        size, masked = corpus_size.size(settings, name), not pretraining or phase.document_masks
        if size.tokens is not None or phase.epochs is None:
            rows = (size.tokens or 0) // length
            steps, padding = count_steps(name, phase, rows, length), count_padding(phase, rows)
        else:
            steps, padding = -(-STAND_IN_TOKENS // (phase.batch * length)), 0
        job = Job(
            name=name,
            config=config,
            start=None,
            data=noise(config.vocab_size, length, masked),
            val={},
            masked=masked,
            token_bytes=np.zeros(0),
            lr=settings.lr if pretraining else phase.lr,
            steps=steps,
            phase=phase,
            parallel=settings.parallel,
            hardware=settings.hardware,
            objective=objective_of(kind, phase.model_dump()),
            lora=None if pretraining else adapters(phase),
        )
        check_shape(job)
        result.append(Planned(job, size, padding))
    return result


def _config(settings: Params) -> PreTrainedConfig:
    model = settings.model
    if model.init_from:
        try:
            folder = _described("model.init_from", model.init_from, model.revision)
        except UserError as error:
            # Only a preset sets this. Without one, the keys say nothing of this model.
            if not model.vocab_size:
                raise
            warn(f"{error} The shape in params.yaml stands in for it.")
        else:
            return architecture.from_folder(folder, _vocabulary(1), model)
    return architecture.from_shape(model, _vocabulary(model.vocab_size or _tokens(settings)))


def _vocabulary(size: int) -> Vocabulary:
    return Vocabulary(np.zeros(size, np.int8), eos=0, bos=None)


def _tokens(settings: Params) -> int:
    tokenizer = settings.tokenizer
    key, name, revision = "tokenizer.init_from", tokenizer.init_from, tokenizer.revision
    if not name:
        key, name, revision = teacher_specs.named(settings, phases.PRETRAIN)
    if not name:
        return tokenizer.vocab_size
    if (path := paths.local(name) / "tokenizer.json").exists():
        return Tokenizer.from_file(str(path)).get_vocab_size()
    try:
        return files.read_json(_described(key, name, revision) / "config.json")["vocab_size"]
    except (UserError, KeyError):
        raise UserError(
            f"{name} gave no config.json with its size. Add model.vocab_size=N to this command."
        ) from None


def _described(key: str, name: str, revision: str | None) -> Path:
    """A folder with the model's config.json, which is all that planning takes from the Hub."""
    if paths.local(name).is_dir():
        return paths.local(name)
    if name.startswith((f"{paths.SNAPSHOTS}/", f"{paths.MODELS}/")):
        raise UserError(f"{key}: there is no folder {paths.local(name)}.")
    # At the pinned commit, it is found in the cache on a node with no internet.
    spec = paths.MODEL_SPEC if key.startswith("model") else paths.TOKENIZER_SPEC
    pinned = files.read_json(spec) if spec.exists() else {}
    if (pinned.get("name"), pinned.get("revision")) == (name, revision):
        revision = pinned.get("commit", revision)
    from huggingface_hub import hf_hub_download

    with hub_errors(key, name):
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent
