"""What a completion earns: by its answer, its mathematics, its tests, or the user's function."""

import logging
import math
import numbers
import os
import re
import signal
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from reprolm.core import own_functions
from reprolm.core.errors import warn
from reprolm.sandbox import programs
from reprolm.sandbox.confined import PASSED

_FENCED = re.compile(r"```[\w+]*\n(.*?)(?:```|\Z)", re.DOTALL)


class Attempt(NamedTuple):
    prompt: str
    completion: str
    answer: str


def _final(text: str) -> str:
    """What follows any reasoning, and GSM8K's mark before an answer."""
    return text.rpartition("</think>")[2].rpartition("####")[2].strip()


def exact(prompt: str, completion: str, answer: str) -> bool:
    return _final(completion) == _final(answer)


def mathematics(prompt: str, completion: str, answer: str) -> bool:
    from math_verify import parse, verify

    logging.getLogger("math_verify").setLevel(logging.ERROR)  # It would miss a timeout of its own.
    key = _final(answer)
    key = key if "$" in key or "\\boxed" in key or "\n" in key else f"${key}$"
    right, given = (parse(text, parsing_timeout=None) for text in (key, _final(completion)))
    if not right:
        raise ValueError("an answer in the data is no mathematics")
    return verify(right, given, timeout_seconds=None)


def code(prompt: str, completion: str, answer: str) -> bool:
    """The answer holds the tests, which run after the completion's last block of code."""
    solution, tests = (text.rpartition("</think>")[2] for text in (completion, answer))
    solution, tests = ([text, *_FENCED.findall(text)][-1] for text in (solution, tests))
    return programs.run(f"{solution}\n{tests}\n") == PASSED


_BUILT_IN = {"exact": exact, "math": mathematics, "code": code}


class _TooSlow(BaseException):
    """No `except Exception` in a reward may swallow it."""


class Reward:
    def __init__(self, name: str, source: str | None, seconds: float) -> None:
        """`source` is the text of the user's file."""
        self._name, self._seconds = name, seconds
        self._function: Callable[..., Any] = (
            _BUILT_IN[name] if source is None else own_functions.load(name, source)
        )
        self.faults = Counter[str]()
        """How often each kind has occurred."""
        if name == "code":
            programs.check()
        elif name == "math":
            mathematics("", "1", "1")  # Its imports take longer than a reward may.

    def __call__(self, attempts: Sequence[Attempt]) -> np.ndarray:
        """NaN stands for a fault. Equal attempts are judged once."""
        distinct = list(dict.fromkeys(attempts))
        if self._name == "code":  # The sandbox has its own limits, and a test that ends late fails.
            with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
                found = list(pool.map(lambda attempt: float(code(*attempt)), distinct))
        else:
            found = list(map(self._judge, distinct))
        return np.array(list(map(dict(zip(distinct, found, strict=True)).get, attempts)), float)

    def _judge(self, attempt: Attempt) -> float:
        before = signal.signal(signal.SIGALRM, _give_up)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, self._seconds, 1)
                value = self._function(*attempt)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _TooSlow:
            return self._fault(f"took over {self._seconds:g} s")
        except (Exception, SystemExit) as error:
            return self._fault(f"raised {type(error).__name__}", f" ({str(error)[:200]})")
        finally:
            signal.signal(signal.SIGALRM, before)
        if not isinstance(value, numbers.Real | np.bool_):
            return self._fault(f"returned a {type(value).__name__}")
        return float(value) if math.isfinite(value) else self._fault(f"returned {value}")

    def _fault(self, kind: str, detail: str = "") -> float:
        if not self.faults[kind]:
            warn(f"the reward {self._name} {kind}{detail}. Such completions are left out.")
        self.faults[kind] += 1
        return math.nan


def _give_up(*_: object) -> None:
    raise _TooSlow
