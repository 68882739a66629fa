"""Selection of a subset of the points of a curve (Sections 5 and 6.2 of the paper)."""

import numpy as np

from gambit_bridge.core.rational import (
    Array,
    Indices,
    Number,
    Vector,
    find_running_minima,
    to_floats,
)
from gambit_bridge.core.strategy import Mix
from gambit_bridge.equilibrium.verification import compute_expected_pure_utilities
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.stackelberg import get_commitment_costs, solve_roc_stackelberg

_MAX_CANDIDATES = 600  # the dynamic program is quadratic in their number
_PROBES_PER_POINT = 200  # costs that are sampled per selected point, to estimate the density


def select_points_by_saving(game: ROCGame, max_count: int) -> Indices:
    """Return at most `max_count` points whose subgame has a nearly minimal Stackelberg cost."""
    game = game.to_float_game()
    support = Mix.merge_supports(*solve_roc_stackelberg(game))
    support = support[support < game.shape[0]]
    if len(support) <= max_count:
        return support
    half_limit = _MAX_CANDIDATES // 2
    if max_count > half_limit:
        return subsample_evenly(support, max_count)
    points, table = game.points, get_commitment_costs(game)
    pure_costs = points.background + points.damage
    # No subset can start where even the whole curve costs more than the best fixed threshold,
    # unless it deters the attacker from there.
    deters = points.reward[table.start :] == 0
    is_unpruned = (table.costs <= pure_costs.min() * (1 + 1e-9)) | deters
    start = table.start + int(is_unpruned.argmax())
    candidates = start + find_running_minima(points.background[start:])
    target = table.start + table.find_target(int(table.costs.argmin()))
    if game.shape[0] - start <= half_limit:
        candidates = np.arange(start, game.shape[0])
    elif len(candidates) > _MAX_CANDIDATES:
        inverses = 1 / (points.reward[candidates] + game.penalty)
        by_spread = np.searchsorted(-inverses, -np.linspace(inverses[0], inverses[-1], half_limit))
        candidates = np.union1d(subsample_evenly(candidates, half_limit), candidates[by_spread])
    candidates = np.union1d(candidates, [support[0], target, pure_costs.argmin()])
    candidates = candidates[candidates >= table.start]
    return candidates[_find_shortest_path(game, candidates, max_count)]


def _find_shortest_path(game: ROCGame, candidates: Indices, max_count: int) -> list[int]:
    """Return the indices in `candidates` of the best support of at most `max_count` points.

    An edge costs its decrement of S times the background cost. One point of the path, the target
    response, also adds its damage.
    """
    points, size = game.points, len(candidates)
    background, damage = points.background[candidates], points.damage[candidates]
    reward, nodes = points.reward[candidates], np.arange(size)
    inverses = 1 / (reward + game.penalty)
    # A path of many points has no long edge, so only a band of the edges is considered.
    offsets = np.arange(1, min(size, 10 * size // max_count + 10) + 1)
    unclipped_heads = nodes[:, None] + offsets
    heads = np.minimum(unclipped_heads, size - 1)
    edge_costs = (inverses[:, None] - inverses[heads]) * background[:, None]
    edge_costs[unclipped_heads >= size] = np.inf

    padded_costs = np.zeros(size + len(offsets))
    head_costs = np.lib.stride_tricks.sliding_window_view(padded_costs[1:], len(offsets))

    def relax_edges(costs: Vector) -> tuple[Vector, Indices]:
        padded_costs[:size] = costs
        totals = edge_costs + head_costs
        best = totals.argmin(axis=1)
        return totals[nodes, best], heads[nodes, best]

    # The least cost from each node on, if the target is before it (`after_target`) or is not.
    end_costs, target_costs = inverses * background, inverses * damage
    after_target, before_target = end_costs, inverses * (background + damage)
    decisions = []
    for _ in range(max_count - 1):
        continued, next_after = relax_edges(after_target)
        deferred, next_before = relax_edges(before_target)
        stops = end_costs <= continued
        after_target = np.where(stops, end_costs, continued)
        defers = deferred < after_target + target_costs
        before_target = np.where(defers, deferred, after_target + target_costs)
        decisions.append((stops, next_after, defers, next_before))
    # A path that starts at a zero reward deters the attacker, so it has no target.
    totals = np.where(reward == 0, after_target, before_target) / inverses
    path = [int(totals.argmin())]
    needs_target = reward[path[0]] > 0
    for stops, next_after, defers, next_before in reversed(decisions):
        needs_target = needs_target and defers[path[-1]]
        if not needs_target and stops[path[-1]]:
            break
        path.append((next_before if needs_target else next_after)[path[-1]])
    return path


def select_candidate_points(game: ROCGame, indices: Indices, count: int) -> Indices:
    """Return about `count` of the points `indices`, for a search near the nominal parameters.

    The curve is cut into segments, which are shorter where the cost is low. Each contributes its
    point of lowest background cost.
    """
    if len(indices) <= count:
        return indices
    points = game.points
    background = to_floats(points.background[indices])
    probes = subsample_evenly(np.arange(len(indices)), _PROBES_PER_POINT * count)
    probed = indices[probes]
    costs = background[probes] + to_floats(game.compute_mean_damage(probed))
    density = (costs.min() / costs) ** 2 if costs.min() > 0 else np.ones(len(probes))
    lengths = abs(np.diff(to_floats(points.fpr[probed] + points.tpr[probed])))
    lengths *= np.maximum(density[1:], density[:-1])
    distances = np.append(0, np.cumsum(lengths))
    targets = np.linspace(0, distances[-1], count, endpoint=False)
    starts = np.unique(probes[np.searchsorted(distances, targets)])
    segments = np.split(background, starts[1:])
    return indices[[start + segment.argmin() for start, segment in zip(starts, segments)]]


def select_support_points(survival: Vector, costs: Vector, max_count: int) -> Indices:
    """Return the sorted indices of at most `max_count` support points.

    Merging adjacent points adds about ``abs(diff(survival) * diff(costs))`` to the expected cost,
    so points are spaced evenly in the cumulative square root of that product.

    Parameters
    ----------
    survival, costs : ndarray of shape (n_points,)
        Evasion probability and background cost at each support point.
    max_count : int
        Maximum number of points to keep.
    """
    merge_errors = abs(np.diff(survival) * np.diff(costs))
    distances = np.append(0, np.cumsum(np.sqrt(merge_errors)))
    targets = np.linspace(0, distances[-1], max_count)
    return np.unique(np.searchsorted(distances, targets).clip(max=len(distances) - 1))


def subsample_evenly(values: Array, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced `values`, from the first to the last."""
    positions = np.linspace(0, len(values) - 1, min(max_count, len(values)))
    return values[positions.round().astype(int)]


def select_points_by_fpr(game: ROCGame, count: int) -> Indices:
    """Return the paper's points: ``count - 1`` equidistant in `fpr`, and the best fixed one."""
    fpr = to_floats(game.points.fpr)
    # Among points with the same false-positive rate, the first has the highest true-positive rate.
    nearest = [np.abs(fpr - rate).argmin() for rate in np.linspace(0, 1, count - 1)]
    return np.unique([*nearest, compute_expected_pure_utilities(game).argmax()])


def select_points_by_delta(game: ROCGame, delta: Number) -> Indices:
    """Return points between which neither cost varies by more than `delta` (Propositions 1, 2).

    Adjacent points of the curve may differ by more, since no point between them is lost.
    """
    background, damage = game.points.background.tolist(), game.points.damage.tolist()
    delta = game.cast_scalar(delta)
    selected, low, high = [0], background[0], background[0]
    for index in range(1, len(background)):
        low, high = min(low, background[index]), max(high, background[index])
        exceeds_delta = high - low > delta or damage[index] - damage[selected[-1]] > delta
        if exceeds_delta and selected[-1] < index - 1:
            selected.append(index - 1)
            low, high = sorted(background[index - 1 : index + 1])
    return np.union1d(selected, [len(background) - 1])
