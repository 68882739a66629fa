"""Each detector's marginal saving, and the outcome of ignoring the attacker's response."""

from dataclasses import dataclass

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.game import NO_ATTACK
from gambit_bridge.core.rational import Indices
from gambit_bridge.core.strategy import Mix
from gambit_bridge.equilibrium.comparison import compute_relative_saving
from gambit_bridge.equilibrium.verification import (
    compute_expected_pure_utilities,
    evaluate_commitment,
)
from gambit_bridge.games.measured.game import MeasuredGame
from gambit_bridge.games.measured.grid_refinement import solve_single_detectors
from gambit_bridge.games.measured.stackelberg import compute_commitment_cost


@dataclass(frozen=True)
class DetectorContribution:
    """The Stackelberg costs with only one detector, and without it. The fields are JSON keys."""

    name: str
    cost_alone: float
    cost_without: float
    saving: float | None  # a fraction of `cost_without`


@dataclass(frozen=True)
class NonStrategicOutcome:
    """The result of minimising only the background cost. The fields are JSON keys."""

    choice: str
    cost: float
    best_fixed_cost: float
    kinds: list[str]  # the attackers' best responses to `choice`


def compute_detector_contributions(
    game: MeasuredGame, deadline: Deadline
) -> list[DetectorContribution]:
    """Return the contribution of each detector of `game`, which has at least two."""
    cost, singles = compute_commitment_cost(game, deadline), solve_single_detectors(game, deadline)
    contributions = []
    for axis, (name, single) in enumerate(zip(game.detectors.names, singles)):
        costs = [other.cost for other in singles if other is not single]
        if len(costs) > 1:
            indices: list[Indices] = [np.arange(size) for size in game.lattice.shape]
            indices[axis] = indices[axis][-1:]  # only "never"
            reduced_game = game.with_lattice(game.lattice.select_sublattice(indices))
            costs.append(compute_commitment_cost(reduced_game, deadline))
        cost_without = min(costs)
        saving = compute_relative_saving(-min(cost, cost_without), -cost_without)
        contributions.append(DetectorContribution(name, single.cost, cost_without, saving))
    return contributions


def evaluate_non_strategic_choice(game: MeasuredGame) -> NonStrategicOutcome:
    """Return the outcome of the row of `game` with the lowest background cost."""
    utilities = compute_expected_pure_utilities(game)
    rows = np.flatnonzero(game.background == game.background.min())
    row = int(rows[utilities[rows].argmax()])
    responses = evaluate_commitment(game, Mix.pure(row, game.exact)).attackers
    labels = (
        type_game.get_label(1, response.actions[0])
        for type_game, response in zip(game.type_games, responses)
    )
    kinds = [label for label in dict.fromkeys(labels) if label != NO_ATTACK]
    cost, best_fixed_cost = -float(utilities[row]), -float(utilities.max())
    return NonStrategicOutcome(game.get_label(0, row), cost, best_fixed_cost, kinds)
