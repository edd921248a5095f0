"""Train the base model on data/tokens."""

from reprolm.core import paths
from reprolm.core.stage import Stage, run
from reprolm.runtime import environment
from reprolm.train.phases.pretrain_settings import PretrainParams


def main(stage: Stage) -> None:
    settings = stage.settings(PretrainParams)
    environment.apply(settings.hardware)  # Before torch loads.
    from reprolm.train.loop.phase import run_phase, write_curves
    from reprolm.train.phases import pretrain

    if settings.pretrain.steps == 0:
        stage.announce()
        pretrain.adopt_weights(settings.model.length, paths.PRETRAIN)
        write_curves("pretrain", [])
        stage.record({"steps": 0})
        return
    job, inputs = pretrain.plan(settings)
    run_phase(stage, job, inputs, paths.PRETRAIN, template=False)


if __name__ == "__main__":
    run(main, resumable=True)
