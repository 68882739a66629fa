"""The search for the strategy with the best worst-case saving. See docs/methods.md.

A seed strategy fixes the responses. In each scenario the best response to the seed is the target,
attacks with no more damage count in the objective, and all others must pay less than the target.
The best strategy under those constraints is a linear program.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from gambit_bridge.core.rational import Indices, Mask, Matrix, Vector
from gambit_bridge.core.strategy import Mix
from gambit_bridge.equilibrium.verification import compute_expected_pure_utilities
from gambit_bridge.games.measured.cost_model import (
    EvasionBounds,
    MeasuredCostModel,
    compute_response_damages,
    compute_worst_damage,
    filter_attacker_keys,
    interpolate_scenario,
)
from gambit_bridge.games.measured.game import MeasuredGame
from gambit_bridge.games.roc.capped_survival_search import BUDGET_SLACK, NOMINAL_WEIGHT
from gambit_bridge.games.roc.cost_model import compute_multi_attempt_evasion
from gambit_bridge.robust.attacker_types import TypeUncertaintySet, get_prior_key, qualify_type_key
from gambit_bridge.robust.cost_model import Scenario
from gambit_bridge.robust.problem import Candidate, PolicyProblem
from gambit_bridge.robust.statistics import compute_savings
from gambit_bridge.robust.uncertainty import UncertaintySet, enumerate_box_vertices
from gambit_bridge.solvers.response_lp import solve_response_program
from gambit_bridge.solvers.robust_stackelberg import pad_margin, round_strategy

_BREAKPOINT_OFFSET = 1e-7  # of a range, to each side of a change in the response to the baseline
_MAX_COST_RATIO = 1e6  # to the baseline's cost; a costlier row would get a negligible probability
_DAMAGE_WEIGHTS = np.geomspace(1, 8, 7)  # each selects a seed, by background plus weighted damage
_MAX_LINEARIZATIONS = 4  # of the evasion probability over several attempts
_MIN_IMPROVEMENT = 1e-3  # percentage points
_COST_TOLERANCE = 1e-9


def list_search_vertices(
    model: MeasuredCostModel, uncertainty: UncertaintySet, baseline: Mix
) -> list[Scenario]:
    """Return the nominal scenario, and the vertices of `uncertainty` that the search considers.

    With attacker types there are too many. Each type then takes each of its own vertices once,
    with the priors that maximise the baseline's cost, and with those that minimise it.
    """
    if not isinstance(uncertainty, TypeUncertaintySet) or not uncertainty.ranges:
        return uncertainty.scenarios
    types, scenarios = uncertainty.attacker_types, [uncertainty.nominal]
    type_vertices = [
        enumerate_box_vertices({qualify_type_key(attacker_type, k): v for k, v in ranges.items()})
        for attacker_type, ranges in zip(types, uncertainty.type_ranges)
    ]
    costs = np.array([model.compute_scenario_cost(baseline, {}, k) for k in range(len(types))])
    max_count = max(map(len, type_vertices))
    for shared, sign, index in product(uncertainty.scenarios[1:], (1, -1), range(max_count)):
        priors = dict(
            zip(map(get_prior_key, types), uncertainty.maximize_over_priors(sign * costs))
        )
        overrides = {**vertices[index % len(vertices)] for vertices in type_vertices}
        scenarios.append(shared | priors | overrides)
    return scenarios


@dataclass(frozen=True, eq=False)
class MultistartSearch:
    """Savings in `scenarios` are upper bounds on the worst case over the whole uncertainty set."""

    problem: PolicyProblem[MeasuredCostModel]

    @property
    def baseline_row(self) -> int:
        return int(self.problem.baseline.actions[0])

    @cached_property
    def scenarios(self) -> list[Scenario]:
        """The model's vertices, and both sides of each change in the response to the baseline."""
        model, ranges = self.problem.model, self.problem.uncertainty.ranges
        scenarios = list(model.vertices)
        evasion = model.get_evasion_matrices({}).measured[self.baseline_row]
        for vertex, key in product(model.vertices[1:], filter_attacker_keys(ranges)):
            for fraction in model.find_breakpoints(vertex, key, ranges, evasion):
                sides = max(fraction - _BREAKPOINT_OFFSET, 0), min(fraction + _BREAKPOINT_OFFSET, 1)
                scenarios += [interpolate_scenario(vertex, key, ranges, side) for side in sides]
        return list({tuple(scenario.items()): scenario for scenario in scenarios}.values())

    @cached_property
    def baseline_costs(self) -> Vector:
        return self._compute_costs(self.problem.baseline)

    def _compute_costs(self, strategy: Mix) -> Vector:
        model = self.problem.model
        return np.array([model.compute_scenario_cost(strategy, case) for case in self.scenarios])

    @cached_property
    def pure_savings(self) -> Vector:
        """Each row's lowest saving in `scenarios`, in percentage points."""
        model = self.problem.model
        savings = np.full(model.game.shape[0], np.inf)
        for scenario, baseline_cost in zip(self.scenarios, self.baseline_costs):
            game = model.apply_scenario(scenario).game
            evasion = model.get_evasion_matrices(scenario).repeat_attempts(model.attempt_count)
            costs = game.background + compute_worst_damage(game, evasion, model.margin)
            savings = np.minimum(savings, 100 * compute_savings(costs, baseline_cost))
        savings[self.baseline_row] = 0
        return savings

    def search_candidates(self, rows: Indices, seeds: Iterable[Mix]) -> list[Candidate]:
        """Return the strategies over `rows` that are found from some pure seeds and `seeds`."""
        game = self.problem.model.game
        if not self.baseline_costs.all():  # nothing can save on a cost of zero
            return []
        background = game.background[rows]
        damages = -compute_expected_pure_utilities(game)[rows] - background
        weighted_costs = background + _DAMAGE_WEIGHTS[:, None] * damages
        seed_rows = rows[weighted_costs.argmin(axis=1)].tolist()
        seed_rows += [self.baseline_row, int(rows[self.pure_savings[rows].argmax()])]
        results: dict[int, Candidate | None] = {}
        while seed_rows:
            for row in dict.fromkeys(seed_rows):
                results[row] = self._search_from_seed(Mix.pure(row, False), rows)
            if game.kinds:
                break
            # The target attack is just below the seed, so nearby seeds give other targets.
            best_row = max(results, key=lambda row: _get_upper_bound(results[row]))
            seed_rows = [row for row in self._list_neighbors(best_row) if row not in results]
        candidates = [*results.values(), *(self._search_from_seed(seed, rows) for seed in seeds)]
        return [candidate for candidate in candidates if candidate]

    def _list_neighbors(self, point: int) -> Iterator[int]:
        """Yield the lattice points at several distances from `point` along each axis."""
        shape = self.problem.model.game.lattice.shape
        for axis, size in enumerate(shape):
            for distance, sign in product({1, 2, size // 16, size // 6} - {0}, (-1, 1)):
                coordinates = list(np.unravel_index(point, shape))
                coordinates[axis] += sign * distance
                yield int(np.ravel_multi_index(coordinates, shape, mode="clip"))

    def _search_from_seed(self, seed: Mix, rows: Indices) -> Candidate | None:
        """Return the best strategy over `rows` that keeps the responses to `seed`, if any."""
        program, best = _FixedResponseProgram(self, seed), None
        rows, max_support = program.filter_rows(rows), self.problem.options.max_support
        for _ in range(1 if self.problem.model.attempt_count == 1 else _MAX_LINEARIZATIONS):
            reference = best.strategy if best else seed
            strategy = program.solve(rows, reference)
            while strategy and len(strategy.actions) > max_support:
                # Drop the least likely rows, at most a third of them at once.
                count = max(max_support, 2 * len(strategy.actions) // 3)
                most_probable = np.argsort(-strategy.probabilities)[:count]
                strategy = program.solve(np.sort(strategy.actions[most_probable]), reference)
            if not strategy:
                break
            savings = compute_savings(self._compute_costs(strategy), self.baseline_costs)
            if (saving := 100 * float(savings.min())) < _get_upper_bound(best) + _MIN_IMPROVEMENT:
                break
            best = Candidate(strategy, saving)
        return best


def _get_upper_bound(candidate: Candidate | None) -> float:
    return candidate.upper_bound if candidate else -np.inf


@dataclass(frozen=True)
class _ResponseConstraint:
    """The `target` attack of one type's `game` in one scenario.

    The attacks in `is_counted` enter the objective; each other one has an incentive constraint.
    """

    game: MeasuredGame
    target: int
    is_counted: Mask

    @classmethod
    def from_evasion(cls, game: MeasuredGame, evasion: EvasionBounds) -> _ResponseConstraint:
        measured = EvasionBounds.from_measured(evasion.measured)
        target = int(compute_response_damages(game, measured).argmax())
        response_damages = compute_response_damages(game, evasion)
        damage = np.append(game.damage, 0)
        expected_damages = game.compute_attack_damages(evasion.for_damage)
        is_harmless = (damage <= damage[target]) & (expected_damages <= response_damages.max())
        # An attack that is a best response within its confidence bound cannot be excluded near
        # the seed, so its damage enters the objective instead of an incentive constraint.
        return cls(game, target, is_harmless | (response_damages >= 0))


class _FixedResponseProgram:
    """The linear programs that keep each type's response to `seed` in each scenario."""

    def __init__(self, search: MultistartSearch, seed: Mix) -> None:
        self.search, self.model, self.seed = search, search.problem.model, seed
        self.constraints: list[list[_ResponseConstraint]] = []  # by scenario, then by type
        for scenario in search.scenarios:
            evasion = self.model.get_evasion_matrices(scenario).average_rows(seed)
            evasion = evasion.repeat_attempts(self.model.attempt_count)
            games = self.model.apply_scenario(scenario).game.type_games
            self.constraints.append([_ResponseConstraint.from_evasion(g, evasion) for g in games])

    def filter_rows(self, rows: Indices) -> Indices:
        """Return the `rows` that never detect a target which always evades the seed."""
        if self.model.game.kinds:
            return rows
        evasion = self.model.get_evasion_matrices({}).measured
        targets = {item.target for constraints in self.constraints for item in constraints}
        columns = np.fromiter(targets - {evasion.shape[1]}, int)  # without "no attack"
        is_undetected = (evasion[np.ix_(self.seed.actions, columns)] == 1).all(axis=0)
        is_compatible = evasion[np.ix_(rows, columns[is_undetected])] == 1
        return rows[is_compatible.all(axis=1)]

    def solve(self, rows: Indices, reference: Mix) -> Mix | None:
        """Return the best strategy over `rows`, with evasion linearised at `reference`.

        A scenario's cost is a maximum over attacks, whose rows are added as they are violated.
        """
        model, problem = self.model, self.search.problem
        backgrounds = [model.apply_scenario(case).game.background[rows] for case in model.vertices]
        max_cost = _MAX_COST_RATIO * self.search.baseline_costs.min()
        rows = rows[np.max(backgrounds, axis=0) < max_cost]
        if not len(rows):
            return None
        constraints, fpr = self._build_incentive_rows(rows, reference), model.game.lattice.fpr
        budget = None if model.game.policy.budget is None else float(model.game.policy.budget)
        if budget:
            constraints = np.vstack([constraints, 1 - BUDGET_SLACK - fpr[rows] / budget])
        costs = self._build_cost_rows(rows, reference, reference)
        tie_breaker, deadline = -NOMINAL_WEIGHT * costs[0], problem.options.deadline
        while solution := solve_response_program(
            constraints, -costs, deadline, tie_breaker=tie_breaker
        ):
            probabilities = solution.probabilities
            strategy = round_strategy(Mix.from_dense(probabilities, rows), False)
            new_costs = self._build_cost_rows(rows, reference, strategy)
            is_violated = (
                new_costs @ probabilities > (costs @ probabilities).max() + _COST_TOLERANCE
            )
            if not is_violated.any():
                meets_budget = budget is None or strategy.compute_expectation(fpr) <= budget
                return strategy if meets_budget else None
            costs = np.vstack([costs, new_costs[is_violated]])
        return None

    def _linearize(self, evasion: Matrix, rows: Indices, reference: Mix) -> Matrix:
        """Return `rows` of the tangent, at `reference`, to `evasion` over all attempts."""
        if (count := self.model.attempt_count) == 1:
            return evasion[rows]
        single = reference.compute_expectation(evasion).clip(max=1)
        slopes = count * (1 - single) ** (count - 1)
        return compute_multi_attempt_evasion(single, count) + slopes * (evasion[rows] - single)

    def _build_incentive_rows(self, rows: Indices, reference: Mix) -> Matrix:
        """Return each target's payoff gap over each constrained attack, minus the margin."""
        blocks = {}
        for scenario, constraints in zip(self.search.scenarios, self.constraints):
            evasion = self.model.get_evasion_matrices(scenario)
            for constraint in constraints:
                game, target, is_counted = constraint.game, constraint.target, constraint.is_counted
                # Scenarios that differ only in the defender's costs have the same constraints.
                incentives = id(evasion.for_payoff), game.penalty, game.reward.tobytes()
                if (key := (incentives, target, is_counted.tobytes())) in blocks:
                    continue
                payoffs, upper_payoffs = (
                    game.compute_attack_payoffs(self._linearize(matrix, rows, reference))
                    for matrix in (evasion.measured, evasion.for_payoff)
                )
                gaps = (payoffs[:, [target]] - upper_payoffs[:, ~is_counted]).T
                payoff_range = game.compute_attacker_payoff_range() or 1
                gaps = gaps / payoff_range - pad_margin(self.model.margin)
                blocks[key] = gaps[gaps.min(axis=1) < 0]
        return np.vstack(list(blocks.values()))

    def _build_cost_rows(self, rows: Indices, reference: Mix, strategy: Mix) -> Matrix:
        """Return, by scenario, the cost of `rows` as a fraction of the baseline's.

        Each type makes the counted attack that does the most damage to `strategy`.
        """
        costs = []
        for scenario, constraints in zip(self.search.scenarios, self.constraints):
            matrix, damages = self.model.get_evasion_matrices(scenario).for_damage, []
            evasion = strategy.probabilities @ self._linearize(matrix, strategy.actions, reference)
            for constraint in constraints:
                game = constraint.game
                counted = np.where(constraint.is_counted, game.compute_attack_damages(evasion), -1)
                attack = slice(counted.argmax(), counted.argmax() + 1)  # empty for "no attack"
                column = self._linearize(matrix[:, game.attack_columns[attack]], rows, reference)
                damages.append(column @ game.damage[attack])
            game = self.model.apply_scenario(scenario).game
            costs.append(game.background[rows] + game.average_over_types(damages))
        return np.array(costs) / self.search.baseline_costs[:, None]
