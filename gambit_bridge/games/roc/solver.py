"""The `Solver` of the ROC game, and the metrics of its strategy profiles."""

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import Number, to_floats
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.equilibrium.solver import Solver, register_solver
from gambit_bridge.games.roc.base import ThresholdGame
from gambit_bridge.games.roc.bayesian import OrderedTypeSolver, solve_bayesian_roc_with_margin
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.nash import presolve_roc_game, solve_roc_nash
from gambit_bridge.games.roc.stackelberg import solve_roc_stackelberg, solve_roc_with_margin


def drop_no_attack(game: ROCGame, attacker_strategy: Mix) -> Mix:
    """Return `attacker_strategy` in floats, without "no attack" and not renormalized."""
    return attacker_strategy.truncate_before(game.shape[0]).to_floats()


def compute_roc_metrics(
    game: ROCGame, defender_strategy: Mix, attacker_strategy: Mix
) -> dict[str, float | None]:
    """Return the alarm rates, attack statistics and cost components of a strategy profile."""
    points, attack_mix = game.points, drop_no_attack(game, attacker_strategy)
    rows, x = defender_strategy.actions, defender_strategy.to_floats().probabilities
    columns, y = attack_mix.actions, attack_mix.probabilities
    fpr, tpr, miss_cost = (to_floats(v[rows]) for v in (points.fpr, points.tpr, points.miss_cost))
    missed = (1 - tpr) * miss_cost
    if game.missed is not None:
        missed = to_floats(game.missed[-game.shape[0] :][rows])
    intensity, damage = (to_floats(v[columns]) for v in (points.intensity, points.damage))
    detection = np.append(0, np.cumsum(x))[np.searchsorted(rows, columns)]
    attack_probability = y.sum()
    costs = {
        "false_alarm_cost": x @ fpr * float(game.false_positive_cost),
        "background_miss_cost": x @ missed,
        "rational_attack_cost": y @ ((1 - detection) * damage),
    }
    always_attacks = attacker_strategy.actions[-1] < game.shape[0]
    metrics = {
        "false_positive_rate": x @ fpr,
        "true_positive_rate": x @ tpr,
        "worst_false_positive_rate": fpr[0],
        "attack_probability": 1 if always_attacks else attack_probability,
        "attack_intensity": y @ intensity / attack_probability if attack_probability else None,
        "catch_probability": y @ detection / attack_probability if attack_probability else None,
        "cost": sum(costs.values()),
        **costs,
    }
    if game.volume is not None:
        metrics |= compute_daily_metrics(game, x.dot(fpr), x.dot(tpr), sum(costs.values()))
    return {name: None if value is None else float(value) for name, value in metrics.items()}


def compute_precision(prevalence: float, fpr: float, tpr: float) -> float | None:
    """Return the fraction of alarms that are attacks, or None if there are no alarms."""
    true_positives = prevalence * tpr
    alarm_rate = true_positives + (1 - prevalence) * fpr
    return true_positives / alarm_rate if alarm_rate else None


def compute_daily_metrics(
    game: ThresholdGame, fpr: float, tpr: float, cost: float
) -> dict[str, float | None]:
    """Return the totals for ``game.volume`` events; `cost` is per background attack."""
    prevalence, volume = float(game.effective_prevalence or 0), float(game.volume or 0)
    return {
        "alerts_per_day": volume * (prevalence * tpr + (1 - prevalence) * fpr),
        "caught_per_day": volume * prevalence * tpr,
        "precision": compute_precision(prevalence, fpr, tpr),
        "cost_per_day": volume * prevalence * cost,
    }


class ROCSolver(Solver[ROCGame]):
    presolves_quickly = True

    compute_metrics = staticmethod(compute_roc_metrics)
    presolve = staticmethod(presolve_roc_game)
    solve_nash = staticmethod(solve_roc_nash)
    create_bayesian_solver = staticmethod(OrderedTypeSolver.from_game)

    def has_direct_method(self, game: ROCGame, concept: str) -> bool:
        return True

    def solve_stackelberg(self, game: ROCGame, deadline: Deadline) -> Profile:
        return solve_roc_stackelberg(game)

    def induce_responses(
        self, game: ROCGame, commitment: Profile, margin: Number, deadline: Deadline
    ) -> Mix | None:
        return solve_bayesian_roc_with_margin(game, margin, deadline)

    def solve_at_margin(self, game: ROCGame, margin: Number, deadline: Deadline) -> Mix:
        return solve_roc_with_margin(game, margin)


register_solver(ROCGame, ROCSolver())
