"""Bayesian Nash equilibria against attacker types, from Gambit's sequence or strategic form."""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod

import numpy as np

from gambit_bridge.core.deadline import Deadline, report_stage
from gambit_bridge.core.errors import InputError, SolverError
from gambit_bridge.core.game import Game, Subgame, validate_matrix_size
from gambit_bridge.core.rational import (
    Array,
    Matrix,
    Vector,
    mpq,
    scale_to_integers,
    to_rationals,
)
from gambit_bridge.core.result import Candidates
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.io.gambit_formats import ExtensiveFormGame
from gambit_bridge.solvers.gambit import run_gambit_tree_solver, scale_for_gambit
from gambit_bridge.solvers.nash import estimate_enumeration_seconds, solve_with_gambit
from gambit_bridge.solvers.simplex import compute_null_space
from gambit_bridge.solvers.worker import call_in_worker

MAX_PURE_STRATEGIES = 10_000  # of the attacker in strategic form: an action for each type
MAX_LEAVES = 100_000


def compute_type_matrices(game: Game, subgame: Subgame) -> list[list[Matrix]]:
    """Return the exact payoffs on `subgame`: for each player, a matrix per attacker type."""
    rows, *columns = subgame
    pairs = (
        type_game.matrices((rows, type_columns))
        for type_game, type_columns in zip(game.type_games, columns)
    )
    return [list(map(to_rationals, matrices)) for matrices in zip(*pairs)]


def weight_by_priors(game: Game, matrices: Sequence[Matrix]) -> list[Matrix]:
    """Return each of `matrices` times the exact prior of its attacker type."""
    return [attacker.share * matrix for attacker, matrix in zip(game.attackers, matrices)]


def count_pure_strategies(subgame: Subgame) -> int:
    return prod(map(len, subgame[1:]))


def count_leaves(subgame: Subgame) -> int:
    return len(subgame[0]) * sum(map(len, subgame[1:]))


def split_by_type(values: Array, subgame: Subgame) -> list[Array]:
    """Split the last axis of `values`, which concatenates the types' actions in `subgame`."""
    return np.split(values, np.cumsum(list(map(len, subgame[1:-1])), dtype=int), axis=-1)


def build_strategic_form(matrices: Sequence[Matrix]) -> Matrix:
    """Return the sum of the types' `matrices`, with a column per choice of an action for each.

    The last type's action varies fastest.
    """
    return reduce(lambda a, b: (a[:, :, None] + b[:, None, :]).reshape(len(a), -1), matrices)


def compute_marginals(probabilities: Vector, action_counts: Sequence[int]) -> list[Vector]:
    """Return each type's strategy under `probabilities` of the strategic form's columns."""
    joint = probabilities.reshape(action_counts)
    return [
        np.moveaxis(joint, axis, 0).reshape(count, -1).sum(axis=1)
        for axis, count in enumerate(action_counts)
    ]


def estimate_bayesian_seconds(subgame: Subgame) -> float:
    """Estimate Gambit's time to enumerate the strategic form of `subgame`."""
    if count_pure_strategies(subgame) > MAX_PURE_STRATEGIES:
        return np.inf
    return estimate_enumeration_seconds(len(subgame[0]), count_pure_strategies(subgame))


def _compute_weighted_matrices(game: Game, subgame: Subgame) -> tuple[list[Matrix], list[Matrix]]:
    """Weight only the defender's payoffs by the priors, so a type with prior 0 best-responds."""
    defender_payoffs, attacker_payoffs = compute_type_matrices(game, subgame)
    return weight_by_priors(game, defender_payoffs), attacker_payoffs


def _create_profile(game: Game, subgame: Subgame, probabilities: Sequence[Vector]) -> Profile:
    strategies = map(Mix.from_dense, probabilities, subgame)
    return tuple(strategy if game.exact else strategy.to_floats() for strategy in strategies)


def solve_sequence_form(game: Game, subgame: Subgame, deadline: Deadline) -> Candidates:
    """Return one equilibrium of `subgame`, by Lemke's algorithm on the sequence form."""
    if (leaf_count := count_leaves(subgame)) > MAX_LEAVES:
        raise InputError(
            f"the game's tree has {leaf_count:,} leaves, which exceeds the maximum of "
            f"{MAX_LEAVES:,}. Give it fewer actions; one detector without data.attack shrinks with "
            "--points N"
        )
    defender_payoffs, attacker_payoffs = _compute_weighted_matrices(game, subgame)
    payoffs = zip(
        split_by_type(scale_for_gambit(np.hstack(defender_payoffs)), subgame),
        map(scale_for_gambit, attacker_payoffs),
    )
    names = [f"t{k}" for k in range(len(attacker_payoffs))]
    labels = [[f"a{action}" for action in actions] for actions in subgame]
    uniform_priors = [mpq(1, len(names))] * len(names)
    tree = ExtensiveFormGame("", game.players, names, uniform_priors, labels, "", list(payoffs))
    report_stage(f"Gambit is solving a tree of {len(subgame[0]):,} actions by {len(names)} types")
    equilibria = call_in_worker("Gambit", partial(run_gambit_tree_solver, tree.to_text()), deadline)
    if not equilibria:
        raise SolverError("Gambit's lcp returned no equilibrium")
    return Candidates([_create_profile(game, subgame, equilibria[0])])


def enumerate_bayesian_equilibria(game: Game, subgame: Subgame, deadline: Deadline) -> Candidates:
    """Return every extreme equilibrium of `subgame`, from those of its strategic form."""
    if (column_count := count_pure_strategies(subgame)) > MAX_PURE_STRATEGIES:
        raise InputError(
            f"in strategic form the attacker has {column_count:,} strategies, one for each choice "
            f"of an action for every type, which exceeds the maximum of {MAX_PURE_STRATEGIES:,}. "
            "Use --method lcp, which works on the tree"
        )
    validate_matrix_size(len(subgame[0]), column_count)
    defender_payoffs, attacker_payoffs = _compute_weighted_matrices(game, subgame)
    equilibria = solve_with_gambit(
        "enummixed",
        build_strategic_form(defender_payoffs),
        build_strategic_form(attacker_payoffs),
        estimate_bayesian_seconds(subgame),
        deadline,
    )
    action_counts, profiles = list(map(len, subgame[1:])), {}
    for x, y in equilibria:
        type_strategies = compute_marginals(y, action_counts)
        if _is_extreme(defender_payoffs, type_strategies):
            profile = _create_profile(game, subgame, [x, *type_strategies])
            profiles[tuple(strategy.to_key() for strategy in profile)] = profile
    return Candidates(list(profiles.values()), complete=game.exact)


def _is_extreme(defender_payoffs: Sequence[Matrix], type_strategies: Sequence[Vector]) -> bool:
    """Return whether `type_strategies` are determined by their supports and best responses.

    A strategy in strategic form also correlates the types' actions, so the marginals of an extreme
    one may be a convex combination of other equilibria.
    """
    matrix, probabilities = np.hstack(defender_payoffs), np.concatenate(type_strategies)
    payoffs = matrix.dot(probabilities)
    best_rows = matrix[payoffs == payoffs.max()]
    type_indicators = np.repeat(
        np.eye(len(type_strategies), dtype=int), list(map(len, type_strategies)), axis=1
    )
    equations = np.vstack(
        [scale_to_integers(best_rows - best_rows[0])[0], type_indicators.astype(object)]
    )
    return not len(compute_null_space(equations[:, probabilities > 0]))
