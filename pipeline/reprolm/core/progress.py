"""Progress with rate and time left: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from typing import Self

from tqdm import tqdm

from reprolm.core.errors import say

LINE_SECONDS = 10.0


class Progress:
    """`done` is work finished earlier: it fills the bar and stays out of the rate."""

    def __init__(
        self, label: str, total: int | None, unit: str, done: int = 0, shown: bool = True
    ) -> None:
        self._meter = {"total": total, "initial": done, "unit": unit, "unit_scale": unit == "B"}
        self._label, self._done, self._note = label, done, ""
        self._started = self._printed = time.monotonic()
        self._bar, self._shown = None, shown
        if shown and sys.stderr.isatty():
            self._bar = tqdm(desc=label, delay=1, **self._meter)  # type: ignore[call-overload]

    def advance(self, amount: int = 1, note: str = "") -> None:
        self._done += amount
        self._note = note or self._note
        if self._bar is not None:
            self._bar.set_postfix_str(self._note, refresh=False)
            self._bar.update(amount)
        elif self._shown and time.monotonic() - self._printed >= LINE_SECONDS:
            self._print()

    def _print(self) -> None:
        self._printed = time.monotonic()
        count = "{n_fmt}/{total_fmt}, {remaining} left" if self._meter["total"] else "{n_fmt}"
        line = tqdm.format_meter(
            self._done,
            elapsed=self._printed - self._started,
            prefix=self._label,
            postfix=self._note,
            bar_format="{desc}: " + count + ", {rate_fmt}{postfix}",
            **self._meter,  # type: ignore[arg-type]
        )
        say(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        elif self._printed > self._started:
            self._print()


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24} d {hours % 24} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"
