"""Nash and Stackelberg equilibria for any evasion matrix, in float64. See docs/methods.md.

An attack's gross payoff is (reward + penalty)·evasion: the attacker's payoff plus the penalty. Both
methods solve one parametric LP: minimise a strategy's cost plus a multiplier times its highest
gross payoff. "No attack" is an attack that always evades, with no reward and no damage.
"""

from dataclasses import dataclass

import numpy as np

from gambit_bridge.core.deadline import Deadline, report_stage
from gambit_bridge.core.errors import SolverError
from gambit_bridge.core.rational import Indices, Vector
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.equilibrium.verification import REGRET_TOLERANCE
from gambit_bridge.games.measured.game import MeasuredGame
from gambit_bridge.games.roc.point_selection import subsample_evenly
from gambit_bridge.solvers.highs import SimplexProgram

_MAX_FULL_CELLS = 2_000_000  # a larger evasion matrix is solved by column generation
_BATCH_SIZE = 200  # defender actions in the first LP, and the most that one round adds
_LP_SCALE = 1e3  # HiGHS's tolerances are absolute, and looser than the verification's
_PENALTY_WEIGHT = 1e4  # of the soft constraint that the target attack is a best response
_OPTIMALITY_GAP = 1e-11  # in normalised cost
_MIN_PROBABILITY = _OPTIMALITY_GAP / _LP_SCALE
_MAX_COST_RATIO = 1e6  # between the coefficients that HiGHS receives
_MIN_DAMAGE = 1e-30  # replaces a zero damage in a denominator


@dataclass(frozen=True)
class _Solution:
    strategy: Mix
    background_cost: float
    evasion: Vector
    max_gross_payoff: float
    duals: Vector  # one per attack's gross payoff constraint; they sum to the multiplier

    def compute_suboptimality(self, other: _Solution) -> float:
        """Return how far this objective exceeds that of `other`, at the multiplier of `other`."""
        multiplier = other.duals.sum()
        objective = self.background_cost + multiplier * self.max_gross_payoff
        return objective - (other.background_cost + multiplier * other.max_gross_payoff)


class _ParametricProgram:
    """The LP of one game, warm-started between solves. Costs and payoffs are scaled to about 1."""

    def __init__(self, game: MeasuredGame, deadline: Deadline) -> None:
        self.game, self.deadline = game, deadline
        # Neither equilibrium costs much more than the first row, or than the lowest background.
        first_row_damages = game.compute_attack_damages(game.compute_evasion(Mix.pure(0, False)))
        first_row_cost = game.background[0] + first_row_damages.max()
        max_unit = game.background.min() + game.damage.max()
        unit = np.clip(first_row_cost, max_unit / _MAX_COST_RATIO, max_unit) or 1
        self.background, self.damage = game.background / unit, np.append(game.damage, 0) / unit
        payoff_range = game.compute_attacker_payoff_range() or 1
        self.spreads = (np.append(game.reward, 0) + game.penalty) / payoff_range
        self.has_all_rows = game.shape[0] * game.shape[1] <= _MAX_FULL_CELLS
        rows = game.list_actions()[0]
        self._load_rows(rows if self.has_all_rows else subsample_evenly(rows, _BATCH_SIZE))

    def _load_rows(self, rows: Indices) -> None:
        game = self.game
        evasion = game.lattice.compute_evasion_matrix(game.row_points[rows], game.attack_columns)
        self.rows, self.evasion = rows, np.column_stack([evasion, np.ones(len(rows))])
        payoffs = -_LP_SCALE * self.evasion * self.spreads
        self._program = SimplexProgram.maximin(payoffs, self.deadline)

    def compute_costs(self, weights: Vector) -> Vector:
        """Return each row's background cost plus the `weights` of the attacks that evade it."""
        if self.has_all_rows:
            return self.background + self.evasion @ weights
        return self.background + self.game.sum_evading_weights(weights[:-1]) + weights[-1]

    def solve(self, multiplier: float, weights: Vector) -> _Solution:
        """Minimise ``compute_costs(weights)`` plus `multiplier` times the highest gross payoff."""
        while True:
            costs = self.background[self.rows] + self.evasion @ weights
            optimum = self._program.maximize(np.append(-_LP_SCALE * costs, multiplier))
            if optimum is None:
                raise SolverError("HiGHS could not solve one of this game's linear programs")
            duals = self._program.get_duals()
            if self.has_all_rows:
                break
            if not len(new_rows := self._find_improving_rows(weights + duals * self.spreads)):
                break
            self._load_rows(np.union1d(self.rows, new_rows))
        probabilities = np.where(optimum[:-1] > _MIN_PROBABILITY, optimum[:-1], 0)
        probabilities /= probabilities.sum()
        strategy, evasion = Mix.from_dense(probabilities, self.rows), probabilities @ self.evasion
        background_cost = strategy.compute_expectation(self.background)
        return _Solution(strategy, background_cost, evasion, (self.spreads * evasion).max(), duals)

    def _find_improving_rows(self, weights: Vector) -> Indices:
        """Return up to `_BATCH_SIZE` well-spaced rows with negative reduced cost at `weights`."""
        costs = self.compute_costs(weights)
        rows = np.flatnonzero(costs < costs[self.rows].min() - _OPTIMALITY_GAP)
        if len(rows) <= _BATCH_SIZE:
            return rows
        return np.array([part[costs[part].argmin()] for part in np.array_split(rows, _BATCH_SIZE)])

    def compute_lower_bounds(self, duals: Vector, targets: Indices) -> Vector:
        """Return a lower bound on the cost of inducing each of the attacks `targets`.

        Any `duals` are valid, because a target's gross payoff is at least any mean of the others'.
        """
        costs, spreads = self.compute_costs(duals * self.spreads), self.spreads
        slopes = (self.damage - duals.sum() * spreads)[targets]
        # A best response evades often enough to offset the penalty.
        min_evasion = spreads[-1] / np.where(spreads > 0, spreads, 1)[targets]
        bounds = costs.min() + np.minimum(slopes, slopes * min_evasion)
        if not self.has_all_rows:
            return bounds
        row_bounds = costs[:, None] + self.evasion[:, targets] * slopes
        return np.maximum(bounds, row_bounds.min(axis=0))


def solve_parametric_nash(game: MeasuredGame, deadline: Deadline) -> Profile:
    """Return a Nash equilibrium of `game`, which has one attacker and is in float64.

    It is at the multiplier where the duals, scaled by spread over damage, sum to 1. Two solutions
    bracket that multiplier, and the next one tried is where their objectives cross. Once either
    strategy is optimal at both ends, it is optimal for every convex combination of their duals.
    """
    if not game.compute_attacker_payoff_range():  # every attack earns 0, so all duals are 0
        return Mix.pure(int(game.background.argmin()), False), Mix.pure(game.shape[1] - 1, False)
    program = _ParametricProgram(game, deadline)
    dual_scales = program.spreads / np.maximum(program.damage, _MIN_DAMAGE)
    dual_scales[program.spreads == 0] = 1 / _MIN_DAMAGE
    weights = np.zeros(game.shape[1])
    low = program.solve(0, weights)
    high = program.solve(2 / dual_scales.min() if program.damage.any() else 1e-6, weights)
    while min(low.compute_suboptimality(high), high.compute_suboptimality(low)) > _OPTIMALITY_GAP:
        cost_gap = high.background_cost - low.background_cost
        middle = program.solve(cost_gap / (low.max_gross_payoff - high.max_gross_payoff), weights)
        low, high = (middle, high) if middle.duals @ dual_scales < 1 else (low, middle)
    low_attacks, high_attacks = low.duals * dual_scales, high.duals * dual_scales
    fraction = (1 - low_attacks.sum()) / (high_attacks.sum() - low_attacks.sum())
    probabilities = (1 - fraction) * low_attacks + fraction * high_attacks
    probabilities = np.where(probabilities > _MIN_PROBABILITY, probabilities, 0)
    solution = high if high.compute_suboptimality(low) <= _OPTIMALITY_GAP else low
    return solution.strategy, Mix.from_dense(probabilities).normalize()


def solve_parametric_stackelberg(game: MeasuredGame, deadline: Deadline) -> Profile:
    """Return a strong Stackelberg equilibrium of `game`, which has one attacker and is in float64.

    There is one LP per target attack. The duals of each bound all other targets, and prune most.
    """
    program = _ParametricProgram(game, deadline)
    damage, spreads = program.damage, program.spreads
    lower_bounds, best_cost = np.full(len(spreads), -np.inf), np.inf
    ratios = damage[spreads > 0] / spreads[spreads > 0]
    multiplier = np.median(ratios) if len(ratios) else 0
    weights, target = np.zeros(len(spreads)), None
    report_stage(f"Solving a linear program for each of up to {len(spreads):,} attacks")
    while True:
        solution = program.solve(multiplier, weights)
        is_best = spreads * solution.evasion >= solution.max_gross_payoff - REGRET_TOLERANCE / 10
        costs = np.where(is_best, solution.background_cost + damage * solution.evasion, np.inf)
        if costs.min() < best_cost:
            best_cost = costs.min()
            best_profile = solution.strategy, Mix.pure(int(costs.argmin()), False)
        duals = solution.duals
        if target is not None:
            lower_bounds[target], duals[target] = np.inf, 0
        unpruned = np.flatnonzero(lower_bounds < best_cost - _OPTIMALITY_GAP)
        new_bounds = program.compute_lower_bounds(duals, unpruned)
        np.maximum.at(lower_bounds, unpruned, new_bounds)
        target = int(lower_bounds.argmin())
        if lower_bounds[target] >= best_cost - _OPTIMALITY_GAP:
            return best_profile
        multiplier, weights = _PENALTY_WEIGHT, np.zeros(len(spreads))
        weights[target] = damage[target] - _PENALTY_WEIGHT * spreads[target]
