"""Starting a job's ranks. Training, replay, `doctor` and `plan --measure` all start them here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from reprolm.core.errors import UserError
from reprolm.model.precision import make_deterministic
from reprolm.runtime import hardware
from reprolm.runtime.launch import launch
from reprolm.runtime.world import World
from reprolm.train.loop.training_job import Job

Work = Callable[[World], None]


def launch_job(work: Work, job: Job, folder: Path, apart: bool = False) -> None:
    """Call `work` on each rank of the job's layout. `launch` explains the other arguments."""
    if job.hardware.deterministic:
        work = partial(_deterministically, work)
    launch(work, job.parallel, job.hardware, folder, apart)


def _deterministically(work: Work, world: World) -> None:
    make_deterministic(world.device)
    work(world)


@contextmanager
def explaining_out_of_memory(message: Callable[[], str]) -> Iterator[None]:
    """Replace an out-of-memory error by a `UserError` with this message."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not hardware.ran_out_of_memory(error):
            raise
        raise UserError(message()) from None
