"""The search for a mixed strategy over models with a good worst score over several scenarios.

Each scenario has a target response. Every other attack either has a significantly lower payoff
than the target, or its loss counts in the objective. For given targets that is a linear program,
and the local search is over the targets.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import Indices, Matrix, Vector, scale_to_unit_range
from gambit_bridge.core.strategy import Mix
from gambit_bridge.games.aacg.cost_model import MIN_DIVISOR, AACGCostModel, PayoffTable
from gambit_bridge.robust.cost_model import Scenario
from gambit_bridge.solvers.highs import solve_sparse_program
from gambit_bridge.solvers.response_lp import solve_response_program
from gambit_bridge.solvers.robust_stackelberg import round_strategy
from gambit_bridge.solvers.stackelberg import StackelbergBounds

_MAX_TARGET_ATTACKS = 12  # that are tried as a start, besides no attack
_MAX_STEPS = 5  # of the local search from each start
_STARTS_PER_TYPE = 3  # the best strategies against one type that start the search against all
_MAX_MILP_MODELS = 12
_MAX_MILP_ROWS = 200  # with more rows, the MILP takes seconds unless it has half as many models
_SUPPORT_RETENTION = 0.8  # the fraction of a larger support that each reduction step keeps
_ROW_BATCH_SIZE = 50  # violated rows that are added to the MILP at a time
_CONSTRAINT_SLACK = 1e-6  # so that a constraint still holds after rounding
_MAX_COEFFICIENT = 1e6  # beside larger ones, HiGHS would lose the small coefficients
_PAYOFF_DECIMALS = 5  # scenarios whose attacker payoffs agree in these share their starts
_TOLERANCE = 1e-9

type _Targets = tuple[int | None, ...]  # by scenario; with None, every attack's loss counts
type _Solutions = dict[_Targets, _ScoredStrategy | None]  # None if HiGHS found no solution


class ScenarioObjective(NamedTuple):
    """In `scenario`, a strategy scores ``(reference_cost - cost) / scale``."""

    scenario: Scenario
    reference_cost: float
    scale: float
    max_cost: float = np.inf  # a higher cost is infeasible

    @classmethod
    def from_baseline_cost(cls, scenario: Scenario, cost: float) -> ScenarioObjective:
        """Return the objective whose score is the fraction of `cost` that a strategy saves."""
        return cls(scenario, cost, max(cost, MIN_DIVISOR))


class _ScoredStrategy(NamedTuple):
    score: float
    strategy: Mix


def build_saving_objectives(
    model: AACGCostModel, baseline: Mix, scenarios: list[Scenario]
) -> list[ScenarioObjective]:
    """Return the objectives that score the saving over `baseline` in each of `scenarios`."""
    costs = model.compute_strategy_costs(baseline, scenarios, is_robust=False)
    return list(map(ScenarioObjective.from_baseline_cost, scenarios, costs))


def search_strategies(
    model: AACGCostModel, objectives: list[ScenarioObjective], deadline: Deadline
) -> list[Mix]:
    """Return locally optimal strategies against one attacker, by descending worst score."""
    search = _LocalSearch(model, objectives, deadline)
    solutions = search.iterate_targets((None,) * len(objectives), {})
    for objective in search.select_start_objectives():
        if len(objectives) == 1:
            starts, solutions = search.find_starts(solutions)
        else:
            starts, _ = _LocalSearch(model, [objective], deadline).find_starts({})
        for start in starts:
            solutions = search.iterate_targets(search.find_targets(start), solutions)
    ranked = sorted(filter(None, solutions.values()), key=lambda item: -item.score)
    strategies = [item.strategy for item in ranked]
    # The incentive constraints were chosen for the mean model; the best strategy refines them.
    if ranked and search.table.has_heterogeneous_attacks:
        refined = _solve_with_fixed_responses(model, objectives, strategies[0], deadline)
        if (
            refined
            and _compute_worst_score(model, objectives, refined) > ranked[0].score + _TOLERANCE
        ):
            return [refined, *strategies]
    return strategies


def _get_best_score(solutions: _Solutions) -> float:
    return max((item.score for item in solutions.values() if item), default=-np.inf)


def search_bayesian_strategies(
    model: AACGCostModel, baseline: Mix, scenarios: list[Scenario], deadline: Deadline
) -> list[Mix]:
    """Return strategies against several types, by descending worst saving in `scenarios`.

    They are the best against each type alone, and the best that keep all responses to those.
    """
    starts = list[Mix]()
    for type_model, parts in zip(model.type_models, zip(*map(model.split_scenario, scenarios))):
        objectives = build_saving_objectives(type_model, baseline, [part for _, part in parts])
        # Deterring one type in every scenario may be too costly alone, so the nominal scenario is
        # also searched by itself.
        for subset in (objectives, objectives[:1]):
            starts += search_strategies(type_model, subset, deadline)[:_STARTS_PER_TYPE]
    objectives = build_saving_objectives(model, baseline, scenarios)
    improved = (_solve_with_fixed_responses(model, objectives, start, deadline) for start in starts)
    return sorted(
        [*starts, *filter(None, improved)],
        key=partial(_compute_worst_score, model, objectives),
        reverse=True,
    )


def _compute_worst_score(
    model: AACGCostModel, objectives: list[ScenarioObjective], strategy: Mix
) -> float:
    costs = model.compute_strategy_costs(strategy, [item.scenario for item in objectives])
    return min(
        (item.reference_cost - cost) / item.scale if cost <= item.max_cost else -np.inf
        for item, cost in zip(objectives, costs)
    )


def _to_strategy(probabilities: Vector) -> Mix:
    """Return the rounded strategy of an LP solution, without its negligible `probabilities`."""
    probabilities = probabilities * (probabilities > _TOLERANCE)
    return round_strategy(Mix.from_dense(probabilities), use_rationals=True)


def _solve_with_fixed_responses(
    model: AACGCostModel, objectives: list[ScenarioObjective], strategy: Mix, deadline: Deadline
) -> Mix | None:
    """Return the best strategy with the responses of `strategy` in every scenario, if any."""
    scores, constraints = [], []
    for scenario, reference_cost, scale, _ in objectives:
        costs = model.tables[0].compute_initial_costs(scenario)
        for table, (prior, type_scenario) in zip(model.tables, model.split_scenario(scenario)):
            losses, rows = _build_response_constraints(table, strategy, type_scenario)
            costs = costs + prior * losses
            constraints.append(rows)
        scores.append((reference_cost - costs) / scale)
    solution = solve_response_program(np.vstack(constraints), np.array(scores), deadline)
    return _to_strategy(solution.probabilities) if solution else None


def _build_response_constraints(
    table: PayoffTable, strategy: Mix, scenario: Scenario
) -> tuple[Vector, Matrix]:
    """Return each model's loss under the response to `strategy`, and rows that keep that response.

    The response stays the same for any probabilities x with ``rows @ x >= 0``.
    """
    mixed_table, losses = table.mix_rows(strategy), table.compute_losses(scenario)
    _, response = mixed_table.compute_response(scenario, is_robust=True)
    (lower,), (upper,) = mixed_table.compute_payoff_bounds(scenario)
    payoff_gaps = _compute_payoff_gaps(table, scenario, lower.argmax()) - _CONSTRAINT_SLACK
    loss_gaps = (losses[:, [response]] - losses) / max(losses.max(), MIN_DIVISOR)
    return losses[:, response], np.where(upper >= lower.max(), loss_gaps, payoff_gaps).T


def _compute_payoff_gaps(table: PayoffTable, scenario: Scenario, target: int) -> Matrix:
    """Return the lower bound of `target` minus each attack's upper bound, in units of accuracy."""
    lower, upper = table.compute_payoff_bounds(scenario)
    return (lower[:, [target]] - upper) / table.compute_attacker_spread(scenario)


class _LocalSearch:
    """The steps of `search_strategies`. A step that takes `solutions` returns an extended copy."""

    def __init__(
        self, model: AACGCostModel, objectives: list[ScenarioObjective], deadline: Deadline
    ) -> None:
        self.model, self.objectives, self.deadline = model, objectives, deadline
        (self.table,) = model.tables

    def select_start_objectives(self) -> list[ScenarioObjective]:
        """Return, for each distinct row of attacker payoffs, the objective with the most r_max."""
        table, distinct = self.table, {}
        for item in sorted(self.objectives, key=lambda o: table.get_parameter("r_max", o.scenario)):
            payoffs = table.compute_attacker_payoffs(item.scenario)[0]
            distinct[payoffs.round(_PAYOFF_DECIMALS).tobytes()] = item
        return [item._replace(max_cost=np.inf) for item in distinct.values()]

    def find_starts(self, solutions: _Solutions) -> tuple[list[Mix], _Solutions]:
        """Return, for a single objective, the best deterring strategy and the best other one."""
        ((scenario, reference_cost, scale, _),) = self.objectives
        payoffs = self.table.compute_attacker_payoffs(scenario)
        no_attack_index, can_deter = payoffs.shape[1] - 1, payoffs.min(axis=0).max() <= 0
        solutions = self._solve_targets((None,), solutions)
        if can_deter:
            solutions = self._solve_targets((no_attack_index,), solutions)
        candidates = [solutions[None,]]
        # If attacks differ only in their success rate, the best response is the most harmful one.
        if self.table.has_heterogeneous_attacks:
            losses = self.table.compute_losses(scenario)
            bounds = StackelbergBounds(
                scale_to_unit_range(-losses), scale_to_unit_range(-payoffs), self.deadline
            )
            utility_bounds = bounds.compute_shared_bounds()[:no_attack_index]
            for target in np.argsort(-utility_bounds)[:_MAX_TARGET_ATTACKS].tolist():
                min_loss = losses.max() - np.ptp(losses) * utility_bounds[target]
                if (reference_cost - min_loss) / scale > _get_best_score(solutions) + _TOLERANCE:
                    solutions = self._solve_targets((target,), solutions)
                    candidates.append(solutions[target,])
        deterring = solutions[no_attack_index,] if can_deter else None
        best = max(filter(None, candidates), key=lambda item: item.score, default=None)
        return [item.strategy for item in (deterring, best) if item], solutions

    def iterate_targets(self, targets: _Targets, solutions: _Solutions) -> _Solutions:
        """Alternately solve for `targets`, and replace them with the responses to the solution."""
        for _ in range(_MAX_STEPS):
            if targets in solutions:
                break
            solutions = self._solve_targets(targets, solutions)
            if solution := solutions[targets]:
                targets = self.find_targets(solution.strategy)
        return solutions

    def find_targets(self, strategy: Mix) -> _Targets:
        """Return each scenario's best response to `strategy`; None if it has the maximum loss."""
        table, targets = self.table.mix_rows(strategy), list[int | None]()
        for scenario, *_ in self.objectives:
            (losses,) = table.compute_losses(scenario)
            _, response = table.compute_response(scenario, is_robust=True)
            is_worst = losses[response] >= losses.max()
            targets.append(
                None if is_worst else int(table.compute_payoff_bounds(scenario)[0].argmax())
            )
        return tuple(targets)

    def _solve_targets(self, targets: _Targets, solutions: _Solutions) -> _Solutions:
        """Return `solutions` with the best strategy found for `targets`."""
        if targets in solutions:
            return solutions
        scored = (
            _ScoredStrategy(_compute_worst_score(self.model, self.objectives, item), item)
            for item in map(_to_strategy, self._solve_programs(targets, _get_best_score(solutions)))
        )
        return solutions | {targets: max(scored, key=lambda item: item.score, default=None)}

    def _solve_programs(self, targets: _Targets, min_score: float) -> Iterator[Vector]:
        """Yield the LP's probabilities and, with initial costs, those on ever smaller supports.

        The reduction stops once the relaxation scores below `min_score`.
        """
        blocks = [*self._build_blocks(*pair) for pair in zip(self.objectives, targets)]
        rows, cost_factors, weights = (np.concatenate(parts) for parts in zip(*blocks))
        # The probabilities sum to 1, so a row's lower bound can be subtracted from its entries.
        lower_bounds = np.where(weights < 1, _CONSTRAINT_SLACK, 0)
        rows = rows.clip(-_MAX_COEFFICIENT, _MAX_COEFFICIENT) - lower_bounds[:, None]
        # Charging each initial cost in proportion to its model's probability is a relaxation.
        initial_costs = np.outer(cost_factors, self.table.initial_costs)
        relaxed, model_count = rows - initial_costs, rows.shape[1]
        models = np.arange(model_count)
        max_count = _MAX_MILP_MODELS if len(rows) <= _MAX_MILP_ROWS else _MAX_MILP_MODELS // 2
        while solution := solve_response_program(
            relaxed[:0, models], relaxed[:, models], self.deadline, payoff_weights=weights
        ):
            probabilities = np.bincount(models, solution.probabilities, model_count)
            yield probabilities
            support_size = np.count_nonzero(probabilities > _TOLERANCE)
            if not initial_costs.any() or support_size == 1 or solution.value < min_score:
                return
            dual_scores = solution.program.get_duals() @ relaxed
            ranking = np.lexsort([-dual_scores, -probabilities])
            models = ranking[: max(int(_SUPPORT_RETENTION * support_size), max_count)]
            if support_size <= max_count:
                matrix = np.column_stack([rows[:, models], -initial_costs[:, models], -weights])
                slacks = relaxed @ probabilities - weights * solution.value
                tightest_rows = np.argsort(slacks)[:_ROW_BATCH_SIZE]
                optimum = _solve_fixed_charge_program(matrix, tightest_rows, self.deadline)
                if optimum is not None:
                    yield np.bincount(models, optimum, model_count)
                return

    def _build_blocks(
        self, objective: ScenarioObjective, target: int | None
    ) -> list[tuple[Matrix, Vector, Vector]]:
        """Return blocks of ``rows @ x - cost_factors * initial cost >= weights * score``.

        A constraint has a tiny weight instead of 0, so that every program is feasible: proving
        infeasibility takes much longer.
        """

        def build_block(
            values: Matrix, factor: float, weight: float
        ) -> tuple[Matrix, Vector, Vector]:
            return values.T, np.full(values.shape[1], factor), np.full(values.shape[1], weight)

        table, (scenario, reference_cost, scale, max_cost) = self.table, objective
        losses, blocks = table.compute_losses(scenario), []
        cost_factor = table.get_parameter("defender.initial_cost", scenario) / scale
        if target is not None:
            payoff_gaps = _compute_payoff_gaps(table, scenario, target)
            # Each attack gets the condition that the mean model is closer to satisfying.
            _, attack_weights = table.compute_error_weights(scenario)
            loss_gaps = (losses[:, [target]] - losses) / max(attack_weights[0], MIN_DIVISOR)
            is_excluded = payoff_gaps.mean(axis=0) > loss_gaps.mean(axis=0)
            blocks.append(build_block(payoff_gaps[:, is_excluded], 0, _CONSTRAINT_SLACK))
            losses = losses[:, ~is_excluded]
        if max_cost < np.inf:
            blocks.append(build_block((max_cost - losses) / scale, cost_factor, _CONSTRAINT_SLACK))
        return [*blocks, build_block((reference_cost - losses) / scale, cost_factor, 1)]


def _solve_fixed_charge_program(
    matrix: Matrix, active_rows: Indices, deadline: Deadline
) -> Vector | None:
    """Return the probabilities that maximise the score subject to ``matrix @ variables >= 0``.

    The variables are the probabilities, a binary for each model's use, and the score. Row
    generation starts from `active_rows`. Returns None if HiGHS finds no solution.
    """
    count = matrix.shape[1] // 2
    identity, binaries = np.eye(count), np.arange(count, 2 * count)
    linking_rows = np.column_stack([-identity, identity, np.zeros(count)])
    simplex_row = np.arange(2 * count + 1) < count
    bounds = np.append(np.zeros(2 * count), -np.inf), np.append(np.ones(2 * count), np.inf)
    costs = np.append(np.zeros(2 * count), -1)
    active_rows = np.append(active_rows, matrix[:, -1].argmin())  # this one bounds the score
    while True:
        constraints = np.vstack([simplex_row, linking_rows, matrix[active_rows]])
        inequality_count, (rows, columns) = len(constraints) - 1, constraints.nonzero()
        lower, upper = (np.append(1, np.full(inequality_count, end)) for end in (0.0, np.inf))
        entries = rows, columns, constraints[rows, columns]
        solution = solve_sparse_program(costs, bounds, entries, (lower, upper), deadline, binaries)
        if solution is None:
            return None
        slacks = matrix @ solution.point
        slacks[active_rows] = 0
        if not (violated_count := np.count_nonzero(slacks < -_TOLERANCE)):
            return solution.point[:count] * solution.point[binaries].round()
        violated_rows = np.argsort(slacks)[: min(_ROW_BATCH_SIZE, violated_count)]
        active_rows = np.append(active_rows, violated_rows)
