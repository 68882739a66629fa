"""Execution of numbered tasks: serially while that is fast, otherwise on an executor."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Protocol

lazy import loky

from gambit_bridge.core.deadline import report_steps
from gambit_bridge.core.errors import SolverError
from gambit_bridge.core.validation import parse_integer

_BATCH_SECONDS = 0.2  # little work is lost on interruption, and the overhead stays small
_MAX_BATCH_SIZE = 4096
_POOL_STARTUP_SECONDS = 0.6  # measured CPU time: 0.45 for a worker's imports, 0.12 for the trackers
_DEFAULT_MAX_PENDING = 64  # batches submitted to an executor whose worker count is unknown
_POLL_SECONDS = 0.5  # Windows delivers Ctrl-C only between waits
_RESUME_HINT = "A sweep with an output file resumes when run again"

type CompletedBatch[T] = tuple[range, list[T]]  # consecutive tasks and their outputs


class Job[T](Protocol):
    """Independent tasks, numbered from 0, each with an output of type `T`."""

    def __len__(self) -> int: ...

    def run_task(self, task: int) -> T:
        """Return the output of `task`. A failure is an output too, not an exception."""

    def select_tasks(self, tasks: range) -> Job[T]:
        """Return a job with only the data that a worker needs for `tasks`."""

    def build_error_output(self, task: int, error: BaseException) -> T:
        """Return the output of a `task` whose worker failed with `error`."""


def run_job[T](
    job: Job[T], pending: Iterable[range], executor: Executor | None, jobs: int | None
) -> Iterator[CompletedBatch[T]]:
    """Run the `pending` tasks of `job`, and yield batches in order of completion.

    Without an `executor`, a long job starts `jobs` local processes, or one per core.
    """
    queue = deque(tasks for tasks in pending if tasks)
    completed_count = len(job) - sum(map(len, queue))
    jobs = None if jobs is None else parse_integer(jobs, "jobs")
    if executor is None:
        batches = _run_locally(job, queue, jobs)
    else:
        max_pending = 2 * jobs if jobs else _DEFAULT_MAX_PENDING
        batches = _run_on_executor(job, queue, executor, max_pending, cancel_on_exit=True)
    for tasks, outputs in batches:
        completed_count += len(tasks)
        report_steps("Solving", completed_count, len(job))
        yield tasks, outputs


def order_outputs[T](batches: Iterable[CompletedBatch[T]]) -> Iterator[T]:
    """Yield the outputs of `batches` in task order, starting from task 0."""
    buffered, next_task = {}, 0
    for tasks, outputs in batches:
        buffered[tasks.start] = outputs
        while next_task in buffered:
            ready_outputs = buffered.pop(next_task)
            next_task += len(ready_outputs)
            yield from ready_outputs


def _run_batch[T](job: Job[T], tasks: range) -> list[T]:
    """Return the outputs of the first `tasks`: as many as fit in `_BATCH_SECONDS`, at least one."""
    outputs, end_time = [], time.monotonic() + _BATCH_SECONDS
    for task in tasks:
        outputs.append(job.run_task(task))
        if time.monotonic() > end_time:
            break
    return outputs


def _run_locally[T](
    job: Job[T], queue: deque[range], jobs: int | None
) -> Iterator[CompletedBatch[T]]:
    """Empty `queue` in this process, moving to a process pool once that would save time."""
    while queue:
        tasks, start_time = queue.popleft(), time.monotonic()
        outputs = _run_batch(job, tasks)
        seconds_per_task = (time.monotonic() - start_time) / len(outputs)
        yield tasks[: len(outputs)], outputs
        queue.extendleft(filter(None, [tasks[len(outputs) :]]))
        task_count = sum(map(len, queue))
        worker_count = _choose_worker_count(seconds_per_task * task_count, task_count, jobs)
        if worker_count > 1:
            with _open_process_pool(worker_count) as pool:
                # A job that cannot be pickled, such as one with an open file, continues serially.
                probe = pool.submit(len, job.select_tasks(queue[0][:1]))
                if not _wait_for_any([probe]).pop().exception():
                    yield from _run_on_executor(
                        job, queue, pool, 2 * worker_count, cancel_on_exit=False
                    )
            jobs = 1


def _choose_worker_count(serial_seconds: float, task_count: int, jobs: int | None) -> int:
    """Return the size of the pool, or 1 if starting it would cost more time than it saves."""
    # These cases return before loky is imported. A daemon process may not have children.
    is_daemon = multiprocessing.current_process().daemon
    if serial_seconds <= _POOL_STARTUP_SECONDS or jobs == 1 or is_daemon:
        return 1
    count = min(jobs or int(loky.cpu_count()), task_count)
    return count if _POOL_STARTUP_SECONDS + serial_seconds / count < serial_seconds else 1


def _run_on_executor[T](
    job: Job[T], queue: deque[range], executor: Executor, max_pending: int, *, cancel_on_exit: bool
) -> Iterator[CompletedBatch[T]]:
    """Empty `queue` on `executor`, with at most `max_pending` batches submitted at a time.

    `cancel_on_exit` cancels those batches if the iteration ends early. It must be False for a pool
    that is killed afterwards, since loky then fails on cancelled futures.
    """
    running: dict[Future[list[T]], range] = {}
    batch_size, retried_tasks = 1, set[int]()
    try:
        while queue or running:
            while queue and len(running) < max_pending:
                tasks = queue.popleft()
                count = 1 if tasks.start in retried_tasks else batch_size
                queue.extendleft(filter(None, [tasks[count:]]))
                running[_submit_batch(executor, job, tasks[:count])] = tasks[:count]
            for future in _wait_for_any(running):
                tasks = running.pop(future)
                try:
                    outputs = future.result()
                except BrokenExecutor, CancelledError:
                    raise
                except Exception as error:
                    # Each task of a failed batch is retried alone, so that only the cause fails.
                    if tasks.start not in retried_tasks:
                        retried_tasks.update(tasks)
                        queue.extendleft(range(task, task + 1) for task in reversed(tasks))
                        continue
                    outputs = [job.build_error_output(tasks.start, error)]
                if unfinished := tasks[len(outputs) :]:
                    queue.appendleft(unfinished)
                    batch_size = len(outputs)
                else:
                    batch_size = min(max(batch_size, 2 * len(outputs)), _MAX_BATCH_SIZE)
                yield tasks[: len(outputs)], outputs
    except BrokenExecutor as error:
        raise SolverError(f"a worker process was killed. {_RESUME_HINT}") from error
    except CancelledError as error:
        raise SolverError(f"the executor was closed with tasks pending. {_RESUME_HINT}") from error
    finally:
        for future in running if cancel_on_exit else ():
            future.cancel()


def _submit_batch[T](executor: Executor, job: Job[T], tasks: range) -> Future[list[T]]:
    # The wrapper pickles lambdas with cloudpickle, whichever pickler the executor uses.
    call = loky.wrap_non_picklable_objects(
        partial(_run_batch, job.select_tasks(tasks), tasks), keep_wrapper=False
    )
    try:
        return executor.submit(call)
    except BrokenExecutor:
        raise
    except Exception as error:  # executors have no common exception for being closed
        raise SolverError(f"the executor rejected a task ({error}). {_RESUME_HINT}") from error


def _wait_for_any[T](futures: Iterable[Future[T]]) -> set[Future[T]]:
    """Block until at least one of `futures` is done, and return those that are."""
    while not (done := wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done):
        pass
    return done


@contextmanager
def _open_process_pool(worker_count: int) -> Iterator[Executor]:
    """Yield a pool whose workers ignore Ctrl-C, and exit when this process does."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    # Unlike multiprocessing's workers, loky's do not run the user's script again.
    pool = loky.ProcessPoolExecutor(
        worker_count, initializer=_initialize_worker, initargs=(reader,)
    )
    with reader, writer:
        try:
            # Ctrl-C interrupts only the main thread, so it cannot leave the pool half started.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(_start_workers, pool).result()
            yield pool
        finally:
            # This is why psutil is a dependency: without it, loky fails where pgrep is missing.
            pool.shutdown(kill_workers=True)


def _start_workers(pool: Executor) -> None:
    if sys.platform != "win32":  # workers inherit the signal mask, which covers their imports
        resource_tracker.ensure_running()  # if it started later, it would unblock SIGINT
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    pool.submit(int)


def _initialize_worker(parent_pipe: Connection) -> None:
    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            parent_pipe.recv()  # nothing is sent; the pipe closes when the parent exits
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
