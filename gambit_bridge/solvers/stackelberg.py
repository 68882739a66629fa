"""Strong Stackelberg equilibria of any game, by multiple LPs (Conitzer and Sandholm, 2006)."""

import heapq

import numpy as np

from gambit_bridge.core.deadline import Deadline, report_stage
from gambit_bridge.core.game import Game
from gambit_bridge.core.rational import Indices, Matrix, Number, Vector, mpq
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.solvers.chunked_matrix import (
    compute_integer_matrices,
    compute_min_and_range,
    map_row_chunks,
    to_unit_floats,
)
from gambit_bridge.solvers.highs import SimplexProgram
from gambit_bridge.solvers.presolve import find_undominated_rows
from gambit_bridge.solvers.simplex import Polyhedron, Vertex

_PENALTY_WEIGHT = 1e4  # of a violated best-response constraint, in the float program
_WARM_START_GAP = mpq(1, 10**6)  # of the payoff range; a vertex this near a bound is reused
_ROUNDING_ERROR = 1e-12  # exceeds the float64 error of a bound, per unit of its terms
_FEW_ATTACKS = 12  # up to this count, one HiGHS run each is as fast as a shared bound

type _Solution = tuple[Number, Mix, int]  # the defender's payoff and strategy, and the attack


def _estimate_exchange_rate(gains: Matrix, losses: Matrix) -> tuple[Number, Number]:
    """Return a change in `gains` and the matching change in `losses`, from their first columns."""
    gain_gaps, loss_gaps = gains[:, 0] - gains[:, 1], losses[:, 0] - losses[:, 1]
    high, low = loss_gaps.argmax(), loss_gaps.argmin()
    return gain_gaps[high] - gain_gaps[low], loss_gaps[high] - loss_gaps[low]


class StackelbergBounds:
    """Dual upper bounds on each attack's linear program, from one warm-started float program.

    `gains` are the defender's payoffs and `losses` the attacker's negated, both scaled to [0, 1].
    """

    def __init__(self, gains: Matrix, losses: Matrix, deadline: Deadline) -> None:
        self.gains, self.losses = gains, losses
        self.program = SimplexProgram.maximin(losses, deadline)

    def compute_upper_bound(self, attack: int) -> float:
        """Return an upper bound on the defender's payoff when `attack` is a best response."""
        return float(self._compute_dual_bounds(attack, _PENALTY_WEIGHT)[attack])

    def compute_shared_bounds(self) -> Vector:
        """Return a bound for every attack from one solve, as `_ExactPrograms` does exactly."""
        gain_change, loss_change = _estimate_exchange_rate(self.gains, self.losses)
        is_positive = gain_change > 0 and loss_change > 0
        rate = min(gain_change / loss_change, _PENALTY_WEIGHT) if is_positive else 0
        return np.minimum(self._compute_dual_bounds(0, rate), self.gains.max(axis=0))

    def _compute_dual_bounds(self, attack: int, penalty: float) -> Vector:
        self.program.maximize(
            np.append(self.gains[:, attack] - penalty * self.losses[:, attack], penalty)
        )
        # Weak duality holds for any multipliers, whatever HiGHS's error.
        duals = self.program.get_duals()
        expected_losses, total = self.losses @ duals, duals.sum()
        bounds = (self.gains - total * self.losses + expected_losses[:, None]).max(axis=0)
        return bounds + _ROUNDING_ERROR * (1 + total)


def solve_multiple_lps(game: Game, deadline: Deadline) -> Profile:
    """Return the best profile over all attacks' programs, each making its attack a best response.

    HiGHS proposes each program's basis. The exact simplex method rebuilds it and pivots further if
    it is not optimal, so both the profile and its optimality are exact. An attack is skipped only
    when its upper bound does not exceed the incumbent.
    """
    programs = _ExactPrograms(game, deadline)
    attack_count = len(programs.attacks)
    report_stage(f"Solving a linear program for each of up to {attack_count:,} attacks")
    upper_bounds, vertex = [np.inf] * attack_count, None
    if attack_count > _FEW_ATTACKS:
        upper_bounds, vertex = programs.compute_shared_bounds()
    incumbent = programs.find_best_at_vertex(vertex) if vertex else None
    # Highest bound first. A shared bound is refined before its program is solved exactly.
    queue = sorted((-upper_bound, column, True) for column, upper_bound in enumerate(upper_bounds))
    while queue and (incumbent is None or -queue[0][0] > incumbent[0]):
        _, column, is_shared = heapq.heappop(queue)
        if is_shared:
            upper_bound = min(upper_bounds[column], programs.compute_upper_bound(column))
            heapq.heappush(queue, (-upper_bound, column, False))
            continue
        vertex = programs.solve(column, vertex)
        if column in vertex.find_tight_columns():
            solution = programs.create_solution(vertex, column)
            if incumbent is None or solution[0] > incumbent[0]:
                incumbent = solution
    assert incumbent  # some attack is a best response
    _, strategy, attack = incumbent
    return strategy if game.exact else strategy.to_floats(), Mix.pure(attack, game.exact)


class _ExactPrograms:
    """Each undominated attack's program, on integer payoffs."""

    def __init__(self, game: Game, deadline: Deadline) -> None:
        defender_payoffs, attacker_payoffs = compute_integer_matrices(game, deadline)
        # An attack that is strictly dominated is never a best response. No row is removed: one
        # that no Nash equilibrium uses can still be an optimal deterrent.
        self.attacks = find_undominated_rows(to_unit_floats(attacker_payoffs, deadline).T, deadline)
        self.gains = defender_payoffs[:, self.attacks]
        self.losses = -attacker_payoffs[:, self.attacks]
        self.low, self.span = compute_min_and_range(self.gains)
        gains, losses = (to_unit_floats(matrix, deadline) for matrix in (self.gains, self.losses))
        self.float_bounds = StackelbergBounds(gains, losses, deadline)
        self.polyhedron, self.deadline = Polyhedron(self.losses.tolist()), deadline

    def compute_upper_bound(self, column: int) -> Number:
        return self.low + self.span * mpq(self.float_bounds.compute_upper_bound(column))

    def solve(self, column: int, start: Vertex | None) -> Vertex:
        """Return the optimal vertex for the attack `column`, which is tight there if feasible.

        Many attacks usually tie at the optimum, so the previous vertex `start` is often reused.
        """
        min_start_payoff = self.compute_upper_bound(column) - _WARM_START_GAP * self.span
        if not (
            start
            and column in start.find_tight_columns()
            and self.create_solution(start, column)[0] >= min_start_payoff
        ):
            start = self._get_start_vertex(column)
        feasibility = (-self.losses[:, column]).tolist(), 1
        return start.optimize(feasibility, (self.gains[:, column].tolist(), 0), self.deadline)

    def find_best_at_vertex(self, vertex: Vertex) -> _Solution:
        """Return the best solution among the attacks that are tight at `vertex`."""
        solutions = (self.create_solution(vertex, column) for column in vertex.find_tight_columns())
        return max(solutions, key=lambda solution: solution[0])

    def compute_shared_bounds(self) -> tuple[list[Number], Vertex | None]:
        """Return an upper bound for every attack from one program, and its optimal vertex.

        A best response loses no more than any mixed attack y. So for any rate c >= 0, attack j
        leaves the defender at most ``max(gains[:, j] + c·(losses @ y - losses[:, j]))``. Where
        each unit that the attacker loses gains the defender the same c, one y makes all of these
        tight, apart from the attacks' own costs.
        """
        gain_change, loss_change = _estimate_exchange_rate(self.gains, self.losses)
        if gain_change <= 0:
            return [np.inf] * len(self.attacks), None
        _, loss_range = compute_min_and_range(self.losses)
        rate = float(min(mpq(gain_change * loss_range, loss_change * self.span), _PENALTY_WEIGHT))
        weights = self.float_bounds.gains[:, 0] - rate * self.float_bounds.losses[:, 0]
        self.float_bounds.program.maximize(np.append(weights, rate))
        row_weights = loss_change * self.gains[:, 0] - gain_change * self.losses[:, 0]
        objective = row_weights.tolist(), gain_change
        vertex = self._get_start_vertex(0).optimize(objective, objective, self.deadline)
        duals, scale = vertex.compute_duals(objective)  # y, times gain_change·scale
        expected_losses = self.losses[:, vertex.columns].dot(duals)

        def compute_numerators(attacks: Indices) -> Vector:
            penalized = loss_change * self.gains.T[attacks] - gain_change * self.losses.T[attacks]
            return (penalized * scale + expected_losses).max(axis=1)

        numerators = map_row_chunks(compute_numerators, self.gains.T.shape, self.deadline)
        return [mpq(numerator, loss_change * scale) for numerator in numerators], vertex

    def _get_start_vertex(self, column: int) -> Vertex:
        """Return the vertex of HiGHS's last basis or, failing that, the best row for `column`."""
        vertex = self.polyhedron.create_vertex(*self.float_bounds.program.get_basis())
        return vertex or self.polyhedron.create_pure_vertex(
            int(self.float_bounds.losses[:, column].argmin())
        )

    def create_solution(self, vertex: Vertex, column: int) -> _Solution:
        payoff = vertex.mix.compute_expectation(self.gains[:, column])
        return payoff, vertex.mix, self.attacks[column]
