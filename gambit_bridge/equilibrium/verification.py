"""The regret check on the full game that every result passes, and the metrics of a profile."""

from collections.abc import Container, Mapping, Sequence
from functools import cache, partial

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import SolverError
from gambit_bridge.core.game import Game
from gambit_bridge.core.rational import ZERO, Number, Vector, wrap_exact
from gambit_bridge.core.strategy import Equilibrium, Mix, Profile
from gambit_bridge.equilibrium.solver import create_solver
from gambit_bridge.solvers.robust_stackelberg import compute_worst_case_utility

REGRET_TOLERANCE = 1e-9  # of a floating-point result, relative to its payoffs


def compute_regrets(game: Game, profile: Profile) -> list[tuple[Vector, Number, Number]]:
    """Return, for each agent of `profile`, every action's payoff, the utility and the regret."""
    defender_payoffs = game.compute_expected_payoffs(profile[1:])
    attacker_payoffs = (
        type_game.compute_attacker_payoffs(profile[0]) for type_game in game.type_games
    )
    evaluations = []
    for mix, payoffs in zip(profile, [defender_payoffs, *attacker_payoffs]):
        # In an equilibrium the support's payoffs tie. Subtracting one of them avoids products
        # and comparisons of rationals that may have thousands of digits.
        reference_payoff = payoffs[mix.actions[0]]
        mean_excess = mix.probabilities.dot(payoffs[mix.actions] - reference_payoff)
        max_excess = (
            (payoffs - reference_payoff).max() if game.exact else payoffs.max() - reference_payoff
        )
        evaluations.append(
            (
                payoffs,
                reference_payoff + mean_excess,
                max(max_excess - mean_excess, 0 * mean_excess),
            )
        )
    return evaluations


def compute_regret_tolerance(game: Game, payoffs: Vector) -> Number:
    """Return the largest regret that counts as zero, for an agent with these `payoffs`."""
    if game.exact:
        return 0
    return REGRET_TOLERANCE * max(
        payoffs.max(), -payoffs.min(), game.compute_attacker_payoff_range()
    )


def _validate_distribution(mix: Mix, tolerance: float = 0) -> None:
    probabilities = mix.probabilities
    if not (
        abs(np.add.reduce(probabilities) - 1) <= tolerance and np.minimum.reduce(probabilities) > 0
    ):
        raise SolverError("a solver returned probabilities that are not a distribution")


def verify_profile(
    game: Game,
    profile: Profile,
    *,
    is_commitment: bool = False,
    extras: Mapping[str, Number] | None = None,
) -> Equilibrium:
    """Return `profile` as an equilibrium, or raise `SolverError` if an agent has regret.

    If `is_commitment`, the defender need not best-respond. `extras` are added to the metrics.
    """
    for mix in profile:
        _validate_distribution(mix, 0 if game.exact else REGRET_TOLERANCE)
    payoffs, utilities, regrets = zip(*compute_regrets(game, profile))
    for agent_index in range(is_commitment, len(regrets)):
        tolerance = compute_regret_tolerance(
            game.resolve_agent(agent_index)[0], payoffs[agent_index]
        )
        if not (regret := regrets[agent_index]) <= tolerance:
            raise SolverError(f"a solver's result is not an equilibrium: regret {float(regret):g}")
    return create_equilibrium(game, profile, utilities, max(regrets[is_commitment:]), extras)


def verify_nash_profiles(
    game: Game, profiles: Sequence[Profile], deadline: Deadline
) -> list[Equilibrium]:
    """Return the verified equilibria: the first of `profiles`, and as many as `deadline` allows.

    Best responses are computed once for a strategy that several profiles share.
    """
    if not game.exact or len(game.attackers) > 1:
        return [verify_profile(game, profile) for profile in profiles]

    @cache
    def find_best_responses(player: int, opponent_strategy: Mix) -> tuple[set[int], Number]:
        _validate_distribution(opponent_strategy)
        actions, payoff = game.type_games[0].find_best_responses(player, opponent_strategy)
        return set(actions), payoff

    equilibria = []
    for x, y in profiles:
        rows, defender_utility = find_best_responses(0, y)
        columns, attacker_utility = find_best_responses(1, x)
        if not (rows.issuperset(x.actions.tolist()) and columns.issuperset(y.actions.tolist())):
            raise SolverError("a solver's result is not an equilibrium: its regret is above zero")
        equilibria.append(
            create_equilibrium(game, (x, y), [defender_utility, attacker_utility], ZERO)
        )
        if deadline.get_remaining_seconds() <= 0:
            break
    return equilibria


def evaluate_commitment(game: Game, defender_strategy: Mix) -> Equilibrium:
    """Return the verified outcome of a commitment, with pessimistic tie-breaking."""
    return verify_profile(
        game, compute_pessimistic_response(game, defender_strategy)[1], is_commitment=True
    )


def compute_pessimistic_response(game: Game, defender_strategy: Mix) -> tuple[Number, Profile]:
    """Return the defender's utility with pessimistic tie-breaking, and that profile."""
    utilities, attacks = zip(
        *(compute_worst_case_utility(type_game, defender_strategy) for type_game in game.type_games)
    )
    return game.average_over_types(utilities), (
        defender_strategy,
        *(Mix.pure(j, game.exact) for j in attacks),
    )


def compute_expected_pure_utilities(game: Game) -> Vector:
    """Return the utility of each pure commitment over all types, with pessimistic tie-breaking."""
    return game.average_over_types(
        [type_game.compute_pure_utilities() for type_game in game.type_games]
    )


def create_equilibrium(
    game: Game,
    profile: Profile,
    utilities: Sequence[Number],
    regret: Number,
    extras: Mapping[str, Number] | None = None,
) -> Equilibrium:
    defender_play, *attacker_plays = (
        mix.create_play(utility) for mix, utility in zip(profile, utilities)
    )
    compute_metrics = partial(compute_profile_metrics, game, profile, extras or {})
    return Equilibrium(defender_play, tuple(attacker_plays), wrap_exact(regret), compute_metrics)


def compute_profile_metrics(
    game: Game, profile: Profile, extras: Mapping[str, Number]
) -> dict[str, float | None]:
    """Return the game class's metrics of `profile` over all types, with `extras`."""
    defender_strategy, *attacker_strategies = profile
    compute_metrics = create_solver(game).compute_metrics
    type_metrics = [
        compute_metrics(type_game, defender_strategy, y)
        for type_game, y in zip(game.type_games, attacker_strategies)
    ]
    metrics = type_metrics[0]
    if len(type_metrics) > 1:
        no_attack_metrics = compute_metrics(
            game, defender_strategy, Mix.pure(game.shape[1] - 1, game.exact)
        )
        metrics = pool_type_metrics(
            type_metrics, game.type_priors, [k for k, v in no_attack_metrics.items() if v is None]
        )
    return metrics | {name: float(value) for name, value in extras.items()}


def pool_type_metrics(
    type_metrics: Sequence[Mapping[str, float | None]],
    priors: Sequence[Number],
    per_attack_names: Container[str],
) -> dict[str, float | None]:
    """Return the mean of `type_metrics` by `priors`.

    A metric in `per_attack_names` is undefined without an attack, so it is also weighted by the
    attack probability.
    """
    weights = np.array(priors, dtype=float)
    attack_weights = weights * [metrics["attack_probability"] for metrics in type_metrics]
    return {
        name: _compute_weighted_mean(
            [metrics[name] for metrics in type_metrics],
            attack_weights if name in per_attack_names else weights,
        )
        for name in type_metrics[0]
    }


def _compute_weighted_mean(values: list[float | None], weights: Vector) -> float | None:
    """Return the mean of the `values` that are not None, or None if those have no weight."""
    pairs = [(value, w) for value, w in zip(values, weights) if value is not None and w]
    if not pairs:
        return None
    reference = pairs[0][0]  # so that equal values keep every digit
    return reference + float(sum((v - reference) * w for v, w in pairs) / sum(w for _, w in pairs))
