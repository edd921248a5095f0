"""Check and tokenize the prompts of rl, each with its answer. Nothing here leads to align."""

from reprolm.core.stage import Stage, run
from reprolm.data.chat.prepare import prepare
from reprolm.data.chat.settings import PromptsParams


def main(stage: Stage) -> None:
    settings = stage.settings(PromptsParams)
    with stage.workdir() as work:
        stage.record(prepare("rl", settings, settings.rl, work))


if __name__ == "__main__":
    run(main)
