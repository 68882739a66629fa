"""Nash equilibria of the ROC game in O(n). docs/methods.md has the proofs.

An attack's payoff spread is its reward plus the penalty, so it earns ``S * spread - penalty``
when it evades detection with probability S. The level is the attacker's value plus the penalty.
"""

from contextlib import suppress
from itertools import combinations, product

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.game import Subgame
from gambit_bridge.core.rational import (
    Indices,
    Mask,
    Number,
    Vector,
    compute_decrements,
    compute_suffix_sums,
    fill_like,
    find_running_minima,
    to_floats,
)
from gambit_bridge.core.result import Candidates
from gambit_bridge.core.strategy import Mix
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.solvers.polytopes import ENUMERATION_ERRORS, VertexEnumerator

_MAX_VERIFICATION_WORK = 200_000  # equilibria × points: each is verified on the full game
_MAX_TIED_POINTS = 12  # each one about doubles the number of equilibria


def compute_survival_caps(level: Number, spreads: Vector) -> Vector:
    """Return min(1, `level` / `spreads`): the highest S at which no attack exceeds `level`."""
    return np.divide(level, spreads, out=fill_like(len(spreads), 1, spreads), where=spreads > level)


def _eliminate_dominated(game: ROCGame) -> tuple[Indices, Indices, Vector, Number]:
    """Apply iterated strict dominance.

    Returns
    -------
    rows, columns : ndarray
        The actions that remain.
    weights : ndarray
        For each row but the first, the probability of its attack that makes the defender
        indifferent between it and the previous row.
    remainder : number
        ``1 - sum(weights)``.
    """
    background, damage, reward = game.points.background, game.points.damage, game.points.reward
    # A point is dominated by any earlier one with a lower background cost.
    rows = find_running_minima(background)
    savings = background[rows[:-1]] - background[rows[1:]]
    # A point is never best if attacks of total probability one cannot offset the later savings.
    dominated = np.flatnonzero(savings > damage[rows[1:]])
    if len(dominated):
        rows, savings = rows[dominated[-1] + 1 :], savings[dominated[-1] + 1 :]
    later_damage: Vector = damage[rows[1:]]
    divisors: Vector = np.where(savings > 0, later_damage, 1)
    weights = savings / divisors
    # Exact sums grow long, so floats first exclude the rows whose sum clearly exceeds one.
    start = int((compute_suffix_sums(to_floats(weights)) > 1 + 1e-6).sum())
    remainders = 1 - compute_suffix_sums(np.append(weights[start:], game.cast_scalar(0)))
    offset = int((remainders < 0).sum())
    rows, weights = rows[start + offset :], weights[start + offset :]

    if reward[rows[0]] + game.penalty == 0:
        return rows, game.list_actions()[1], weights, remainders[offset]
    # An attack is dominated by one with a higher reward that evades the same rows.
    columns = rows
    if (reward[rows - 1] == reward[rows]).any():  # rewards never decrease, so only ties survive
        best_rewards = np.repeat(reward[rows], np.diff(rows, prepend=-1))
        columns = np.flatnonzero(reward[: rows[-1] + 1] == best_rewards)
    if reward[rows[0]] == 0:
        columns = np.append(columns, len(reward))
    return rows, columns, weights, remainders[offset]


def presolve_roc_game(game: ROCGame, deadline: Deadline) -> Subgame:
    return _eliminate_dominated(game)[:2]


def solve_roc_nash(game: ROCGame, deadline: Deadline) -> Candidates:
    """Return at least one equilibrium; all, unless there are too many or some damage is zero."""
    rows, columns, weights, remainder = _eliminate_dominated(game)
    points, no_attack = game.points, game.shape[0]
    first, later_rows = rows[0], rows[1:]
    spreads = points.reward[rows] + game.penalty
    lowers_cost = np.append(True, weights > 0)

    def build_defender_strategy(support: Mask | slice, level: Number = spreads[0]) -> Mix:
        survival = compute_survival_caps(level, spreads[support])
        return Mix.from_dense(compute_decrements(survival), rows[support])

    def build_attacker_strategy(action: int) -> Mix:
        """Return the strategy that puts `remainder` on `action`."""
        if action < no_attack:
            return Mix.from_dense(np.append(remainder, weights), np.append(action, later_rows))
        return Mix.from_dense(np.append(weights, remainder), np.append(later_rows, action))

    # The remainder may go to any action whose payoff does not depend on the defender's draw.
    riskless = columns[(columns <= first) | (columns == no_attack)]
    if spreads[0] == 0:
        riskless = np.array([first, no_attack])
    strategy = build_defender_strategy(lowers_cost)
    remainder_actions = riskless[-2:] if remainder and len(riskless) else [first]
    profiles = [(strategy, build_attacker_strategy(action)) for action in remainder_actions]
    if not game.exact:
        return Candidates(profiles)
    incomplete = Candidates(profiles, unsolved_subgame=(rows, columns))
    risky = columns[(first < columns) & (columns < no_attack)]
    if not (points.damage[risky].all() and (points.reward[risky] + game.penalty).all()):
        return incomplete
    is_increasing = spreads[0] > 0 and (spreads[:-1] < spreads[1:]).all()
    is_regular = is_increasing and len(risky) == len(later_rows)
    ties = np.flatnonzero(~lowers_cost)
    if is_regular and remainder == 0 and not len(ties):
        # The attacker's value may lie anywhere between the first two rewards.
        other = build_defender_strategy(lowers_cost, spreads[1]), build_attacker_strategy(first)
        return Candidates([*profiles, other], complete=True)
    if is_regular and remainder > 0:
        if 2 ** len(ties) * len(riskless) * no_attack > _MAX_VERIFICATION_WORK:
            return incomplete
        # A point whose background cost ties with the previous one may be played or not.
        subsets = (subset for size in range(len(ties) + 1) for subset in combinations(ties, size))
        supports = (lowers_cost | np.isin(np.arange(len(rows)), subset) for subset in subsets)
        strategies = map(build_defender_strategy, supports), map(build_attacker_strategy, riskless)
        return Candidates(list(product(*strategies)), complete=True)
    if len(rows) - (len(set(spreads)) if spreads[0] else 0) > _MAX_TIED_POINTS:
        return incomplete
    with suppress(*ENUMERATION_ERRORS):
        # Equilibria that give the attacker the same value are interchangeable.
        enumerator = VertexEnumerator(game, (rows, columns), deadline)
        for level in dict.fromkeys(spreads):
            strategy = build_defender_strategy(slice(None), level)
            if not (vertices := enumerator.enumerate_vertices(1, strategy)):
                break
            enumerator.enumerate_vertices(0, vertices[0])
        return Candidates(enumerator.list_equilibria(), complete=True)
    return incomplete
