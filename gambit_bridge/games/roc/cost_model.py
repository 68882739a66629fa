"""The uncertain parameters of a threshold policy, and its cost against a best response."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gambit_bridge.core.attacker_types import TYPE_KEY_PREFIX
from gambit_bridge.core.policy_settings import Ranges
from gambit_bridge.core.rational import (
    ONE,
    Array,
    Indices,
    Number,
    compute_decrements,
    compute_suffix_sums,
    mpq,
)
from gambit_bridge.core.strategy import Mix
from gambit_bridge.games.roc.base import ALARM_COST_KEYS, LinearSchedule, ThresholdGame
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.robust.cost_model import CostModel, Scenario, ScenarioCosts
from gambit_bridge.robust.statistics import NOMINAL_Z_SCORE, VERTEX_Z_SCORE, compute_error_bound
from gambit_bridge.robust.uncertainty import (
    enumerate_box_vertices,
    get_scalar_parameters,
    scale_to_range,
)

# Scales the difference between each entry of a list of miss costs and its last entry.
MISS_COST_SLOPE_KEY = "defender.miss_cost.slope"
STRESS_ATTEMPT_FACTORS = (2, 5)  # multiples of policy.tries in the stress cases


def get_threshold_nominal_parameters(game: ThresholdGame) -> dict[str, Number | None]:
    """Return the nominal value of each parameter that may have a range."""
    parameters = get_scalar_parameters(game)
    parameters.pop("volume", None)
    parameters.pop("max_fpr")
    # Without an alarm cost, no cost depends on the prevalence.
    if game.defender.alarm_cost is None and (prevalence := parameters.pop("prevalence", None)):
        parameters["defender.alarm_cost"] = game.false_positive_cost * prevalence / (1 - prevalence)
    return parameters


def build_threshold_ranges(game: ThresholdGame, explicit_ranges: Ranges) -> Ranges:
    """Return the ranges that ``policy.doubt`` implies, consistent with `explicit_ranges`.

    They cover the false-alarm cost, `rational_ratio`, the penalty and the slope of the miss cost.
    """
    doubt, parameters = mpq(game.policy.doubt), get_scalar_parameters(game)
    keys = ["rational_ratio", "attacker.penalty"]
    if not any(key in explicit_ranges for key in ALARM_COST_KEYS):
        keys.insert(0, ALARM_COST_KEYS[game.defender.alarm_cost is not None])
    ranges = {key: scale_to_range(parameters[key], doubt) for key in keys}
    miss_cost = game.defender.miss_cost
    if isinstance(miss_cost, LinearSchedule):
        low, high = miss_cost.low, miss_cost.high
        min_high = explicit_ranges.get("defender.miss_cost.high", (high,))[0]
        ranges["defender.miss_cost.low"] = low, min(high - (high - low) / doubt, min_high)
    elif isinstance(game, ROCGame) and isinstance(miss_cost, np.ndarray) and game.missed is None:
        # Miss costs that come from amounts, which set `missed`, are measured and not uncertain.
        ranges[MISS_COST_SLOPE_KEY] = 1 / doubt, ONE
    return ranges


def compute_multi_attempt_evasion(evasion: Array, attempt_count: int) -> Array:
    """Return the probability that at least one of `attempt_count` independent attempts evades."""
    return evasion if attempt_count == 1 else 1 - (1 - evasion.clip(max=1)) ** attempt_count


@dataclass(frozen=True, eq=False)
class ROCCostModel(CostModel[ROCGame]):
    """Costs on one ROC curve. Scenarios are evaluated on small float subgames.

    Attributes
    ----------
    attempt_count
        The number of independent draws of which the attacker needs to evade one.
    grid
        Ascending points whose subgame serves every strategy that is supported on them.
    """

    attempt_count: int = 1
    grid: Indices | None = None

    @cached_property
    def _cache(self) -> dict[object, Any]:
        """Submodels by index bytes, pure costs by point, and type models by type and ranges."""
        return {}

    def compute_response(self, strategy: Mix, *, is_robust: bool) -> tuple[Number, int]:
        if self.attempt_count == 1:
            return super().compute_response(strategy, is_robust=is_robust)
        # The attacker faces the highest of several thresholds; other events face one draw.
        game, strategy = self.game.to_float_game(), strategy.to_floats()
        survival = compute_suffix_sums(strategy.probabilities)
        evasion = compute_multi_attempt_evasion(survival, self.attempt_count)
        effective = Mix(strategy.actions, compute_decrements(evasion))
        utility, attack = CostModel(game, self.margin).compute_response(
            effective, is_robust=is_robust
        )
        utility += effective.compute_expectation(game.points.background)
        return utility - strategy.compute_expectation(game.points.background), attack

    def create_scenario_game(self, scenario: Scenario) -> ROCGame:
        game, settings = self.game, dict(scenario)
        if (slope := settings.pop(MISS_COST_SLOPE_KEY, 1)) != 1:
            costs = game.defender.miss_cost
            settings["defender.miss_cost"] = costs[-1] - game.cast_scalar(slope) * (
                costs[-1] - costs
            )
        return game.replace(settings) if settings else game

    def get_submodel(self, indices: Indices) -> ROCCostModel:
        """Return the model of the float subgame on the points `indices`. Calls share one model."""
        if (key := indices.tobytes()) not in self._cache:
            subgame = self.game.create_subgame(indices, use_rationals=False)
            self._cache[key] = replace(self, game=subgame, grid=None)
        return self._cache[key]

    def find_relevant_points(self, *strategies: Mix) -> Indices:
        """Return points on whose subgame `strategies` cost the same: their supports, and both ends.

        Any other attack evades the same thresholds as one of these that has a higher reward and
        a higher damage.
        """
        supports = [strategy.actions for strategy in strategies]
        return np.unique(np.concatenate([[0, self.game.shape[0] - 1], *supports]))

    def reduce_to_subgame(self, strategy: Mix, baseline: Mix) -> tuple[ROCCostModel, Mix, Mix]:
        """Return the model of a subgame that holds both strategies, and their forms in it."""
        indices = self.grid
        if (
            indices is None
            or not np.isin(np.append(strategy.actions, baseline.actions), indices).all()
        ):
            indices = self.find_relevant_points(strategy, baseline)
        strategy, baseline = (
            reindex_strategy(s.to_floats(), indices) for s in (strategy, baseline)
        )
        return self.get_submodel(indices), strategy, baseline

    def compare_costs(self, strategy: Mix, baseline: Mix, scenario: Scenario) -> ScenarioCosts:
        """Return both costs in this model's own game, labelled with `scenario`."""
        # Every candidate is compared with the same pure baseline.
        if (key := int(baseline.actions[0])) not in self._cache:
            self._cache[key] = self.compute_cost(baseline)
        is_baseline = len(strategy.actions) == 1 and strategy.actions[0] == key
        cost = self._cache[key] if is_baseline else self.compute_cost(strategy)
        return ScenarioCosts(scenario, cost, self._cache[key])

    def compute_costs(
        self, strategy: Mix, baseline: Mix, scenarios: Sequence[Scenario]
    ) -> list[ScenarioCosts]:
        model, strategy, baseline = self.reduce_to_subgame(strategy, baseline)
        return [model.apply_scenario(s).compare_costs(strategy, baseline, s) for s in scenarios]

    def get_type_models(
        self, type_index: int, ranges: Ranges
    ) -> list[tuple[Scenario, ROCCostModel]]:
        """Return each vertex of `ranges`, with the model of one attacker type at that vertex."""
        if (key := (type_index, *ranges.items())) not in self._cache:
            game = self.game.type_games[type_index]
            if any(name.startswith("defender.") for name in ranges):
                # This fixes the background cost, which a type's miss cost must not change.
                game = game.create_type_game({"defender.miss_cost": game.defender.miss_cost})
            model = replace(self, game=game)
            self._cache[key] = [
                (v, model.apply_scenario(v)) for v in enumerate_box_vertices(ranges)
            ]
        return self._cache[key]

    def compute_type_costs(
        self, strategy: Mix, baseline: Mix, scenario: Scenario, type_index: int, ranges: Ranges
    ) -> list[ScenarioCosts]:
        model, strategy, baseline = self.reduce_to_subgame(strategy, baseline)
        type_models = model.apply_scenario(scenario).get_type_models(type_index, ranges)
        return [m.compare_costs(strategy, baseline, vertex) for vertex, m in type_models]

    def is_significant(
        self, strategy: Mix, baseline: Mix, results: Sequence[ScenarioCosts]
    ) -> bool:
        model, strategy, baseline = self.reduce_to_subgame(strategy, baseline)
        for index, (scenario, cost, baseline_cost) in enumerate(results):
            # Only the shared parameters affect the cost of the sampled events.
            shared = {k: v for k, v in scenario.items() if not k.startswith(TYPE_KEY_PREFIX)}
            game = model.apply_scenario(shared).game
            z_score = VERTEX_Z_SCORE if index else NOMINAL_Z_SCORE
            if not baseline_cost - cost >= _compute_saving_error(game, strategy, baseline, z_score):
                return False
        return True


def reindex_strategy(strategy: Mix, indices: Indices) -> Mix:
    """Return `strategy` in the subgame on the sorted `indices`, which hold its support."""
    return Mix(np.searchsorted(indices, strategy.actions), strategy.probabilities)


def _compute_saving_error(game: ROCGame, strategy: Mix, baseline: Mix, z_score: float) -> float:
    """Return the bound, at `z_score`, on the sampling error of the saving over `baseline`.

    Both strategies face the same samples, so only those between their thresholds contribute.
    """
    assert game.sizes
    points, change = game.points, strategy.dense(game.shape[0]) - baseline.dense(game.shape[0])
    # The cost difference for one event, by the number of thresholds that its score reaches.
    benign = float(game.false_positive_cost) * np.append(0, np.cumsum(change))
    if game.missed is None:
        attacks = np.append(compute_suffix_sums(change * points.miss_cost), 0)
    else:  # an attack costs its own amount, whichever threshold misses it
        attacks = np.append(compute_suffix_sums(change), 0) * np.append(0, points.miss_cost)
    fractions = [compute_decrements(np.append(1, rates)) for rates in (points.fpr, points.tpr)]
    sample_sizes = [size.effective for size in game.sizes]
    return compute_error_bound([benign, attacks], fractions, sample_sizes, z_score)
