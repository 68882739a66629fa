"""Comparing Nash, Stackelberg and fixed strategies, and summarising the attacker types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gambit_bridge.core.answer import Answer
from gambit_bridge.core.deadline import use_deadline
from gambit_bridge.core.game import Game, validate_game
from gambit_bridge.core.rational import Number, to_floats
from gambit_bridge.core.result import Result
from gambit_bridge.core.strategy import Equilibrium, Mix, Play
from gambit_bridge.equilibrium.dispatch import needs_general_methods, solve
from gambit_bridge.equilibrium.verification import (
    compute_expected_pure_utilities,
    evaluate_commitment,
    verify_profile,
)
from gambit_bridge.solvers.bayesian_stackelberg import validate_milp_size
from gambit_bridge.solvers.robust_stackelberg import find_epsilon_best_responses


@dataclass(frozen=True)
class TypeOutcome:
    """One attacker type's strategy in a profile, and its effect."""

    name: str
    share: Number
    game: Game
    play: Play
    attack_probability: float
    cost_to_defender: float  # weighted by the prior, so the types' costs sum to the total


def compute_type_outcomes(game: Game, equilibrium: Equilibrium) -> list[TypeOutcome]:
    type_outcomes = []
    for attacker_type, play in zip(game.attackers, equilibrium.attackers):
        utilities = attacker_type.game.compute_defender_outcomes(equilibrium.defender)
        attacks = play.truncate_before(len(utilities) - 1)
        cost = float(attacker_type.share) * float(
            attacks.compute_expectation(utilities[-1] - utilities)
        )
        attack_probability = float(attacks.probabilities.sum())
        type_outcomes.append(
            TypeOutcome(
                attacker_type.name,
                attacker_type.share,
                attacker_type.game,
                play,
                attack_probability,
                cost,
            )
        )
    return type_outcomes


def pool_attacker_strategies(game: Game, equilibrium: Equilibrium) -> Equilibrium:
    """Return `equilibrium` with one attacker, whose strategy is the types' mean by prior."""
    dense_strategies = [
        Mix(attacker_type.columns[play.actions], play.probabilities).dense(game.shape[1])
        for attacker_type, play in zip(game.attackers, equilibrium.attackers)
    ]
    mix = Mix.from_dense(game.average_over_types(dense_strategies))
    pooled_play = Play(mix.actions, mix.probabilities, game.compute_utilities(equilibrium)[1])
    metrics = dict(equilibrium.metrics)
    return Equilibrium(equilibrium.defender, (pooled_play,), equilibrium.max_regret, metrics.copy)


def create_average_game(game: Game) -> Game:
    """Return the game of one attacker with the types' mean parameters and all their attacks."""
    unrestricted_game = game.replace(
        {f"attackers.{attacker_type.name}.attacks": None for attacker_type in game.attackers}
    )
    type_values = {
        key: [type_game.get_type_parameter(key) for type_game in unrestricted_game.type_games]
        for key in game.type_keys
        if key != "attacks"
    }
    average_game = game.create_type_game(
        {key: _average_parameter(game, values) for key, values in type_values.items()}
    )
    attacks = np.unique(np.concatenate([attacker_type.columns for attacker_type in game.attackers]))
    return (
        average_game
        if len(attacks) == game.shape[1]
        else average_game.restrict_attacks(attacks[:-1])
    )


def _average_parameter(game: Game, values: Sequence[Number]) -> object:
    """Return the mean of `values` by prior. Among tables, a number stands for every key."""
    tables = [value for value in values if isinstance(value, Mapping)]
    if not tables:
        return game.average_over_types(values if game.exact else list(map(to_floats, values)))
    return {
        key: _average_parameter(
            game, [value[key] if isinstance(value, Mapping) else value for value in values]
        )
        for key in tables[0]
    }


def solve_against_average(game: Game, concept: str, timeout: float | None = None) -> Equilibrium:
    """Return the solution against the average attacker, with the real types' responses.

    Tie-breaking is optimistic, so that the whole loss is due to the averaging.
    """
    defender_strategy = (
        solve(create_average_game(game), concept, timeout=timeout).equilibria[0].defender
    )
    attacks = []
    for type_game in game.type_games:
        responses = find_epsilon_best_responses(type_game, defender_strategy)
        outcomes = type_game.compute_defender_outcomes(defender_strategy)[responses]
        attacks.append(Mix.pure(responses[outcomes.argmax()], game.exact))
    return verify_profile(game, (defender_strategy, *attacks), is_commitment=True)


def compute_relative_saving(utility: Number, baseline: Number) -> float | None:
    """Return the gain of `utility` over `baseline`, as a fraction of the latter's magnitude."""
    return float((utility - baseline) / abs(baseline)) if baseline else None


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Answer):
    """Each strategy's utility. Among several Nash equilibria the worst one counts.

    Attributes
    ----------
    game : Game
    policies : dict of Equilibrium
        By name: ``stackelberg``, ``nash`` and ``best_fixed``; and where they apply,
        ``guaranteed``, ``average_attacker`` and ``non_strategic``.
    nash, stackelberg : Result
        The full results.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.BimatrixGame(defender=[[2, 0], [0, 1]], attacker=[[0, 1], [1, 0]])
    >>> [str(gb.compare(game).utility(name)) for name in ("stackelberg", "nash", "best_fixed")]
    ['1', '2/3', '0']
    """

    game: Game
    policies: dict[str, Equilibrium]
    nash: Result
    stackelberg: Result

    def utility(self, name: str) -> Number:
        """Return a policy's utility for the defender; with a margin, the guaranteed one."""
        policy = self.policies[name]
        return policy.metrics.get("guaranteed_utility", policy.defender.utility)


def compare(game: Game, *, margin: object = None, timeout: float | None = None) -> Comparison:
    """Compare both equilibria with the best fixed action and the one that ignores the attacker.

    Against a fixed action tie-breaking is pessimistic. With attacker types, the commitment
    against their average is added.

    Parameters
    ----------
    game : Game
    margin : number, optional
        Adds the commitment that holds at this margin, as for `solve`.
    timeout : float, optional
        In seconds, for all of the work.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.ROCGame(fpr=[1, 0.2, 0.01], tpr=[1, 0.9, 0.4])
    >>> list(gb.compare(game).policies)
    ['stackelberg', 'nash', 'best_fixed', 'non_strategic']
    """
    validate_game(game)
    if needs_general_methods(game):
        validate_milp_size(game)  # rather than after the wait for Nash
    with use_deadline(timeout) as deadline:
        nash = solve(game, timeout=timeout)
        stackelberg = solve(game, "stackelberg", timeout=deadline.get_timeout())
        policies = {"stackelberg": stackelberg.equilibria[0]}
        if margin is not None:
            policies["guaranteed"] = solve(
                game, "stackelberg", timeout=deadline.get_timeout(), margin=margin
            ).equilibria[0]
        policies["nash"] = nash.equilibria[0]
        if len(game.attackers) > 1:
            policies["average_attacker"] = solve_against_average(
                game, "stackelberg", deadline.get_timeout()
            )
    utilities = compute_expected_pure_utilities(game)
    actions = {"best_fixed": int(utilities.argmax())}
    if game.has_no_attack:
        no_attack_payoffs = game.compute_defender_payoffs(Mix.pure(game.shape[1] - 1, game.exact))
        best_rows = np.flatnonzero(no_attack_payoffs == no_attack_payoffs.max())
        actions["non_strategic"] = int(best_rows[utilities[best_rows].argmax()])
    for name, action in actions.items():
        policies[name] = evaluate_commitment(game, Mix.pure(action, game.exact))
    return Comparison(game, policies, nash, stackelberg)
