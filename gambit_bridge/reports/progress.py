"""Progress reports on standard error, for long computations."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.table import Table

from gambit_bridge.core.deadline import current_activity

_INITIAL_DELAY_SECONDS = 2.5
_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 10  # between lines, if standard error is not a terminal

_stop_callbacks: list[Callable[[], None]] = []


def _report_progress(finished: threading.Event, start_time: float) -> None:
    """Show the current activity and the time since `start_time`, until `finished` is set."""
    if finished.wait(_INITIAL_DELAY_SECONDS):
        return
    console = Console(file=sys.stderr, markup=False, highlight=False)
    with Live(console=console, transient=True, redirect_stdout=False) as live:
        while not finished.is_set():
            stage, completed, total = current_activity.steps or (current_activity.stage, 0, 0)
            counts = f" {completed:,}/{total:,}," if total else "..."
            line = f"{stage}{counts} {time.monotonic() - start_time:.0f} s"
            if console.is_terminal:
                row = Table.grid(padding=1)
                row.add_row(ProgressBar(total or None, completed, width=24), line)
                live.update(row)
            else:
                console.print(line, soft_wrap=True)
            finished.wait(_REDRAW_SECONDS if console.is_terminal else _LOG_SECONDS)


def stop_progress_display() -> None:
    """Stop the reports if standard output is a terminal, before results are printed to it."""
    while _stop_callbacks and sys.stdout.isatty():
        _stop_callbacks.pop()()


@contextmanager
def show_progress() -> Iterator[None]:
    """Report on standard error what the work inside is doing, once it has taken over 2.5 s.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> with gb.show_progress():
    ...     result = gb.solve(gb.ROCGame(fpr=[1, 0.1], tpr=[1, 0.8]))
    """
    finished = threading.Event()
    reporter = threading.Thread(
        target=_report_progress, args=(finished, time.monotonic()), daemon=True
    )

    def stop_reporter() -> None:
        finished.set()
        reporter.join()

    current_activity.steps = None
    _stop_callbacks[:] = [stop_reporter]
    reporter.start()
    try:
        yield
    finally:
        stop_reporter()
