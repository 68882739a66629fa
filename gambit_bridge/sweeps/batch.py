"""Solving of many game files, in parallel."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from gambit_bridge.core.answer import Answer
from gambit_bridge.core.errors import BridgeError, SolverError
from gambit_bridge.core.game import Game
from gambit_bridge.core.result import Result
from gambit_bridge.equilibrium.dispatch import solve
from gambit_bridge.io.files import PathLike
from gambit_bridge.readers.game_file import load
from gambit_bridge.sweeps.executor import order_outputs, run_job


@dataclass(frozen=True, eq=False, repr=False)
class Batch(Answer):
    """The results of `solve_files`.

    Attributes
    ----------
    outcomes : list of tuple
        For each file, its path, and its `Result` or the `BridgeError` that it raised.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> gb.solve_files(["absent.toml"]).to_dict()["results"][0]["status"]
    'failed'
    """

    outcomes: list[tuple[str, Result | BridgeError]]


@dataclass(frozen=True)
class _FileJob:
    """A `Job` with one task for each of `paths`."""

    paths: list[str]
    loader: Callable[[str], Game]
    options: dict[str, Any]

    def __len__(self) -> int:
        return len(self.paths)

    def run_task(self, task: int) -> Result | BridgeError:
        try:
            return solve(self.loader(self.paths[task]), **self.options)
        except BridgeError as error:
            return error

    def select_tasks(self, tasks: range) -> _FileJob:
        return self

    def build_error_output(self, task: int, error: BaseException) -> Result | BridgeError:
        return SolverError(str(error))


def solve_files(
    paths: Iterable[PathLike] | PathLike,
    executor: Executor | None = None,
    *,
    jobs: int | None = None,
    loader: Callable[[str], Game] = load,
    **options: Any,
) -> Batch:
    """Solve many game files. One that fails does not stop the others.

    Parameters
    ----------
    paths : list of paths
    executor, jobs
        As for `sweep`.
    loader : callable
        Returns the game for a path.
    **options
        Those of `solve`.

    Returns
    -------
    Batch

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> import pathlib, tempfile
    >>> directory = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(directory.name, "game.toml")
    >>> _ = path.write_text(gb.starter("aacg"), "utf-8")
    >>> [type(outcome).__name__ for _, outcome in gb.solve_files([path, "absent.toml"]).outcomes]
    ['Result', 'InputError']
    >>> directory.cleanup()
    """
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    job = _FileJob(list(map(str, paths)), loader, options)
    outcomes = order_outputs(run_job(job, [range(len(job))], executor, jobs))
    return Batch(list(zip(job.paths, outcomes, strict=True)))
