"""What a strategy costs against a best-responding attacker. Fitting and evaluation share it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gambit_bridge.core.game import Game
from gambit_bridge.core.policy_settings import Ranges
from gambit_bridge.core.rational import Number
from gambit_bridge.core.strategy import Mix
from gambit_bridge.equilibrium.verification import evaluate_commitment
from gambit_bridge.io.serialization import to_json_value
from gambit_bridge.policy.schema import Metrics, ScenarioRecord
from gambit_bridge.robust.statistics import compute_savings
from gambit_bridge.solvers.robust_stackelberg import compute_worst_case_utility

type Scenario = dict[str, Number]  # parameter overrides, by dotted key


class ScenarioCosts(NamedTuple):
    """The cost of a strategy and of the baseline in one scenario."""

    scenario: Scenario
    cost: float
    baseline_cost: float

    @property
    def saving_percent(self) -> float:
        return 100 * float(compute_savings(np.array(self.cost), np.array(self.baseline_cost)))

    def to_record(self) -> ScenarioRecord:
        return ScenarioRecord(
            settings=to_json_value(self.scenario),
            cost=self.cost,
            baseline_cost=self.baseline_cost,
            saving_percent=self.saving_percent,
        )


def get_worst_saving(results: Sequence[ScenarioCosts]) -> float:
    return min(result.saving_percent for result in results)


@dataclass(frozen=True, eq=False)
class CostModel[G: Game]:
    """Costs from the payoff matrix. A game class overrides what its structure does faster.

    `margin` is the fraction of the attacker's payoff range within which an attack counts as a best
    response.
    """

    game: G
    margin: Number

    def compute_response(self, strategy: Mix, *, is_robust: bool) -> tuple[Number, int]:
        """Return the defender's utility and the attack, with pessimistic tie-breaking.

        If `is_robust`, every attack within the margin counts as a best response.
        """
        return compute_worst_case_utility(self.game, strategy, self.margin if is_robust else 0)

    def compute_outcome(self, strategy: Mix) -> tuple[Number, Metrics]:
        """Return the attacker's utility and the game's metrics, under its best response."""
        outcome = evaluate_commitment(self.game, strategy)
        return self.game.compute_utilities(outcome)[1], dict(outcome.metrics)

    def get_reference_utility(self) -> Number:
        """Return the utility that has a cost of zero."""
        return 0 if self.game.payoff_name == "cost" else self.game.matrices()[0].max()

    def compute_cost(self, strategy: Mix) -> float:
        """Return the cost of `strategy` against the worst response within the margin."""
        utility, _ = self.compute_response(strategy, is_robust=True)
        return float(self.get_reference_utility() - utility)

    def apply_scenario(self, scenario: Scenario) -> Self:
        """Return the model with the parameters of `scenario`. Repeated calls share one model."""
        if not scenario:
            return self
        key = tuple(scenario.items())
        if key not in self._scenario_models:
            self._scenario_models[key] = replace(self, game=self.create_scenario_game(scenario))
        return self._scenario_models[key]

    def create_scenario_game(self, scenario: Scenario) -> G:
        """Return the game with the parameters of `scenario`, which may include derived ones."""
        return self.game.replace(scenario)

    @cached_property
    def _scenario_models(self) -> dict[object, Self]:
        return {}

    def compute_costs(
        self, strategy: Mix, baseline: Mix, scenarios: Sequence[Scenario]
    ) -> list[ScenarioCosts]:
        """Return the costs of `strategy` and `baseline` in each of `scenarios`."""
        return [
            ScenarioCosts(scenario, model.compute_cost(strategy), model.compute_cost(baseline))
            for scenario, model in zip(scenarios, map(self.apply_scenario, scenarios))
        ]

    def find_critical_scenarios(
        self, strategy: Mix, baseline: Mix, ranges: Ranges
    ) -> list[Scenario]:
        """Return the scenarios inside `ranges` where the saving may be below that at each vertex.

        With attacker types, `ranges` holds the parameters that all types share.
        """
        return []

    def compute_type_costs(
        self, strategy: Mix, baseline: Mix, scenario: Scenario, type_index: int, ranges: Ranges
    ) -> list[ScenarioCosts]:
        """Return the candidates for the worst case, if every attacker were of one type.

        `scenario` fixes the shared parameters. `ranges`, and the scenarios that are returned, have
        the keys of the type's own game. Only a model that supports attacker types defines this.
        """
        raise NotImplementedError

    def is_significant(
        self, strategy: Mix, baseline: Mix, results: Sequence[ScenarioCosts]
    ) -> bool:
        """Return whether the savings in `results` exceed their sampling error."""
        return True
