"""Stackelberg commitments in the ROC game in O(n), with and without a margin.

docs/methods.md derives them. There b is the background cost, c the damage, and g the inverse of
an attack's payoff spread, its reward plus the penalty.
"""

from dataclasses import dataclass
from itertools import starmap

import numpy as np

from gambit_bridge.core.rational import (
    Indices,
    Number,
    Vector,
    compute_decrements,
    compute_suffix_sums,
)
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.equilibrium.dispatch import solve
from gambit_bridge.equilibrium.verification import verify_profile
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.nash import compute_survival_caps
from gambit_bridge.solvers.robust_stackelberg import (
    compute_worst_case_utility,
    pad_margin,
    select_mixed_or_pure,
)

_MIN_VECTORIZED_POINTS = 5000  # below this, a Python loop is faster
_BLOCK_SIZE = 8192  # points whose sums are computed together, within the processor's cache
_MAX_JUMP_ROUNDS = 32  # a few points need thousands of rounds, and are left to a loop


def compute_running_minimum_sums(background: Vector, inverse_spreads: Vector) -> Vector:
    """Return T_j = Σ_{l>=j} (g_l - g_{l+1})·min(b_j..b_l), for `background` b and the inverses g.

    If n is the next point with a lower cost than j, then T_j = b_j·(g_j - g_n) + T_n.
    """
    size = len(background)
    if size < _MIN_VECTORIZED_POINTS:
        return _compute_sums_with_stack(background, inverse_spreads)
    successors = _find_next_smaller(background)
    sums = np.append(inverse_spreads, 0)
    sums[:-1] -= sums[successors[:-1]]
    sums[:-1] *= background
    # Pointer jumping: each round doubles the range of a sum, until it reaches a finished block.
    for end in range(size, 0, -_BLOCK_SIZE):
        block = slice(max(end - _BLOCK_SIZE, 0), end)
        while (targets := successors[block]).min() < size:
            sums[block] += sums[targets]
            successors[block] = successors[targets]
    return sums[:-1]


def _compute_sums_with_stack(background: Vector, inverse_spreads: Vector) -> Vector:
    size = len(background)
    costs, weights = [*background.tolist(), -1], [*inverse_spreads.tolist(), 0]
    sums, stack = [0] * (size + 1), [size]
    for index in range(size - 1, -1, -1):
        cost = costs[index]
        while costs[stack[-1]] >= cost:
            stack.pop()
        successor = stack[-1]
        sums[index] = cost * (weights[index] - weights[successor]) + sums[successor]
        stack.append(index)
    return np.array(sums[:-1], dtype=inverse_spreads.dtype)


def _find_next_smaller(background: Vector) -> Indices:
    """Return the index of each point's next smaller value, or of a sentinel that maps to itself."""
    size, costs = len(background), np.append(background, -1)
    successors = np.arange(1, size + 2)
    suffix_minima = np.minimum.accumulate(background[::-1])[::-1]
    is_suffix_minimum = np.append(background == suffix_minima, True)
    successors[is_suffix_minimum] = size
    pending = np.flatnonzero((costs[1:] >= costs[:-1]) & ~is_suffix_minimum[:-1])
    # No value between a point and its candidate is smaller, so a wrong candidate's own is next.
    for _ in range(_MAX_JUMP_ROUNDS):
        successors[pending] = candidates = successors[successors[pending]]
        pending = pending.compress(costs[candidates] >= costs[pending])
    # Memory views index several times faster than arrays.
    cost_view, successor_view = costs.data, successors.data
    for index in pending[::-1].tolist():
        candidate, cost = successor_view[index], cost_view[index]
        while cost_view[candidate] >= cost:
            candidate = successor_view[candidate]
        successor_view[index] = candidate
    return successors


@dataclass(frozen=True)
class CommitmentCosts:
    """The cost of each commitment. Vectors begin at `start`, the first positive spread."""

    start: int
    spreads: Vector
    minimum_sums: Vector  # T
    target_costs: Vector  # T - P + c·g, by target response
    costs: Vector  # by the point whose reward is the attacker's value

    def find_target(self, value_index: int) -> int:
        """Return the best target response if the attacker earns the reward at `value_index`."""
        return value_index + int(self.target_costs[value_index:].argmin())


def get_commitment_costs(game: ROCGame) -> CommitmentCosts:
    """Return the costs of `game`, cached on it because fitting a policy needs them five times."""
    if table := game.cache.get("commitment_costs"):
        return table
    points = game.points
    spreads = points.reward + game.penalty
    start = int(np.count_nonzero(spreads == 0))
    spreads = spreads[start:]
    inverses = 1 / spreads
    prefix_sums = compute_suffix_sums(  # P
        compute_decrements(inverses) * np.minimum.accumulate(points.background)[start:]
    )
    minimum_sums = compute_running_minimum_sums(points.background[start:], inverses)
    target_costs = minimum_sums - prefix_sums + points.damage[start:] * inverses
    costs = spreads * (prefix_sums + np.minimum.accumulate(target_costs[::-1])[::-1])
    table = CommitmentCosts(start, spreads, minimum_sums, target_costs, costs)
    return game.cache.setdefault("commitment_costs", table)


def minimize_background_cost(game: ROCGame, caps: Vector, target: int = 0) -> Mix:
    """Return the lowest-cost strategy with S <= the nonincreasing `caps`, and equal at `target`.

    Each decrement of `caps` goes to the lowest-cost point that it may use.
    """
    parts = np.split(game.points.background, [target])
    minima = np.concatenate([np.minimum.accumulate(part) for part in parts])
    is_used = np.append(True, minima[1:] < minima[:-1])
    is_used[target] = True
    support = np.flatnonzero(is_used)
    return Mix.from_dense(compute_decrements(caps[support]), support)


def solve_roc_stackelberg(game: ROCGame) -> Profile:
    """Return the strong Stackelberg equilibrium. It may use points that Nash presolve removes."""
    points, table = game.points, get_commitment_costs(game)
    spreads = points.reward + game.penalty
    candidates = []
    if points.reward[0] == 0:  # the attacker can be deterred
        strategy = minimize_background_cost(game, compute_survival_caps(game.penalty, spreads))
        candidates.append((strategy.compute_expectation(points.background), strategy, len(spreads)))
    if len(table.costs):
        value_index = int(table.costs.argmin())
        target = table.start + table.find_target(value_index)
        caps = compute_survival_caps(table.spreads[value_index], spreads)
        strategy = minimize_background_cost(game, caps, target)
        candidates.append((table.costs[value_index], strategy, target))
    _, strategy, response = min(candidates, key=lambda candidate: candidate[0])
    return strategy, Mix.pure(response, game.exact)


def compute_stackelberg_cost(game: ROCGame, timeout: float | None = None) -> float:
    """Return the verified Stackelberg cost in floats. `timeout` applies with attacker types."""
    game = game.to_float_game()
    if game.attackers:
        return -float(solve(game, "stackelberg", timeout=timeout).equilibria[0].defender.utility)
    equilibrium = verify_profile(game, solve_roc_stackelberg(game), is_commitment=True)
    return -float(equilibrium.defender.utility)


def solve_roc_with_margin(game: ROCGame, margin: Number, indices: Indices | None = None) -> Mix:
    """Return a strategy with a low worst-case cost at `margin`, on the points `indices` or all.

    Each candidate makes one attack the best response, and lowers S for every attack that would
    cost the defender more, until its payoff is lower by the margin.
    """
    if indices is None:
        subgame = game.to_float_game()
    else:
        subgame = game.create_subgame(indices, use_rationals=False)
    payoff_range = float(game.compute_attacker_payoff_range())
    subgame_margin = float(margin) * payoff_range / (subgame.compute_attacker_payoff_range() or 1)
    spreads, damage = subgame.points.reward + subgame.penalty, subgame.points.damage

    def build_strategy(level: float, reduced_level: float, target: int, max_damage: float) -> Mix:
        """Return the commitment in which the best response, `target`, earns `level`.

        A level is an attacker payoff plus the penalty. An attack whose expected damage exceeds
        `max_damage` is held to `reduced_level`, so that it is no epsilon-best response.
        """
        caps = compute_survival_caps(level, spreads)
        # The first attack always evades, so its damage is a lower bound if it stays epsilon-best.
        lower_bound = damage[0] if spreads[0] > reduced_level else 0
        max_damage = max(max_damage, lower_bound, damage[target] * caps[target])
        caps = np.minimum(caps, compute_survival_caps(max_damage, damage))
        reduced_caps = compute_survival_caps(reduced_level, spreads) if reduced_level >= 0 else 0
        return minimize_background_cost(subgame, np.maximum(reduced_caps, caps), target)

    best_pure = int(game.compute_pure_utilities().argmax())
    best = max(
        starmap(build_strategy, _list_candidates(subgame, pad_margin(margin) * payoff_range)),
        key=lambda strategy: compute_worst_case_utility(subgame, strategy, subgame_margin)[0],
        default=None,
    )
    if best is None:
        return Mix.pure(best_pure, game.exact)
    best = best if indices is None else Mix(indices[best.actions], best.probabilities)
    return select_mixed_or_pure(game, best, margin, best_pure)


def _list_candidates(game: ROCGame, gap: float) -> list[tuple[float, float, int, float]]:
    """Return the arguments of `build_strategy` to try for a payoff `gap`; more on a short curve."""
    table = get_commitment_costs(game)
    start, spreads = table.start, table.spreads
    background, damage = game.points.background[start:], game.points.damage[start:]
    count = int(np.clip(400 // game.shape[0], 1, 16))
    # If the target always evades, the gap scales nearly all of T by the same factor.
    factors = np.maximum(1 - gap / spreads, 0)
    estimates = background + damage + factors * (spreads * table.minimum_sums - background)
    candidates = [(spreads[k], spreads[k] - gap, k, 0.0) for k in _find_smallest(estimates, count)]
    levels = [(spreads[k], k) for k in _find_smallest(table.costs, count)]
    if start:  # with no penalty the attacker's value can be 0, and the target's just the gap
        levels.append((0.0, 0))
    for level, index in levels:
        for target in index + _find_smallest(table.target_costs[index:], 1 + count // 4):
            candidates += [(level, level - gap, target, 0.0), (level + gap, level, target, 0.0)]
            candidates += [(level, level - gap, target, np.inf)] if count > 1 else []
    return [
        (level, reduced_level, start + int(target), max_damage)
        for level, reduced_level, target, max_damage in dict.fromkeys(candidates)
    ]


def _find_smallest(values: Vector, count: int) -> Indices:
    """Return the ascending indices of the `count` smallest `values`."""
    if count >= len(values):
        return np.arange(len(values))
    return np.sort(np.argpartition(values, count)[:count])
