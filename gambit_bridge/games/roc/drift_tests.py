"""Drift tests: whether new data agree with a threshold policy's fit, within sampling error."""

from dataclasses import replace

import numpy as np

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.rational import (
    Indices,
    Number,
    Vector,
    compute_suffix_sums,
    parse_number,
    to_floats,
)
from gambit_bridge.core.strategy import Mix
from gambit_bridge.games.roc.curve import compute_auc
from gambit_bridge.games.roc.events import Samples
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.threshold_placement import compute_stored_thresholds
from gambit_bridge.policy.policy import Policy
from gambit_bridge.policy.schema import SampleRecord
from gambit_bridge.robust.policy_decoding import Promise
from gambit_bridge.robust.statistics import (
    DRIFT_ALPHA,
    compute_auc_error,
    compute_clopper_pearson_lower_bound,
    compute_z_score,
    is_rate_at_least,
)

_KOLMOGOROV_CRITICAL_VALUE = 1.628  # of the two-sample test, at DRIFT_ALPHA
_DEFAULT_SAMPLE_SIZES = (10_000, 10_000)  # assumed for rates that come without counts
_MAX_QUANTILE_CANDIDATES = 10_000
_QUANTILE_RATES = np.array([0.001, 0.01, *np.linspace(0.05, 0.95, 19), 0.99])


def run_roc_drift_tests(
    policy: Policy, game: ROCGame, rates: tuple[float, float, float], budget: Number | None
) -> list[Promise]:
    """Return the drift tests of `policy` on the labelled data of `game`.

    `rates` are its mean and worst false-positive rates there, and its true-positive rate. If
    `budget` is None, the one that it was fitted with applies.
    """
    (fpr, worst_fpr, tpr), fitted_metrics = rates, policy.migrated.metrics
    benign_count, attack_count = (
        [size.effective for size in game.sizes] if game.sizes else _DEFAULT_SAMPLE_SIZES
    )
    fitted_benign_count, fitted_attack_count = policy.migrated.sample_sizes or _DEFAULT_SAMPLE_SIZES
    tests = []
    if (expected := fitted_metrics.get("false_positive_rate")) is not None:
        passes = is_rate_at_least(expected, fitted_benign_count, fpr, benign_count)
        tests.append(Promise("false_positive_rate", expected, fpr, passes))
    if budget is None:
        budget = policy.migrated.uncertainty["budget"]
    if budget is not None:
        passes = compute_clopper_pearson_lower_bound(fpr, benign_count) <= budget
        tests.append(Promise("budget", float(budget), fpr, passes))
    max_fpr = float(parse_number(policy.fitted["parameters"].get("max_fpr", 1), "max_fpr"))
    if max_fpr < 1:
        passes = compute_clopper_pearson_lower_bound(worst_fpr, benign_count) <= max_fpr
        tests.append(Promise("max_fpr", max_fpr, worst_fpr, passes))
    if (expected := fitted_metrics.get("true_positive_rate")) is not None:
        passes = is_rate_at_least(tpr, attack_count, expected, fitted_attack_count)
        tests.append(Promise("catch_rate", expected, tpr, passes))
    auc = compute_auc(game.fpr, game.tpr)
    z_score = round(compute_z_score(DRIFT_ALPHA), 3)
    error_bound = z_score * compute_auc_error(auc, benign_count, attack_count)
    return [*tests, Promise("better_than_chance", 0.5, auc, bool(auc - error_bound > 0.5))]


def summarize_score_distribution(game: ROCGame, strategy: Mix) -> SampleRecord | None:
    """Return the score quantiles of all events, and the alarm rate of `strategy`.

    The classes are weighted by the prevalence of `game`. Without class sizes the result is None.
    """
    if not game.sizes:
        return None
    prevalence, point_count = float(game.effective_prevalence or 0), len(game.fpr)

    def compute_alarm_rates(indices: Indices) -> Vector:
        fpr, tpr = to_floats(game.fpr[indices]), to_floats(game.tpr[indices])
        return (1 - prevalence) * fpr + prevalence * tpr

    candidates = np.arange(0, point_count, 1 + point_count // _MAX_QUANTILE_CANDIDATES)
    positions = np.searchsorted(-compute_alarm_rates(candidates), -_QUANTILE_RATES)
    indices = np.unique(candidates[positions.clip(max=len(candidates) - 1)])
    thresholds = compute_stored_thresholds(game, indices)
    quantiles = zip(thresholds.tolist(), compute_alarm_rates(indices).clip(0, 1).tolist())
    alarm_rate = strategy.to_floats().probabilities @ compute_alarm_rates(strategy.actions)
    return SampleRecord(
        benign=game.sizes.benign.effective,
        attacks=game.sizes.attacks.effective,
        alarm_rate=min(float(alarm_rate), 1),
        quantiles=[(threshold, rate) for threshold, rate in quantiles if np.isfinite(threshold)],
    )


def run_unlabelled_tests(policy: Policy, samples: Samples) -> list[Promise]:
    """Return, for each detector of `policy`, the drift tests on the unlabelled `samples`."""
    if "sample" not in policy.fitted:
        raise InputError(
            "these scores have no labels, and the policy does not record the scores that it was "
            "fitted to; name the labels in data.label, or fit it again from scores or counts"
        )
    if not len(samples.scores) or not samples.sample_count:
        raise InputError("there are no scores")
    if not policy.detectors:
        reference = policy.fitted["sample"]
        return _run_distribution_tests(policy, reference, policy.choices, policy.signs[0], samples)
    return [
        replace(test, name=f"{test.name}: {detector['name']}")
        for index, detector in enumerate(policy.fitted["detectors"])
        for test in _run_distribution_tests(
            policy,
            detector["sample"],
            policy.choices[:, index],
            policy.signs[index],
            replace(samples, scores=samples.scores[:, index]),
        )
    ]


def _run_distribution_tests(
    policy: Policy, reference: SampleRecord, thresholds: Vector, sign: int, samples: Samples
) -> list[Promise]:
    """Return the tests of one detector's alarm rate and score distribution against `reference`.

    `thresholds` has the detector's threshold in each action of `policy`, and `sign` its direction.
    """
    prevalence = float(parse_number(policy.fitted["parameters"].get("prevalence"), "prevalence"))
    reference_size = 1 / (
        (1 - prevalence) ** 2 / reference["benign"] + prevalence**2 / reference["attacks"]
    )
    size = samples.compute_size().effective

    def compute_alarm_rates(cutoffs: Vector) -> Vector:
        order = np.argsort(sign * cutoffs)
        bins = np.searchsorted(sign * cutoffs[order], sign * samples.scores, side="right")
        counts = compute_suffix_sums(np.bincount(bins, samples.total_weights, len(cutoffs) + 1))
        return (counts[1:] / counts[0])[order.argsort()]

    rate = float(policy.probabilities @ compute_alarm_rates(thresholds))
    expected_rate = reference["alarm_rate"]
    passes = is_rate_at_least(rate, size, expected_rate, reference_size)
    passes &= is_rate_at_least(expected_rate, reference_size, rate, size)
    quantiles, expected_rates = np.array(reference["quantiles"]).reshape(-1, 2).T
    distance = float(abs(compute_alarm_rates(quantiles) - expected_rates).max(initial=0))
    max_distance = float(_KOLMOGOROV_CRITICAL_VALUE * np.sqrt(1 / size + 1 / reference_size))
    return [
        Promise("alarm_rate", expected_rate, rate, passes),
        Promise("score_spread", max_distance, distance, distance <= max_distance),
    ]
