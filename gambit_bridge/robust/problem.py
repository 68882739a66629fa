"""The policy problem, and the backend that supplies a game class's searches and encoding."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import singledispatch
from typing import Any, cast

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import InputError, format_value, suggest_name
from gambit_bridge.core.game import Game
from gambit_bridge.core.rational import Indices, Number
from gambit_bridge.core.strategy import Mix, Play
from gambit_bridge.equilibrium.dispatch import solve
from gambit_bridge.policy.schema import Action, Metrics, Rule
from gambit_bridge.robust.attacker_types import create_uncertainty_set
from gambit_bridge.robust.cost_model import CostModel, ScenarioCosts
from gambit_bridge.robust.uncertainty import UncertaintySet, clip_to_ranges, get_scalar_parameters
from gambit_bridge.solvers.robust_stackelberg import round_strategy


class NotDeployableError(InputError):
    """No policy of this game could be run, whatever its parameters."""


@dataclass(frozen=True)
class FitOptions:
    margin: Number  # of the attacker's payoff range; an attack this close counts as a best response
    max_support: int  # the maximum number of thresholds
    deadline: Deadline


class SignificanceTest(Enum):
    """Which candidates must save more than their sampling error to replace the baseline."""

    NONE = auto()
    BEST = auto()  # the baseline stays if the best candidate fails
    EACH = auto()  # a candidate that fails, or loses in any scenario, is skipped


@dataclass(frozen=True, eq=False)
class PolicyProblem[M: CostModel[Any]]:
    """Maximise the worst-case saving over `baseline` in `uncertainty`.

    Attributes
    ----------
    nominal_game
        The user's game, with each parameter clipped to its range. The strategies index
        ``model.game``, which may have other actions.
    best_fixed
        The best pure strategy at nominal values.
    rule
        How a threshold is compared with a score; None for a choice among models.
    objective
        Replaces the worst-case saving, in percentage points. Its second argument is the best value
        so far, and it may return any upper bound that does not exceed that value.
    """

    nominal_game: Game
    model: M
    uncertainty: UncertaintySet
    baseline: Mix
    best_fixed: Mix
    options: FitOptions
    rule: Rule | None = None
    significance_test: SignificanceTest = SignificanceTest.NONE
    objective: Callable[[Mix, float], float] | None = None

    def evaluate_scenarios(self, strategy: Mix) -> list[ScenarioCosts]:
        """Return the costs of `strategy` and the baseline, with the nominal scenario first."""
        self.options.deadline.check()
        return self.uncertainty.evaluate_scenarios(self.model, strategy, self.baseline)

    def is_baseline(self, strategy: Mix) -> bool:
        return strategy.actions.tolist() == self.baseline.actions.tolist()


@dataclass(frozen=True)
class Candidate:
    """A search's proposal. It is not evaluated if `upper_bound` on its objective is too low."""

    strategy: Mix
    upper_bound: float = math.inf
    uncapped_utility: Number | None = None  # without the limit on the support, if that binds


@dataclass(frozen=True, eq=False)
class PolicyBackend[M: CostModel[Any], G: Game = Game]:
    """The searches and the encoding of one game class. The defaults serve any matrix game."""

    problem: PolicyProblem[M]

    @property
    def game(self) -> G:
        """The game that the strategies index."""
        return self.problem.model.game

    @property
    def nominal_game(self) -> G:
        return cast(G, self.problem.nominal_game)

    def list_pure_candidates(self) -> Iterable[Candidate]:
        """Return the pure strategies to compare. The first of equal candidates is selected."""
        strategies = (Mix.pure(row, self.game.exact) for row in range(self.game.shape[0]))
        return map(Candidate, [self.problem.baseline, *strategies])

    def search_mixed_candidates(self) -> Iterable[Candidate]:
        """Return the mixed strategies to compare: by default, each scenario's commitment."""
        problem, options = self.problem, self.problem.options
        for scenario in problem.uncertainty.scenarios:
            game = problem.model.apply_scenario(scenario).game
            yield Candidate(
                solve_for_defender(game, "stackelberg", options.deadline, options.margin)
            )

    def solve_nash(self) -> tuple[PolicyBackend[M, G], Mix]:
        """Return a backend whose game holds the defender's worst Nash strategy, and the latter."""
        play = solve_for_defender(self.game, "nash", self.problem.options.deadline)
        return self, round_strategy(play.to_floats(), self.game.exact)

    def compute_stackelberg_utility(self, deadline: Deadline) -> Number:
        """Return the optimum at nominal values, with optimistic tie-breaking."""
        game, nominal = self.nominal_game, self.problem.uncertainty.nominal
        game = game.replace(nominal) if nominal else game
        return solve_for_defender(game, "stackelberg", deadline).utility

    def compute_utility(self, strategy: Mix) -> Number:
        """Return the guaranteed utility of `strategy` at nominal values."""
        return self.problem.model.compute_response(strategy, is_robust=True)[0]

    def compute_metrics(self, strategy: Mix) -> Metrics:
        return self.problem.model.compute_outcome(strategy)[1]

    def compute_stress_cases(self, strategy: Mix) -> Iterable[tuple[str, ScenarioCosts]]:
        """Return named cases outside the uncertainty set; a name may repeat."""
        if len(strategy.actions) == 1:
            return []
        model = self.problem.model
        utility = strategy.compute_expectation(model.game.compute_pure_utilities())
        cost = float(model.get_reference_utility() - utility)
        return [("sees_draw", ScenarioCosts({}, cost, model.compute_cost(self.problem.baseline)))]

    def encode_actions(self, actions: Indices) -> list[Action]:
        """Return the stored form of some rows: by default, their names."""
        names = list_action_names(self.game)
        return [
            Action(model=names[row], index=find_action_index(names, names[row], "the policy"))
            for row in actions
        ]

    def build_metadata(self, strategy: Mix) -> dict[str, Any]:
        """Return the game class's own entries of ``Policy.fitted``, which override the engine's."""
        return {}


@singledispatch
def create_policy_backend(game: Game, options: FitOptions) -> PolicyBackend[Any]:
    """Return the backend for the class of `game`. By default only given ranges are uncertain."""
    if game.attackers:
        raise InputError(f"a policy for a {game.kind} game does not support [[attackers]]")
    game = clip_to_ranges(game, get_scalar_parameters(game))
    validate_no_threshold_settings(game)
    best_fixed = Mix.pure(int(game.compute_pure_utilities().argmax()), game.exact)
    model = CostModel(game, options.margin)
    uncertainty = create_uncertainty_set(game, lambda *_: {})
    baseline = find_named_baseline(game) or best_fixed
    return PolicyBackend(PolicyProblem(game, model, uncertainty, baseline, best_fixed, options))


def solve_for_defender(
    game: Game, concept: str, deadline: Deadline, margin: Number | None = None
) -> Play:
    """Return the defender's strategy in its worst equilibrium of `game` under `concept`."""
    return (
        solve(game, concept, timeout=deadline.get_timeout(), margin=margin).equilibria[0].defender
    )


def validate_no_threshold_settings(game: Game) -> None:
    for name, default in (("budget", None), ("tries", 1)):
        if getattr(game.policy, name) != default:
            raise InputError(f"policy.{name} applies to thresholds; a {game.kind} game has none")


def validate_nash_strategy(
    strategy: Mix, options: FitOptions, meets_budget: bool, hint: str = ""
) -> None:
    """Refuse a Nash `strategy` over thresholds that violates a limit. `hint` is another remedy."""
    if len(strategy.actions) > options.max_support:
        raise InputError(
            f"the Nash equilibrium uses {len(strategy.actions):,} thresholds; raise "
            f"max_thresholds{hint}"
        )
    if not meets_budget:
        raise InputError("the Nash equilibrium exceeds policy.budget; omit --concept nash")


def list_action_names(game: Game) -> list[str]:
    return game.labels(0, game.list_actions()[0])


def find_named_baseline(game: Game) -> Mix | None:
    """Return the pure strategy that ``policy.baseline`` names, or None if it is not set."""
    if game.policy.baseline is None:
        return None
    row = find_action_index(list_action_names(game), str(game.policy.baseline), "policy.baseline")
    return Mix.pure(row, game.exact)


def find_action_index(names: list[str], name: str, source: str) -> int:
    """Return the index of the only `name` in `names`. An error says that `source` gave the name."""
    if names.count(name) > 1:
        raise InputError(f"several models are named {format_value(name)}, so {source} is ambiguous")
    if name not in names:
        raise InputError(
            f"{source}: the game has no model {format_value(name)}; {suggest_name(name, names)}"
        )
    return names.index(name)
