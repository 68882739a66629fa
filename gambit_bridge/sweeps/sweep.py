"""Solving of a game at every point of a parameter grid."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import chain
from typing import Any

lazy import pandas as pd

from gambit_bridge.core.answer import Answer
from gambit_bridge.core.attacker_types import TYPE_KEY_PREFIX
from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import BridgeError, InputError
from gambit_bridge.core.game import Game, validate_game
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import validate_keys
from gambit_bridge.equilibrium.dispatch import parse_solve_options, solve
from gambit_bridge.equilibrium.solver import create_solver
from gambit_bridge.io.files import PathLike, validate_suffix
from gambit_bridge.io.serialization import format_csv
from gambit_bridge.sweeps.checkpoint import lock_output_file, open_checkpoint
from gambit_bridge.sweeps.executor import CompletedBatch, order_outputs, run_job
from gambit_bridge.sweeps.grid import ParameterGrid, list_grid_files
from gambit_bridge.sweeps.rows import SweepRow, SweepSchema, read_sweep_csv

_PROBE_COUNT = 23  # if this many evenly spaced points are invalid, so is the whole grid

type _DataFrame = pd.DataFrame  # @dataclass evaluates annotations, which would import pandas
type GameFactory = Callable[[dict[str, Any]], Game]  # from a point's settings


@dataclass(frozen=True, eq=False, repr=False)
class SweepTable(Answer):
    """The table that `sweep` returns, made ready to print or plot.

    Parameters
    ----------
    frame : DataFrame
    game : Game, optional
        The game that was varied. The text then opens with how its data were read.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.9, 0.8], robustness=[[0], [0.5]], r_max=0.5)
    >>> gb.SweepTable(gb.sweep(game, {"r_max": [0.1, 0.5]})).varied
    ['r_max']
    """

    frame: _DataFrame
    game: Game | None = None

    @property
    def varied(self) -> list[str]:
        """The keys of the grid."""
        names = list(self.frame.columns)
        return names[1 : names.index("status")]


def _validate_grid_keys(game: Game, keys: Iterable[str]) -> None:
    """Reject `keys` that `game` lacks. The keys of attacker types are validated when set."""
    validate_game(game)
    parameters = game.parameters()
    nested_keys = [
        f"{k}.{subkey}" for k, v in parameters.items() if isinstance(v, Mapping) for subkey in v
    ]
    game_keys = (key for key in keys if not key.startswith(TYPE_KEY_PREFIX))
    validate_keys(game_keys, [*game.keys, *parameters, *nested_keys])


class Sweep:
    """A `Job` with one task for each grid point. The parameters are those of `sweep`."""

    def __init__(
        self,
        game: Game | GameFactory,
        grid: Mapping[str, Any],
        concept: str = "nash",
        method: str = "auto",
        timeout: float | None = None,
        margin: object = None,
    ) -> None:
        self.grid, self.timeout, self.source = ParameterGrid(grid), Deadline(timeout).seconds, game
        self.concept, self.method, self.margin = parse_solve_options(concept, method, margin)
        if not callable(game):
            _validate_grid_keys(game, grid)
        base_game = self._find_valid_game()
        self.base_game: Game | None = base_game
        is_direct = not base_game.attackers and create_solver(base_game).has_direct_method(
            base_game, "nash"
        )
        if self.concept == "nash" and self.method == "auto" and is_direct:
            self.method = "direct"  # falls back to Gambit if it cannot prove completeness
        self._schema = SweepSchema(base_game, grid, self.concept, bool(self.margin))
        self.header = self._schema.header
        self._game_fingerprint = base_game.compute_fingerprint()
        # Games share this cache if they differ only in parameters that its entries ignore.
        self._cache = base_game.cache if self.method == "direct" else {}

    def _create_game(self, settings: dict[str, object]) -> Game:
        return self.source(settings) if callable(self.source) else self.source.replace(settings)

    def _find_valid_game(self) -> Game:
        """Return the first valid game among the probed points, or raise the first point's error."""
        errors = []
        for point in sorted(
            {(len(self) - 1) * k // (_PROBE_COUNT - 1) for k in range(_PROBE_COUNT)}
        ):
            try:
                game = self._create_game(self.grid.get_settings(point))
                # This raises if a parameter is missing.
                game.compute_attacker_payoffs(Mix.pure(0, game.exact))
            except InputError as error:
                errors.append(error)
            else:
                return game
        raise errors[0]

    def _run_batches(
        self, pending: list[range], executor: Executor | None, jobs: int | None
    ) -> Iterator[CompletedBatch[list[SweepRow]]]:
        if executor is None:  # an executor's workers would each prepare for the whole sweep
            self._cache["pending_solve_count"] = sum(map(len, pending))
        try:
            yield from run_job(self, pending, executor, jobs)
        finally:
            self._cache.pop("pending_solve_count", None)

    def __len__(self) -> int:
        return self.grid.size

    def compute_fingerprint(self) -> str:
        """Return a digest of everything that determines the rows, to validate a checkpoint."""
        modification_times = [
            os.stat(path).st_mtime_ns
            for path in list_grid_files(self.grid.axes)
            if os.path.exists(path)
        ]
        components = (
            self._game_fingerprint,
            modification_times,
            self.grid.serialize_axes(),
            self.concept,
            self.method,
            self.margin,
            self.header,
        )
        return hashlib.sha256(repr(components).encode()).hexdigest()

    def select_tasks(self, tasks: range) -> Sweep:
        sweep_copy = copy.copy(self)
        sweep_copy.grid = self.grid.select_points(tasks)
        sweep_copy._cache, sweep_copy.base_game = {}, None  # both can be large
        return sweep_copy

    def run_task(self, task: int) -> list[SweepRow]:
        settings = self.grid.get_settings(task)
        try:
            game = self._create_game(settings)
        except (BridgeError, MemoryError) as error:
            return self.build_error_output(task, error)
        try:
            result = solve(game, self.concept, self.method, self.timeout, margin=self.margin)
        except Exception as error:  # even a defect in a solver must not discard the other points
            return self.build_error_output(task, error)
        return self._schema.build_result_rows(task, settings, result)

    def build_error_output(self, task: int, error: BaseException) -> list[SweepRow]:
        return [self._schema.build_error_row(task, self.grid.get_settings(task), error)]

    def iter_rows(
        self, executor: Executor | None = None, jobs: int | None = None
    ) -> Iterator[SweepRow]:
        """Yield every row, in grid order."""
        return chain.from_iterable(
            order_outputs(self._run_batches([range(len(self))], executor, jobs))
        )

    def to_dataframe(
        self, executor: Executor | None = None, jobs: int | None = None
    ) -> pd.DataFrame:
        return pd.DataFrame(list(self.iter_rows(executor, jobs)), columns=self.header)

    def write_csv(
        self, path: PathLike, executor: Executor | None = None, jobs: int | None = None
    ) -> int:
        """Append rows to `path` as they finish, resuming an interrupted run.

        Return the number of points that failed or timed out in this run.
        """
        failure_count, header = 0, format_csv([self.header])
        with open_checkpoint(path, self.compute_fingerprint(), header) as checkpoint:
            pending = checkpoint.find_pending_tasks(len(self))
            for tasks, outputs in self._run_batches(pending, executor, jobs):
                checkpoint.append_batch(tasks, format_csv(chain.from_iterable(outputs)))
                failure_count += sum(self.is_error_row(rows[0]) for rows in outputs)
        return failure_count

    def is_error_row(self, row: SweepRow) -> bool:
        return row[self.header.index("status")] != "ok"


def sweep(
    game: Game | GameFactory,
    grid: Mapping[str, Any],
    executor: Executor | None = None,
    *,
    concept: str = "nash",
    method: str = "auto",
    timeout: float | None = None,
    margin: object = None,
    jobs: int | None = None,
    output: PathLike | None = None,
) -> pd.DataFrame:
    """Solve at every point of a grid of parameters.

    Parameters
    ----------
    game : Game or callable
        A callable returns the game for a dict of each point's settings.
    grid : dict
        From dotted keys to their values, or to ``"START:STOP:COUNT"``. The last key changes
        fastest.
    executor : concurrent.futures.Executor, optional
        Where to solve. By default a long sweep uses this machine's cores.
    concept, method, margin
        As for `solve`.
    timeout : float, optional
        In seconds, for each game.
    jobs : int, optional
        How many cores to use.
    output : path, optional
        A CSV file that rows go to as they finish. An interrupted sweep resumes from it.

    Returns
    -------
    DataFrame
        A row for each equilibrium, and for each point that failed.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.9, 0.8], robustness=[[0], [0.5]], r_max=0.5)
    >>> gb.sweep(game, {"r_max": [0.1, 0.5]})["defender"].tolist()
    ['model 1', 'model 2']
    """
    job = Sweep(game, grid, concept, method, timeout, margin)
    if output is None:
        return job.to_dataframe(executor, jobs)
    validate_suffix(output, "csv")
    with lock_output_file(output):
        job.write_csv(output, executor, jobs)
        return read_sweep_csv(output)
