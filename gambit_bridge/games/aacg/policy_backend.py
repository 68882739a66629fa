"""The policy over models: the best worst-case saving or, without an r_max, the minimax regret.

With an attack function, fitting alternates with attacking the fitted strategy: a double oracle
(McMahan et al., 2003).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from typing import Any

import numpy as np

from gambit_bridge.core.deadline import Deadline, report_stage
from gambit_bridge.core.errors import (
    AttackError,
    InputError,
    TimeLimitError,
    format_value,
    format_values,
)
from gambit_bridge.core.rational import Vector, to_rationals
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import parse_probability
from gambit_bridge.games.aacg.cost_model import (
    ATTACKER_COST_KEYS,
    MIN_DIVISOR,
    AACGCostModel,
    PayoffTable,
    get_aacg_nominal_parameters,
)
from gambit_bridge.games.aacg.game import AACGame, stack_rates
from gambit_bridge.games.aacg.local_search import (
    ScenarioObjective,
    build_saving_objectives,
    search_bayesian_strategies,
    search_strategies,
)
from gambit_bridge.io.serialization import build_game_context
from gambit_bridge.policy.schema import MeasurementRecord, Metrics, RegretRecord, TableRecord
from gambit_bridge.robust.attacker_types import (
    TypeUncertaintySet,
    add_type_parameters,
    qualify_type_key,
)
from gambit_bridge.robust.cost_model import Scenario, ScenarioCosts
from gambit_bridge.robust.problem import (
    Candidate,
    FitOptions,
    PolicyBackend,
    PolicyProblem,
    SignificanceTest,
    create_policy_backend,
    find_named_baseline,
    validate_no_threshold_settings,
)
from gambit_bridge.robust.selection import (
    AttackFunction,
    Selection,
    select_candidate,
    select_strategy,
    select_with_attack,
)
from gambit_bridge.robust.statistics import compute_savings
from gambit_bridge.robust.uncertainty import clip_to_ranges

TABLE_ATTRIBUTES = ("models", "accuracy", "rates")  # those that a table's fingerprint covers
MAX_ADAPTIVE_ATTACKS = 30
_CONVERGENCE_GAP = 0.1  # percentage points of the objective that an unattacked strategy may gain
_ROBUSTNESS_LOSS = 0.2  # the fraction of every robustness that the stress case removes
_MAX_MIXED_CANDIDATES = 3  # the search's best strategies are evaluated in the whole box


def _list_search_scenarios(model: AACGCostModel, strategy: Mix) -> list[Scenario]:
    """Return the nominal scenario, and the vertices of the cells of the responses to `strategy`."""
    vertices = model.find_cell_vertices([strategy], model.uncertainty.ranges)
    return [model.nominal, *(vertex for vertex in vertices if vertex != model.nominal)]


def _list_extreme_scenarios(uncertainty: TypeUncertaintySet) -> list[Scenario]:
    """Return the nominal scenario, then each shared vertex with the two extremes of the types.

    At one extreme every type has its highest reward and lowest costs; at the other, the reverse.
    """
    extremes = [
        {
            qualify_type_key(attacker_type, key): ends[has_max_payoffs == ("reward" in key)]
            for attacker_type, ranges in zip(uncertainty.attacker_types, uncertainty.type_ranges)
            for key, ends in ranges.items()
        }
        for has_max_payoffs in (True, False)
    ]
    nominal, *vertices = uncertainty.scenarios
    return [nominal, *(vertex | extreme for vertex in vertices for extreme in extremes)]


@dataclass(frozen=True, eq=False)
class RegretEvaluator:
    """Regrets against one attacker: a cost minus that of the best strategy for the scenario."""

    model: AACGCostModel
    deadline: Deadline
    _optimum_cache: dict[object, PayoffTable] = field(default_factory=dict)

    def compute_min_cost(self, scenario: Scenario) -> float:
        """Return the cost of the best strategy that the search finds for `scenario` alone."""
        if (key := tuple(sorted(scenario.items()))) not in self._optimum_cache:
            (table,) = self.model.tables
            pure_costs, _ = table.compute_responses(scenario, is_robust=True)
            objective = ScenarioObjective.from_baseline_cost(scenario, pure_costs.min())
            strategies = search_strategies(self.model, [objective], self.deadline)
            self._optimum_cache[key] = min(
                map(table.mix_rows, [Mix.pure(int(pure_costs.argmin())), *strategies]),
                key=lambda mixed_table: mixed_table.compute_response(scenario, is_robust=True)[0],
            )
        return self._optimum_cache[key].compute_response(scenario, is_robust=True)[0]

    def compute_regret(self, strategy: Mix, cutoff: float = np.inf) -> float:
        """Return the worst regret of `strategy`, or a lower bound that is at least `cutoff`."""
        scenarios = self.model.uncertainty.scenarios + _list_search_scenarios(self.model, strategy)
        costs = list(zip(scenarios, self.model.compute_strategy_costs(strategy, scenarios)))
        for table in self._optimum_cache.values() if cutoff < np.inf else []:
            bound = max(cost - table.compute_response(s, is_robust=True)[0] for s, cost in costs)
            if bound >= cutoff:
                return bound
        return max(0, *(cost - self.compute_min_cost(scenario) for scenario, cost in costs))

    @cached_property
    def vertex_regrets(self) -> Vector:
        """Each model's worst regret at the box's vertices: a lower bound on its worst regret."""
        model = self.model
        regrets = [
            model.compute_row_costs(model.tables, scenario) - self.compute_min_cost(scenario)
            for scenario in model.uncertainty.scenarios
        ]
        return np.max(regrets, axis=0)

    def find_minimax_model(self) -> Mix:
        """Return the pure strategy with the lowest worst regret."""
        best_model, min_regret = 0, np.inf
        for model in np.argsort(self.vertex_regrets, kind="stable").tolist():
            if self.vertex_regrets[model] >= min_regret:
                break
            if (regret := self.compute_regret(Mix.pure(model), min_regret)) < min_regret:
                best_model, min_regret = model, regret
        return Mix.pure(best_model)

    def build_record(self, strategy: Mix, best_fixed: Mix) -> RegretRecord:
        """Return the worst regrets of `strategy` and of the pure strategy `best_fixed`."""
        return RegretRecord(
            policy=self.compute_regret(strategy),
            best_fixed=self.compute_regret(best_fixed),
            model=self.model.game.models[best_fixed.actions[0]],
        )


@dataclass(frozen=True, eq=False)
class AACGPolicyBackend(PolicyBackend[AACGCostModel]):
    """The searches over models.

    Attributes
    ----------
    source_game
        The game without the columns of `measurements`.
    regret
        Set if the objective is the worst regret, as a percentage of `regret_scale`.
    """

    source_game: AACGame
    regret: RegretEvaluator | None = None
    regret_scale: float = 1
    measurements: Sequence[MeasurementRecord] = ()

    @property
    def _requires_saving(self) -> bool:
        return self.problem.significance_test is SignificanceTest.EACH

    def list_pure_candidates(self) -> Iterable[Candidate]:
        """Evaluating a model in the whole box is slow, so each has a bound from the vertices."""
        problem, model = self.problem, self.problem.model
        if not self._requires_saving:
            return [Candidate(problem.best_fixed)]
        scenarios = problem.uncertainty.scenarios
        if isinstance(problem.uncertainty, TypeUncertaintySet):
            scenarios = _list_extreme_scenarios(problem.uncertainty)
        costs = np.array([model.compute_row_costs(model.tables, item) for item in scenarios])
        baseline_costs = model.compute_strategy_costs(problem.baseline, scenarios, is_robust=False)
        savings = 100 * compute_savings(costs, np.array(baseline_costs)[:, None]).min(axis=0)
        # A model that ties with the baseline cannot be selected. It is still evaluated if it ranks
        # before the baseline, so that an insignificant nominal saving is reported.
        (baseline_row,) = problem.baseline.actions
        preceding = savings[:baseline_row] if savings[baseline_row] >= 0 else savings
        preceding[preceding == 0] = np.nextafter(0, 1)
        bounds = -100 * self.regret.vertex_regrets / self.regret_scale if self.regret else savings
        rows = np.flatnonzero(savings >= 0).tolist()
        return [Candidate(problem.baseline), *(Candidate(Mix.pure(i), bounds[i]) for i in rows)]

    def search_mixed_candidates(self) -> Iterable[Candidate]:
        problem, deadline = self.problem, self.problem.options.deadline
        model, baseline = problem.model, problem.baseline
        if isinstance(problem.uncertainty, TypeUncertaintySet):
            scenarios = _list_extreme_scenarios(problem.uncertainty)
            strategies = search_bayesian_strategies(model, baseline, scenarios, deadline)
        else:
            scenarios = _list_search_scenarios(model, baseline)
            objectives = build_saving_objectives(model, baseline, scenarios)
            if self.regret:
                objectives = [
                    ScenarioObjective(
                        scenario,
                        self.regret.compute_min_cost(scenario),
                        self.regret_scale,
                        baseline_cost if self._requires_saving else np.inf,
                    )
                    for scenario, baseline_cost, *_ in objectives
                ]
            strategies = search_strategies(model, objectives, deadline)
        distinct = {item.to_key(): item for item in strategies if len(item.actions) > 1}
        return map(Candidate, islice(distinct.values(), _MAX_MIXED_CANDIDATES))

    def compute_metrics(self, strategy: Mix) -> Metrics:
        return self.problem.model.compute_metrics(strategy, is_robust=True)

    def compute_stress_cases(self, strategy: Mix) -> Iterable[tuple[str, ScenarioCosts]]:
        model, baseline = self.problem.model, self.problem.baseline
        nominal = model.nominal
        cases: dict[str, Scenario] = (
            {} if self.regret else {"no_attack": {"r_max": 0}, "all_attacked": {"r_max": 1}}
        )
        without_costs = nominal | dict.fromkeys(ATTACKER_COST_KEYS, 0)
        if any(
            np.any(t.compute_attacker_payoffs(nominal) < t.compute_attacker_payoffs(without_costs))
            for t in model.tables
        ):
            cases["free_attacks"] = without_costs
        yield from zip(cases, model.compute_costs(strategy, baseline, list(cases.values())))
        if len(strategy.actions) > 1:
            initial_costs = model.tables[0].compute_initial_costs(nominal)
            losses = model.compute_row_costs(model.tables, nominal) - initial_costs
            expected_loss = strategy.to_floats().compute_expectation(losses)
            cost = float(expected_loss + initial_costs[strategy.actions].sum())
            (baseline_cost,) = model.compute_strategy_costs(baseline, [nominal], is_robust=False)
            yield "sees_draw", ScenarioCosts(nominal, cost, baseline_cost)
        rates = stack_rates(model.game)
        rates[:, :-1] *= 1 - _ROBUSTNESS_LOSS
        (costs,) = replace(model, rates=rates).compute_costs(strategy, baseline, [nominal])
        yield "stronger_attack", costs._replace(scenario={"robustness_lost": _ROBUSTNESS_LOSS})

    def build_metadata(self, strategy: Mix) -> dict[str, Any]:
        game, model = self.source_game, self.problem.model
        metadata: dict[str, Any] = {
            **build_game_context(game),
            "measured_utility": model.compute_response(strategy, is_robust=False)[0],
            "table": TableRecord(
                fingerprint=game.compute_fingerprint(TABLE_ATTRIBUTES),
                attacks=list(game.attacks),
                capped=model.game.transfer,
            ),
        }
        if self.regret:
            metadata["regret"] = self.regret.build_record(strategy, self.problem.best_fixed)
        if self.measurements:
            metadata["measured"] = list(self.measurements)
        return metadata


def prepare_aacg_game(game: AACGame) -> AACGame:
    """Validate the ``[policy]`` settings, and return `game` with its values clipped to them."""
    game = clip_to_ranges(game, add_type_parameters(game, get_aacg_nominal_parameters))
    validate_no_threshold_settings(game)
    parse_probability(game.policy.ranges.get("r_max", [0])[-1], "the range of r_max")
    if game.attackers and game.r_max is None:
        raise InputError(
            "a policy against [[attackers]] needs an r_max. Give its nominal value, and its range "
            "in policy.ranges"
        )
    return game


@create_policy_backend.register
def _create_backend(game: AACGame, options: FitOptions) -> AACGPolicyBackend:
    game = prepare_aacg_game(game)
    model, named_baseline = AACGCostModel(game, options.margin), find_named_baseline(game)
    regret = RegretEvaluator(model, options.deadline) if model.minimizes_regret else None
    pure_costs = model.compute_row_costs(model.tables, model.nominal)
    best_fixed = regret.find_minimax_model() if regret else Mix.pure(int(pure_costs.argmin()))
    baseline = named_baseline or best_fixed
    # Without an r_max no model is the best, so only a baseline that the user names must be beaten.
    test = SignificanceTest.EACH if named_baseline or not regret else SignificanceTest.NONE
    problem = PolicyProblem(
        game, model, model.uncertainty, baseline, best_fixed, options, significance_test=test
    )
    if not regret:
        return AACGPolicyBackend(problem, game)
    scale = max(float(pure_costs[baseline.actions[0]]), MIN_DIVISOR)

    def compute_objective(strategy: Mix, cutoff: float) -> float:
        return -regret.compute_regret(strategy, -cutoff * (scale / 100)) / (scale / 100)

    return AACGPolicyBackend(replace(problem, objective=compute_objective), game, regret, scale)


@select_with_attack.register
def _run_double_oracle(
    game: AACGame, options: FitOptions, attack: AttackFunction
) -> tuple[AACGPolicyBackend, Selection]:
    """Select a strategy that was attacked, and is nearly as good as any that was not.

    If that takes over `MAX_ADAPTIVE_ATTACKS` attacks, the table counts as transferred attacks.
    """
    game, measurements, attacked = prepare_aacg_game(game), list[MeasurementRecord](), list[Mix]()
    if game.attackers:
        raise InputError("attack= is for one attacker, but this game has [[attackers]]")

    def refit(*, transfer: bool) -> tuple[AACGPolicyBackend, Selection]:
        backend = _create_backend(append_measured_attacks(game, measurements, transfer), options)
        backend = replace(backend, source_game=game, measurements=tuple(measurements))
        return backend, select_strategy(backend)

    try:
        while True:
            backend, selection = refit(transfer=False)
            if converged := _select_attacked_strategy(backend.problem, selection, attacked):
                return backend, converged
            if len(attacked) == MAX_ADAPTIVE_ATTACKS:
                return refit(transfer=True)
            report_stage(f"Attacking mix {len(attacked) + 1}")
            measurements.append(_measure_attack(game, selection.strategy, attack))
            attacked.append(selection.strategy)
    except (AttackError, TimeLimitError, KeyboardInterrupt) as error:
        measured_game = append_measured_attacks(game, measurements, game.transfer)
        vars(error).update(measured=measurements, game=measured_game)
        error.add_note(
            f"The attacks measured so far ({len(measurements)}) are in this error's `measured`, "
            "and its `game` has them as columns: fit that game to resume."
        )
        raise


def _select_attacked_strategy(
    problem: PolicyProblem[AACGCostModel], selection: Selection, attacked: list[Mix]
) -> Selection | None:
    """Return the best of `attacked` with the verdict of `selection`, if it is nearly as good."""
    if len(selection.strategy.actions) == 1:
        return selection if selection.strategy.to_key() in map(Mix.to_key, attacked) else None
    best = select_candidate(problem, (Candidate(mix) for mix in attacked if len(mix.actions) > 1))
    is_converged = best.objective >= selection.objective - _CONVERGENCE_GAP
    return best if len(best.strategy.actions) > 1 and is_converged else None


def _measure_attack(game: AACGame, strategy: Mix, attack: AttackFunction) -> MeasurementRecord:
    """Call `attack` on `strategy`, and return its validated accuracy for every model."""
    probabilities = {game.models[model]: float(value) for model, value in strategy.to_key()}
    try:
        result = attack(dict(probabilities))
    except Exception as error:
        raise AttackError(
            f"the attack failed on {format_value(probabilities)}: {type(error).__name__}: {error}"
        ) from error
    if not hasattr(result, "keys"):
        raise AttackError(f"the attack must return {{model: accuracy}}, not {format_value(result)}")
    result = dict(result)
    if unknown := [name for name in result if name not in game.models]:
        raise AttackError(
            f"the attack gave an accuracy for {format_values(unknown)}: no such model"
        )
    if missing := [name for name in game.models if name not in result]:
        raise AttackError(
            f"the attack gave no accuracy for {format_values(missing)}; it must give one for every "
            "model, in the mix or not"
        )
    try:
        accuracy = {
            name: float(parse_probability(result[name], f"the accuracy of {format_value(name)}"))
            for name in game.models
        }
    except InputError as error:
        raise AttackError(f"in the attack's result, {error}") from None
    return MeasurementRecord(mix=probabilities, accuracy=accuracy)


def append_measured_attacks(
    game: AACGame, measurements: Sequence[MeasurementRecord], transfer: bool
) -> AACGame:
    """Return `game` with an attack for each of `measurements`, and the setting `transfer`.

    Each has the table's lowest cost and highest reward. A model that was not measured gets its
    lowest robustness in the table.
    """
    if not measurements:
        return game if transfer == game.transfer else game.replace({"transfer": transfer})
    defaults = dict(zip(game.models, game.float_robustness.min(axis=1)))
    accuracies = [defaults | measurement["accuracy"] for measurement in measurements]
    columns = np.array([[accuracy[model] for accuracy in accuracies] for model in game.models])
    names = (name for index in count(1) if (name := f"measured {index}") not in game.attacks)
    settings = {
        "attacks": [*game.attacks, *islice(names, len(measurements))],
        "robustness": np.hstack([game.robustness, to_rationals(columns)]),
        "transfer": transfer,
    }
    for key, reduce in (("reward", np.max), ("ongoing_cost", np.min)):
        if isinstance(values := getattr(game.attacker, key), np.ndarray):
            extremes = reduce(values, axis=-1, keepdims=True)
            settings[f"attacker.{key}"] = np.hstack([values, *[extremes] * len(measurements)])
    return game.replace(settings)
