"""ROC curves: construction from scored events, point order, amounts and action labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy from scipy.optimize import isotonic_regression

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import NO_ATTACK
from gambit_bridge.core.rational import (
    Indices,
    Vector,
    compute_suffix_sums,
    copy_unless_immutable,
    divide_integers,
    parse_number,
    to_floats,
)
from gambit_bridge.core.validation import apply_overrides, parse_choice
from gambit_bridge.games.roc.events import Events, Samples

MAX_EXACT_POINTS = 2_500  # longer curves are solved in float64
DIRECTIONS = ("higher", "lower")
DIRECTION_SIGNS = {"higher": 1, "lower": -1}  # sign * score is high for suspicious events
ALARM_OPERATORS = {"higher": ">=", "lower": "<="}
_EVASION_PHRASES = {"higher": "just under", "lower": "just over"}
_INFINITE_LABELS = ("always alarm", "never alarm"), ("weakest attack", "strongest attack")
_SHORT_PREFIXES = ("t", "evade")  # by player, like `_INFINITE_LABELS`
_AUC_TOLERANCE = 1e-12
_TREND_Z_SCORE = 2.326  # one-sided, at a significance level of 0.01
_AMOUNT_DIGITS = 12  # significant digits of a mean amount; the rest is rounding error


def build_curve_arguments(
    events: Events, direction: object, hint: str, prefix: str = ""
) -> dict[str, Any]:
    """Return the `ROCGame` arguments for a point per distinct score, and "never alarm".

    If `direction` is None, an AUC below 0.5 raises an error that ends with `hint`. `prefix`
    precedes setting names in errors.
    """
    parsed_direction = parse_choice(direction or "higher", f"{prefix}direction", DIRECTIONS)
    sign, sizes = DIRECTION_SIGNS[parsed_direction], events.compute_sizes()
    is_unweighted = events.attacks.total_weights is None and events.benign.total_weights is None
    thresholds, alarms = (_count_alarms if is_unweighted else _sum_alarm_weights)(events, sign)
    if direction is None:
        validate_auc(_integrate_curve(*alarms), hint)
    thresholds *= sign
    thresholds += 0.0  # turns -0 into 0
    curve = {"thresholds": thresholds}
    for name, counts, size in zip(("fpr", "tpr"), alarms, sizes):
        if len(thresholds) <= MAX_EXACT_POINTS and isinstance(size.total, int):
            curve[name] = divide_integers(counts.astype(int), size.total)
        else:
            curve[name] = np.divide(counts, counts[0], out=counts)
    for values in curve.values():
        values.flags.writeable = False  # so that the game need not copy them
    return {**curve, "direction": parsed_direction, "sizes": sizes, "has_every_score": True}


def _count_alarms(events: Events, sign: int) -> tuple[Vector, list[Vector]]:
    """Return ascending thresholds on ``sign * score``, and the false and true positives at each."""
    attack_count = len(events.attacks.scores)
    # Sorting values twice is several times faster than one argsort.
    scores = np.concatenate([events.attacks.scores, events.benign.scores, [sign * np.inf]])
    scores *= sign
    attack_scores = np.sort(scores[:attack_count])
    scores.sort()
    is_distinct = np.append(True, scores[1:] != scores[:-1])
    alarm_counts = np.arange(len(scores) - 1, -1, -1, dtype=float)
    if not is_distinct.all():
        scores, alarm_counts = scores[is_distinct], alarm_counts[is_distinct]
    # The true-positive count is constant between attack scores, so only those are searched for.
    run_lengths = np.diff(scores.searchsorted(attack_scores), prepend=-1, append=len(scores) - 1)
    true_positives = np.arange(attack_count, -1, -1, dtype=float).repeat(run_lengths)
    alarm_counts -= true_positives
    return scores, [alarm_counts, true_positives]


def _sum_alarm_weights(events: Events, sign: int) -> tuple[Vector, list[Vector]]:
    """Return the same as `_count_alarms`, for weighted samples."""
    classes = events.benign, events.attacks
    scores = sign * np.concatenate([samples.scores for samples in classes])
    distinct, inverse = np.unique(scores, return_inverse=True)
    histograms = (
        np.bincount(indices, samples.total_weights, len(distinct) + 1)
        for samples, indices in zip(classes, np.split(inverse, [len(events.benign.scores)]))
    )
    # Summing from the highest score keeps small rates accurate.
    return np.append(distinct, np.inf), [compute_suffix_sums(h).astype(float) for h in histograms]


def _integrate_curve(false_positives: Vector, true_positives: Vector) -> float:
    """Return the trapezoidal AUC of descending counts, which start at the class totals."""
    widths = (false_positives[:-1] - false_positives[1:]) / false_positives[0]
    doubled_area = widths @ true_positives[:-1] + widths @ true_positives[1:]
    return float(doubled_area / (2 * true_positives[0]))


def compute_auc(fpr: Vector, tpr: Vector) -> float:
    """Return the AUC of descending rates, extended to (1, 1) and (0, 0)."""
    return _integrate_curve(*(np.concatenate([[1], to_floats(rates), [0]]) for rates in (fpr, tpr)))


def validate_auc(auc: float, hint: str) -> None:
    """Raise, with `hint`, if `auc` is below 0.5: the classes or columns are probably swapped."""
    if auc < 0.5 - _AUC_TOLERANCE:
        raise InputError(f"the detector looks worse than chance (AUC {auc:.3f}); {hint}")


def apply_amounts(arguments: dict[str, Any], attacks: Samples) -> dict[str, Any]:
    """Return the `ROCGame` `arguments` with costs and rewards estimated from ``attacks.amounts``.

    A reward that `arguments` already has is kept.
    """
    if attacks.amounts is None:
        return arguments
    sections = {role: arguments.get(role) or {} for role in ("defender", "attacker")}
    if isinstance(sections["defender"], Mapping) and "miss_cost" in sections["defender"]:
        raise InputError("the amounts are what a miss costs; give them or defender.miss_cost")
    sign = DIRECTION_SIGNS[arguments["direction"]]
    amounts, missed, has_trend = _regress_amounts(attacks, arguments["thresholds"], sign)
    overrides = {"defender.miss_cost": amounts, "missed": missed}
    if not isinstance(sections["attacker"], Mapping) or "reward" not in sections["attacker"]:
        overrides["attacker.reward"] = amounts
    low, high = amounts[[0, -1]]
    note = (
        f"rise with the score, from {low:,.6g} to {high:,.6g}"
        if has_trend
        else f"show no sure rise with the score, so stealth is free; their mean is {low:,.6g}"
    )
    notes = {**arguments["notes"], "amounts": note}
    return apply_overrides(arguments | sections, overrides) | {"notes": notes}


def _regress_amounts(
    attacks: Samples, thresholds: Vector, sign: int
) -> tuple[Vector, Vector, bool]:
    """Regress the amounts of `attacks` isotonically on ``sign * score``.

    Returns
    -------
    amounts : ndarray
        The fitted amount of an attack that just evades each of `thresholds`.
    missed : ndarray
        The mean amount per background attack that each threshold misses.
    has_trend : bool
        Whether amounts increase significantly with the score. If not, `amounts` is constant.
    """
    assert attacks.amounts is not None
    scores, inverse = np.unique(sign * attacks.scores, return_inverse=True)
    row_weights = np.ones(len(inverse)) if attacks.total_weights is None else attacks.total_weights
    weights = np.bincount(inverse, row_weights)
    sums = np.bincount(inverse, row_weights * attacks.amounts)
    # Isotonic regression finds an increase in pure noise too, so the trend is tested first.
    critical_value = _TREND_Z_SCORE / np.sqrt(max(attacks.compute_size().effective - 1, 1))
    has_trend = _compute_rank_correlation(inverse, attacks.amounts, row_weights) > critical_value
    if has_trend:
        means = isotonic_regression(sums / weights, weights=weights).x
    else:
        means = np.full(len(scores), sums.sum() / weights.sum())
    amounts = np.maximum.accumulate(np.interp(sign * thresholds, scores, means))
    prefix_sums = np.append(0, np.cumsum(sums))
    missed = prefix_sums[np.searchsorted(scores, sign * thresholds)] / weights.sum()
    return _round_amounts(amounts), _round_amounts(missed), bool(has_trend)


def _compute_rank_correlation(first: Vector, second: Vector, weights: Vector) -> float:
    """Return the weighted Spearman correlation, or 0 if either vector is constant."""
    centered_ranks = []
    for values in (first, second):
        inverse = np.unique(values, return_inverse=True)[1]
        frequencies = np.bincount(inverse, weights) / weights.sum()
        if len(frequencies) == 1:
            return 0
        centered_ranks.append((0.5 + frequencies / 2 - compute_suffix_sums(frequencies))[inverse])
    x, y = centered_ranks
    return float(weights @ (x * y) / np.sqrt((weights @ x**2) * (weights @ y**2)))


def _round_amounts(amounts: Vector) -> Vector:
    largest = amounts.max()
    return amounts.round(_AMOUNT_DIGITS - int(np.ceil(np.log10(largest)))) if largest else amounts


def parse_thresholds(values: Any) -> Vector:
    """Return `values` as float64. Infinities are allowed, and NaN is not."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu" and values.ndim == 1:
        thresholds = to_floats(copy_unless_immutable(values))
    else:
        thresholds = np.array(
            [parse_threshold(v, f"thresholds[{k}]") for k, v in enumerate(values)]
        )
    if (is_nan := np.isnan(thresholds)).any():
        raise InputError(f"thresholds[{is_nan.argmax()}] must be a number, not nan")
    return thresholds


def parse_threshold(value: object, field: str) -> float:
    is_infinite = str(value).lower().lstrip("+-") in ("inf", "infinity")
    return float(str(value) if is_infinite else parse_number(value, field))


def sort_curve_points(
    fpr: Vector, tpr: Vector, thresholds: Vector | None, direction: str | None
) -> tuple[Indices | slice, str]:
    """Return the order of the points by descending alarm rate, and the curve's direction.

    A point that repeats another's rates, without a distinct finite threshold, is dropped. If
    `direction` is None, it is inferred from `thresholds`.
    """
    order: Indices | slice = slice(None)
    rate_sums = fpr + tpr
    if not (rate_sums[:-1] > rate_sums[1:]).all():
        order = np.argsort(-rate_sums, kind="stable")
    x, y = fpr[order], tpr[order]
    if (violations := (x[:-1] < x[1:]) | (y[:-1] < y[1:])).any():
        index = violations.argmax()
        left, right = sorted((float(x[i]), float(y[i])) for i in (index, index + 1))
        raise InputError(
            f"the ROC curve falls: tpr is {left[1]:g} at fpr {left[0]:g}, but {right[1]:g} at fpr "
            f"{right[0]:g}"
        )
    if thresholds is None:
        thresholds = np.full(len(fpr), np.inf)
    (first, last), (max_sum, min_sum) = thresholds[order][[0, -1]], rate_sums[order][[0, -1]]
    if first != last and max_sum > min_sum:
        inferred = "higher" if first < last else "lower"
        if direction not in (None, inferred):
            raise InputError(f"direction is {direction!r}, but the thresholds imply {inferred!r}")
        direction = inferred
    signed_thresholds = -thresholds if direction == "lower" else thresholds
    if not isinstance(order, slice):
        order = _drop_duplicate_points(order, rate_sums, signed_thresholds)
    signed_thresholds = signed_thresholds[order]
    if (violations := signed_thresholds[:-1] > signed_thresholds[1:]).any():
        before, after = thresholds[order][violations.argmax() :][:2]
        raise InputError(
            f"thresholds must be monotonic along the curve, but {before:g} comes before {after:g}"
        )
    return order, direction or "higher"


def _drop_duplicate_points(order: Indices, rate_sums: Vector, thresholds: Vector) -> Indices:
    """Return `order` with equal rates sorted by threshold, and without duplicate points."""
    sorted_sums, sorted_thresholds = rate_sums[order], thresholds[order]
    groups = np.cumsum(np.append(True, sorted_sums[:-1] != sorted_sums[1:]))
    order = order[np.lexsort((sorted_thresholds, np.isinf(sorted_thresholds), groups))]
    previous, current = thresholds[order[:-1]], thresholds[order[1:]]
    is_duplicate = (groups[1:] == groups[:-1]) & (np.isinf(current) | (current == previous))
    return order[np.append(True, ~is_duplicate)]


def format_threshold_labels(
    thresholds: Vector | None,
    point_count: int,
    direction: str,
    player: int,
    actions: Indices,
    *,
    short: bool = False,
) -> list[str]:
    """Return a label for each of the ascending `actions` of the defender (0) or the attacker (1).

    The action `point_count` is "no attack". Labels keep every digit of a threshold unless `short`.
    """
    points = actions[actions < point_count]
    if thresholds is None:
        labels = [f"{('point', 'evade point')[player]} {index}" for index in points.tolist()]
    else:
        prefixes = f"score {ALARM_OPERATORS[direction]}", _EVASION_PHRASES[direction]
        prefix, values = (_SHORT_PREFIXES if short else prefixes)[player], thresholds[points]
        numbers = map("{:.6g}".format if short else repr, values.tolist())
        labels = [f"{prefix} {number.removesuffix('.0')}" for number in numbers]
        for index in np.flatnonzero(np.isinf(values)):
            never_alarms = bool(DIRECTION_SIGNS[direction] * values[index] > 0)
            labels[index] = _INFINITE_LABELS[player][never_alarms]
    return labels + [NO_ATTACK] * (len(actions) - len(points))


def format_joint_label(
    thresholds: Sequence[float],
    names: Sequence[str],
    directions: Sequence[str],
    player: int,
    short: bool,
) -> str:
    """Return the label of one action that has a threshold for each of the detectors `names`.

    A detector that never alarms is omitted, or shown as a dash if `short`.
    """
    disabled = [DIRECTION_SIGNS[d] * value == np.inf for value, d in zip(thresholds, directions)]
    if all(disabled):
        return _INFINITE_LABELS[player][1]
    if short:
        numbers = ("-" if is_off else f"{value:.4g}" for value, is_off in zip(thresholds, disabled))
        return f"{_SHORT_PREFIXES[player]} {' '.join(numbers)}"
    relations = (ALARM_OPERATORS, _EVASION_PHRASES)[player]
    return (" or ", " and ")[player].join(
        f"{name} {relations[direction]} {repr(value).removesuffix('.0')}"
        for name, direction, value, is_off in zip(names, directions, thresholds, disabled)
        if not is_off
    )
