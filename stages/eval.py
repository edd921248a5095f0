"""Score each phase's model on held-out data and on tasks, and have it write samples."""

from typing import Any

from reprolm.core import files, paths, phases
from reprolm.core.errors import say, warn
from reprolm.core.stage import Stage, run
from reprolm.data.rows.bits_per_byte import unlearnt
from reprolm.data.rows.chat_rows import open_chats
from reprolm.data.rows.token_rows import open_split
from reprolm.data.rows.vocabulary import Vocabulary
from reprolm.evaluate.caveats import EARLIER_TRAINING
from reprolm.evaluate.overlap import TrainingText, earlier_training
from reprolm.evaluate.pinned import DETAILS, model_folder
from reprolm.evaluate.settings import UNIGRAM, EvalParams
from reprolm.runtime import environment
from reprolm.runtime.executor import Executor


def main(stage: Stage) -> None:
    settings = stage.settings(EvalParams)
    environment.apply(settings.hardware)  # Before torch loads.
    from reprolm.evaluate.benchmarks import Benchmarks
    from reprolm.evaluate.heldout import held_out, unigram
    from reprolm.evaluate.models import Model
    from reprolm.evaluate.samples import write_samples

    length, cap = settings.model.length, settings.eval.val_tokens
    device, precision = settings.hardware.device, settings.eval.precision
    token_bytes = Vocabulary.load(paths.TOKENIZER).token_bytes
    text = open_split("val", length, settings.pretrain.document_masks)
    chats = open_chats("sft", "val")

    figures: dict[str, Any] = {
        UNIGRAM: unigram(open_split("train", length), text, cap, token_bytes)
    }
    samples = []
    with stage.workdir() as work:
        seen = TrainingText(Executor(settings.executor), stage.code.digest)
        benchmarks = Benchmarks(settings.eval, settings.trial, work, seen)
        del seen  # Its workers end with it.
        if earlier := earlier_training() if settings.eval.tasks else None:
            say(f"eval: {EARLIER_TRAINING.format(earlier)}")
        for trained in phases.trained():
            phase = trained.name
            model = Model.load(phase, trained.model, device, precision)
            figures[phase] = held_out(model.network, f"{phase} on text", text, cap, token_bytes)
            if scores := held_out(model.network, f"{phase} on chats", chats, cap, token_bytes):
                figures[phase]["chat_loss"] = scores["val_loss"]
            samples += write_samples(model, settings.eval)
            figures[phase] |= benchmarks.score(model)
            figures[phase] |= {"earlier_training": earlier} if earlier else {}
            if trained == phases.last_trained():
                figures[phase] |= benchmarks.draft(model, device)
            del model
        for name in settings.eval.baselines:
            figures[name] = benchmarks.score(
                Model.load(name, model_folder(name), device, precision)
            )
        for sentence in unlearnt(figures):
            warn(sentence)
        files.write_json(paths.SAMPLES, samples)
        files.write_json(DETAILS, benchmarks.details)
        stage.record(figures)


if __name__ == "__main__":
    run(main)
