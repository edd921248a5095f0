"""Teach the model the preferences in data/chat/align, by DPO."""

from reprolm.core import phases
from reprolm.core.stage import Stage, run
from reprolm.runtime import environment
from reprolm.train.phases.preference_settings import AlignParams


def main(stage: Stage) -> None:
    settings = stage.settings(AlignParams)
    environment.apply(settings.hardware)  # Before torch loads.
    from reprolm.train.phases.finetune import fine_tune
    from reprolm.train.phases.preference import Preference

    fine_tune(stage, settings, settings.align, Preference(settings.align.beta), phases.ALIGN.model)


if __name__ == "__main__":
    run(main, resumable=True)
