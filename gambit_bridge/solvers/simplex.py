"""An exact revised simplex method on a player's best-response polyhedron.

For an integer matrix C, the polyhedron is {(s, t): s a distribution on rows, t <= s·C[:, j] for all
j}. Its variables are indexed: first the rows' probabilities, then the columns' slacks. A basis is k
support rows and k tight columns, so a pivot solves systems the size of the support, not of C.
FLINT's integers do not mix with other rationals, and stay inside this module.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from flint import fmpz_mat

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import (
    Array,
    Matrix,
    Number,
    Vector,
    mpq,
    scale_to_integers,
    to_object_array,
)
from gambit_bridge.core.strategy import Mix

type Objective = tuple[Sequence[int], int]  # integer weights on the rows, and on t


def to_integer_lists(values: Array) -> tuple[list[Any], Number]:
    """Return exact `values` as nested lists of Python integers, and their scale factor."""
    numerators, scale = scale_to_integers(values)
    return numerators.tolist(), scale


def compute_null_space(matrix: Matrix) -> Matrix:
    """Return a basis of the null space of an integer `matrix`, as integer rows.

    Each row has a positive entry where all the others have zero.
    """
    reduced, scale, rank = fmpz_mat(matrix.tolist()).rref()
    pivot_rows = np.array(list(map(int, reduced.entries())), dtype=object).reshape(matrix.shape)[
        :rank
    ]
    pivots = (pivot_rows != 0).argmax(axis=1)
    basis = np.eye(matrix.shape[1], dtype=object) * int(scale)
    basis[:, pivots] -= pivot_rows.T
    return np.delete(basis, pivots, axis=0) * (1 if scale > 0 else -1)


def combine_objectives(first: Sequence[Any], second: Sequence[Any], weight: Number) -> list[Any]:
    """Return ``first + weight * second``, times the denominator of `weight` to keep integers."""
    numerator, denominator = int(weight.numerator), int(weight.denominator)
    return [denominator * a + numerator * b for a, b in zip(first, second)]


def _to_rational(numerator: Any, denominator: Any) -> Number:
    return mpq(int(numerator), int(denominator))


def _find_min_ratios(numerators: Sequence[Any], denominators: Sequence[Any]) -> list[int]:
    """Return the indices of the minimum ratio among positive `denominators`, without dividing."""
    indices: list[int] = []
    min_numerator, min_denominator = 1, 0
    for index, denominator in enumerate(denominators):
        if denominator > 0:
            difference = numerators[index] * min_denominator - min_numerator * denominator
            if difference < 0:
                indices, min_numerator, min_denominator = [index], numerators[index], denominator
            elif difference == 0:
                indices.append(index)
    return indices


class Polyhedron:
    """The best-response polyhedron of the integer `matrix`."""

    def __init__(self, matrix: list[list[int]]) -> None:
        self.cells = matrix
        self.height, self.width = len(matrix), len(matrix[0])
        self.matrix = fmpz_mat(matrix)

    def create_pure_vertex(self, row: int) -> Vertex:
        """Return the vertex of the pure strategy `row`."""
        return Vertex(self, [row], [self.cells[row].index(min(self.cells[row]))])

    def create_vertex(self, rows: list[int], columns: list[int]) -> Vertex | None:
        """Return the vertex with basis `rows`, `columns`, or None if singular or infeasible."""
        if not rows or len(rows) != len(columns):
            return None
        vertex = Vertex(self, rows, columns)
        try:
            return vertex if min(vertex.point[0]) >= 0 else None
        except ZeroDivisionError:
            return None


class ReducedCosts(NamedTuple):
    """The reduced costs of two objectives at a vertex: numerators over one denominator."""

    first: list[Any]
    second: list[Any]
    denominator: Any
    nonbasic: list[int]

    def find_improving_variables(self) -> list[int]:
        """Return the nonbasic variables that improve the two objectives lexicographically."""
        first, second = self.first, self.second
        return [variable for variable in self.nonbasic if first[variable] > 0] or [
            variable for variable in self.nonbasic if not first[variable] and second[variable] > 0
        ]

    def is_optimal_at(self, weight: Number) -> bool:
        """Return whether the vertex maximises ``first + weight * second``, and then ``second``."""
        combined = combine_objectives(self.first, self.second, weight)
        return not ReducedCosts(combined, self.second, 1, self.nonbasic).find_improving_variables()

    def find_neutral_variables(self) -> list[int]:
        """Return the nonbasic variables that change neither objective."""
        return [
            variable
            for variable in self.nonbasic
            if not self.first[variable] and not self.second[variable]
        ]

    def find_breakpoint(self) -> tuple[Number, list[int]] | None:
        """Return the largest w at which ``first + w * second`` is optimal here, or None if none.

        The variables that may enter the basis there are returned with it.
        """
        entering = _find_min_ratios([-reduced_cost for reduced_cost in self.first], self.second)
        if not entering:
            return None
        return _to_rational(-self.first[entering[0]], self.second[entering[0]]), entering

    def compute_losses(self, variables: Sequence[int], unit: int) -> tuple[Vector, Vector, int]:
        """Return each objective's loss per unit of each of `variables`, and their denominator.

        The denominator is multiplied by `unit`, the scale factor of the objectives.
        """
        first, second = (
            to_object_array(-int(reduced_costs[variable]) for variable in variables)
            for reduced_costs in (self.first, self.second)
        )
        return first, second, int(self.denominator * unit)


class Vertex:
    """A basic solution of `polyhedron`, with the support `rows` and the tight `columns`."""

    def __init__(self, polyhedron: Polyhedron, rows: list[int], columns: list[int]) -> None:
        self.polyhedron, self.rows, self.columns = polyhedron, sorted(rows), sorted(columns)
        equations = [[polyhedron.cells[i][j] for i in self.rows] + [-1] for j in self.columns]
        self._basis = fmpz_mat([*equations, [1] * len(rows) + [0]])

    def _solve_basis(
        self, right_side: list[int], entering: int | None = None
    ) -> tuple[list[Any], Any, Any]:
        """Return the numerators of all variables and of t, and their positive denominator.

        If `entering` is given, that row's probability is 1.
        """
        polyhedron = self.polyhedron
        solution, denominator = self._basis.solve(
            fmpz_mat(len(right_side), 1, right_side)
        ).numer_denom()
        *probabilities, t = solution.entries()
        support = dict(zip(self.rows, probabilities))
        if entering is not None:
            support[entering] = denominator
        totals = fmpz_mat([list(support.values())]) * fmpz_mat(
            [polyhedron.cells[i] for i in support]
        )
        values = [support.get(i, 0) for i in range(polyhedron.height)]
        return values + [total - t for total in totals.entries()], t, denominator

    @cached_property
    def point(self) -> tuple[list[Any], Any, Any]:
        return self._solve_basis([0] * len(self.rows) + [1])

    @cached_property
    def t(self) -> Number:
        return _to_rational(*self.point[1:])

    @cached_property
    def mix(self) -> Mix:
        values, _, denominator = self.point
        probabilities = to_object_array(_to_rational(values[i], denominator) for i in self.rows)
        return Mix.from_dense(probabilities, np.array(self.rows))

    def find_tight_columns(self) -> list[int]:
        """Return the columns with zero slack, basic or not."""
        return [j for j, slack in enumerate(self.point[0][self.polyhedron.height :]) if not slack]

    def compute_reduced_costs(self, *objectives: Objective) -> ReducedCosts:
        """Return the reduced costs of two `objectives` at this vertex."""
        polyhedron = self.polyhedron
        right_side = fmpz_mat(
            [[w[i] for i in self.rows] + [t_weight] for w, t_weight in objectives]
        )
        duals, denominator = self._basis.transpose().solve(right_side.transpose()).numer_denom()
        column_duals = dict(zip(self.columns, duals.tolist()))
        dense_duals = fmpz_mat([column_duals.get(j, (0, 0)) for j in range(polyhedron.width)])
        dual_products = (polyhedron.matrix * dense_duals).transpose().tolist()
        first, second = (
            [w * denominator - product - constant for w, product in zip(weights, products)] + slacks
            for (weights, _), products, slacks, constant in zip(
                objectives,
                dual_products,
                dense_duals.transpose().tolist(),
                duals.tolist()[-1],
            )
        )
        support = set(self.rows)
        nonbasic = [i for i in range(polyhedron.height) if i not in support]
        return ReducedCosts(
            first, second, denominator, nonbasic + [polyhedron.height + j for j in self.columns]
        )

    def compute_duals(self, objective: Objective) -> tuple[Vector, int]:
        """Return the numerators of the duals of `columns` for `objective`, and the denominator."""
        reduced_costs = self.compute_reduced_costs(objective, objective)
        numerators = (-int(reduced_costs.first[self.polyhedron.height + j]) for j in self.columns)
        return to_object_array(numerators), int(reduced_costs.denominator)

    def pivot(self, entering: int) -> Vertex:
        """Return the vertex after `entering` enters the basis. The lowest blocking index leaves."""
        polyhedron, rows, columns = self.polyhedron, set(self.rows), set(self.columns)
        if entering < polyhedron.height:
            right_side = [-polyhedron.cells[entering][j] for j in self.columns]
            direction = self._solve_basis([*right_side, -1], entering)[0]
        else:
            direction = self._solve_basis(
                [int(polyhedron.height + j == entering) for j in self.columns] + [0]
            )[0]
        leaving = _find_min_ratios(self.point[0], [-c for c in direction])[0]
        for variable in (entering, leaving):
            if variable < polyhedron.height:
                rows ^= {variable}
            else:
                columns ^= {variable - polyhedron.height}
        return Vertex(polyhedron, list(rows), list(columns))

    def optimize(self, first: Objective, second: Objective, deadline: Deadline) -> Vertex:
        """Return a vertex that maximises `first` and, among those optima, `second`."""
        vertex, visited, is_cycling = self, set(), False
        while improving := (
            reduced_costs := vertex.compute_reduced_costs(first, second)
        ).find_improving_variables():
            deadline.check()
            # Dantzig's rule is usually far faster; Bland's rule guarantees termination.
            basis = (*vertex.rows, *vertex.columns)
            is_cycling = is_cycling or basis in visited
            visited.add(basis)
            steepest = max(
                improving,
                key=lambda variable: (
                    reduced_costs.first[variable],
                    reduced_costs.second[variable],
                ),
            )
            vertex = vertex.pivot(improving[0] if is_cycling else steepest)
        return vertex
