"""Time limits and progress reporting for long computations."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Real

from gambit_bridge.core.errors import BridgeError, InputError, TimeLimitError, format_value

ANALYSIS_SECONDS = 10  # for an informational analysis that is printed beside a result
_MIN_TIMEOUT = 1e-6  # a time limit must be positive


@dataclass
class Activity:
    """The current stage of the computation, which `show_progress` displays."""

    stage: str = "Working"
    steps: tuple[str, int, int] | None = None  # description, completed count, total count


current_activity = Activity()


class Deadline:
    """The time at which work must stop: `seconds` after construction, or never if that is None."""

    def __init__(self, seconds: float | None = None) -> None:
        if seconds is not None and not (isinstance(seconds, Real) and seconds > 0):
            raise InputError(
                f"timeout must be a positive number of seconds, not {format_value(seconds)}"
            )
        self.seconds = math.inf if seconds is None else seconds
        self._end = time.monotonic() + self.seconds

    def get_remaining_seconds(self) -> float:
        return self._end - time.monotonic()

    def get_timeout(self) -> float:
        """Return a positive timeout for the next step, or raise `TimeLimitError`."""
        self.check()
        return max(self.get_remaining_seconds(), _MIN_TIMEOUT)

    def halve(self, max_seconds: float = math.inf) -> Deadline:
        """Return a deadline at half the remaining time, or `max_seconds`, to allow a fallback."""
        return Deadline(min(self.get_timeout() / 2, max_seconds))

    def check(self) -> None:
        if self.get_remaining_seconds() <= 0:
            raise TimeLimitError(f"no answer within the time limit of {self.seconds:g} s")


NO_DEADLINE = Deadline()
# For a game's lazy computations, to which no caller can pass a deadline.
current_deadline = ContextVar("current_deadline", default=NO_DEADLINE)


@contextmanager
def use_deadline(seconds: float | None) -> Iterator[Deadline]:
    """Yield a deadline `seconds` from now, which is `current_deadline` inside the block.

    Inner steps get the remaining time as their limit. Their timeout is replaced by this one's, so
    that the message gives the limit that the user set.
    """
    with current_deadline.set(deadline := Deadline(seconds)):
        try:
            yield deadline
        except TimeLimitError:
            deadline.check()
            raise


def compute_optional[T](
    compute: Callable[[Deadline], T], deadline: Deadline, max_seconds: float
) -> T | None:
    """Return an informational value, or None if it fails or takes too long.

    The answer that it accompanies must not wait for it, or be lost to its timeout.
    """
    try:
        with use_deadline(min(deadline.get_timeout(), max_seconds)) as inner_deadline:
            return compute(inner_deadline)
    except BridgeError:
        return None


def report_stage(text: str) -> None:
    """Set the current stage to `text`. It is displayed only inside `show_progress`."""
    current_activity.stage = text


def report_steps(text: str, completed: int, total: int) -> None:
    """Report that `completed` of `total` steps are done. Until all are, this hides the stage."""
    current_activity.steps = (text, completed, total) if completed < total else None
