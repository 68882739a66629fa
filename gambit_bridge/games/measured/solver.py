"""The `Solver` of measured games: metrics, Nash equilibria, and commitments."""

from dataclasses import dataclass, replace

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import Indices, to_floats
from gambit_bridge.core.result import Candidates, Commitment
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.equilibrium.dispatch import (
    find_equilibria,
    run_double_oracle,
    solve_from_best_pure,
)
from gambit_bridge.equilibrium.solver import Solver, register_solver
from gambit_bridge.games.measured.game import MeasuredGame
from gambit_bridge.games.measured.parametric_lp import solve_parametric_nash
from gambit_bridge.games.measured.policy_backend import search_commitment_at_margin
from gambit_bridge.games.measured.stackelberg import (
    compute_commitment,
    reduce_to_roc_game,
    solve_measured_stackelberg,
)
from gambit_bridge.games.roc.solver import compute_daily_metrics
from gambit_bridge.solvers.nash import MAX_SCREENED_CELLS
from gambit_bridge.solvers.presolve import presolve_by_dominance
from gambit_bridge.solvers.simplex import Polyhedron, to_integer_lists


def compute_measured_metrics(
    game: MeasuredGame, defender_strategy: Mix, attacker_strategy: Mix
) -> dict[str, float | None]:
    """Return the alarm rates, attack rates and cost components of a one-attacker profile."""
    lattice, points = game.lattice, game.to_point_strategy(defender_strategy)
    fpr, tpr = (float(points.compute_expectation(rates)) for rates in (lattice.fpr, lattice.tpr))
    evasion = game.select_attacks(game.compute_evasion(defender_strategy))
    attacks = attacker_strategy.truncate_before(game.shape[1] - 1)
    attack_probability = float(attacks.probabilities.sum())
    attack_cost, catch_probability, intensity = 0.0, None, None
    if attack_probability:
        attack_cost = float(attacks.compute_expectation(game.damage * evasion))
        evasion_probability = float(attacks.compute_expectation(evasion)) / attack_probability
        catch_probability = max(1 - evasion_probability, 0)
        if not game.kinds:
            intensity = float(attacks.compute_expectation(game.intensity)) / attack_probability
    costs = {
        "false_alarm_cost": fpr * float(game.false_positive_cost),
        "background_miss_cost": float(points.compute_expectation(game.background_miss_costs)),
        "rational_attack_cost": attack_cost,
    }
    cost = sum(costs.values())
    always_attacks = len(attacks.actions) == len(attacker_strategy.actions)
    metrics = {
        "false_positive_rate": fpr,
        "true_positive_rate": tpr,
        "worst_false_positive_rate": float(to_floats(lattice.fpr[points.actions]).max()),
        "attack_probability": 1.0 if always_attacks else attack_probability,
        "catch_probability": catch_probability,
        "cost": cost,
        **costs,
        **({} if game.kinds else {"attack_intensity": intensity}),
    }
    return metrics if game.volume is None else metrics | compute_daily_metrics(game, fpr, tpr, cost)


def solve_measured_nash(game: MeasuredGame, deadline: Deadline) -> Candidates:
    """Return Nash equilibria of `game`. If it is exact, the float64 solution is the start."""
    if curve := reduce_to_roc_game(game):
        return replace(find_equilibria(curve, "auto", deadline)[1], unsolved_subgame=None)
    if len(game.attackers) > 1:
        return Candidates([solve_from_best_pure(game, deadline)])
    if not game.exact:
        profile = solve_parametric_nash(game, deadline)
        return Candidates([run_double_oracle(game, profile, deadline)])
    profile = solve_parametric_nash(game.with_lattice(game.lattice), deadline)
    profile = _solve_on_supports(game, profile[0].actions, profile[1].actions) or profile
    profile = run_double_oracle(game, profile, deadline)
    is_small = game.shape[0] * game.shape[1] <= MAX_SCREENED_CELLS
    return Candidates([profile], unsolved_subgame=presolve_by_dominance(game) if is_small else None)


def _solve_on_supports(game: MeasuredGame, rows: Indices, columns: Indices) -> Profile | None:
    """Solve the indifference equations on `rows` and `columns` exactly; None if degenerate."""
    defender_payoffs, attacker_payoffs = game.matrices((rows, columns))
    indices = list(range(len(rows))), list(range(len(columns)))
    defender = Polyhedron(to_integer_lists(attacker_payoffs)[0]).create_vertex(*indices)
    attacker = Polyhedron(to_integer_lists(defender_payoffs.T)[0]).create_vertex(*indices[::-1])
    if defender is None or attacker is None:
        return None
    return tuple(
        Mix(support[vertex.mix.actions], vertex.mix.probabilities)
        for support, vertex in ((rows, defender), (columns, attacker))
    )


@dataclass(frozen=True)
class MeasuredTypeSolver:
    """The `BayesianSolver` of measured games."""

    game: MeasuredGame

    def solve_nash(self, deadline: Deadline) -> Candidates:
        return solve_measured_nash(self.game, deadline)

    def solve_stackelberg(self, deadline: Deadline) -> Commitment | None:
        is_direct = self.game.grid_commitment or reduce_to_roc_game(self.game)
        return compute_commitment(self.game, deadline) if is_direct else None


class MeasuredSolver(Solver[MeasuredGame]):
    compute_metrics = staticmethod(compute_measured_metrics)
    solve_nash = staticmethod(solve_measured_nash)
    solve_stackelberg = staticmethod(solve_measured_stackelberg)
    solve_at_margin = staticmethod(search_commitment_at_margin)
    create_bayesian_solver = staticmethod(MeasuredTypeSolver)

    def has_direct_method(self, game: MeasuredGame, concept: str) -> bool:
        return True


register_solver(MeasuredGame, MeasuredSolver())
