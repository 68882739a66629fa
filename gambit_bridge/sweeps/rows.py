"""The rows of a sweep's table: one per equilibrium, and one per failed point."""

from collections.abc import Iterable, Mapping
from itertools import chain

lazy import pandas as pd
lazy import pyarrow.csv as arrow_csv

from gambit_bridge.core.attacker_types import TYPE_KEY_PREFIX
from gambit_bridge.core.errors import TimeLimitError
from gambit_bridge.core.game import PLAYER_ROLES, Game
from gambit_bridge.core.result import Result
from gambit_bridge.core.strategy import Equilibrium, Mix, Profile
from gambit_bridge.equilibrium.comparison import compute_type_outcomes
from gambit_bridge.equilibrium.solver import create_solver
from gambit_bridge.io.files import PathLike
from gambit_bridge.io.serialization import to_json_value

_STRATEGY_COLUMNS = (*PLAYER_ROLES, *(f"{role}_strategy" for role in PLAYER_ROLES))
_TYPE_METRICS = ("utility", "attack_probability", "cost_to_defender")
_MAX_LISTED_ACTIONS = 50  # a larger support is written as a count
_MAX_FRACTION_LENGTH = 20  # characters; a longer probability is written as a float

type SweepRow = list[object]


class SweepSchema:
    """The columns of a sweep over `grid_keys`, for games with the metrics and types of `game`."""

    def __init__(
        self, game: Game, grid_keys: Iterable[str], concept: str, has_margin: bool
    ) -> None:
        self._metric_names = list(
            create_solver(game).compute_metrics(game, *[Mix.pure(0, game.exact)] * 2)
        )
        if concept == "stackelberg":
            self._metric_names.append("worst_tie_break_utility")
        if has_margin:
            self._metric_names.append("guaranteed_utility")
        self._metric_names += (
            _format_type_column(attacker_type.name, metric)
            for attacker_type in game.attackers
            for metric in _TYPE_METRICS
        )
        self.header = [
            *("point", *grid_keys, "status", "equilibrium", "equilibria", "complete", "exact"),
            *("method", "defender_utility", "attacker_utility", *_STRATEGY_COLUMNS),
            *self._metric_names,
            "message",
        ]

    def build_result_rows(
        self, point: int, settings: Mapping[str, object], result: Result
    ) -> list[SweepRow]:
        """Return a row for each equilibrium in `result`, at the grid `point` with `settings`."""
        game, count = result.game, len(result.equilibria)
        grid_cells = _build_grid_cells(point, settings)
        return [
            [
                *(*grid_cells, "ok", index, count, result.complete, result.exact, result.method),
                *(float(utility) + 0.0 for utility in game.compute_utilities(equilibrium)),
                *chain(
                    *zip(
                        _format_strategy(game, 0, equilibrium.defender),
                        _format_attacker_strategies(game, equilibrium.attackers),
                    )
                ),
                *map(_collect_metrics(game, equilibrium).get, self._metric_names),
                None,
            ]
            for index, equilibrium in enumerate(result.equilibria)
        ]

    def build_error_row(
        self, point: int, settings: Mapping[str, object], error: BaseException
    ) -> SweepRow:
        """Return the row of the grid `point` with `settings`, which failed with `error`."""
        status = "timeout" if isinstance(error, TimeLimitError) else "failed"
        row = [*_build_grid_cells(point, settings), status]
        empty_cells = [None] * (len(self.header) - len(row) - 1)
        return [*row, *empty_cells, str(error) or type(error).__name__]


def _build_grid_cells(point: int, settings: Mapping[str, object]) -> SweepRow:
    values = map(to_json_value, settings.values())
    return [point, *(str(v) if isinstance(v, list | dict) else v for v in values)]


def _format_type_column(name: str, metric: str) -> str:
    return f"{TYPE_KEY_PREFIX}{name}.{metric}"


def _collect_metrics(game: Game, equilibrium: Equilibrium) -> Mapping[str, float | None]:
    """Return the metrics of `equilibrium` and of each attacker type, by column name."""
    metrics = dict(equilibrium.metrics)
    for outcome in compute_type_outcomes(game, equilibrium):
        values = (
            to_json_value(outcome.play.utility),
            outcome.attack_probability,
            outcome.cost_to_defender,
        )
        metrics |= {
            _format_type_column(outcome.name, metric): value
            for metric, value in zip(_TYPE_METRICS, values)
        }
    return metrics


def _format_attacker_strategies(game: Game, strategies: Profile) -> tuple[str, ...]:
    """Return the two texts of `_format_strategy`, each joined over the attacker types."""
    if not game.attackers:
        return _format_strategy(game, 1, strategies[0])
    texts_by_type = (
        [
            f"{attacker_type.name}: {text}"
            for text in _format_strategy(attacker_type.game, 1, strategy)
        ]
        for attacker_type, strategy in zip(game.attackers, strategies)
    )
    return tuple(map(" | ".join, zip(*texts_by_type)))


def _format_strategy(game: Game, player: int, strategy: Mix) -> tuple[str, str]:
    """Return the support of `strategy` as text, without and with its probabilities."""
    if len(strategy.actions) > _MAX_LISTED_ACTIONS:
        return (f"{len(strategy.actions)} actions",) * 2
    names = game.labels(player, strategy.actions)
    probabilities = (
        text if len(text := str(p)) <= _MAX_FRACTION_LENGTH else repr(float(p))
        for p in strategy.probabilities
    )
    return " + ".join(names), "; ".join(map("{}: {}".format, names, probabilities))


def read_sweep_csv(path: PathLike) -> pd.DataFrame:
    """Return the rows that a sweep wrote to `path`."""
    options = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(("status", "method", *_STRATEGY_COLUMNS, "message"), "string"),
        null_values=[""],
        strings_can_be_null=True,
    )
    frame = arrow_csv.read_csv(path, convert_options=options).to_pandas()
    return frame.replace(r"^'(?=\s*[=+@-])", "", regex=True)  # undoes format_csv's formula escape
