"""The `GridSelector` functions, for games with too many joint thresholds to solve in full."""

from dataclasses import dataclass
from math import prod

import numpy as np

from gambit_bridge.core.deadline import Deadline, current_deadline
from gambit_bridge.core.rational import Indices
from gambit_bridge.core.result import Commitment
from gambit_bridge.core.strategy import Profile
from gambit_bridge.games.measured.game import Grid, MeasuredGame
from gambit_bridge.games.measured.lattice import AxisIndices
from gambit_bridge.games.measured.stackelberg import (
    compute_commitment,
    compute_commitment_cost,
    compute_profile_cost,
    get_roc_cost_settings,
    reduce_to_roc_game,
    solve_curve_commitment,
    solve_measured_stackelberg,
)
from gambit_bridge.solvers.bayesian_stackelberg import solve_bayesian_stackelberg

_STAGE_SIZES = (144, 400, 1024)  # points in each successive grid
_MAX_REFINED_SUPPORT = 64  # with a larger support, a finer grid takes seconds and gains about 1%
# Several types need a mixed-integer program, whose time grows quickly with its coefficients.
_MAX_MILP_COEFFICIENTS = 200_000
_MAX_FULL_SIZE_WITH_TYPES = 49
_STAGE_SIZES_WITH_TYPES = (16, 30)  # without kinds, there are as many attacks as points


@dataclass(frozen=True)
class SingleDetectorCommitment:
    """The optimal commitment of one detector on all of its thresholds."""

    cost: float
    curve_indices: Indices  # of the points that either player uses


def select_uniform_grid(game: MeasuredGame) -> Grid | None:
    """Return an evenly spaced grid without solving `game`, or None if it needs no grid."""
    indices = _select_initial_indices(game)
    return Grid(game.detectors.build_curve_lattice(indices)) if indices else None


def select_refined_grid(game: MeasuredGame) -> Grid | None:
    """Return a grid refined around the commitment of `game`, or None if it needs no grid.

    Each stage keeps the points that the last commitment uses, and adds points near them.
    """
    if not (indices := _select_initial_indices(game)):
        return None
    feasible, sizes = game.feasible_indices, _get_stage_sizes(game)
    deadline, detectors = current_deadline.get(), game.detectors
    grid_game, commitment = _solve_on_grid(game, indices, deadline)
    singles = solve_single_detectors(game, deadline) if len(feasible) > 1 else []
    nearby = list(feasible)
    for size in sizes[1:]:
        if len(commitment.profile[0].actions) > _MAX_REFINED_SUPPORT:
            break
        required = _find_used_indices(grid_game, commitment.profile, indices)
        nearby = list(map(_find_nearby_indices, required, indices, feasible))
        merged = list(map(np.union1d, required, (single.curve_indices for single in singles)))
        if merged and prod(map(len, merged)) <= size:
            required = merged
        indices = _fill_grid(game, _fill_grid(game, required, nearby, size), feasible, size)
        grid_game, commitment = _solve_on_grid(game, indices, deadline)
    costs = [single.cost for single in singles]
    if compute_profile_cost(grid_game, commitment.profile) <= min(costs, default=np.inf):
        return Grid(grid_game.lattice, commitment if commitment.is_optimal else None)
    # The other detectors save less than the grid loses, so the best one keeps all of its support.
    axis, required = int(np.argmin(costs)), [axis_indices[-1:] for axis_indices in feasible]
    required[axis] = nearby[axis] = np.union1d(required[axis], singles[axis].curve_indices)
    return Grid(detectors.build_curve_lattice(_fill_grid(game, required, nearby, sizes[-1])))


def _get_stage_sizes(game: MeasuredGame) -> tuple[int, ...]:
    type_count = len(game.type_entries)
    if type_count < 2:
        return _STAGE_SIZES
    if not game.kinds:
        return _STAGE_SIZES_WITH_TYPES
    max_size = _MAX_MILP_COEFFICIENTS / (type_count * len(game.kinds) ** 2)
    size = int(np.clip(max_size, 32, _STAGE_SIZES[1]))
    return size // 2, size, size


def _select_initial_indices(game: MeasuredGame) -> AxisIndices | None:
    """Return the curve points of the first grid, or None if `game` is solved in full."""
    if len(game.detectors.curves) == 1 and len(game.type_entries) < 2:
        return None
    feasible, sizes = game.feasible_indices, _get_stage_sizes(game)
    if prod(map(len, feasible)) <= max(sizes[-1], _MAX_FULL_SIZE_WITH_TYPES):
        return None
    return _fill_grid(game, [indices[-1:] for indices in feasible], feasible, sizes[0])


def _solve_on_grid(
    game: MeasuredGame, indices: AxisIndices, deadline: Deadline
) -> tuple[MeasuredGame, Commitment]:
    """Return `game` on the curve points `indices`, and a commitment that need not be optimal."""
    grid_game = game.with_lattice(game.detectors.build_curve_lattice(indices))
    if len(grid_game.attackers) > 1 and not reduce_to_roc_game(grid_game):
        return grid_game, solve_bayesian_stackelberg(grid_game, deadline, use_highs=False)
    return grid_game, compute_commitment(grid_game, deadline)


def _find_used_indices(game: MeasuredGame, profile: Profile, grid: AxisIndices) -> AxisIndices:
    """Return the curve points of `grid` that `profile` uses, and each detector's "never"."""
    strategy, *responses = profile
    points = [*game.to_point_strategy(strategy).actions, game.lattice.size - 1]
    if not game.kinds:  # each attack is then a lattice point too
        points += [*response.truncate_before(game.lattice.size).actions for response in responses]
    coordinates = game.lattice.unravel_points(np.array(points))
    return [np.unique(indices[used]) for indices, used in zip(grid, coordinates)]


def _find_nearby_indices(used: Indices, grid: Indices, feasible: Indices) -> Indices:
    """Return the curve points between the `grid` points just below and just above all `used`."""
    finite = used[:-1] if len(used) > 1 else used
    first, last = np.searchsorted(grid, finite[[0, -1]])
    start = grid[first - 1] if first else feasible[0]
    stop = grid[min(last + 1, len(grid) - 1)] + 1
    return np.arange(start, stop)


def _fill_grid(
    game: MeasuredGame, required: AxisIndices, candidates: AxisIndices, max_size: int
) -> AxisIndices:
    """Return `required` plus evenly spaced `candidates`, up to `max_size` lattice points."""
    optional = []
    for curve, indices, required_indices in zip(game.detectors.curves, candidates, required):
        # A point with the false positive rate of its predecessor is dominated by it.
        fpr = curve.to_float_game().fpr
        is_undominated = (indices == 0) | (fpr[indices] < fpr[indices - 1])
        optional.append(np.setdiff1d(indices[is_undominated], required_indices, assume_unique=True))
    counts = list(map(len, required))
    max_counts = [count + len(indices) for count, indices in zip(counts, optional)]
    while growable_axes := [
        axis
        for axis, count in enumerate(counts)
        if count < max_counts[axis] and prod(counts) // count * (count + 1) <= max_size
    ]:
        counts[min(growable_axes, key=counts.__getitem__)] += 1
    return [
        np.union1d(required_indices, _select_midpoints(indices, count - len(required_indices)))
        for required_indices, indices, count in zip(required, optional, counts)
    ]


def _select_midpoints(indices: Indices, count: int) -> Indices:
    """Return the middle element of each of `count` equal parts of `indices`."""
    positions = (np.arange(count) + 0.5) * len(indices) / max(count, 1)
    return indices[positions.astype(int)]


def solve_single_detectors(
    game: MeasuredGame, deadline: Deadline
) -> list[SingleDetectorCommitment]:
    """Return the commitment of each detector of `game` alone, and cache it in ``game.cache``."""
    if "single_detectors" not in game.cache:
        axes = range(len(game.detectors.curves))
        game.cache["single_detectors"] = [_solve_detector(game, axis, deadline) for axis in axes]
    return game.cache["single_detectors"]


def _solve_detector(game: MeasuredGame, axis: int, deadline: Deadline) -> SingleDetectorCommitment:
    detectors = game.detectors.select_detector(axis)
    if game.kinds:
        settings = {key: getattr(game, key) for key in game.keys} | {"attackers": game.type_entries}
        single = MeasuredGame(detectors, select_refined_grid, None, **settings)
        strategy = single.to_point_strategy(solve_measured_stackelberg(single, deadline)[0])
        (indices,) = detectors.find_curve_indices(single.lattice.get_thresholds(strategy.actions))
        return SingleDetectorCommitment(compute_commitment_cost(single, deadline), indices)
    settings = get_roc_cost_settings(game) | {"max_fpr": game.max_fpr}
    curve = detectors.curves[0].to_float_game().replace(settings)
    profile, row_count = solve_curve_commitment(curve, deadline).profile, curve.shape[0]
    rows = np.concatenate([strategy.truncate_before(row_count).actions for strategy in profile])
    indices = rows + len(curve.fpr) - row_count
    return SingleDetectorCommitment(compute_profile_cost(curve, profile), indices)
