"""Fine-tune the pretrained model on the assistant's turns in data/chat/sft."""

from reprolm.core.phases import SFT
from reprolm.core.stage import Stage, run
from reprolm.data.rows.chat_rows import open_chats
from reprolm.runtime import environment
from reprolm.train.loop import outputs
from reprolm.train.phases.finetune_settings import SftParams


def main(stage: Stage) -> None:
    settings = stage.settings(SftParams)
    if not open_chats(SFT.name, "train"):
        outputs.skip(stage, SFT)
        return
    environment.apply(settings.hardware)  # Before torch loads.
    from reprolm.doctor import preflight
    from reprolm.train.loop.objective import NextToken
    from reprolm.train.loop.phase import run_phase
    from reprolm.train.phases import distillation, finetune

    objective = distillation.taught(SFT, settings.sft.teacher_weight, NextToken())
    job, inputs = finetune.plan(SFT, settings, objective)
    run_phase(stage, job, inputs, preflight)


if __name__ == "__main__":
    run(main, resumable=True)
