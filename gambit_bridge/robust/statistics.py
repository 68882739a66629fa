"""Savings, confidence bounds, significance tests and the bootstrap, for every kind of policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
lazy from scipy.special import betaincinv

from gambit_bridge.core.deadline import Deadline, report_steps
from gambit_bridge.core.rational import Array, Vector

DRIFT_ALPHA = 0.01  # significance level of each one-sided bound in a drift test
NOMINAL_Z_SCORE = 1.645  # one-sided 95%, required of the saving at nominal values
VERTEX_Z_SCORE = 1.0  # one-sided 84%, required at each vertex of the uncertainty set
_MIN_BASELINE_RATIO = 1e-9  # of the policy's cost, so that a loss against a zero cost is finite


def compute_savings(costs: Array, baseline_costs: Array) -> Array:
    """Return the fraction of each of `baseline_costs` that the matching cost saves."""
    scale = np.maximum(baseline_costs, _MIN_BASELINE_RATIO * costs)
    divisor: Array = np.where(scale > 0, scale, 1)
    return (baseline_costs - costs) / divisor


@cache
def compute_z_score(alpha: float) -> float:
    """Return the one-sided normal quantile for the significance level `alpha`."""
    return NormalDist().inv_cdf(1 - alpha)


def compute_standard_error(rates: Array, sample_size: float | Array) -> Array:
    """Return the Agresti–Coull (1998) standard errors of `rates`, positive even at 0 and 1."""
    adjusted_rates: Array = (rates * sample_size + 2) / (sample_size + 4)
    variances: Array = adjusted_rates * (1 - adjusted_rates) / (sample_size + 4)
    return np.sqrt(variances)


def compute_wilson_upper_bound(rates: Array, sample_sizes: Array) -> Array:
    """Return the one-sided 95% Wilson upper bounds of `rates`."""
    spread: Array = NOMINAL_Z_SCORE**2 / sample_sizes
    rates = rates.clip(0, 1)
    variances: Array = spread * rates * (1 - rates) + spread**2 / 4
    bounds: Array = (rates + spread / 2 + np.sqrt(variances)) / (1 + spread)
    return bounds.clip(rates, 1)


def compute_clopper_pearson_lower_bound(rate: float, sample_size: float) -> float:
    """Return the one-sided lower bound of `rate` at the level `DRIFT_ALPHA`."""
    count = min(rate, 1) * sample_size
    return float(betaincinv(count, sample_size - count + 1, DRIFT_ALPHA)) if count > 0 else 0.0


def is_rate_at_least(rate: float, size: float, reference: float, reference_size: float) -> bool:
    """Return whether `rate` is at least `reference`, within the sampling error of both."""
    upper_bound = 1 - compute_clopper_pearson_lower_bound(1 - rate, size)
    return upper_bound >= compute_clopper_pearson_lower_bound(reference, reference_size)


def compute_auc_error(auc: float, benign_count: float, attack_count: float) -> float:
    """Return the standard error of `auc` (Hanley and McNeil, 1982)."""
    attack_term = (attack_count - 1) * (auc / (2 - auc) - auc**2)
    benign_term = (benign_count - 1) * (2 * auc**2 / (1 + auc) - auc**2)
    variance = max(auc * (1 - auc) + attack_term + benign_term, 0) / (benign_count * attack_count)
    return variance**0.5


def compute_error_bound(
    differences: Sequence[Vector],
    fractions: Sequence[Vector],
    sample_sizes: Sequence[float],
    z_score: float,
) -> float:
    """Return how much of a paired cost difference sampling error may explain.

    Each sequence has an entry for the benign class, and then one for the attacks. A fit favours
    the gaps between benign samples, so the bound adds the excess of a Poisson upper bound over the
    normal one, for samples that those gaps may hold.

    Parameters
    ----------
    differences
        The policy's cost minus the baseline's, for one event of each group.
    fractions
        The fraction of the class that is in each group.
    sample_sizes
        The effective number of samples of the class.
    z_score
        The number of standard errors.
    """
    variance = 0.0
    for costs, weights, size in zip(differences, fractions, sample_sizes):
        deviations: Vector = costs - weights @ costs
        variance += weights @ deviations**2 / size
    poisson_term = (2 + z_score**2) / 3 * differences[0].max() / sample_sizes[0]
    return z_score * variance**0.5 + poisson_term


@dataclass(frozen=True)
class Intervals:
    """The 2.5th, 50th and 97.5th percentiles over the resamples."""

    method: str  # "held-out", "out-of-bag" or "redrawn"
    resamples: int
    seed: int
    cost: tuple[float, ...]
    saving: tuple[float, ...] | None  # a fraction of the baseline's cost; None if a check fails


@dataclass(frozen=True)
class Resampler:
    """`resample` returns the policy's and the baseline's cost, or None for an unusable resample."""

    method: str
    resample: Callable[[np.random.Generator], Sequence[float] | None]


def run_bootstrap(
    resampler: Resampler, resample_count: int, seed: int, deadline: Deadline
) -> Intervals | None:
    """Return the intervals of the cost and the saving, or None if no resample was usable."""
    rng, cost_pairs = np.random.default_rng(seed), []
    for index in range(resample_count):
        deadline.check()
        report_steps("Resampling", index + 1, resample_count)
        if (pair := resampler.resample(rng)) is not None:
            cost_pairs.append(pair)
    if not cost_pairs:
        return None
    costs, baseline_costs = np.array(cost_pairs).T
    cost_interval, saving_interval = (
        tuple(np.percentile(values, [2.5, 50, 97.5]).tolist())
        for values in (costs, compute_savings(costs, baseline_costs))
    )
    return Intervals(resampler.method, len(cost_pairs), seed, cost_interval, saving_interval)
