"""Train the base model on data/tokens."""

from reprolm.core.phases import PRETRAIN
from reprolm.core.stage import Stage, run
from reprolm.runtime import environment
from reprolm.train.loop import outputs
from reprolm.train.phases.pretrain_settings import PretrainParams


def main(stage: Stage) -> None:
    settings = stage.settings(PretrainParams)
    environment.apply(settings.hardware)  # Before torch loads.
    from reprolm.doctor import preflight
    from reprolm.train.loop.phase import run_phase
    from reprolm.train.phases import pretrain

    if settings.pretrain.steps == 0:
        stage.announce()
        pretrain.adopt_weights(settings.model, PRETRAIN.model)
        outputs.record_no_steps(stage, PRETRAIN)
        return
    job, inputs = pretrain.plan(settings)
    run_phase(stage, job, inputs, preflight)


if __name__ == "__main__":
    run(main, resumable=True)
