"""Copy the local models and checkpoints that this run starts from to where DVC keeps them."""

from reprolm.core.stage import Stage, run
from reprolm.hub import starts


def main(stage: Stage) -> None:
    stage.record(starts.store())


if __name__ == "__main__":
    run(main, recorded=False)
