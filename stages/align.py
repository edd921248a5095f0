"""Teach the model the preferences in data/chat/align, by DPO."""

from reprolm.core.phases import ALIGN
from reprolm.core.stage import Stage, run
from reprolm.data.rows.chat_rows import open_chats
from reprolm.runtime import environment
from reprolm.train.loop import outputs
from reprolm.train.phases.preference_settings import AlignParams


def main(stage: Stage) -> None:
    settings = stage.settings(AlignParams)
    if not open_chats(ALIGN.name, "train"):
        outputs.skip(stage, ALIGN)
        return
    environment.apply(settings.hardware)  # Before torch loads.
    from reprolm.doctor import preflight
    from reprolm.train.loop.phase import run_phase
    from reprolm.train.phases import finetune
    from reprolm.train.phases.preference import Preference

    job, inputs = finetune.plan(ALIGN, settings, Preference(settings.align.beta))
    run_phase(stage, job, inputs, preflight)


if __name__ == "__main__":
    run(main, resumable=True)
