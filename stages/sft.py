"""Fine-tune the pretrained model on the assistant's turns in data/chat/sft."""

from reprolm.core import phases
from reprolm.core.stage import Stage, run
from reprolm.runtime import environment
from reprolm.train.phases.finetune_settings import SftParams


def main(stage: Stage) -> None:
    settings = stage.settings(SftParams)
    environment.apply(settings.hardware)  # Before torch loads.
    from reprolm.train.loop.objective import NextToken
    from reprolm.train.phases.finetune import fine_tune

    fine_tune(stage, settings, settings.sft, NextToken(), phases.SFT.model)


if __name__ == "__main__":
    run(main, resumable=True)
