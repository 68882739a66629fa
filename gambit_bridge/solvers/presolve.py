"""Game reductions that preserve the set of Nash equilibria."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import product
from math import prod

import numpy as np

from gambit_bridge.core.deadline import NO_DEADLINE, Deadline
from gambit_bridge.core.game import Game, Subgame
from gambit_bridge.core.rational import Indices, Matrix, to_floats
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.solvers.chunked_matrix import convert_matrices

MAX_EQUILIBRIA = 10_000  # a longer list is left incomplete


def find_undominated_rows(payoffs: Matrix, deadline: Deadline = NO_DEADLINE) -> Indices:
    """Return the indices of the rows of `payoffs` that no other row strictly dominates.

    Floats are sound here: rounding is monotone, so it can hide a strict inequality but never create
    one.
    """
    is_undominated = np.ones(len(payoffs), dtype=bool)
    minima, maxima = payoffs.min(axis=1), payoffs.max(axis=1)
    for row in np.argsort(-payoffs.sum(axis=1)):
        if is_undominated[row]:
            deadline.check()
            candidates = np.flatnonzero(
                is_undominated & (minima < minima[row]) & (maxima < maxima[row])
            )
            is_undominated[candidates[(payoffs[candidates] < payoffs[row]).all(axis=1)]] = False
    return np.flatnonzero(is_undominated)


def presolve_by_dominance(game: Game, deadline: Deadline = NO_DEADLINE) -> Subgame:
    """Return the rows, and each type's columns, that iterated strict dominance leaves.

    Weak dominance would lose equilibria.
    """
    pairs = (convert_matrices(type_game, to_floats, deadline) for type_game in game.type_games)
    defender_payoffs, attacker_payoffs = zip(*pairs)
    rows, *type_columns = game.list_agent_actions()
    while True:
        blocks = [
            matrix[np.ix_(rows, columns)] for matrix, columns in zip(defender_payoffs, type_columns)
        ]
        rows = rows[find_undominated_rows(np.hstack(blocks), deadline)]
        undominated = [
            columns[find_undominated_rows(matrix[np.ix_(rows, columns)].T, deadline)]
            for matrix, columns in zip(attacker_payoffs, type_columns)
        ]
        if sum(map(len, undominated)) == sum(map(len, type_columns)):
            return rows, *type_columns
        type_columns = undominated


class EquivalentActions:
    """One player's `actions`, in classes of strategically equivalent ones with equal `keys`.

    An extreme equilibrium uses at most one action of a class, and any member serves. So it suffices
    to solve the game on `representatives`, and then substitute every member.
    """

    def __init__(self, keys: Iterable[Hashable], actions: Sequence[int] | Indices) -> None:
        classes: dict[Hashable, list[int]] = {}
        for key, action in zip(keys, actions):
            classes.setdefault(key, []).append(int(action))
        self.classes = {members[0]: members for members in classes.values()}
        self.representatives = np.array(list(self.classes))

    @classmethod
    def from_payoffs(
        cls, own_payoffs: Matrix, opponent_payoffs: Matrix, actions: Indices, deadline: Deadline
    ) -> EquivalentActions:
        """Group rows with equal `own_payoffs`, and `opponent_payoffs` that differ by a constant."""
        prefixes = set(map(tuple, own_payoffs[:, :3].tolist()))
        if len(prefixes) == len(own_payoffs):  # the usual case, detected without hashing every cell
            return cls(range(len(own_payoffs)), actions)

        def compute_key(row: int) -> Hashable:
            deadline.check()
            return (
                *own_payoffs[row].tolist(),
                *(opponent_payoffs[row] - opponent_payoffs[row, 0]).tolist(),
            )

        return cls(map(compute_key, range(len(own_payoffs))), actions)

    def _list_classes(self, strategy: Mix) -> list[list[int]]:
        return [self.classes.get(action, [action]) for action in strategy.actions.tolist()]

    def count_variants(self, strategy: Mix) -> int:
        return prod(map(len, self._list_classes(strategy)))

    def iterate_variants(self, strategy: Mix) -> Iterator[Mix]:
        """Yield `strategy` with each substitution of equivalent actions."""
        for actions in map(np.array, product(*self._list_classes(strategy))):
            order = actions.argsort()
            yield Mix(actions[order], strategy.probabilities[order])


def expand_equivalent_actions(
    profiles: list[Profile], rows: EquivalentActions, columns: EquivalentActions
) -> tuple[list[Profile], bool]:
    """Return `profiles` with every substitution of equivalent actions, and True.

    If that would exceed `MAX_EQUILIBRIA`, return them unchanged, and False.
    """
    count = sum(rows.count_variants(x) * columns.count_variants(y) for x, y in profiles)
    if count == len(profiles) or count > MAX_EQUILIBRIA:
        return profiles, count == len(profiles)
    variants: list[Profile] = [
        *product(rows.iterate_variants(x), columns.iterate_variants(y)) for x, y in profiles
    ]
    return variants, True
