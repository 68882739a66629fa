"""The `PolicyBackend` of measured games: the lattice to search, and a policy's stored form."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gambit_bridge.core.deadline import Deadline, compute_optional, report_steps
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.policy_settings import Ranges
from gambit_bridge.core.rational import ONE, ZERO, Indices, Mask, Matrix, Number, Vector, to_floats
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import is_sequence
from gambit_bridge.equilibrium.verification import compute_expected_pure_utilities
from gambit_bridge.games.measured.cost_model import (
    SAMPLING_ERROR_KEY,
    EvasionBounds,
    EvasionMatrices,
    MeasuredCostModel,
    compute_confident_pure_costs,
    compute_worst_cost,
    compute_worst_damage,
)
from gambit_bridge.games.measured.game import MeasuredGame
from gambit_bridge.games.measured.lattice import (
    AxisIndices,
    Lattice,
    build_spanning_levels,
    expand_per_detector,
)
from gambit_bridge.games.measured.multistart_search import MultistartSearch, list_search_vertices
from gambit_bridge.games.measured.stackelberg import solve_measured_stackelberg
from gambit_bridge.games.roc.base import LinearSchedule
from gambit_bridge.games.roc.cost_model import (
    STRESS_ATTEMPT_FACTORS,
    build_threshold_ranges,
    get_threshold_nominal_parameters,
)
from gambit_bridge.games.roc.curve import parse_threshold
from gambit_bridge.games.roc.drift_tests import summarize_score_distribution
from gambit_bridge.games.roc.point_selection import subsample_evenly
from gambit_bridge.games.roc.threshold_placement import compute_stored_thresholds
from gambit_bridge.io.serialization import build_data_notes
from gambit_bridge.policy.schema import (
    ANY_DETECTOR,
    RULE_OF_DIRECTION,
    Action,
    AttackKindRecord,
    DetectorRecord,
)
from gambit_bridge.robust.attacker_types import add_type_parameters, create_uncertainty_set
from gambit_bridge.robust.cost_model import ScenarioCosts
from gambit_bridge.robust.problem import (
    Candidate,
    FitOptions,
    PolicyBackend,
    PolicyProblem,
    SignificanceTest,
    create_policy_backend,
    solve_for_defender,
    validate_nash_strategy,
)
from gambit_bridge.robust.selection import select_candidate, select_strategy
from gambit_bridge.robust.uncertainty import clip_to_ranges
from gambit_bridge.solvers.robust_stackelberg import round_strategy, select_mixed_or_pure

_CANDIDATE_COUNT = 600  # a detector with more thresholds is subsampled for the search
_MAX_CANDIDATE_COST_RATIO = 3  # to the best pure cost, for the thresholds that are sampled densely


@dataclass(frozen=True, eq=False)
class MeasuredBackend(PolicyBackend[MeasuredCostModel, MeasuredGame]):
    """The model's game is on a lattice that is small enough to search, and has the baseline.

    Attributes
    ----------
    baseline_thresholds
        ``policy.baseline`` for each detector, if it is set.
    is_drawable, is_feasible_pure
        By row: whether it may be in a strategy's support, and whether it may be used alone.
    """

    baseline_thresholds: Vector | None
    is_drawable: Mask
    is_feasible_pure: Mask

    @cached_property
    def _search(self) -> MultistartSearch:
        return MultistartSearch(self.problem)

    def _find_curve_indices(self, rows: Indices) -> AxisIndices:
        return self.game.detectors.find_curve_indices(self.game.lattice.get_thresholds(rows))

    def list_pure_candidates(self) -> Iterable[Candidate]:
        rows, search = np.flatnonzero(self.is_feasible_pure).tolist(), self._search
        rows.sort(key=lambda row: row != search.baseline_row)  # the baseline wins ties
        return (Candidate(Mix.pure(row, False), search.pure_savings[row]) for row in rows)

    def search_mixed_candidates(self) -> Iterable[Candidate]:
        game, deadline = self.game, self.problem.options.deadline
        indices = self._find_curve_indices(game.row_points)
        is_safe = np.all(list(map(np.take, game.detectors.rounding_safe_points, indices)), axis=0)
        type_games = game.type_games if game.kinds else []
        seeds = [solve_measured_stackelberg(type_game, deadline)[0] for type_game in type_games]
        return self._search.search_candidates(np.flatnonzero(self.is_drawable & is_safe), seeds)

    def solve_nash(self) -> tuple[MeasuredBackend, Mix]:
        game, options = self.nominal_game, self.problem.options
        points = game.to_point_strategy(solve_for_defender(game, "nash", options.deadline))
        thresholds = game.lattice.get_thresholds(points.actions)
        levels = map(np.union1d, self.game.lattice.levels, thresholds.T)
        lattice = game.detectors.build_lattice(levels)
        strategy = Mix(lattice.find_points(thresholds), points.probabilities)
        strategy = round_strategy(strategy.to_floats(), False)
        meets_budget = strategy.compute_expectation(lattice.fpr) <= _get_budget(game)
        validate_nash_strategy(strategy, options, meets_budget)
        return _create_backend_on_lattice(game, lattice, options), strategy

    def compute_stress_cases(self, strategy: Mix) -> Iterator[tuple[str, ScenarioCosts]]:
        model, game, baseline = self.problem.model, self.game, self.problem.baseline
        assert model.matrices
        for count in (factor * model.attempt_count for factor in STRESS_ATTEMPT_FACTORS):
            stressed = replace(model, attempt_count=count, use_confidence_bounds=False)
            (costs,) = stressed.compute_costs(strategy, baseline, [{}])
            yield "tries", costs._replace(scenario={"policy.tries": count})
        if isinstance(schedule := game.defender.miss_cost, LinearSchedule):
            scenario = {"defender.miss_cost": schedule.high}
            yield "flat_miss_cost", model.compute_costs(strategy, baseline, [scenario])[0]
        if game.kinds:
            upper_bounds = model.matrices.upper_bounds
            matrices = EvasionBounds(model.matrices.measured, upper_bounds, upper_bounds)
            upper_costs = (
                compute_worst_cost(
                    game, mix, matrices.average_rows(mix).repeat_attempts(model.attempt_count)
                )
                for mix in (strategy, baseline)
            )
            yield SAMPLING_ERROR_KEY, ScenarioCosts({}, *upper_costs)
        evasion = EvasionBounds.from_measured(model.matrices.measured[strategy.actions])
        damages = compute_worst_damage(game, evasion.repeat_attempts(model.attempt_count))
        cost = float(strategy.probabilities @ (game.background[strategy.actions] + damages))
        yield "sees_draw", ScenarioCosts({}, cost, model.compute_cost(baseline))

    def _compute_stored_thresholds(self, rows: Indices) -> Matrix:
        """Return the thresholds to store for `rows`. The baseline keeps the user's values."""
        is_baseline = np.array_equal(rows, self.problem.baseline.actions)
        if is_baseline and self.baseline_thresholds is not None:
            return self.baseline_thresholds[None]
        curves, indices = self.game.detectors.curves, self._find_curve_indices(rows)
        return np.column_stack(list(map(compute_stored_thresholds, curves, indices)))

    def encode_actions(self, actions: Indices) -> list[Action]:
        rows = self._compute_stored_thresholds(actions).tolist()
        return [Action(threshold=row if len(row) > 1 else row[0]) for row in rows]

    def build_metadata(self, strategy: Mix) -> dict[str, Any]:
        game, detectors = self.game, list(self._build_detector_records(strategy))
        metadata = {
            "measured_utility": self.problem.model.compute_response(strategy, is_robust=False)[0],
            "curve": game.detectors.digest,
            "parameters": self.nominal_game.parameters(),
            "data": build_data_notes(game) | self.nominal_game.remarks(),
            "detectors": detectors,
            "sample": detectors[0]["sample"],
        }
        if game.kinds:
            return metadata | {"kinds": self._build_kind_records(strategy)}
        return metadata | {"intensities": self._compute_intensities(strategy).tolist()}

    def _build_detector_records(self, strategy: Mix) -> Iterator[DetectorRecord]:
        detectors, prevalence = self.game.detectors, self.game.effective_prevalence
        curve_indices = self._find_curve_indices(strategy.actions)
        for name, curve, indices in zip(detectors.names, detectors.curves, curve_indices):
            marginal = Mix(indices, strategy.probabilities)
            sample = summarize_score_distribution(
                curve.replace({"prevalence": prevalence}), marginal
            )
            assert sample
            yield DetectorRecord(
                name=name,
                direction="higher" if curve.direction == "higher" else "lower",
                sample=sample,
            )

    def _compute_intensities(self, strategy: Mix) -> Vector:
        """Return the intensities on the lattice that decoding builds from the stored thresholds."""
        game, strategies = self.game, (strategy, self.problem.baseline, self.problem.best_fixed)
        stored = np.vstack([self._compute_stored_thresholds(mix.actions) for mix in strategies])
        levels = build_spanning_levels(stored * game.detectors.signs)
        thresholds = np.column_stack([axis.ravel() for axis in np.meshgrid(*levels, indexing="ij")])
        return game.intensity[game.lattice.find_points(thresholds)].clip(0, 1)

    def _build_kind_records(self, strategy: Mix) -> list[AttackKindRecord]:
        game, model = self.game, self.problem.model
        detection_rates = (1 - game.compute_evasion(strategy)).clip(0, 1)
        records = [
            AttackKindRecord(name=name, samples=size, caught=rate)
            for name, size, rate in zip(game.kinds, game.kind_sizes, detection_rates)
        ]
        if len(records) > 1:
            refits = compute_optional(self._refit_per_kind, self.problem.options.deadline, np.inf)
            for index, refit in enumerate(refits or ()):
                records[index]["cost_if_unseen"] = model.compute_cost(refit)
                records[index]["caught_if_unseen"] = max(1 - game.compute_evasion(refit)[index], 0)
        return records

    def _refit_per_kind(self, deadline: Deadline) -> list[Mix]:
        """Return, for each attack kind, the strategy that is fitted without that kind."""
        strategies, options = [], replace(self.problem.options, deadline=deadline)
        for index in range(len(self.game.kinds)):
            report_steps("Leaving out each kind", index + 1, len(self.game.kinds))
            game = self.game.without_kind(index).replace({"max_fpr": self.nominal_game.max_fpr})
            backend = _create_backend_on_lattice(_clip_parameters(game), game.lattice, options)
            strategies.append(select_strategy(backend).strategy)
        return strategies


@create_policy_backend.register
def create_measured_backend(game: MeasuredGame, options: FitOptions) -> MeasuredBackend:
    game = _clip_parameters(game)
    if tuple(game.policy.ranges.get(SAMPLING_ERROR_KEY, (0, 1))) not in ((0, 0), (0, 1)):
        raise InputError(
            f"policy.ranges.{SAMPLING_ERROR_KEY} must be [0, 1], or [0, 0] to use the rates as "
            "measured"
        )
    return _create_backend_on_lattice(game, _select_search_lattice(game, options.deadline), options)


def _create_backend_on_lattice(
    nominal_game: MeasuredGame, lattice: Lattice, options: FitOptions
) -> MeasuredBackend:
    """Return the backend whose rows are the points of `lattice`, which has the baseline."""
    # The baseline may exceed max_fpr, so that limit is applied through `is_drawable`.
    game = nominal_game.with_lattice(lattice).replace({"max_fpr": 1})
    game, settings = game.with_provenance(nominal_game.provenance), game.policy
    uncertainty = create_uncertainty_set(game, _build_default_ranges)
    use_bounds = SAMPLING_ERROR_KEY in uncertainty.ranges
    is_drawable = game.lattice.fpr <= (0 if settings.budget == 0 else float(nominal_game.max_fpr))
    is_feasible_pure = is_drawable & (game.lattice.fpr <= _get_budget(game))
    if use_bounds:  # the nominally best row may deter an attack only through sampling error
        costs = compute_confident_pure_costs(game, options.margin, settings.tries)
    else:
        costs = -compute_expected_pure_utilities(game)
    baseline_row = best_row = int(np.where(is_feasible_pure, costs, np.inf).argmin())
    if (thresholds := _parse_baseline(game)) is not None:
        baseline_row = int(lattice.find_points(thresholds[None] * game.detectors.signs)[0])
    baseline, matrices = Mix.pure(baseline_row, False), EvasionMatrices(game, baseline_row)
    model = MeasuredCostModel(game, options.margin, settings.tries, matrices, use_bounds)
    can_keep_baseline = thresholds is not None and is_feasible_pure[baseline_row]
    curves = game.detectors.curves
    problem = PolicyProblem(
        nominal_game,
        replace(model, vertices=list_search_vertices(model, uncertainty, baseline)),
        uncertainty,
        baseline,
        Mix.pure(best_row, False),
        options,
        rule=ANY_DETECTOR if len(curves) > 1 else RULE_OF_DIRECTION[curves[0].direction],
        significance_test=SignificanceTest.BEST if can_keep_baseline else SignificanceTest.NONE,
    )
    return MeasuredBackend(problem, thresholds, is_drawable, is_feasible_pure)


def _clip_parameters(game: MeasuredGame) -> MeasuredGame:
    """Validate the keys of ``policy.ranges``, and return `game` with its values in those ranges."""
    parameters = add_type_parameters(game, get_threshold_nominal_parameters)
    if game.kinds:  # with a range for one kind's reward, the worst case need not be on an edge
        parameters = {key: value for key, value in parameters.items() if ".reward." not in key}
        parameters[SAMPLING_ERROR_KEY] = None
    return clip_to_ranges(game, parameters)


def _build_default_ranges(game: MeasuredGame, explicit_ranges: Ranges) -> Ranges:
    sampling_range = {SAMPLING_ERROR_KEY: (ZERO, ONE)} if game.kinds else {}
    return {**build_threshold_ranges(game, explicit_ranges), **sampling_range}


def _get_budget(game: MeasuredGame) -> float:
    return 1 if game.policy.budget is None else float(game.policy.budget)


def _parse_baseline(game: MeasuredGame) -> Vector | None:
    """Return ``policy.baseline`` as an unsigned threshold per detector, or None if it is unset."""
    value, names = game.policy.baseline, game.detectors.events.detectors
    if value is None:
        return None
    if names and not (is_sequence(value) or isinstance(value, Mapping) or "," in str(value)):
        raise InputError('policy.baseline needs a threshold for each detector, or "never"')
    thresholds = []
    for sign, item in zip(
        game.detectors.signs, expand_per_detector(value, names, "policy.baseline")
    ):
        is_never = item is None or str(item).strip().lower() == "never"
        thresholds.append(sign * np.inf if is_never else parse_threshold(item, "policy.baseline"))
    return np.array(thresholds)


def _select_search_lattice(game: MeasuredGame, deadline: Deadline) -> Lattice:
    """Return the lattice of `game`, subsampled if it is one long axis, with the baseline added."""
    detectors, baseline_thresholds = game.detectors, _parse_baseline(game)
    if game.attackers:  # only their equilibria need a coarser grid than one attacker's
        game = game.with_lattice(game.replace({"attackers": ()}).lattice)
    levels: Iterable[Vector] = game.lattice.levels
    if game.lattice.size == max(game.lattice.shape) > _CANDIDATE_COUNT:
        points = game.row_points[_subsample_rows(game, deadline)]
        levels = map(np.unique, game.lattice.get_thresholds(points).T)
    if baseline_thresholds is not None:
        indices = detectors.find_curve_indices(baseline_thresholds[None] * detectors.signs)
        levels = map(np.union1d, levels, map(np.take, detectors.signed_thresholds, indices))
    return detectors.build_lattice(levels)


def _subsample_rows(game: MeasuredGame, deadline: Deadline) -> Indices:
    """Return evenly spaced rows, more of the low-cost ones, and some of each type's commitment."""
    all_rows, costs = game.list_actions()[0], -to_floats(compute_expected_pure_utilities(game))
    rows = all_rows[to_floats(game.lattice.fpr[game.row_points]) <= _get_budget(game)]
    costs = costs[rows]
    samples = [
        subsample_evenly(all_rows, _CANDIDATE_COUNT // 3),
        subsample_evenly(rows[costs <= _MAX_CANDIDATE_COST_RATIO * costs.min()], _CANDIDATE_COUNT),
        rows[[costs.argmin()]],
    ]
    for type_game in game.type_games:
        support = solve_measured_stackelberg(type_game, deadline)[0].actions
        samples.append(subsample_evenly(support, _CANDIDATE_COUNT // 6))
    return np.concatenate(samples)


def search_commitment_at_margin(game: MeasuredGame, margin: Number, deadline: Deadline) -> Mix:
    """Return a commitment for `margin`: the policy search at nominal values, with any support."""
    settings = {"doubt": 1, "ranges": {SAMPLING_ERROR_KEY: [0, 0]} if game.kinds else {}}
    nominal_game = game.with_lattice(game.lattice).replace({"policy": settings})
    backend = create_measured_backend(nominal_game, FitOptions(margin, game.shape[0], deadline))
    strategy = select_candidate(backend.problem, backend.search_mixed_candidates()).strategy
    thresholds = backend.game.lattice.get_thresholds(strategy.actions)
    rows = game.row_points.searchsorted(game.lattice.find_points(thresholds))
    best_row = int(game.compute_pure_utilities().argmax())
    return select_mixed_or_pure(game, Mix(rows, strategy.probabilities), margin, best_row)
