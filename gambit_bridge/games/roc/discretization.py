"""Subgames on a few points of an ROC curve, and the saving that they lose.

`pairs` covers Sections 6.3 and 6.4 of the paper: two thresholds, and the effect of the penalty.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gambit_bridge.core.answer import Answer
from gambit_bridge.core.deadline import report_steps
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import Game, Provenance, require_single_attacker
from gambit_bridge.core.rational import (
    Indices,
    Number,
    find_running_minima,
    format_exact,
    wrap_fields,
)
from gambit_bridge.core.validation import (
    parse_choice,
    parse_integer,
    parse_nonnegative,
    validate_sequence,
)
from gambit_bridge.equilibrium.dispatch import CONCEPTS, solve
from gambit_bridge.equilibrium.verification import compute_expected_pure_utilities
from gambit_bridge.games.roc.bayesian import OrderedTypeSolver, select_bayesian_points
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.point_selection import (
    select_points_by_delta,
    select_points_by_fpr,
    select_points_by_saving,
    subsample_evenly,
)
from gambit_bridge.games.roc.stackelberg import compute_stackelberg_cost
from gambit_bridge.io.number_format import (
    format_count,
    format_number,
    format_percent,
)

SPACINGS = ("saving", "paper")
_MAX_SECOND_THRESHOLDS = 300  # that `pairs` tries


@dataclass(frozen=True, eq=False, repr=False)
class Discretization(Answer):
    """An ROC game on a few of its points, as `discretize` returns it, and what that loses.

    Attributes
    ----------
    game : ROCGame
        On the kept points, each with the reward and costs that it had on the full curve.
    kept : array
        Their indices on the full curve.
    best_fixed_cost : float
        On the full curve.
    full_cost, cost : float
        The Stackelberg cost on the full curve, and on the kept points. Both are NaN for attacker
        types whose rewards differ in shape.
    bound : number or None
        Twice `delta`, if that was given. The two costs are this close.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.ROCGame(fpr=[1, 0.3, 0.1, 0.01], tpr=[1, 0.95, 0.8, 0.4])
    >>> gb.discretize(game, points=4).saving_lost
    0.0
    """

    game: ROCGame
    kept: Indices
    best_fixed_cost: float
    full_cost: float
    cost: float
    bound: Number | None

    def __post_init__(self) -> None:
        wrap_fields(self, "bound")

    @property
    def saving_lost(self) -> float:
        """The fraction of the Stackelberg saving over the best fixed threshold that is lost."""
        saving = self.best_fixed_cost - self.full_cost
        lost = max(self.cost - self.full_cost, 0)
        return 0.0 if saving <= 1e-12 * self.best_fixed_cost else lost / saving


def _require_roc_game(game: Game, operation: str) -> ROCGame:
    if not isinstance(game, ROCGame):
        raise InputError(f"{operation} needs an ROC game with one detector and no kinds of attack")
    return game


def discretize(
    game: Game, *, points: int | None = None, delta: Any = None, spacing: str = "saving"
) -> Discretization:
    """Shrink an ROC game to a few points, as for Gambit's enumeration or its GUI.

    Parameters
    ----------
    game : ROCGame
    points : int, optional
        How many to keep.
    delta : number, optional
        Instead, keep enough that no cost varies by more than this between two neighbours.
    spacing : {"saving", "paper"}
        For `points`. ``"saving"`` keeps as much of the Stackelberg saving as it can. ``"paper"`` is
        Section 6.2's: equidistant false-positive rates, and the best fixed threshold.

    Returns
    -------
    Discretization

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.ROCGame(fpr=[1, 0.3, 0.1, 0.01], tpr=[1, 0.95, 0.8, 0.4])
    >>> gb.discretize(game, points=2).game.shape
    (2, 3)
    """
    game = _require_roc_game(game, "discretising")
    if (points is None) == (delta is None):
        raise InputError("give either points or delta")
    spacing, bound = parse_choice(spacing, "spacing", SPACINGS), None
    if delta is not None:
        type_game = require_single_attacker(game, "delta", "; use --points N")
        bound = 2 * parse_nonnegative(delta, "delta")
        indices = select_points_by_delta(type_game, bound / 2)
    elif (count := parse_integer(points, "points")) >= game.shape[0]:
        indices = np.arange(game.shape[0])
    elif spacing == "paper":
        indices = select_points_by_fpr(game, count)
    else:
        select_points = select_bayesian_points if game.attackers else select_points_by_saving
        indices = select_points(game, count)
        unused = np.delete(np.arange(game.shape[0]), indices)
        indices = np.union1d(indices, subsample_evenly(unused, count - len(indices)))
    subgame = game.create_subgame(indices)
    best_fixed_cost = -float(compute_expected_pure_utilities(game).max())
    full_cost = cost = math.nan
    if not game.attackers or OrderedTypeSolver.from_game(game):
        full_cost, cost = map(compute_stackelberg_cost, (game, subgame))
    result = Discretization(subgame, indices, best_fixed_cost, full_cost, cost, bound)
    provenance = Provenance(game.provenance.settings, game.shape[0], describe_loss(result))
    return replace(result, game=subgame.with_provenance(provenance))


def describe_loss(result: Discretization) -> str:
    """Return the sentence on what `result` loses, which is stored in its game's notes."""
    if math.isnan(result.full_cost):
        return "What that loses is not known, since the types' rewards differ in shape."
    text = (
        f"On {format_count(len(result.kept), 'point')} the Stackelberg cost is "
        f"{format_number(result.cost)}, against {format_number(result.full_cost)} on the full "
        f"curve: {format_percent(result.saving_lost)} of the saving over the best fixed threshold "
        f"({format_number(result.best_fixed_cost)}) is lost."
    )
    if result.bound is not None:
        text += (
            f" That cost is within {format_exact(result.bound)} of the full curve's, and a Nash "
            "equilibrium here has at most that regret there."
        )
    return text


@dataclass(frozen=True)
class Pair:
    """The game on the best fixed threshold and one other. Probabilities are of the other."""

    penalty: float
    index: int
    label: str
    fpr: float
    nash_cost: float
    nash_probability: float
    stackelberg_cost: float
    stackelberg_probability: float


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(Answer):
    """The best fixed threshold paired with each other one, and the best pair of all.

    Attributes
    ----------
    game : ROCGame
    fixed : int
        The best fixed threshold's index on the curve.
    rows : list
        One for each `penalty` and second threshold, which has an `index`, a `label` and an `fpr`.
        `nash_cost` and `stackelberg_cost` are the pair's; `nash_probability` and
        `stackelberg_probability` are the second threshold's.
    best : Discretization
        The game on the best two thresholds.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.ROCGame(fpr=[1, 0.3, 0.1, 0.01], tpr=[1, 0.95, 0.8, 0.4])
    >>> found = gb.pairs(game)
    >>> found.best.cost <= found.best.best_fixed_cost
    True
    """

    game: ROCGame
    fixed: int
    rows: list[Pair]
    best: Discretization


def pairs(game: Game, *, penalties: Sequence[Any] | None = None) -> Pairs:
    """Solve the game on the best fixed threshold and each second one.

    Parameters
    ----------
    game : ROCGame
        Without attacker types. On a long curve, about 300 second thresholds are tried.
    penalties : list of numbers, optional
        The attacker's penalties to try; by default, the game's.

    Returns
    -------
    Pairs

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.ROCGame(fpr=[1, 0.3, 0.1, 0.01], tpr=[1, 0.95, 0.8, 0.4])
    >>> len(gb.pairs(game, penalties=[1, 5]).rows)
    8
    """
    game = require_single_attacker(_require_roc_game(game, "pairs"), "pairs")
    best_fixed = int(game.compute_pure_utilities().argmax())
    candidates = np.arange(game.shape[0])
    if len(candidates) > _MAX_SECOND_THRESHOLDS:
        pools = candidates, find_running_minima(game.points.background)
        candidates = np.union1d(*(subsample_evenly(p, _MAX_SECOND_THRESHOLDS // 2) for p in pools))
    if penalties is None:
        penalties = [game.attacker.penalty]
    penalties = validate_sequence(penalties, "penalties")
    rows: list[Pair] = []
    for penalty in penalties:
        penalty_game = game.replace({"attacker.penalty": penalty})
        for index in candidates.tolist():
            report_steps("Solving pairs", len(rows) + 1, len(penalties) * len(candidates))
            indices = np.union1d([best_fixed], [index])
            subgame = penalty_game.create_subgame(indices, use_rationals=False)
            outcomes = []
            for concept in CONCEPTS:
                play = solve(subgame, concept).equilibria[0].defender
                probability = 0 if index == best_fixed else play.dense(2)[int(index > best_fixed)]
                outcomes += [0 - float(play.utility), float(probability)]
            label, fpr = game.get_label(0, index), float(game.points.fpr[index])
            rows.append(Pair(float(penalty_game.penalty), index, label, fpr, *outcomes))
    return Pairs(game, best_fixed, rows, discretize(game, points=2))
