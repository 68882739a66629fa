"""One very large cost must not make the search with a margin ignore the other costs."""

from fractions import Fraction as F

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import draw_game, draw_scores

import gambit_bridge as gb

LARGE_COSTS = [10**7, 10**18]


def solve_guaranteed_utility(game, method="auto"):
    result = gb.solve(game, "stackelberg", margin=F(1, 1000), method=method)
    return result.equilibria[0].metrics["guaranteed_utility"]


@pytest.mark.parametrize("large_cost", LARGE_COSTS)
@settings(max_examples=25)
@given(seed=st.integers(0, 9999))
def test_model_with_a_very_large_cost_changes_nothing(large_cost, seed):
    game, _ = draw_game("aacg", seed, ties=False, max_actions=6)
    game = game.replace({"defender.ongoing_cost": 0, "defender.initial_cost": 0})
    # A copy of a model leaves the attacker's range of payoffs, and so the margin, as it was.
    models = [*range(game.shape[0]), 0]
    larger = game.replace(
        {
            "models": None,
            "accuracy": game.accuracy[models],
            "robustness": game.robustness[models],
            "defender.ongoing_cost": [0] * game.shape[0] + [large_cost],
        }
    )
    assert solve_guaranteed_utility(larger) == pytest.approx(
        solve_guaranteed_utility(game), rel=1e-6
    )


@pytest.mark.parametrize("large_cost", LARGE_COSTS)
def test_attack_with_very_large_damage_is_deterred_at_minimum_cost(large_cost):
    game = gb.AACGame(
        accuracy=[0.9, 0.8],
        robustness=[[0], [0.8]],
        r_max=0.5,
        defender={"adversarial_penalty": large_cost},
        attacker={"ongoing_cost": 0.6},
    )
    # With a share q of the second model an attack earns 0.4 - 0.8q, of a range of 0.8.
    assert solve_guaranteed_utility(game) == pytest.approx(0.9 - 0.1 * (0.5 + 0.001), rel=1e-6)


@pytest.mark.parametrize("large_cost", LARGE_COSTS)
@pytest.mark.parametrize("use_rationals", [True, False])
@pytest.mark.parametrize("key", ["defender.miss_cost.high", "rational_ratio", "defender.miss_cost"])
def test_both_searches_of_an_roc_game_stay_near_the_optimum(key, use_rationals, large_cost):
    game = gb.ROCGame.from_predictions(*draw_scores(30, seed=1), exact=use_rationals)
    is_last_only = key == "defender.miss_cost"
    game = game.replace(
        {key: [*np.linspace(0, 10, 30), large_cost] if is_last_only else large_cost}
    )
    optimum = float(gb.solve(game, "stackelberg").equilibria[0].defender.utility)
    utilities = [solve_guaranteed_utility(game, "direct"), solve_guaranteed_utility(game, "lp")]
    assert utilities == pytest.approx([optimum] * 2, rel=0.01)
    assert gb.fit_policy(game.replace({"policy.doubt": 1})).fitted[
        "guaranteed_utility"
    ] == pytest.approx(optimum, rel=0.01)
