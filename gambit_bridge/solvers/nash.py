"""Nash equilibria of a subgame from Gambit, lifted back to the full game."""

from contextlib import suppress
from functools import partial
from math import comb

import numpy as np

from gambit_bridge.core.deadline import NO_DEADLINE, Deadline, report_stage
from gambit_bridge.core.errors import SolverError, TimeLimitError
from gambit_bridge.core.game import Game, Subgame
from gambit_bridge.core.rational import Matrix, Vector, to_rationals
from gambit_bridge.core.result import Candidates
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.solvers.chunked_matrix import convert_matrices
from gambit_bridge.solvers.gambit import run_gambit_solver, scale_for_gambit
from gambit_bridge.solvers.presolve import EquivalentActions, expand_equivalent_actions
from gambit_bridge.solvers.worker import call_in_worker

QUICK_SECONDS = 0.02  # an estimate this low stays under about 0.05 s in practice
# The maximum estimate and the timeout, in seconds, of an enumeration that was not requested
# explicitly; by whether an equilibrium is already known.
_ENUMERATION_LIMITS = {False: (15.0, 60.0), True: (3.0, 10.0)}
_SECONDS_PER_PIVOT_ROW = 1.2e-5
_DOUBLING_BITS = 40  # of a payoff; at this length a pivot takes twice as long
_SMALL_GAME_SECONDS = 0.6  # the estimate for about 7×7
MAX_SCREENED_CELLS = 5_000  # larger subgames are not considered for enumeration


def estimate_enumeration_seconds(row_count: int, column_count: int, bits: int = 0) -> float:
    """Estimate Gambit's enumeration time for a game whose payoffs have about `bits` bits.

    Gambit visits up to every basis, and pivots a full tableau at each.
    """
    if min(row_count, column_count) > 100:
        return np.inf
    basis_count = min(comb(row_count + column_count, row_count), 10**100)
    return (
        _SECONDS_PER_PIVOT_ROW
        * basis_count
        * (row_count + column_count)
        * (1 + (bits / _DOUBLING_BITS) ** 2)
    )


def solve_with_gambit(
    method: str,
    defender_payoffs: Matrix,
    attacker_payoffs: Matrix,
    estimated_seconds: float,
    deadline: Deadline,
) -> list[tuple[Vector, ...]]:
    """Return the equilibria that Gambit's `method` finds, each as two probability vectors.

    It runs in the worker process, unless it is an enumeration with a low `estimated_seconds`.
    """
    request = (
        method,
        scale_for_gambit(defender_payoffs, deadline),
        scale_for_gambit(attacker_payoffs, deadline),
    )
    if method == "enummixed" and estimated_seconds <= QUICK_SECONDS:
        equilibria = run_gambit_solver(*request)
    else:
        report_stage("Gambit is solving a {}×{} game".format(*defender_payoffs.shape))
        equilibria = call_in_worker("Gambit", partial(run_gambit_solver, *request), deadline)
    if not equilibria:  # every game has an equilibrium; Gambit suppresses its internal errors
        raise SolverError(f"Gambit's {method} returned no equilibrium")
    return equilibria


class NashProblem:
    """A subgame prepared for Gambit: exact, with one action of each equivalence class."""

    def __init__(self, game: Game, subgame: Subgame, deadline: Deadline = NO_DEADLINE) -> None:
        self.game = game
        defender_payoffs, attacker_payoffs = convert_matrices(game, to_rationals, deadline, subgame)
        self.rows = EquivalentActions.from_payoffs(
            defender_payoffs, attacker_payoffs, subgame[0], deadline
        )
        self.columns = EquivalentActions.from_payoffs(
            attacker_payoffs.T, defender_payoffs.T, subgame[1], deadline
        )
        selection = np.ix_(
            *(
                np.isin(actions, classes.representatives)
                for actions, classes in zip(subgame, (self.rows, self.columns))
            )
        )
        self.payoffs = defender_payoffs[selection], attacker_payoffs[selection]

    def estimate_seconds(self) -> float:
        bits = max(
            (value.numerator * value.denominator).bit_length()
            for matrix in self.payoffs
            for value in matrix.flat[:400]
        )
        return estimate_enumeration_seconds(
            len(self.rows.classes), len(self.columns.classes), bits // 2
        )

    def solve(self, method: str, deadline: Deadline) -> Candidates:
        """Return the equilibria that `method` finds, in the action indices of the full game."""
        equilibria = solve_with_gambit(method, *self.payoffs, self.estimate_seconds(), deadline)
        profiles: list[Profile] = [
            (
                Mix.from_dense(x, self.rows.representatives),
                Mix.from_dense(y, self.columns.representatives),
            )
            for x, y in equilibria
        ]
        if not self.game.exact:
            return Candidates([(x.to_floats(), y.to_floats()) for x, y in profiles])
        if method == "lcp":
            return Candidates(profiles)
        return Candidates(*expand_equivalent_actions(profiles, self.rows, self.columns))


def _create_problem_within(game: Game, subgame: Subgame, max_seconds: float) -> NashProblem | None:
    """Return the problem of `subgame` if its estimate is at most `max_seconds`, or else None."""
    if not game.exact or len(subgame[0]) * len(subgame[1]) > MAX_SCREENED_CELLS:
        return None
    problem = NashProblem(game, subgame)
    return problem if problem.estimate_seconds() <= max_seconds else None


def create_quick_problem(game: Game, subgame: Subgame) -> NashProblem | None:
    """Return the problem of the presolved `subgame`, if Gambit is the best method for it."""
    # Above about 7×7 a direct method is faster, so the limit for Gambit is lower there.
    max_seconds = (
        QUICK_SECONDS
        if estimate_enumeration_seconds(*game.shape) < _SMALL_GAME_SECONDS
        else QUICK_SECONDS / 5
    )
    if estimate_enumeration_seconds(*map(len, subgame)) > max_seconds:
        return None
    return _create_problem_within(game, subgame, max_seconds)


def enumerate_if_feasible(
    game: Game, candidates: Candidates, deadline: Deadline
) -> Candidates | None:
    """Enumerate the unsolved subgame of `candidates`. Return None if that takes too long."""
    deadline.check()
    max_estimate, timeout = _ENUMERATION_LIMITS[bool(candidates.profiles)]
    subgame = candidates.unsolved_subgame
    if subgame and (problem := _create_problem_within(game, subgame, max_estimate)):
        with suppress(TimeLimitError):
            return problem.solve("enummixed", deadline.halve(timeout))
    return None
