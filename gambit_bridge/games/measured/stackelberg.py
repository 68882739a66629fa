"""The optimal commitment of a measured game, by the fastest method that applies."""

from typing import Any

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.game import Game
from gambit_bridge.core.result import Commitment
from gambit_bridge.core.strategy import Profile
from gambit_bridge.equilibrium.dispatch import find_commitment
from gambit_bridge.games.measured.game import MeasuredGame
from gambit_bridge.games.measured.parametric_lp import solve_parametric_stackelberg
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.stackelberg import solve_roc_stackelberg
from gambit_bridge.solvers.bayesian_stackelberg import solve_bayesian_stackelberg
from gambit_bridge.solvers.stackelberg import solve_multiple_lps


def reduce_to_roc_game(game: MeasuredGame) -> ROCGame | None:
    """Return the equivalent `ROCGame`, if `game` has no kinds and one axis with several levels."""
    lattice = game.lattice
    if game.kinds or max(lattice.shape) < lattice.size or len(game.row_points) < lattice.size:
        return None
    return ROCGame(
        fpr=lattice.fpr,
        tpr=lattice.tpr,
        thresholds=np.arange(lattice.size),
        intensity=game.intensity,
        missed=game.background_miss_costs,
        exact=game.exact,
        **get_roc_cost_settings(game),
    )


def get_roc_cost_settings(game: MeasuredGame) -> dict[str, Any]:
    """Return the costs and attackers of `game` as settings of an `ROCGame`."""
    costs = {"false_positive_cost": game.false_positive_cost, "miss_cost": game.defender.miss_cost}
    return {
        "rational_ratio": game.rational_ratio,
        "defender": costs,
        "attacker": game.attacker,
        "attackers": game.type_entries,
    }


def solve_curve_commitment(curve: ROCGame, deadline: Deadline) -> Commitment:
    if not curve.attackers:
        return Commitment(solve_roc_stackelberg(curve))
    return find_commitment(curve, "auto", None, deadline)[1]


def compute_commitment(game: MeasuredGame, deadline: Deadline) -> Commitment:
    """Return the optimal commitment of `game`, and cache it in ``game.cache``."""
    if len(game.attackers) == 1:
        return compute_commitment(game.type_games[0], deadline)
    if game.grid_commitment:
        return game.grid_commitment
    if "commitment" not in game.cache:
        if curve := reduce_to_roc_game(game):
            commitment = solve_curve_commitment(curve, deadline)
        elif game.attackers:
            commitment = solve_bayesian_stackelberg(game, deadline)
        else:
            solve_lps = solve_multiple_lps if game.exact else solve_parametric_stackelberg
            commitment = Commitment(solve_lps(game, deadline))
        game.cache["commitment"] = commitment
    return game.cache["commitment"]


def solve_measured_stackelberg(game: MeasuredGame, deadline: Deadline) -> Profile:
    return compute_commitment(game, deadline).profile


def compute_profile_cost(game: Game, profile: Profile) -> float:
    """Return the defender's expected cost under `profile`, averaged over the types of `game`."""
    strategy, *responses = profile
    utilities = [
        response.compute_expectation(type_game.compute_defender_outcomes(strategy))
        for type_game, response in zip(game.type_games, responses)
    ]
    return -float(game.average_over_types(utilities))


def compute_commitment_cost(game: MeasuredGame, deadline: Deadline) -> float:
    return compute_profile_cost(game, solve_measured_stackelberg(game, deadline))
