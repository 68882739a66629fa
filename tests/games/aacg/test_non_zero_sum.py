"""A reward per attack, and a cost per model and attack."""

from fractions import Fraction as F

import numpy as np
import oracles
import pandas as pd
import pytest

import gambit_bridge as gb

TABLE = {"accuracy": [0.95, 0.85], "robustness": [[0.1, 0.5], [0.6, 0.4]], "r_max": 0.5}


@pytest.mark.parametrize("ties", [False, True])
def test_equilibria_match_gambit_and_scipy(ties):
    for seed in range(60):
        parameters = oracles.draw_non_zero_sum_parameters(seed, ties=ties)
        game, payoffs = gb.AACGame(**parameters), oracles.compute_aacg_payoffs(parameters)
        assert np.array_equal(game.matrices(), payoffs)
        assert game.compute_attacker_payoff_range() == np.ptp(payoffs[1])
        result = gb.solve(game)
        assert oracles.get_equilibria(result) == oracles.enumerate_with_gambit(payoffs)
        assert "Deploy" in str(result)
        utility = gb.solve(game, "stackelberg").equilibria[0].defender.utility
        assert float(utility) == pytest.approx(oracles.compute_stackelberg_utility(payoffs))


def test_attacker_payoff_averages_costs_over_the_mix():
    attacker = {"reward": [1, 3], "ongoing_cost": [[0.1, 0.2], [0.3, 1.6]]}
    (equilibrium,) = gb.solve(gb.AACGame(**TABLE, attacker=attacker)).equilibria
    # Attack 1 earns 0.8 or 0.1, and attack 2 earns 1.3 or 0.2: it is always the better one.
    assert equilibrium.metrics["attacker_payoff_per_sample"] == pytest.approx(1.3)


def test_equal_values_keep_the_direct_method():
    list_parameters = {"reward": [2, 2], "ongoing_cost": [[0.1, 0.9], [0.1, 0.9]]}
    games = [
        gb.AACGame(**TABLE, attacker=a)
        for a in (list_parameters, {"reward": 2, "ongoing_cost": [0.1, 0.9]})
    ]
    assert len({gb.solve(game, method="direct").to_json() for game in games}) == 1


@pytest.mark.parametrize(
    ("key", "value"), [("attacker.reward", [1, 3]), ("attacker.ongoing_cost", [[0, 0], [0, 1]])]
)
def test_direct_method_and_regimes_reject_non_zero_sum_games(key, value):
    game = gb.AACGame(**TABLE).replace({key: value})
    with pytest.raises(gb.InputError, match="no direct method"):
        gb.solve(game, method="direct")
    with pytest.raises(gb.InputError, match=key):
        gb.regimes(game)


def test_sweep_accepts_list_values():
    frame = gb.sweep(gb.AACGame(**TABLE), {"attacker.reward": [[1, 0], [0, 1]]}, jobs=1)
    assert frame["defender_utility"].tolist() == [float(F(145, 200))] * 2
    assert frame["attacker"].tolist() == ["attack 1", "attack 2"]


@pytest.mark.parametrize(
    ("attacker", "message"),
    [
        ({"reward": [1, 2, 3]}, "reward needs 2 values, one per attack"),
        ({"reward": [[1, 2], [3, 4]]}, r"reward\[0\] must be a number"),
        ({"ongoing_cost": [[1, 2]]}, "needs 2 values, one per model"),
        ({"ongoing_cost": [[1], [2]]}, r"cost\[0\] needs 2 values, one per attack"),
        ({"ongoing_cost": [[1, 2], 3]}, r"cost\[1\] must be a list"),
        ({"ongoing_cost": [[1, 2], [3, -4]]}, r"cost\[1\]\[1\] must not be negative"),
        ({"ongoing_cost": pd.DataFrame(np.eye(2), ["model 2", "model 1"])}, "labelled"),
        ({"reward": pd.Series([1, 2], ["attack 2", "attack 1"])}, "labelled"),
    ],
)
def test_invalid_parameter_shapes_are_rejected(attacker, message):
    with pytest.raises(gb.InputError, match=message):
        gb.AACGame(**TABLE, attacker=attacker)
