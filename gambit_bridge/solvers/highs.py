"""Floating-point linear and mixed-integer programs on HiGHS."""

from typing import Any, NamedTuple

import numpy as np
lazy import highspy

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import Indices, Matrix, Vector

_BATCH_SIZE = 60  # of the columns, and of the rows, that are generated at a time
_TOLERANCE = 1e-9
_ITERATIONS_PER_RUN = 500


def _create_highs() -> Any:
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("presolve", "off")  # it only slows these small dense programs
    highs.setOptionValue("primal_feasibility_tolerance", _TOLERANCE)
    return highs


class SimplexProgram:
    """A linear program over a probability vector x and one free variable z.

    The constraints are ``rows @ (x, z) >= lower_bounds`` and ``z <= cap``. Few rows and columns of
    a large game matter, so they are generated on demand. Later solves are warm-started.
    """

    def __init__(
        self, rows: Matrix, lower_bounds: Vector, deadline: Deadline, cap: float = np.inf
    ) -> None:
        self._deadline, self._highs = deadline, _create_highs()
        self._highs.setOptionValue("simplex_strategy", 0)  # primal after new actions, else dual
        row_count, column_count = rows.shape
        self._matrix = np.vstack([rows, np.arange(column_count) < column_count - 1])
        self._lower_bounds = np.append(lower_bounds, 1)
        # The indices that HiGHS has, in its order. It starts with z, and the row sum(x) = 1.
        self._rows, self._columns = np.array([row_count]), np.array([column_count - 1])
        self._highs.addVar(-np.inf, cap)
        self._highs.addRow(1, 1, 0, [], [])

    @classmethod
    def maximin(cls, matrix: Matrix, deadline: Deadline, cap: float = np.inf) -> SimplexProgram:
        """Return the program in which z is at most `cap` and every element of ``x @ matrix``."""
        column_count = matrix.shape[1]
        return cls(
            np.hstack([matrix.T, -np.ones((column_count, 1))]),
            np.zeros(column_count),
            deadline,
            cap,
        )

    def _add_rows_and_columns(self, rows: Indices, columns: Indices) -> None:
        def to_sparse(vectors: Matrix) -> tuple[int, Indices, Indices, Vector]:
            count, size = vectors.shape
            starts, indices = np.arange(count) * size, np.tile(np.arange(size), count)
            return vectors.size, starts, indices, vectors.ravel()

        if count := len(columns):
            entries = to_sparse(self._matrix[np.ix_(self._rows, columns)].T)
            self._highs.addCols(count, *np.zeros((2, count)), np.full(count, np.inf), *entries)
            self._columns = np.append(self._columns, columns)
        if count := len(rows):
            entries = to_sparse(self._matrix[np.ix_(rows, self._columns)])
            self._highs.addRows(count, self._lower_bounds[rows], np.full(count, np.inf), *entries)
            self._rows = np.append(self._rows, rows)

    def maximize(self, weights: Vector) -> Vector | None:
        """Return the (x, z) that maximises ``weights @ (x, z)``, or None if HiGHS finds none."""
        matrix, highs = self._matrix, self._highs
        if len(self._rows) == 1:  # start with the best columns and tightest rows, on average
            columns = _select_largest(
                weights + weights[-1] * matrix.mean(axis=0), self._columns, -np.inf
            )
            violations = self._lower_bounds - matrix[:, columns].mean(axis=1)
            self._add_rows_and_columns(_select_largest(violations, self._rows, -np.inf), columns)
        while True:
            size = len(self._columns)
            highs.changeColsCost(size, np.arange(size), -weights[self._columns])
            if _run_interruptibly(highs, self._deadline) == "kOptimal":
                point = np.zeros(len(weights))
                point[self._columns] = highs.getSolution().col_value
                if (len(self._rows), size) == matrix.shape:
                    return point
                rows = _select_largest(self._lower_bounds - matrix @ point, self._rows)
                columns = _select_largest(weights + self._get_all_duals() @ matrix, self._columns)
            else:  # only the full program can prove infeasibility
                point = None
                rows = np.delete(np.arange(len(matrix)), self._rows)
                columns = np.delete(np.arange(len(weights)), self._columns)
            if not len(rows) + len(columns):
                return point
            self._add_rows_and_columns(rows, columns)

    def _get_all_duals(self) -> Vector:
        duals = np.zeros(len(self._matrix))
        duals[self._rows] = self._highs.getSolution().row_dual
        return duals

    def get_duals(self) -> Vector:
        """Return the last solve's multiplier of each constraint, clipped to be non-negative."""
        return np.nan_to_num(self._get_all_duals()[:-1]).clip(min=0)

    def get_basis(self) -> tuple[list[int], list[int]]:
        """Return the indices of the last solve's basic actions and binding constraints."""
        basis, basic = self._highs.getBasis(), highspy.HighsBasisStatus.kBasic
        columns = zip(self._columns[1:].tolist(), basis.col_status[1:])
        rows = zip(self._rows[1:].tolist(), basis.row_status[1:])
        return [i for i, status in columns if status == basic], [
            j for j, status in rows if status != basic
        ]


def _run_interruptibly(highs: Any, deadline: Deadline) -> str:
    """Run HiGHS, and return the name of the model's status.

    Python handles Ctrl-C only between runs, and HiGHS turns an exception in a callback into
    kSolveError. So a linear program stops at an iteration limit, and resumes from its basis. The
    limit grows, so that a degenerate program cannot stall on the restarts.
    """
    iteration_limit = 0
    while True:
        iteration_limit += _ITERATIONS_PER_RUN
        highs.setOptionValue("simplex_iteration_limit", iteration_limit)
        # HiGHS applies its time limit to the total of all runs.
        highs.setOptionValue("time_limit", highs.getRunTime() + deadline.get_timeout())
        highs.run()
        deadline.check()
        if (status := highs.getModelStatus().name) != "kIterationLimit":
            return status


def _select_largest(values: Vector, excluded: Indices, minimum: float = _TOLERANCE) -> Indices:
    """Return a batch of indices of the largest `values` above `minimum`, except `excluded`.

    This overwrites `values` at `excluded`.
    """
    values[excluded] = -np.inf
    indices = np.argsort(-values)[: _BATCH_SIZE if len(values) > 2 * _BATCH_SIZE else None]
    return indices[values[indices] > minimum]


class LPSolution(NamedTuple):
    point: Vector
    duals: Vector  # the derivative of the objective by each row's bound


def solve_sparse_program(
    costs: Vector,
    bounds: tuple[Vector, Vector],
    entries: tuple[Indices, Indices, Vector],
    row_bounds: tuple[Vector, Vector],
    deadline: Deadline,
    integers: Indices | None = None,
) -> LPSolution | None:
    """Minimise ``costs @ x``. Return None if HiGHS finds no optimum, even of a feasible program.

    Parameters
    ----------
    bounds, row_bounds : tuple of arrays
        The lower and upper bounds of the variables, and of the constraints.
    entries : tuple of arrays
        The rows, columns and values of the constraint matrix, sorted by row.
    integers : array of int, optional
        The integer variables. A program with any has no duals.
    """
    highs = _create_highs()
    rows, columns, values = entries
    highs.addCols(len(costs), costs, *bounds, 0, [], [], [])
    starts = np.searchsorted(rows, np.arange(len(row_bounds[0])))
    highs.addRows(len(starts), *row_bounds, len(values), starts, columns, values)
    if integers is not None:
        highs.changeColsIntegrality(len(integers), integers, np.ones(len(integers), np.uint8))
        for option in ("mip_feasibility_tolerance", "mip_rel_gap", "mip_abs_gap"):
            highs.setOptionValue(option, _TOLERANCE)
    status = _run_interruptibly(highs, deadline)
    if status not in ("kOptimal", "kInfeasible"):  # a numerical failure, which presolve may avoid
        highs.clearSolver()
        highs.setOptionValue("presolve", "on")
        status = _run_interruptibly(highs, deadline)
    if status != "kOptimal":
        return None
    solution = highs.getSolution()
    return LPSolution(np.array(solution.col_value), np.array(solution.row_dual))
