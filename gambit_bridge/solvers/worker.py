"""Long solver calls, in a subprocess that can be terminated.

Gambit and HiGHS ignore Ctrl-C. The worker is a plain subprocess, since executors' workers may be
daemons that `multiprocessing` cannot fork from. It is reused, to import Gambit only once, and it
exits with its parent.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import SolverError

type Request = Callable[[], Any]  # picklable
type Reply = tuple[Any, str | None]  # the return value, or the text of the exception

_POLL_SECONDS = 0.05
_WORKER_CODE = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as w; w.serve_requests()"
# No thread of a busy worker can run, so a second process watches for the parent's end, which
# closes its input. Windows has no SIGKILL, and takes any such number to mean TerminateProcess.
_WATCHDOG_CODE = "import os, sys; os.read(0, 1); os.kill(int(sys.argv[1]), 9)"


def _spawn_python(*arguments: str) -> subprocess.Popen[bytes]:
    """Start Python with `arguments`, in a process group that does not receive Ctrl-C."""
    return subprocess.Popen(
        [sys.executable, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


class _Worker:
    def __init__(self) -> None:
        self.process = _spawn_python("-c", _WORKER_CODE, *sys.path)
        self.watchdog = _spawn_python("-I", "-S", "-c", _WATCHDOG_CODE, str(self.process.pid))
        self._requests: SimpleQueue[Request | None] = SimpleQueue()
        self._replies: SimpleQueue[Reply | None] = SimpleQueue()
        threading.Thread(target=self._relay_messages, daemon=True).start()

    def send_request(self, request: Request, deadline: Deadline) -> Reply | None:
        """Return the reply, or None if the process has ended."""
        self._requests.put(request)
        # On Windows Ctrl-C interrupts neither a read nor a wait, and is seen only between them.
        while True:
            with suppress(Empty):
                return self._replies.get(timeout=min(deadline.get_timeout(), _POLL_SECONDS))

    def _relay_messages(self) -> None:
        assert self.process.stdin
        assert self.process.stdout
        try:
            # ValueError comes from a pipe that `terminate` has closed.
            with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
                while request := self._requests.get():
                    pickle.dump(request, self.process.stdin)
                    self.process.stdin.flush()
                    self._replies.put(pickle.load(self.process.stdout))
        finally:
            self._replies.put(None)

    def terminate(self) -> None:
        self._requests.put(None)
        # The watchdog is killed first, so that it never holds a stale process id.
        for process in (self.watchdog, self.process):
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with suppress(OSError):
                    pipe.close()


_idle_workers = defaultdict[int, list[_Worker]](list)  # by parent process id, for forks


def call_in_worker[T](solver_name: str, request: Callable[[], T], deadline: Deadline) -> T:
    """Return ``request()`` from the worker, unless the deadline or Ctrl-C comes first."""
    deadline.check()
    worker = _acquire_worker()
    try:
        reply = worker.send_request(request, deadline)
    except BaseException:
        worker.terminate()
        raise
    if reply is None:
        worker.terminate()
        raise SolverError(f"{solver_name}'s process ended with status {worker.process.returncode}")
    _idle_workers[os.getpid()].append(worker)
    value, error = reply
    if error is not None:
        raise SolverError(f"{solver_name} failed: {error}")
    return value


def _acquire_worker() -> _Worker:
    with suppress(IndexError):
        while (worker := _idle_workers[os.getpid()].pop()).process.poll() is not None:
            worker.terminate()
        return worker
    return _Worker()


@atexit.register
def _terminate_idle_workers() -> None:
    for worker in _idle_workers.pop(os.getpid(), []):
        worker.terminate()


def serve_requests() -> None:
    """Run the worker's loop: read pickled requests from stdin, and write replies to stdout."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Gambit prints its internal errors, which must not reach the replies
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request = pickle.load(sys.stdin.buffer)
        reply: Reply
        try:
            reply = request(), None
        except Exception as error:
            reply = None, f"{type(error).__name__}: {error}"
        pickle.dump(reply, replies)
        replies.flush()
