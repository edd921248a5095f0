"""Trying a transfer again, for as long as that is likely to help."""

from collections.abc import Callable
from time import sleep
from typing import TypeVar

from reprolm.core.errors import UserError, say

T = TypeVar("T")

# The waits before each new attempt. A server that never answered is more likely a misspelt name
# than an outage, so it is given up quickly; hours of download are not.
FIRST_CONTACT = (1, 2)
UNDER_WAY = (0, 1, 2, 4, 8, 15, 30, 60, 60, 120)
_LONGEST_WAIT = 600


class Transient(Exception):
    """A fault that may pass. `wait` is the seconds that the server asked for."""

    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


def patiently(what: str, attempt: Callable[[], T], waits: tuple[int, ...] = UNDER_WAY) -> T:
    failures = 0
    while True:
        try:
            return attempt()
        except Transient as fault:
            plan = waits if fault.wait is None else UNDER_WAY
            if failures >= len(plan):
                raise UserError(
                    f"{what}: {fault}, {failures + 1} times in a row. Check the address and the "
                    "network, then run again: what has arrived is kept."
                ) from None
            wait = min(fault.wait or plan[failures], _LONGEST_WAIT)
            say(f"{what}: {fault}; trying again in {wait:g} s")
            sleep(wait)
            failures += 1
