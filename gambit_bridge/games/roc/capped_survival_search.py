"""The threshold strategy with the least worst-case cost over some scenarios. See docs/methods.md.

A strategy makes its first support point, the target, every attacker's best response: the survival
probability S at each later point stays under a cap. For one target that is a linear program. Its
duals combine the scenarios into one, in which every other target's optimum has a closed form and is
a lower bound, so few programs are solved.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import Indices, Matrix, Number, Vector, compute_decrements
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.point_selection import select_support_points
from gambit_bridge.solvers.highs import solve_sparse_program
from gambit_bridge.solvers.robust_stackelberg import pad_margin

_OPTIMALITY_GAP = 1e-5  # of the baseline's cost: a target that cannot gain this much is pruned
NOMINAL_WEIGHT = 1e-3  # breaks near ties of the worst-case cost by the nominal cost
BUDGET_SLACK = 1e-7  # of the budget, so that rounded probabilities still satisfy it
_MAX_COST_RATIO = 1e9  # to the baseline; such a point could get no probability worth storing


@dataclass(frozen=True)
class CappedSurvivalSearch:
    """Costs have a row per scenario, the nominal first, and are relative to the baseline's."""

    background: Matrix
    damage: Matrix
    caps: Matrix  # a row per target: 0 before it, 1 at it, and nonincreasing after it
    fpr: Vector
    budget: float | None  # the maximum mean false-positive rate

    def find_best_strategy(self, max_support: int, deadline: Deadline) -> Vector | None:
        """Return a probability per point, at most `max_support` positive; None if infeasible."""
        points = np.flatnonzero(self.background.max(axis=0) < _MAX_COST_RATIO)
        while len(points) and (solution := self._restrict_points(points)._search_targets(deadline)):
            survival, combined_costs = solution
            decrements = compute_decrements(survival)
            support = np.flatnonzero(decrements > 0)
            if len(support) <= max_support:
                probabilities = np.zeros(len(self.fpr))
                probabilities[points[support]] = decrements[support]
                return probabilities
            subset = select_support_points(survival[support], combined_costs[support], max_support)
            points = points[support[subset]]
        return None

    def _restrict_points(self, points: Indices) -> CappedSurvivalSearch:
        if len(points) == len(self.fpr):
            return self
        costs = self.background[:, points], self.damage[:, points]
        caps = self.caps[np.ix_(points, points)]
        return CappedSurvivalSearch(*costs, caps, self.fpr[points], self.budget)

    def _search_targets(self, deadline: Deadline) -> tuple[Vector, Vector] | None:
        """Return the best S over all targets, and the dual-weighted background cost at it."""
        size = len(self.fpr)
        targets = np.arange(size)
        is_reachable = targets >= targets[:, None]
        cap_decrements = np.where(is_reachable, -np.diff(self.caps, append=0), 0)
        rows, constants = self.background, self.damage
        weights = np.ones(len(self.damage)) / len(self.damage)
        if self.budget:
            targets = np.flatnonzero(cap_decrements @ self.fpr <= self.budget)
            rows = np.vstack([rows, self.fpr / self.budget])
            constants = np.vstack([constants, np.full(size, BUDGET_SLACK - 1)])
            weights = np.append(weights, 0)
        lower_bounds = np.full(len(targets), -np.inf)
        best_cost, best = np.inf, None
        while len(targets):
            weights[0] += NOMINAL_WEIGHT
            combined_costs = weights @ rows
            reachable_costs = np.where(is_reachable[targets], combined_costs, combined_costs.max())
            minima = np.minimum.accumulate(reachable_costs, axis=1)
            bounds = np.einsum("kl,kl->k", cap_decrements[targets], minima)
            lower_bounds = np.maximum(lower_bounds, bounds + weights @ constants[:, targets])
            if lower_bounds.min() >= best_cost - _OPTIMALITY_GAP:
                break
            target = targets[lower_bounds.argmin()]
            solution = self._solve_target(target, rows, constants[:, target], deadline)
            weights[0] -= NOMINAL_WEIGHT
            if solution is not None:
                cost, survival, weights = solution
                if cost < best_cost:
                    best_cost, best = cost, (survival, weights @ rows)
            is_unpruned = (lower_bounds < best_cost - _OPTIMALITY_GAP) & (targets != target)
            targets, lower_bounds = targets[is_unpruned], lower_bounds[is_unpruned]
        return best

    def _solve_target(
        self, target: int, rows: Matrix, constants: Vector, deadline: Deadline
    ) -> tuple[float, Vector, Vector] | None:
        """Return the objective, S and the row duals of the program for `target`, if feasible.

        Under a strategy x, row k has the value ``rows[k] @ x + constants[k]``. The objective is the
        maximum of the scenario rows; the budget row, if any, is last and must not be positive.
        """
        # A point that is lower than its predecessor in no row is never needed.
        is_useful = (np.diff(rows[:, target:]) < 0).any(axis=0)
        points = target + 1 + np.flatnonzero(is_useful)
        increments = np.diff(rows[:, np.append(target, points)])
        (row_count, point_count), scenario_count = increments.shape, len(self.damage)
        # The variables are S at `points`, then the worst-case cost. Further rows keep S monotonic.
        cost_block = np.column_stack([increments, -1.0 * (np.arange(row_count) < scenario_count)])
        block_rows, block_columns = np.indices(cost_block.shape)
        pairs = np.arange(max(point_count - 1, 0))
        entries = (
            np.append(block_rows, row_count + pairs.repeat(2)),
            np.append(block_columns, np.column_stack([pairs, pairs + 1])),
            np.append(cost_block, np.tile([-1.0, 1.0], len(pairs))),
        )
        offsets, caps = rows[:, target] + constants, self.caps[target, points]
        upper_bounds = np.append(-offsets, np.zeros(len(pairs)))
        solution = solve_sparse_program(
            np.append(NOMINAL_WEIGHT * increments[0], 1),
            (np.append(np.zeros(point_count), -np.inf), np.append(caps, np.inf)),
            entries,
            (np.full(len(upper_bounds), -np.inf), upper_bounds),
            deadline,
        )
        if solution is None:
            return None
        survival = np.zeros(len(self.fpr))
        survival[target] = 1
        survival[points] = np.minimum.accumulate(solution.point[:-1].clip(0, caps))
        costs = offsets + increments @ survival[points]
        objective = costs[:scenario_count].max() + NOMINAL_WEIGHT * costs[0]
        weights = (-solution.duals[:row_count]).clip(min=0)
        weights[:scenario_count] /= weights[:scenario_count].sum()
        return objective, np.maximum.accumulate(survival[::-1])[::-1], weights


def compute_target_caps(games: Sequence[ROCGame], margin: Number, attempt_count: int) -> Matrix:
    """Return, for each target, the highest S at each later point that keeps the target best.

    In each of `games`, the later attack then earns less by at least `margin`, even when the
    attacker has `attempt_count` attempts.
    """
    size = games[0].shape[0]
    caps = np.ones((size, size))
    distinct_games = {(game.points.reward.tobytes(), game.penalty): game for game in games}
    for game in distinct_games.values():
        spreads = game.points.reward + game.penalty
        levels = (spreads - pad_margin(margin) * game.compute_attacker_payoff_range()).clip(min=0)
        np.minimum(caps, levels[:, None] / np.where(spreads > 0, spreads, np.inf), out=caps)
    caps = np.triu(caps, 1)
    if attempt_count > 1:
        caps = 1 - (1 - caps) ** (1 / attempt_count)
    return caps + np.eye(size)
