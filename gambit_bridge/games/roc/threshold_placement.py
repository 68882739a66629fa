"""Placement of stored thresholds, so that rounding a score does not change its decision.

A score changes slightly when it is cast to float32 or written with six decimals. All comparisons
here are on ascending values: the thresholds times the sign of the curve's direction.
"""

import numpy as np

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.rational import (
    Indices,
    Mask,
    Vector,
    format_exact,
    to_floats,
)
from gambit_bridge.games.roc.game import ROCGame

_SCORE_DECIMALS = 6
_FLOAT32_EPSILON = 2.0**-23
_MANUAL_DECIMALS = 3  # thresholds as short as this were chosen by a person, not taken from scores
_MAX_RATE_GAP = 0.01  # in fpr + tpr, that excluding close scores may leave without a threshold


def compute_stored_thresholds(game: ROCGame, indices: Indices) -> Vector:
    """Return thresholds between adjacent scores that raise the same alarms as the given points.

    `indices` refer to the whole curve, including points that `max_fpr` excludes.
    """
    assert game.thresholds is not None
    sign, last = game.direction_sign, len(game.thresholds) - 1
    current = sign * game.thresholds[indices]
    previous = np.where(indices > 0, sign * game.thresholds[indices - 1], -np.inf)
    with np.errstate(invalid="ignore"):
        if game.has_every_score:
            # The lowest score has no predecessor, so the gap to its successor is mirrored.
            following = sign * game.thresholds[np.minimum(indices + 1, last)]
            gaps = np.where(np.isfinite(following), following - current, 1)
            midpoints = current / 2 + np.where(indices > 0, previous, current - gaps) / 2
            moved = np.array([float(f"{value:.15g}") for value in midpoints])
            moved = np.where(indices > 0, moved, np.minimum(moved, _compute_min_rounding(current)))
        elif _are_manually_chosen(game.thresholds):
            moved = current
        else:  # tools list the scores themselves, but those between two rows are unknown
            moved = np.maximum(_compute_min_rounding(current), current / 2 + previous / 2)
    is_equivalent = np.isfinite(current) & (previous < moved) & (moved <= current)
    return sign * np.where(is_equivalent, moved, current) + 0.0  # adding 0 turns -0 into 0


def find_threshold_indices(game: ROCGame, thresholds: Vector, must_match: bool = True) -> Indices:
    """Return the points of the whole curve that raise the same alarms as `thresholds`.

    If `must_match`, a threshold whose rates the curve does not determine is an error.
    """
    assert game.thresholds is not None
    sign, last = game.direction_sign, len(game.thresholds) - 1
    ascending, queries = game.thresholds if sign > 0 else -game.thresholds, sign * thresholds
    indices = np.searchsorted(ascending, queries).clip(max=last)
    if must_match and not game.has_every_score:
        lower_bounds = sign * compute_stored_thresholds(game, indices)
        is_matched = (lower_bounds <= queries) & (queries <= ascending[indices])
        if not is_matched.all():
            unmatched = is_matched.argmin()
            index = indices[unmatched]
            nearest = sorted({game.thresholds[index], game.thresholds[max(index - 1, 0)]})
            raise InputError(
                f"this ROC table has no point at the threshold {thresholds[unmatched]:g}, only at "
                f"{' and '.join(map(format_exact, nearest))}; give labelled scores, or use "
                "one of those"
            )
    return indices


def _compute_min_rounding(values: Vector) -> Vector:
    """Return the least of each value, its float32 form and its six-decimal form."""
    with np.errstate(over="ignore"):
        forms = values, values.astype(np.float32), values.round(_SCORE_DECIMALS)
    return np.min([np.where(np.isfinite(form), form, values) for form in forms], axis=0)


def _are_manually_chosen(thresholds: Vector) -> bool:
    with np.errstate(over="ignore"):
        is_short = thresholds.round(_MANUAL_DECIMALS) == thresholds
    return bool((is_short & np.isfinite(thresholds)).all())


def find_rounding_safe_points(game: ROCGame) -> Mask:
    """Return which points of the whole curve have a gap below them that rounding cannot cross.

    A long run of closely spaced scores is included too, since the curve has no other point there.
    """
    if game.thresholds is None or not game.has_every_score:
        return np.ones(len(game.fpr), dtype=bool)
    scores = game.thresholds[:-1]
    gaps = abs(np.diff(scores))
    gaps -= 2 * _FLOAT32_EPSILON * abs(scores[1:])
    is_safe = np.concatenate([[True], gaps > 10.0**-_SCORE_DECIMALS, [True]])
    safe_indices = np.flatnonzero(is_safe)
    rate_sums = to_floats(game.fpr[safe_indices]) + to_floats(game.tpr[safe_indices])
    for run in np.flatnonzero(rate_sums[:-1] - rate_sums[1:] > _MAX_RATE_GAP):
        is_safe[safe_indices[run] : safe_indices[run + 1]] = True
    return is_safe
