"""Decoding a stored policy on other measured attacks, or on other scores of its detectors."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import InputError, format_values
from gambit_bridge.core.strategy import Mix
from gambit_bridge.games.measured.cost_model import MeasuredCostModel
from gambit_bridge.games.measured.game import (
    DEFAULT_KIND_AMOUNT,
    PER_KIND_KEYS,
    MeasuredGame,
    filter_kind_table,
)
from gambit_bridge.games.measured.lattice import Detectors, SampleGroups, build_spanning_levels
from gambit_bridge.games.roc.curve import compute_auc
from gambit_bridge.games.roc.drift_tests import run_roc_drift_tests
from gambit_bridge.games.roc.events import normalize_kind_name
from gambit_bridge.games.roc.policy_decoding import build_attacker_perturbations, get_attempt_count
from gambit_bridge.policy.policy import Policy
from gambit_bridge.policy.schema import Settings
from gambit_bridge.robust.policy_decoding import (
    DecodedPolicy,
    Promise,
    decode_policy,
    get_policy_margin,
)
from gambit_bridge.robust.statistics import Resampler, is_rate_at_least


@decode_policy.register
def decode_measured_policy(
    game: MeasuredGame, policy: Policy, deadline: Deadline
) -> DecodedPolicy[MeasuredGame]:
    """Return `policy` in `game`, counted on the lattice of the policy's own thresholds."""
    detectors, order = game.detectors, _match_detectors(policy, game.detectors)
    actions = [*policy.actions, policy.baseline, policy.fitted["best_fixed"]]
    stored = np.array([np.atleast_1d(action["threshold"]) for action in actions], dtype=float)
    thresholds = stored[:, order] * detectors.signs
    lattice = detectors.build_lattice(build_spanning_levels(thresholds))
    if "intensities" in policy.fitted:  # an attack's reward and damage stay as they were fitted
        intensities = np.array(policy.fitted["intensities"])
        if len(intensities) != lattice.size:
            raise InputError("the policy's intensities do not match its thresholds")
        intensities = intensities.reshape([lattice.shape[k] for k in np.argsort(order)])
        lattice = replace(lattice, fixed_intensity=intensities.transpose(order).ravel())
    game = game.with_lattice(lattice).replace({"max_fpr": 1, **_get_fitted_amounts(policy, game)})
    *points, baseline_point, best_fixed_point = lattice.find_points(thresholds).tolist()
    strategy = Mix.from_dense(np.bincount(points, policy.probabilities, lattice.size))
    baseline = Mix.pure(baseline_point, False)
    model = MeasuredCostModel(game, get_policy_margin(policy), get_attempt_count(policy, game))
    is_in_sample = policy.fitted.get("curve") == detectors.digest
    resampler = Resampler("held-out", partial(_resample_costs, model, (strategy, baseline)))
    return DecodedPolicy(
        model,
        strategy,
        baseline,
        Mix.pure(best_fixed_point, False),
        {key: value for key, value in game.parameters().items() if key != "max_fpr"},
        drift_tests=_test_alarm_rates(policy, game, strategy) + _test_kinds(policy, game, strategy),
        is_in_sample=is_in_sample,
        perturbations=build_attacker_perturbations(game),
        # In-sample intervals need a refit per resample, which would take minutes.
        create_resampler=lambda: None if is_in_sample else resampler,
    )


def _match_detectors(policy: Policy, detectors: Detectors) -> list[int]:
    """Return the index in `policy` of each of `detectors`, which must have the same direction."""
    names = policy.detectors or ("score",)
    if set(names) == set(detectors.names):
        order = [names.index(name) for name in detectors.names]
    elif len(names) == len(detectors.names) and "0" in (names[0], detectors.names[0]):
        order = list(range(len(names)))  # an array's columns have no names
    else:
        raise InputError(
            f"the policy's detectors are {format_values(names)}, but here they are "
            f"{format_values(detectors.names)}"
        )
    for index, name, sign, curve in zip(order, detectors.names, detectors.signs, detectors.curves):
        if policy.signs[index] != sign:
            raise InputError(
                f"{curve.direction} values of {name} are suspicious here, but not to the policy"
            )
    return order


def _get_fitted_amounts(policy: Policy, game: MeasuredGame) -> Settings:
    """Return the per-kind tables of `policy`, for the keys that `game` leaves at the default."""
    if not game.kinds or "kinds" not in policy.fitted:
        return {}
    parameters, fitted = game.parameters(), policy.fitted["parameters"]
    return {
        key: filter_kind_table(fitted[key], game.kinds)
        for key in PER_KIND_KEYS
        if isinstance(fitted.get(key), Mapping) and parameters[key] == DEFAULT_KIND_AMOUNT
    }


def _test_alarm_rates(policy: Policy, game: MeasuredGame, strategy: Mix) -> list[Promise]:
    """Run the one-detector drift tests, on the joint rates and the curve with the highest AUC."""
    fpr, tpr = game.lattice.fpr, game.lattice.tpr
    max_fpr = fpr[strategy.actions].max()
    rates = strategy.compute_expectation(fpr), max_fpr, strategy.compute_expectation(tpr)
    best_curve = max(game.detectors.curves, key=lambda curve: compute_auc(curve.fpr, curve.tpr))
    return run_roc_drift_tests(policy, best_curve, rates, game.policy.budget)


def _test_kinds(policy: Policy, game: MeasuredGame, strategy: Mix) -> list[Promise]:
    """Test the least detected known kind, and each new kind, against the lowest fitted rate."""
    if not (game.kinds and (records := policy.fitted.get("kinds"))):
        return []
    weakest = min(records, key=lambda record: record["caught"])
    known_names = {normalize_kind_name(record["name"]) for record in records}
    detection_rates = (1 - game.compute_evasion(strategy)).clip(0, 1)
    known_tests: list[Promise] = []
    new_tests: list[Promise] = []
    for name, rate, size in zip(game.kinds, detection_rates, game.kind_sizes):
        is_known = normalize_kind_name(name) in known_names
        tests, prefix = (known_tests, "weakest_kind") if is_known else (new_tests, "new_kind")
        holds = is_rate_at_least(rate, size, weakest["caught"], weakest["samples"])
        tests.append(Promise(f"{prefix}: {name}", weakest["caught"], float(rate), holds))
    return sorted(known_tests, key=lambda test: (test.holds, test.observed))[:1] + new_tests


def _resample_costs(
    model: MeasuredCostModel, strategies: Iterable[Mix], rng: np.random.Generator
) -> list[float]:
    """Return the cost of each of `strategies` on one bootstrap resample of both classes."""
    game, lattice = model.game, model.game.lattice
    attack_sizes = game.kind_sizes if game.kinds else [game.sizes.attacks.effective]
    benign = _resample_groups(lattice.benign, [game.sizes.benign.effective], rng)
    attacks = _resample_groups(lattice.attacks, attack_sizes, rng)
    lattice = replace(lattice, benign=benign, attacks=attacks, fixed_intensity=game.intensity)
    model = replace(model, game=game.with_lattice(lattice))
    return [-model.compute_response(strategy, is_robust=False)[0] for strategy in strategies]


def _resample_groups(
    groups: SampleGroups, kind_sizes: Iterable[float], rng: np.random.Generator
) -> SampleGroups:
    """Draw each kind's effective number of samples from `groups`, keeping its total weight."""
    weights = np.zeros(len(groups.weights))
    for kind_index, size in enumerate(kind_sizes):
        mask, count = groups.kinds == kind_index, max(round(size), 1)
        total = groups.weights[mask].sum()
        weights[mask] = rng.multinomial(count, groups.weights[mask] / total) * total / count
    return replace(groups, weights=weights)
