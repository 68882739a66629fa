"""A stored threshold policy on another ROC curve, and the resampling of that curve."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gambit_bridge.core.attacker_types import map_type_vectors, scale_attacker_parameter
from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.rational import Vector, compute_decrements, compute_suffix_sums
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import apply_overrides
from gambit_bridge.games.roc.base import DEFAULT_SCHEDULE, ThresholdGame
from gambit_bridge.games.roc.cost_model import ROCCostModel
from gambit_bridge.games.roc.curve import format_threshold_labels
from gambit_bridge.games.roc.drift_tests import run_roc_drift_tests
from gambit_bridge.games.roc.events import ClassSizes
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.point_selection import select_candidate_points
from gambit_bridge.games.roc.policy_backend import CURVE_KEYS, create_roc_backend
from gambit_bridge.games.roc.threshold_placement import find_threshold_indices
from gambit_bridge.policy.policy import Policy
from gambit_bridge.policy.schema import PER_POINT, RULE_OF_DIRECTION, Action
from gambit_bridge.robust.attacker_types import reduce_to_single_attacker
from gambit_bridge.robust.policy_decoding import (
    DecodedPolicy,
    Perturbation,
    decode_policy,
    get_policy_margin,
)
from gambit_bridge.robust.problem import FitOptions
from gambit_bridge.robust.selection import MAX_THRESHOLDS, select_strategy
from gambit_bridge.robust.statistics import Resampler

_RATE_METRICS = ("false_positive_rate", "worst_false_positive_rate", "true_positive_rate")
_RATE_TOLERANCE = 1e-12
_REFIT_POINTS = 150  # the approximate number of points of the curve in a refit
_POISSON_PMF = np.array([1 / math.e / math.factorial(k) for k in range(12)])  # mean 1, truncated


@decode_policy.register
def decode_roc_policy(game: ROCGame, policy: Policy, deadline: Deadline) -> DecodedPolicy[ROCGame]:
    """Return `policy` in the subgame on its own thresholds, with the rates and costs of `game`.

    No other attack matters: each evades the same thresholds as one in the subgame that has a higher
    reward and a higher damage.
    """
    _validate_compatibility(game, policy)
    sign, action_count = game.direction_sign, len(policy.actions)
    played = [*policy.actions, policy.baseline, policy.fitted["best_fixed"]]
    actions = [*played, *policy.fitted["ends"]]  # the ends preserve the attacker's payoff range
    stored_thresholds = np.array([action["threshold"] for action in actions], object).astype(float)
    _, first_indices, rows = np.unique(
        sign * stored_thresholds, return_index=True, return_inverse=True
    )
    thresholds = stored_thresholds[first_indices]
    find_threshold_indices(game, stored_thresholds[: len(played)])  # raises if one has no point
    subgame = _create_policy_subgame(game, policy, thresholds, [actions[k] for k in first_indices])
    model = ROCCostModel(subgame, get_policy_margin(policy), get_attempt_count(policy, game))
    strategy = Mix.from_dense(
        np.bincount(rows[:action_count], policy.probabilities, len(thresholds))
    )
    baseline, best_fixed = (Mix.pure(row, False) for row in rows[action_count : len(played)])
    _, metrics = model.compute_outcome(strategy)
    fpr, worst_fpr, tpr = rates = [metrics[name] or 0.0 for name in _RATE_METRICS]
    is_in_sample = _is_fitting_data(game, policy, rates)

    def name_attack(_: ROCGame, attack: int) -> str:
        attacks = np.array([attack])
        return format_threshold_labels(thresholds, len(thresholds), game.direction, 1, attacks)[0]

    def create_resampler() -> Resampler | None:
        if not game.has_every_score:
            return None
        if not is_in_sample:
            return _create_held_out_resampler(model, strategy, baseline)
        if policy.fitted.get("concept") != "stackelberg":
            return None
        return _create_out_of_bag_resampler(*_restore_fit_inputs(game, policy, deadline))

    parameters = subgame.parameters() | {"direction": game.direction, "intensity": "as fitted"}
    del parameters["max_fpr"]
    return DecodedPolicy(
        model,
        strategy,
        baseline,
        best_fixed,
        parameters,
        name_attack,
        run_roc_drift_tests(policy, game, (fpr, worst_fpr, tpr), game.policy.budget),
        is_in_sample,
        build_attacker_perturbations(subgame),
        create_resampler,
    )


def _validate_compatibility(game: ROCGame, policy: Policy) -> None:
    if game.thresholds is None:
        raise InputError("this curve has no thresholds, so a policy cannot be applied to it")
    if "detectors" in policy.fitted:
        raise InputError(
            "the policy is for kinds of attack or several detectors, but this game has "
            "neither; give data.attack and data.score as at fitting"
        )
    if policy.rule != RULE_OF_DIRECTION[game.direction]:
        raise InputError(
            f"the policy alarms when {policy.rule}, but here {game.direction} scores are suspicious"
        )


def _create_policy_subgame(
    game: ROCGame, policy: Policy, thresholds: Vector, actions: Sequence[Action]
) -> ROCGame:
    """Return `game` in floats on `thresholds`, with the intensities of their stored `actions`."""
    indices = find_threshold_indices(game, thresholds, must_match=False)

    def get_stored_values(name: str) -> Vector:
        return np.array([action.get(name) for action in actions], dtype=float)

    schedules = {}
    for key in ("defender.miss_cost", "attacker.reward"):
        schedule = game.parameters()[key]
        if isinstance(schedule, np.ndarray):
            schedules[key] = schedule[indices]
        elif schedule == DEFAULT_SCHEDULE and policy.fitted["parameters"].get(key) == PER_POINT:
            schedules[key] = get_stored_values(key.partition(".")[2])
    types = map_type_vectors(game.attackers, lambda values, _: values[indices])
    sections = {"defender": game.defender, "attacker": game.attacker, "attackers": types}
    return replace(
        game,
        fpr=game.fpr[indices],
        tpr=game.tpr[indices],
        missed=None if game.missed is None else game.missed[indices],
        thresholds=np.arange(len(indices)),  # distinct, so that points with equal rates all stay
        direction="higher",
        intensity=get_stored_values("intensity"),
        max_fpr=1,
        exact=False,
        **apply_overrides(sections, schedules),
    )


def _is_fitting_data(game: ROCGame, policy: Policy, rates: Sequence[float]) -> bool:
    """Return whether `policy` was fitted to the curve of `game`, on which it has `rates`."""
    if not policy.migrated.reading["discretised"]:
        return policy.fitted.get("curve") == game.compute_fingerprint(CURVE_KEYS)
    # The stored fingerprint covers only a subset of the points.
    fitted_rates = map(policy.migrated.metrics.get, _RATE_METRICS)
    return all(
        expected is not None and abs(expected - rate) < _RATE_TOLERANCE
        for expected, rate in zip(fitted_rates, rates)
    )


def get_attempt_count(policy: Policy, game: ThresholdGame) -> int:
    """Return the ``policy.tries`` of `game`, but no fewer than `policy` was fitted for."""
    return max(game.policy.tries, policy.migrated.uncertainty["tries"])


def build_attacker_perturbations(game: ThresholdGame) -> list[Perturbation]:
    """Return the scenarios in which the attacker's reward or penalty is halved or doubled."""
    return [
        Perturbation(key, factor, scale_attacker_parameter(game, key, factor))
        for key in ("attacker.reward", "attacker.penalty")
        for factor in (0.5, 2.0)
    ]


def _restore_fit_inputs(
    game: ROCGame, policy: Policy, deadline: Deadline
) -> tuple[ROCGame, FitOptions]:
    """Return `game` with the settings that `policy` was fitted with, and its fit options."""
    fitted, parameters = policy.fitted, policy.fitted["parameters"]
    max_support = fitted.get("max_thresholds", MAX_THRESHOLDS)
    if policy.migrated.reading["discretised"]:
        max_support = len(policy.actions)
    settings = {
        key: parameters[key]
        for key in ("intensity", "max_fpr")
        if parameters.get(key, PER_POINT) != PER_POINT
    }
    settings["policy"] = {**policy.migrated.uncertainty, "ranges": policy.migrated.explicit_ranges}
    del settings["policy"]["given_ranges"]
    return game.replace(settings), FitOptions(get_policy_margin(policy), max_support, deadline)


def _create_held_out_resampler(model: ROCCostModel, strategy: Mix, baseline: Mix) -> Resampler:
    """Return the resampler that keeps both strategies, and redraws the scores of ``model.game``."""
    game = model.game
    assert game.sizes
    histograms = _compute_histograms(game, [size.total for size in game.sizes])
    frequencies = [histogram / histogram.sum() for histogram in histograms]
    sample_counts = _get_resample_sizes(game.sizes)

    def resample(rng: np.random.Generator) -> list[float]:
        counts = list(map(rng.multinomial, sample_counts, frequencies))
        resampled = ROCCostModel(_replace_rates(game, counts), 0, model.attempt_count)
        return [resampled.compute_cost(strategy), resampled.compute_cost(baseline)]

    return Resampler("held-out", resample)


def _create_out_of_bag_resampler(game: ROCGame, options: FitOptions) -> Resampler:
    """Return the resampler that refits on a Poisson resample, and evaluates on the rest."""
    assert game.sizes
    full_backend = create_roc_backend(reduce_to_single_attacker(game), options)
    full_game, baseline = full_backend.game, full_backend.problem.baseline.actions[0]
    indices = select_candidate_points(full_game, np.arange(full_game.shape[0]), _REFIT_POINTS)
    indices = np.union1d(indices, [baseline, full_game.shape[0] - 1])
    subgame = full_game.create_subgame(indices, use_rationals=False)
    if game.policy.baseline is not None:  # a resample's thresholds are the indices of its points
        subgame = subgame.replace({"policy.baseline": np.searchsorted(indices, baseline)})
    histograms = _compute_histograms(subgame, _get_resample_sizes(game.sizes))

    def resample(rng: np.random.Generator) -> list[float] | None:
        # For each class and bin, the number of samples that are drawn 0, 1, 2, ... times.
        draws = [rng.multinomial(h, _POISSON_PMF / _POISSON_PMF.sum()) for h in histograms]
        in_bag = [counts @ np.arange(len(_POISSON_PMF)) for counts in draws]
        out_of_bag = [counts[:, 0] for counts in draws]
        if not all(counts.any() for counts in in_bag + out_of_bag):
            return None
        training_game = _replace_rates(subgame, in_bag).replace({"max_fpr": game.max_fpr})
        backend = create_roc_backend(training_game, options)
        strategies = select_strategy(backend).strategy, backend.problem.baseline
        model = ROCCostModel(_replace_rates(subgame, out_of_bag), 0, game.policy.tries)
        return list(map(model.compute_cost, strategies))

    return Resampler("out-of-bag", resample)


def _get_resample_sizes(sizes: ClassSizes) -> list[int]:
    """Return the number of unweighted samples in a resample of each class."""
    return [max(round(size.effective), 1) for size in sizes]


def _compute_histograms(game: ROCGame, totals: Sequence[float]) -> list[Vector]:
    """Return the `totals` of both classes, split into bins whose edges are the thresholds.

    An integer total is split into integers.
    """
    histograms = []
    for rates, total in zip((game.fpr, game.tpr), totals):
        alarm_counts = np.append(1, rates) * total
        if isinstance(total, int):
            alarm_counts = np.rint(alarm_counts).astype(int)
        histograms.append(compute_decrements(alarm_counts))
    return histograms


def _replace_rates(game: ROCGame, histograms: Sequence[Vector]) -> ROCGame:
    """Return `game` with the same attacks and costs, and the rates of `histograms`."""
    fpr, tpr = (compute_suffix_sums(counts)[1:] / counts.sum() for counts in histograms)
    missed = None
    if game.missed is not None:  # an attack has the mean amount of its bin
        before, after = (-np.diff(rates, prepend=1) for rates in (game.tpr, tpr))
        ratios = np.divide(after, before, out=np.zeros(len(tpr)), where=before > 0)
        missed = np.cumsum(np.diff(game.missed, prepend=0) * ratios)
    return replace(
        game,
        fpr=fpr,
        tpr=tpr,
        missed=missed,
        thresholds=np.arange(len(fpr)),
        direction="higher",
        intensity=game.points.intensity,
    )
