"""Reward the model for right answers to the prompts in data/chat/rl, by GRPO."""

from reprolm.core.phases import RL
from reprolm.core.stage import Stage, run
from reprolm.data.rows.chat_rows import open_chats
from reprolm.runtime import environment
from reprolm.train.loop import outputs
from reprolm.train.phases.rl_settings import RlParams


def main(stage: Stage) -> None:
    settings = stage.settings(RlParams)
    if not open_chats(RL.name, "train"):
        outputs.skip(stage, RL)
        return
    environment.apply(settings.hardware)  # Before torch loads.
    from reprolm.doctor import preflight
    from reprolm.train.loop.phase import run_phase
    from reprolm.train.phases import finetune
    from reprolm.train.phases.grpo import Grpo

    job, inputs = finetune.plan(RL, settings, Grpo.of(settings.rl.model_dump()))
    run_phase(stage, job, inputs, preflight)


if __name__ == "__main__":
    run(main, resumable=True)
