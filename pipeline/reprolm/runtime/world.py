"""This process's rank and device, and the few collectives that training needs."""

import faulthandler
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@dataclass
class World:
    """One rank's view of a run. With a single rank, every collective returns at once."""

    device: torch.device
    rank: int = 0
    size: int = 1
    patience: float | None = None
    """Seconds that may pass between calls of `alive`."""
    stop_requested: bool = False

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def request_stop(self) -> None:
        self.stop_requested = True

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether some rank has it set."""
        return self.sum(torch.tensor(flags, dtype=torch.int32, device=self.device)).bool().tolist()

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def alive(self) -> None:
        """Reset the watchdog, which prints every thread's stack and ends a hung process."""
        if self.patience is not None:
            faulthandler.dump_traceback_later(self.patience, exit=True, file=2)


@contextmanager
def stop_signals(request_stop: Callable[[], None]) -> Iterator[None]:
    """Turn SIGTERM and a first Ctrl-C into a request to save and stop. A second Ctrl-C aborts."""

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        request_stop()

    before = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
