"""Mapping a stored policy onto a game with other data or parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import Game
from gambit_bridge.core.rational import ZERO, Number, parse_number, to_object_array
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import parse_probability
from gambit_bridge.policy.policy import Policy
from gambit_bridge.policy.schema import Action, RegretRecord, Settings
from gambit_bridge.robust.cost_model import CostModel, Scenario
from gambit_bridge.robust.problem import find_action_index, list_action_names
from gambit_bridge.robust.statistics import Resampler


@dataclass(frozen=True)
class Promise:
    """A drift test: a value that the policy relies on, and its value on other data.

    Attributes
    ----------
    name : str
    promised, observed : float
    holds : bool
        False only if sampling error cannot explain the difference.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.9, 0.8], robustness=[[0], [0.5]], r_max=0.5)
    >>> promises = gb.evaluate(gb.fit_policy(game), game, resamples=0).promises
    >>> {promise.holds for promise in promises}
    {True}
    """

    name: str
    promised: float
    observed: float
    holds: bool


@dataclass(frozen=True)
class Perturbation:
    """The scenario in which one parameter is multiplied by `factor`."""

    parameter: str
    factor: float
    scenario: Scenario


@dataclass(frozen=True, eq=False)
class DecodedPolicy[G: Game]:
    """A stored policy's strategies in ``model.game``, and how to test them there.

    Attributes
    ----------
    parameters
        The game's, but for those that the policy determines.
    name_attack
        Returns the name of an attack of ``model.game``, or of one of its types' games.
    is_in_sample
        Whether the data are those that the policy was fitted to.
    create_resampler
        Returns None if these data cannot be resampled. It is called only if resamples > 0.
    regret
        Set only if a parameter has a range and no nominal value.
    """

    model: CostModel[G]
    strategy: Mix
    baseline: Mix
    best_fixed: Mix
    parameters: Settings
    name_attack: Callable[[G, int], str] = lambda game, attack: game.get_label(1, attack)
    drift_tests: Sequence[Promise] = ()
    is_in_sample: bool = False
    perturbations: Sequence[Perturbation] = ()
    create_resampler: Callable[[], Resampler | None] = lambda: None
    regret: RegretRecord | None = None


@singledispatch
def decode_policy(game: Game, policy: Policy, deadline: Deadline) -> DecodedPolicy[Any]:
    """Return `policy` in terms of `game`. By default its actions are found by name."""
    model = CostModel(game, get_policy_margin(policy))
    return DecodedPolicy(model, *decode_named_actions(game, policy), game.parameters())


def get_policy_margin(policy: Policy) -> Number:
    return parse_probability(policy.fitted["margin"], "margin")


def decode_named_actions(game: Game, policy: Policy) -> tuple[Mix, Mix, Mix]:
    """Return the policy's strategy, baseline and best fixed action, over the rows of `game`."""
    if policy.rule:
        raise InputError(f"the policy holds thresholds; a {game.kind} game has none")
    names = list_action_names(game)

    def find_row(action: Action) -> int:
        return find_action_index(names, action["model"], "the policy")

    probabilities = to_object_array([ZERO] * len(names))
    for action in policy.actions:
        probabilities[find_row(action)] += parse_number(action["probability"], "probability")
    baseline, best_fixed = map(find_row, (policy.baseline, policy.fitted["best_fixed"]))
    return (
        Mix.from_dense(probabilities / probabilities.sum()),
        Mix.pure(baseline),
        Mix.pure(best_fixed),
    )
