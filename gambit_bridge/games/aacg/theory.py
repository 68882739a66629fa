"""Crossings of CCR curves, and the 2×2 cases of Samsinger et al. (2021), Section 4."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from gambit_bridge.core.rational import Number, wrap_fields
from gambit_bridge.games.aacg.game import AACGame


@dataclass(frozen=True)
class Crossing:
    """Two models have the same CCR when this share of the samples is attacked.

    Attributes
    ----------
    share : fraction
        The attacked share.
    before, after : int
        The model that is ahead at smaller shares, and the one that is ahead at larger ones.
    ccr : fraction
        Their correct classification rate there.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.952, 0.873], robustness=[[0.035], [0.458]])
    >>> (crossing,) = gb.crossings(game)
    >>> crossing.before, crossing.after
    (0, 1)
    """

    share: Number
    before: int
    after: int
    ccr: Number

    def __post_init__(self) -> None:
        wrap_fields(self, "share", "ccr")


def crossings(game: AACGame, attack: int = 0) -> list[Crossing]:
    """Where the models' CCR curves against one attack cross (Section 5).

    Parameters
    ----------
    game : AACGame
        Only its rates count.
    attack : int
        The attack's position.

    Returns
    -------
    list of Crossing
        By ascending share.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.952, 0.873], robustness=[[0.035], [0.458]])
    >>> str(gb.crossings(game)[0].share)
    '79/502'
    """
    accuracy, robustness = game.accuracy, game.robustness[:, attack]
    intersections = []
    for before, after in combinations(np.argsort(-accuracy, kind="stable").tolist(), 2):
        accuracy_gap = accuracy[before] - accuracy[after]
        robustness_gap = robustness[after] - robustness[before]
        if accuracy_gap > 0 and robustness_gap >= 0:
            share = accuracy_gap / (accuracy_gap + robustness_gap)
            ccr = accuracy[before] + share * (robustness[before] - accuracy[before])
            intersections.append(Crossing(share, before, after, ccr))
    return sorted(intersections, key=lambda crossing: crossing.share)


@dataclass(frozen=True)
class TwoByTwoAnalysis:
    """Cases 1 to 3 and A to C (Tables 2 and 3), Theorem 1, and the rule for not defending."""

    standard_model: str
    robust_model: str
    delta_accuracy: Number
    delta_robustness: Number
    delta_mu: Number
    attacker_mu: Number
    break_even: Number
    do_not_defend: bool
    cases: dict[str, bool]
    theorem_1: dict[str, Number] | None  # s1 and r1, if its conditions are met


def analyze_two_by_two(game: AACGame) -> TwoByTwoAnalysis | None:
    """Return the paper's cases; None unless `game` has one attack and two models as in Eq. 12."""
    is_extended = game.attacker.launch_cost or game.adversarial_penalty != game.defender.penalty
    if (
        game.shape != (2, 2)
        or is_extended
        or game.non_zero_sum_key
        or 0 in game.payoff_spreads
        or not game.required_r_max
    ):
        return None
    order = np.argsort(-game.accuracy)
    (acc1, acc2), (rob1, rob2) = game.accuracy[order], game.robustness[order, 0]
    if not acc1 > acc2 > rob2 > rob1:
        return None
    mu, (mu1, mu2), r_max = game.attacker_mu[0], game.defender_mu[order], game.required_r_max
    break_even = (acc1 - acc2 - (mu1 - mu2)) / (acc1 - acc2 + rob2 - rob1)
    is_mixed = rob1 < 1 - mu < rob2 and 0 < break_even < r_max
    return TwoByTwoAnalysis(
        standard_model=game.models[order[0]],
        robust_model=game.models[order[1]],
        delta_accuracy=acc1 - acc2,
        delta_robustness=rob2 - rob1,
        delta_mu=mu1 - mu2,
        attacker_mu=mu,
        break_even=break_even,
        do_not_defend=r_max <= break_even,
        cases={
            "1": 1 - mu < rob2,
            "2": rob1 < 1 - mu,
            "3": rob1 <= 1 - mu <= rob2,
            "A": break_even < r_max,
            "B": break_even > 0,
            "C": 0 <= break_even <= r_max,
        },
        theorem_1={"s1": (rob2 - 1 + mu) / (rob2 - rob1), "r1": break_even / r_max}
        if is_mixed
        else None,
    )
