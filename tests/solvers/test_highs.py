import numpy as np
import pytest

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.solvers import highs


@pytest.mark.parametrize(("integers", "expected"), [(None, [1, 0.5]), (np.arange(2), [0, 1])])
def test_knapsack_solution_is_integral_only_when_requested(integers, expected):
    item_values, weights = np.array([3.0, 4.0]), np.array([1.0, 2.0])
    entries = np.zeros(2, int), np.arange(2), weights
    row_bounds = np.array([-np.inf]), np.array([2.0])
    solution = highs.solve_sparse_program(
        -item_values, (np.zeros(2), np.ones(2)), entries, row_bounds, Deadline(), integers
    )
    assert solution.point == pytest.approx(expected)
