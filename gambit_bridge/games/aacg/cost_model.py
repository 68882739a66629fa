"""The classification game's costs in floats, with their sampling error, in any scenario.

The attacker's payoffs are linear in its parameters, so its best response to a strategy partitions
the uncertainty box into convex cells. Within a cell, the saving is monotone in r_max and in each
defender parameter, and constant in the attacker's. So the worst saving is at a vertex of some cell.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
lazy from scipy.spatial import HalfspaceIntersection

from gambit_bridge.core.policy_settings import Ranges
from gambit_bridge.core.rational import ONE, ZERO, Indices, Matrix, Number, Vector, to_floats
from gambit_bridge.core.strategy import Mix
from gambit_bridge.equilibrium.verification import pool_type_metrics
from gambit_bridge.games.aacg.game import AACGame, stack_rates
from gambit_bridge.policy.schema import Metrics
from gambit_bridge.robust.attacker_types import (
    TypeUncertaintySet,
    create_uncertainty_set,
    get_prior_key,
    qualify_type_key,
)
from gambit_bridge.robust.cost_model import CostModel, Scenario, ScenarioCosts
from gambit_bridge.robust.statistics import compute_standard_error, compute_z_score
from gambit_bridge.robust.uncertainty import (
    UncertaintySet,
    enumerate_box_vertices,
    get_scalar_parameters,
    scale_to_range,
)
from gambit_bridge.solvers.robust_stackelberg import FLOAT_TIE_TOLERANCE

ATTACKER_COST_KEYS = ("attacker.ongoing_cost", "attacker.launch_cost", "attacker.penalty")
MIN_DIVISOR = 1e-12
_ALPHA = 0.05  # the significance level of one comparison
_UTILITY_DIGITS = 12  # significant digits; the rest is rounding error
_CERTAIN_KEYS = ("samples", "test_size")
_LAUNCH_COST_KEY = "attacker.launch_cost"
_PER_SAMPLE_KEYS = ("attacker.ongoing_cost", "attacker.penalty", "attacker.reward")
_VERTEX_DECIMALS = 10  # the precision of a vertex of the unit cube's cells
_TIE_TOLERANCE = 1e-9  # relative to the range of the attacker's payoffs
_INTERIOR_STEP = 1e-6  # from a vertex towards the centroid of its cell


def _get_factor_key(key: str) -> str:
    """Return the key of the factor that scales every value of the list parameter `key`."""
    return f"{key}.factor"


def _list_factor_keys(game: AACGame) -> list[str]:
    parameters = game.parameters().items()
    return [_get_factor_key(key) for key, value in parameters if isinstance(value, np.ndarray)]


def get_aacg_nominal_parameters(game: AACGame) -> dict[str, Number | None]:
    """Return every key that may have a range, with its nominal value, or None if it has none."""
    scalars = {k: v for k, v in get_scalar_parameters(game).items() if k not in _CERTAIN_KEYS}
    return {"r_max": None, **scalars, **dict.fromkeys(_list_factor_keys(game))}


def _build_default_ranges(game: AACGame, _explicit_ranges: Ranges) -> Ranges:
    """Return the ranges of r_max and of the attacker's costs that ``policy.doubt`` implies."""
    factor, scalars = game.policy.doubt, get_scalar_parameters(game)
    low, high = (ZERO, ONE) if game.r_max is None else scale_to_range(game.r_max, factor)
    ranges = {"r_max": (low, min(high, ONE))}
    for key in ATTACKER_COST_KEYS:
        range_key = key if key in scalars else _get_factor_key(key)
        ranges[range_key] = scale_to_range(scalars.get(key, ONE), factor)
    return ranges


@cache
def _build_attack_indicator(column_count: int) -> Vector:
    return np.append(np.ones(column_count - 1), 0)


@dataclass(frozen=True)
class PayoffTable:
    """The payoffs against one attacker, with a row per model or one row for a mixed strategy.

    There is a column per attack, and a last one for no attack. Every array is linear in the
    strategy, except that a strategy pays the whole initial cost of each model in its support.
    A list parameter is an array here, which its factor scales; a scalar's array is all ones.
    """

    rates: Matrix  # the accuracy under each attack, and last on clean samples
    errors: Matrix  # standard errors; for a mixed strategy, a bound under any correlation
    expected_rewards: Matrix  # the success rate times the attack's reward
    reward_errors: Matrix
    attack_costs: Matrix
    ongoing_costs: Vector
    initial_costs: Vector
    nominal_values: dict[str, float]  # by dotted key
    margin: float = 0  # per attacked sample

    @staticmethod
    def from_game(game: AACGame, margin: Number, rates: Matrix) -> PayoffTable:
        """Return the table of `game`, which has no types, with `rates` as in `stack_rates`.

        `margin` is a fraction of the range of the attacker's payoffs.
        """
        parameters = game.parameters()
        nominal_values = {key: float(value) for key, value in get_scalar_parameters(game).items()}
        nominal_values |= dict.fromkeys(_list_factor_keys(game), 1.0)
        if game.defender.adversarial_penalty is None:
            del nominal_values["defender.adversarial_penalty"]  # it varies with defender.penalty

        def broadcast_parameter(key: str, shape: tuple[int, ...]) -> Matrix:
            is_list = isinstance(parameters[key], np.ndarray)
            return np.broadcast_to(to_floats(parameters[key]) if is_list else 1.0, shape)

        robustness, model_count = rates[:, :-1], len(rates)
        keys = "attacker.reward", "attacker.ongoing_cost"
        tables = [robustness, *(broadcast_parameter(key, robustness.shape) for key in keys)]
        if game.transfer:  # an attack on the mix may be as strong as each model's worst attack
            strongest = robustness.argmin(axis=1, keepdims=True)
            tables = [np.hstack([t, np.take_along_axis(t, strongest, axis=1)]) for t in tables]
        rates = np.column_stack([tables[0], rates[:, -1]])
        rewards, costs = (np.column_stack([t, np.zeros(model_count)]) for t in tables[1:])
        errors = compute_standard_error(rates, game.test_size)
        table = PayoffTable(
            rates=rates,
            errors=errors,
            expected_rewards=rewards * (1 - rates),
            reward_errors=rewards * errors,
            attack_costs=costs,
            ongoing_costs=broadcast_parameter("defender.ongoing_cost", (model_count,)),
            initial_costs=broadcast_parameter("defender.initial_cost", (model_count,)),
            nominal_values=nominal_values,
        )
        payoff_range = np.ptp(table.compute_attacker_payoffs({_LAUNCH_COST_KEY: 0}))
        return replace(table, margin=(float(margin) + FLOAT_TIE_TOLERANCE) * float(payoff_range))

    def mix_rows(self, strategy: Mix) -> PayoffTable:
        """Return the one-row table of `strategy`."""
        float_strategy = strategy.to_floats()
        arrays: dict[str, Any] = {
            name: np.array([float_strategy.compute_expectation(values)])
            for name, values in vars(self).items()
            if isinstance(values, np.ndarray)
        }
        arrays["initial_costs"] = self.initial_costs[strategy.actions].sum(keepdims=True)
        return replace(self, **arrays)

    def get_parameter(self, key: str, scenario: Scenario) -> float:
        """Return the value of `key` in `scenario`; for a list parameter, its factor."""
        key = key if key in self.nominal_values or key in scenario else _get_factor_key(key)
        return float(scenario[key] if key in scenario else self.nominal_values[key])

    @property
    def attack_indicator(self) -> Vector:
        """1 in each attack's column, and 0 in the last."""
        return _build_attack_indicator(self.rates.shape[1])

    @property
    def has_heterogeneous_attacks(self) -> bool:
        """Whether the attacks differ in cost or in reward."""
        costs, rewards = self.attack_costs[:, :-1], (self.reward_errors / self.errors)[:, :-1]
        return not (np.allclose(costs, costs[0, 0], atol=0) and np.allclose(rewards, rewards[0, 0]))

    def compute_attacker_payoffs(self, scenario: Scenario) -> Matrix:
        """Return the attacker's payoffs per attacked sample, with the launch cost amortised."""
        reward, penalty, ongoing_cost, launch_cost = (
            self.get_parameter(f"attacker.{name}", scenario)
            for name in ("reward", "penalty", "ongoing_cost", "launch_cost")
        )
        if launch_cost:
            r_max = max(self.get_parameter("r_max", scenario), MIN_DIVISOR)
            launch_cost /= self.nominal_values["samples"] * r_max
        costs = (penalty * self.rates + launch_cost) * self.attack_indicator
        return reward * self.expected_rewards - (costs + ongoing_cost * self.attack_costs)

    def compute_payoff_errors(self, scenario: Scenario) -> Matrix:
        """Return the standard errors of the attacker's payoffs."""
        reward, penalty = (
            self.get_parameter(f"attacker.{key}", scenario) for key in ("reward", "penalty")
        )
        return reward * self.reward_errors + penalty * self.errors * self.attack_indicator

    def compute_attacker_spread(self, scenario: Scenario) -> float:
        """Return the attacker's largest reward plus its penalty, which is kept positive."""
        spreads = self.compute_payoff_errors(scenario) / self.errors
        return max(float(spreads.max()), MIN_DIVISOR)

    def compute_payoff_bounds(self, scenario: Scenario) -> tuple[Matrix, Matrix]:
        """Return confidence bounds on the attacker's payoffs; the upper includes the margin.

        An attack may be a best response unless its upper bound is below another's lower bound.
        """
        payoffs = self.compute_attacker_payoffs(scenario)
        half_widths = compute_z_score(_ALPHA) * self.compute_payoff_errors(scenario)
        return payoffs - half_widths, payoffs + half_widths + self.margin

    def compute_error_weights(self, scenario: Scenario) -> tuple[Vector, Vector]:
        """Return each column's loss per unit of the clean error rate, and of the attacked one."""
        reward, penalty = (
            self.get_parameter(f"defender.{key}", scenario) for key in ("reward", "penalty")
        )
        key, samples = "defender.adversarial_penalty", self.nominal_values["samples"]
        adversarial_penalty = float(scenario.get(key, self.nominal_values.get(key, penalty)))
        attacked_fractions = self.get_parameter("r_max", scenario) * self.attack_indicator
        return (
            samples * (reward + penalty) * (1 - attacked_fractions),
            samples * (reward + adversarial_penalty) * attacked_fractions,
        )

    def compute_losses(self, scenario: Scenario) -> Matrix:
        """Return the defender's losses against a perfect classifier, without initial costs."""
        clean_weights, attack_weights = self.compute_error_weights(scenario)
        samples, error_rates = self.nominal_values["samples"], 1 - self.rates
        ongoing_cost = samples * self.get_parameter("defender.ongoing_cost", scenario)
        losses = clean_weights * error_rates[:, -1:] + attack_weights * error_rates
        return losses + ongoing_cost * self.ongoing_costs[:, None]

    def compute_initial_costs(self, scenario: Scenario) -> Vector:
        return self.get_parameter("defender.initial_cost", scenario) * self.initial_costs

    def compute_responses(self, scenario: Scenario, *, is_robust: bool) -> tuple[Vector, Indices]:
        """Return each row's cost under its most harmful best response, and that response.

        If `is_robust`, every attack that the payoff bounds do not exclude is a best response.
        """
        if is_robust:
            lower, upper = self.compute_payoff_bounds(scenario)
        else:
            lower = self.compute_attacker_payoffs(scenario)
            upper = lower + FLOAT_TIE_TOLERANCE * self.compute_attacker_spread(scenario)
        is_best_response = upper >= lower.max(axis=1, keepdims=True)
        losses = np.where(is_best_response, self.compute_losses(scenario), -np.inf)
        return losses.max(axis=1) + self.compute_initial_costs(scenario), losses.argmax(axis=1)

    def compute_response(self, scenario: Scenario, *, is_robust: bool) -> tuple[float, int]:
        """Return `compute_responses` for a table with one row."""
        costs, responses = self.compute_responses(scenario, is_robust=is_robust)
        return float(costs[0]), int(responses[0])

    def convert_to_utility(self, cost: float, scenario: Scenario) -> float:
        max_utility = self.nominal_values["samples"] * self.get_parameter(
            "defender.reward", scenario
        )
        return float(f"{max_utility - cost:.{_UTILITY_DIGITS}g}")

    def compute_metrics(self, scenario: Scenario, *, is_robust: bool) -> Metrics:
        """Return the metrics of a table with one row, under the response to it."""
        cost, response = self.compute_response(scenario, is_robust=is_robust)
        rates = self.rates[0]
        attack_probability = self.attack_indicator[response]
        rho = attack_probability * self.get_parameter("r_max", scenario)
        payoff = self.convert_to_utility(cost, scenario) + self.compute_initial_costs(scenario)[0]
        (attacker_payoffs,) = self.compute_attacker_payoffs(scenario | {_LAUNCH_COST_KEY: 0})
        return {
            "attack_probability": float(attack_probability),
            "attacked_share": float(rho),
            "accuracy": float(rates[-1]),
            "robustness": float(rates[:-1].min()),
            "ccr": float((1 - rho) * rates[-1] + rho * rates[response]),
            "asr": float(1 - rates[response]) if attack_probability else None,
            "defender_payoff_per_sample": float(payoff / self.nominal_values["samples"]),
            "attacker_payoff_per_sample": float(attacker_payoffs[response])
            if attack_probability
            else None,
        }


@dataclass(frozen=True, eq=False)
class AACGCostModel(CostModel[AACGame]):
    """Expected costs over the attacker types; a game without types counts as one type.

    A strategy's cost allows for sampling error and the margin. The baseline's does not, unless it
    is compared with itself. `rates`, shaped as by `stack_rates`, replaces the game's own.
    """

    rates: Matrix | None = None

    @cached_property
    def type_models(self) -> list[AACGCostModel]:
        """The model of each type's own game."""
        game, rates = self.game, self.rates
        return [
            AACGCostModel(type_game, self.margin, None if rates is None else rates[:, item.columns])
            for item, type_game in zip(game.attackers, game.type_games)
        ] or [self]

    @cached_property
    def tables(self) -> list[PayoffTable]:
        """Each type's table, with a row per model."""
        if self.game.attackers:
            return [model.tables[0] for model in self.type_models]
        rates = stack_rates(self.game) if self.rates is None else self.rates
        return [PayoffTable.from_game(self.game, self.margin, rates)]

    @property
    def nominal(self) -> Scenario:
        """The nominal scenario: without an r_max, the upper end of its range."""
        if self.game.r_max is not None:
            return {}
        return {"r_max": self.game.policy.ranges.get("r_max", (ZERO, ONE))[1]}

    @cached_property
    def uncertainty(self) -> UncertaintySet:
        return create_uncertainty_set(self.game, _build_default_ranges, self.nominal)

    @property
    def minimizes_regret(self) -> bool:
        """Whether r_max has a range but no nominal value, so that no model is the best one."""
        return self.game.r_max is None and "r_max" in self.uncertainty.ranges

    def mix_tables(self, strategy: Mix) -> list[PayoffTable]:
        """Return each type's one-row table of `strategy`."""
        return [table.mix_rows(strategy) for table in self.tables]

    def split_scenario(self, scenario: Scenario) -> list[tuple[float, Scenario]]:
        """Return each type's prior in `scenario`, and `scenario` by the keys of its own game."""
        parts = []
        for item in self.game.attackers:
            prefix = qualify_type_key(item, "attacker.")
            type_scenario = {k.replace(prefix, "attacker."): v for k, v in scenario.items()}
            prior: Number = scenario.get(get_prior_key(item), item.share)
            parts.append((float(prior), type_scenario))
        return parts or [(1, scenario)]

    def compute_row_costs(
        self, tables: list[PayoffTable], scenario: Scenario, *, is_robust: bool = True
    ) -> Vector:
        """Return the expected cost of each row of `tables`, which has a table per type."""
        weighted_costs = [
            prior * table.compute_responses(type_scenario, is_robust=is_robust)[0]
            for table, (prior, type_scenario) in zip(tables, self.split_scenario(scenario))
        ]
        return sum(weighted_costs[1:], weighted_costs[0])

    def compute_strategy_costs(
        self, strategy: Mix, scenarios: Sequence[Scenario], *, is_robust: bool = True
    ) -> list[float]:
        """Return the expected cost of `strategy` in each of `scenarios`."""
        tables = self.mix_tables(strategy)
        return [float(self.compute_row_costs(tables, s, is_robust=is_robust)[0]) for s in scenarios]

    def compute_costs(
        self, strategy: Mix, baseline: Mix, scenarios: Sequence[Scenario]
    ) -> list[ScenarioCosts]:
        is_baseline = strategy.to_key() == baseline.to_key()
        costs = self.compute_strategy_costs(strategy, scenarios)
        baseline_costs = self.compute_strategy_costs(baseline, scenarios, is_robust=is_baseline)
        return list(map(ScenarioCosts, scenarios, costs, baseline_costs))

    def compute_response(self, strategy: Mix, *, is_robust: bool) -> tuple[Number, int]:
        """A margin of 0 also turns off the confidence bounds. The attack is the first type's."""
        tables, is_robust = self.mix_tables(strategy), is_robust and bool(self.margin)
        (cost,) = self.compute_row_costs(tables, self.nominal, is_robust=is_robust)
        _, response = tables[0].compute_response(self.nominal, is_robust=is_robust)
        return tables[0].convert_to_utility(cost, self.nominal), response

    def compute_metrics(self, strategy: Mix, *, is_robust: bool) -> Metrics:
        """Return the metrics of `strategy` at nominal values, pooled over the types."""
        tables = self.mix_tables(strategy)
        type_metrics = [t.compute_metrics(self.nominal, is_robust=is_robust) for t in tables]
        if not self.game.attackers:
            return type_metrics[0]
        priors = [attacker_type.share for attacker_type in self.game.attackers]
        pooled = pool_type_metrics(type_metrics, priors, ("asr", "attacker_payoff_per_sample"))
        return pooled | {"robustness": min(float(table.rates[0, :-1].min()) for table in tables)}

    def compute_outcome(self, strategy: Mix) -> tuple[Number, Metrics]:
        attacked_count = float(self.game.samples * self.game.required_r_max)
        utilities = [
            attacked_count * table.compute_attacker_payoffs({}).max()
            - float(type_game.attacker.initial_cost)
            for table, type_game in zip(self.mix_tables(strategy), self.game.type_games)
        ]
        return self.game.average_over_types(utilities), self.compute_metrics(
            strategy, is_robust=False
        )

    def get_reference_utility(self) -> Number:
        return self.game.samples * self.game.defender.reward

    def find_cell_vertices(self, strategies: Sequence[Mix], ranges: Ranges) -> list[Scenario]:
        """Return the vertices of the cells of `ranges` with constant responses to `strategies`.

        The game has no types. Where responses to the first strategy tie, each cell gets a point.
        """
        (table,) = self.tables
        box = _AttackerBox(table, {k: (v, v) for k, v in self.nominal.items()} | dict(ranges))
        return box.find_cell_vertices([table.mix_rows(strategy) for strategy in strategies])

    def find_critical_scenarios(
        self, strategy: Mix, baseline: Mix, ranges: Ranges
    ) -> list[Scenario]:
        if not isinstance(uncertainty := self.uncertainty, TypeUncertaintySet):
            return self.find_cell_vertices([baseline, strategy], ranges)
        if not (r_max_range := ranges.get("r_max")):
            return []
        # With a launch cost, a type's response may change at an r_max inside the range.
        breakpoints = {
            vertex["r_max"]
            for model, type_ranges in zip(self.type_models, uncertainty.type_ranges)
            for vertex in model.find_cell_vertices(
                [baseline, strategy], {**type_ranges, "r_max": r_max_range}
            )
        }
        vertices = enumerate_box_vertices({k: v for k, v in ranges.items() if k != "r_max"})
        interior = sorted(breakpoints - {*r_max_range, *map(float, r_max_range)})
        return [vertex | {"r_max": r_max} for r_max in interior for vertex in vertices]

    def compute_type_costs(
        self, strategy: Mix, baseline: Mix, scenario: Scenario, type_index: int, ranges: Ranges
    ) -> list[ScenarioCosts]:
        model, r_max = self.type_models[type_index], scenario.get("r_max", self.game.r_max)
        vertices = [
            {key: value for key, value in vertex.items() if key != "r_max"}
            for vertex in model.find_cell_vertices(
                [baseline, strategy], {**ranges, "r_max": (r_max, r_max)}
            )
        ]
        results = model.compute_costs(strategy, baseline, [scenario | v for v in vertices])
        return [result._replace(scenario=vertex) for result, vertex in zip(results, vertices)]

    def is_significant(
        self, strategy: Mix, baseline: Mix, results: Sequence[ScenarioCosts]
    ) -> bool:
        """Test the nominal saving or, when minimising regret, the saving at any box vertex."""
        # The Bonferroni correction: the best of many models tends to be overestimated.
        z_score = compute_z_score(_ALPHA / max(len(self.game.models) - 1, 1))
        tested_count = len(self.uncertainty.scenarios) if self.minimizes_regret else 1
        return any(
            baseline_cost - cost
            > z_score * self._compute_saving_error(strategy, baseline, scenario)
            for scenario, cost, baseline_cost in results[:tested_count]
        )

    def _compute_saving_error(self, strategy: Mix, baseline: Mix, scenario: Scenario) -> float:
        """Return the standard error of the cost of `strategy` minus that of `baseline`."""
        error = 0.0
        for table, (prior, type_scenario) in zip(self.tables, self.split_scenario(scenario)):
            gradient = np.zeros(table.rates.shape)
            clean_weights, attack_weights = table.compute_error_weights(type_scenario)
            for mix, sign in ((strategy.to_floats(), 1), (baseline.to_floats(), -1)):
                _, response = table.mix_rows(mix).compute_response(
                    type_scenario, is_robust=sign > 0
                )
                gradient[mix.actions, -1] += sign * mix.probabilities * clean_weights[response]
                gradient[mix.actions, response] += (
                    sign * mix.probabilities * attack_weights[response]
                )
            # All types are measured on the same samples, so their errors may be fully correlated.
            error += prior * float(np.linalg.norm(gradient * table.errors))
        return error


class _AttackerBox:
    """The attacker's `ranges` as a unit cube, with the launch cost per attacked sample."""

    def __init__(self, table: PayoffTable, ranges: Ranges) -> None:
        self.ranges, self.samples = ranges, table.nominal_values["samples"]
        keys = (*(key, _get_factor_key(key)) for key in _PER_SAMPLE_KEYS)
        self.axes = {key: np.array(ranges[key], dtype=float) for key in keys if key in ranges}
        self.r_max_range, self.launch_cost_range = (
            np.array(ranges.get(key) or [table.nominal_values[key]] * 2, dtype=float)
            for key in ("r_max", _LAUNCH_COST_KEY)
        )
        # Above this cost per sample no attack is profitable, so the axis can end there.
        max_cost = 2 * table.compute_attacker_spread({k: ends[1] for k, ends in self.axes.items()})
        attacked_counts = self.samples * self.r_max_range[::-1].clip(MIN_DIVISOR)
        amortized_range = (self.launch_cost_range / attacked_counts).clip(max=max_cost)
        if amortized_range[0] < amortized_range[1]:
            self.axes[_LAUNCH_COST_KEY] = amortized_range

    def find_cell_vertices(self, mixed_tables: list[PayoffTable]) -> list[Scenario]:
        """Return the vertices of the cells with a constant response to each of `mixed_tables`."""
        if not self.axes:
            return enumerate_box_vertices(self.ranges)
        envelopes = list(map(self._compute_payoff_planes, mixed_tables))
        points = _perturb_tied_vertices(_enumerate_envelope_vertices(envelopes), envelopes[0])
        scenarios = [*self._to_scenarios(point) for point in points]
        other_ranges = {key: ends for key, ends in self.ranges.items() if key not in scenarios[0]}
        other_vertices = enumerate_box_vertices(other_ranges)
        combined = (tuple((a | b).items()) for a in scenarios for b in other_vertices)
        return [{k: v for k, v in items if k in self.ranges} for items in dict.fromkeys(combined)]

    def _to_scenarios(self, point: Vector) -> Iterator[Scenario]:
        """Yield the scenarios at `point`: with a launch cost, at its highest and lowest r_max."""
        scenario = {k: float(ends @ [1 - t, t]) for (k, ends), t in zip(self.axes.items(), point)}
        if _LAUNCH_COST_KEY not in scenario:
            yield scenario
            return
        cost_per_r_max = scenario[_LAUNCH_COST_KEY] * self.samples
        r_max_ends = self.launch_cost_range / cost_per_r_max if cost_per_r_max else self.r_max_range
        for r_max in r_max_ends.clip(*self.r_max_range)[::-1]:
            cost = np.clip(cost_per_r_max * r_max, *self.launch_cost_range)
            yield scenario | {
                "r_max": float(f"{r_max:.15g}"),
                _LAUNCH_COST_KEY: float(f"{cost:.15g}"),
            }

    def _compute_payoff_planes(self, table: PayoffTable) -> Matrix:
        """Return a row per undominated attack: its payoff's slope on each axis, then its intercept.

        The rows are scaled so that all payoffs on the cube lie in [-1, 1].
        """
        axis_count, defaults = len(self.axes), {"r_max": self.r_max_range[1]}
        points = np.vstack([np.eye(axis_count), np.zeros(axis_count)])
        scenarios = (defaults | next(self._to_scenarios(point)) for point in points)
        planes = np.array([table.compute_attacker_payoffs(scenario)[0] for scenario in scenarios]).T
        planes[:, :-1] -= planes[:, -1:]
        slopes, intercepts = planes[:, :-1], planes[:, -1]
        min_payoffs = intercepts + slopes.clip(max=0).sum(axis=1)
        max_payoffs = intercepts + slopes.clip(min=0).sum(axis=1)
        planes = planes[max_payoffs >= min_payoffs.max()]
        return planes / (abs(planes).sum(axis=1).max() or 1)


def _enumerate_envelope_vertices(envelopes: list[Matrix]) -> Matrix:
    """Return the vertices of the cube's cells in which the top plane of each envelope is constant.

    They are projections of the vertices of a polytope that has one more dimension per envelope.
    """
    axis_count, envelope_count = envelopes[0].shape[1] - 1, len(envelopes)
    identity = np.eye(axis_count + envelope_count)
    cube_axes = identity[:axis_count]
    upper_bounds = np.append(np.ones(axis_count), np.full(envelope_count, 3))  # above every plane
    halfspaces = [
        np.column_stack([identity, -upper_bounds]),
        np.column_stack([-cube_axes, np.zeros(axis_count)]),
    ]
    for height_axis, planes in zip(identity[axis_count:], envelopes):
        planes = np.unique(planes.round(_VERTEX_DECIMALS + 2), axis=0)
        normals = planes[:, :-1] @ cube_axes - height_axis
        halfspaces.append(np.column_stack([normals, planes[:, -1]]))
    interior_point = np.append(np.full(axis_count, 0.5), np.full(envelope_count, 2))
    polytope = HalfspaceIntersection(np.vstack(halfspaces), interior_point, qhull_options="Qx Q12")
    vertices = polytope.intersections[:, :axis_count].round(_VERTEX_DECIMALS)
    return np.unique(vertices.clip(0, 1), axis=0)


def _perturb_tied_vertices(vertices: Matrix, planes: Matrix) -> Matrix:
    """Return `vertices`, with a point inside each adjacent cell for one at which `planes` tie."""
    payoffs = vertices @ planes[:, :-1].T + planes[:, -1]
    is_best = payoffs >= payoffs.max(axis=1, keepdims=True) - _TIE_TOLERANCE
    is_tied = is_best.sum(axis=1) > 1
    points, cell_masks = [vertices[~is_tied]], is_best[:, is_best.any(axis=0)].T
    for is_in_cell in np.unique(cell_masks, axis=0):
        boundary, centroid = vertices[is_in_cell & is_tied], vertices[is_in_cell].mean(axis=0)
        points.append(boundary + _INTERIOR_STEP * (centroid - boundary))
    return np.vstack(points)
