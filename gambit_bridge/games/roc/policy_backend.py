"""The search for a threshold policy on one ROC curve, and the encoding of its thresholds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.policy_settings import Ranges
from gambit_bridge.core.rational import ONE, Indices, Matrix, Number, Vector, format_exact, mpq
from gambit_bridge.core.strategy import Mix
from gambit_bridge.equilibrium.verification import (
    compute_expected_pure_utilities,
    evaluate_commitment,
)
from gambit_bridge.games.roc.bayesian import reduce_bayesian_game, solve_bayesian_roc_with_margin
from gambit_bridge.games.roc.capped_survival_search import CappedSurvivalSearch, compute_target_caps
from gambit_bridge.games.roc.cost_model import (
    MISS_COST_SLOPE_KEY,
    STRESS_ATTEMPT_FACTORS,
    ROCCostModel,
    build_threshold_ranges,
    get_threshold_nominal_parameters,
    reindex_strategy,
)
from gambit_bridge.games.roc.curve import parse_threshold
from gambit_bridge.games.roc.drift_tests import summarize_score_distribution
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.point_selection import (
    select_candidate_points,
    select_points_by_saving,
    subsample_evenly,
)
from gambit_bridge.games.roc.stackelberg import compute_stackelberg_cost, solve_roc_with_margin
from gambit_bridge.games.roc.threshold_placement import (
    compute_stored_thresholds,
    find_rounding_safe_points,
    find_threshold_indices,
)
from gambit_bridge.policy.schema import (
    PER_POINT,
    RULE_OF_DIRECTION,
    Action,
    Metrics,
)
from gambit_bridge.robust.attacker_types import (
    TypeUncertaintySet,
    add_type_parameters,
    create_uncertainty_set,
    qualify_type_key,
)
from gambit_bridge.robust.cost_model import ScenarioCosts
from gambit_bridge.robust.problem import (
    Candidate,
    FitOptions,
    NotDeployableError,
    PolicyBackend,
    PolicyProblem,
    SignificanceTest,
    create_policy_backend,
    solve_for_defender,
    validate_nash_strategy,
)
from gambit_bridge.robust.statistics import compute_savings
from gambit_bridge.robust.uncertainty import clip_to_ranges
from gambit_bridge.solvers.robust_stackelberg import compute_worst_case_utility, round_strategy

CURVE_KEYS = ("fpr", "tpr", "thresholds")
_GRID_SIZE = 600  # the search is quadratic in it
_MAX_OPTIMUM_POINTS = 200_000  # a longer curve is subsampled for its Stackelberg optimum


@dataclass(frozen=True, eq=False)
class ROCPolicyBackend(PolicyBackend[ROCCostModel, ROCGame]):
    """Strategies index the whole curve, since the baseline may exceed `max_fpr`.

    Attributes
    ----------
    grid
        The points that the robust search considers.
    usable_points
        Those that satisfy `max_fpr`, and whose threshold is safe from the rounding of scores.
    first_allowed, first_pure
        The first point that satisfies `max_fpr`, and the first that also satisfies the budget.
    baseline_threshold
        The value of ``policy.baseline``, if it is set.
    """

    grid: Indices
    usable_points: Indices
    first_allowed: int
    first_pure: int
    baseline_threshold: float | None

    @cached_property
    def _search_scenarios(self) -> tuple[Matrix, Matrix, list[ROCGame]]:
        """The background cost and damage on `grid` by scenario, and every attacker's game there.

        With attacker types, each shared scenario has rows for their lowest and highest damage only.
        The selection then evaluates the true worst case.
        """
        uncertainty, model = self.problem.uncertainty, self.problem.model.get_submodel(self.grid)
        rows = [(model.game.points.background, model.game.compute_mean_damage())]
        attacker_games = list(model.game.type_games)
        for scenario_model in map(model.apply_scenario, uncertainty.scenarios[1:]):
            points = scenario_model.game.points
            if not isinstance(uncertainty, TypeUncertaintySet):
                rows.append((points.background, points.damage))
                attacker_games.append(scenario_model.game)
                continue
            type_damages = []
            for type_index, ranges in enumerate(uncertainty.type_ranges):
                games = [m.game for _, m in scenario_model.get_type_models(type_index, ranges)]
                type_damages.append([game.points.damage for game in games])
                attacker_games += games
            for select_extreme, sign in product((min, max), (1, -1)):
                damage = np.array([select_extreme(options, key=np.sum) for options in type_damages])
                priors = uncertainty.maximize_over_priors(sign * damage[:, self._baseline_column])
                rows.append((points.background, np.array(priors, dtype=float) @ damage))
        background, damage = map(np.array, zip(*rows))
        return background, damage, attacker_games

    @cached_property
    def _baseline_column(self) -> int:
        return int(np.searchsorted(self.grid, self.problem.baseline.actions[0]))

    def list_pure_candidates(self) -> list[Candidate]:
        background, damage, _ = self._search_scenarios
        costs, baseline = background + damage, self.problem.baseline
        worst_savings = compute_savings(costs, costs[:, [self._baseline_column]]).min(axis=0)
        worst_savings[self.grid < self.first_pure] = -np.inf
        if worst_savings[self._baseline_column] == worst_savings.max():
            return [Candidate(baseline)]
        best = Candidate(Mix.pure(int(self.grid[worst_savings.argmax()]), self.game.exact))
        # With types, the true worst case may be below the search's, and so below the baseline's.
        may_keep_baseline = self.game.attackers and baseline.actions[0] >= self.first_pure
        return [Candidate(baseline), best] if may_keep_baseline else [best]

    def search_mixed_candidates(self) -> Iterator[Candidate]:
        """Yield the robust strategy, or a commitment at the margin if nothing is uncertain.

        Only such a commitment may induce an attack that the policy sometimes detects, or separate
        the types: the worst case of that strategy could lie inside the ranges.
        """
        settings, options, usable = self.game.policy, self.problem.options, self.usable_points
        if self.problem.uncertainty.ranges or settings.budget is not None or settings.tries > 1:
            yield Candidate(self._solve_robust_problem())
        elif not self.game.attackers:
            yield self._solve_nominal_problem()
        else:
            yield Candidate(self._solve_robust_problem())
            subgame = self.game.create_subgame(usable, use_rationals=False)
            if mix := solve_bayesian_roc_with_margin(
                subgame, options.margin, options.deadline, options.max_support
            ):
                strategy = Mix(usable[mix.actions], mix.probabilities)
                yield Candidate(round_strategy(strategy, self.game.exact))

    def _solve_robust_problem(self) -> Mix:
        """Return the result of `CappedSurvivalSearch` on `grid`, or the baseline if it has none."""
        options, baseline, settings = self.problem.options, self.problem.baseline, self.game.policy
        background, damage, attacker_games = self._search_scenarios
        baseline_costs = (background + damage)[:, [self._baseline_column]]
        if not baseline_costs.all():  # no strategy saves on a cost of zero
            return baseline
        first = self.first_pure if settings.budget == 0 else self.first_allowed
        allowed = slice(np.searchsorted(self.grid, first), None)
        costs = np.hstack([background[:, allowed], damage[:, allowed]]) / baseline_costs
        distinct_rows = np.sort(np.unique(costs, axis=0, return_index=True)[1])
        background, damage = np.hsplit(costs[distinct_rows], 2)
        search = CappedSurvivalSearch(
            background,
            damage,
            compute_target_caps(attacker_games, options.margin, settings.tries)[allowed, allowed],
            attacker_games[0].fpr[allowed],
            None if settings.budget is None else float(settings.budget),
        )
        probabilities = search.find_best_strategy(options.max_support, options.deadline)
        if probabilities is None:
            return baseline
        strategy = round_strategy(
            Mix.from_dense(probabilities, self.grid[allowed]), self.game.exact
        )
        return strategy if self._meets_budget(strategy) else baseline

    def _solve_nominal_problem(self) -> Candidate:
        """Return the commitment at the margin against one attacker, within the support limit."""
        game, options, uncapped_utility = self.nominal_game, self.problem.options, None
        usable = self.usable_points - self.first_allowed
        is_whole_curve = len(usable) == game.shape[0]
        mix = solve_roc_with_margin(game, options.margin, None if is_whole_curve else usable)
        if len(mix.actions) > options.max_support:
            uncapped_utility = compute_worst_case_utility(game, mix, options.margin)[0]
            subgame = game if is_whole_curve else game.create_subgame(usable, use_rationals=False)
            indices = usable[select_points_by_saving(subgame, options.max_support)]
            mix = solve_roc_with_margin(game, options.margin, indices)
        strategy = Mix(mix.actions + self.first_allowed, mix.probabilities)
        return Candidate(strategy, uncapped_utility=uncapped_utility)

    def _meets_budget(self, strategy: Mix) -> bool:
        game, budget = self.game, self.game.policy.budget
        return budget is None or strategy.compute_expectation(game.fpr) <= game.cast_scalar(budget)

    def solve_nash(self) -> tuple[Self, Mix]:
        options = self.problem.options
        play = solve_for_defender(self.nominal_game, "nash", options.deadline)
        strategy = Mix(play.actions + self.first_allowed, play.probabilities).to_floats()
        strategy = round_strategy(strategy, self.game.exact)
        hint = f", or shrink the game with --points {options.max_support}"
        validate_nash_strategy(strategy, options, self._meets_budget(strategy), hint)
        return self, strategy

    def compute_stackelberg_utility(self, deadline: Deadline) -> Number:
        game = self.nominal_game
        if game.shape[0] > _MAX_OPTIMUM_POINTS:
            indices = subsample_evenly(np.arange(game.shape[0]), _MAX_OPTIMUM_POINTS)
            game = game.create_subgame(indices, use_rationals=False)
        if not game.attackers:
            return -compute_stackelberg_cost(game)
        return -compute_stackelberg_cost(reduce_bayesian_game(game), deadline.get_timeout())

    def compute_utility(self, strategy: Mix) -> Number:
        if len(support := strategy.actions) > 1:
            return super().compute_utility(strategy)
        return -(self.game.points.background[support] + self.game.compute_mean_damage(support))[0]

    def compute_metrics(self, strategy: Mix) -> Metrics:
        game, indices = self.game, self.problem.model.find_relevant_points(strategy)
        subgame = game.create_subgame(indices, use_rationals=game.exact)
        strategy = reindex_strategy(strategy if game.exact else strategy.to_floats(), indices)
        return dict(evaluate_commitment(subgame, strategy).metrics)

    def compute_stress_cases(self, strategy: Mix) -> Iterator[tuple[str, ScenarioCosts]]:
        """Yield the costs with more attempts, a constant miss cost, and a visible draw."""
        # Without `grid`, the subgame has only the points that these two strategies need.
        model = replace(self.problem.model, grid=None)
        model, strategy, baseline = model.reduce_to_subgame(strategy, self.problem.baseline)
        game, baseline_cost = model.game, model.compute_cost(baseline)
        for factor in STRESS_ATTEMPT_FACTORS:
            attempt_count = factor * model.attempt_count
            cost = replace(model, attempt_count=attempt_count).compute_cost(strategy)
            yield "tries", ScenarioCosts({"policy.tries": attempt_count}, cost, baseline_cost)
        miss_costs = game.points.miss_cost if game.missed is None else game.missed
        scenario = {"defender.miss_cost": miss_costs[-1]}
        for attacker_type, type_game in zip(game.attackers, game.type_games):
            if "miss_cost" in attacker_type.own:
                key = qualify_type_key(attacker_type, "defender.miss_cost")
                scenario[key] = type_game.points.miss_cost[-1]
        flat_model = model.apply_scenario(scenario)
        yield "flat_miss_cost", flat_model.compare_costs(strategy, baseline, scenario)
        cost = -float(strategy.compute_expectation(compute_expected_pure_utilities(game)))
        yield "sees_draw", ScenarioCosts({}, cost, baseline_cost)

    def encode_actions(self, actions: Indices) -> list[Action]:
        """Return each threshold with the attack that just evades it, which evaluation reuses."""
        points = self.game.points
        thresholds = compute_stored_thresholds(self.game, actions).tolist()
        is_baseline = np.array_equal(actions, self.problem.baseline.actions)
        if is_baseline and self.baseline_threshold is not None:
            thresholds = [self.baseline_threshold]
        return [
            Action(
                threshold=threshold,
                intensity=points.intensity[index],
                miss_cost=points.miss_cost[index],
                reward=points.reward[index],
            )
            for threshold, index in zip(thresholds, actions)
        ]

    def build_metadata(self, strategy: Mix) -> dict[str, Any]:
        metadata: dict[str, Any] = {
            "ends": self.encode_actions(np.array([self.first_allowed, self.game.shape[0] - 1])),
            "curve": self.game.compute_fingerprint(CURVE_KEYS),
            "parameters": {
                key: PER_POINT if isinstance(value, np.ndarray) else value
                for key, value in self.nominal_game.parameters().items()
            },
        }
        if sample := summarize_score_distribution(self.game, strategy):
            metadata["sample"] = sample
        return metadata


@create_policy_backend.register
def create_roc_backend(game: ROCGame, options: FitOptions) -> ROCPolicyBackend:
    """Return the backend for `game`, or raise if no policy could be run or meet the budget."""
    game = nominal_game = clip_to_ranges(
        game, add_type_parameters(game, get_threshold_nominal_parameters)
    )
    if game.max_fpr < 1:
        game = game.replace({"max_fpr": 1}).with_provenance(game.provenance)
    _validate_thresholds(game.thresholds)
    settings, point_count = game.policy, game.shape[0]
    first_allowed = first_pure = point_count - nominal_game.shape[0]
    if settings.budget is not None:
        first_pure = max(first_allowed, int((game.fpr > game.cast_scalar(settings.budget)).sum()))
        if first_pure == point_count:
            raise InputError(
                f"nothing meets a policy.budget of {format_exact(settings.budget)}; the least "
                f"false-positive rate on this curve is {float(game.fpr[-1])!r}"
            )
    best_fixed = first_pure + int(compute_expected_pure_utilities(game)[first_pure:].argmax())
    baseline, baseline_threshold, significance_test = best_fixed, None, SignificanceTest.NONE
    if settings.baseline is not None:
        baseline_threshold = parse_threshold(settings.baseline, "policy.baseline")
        baseline = int(find_threshold_indices(game, np.array([baseline_threshold]))[0])
        if game.sizes and baseline >= first_pure:
            significance_test = SignificanceTest.BEST
    usable_points = first_allowed + np.flatnonzero(find_rounding_safe_points(game)[first_allowed:])
    candidates = select_candidate_points(game, usable_points, _GRID_SIZE)
    grid = np.union1d(candidates, [baseline, best_fixed, point_count - 1])

    def build_default_ranges(type_game: ROCGame, explicit_ranges: Ranges) -> Ranges:
        ranges = dict(build_threshold_ranges(type_game, explicit_ranges))
        # A type's list of miss costs is an assumption, even though its game has `missed`.
        if type_game is not game and isinstance(type_game.defender.miss_cost, np.ndarray):
            ranges[MISS_COST_SLOPE_KEY] = 1 / mpq(settings.doubt), ONE
        return ranges

    problem = PolicyProblem(
        nominal_game,
        ROCCostModel(game, options.margin, settings.tries, grid),
        create_uncertainty_set(game, build_default_ranges),
        Mix.pure(baseline, game.exact),
        Mix.pure(best_fixed, game.exact),
        options,
        RULE_OF_DIRECTION[game.direction],
        significance_test,
    )
    return ROCPolicyBackend(
        problem, grid, usable_points, first_allowed, first_pure, baseline_threshold
    )


def _validate_thresholds(thresholds: Vector | None) -> None:
    if thresholds is None:
        raise NotDeployableError(
            "this curve has no thresholds, so its policy could not be applied to scores. Add a "
            "threshold column (data.threshold names it), or start from labelled scores"
        )
    if (is_repeated := thresholds[1:] == thresholds[:-1]).any():
        raise NotDeployableError(
            "two points with different rates have the threshold "
            f"{thresholds[is_repeated.argmax()]:g}, so a policy could not distinguish them. Save "
            "the table with more digits"
        )
