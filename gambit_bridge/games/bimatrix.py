"""A two-player game given by its payoff matrices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gambit_bridge.core.game import Game, validate_matrix_size
from gambit_bridge.core.policy_settings import PolicySettings
from gambit_bridge.core.rational import Indices, Matrix, parse_number, to_object_array, to_rationals
from gambit_bridge.core.validation import parse_names, validate_indexes, validate_sequence


@dataclass(frozen=True, init=False, eq=False, repr=False)
class BimatrixGame(Game):
    """Any two-player game. The first player picks the row, and stands for the defender.

    Parameters
    ----------
    defender, attacker : array_like of shape (rows, columns)
        Each player's payoffs. A float stands for its printed digits.
    rows, columns : list of str, optional
        The names of each player's actions.
    players : pair of str
        The players' names.
    policy : dict, optional
        The settings for `fit_policy`.
    title : str
        A heading for the answers.
    notes : dict, optional
        Lines to list among an answer's assumptions.

    Examples
    --------
    >>> BimatrixGame(defender=[[1, 0], [0, 1]], attacker=[[0, 1], [1, 0]]).shape
    (2, 2)
    """

    kind = "bimatrix"
    keys = ("title", "policy", "defender", "attacker", "rows", "columns", "players")

    defender: Matrix
    attacker: Matrix
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    players: tuple[str, str] = ("Defender", "Attacker")

    def __init__(
        self,
        *,
        defender: Any = None,
        attacker: Any = None,
        rows: Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        players: Sequence[str] = ("Defender", "Attacker"),
        policy: Mapping[str, Any] | PolicySettings | None = None,
        title: str = "",
        notes: Mapping[str, str] | None = None,
    ) -> None:
        defender_rows = validate_sequence(defender, "defender")
        row_count = len(defender_rows)
        column_count = len(validate_sequence(defender_rows[0], "defender[0]"))
        validate_matrix_size(row_count, column_count)
        validate_indexes(defender=defender, attacker=attacker)
        super().__init__(title, notes, policy)
        self._set(
            defender=_parse_payoffs(defender, "defender", row_count, column_count),
            attacker=_parse_payoffs(attacker, "attacker", row_count, column_count),
            rows=parse_names(rows, "row", row_count),
            columns=parse_names(columns, "column", column_count),
            players=parse_names(players, "player", 2),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def labels(self, player: int, actions: Indices) -> list[str]:
        return [(self.rows, self.columns)[player][action] for action in actions.tolist()]

    def parameters(self) -> dict[str, Any]:
        return {}

    def _compute_matrices(self, rows: Indices, columns: Indices) -> tuple[Matrix, Matrix]:
        return self.defender[np.ix_(rows, columns)], self.attacker[np.ix_(rows, columns)]


def _parse_payoffs(values: Any, name: str, row_count: int, column_count: int) -> Matrix:
    """Return `values`, the setting `name`, as a rational matrix of the given shape."""
    is_integer_array = isinstance(values, np.ndarray) and values.dtype.kind in "iu"
    if is_integer_array and values.shape == (row_count, column_count):
        return to_rationals(values)
    cells = (
        parse_number(cell, name)
        for row in validate_sequence(values, name, row_count, "row")
        for cell in validate_sequence(row, f"each row of {name}", column_count, "column")
    )
    return to_object_array(cells).reshape(row_count, column_count)
