"""The linear program for the best strategy that keeps the attackers to given responses."""

from typing import NamedTuple

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import Matrix, Vector
from gambit_bridge.solvers.highs import SimplexProgram


class ResponseSolution(NamedTuple):
    probabilities: Vector
    value: float  # the least entry of ``payoffs @ probabilities``, each divided by its weight
    program: SimplexProgram  # for its duals, which list the constraints and then the payoffs


def solve_response_program(
    constraints: Matrix,
    payoffs: Matrix,
    deadline: Deadline,
    *,
    lower_bounds: Vector | float = 0,
    payoff_weights: Vector | float = 1,
    tie_breaker: Vector | float = 0,
) -> ResponseSolution | None:
    """Maximise the worst payoff over the simplex; return None if HiGHS finds no solution.

    The program is: maximise ``value + tie_breaker @ x`` subject to
    ``constraints @ x >= lower_bounds`` and ``payoffs @ x >= payoff_weights * value``.

    Parameters
    ----------
    constraints
        A row for each incentive or budget constraint, with a column for each action.
    payoffs
        A row for each scenario and attack that the objective counts. Without any row, the
        objective is `tie_breaker` alone.
    """
    constraint_count, (payoff_count, action_count) = len(constraints), payoffs.shape
    rows = np.zeros((constraint_count + payoff_count, action_count + 1))
    rows[:constraint_count, :-1], rows[constraint_count:, :-1] = constraints, payoffs
    rows[constraint_count:, -1] = -payoff_weights
    bounds, objective = np.zeros(len(rows)), np.zeros(action_count + 1)
    bounds[:constraint_count] = lower_bounds
    objective[:-1], objective[-1] = tie_breaker, bool(payoff_count)
    program = SimplexProgram(rows, bounds, deadline, np.inf if payoff_count else 0)
    if (point := program.maximize(objective)) is None:
        return None
    return ResponseSolution(point[:-1].clip(min=0), point[-1], program)
