"""Measured games with zero or extreme parameters, and with few samples per attack kind."""

from itertools import product

import numpy as np
import pytest
from oracles import is_equilibrium, load_example, to_fractions

import gambit_bridge as gb

LABELS = [0] * 6 + [1] * 6
SCORES = [1, 2, 3, 4, 6, 8, 5, 7, 9, 2.5, 10, 11]
KINDS = [""] * 6 + ["a"] * 3 + ["b"] * 3


@pytest.mark.parametrize(
    ("reward", "penalty", "miss_cost", "ratio"), list(product([0, 10], [0, 2], [0, 10], [0, 1]))
)
def test_zero_parameters_have_an_equilibrium(reward, penalty, miss_cost, ratio):
    game = gb.ROCGame.from_predictions(
        LABELS,
        SCORES,
        attack=KINDS,
        rational_ratio=ratio,
        attacker={"reward": reward, "penalty": penalty},
        defender={"miss_cost": miss_cost},
    )
    payoffs = [to_fractions(matrix) for matrix in game.matrices()]
    for equilibrium in gb.solve(game).equilibria:
        mixes = (
            to_fractions(mix.dense(size)) for mix, size in zip(equilibrium.profile, game.shape)
        )
        assert is_equilibrium(payoffs, *mixes)


def test_indifferent_attacker_does_not_abort_a_sweep():
    game = load_example("two_detectors", **{"attacker.reward": 0})
    assert set(gb.sweep(game, {"attacker.penalty": [0, 1]})["status"]) == {"ok"}


def test_policy_and_evaluate_report_guaranteed_and_measured_costs():
    # Threshold 0.5 misses 1 of 20 attacks, for a cost of 0.5, and raises no false alarm. At that
    # rate an attack earns 10·0.05 - 2·0.95 < 0, but the Wilson bound of 0.2 makes it profitable.
    labels, scores = np.repeat([0, 1], 20), np.repeat([0, 1], [21, 19])
    game = gb.ROCGame.from_predictions(
        labels, scores, attack=np.repeat(["", "a"], 20), policy={"baseline": -1, "doubt": 1}
    )
    policy = gb.fit_policy(game)
    evaluation = gb.evaluate(policy, game, resamples=0)
    assert policy.fitted["measured_utility"] == pytest.approx(-0.5)
    assert evaluation.policy.defender_utility == pytest.approx(-0.5)
    assert policy.fitted["guaranteed_cost"] == pytest.approx(1)
    for answer in (policy, evaluation):
        text = " ".join(str(answer).split())
        assert "guaranteed cost, 1.0000" in text
        assert "at the measured rates, which evaluate reports, is 0.5000" in text


def test_matrices_rejects_a_game_with_types():
    with pytest.raises(gb.InputError, match=r"game.attackers\[k\].game.matrices"):
        load_example("two_attackers").matrices()
