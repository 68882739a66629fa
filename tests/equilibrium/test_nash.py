from fractions import Fraction as F

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import (
    compute_roc_payoffs,
    draw_game,
    draw_roc_parameters,
    draw_scores,
    enumerate_with_gambit,
    get_equilibria,
    is_equilibrium,
    load_example,
)

import gambit_bridge as gb

SEEDS = st.integers(0, 2**32)
for_each_game_kind = pytest.mark.parametrize("kind", ["aacg", "roc"])


@pytest.mark.parametrize("method", ["auto", "enummixed", "direct"])
@pytest.mark.parametrize(
    ("name", "overrides", "expected"),
    [
        ("madry", {"r_max": 0.1}, {((1, 0), (1, 0))}),
        ("madry", {}, {((0, 1), (1, 0))}),
        ("theorem1", {}, {((F(58, 423), F(365, 423)), (F(79, 251), F(172, 251)))}),
        (
            "three_equilibria",
            {},
            {((0, 1), (1, 0)), ((1, 0), (0, 1)), ((F(1, 2), F(1, 2)), (F(2, 3), F(1, 3)))},
        ),
    ],
)
def test_examples_have_known_equilibria(name, overrides, expected, method):
    result = gb.solve(load_example(name, **overrides), method=method)
    assert get_equilibria(result) == expected
    assert (result.exact, result.complete) == (True, True)
    assert result.method == ("direct" if method == "direct" else "enummixed")


@for_each_game_kind
@given(seed=SEEDS)
def test_payoffs_match_the_papers(kind, seed):
    game, payoffs = draw_game(kind, seed)
    assert all((actual == expected).all() for actual, expected in zip(game.matrices(), payoffs))


@for_each_game_kind
@settings(max_examples=150)
@given(seed=SEEDS)
def test_presolved_enumeration_equals_unreduced_gambit(kind, seed):
    game, payoffs = draw_game(kind, seed)
    result = gb.solve(game, method="enummixed")
    assert result.complete
    assert get_equilibria(result) == enumerate_with_gambit(payoffs)


@for_each_game_kind
@given(seed=SEEDS)
def test_lemke_howson_returns_one_equilibrium_marked_incomplete(kind, seed):
    game, payoffs = draw_game(kind, seed)
    result = gb.solve(game, method="lcp")
    assert [is_equilibrium(payoffs, *profile) for profile in get_equilibria(result)] == [True]
    assert not result.complete


@for_each_game_kind
@pytest.mark.parametrize("block", range(4))
def test_direct_equals_gambit_on_degenerate_games(kind, block):
    for seed in range(150 * block, 150 * (block + 1)):
        game, payoffs = draw_game(kind, seed)
        result = gb.solve(game, method="direct")
        assert result.complete, seed
        assert get_equilibria(result) == enumerate_with_gambit(payoffs), seed


@for_each_game_kind
def test_without_ties_direct_is_complete_and_needs_no_gambit(kind, monkeypatch):
    monkeypatch.setattr("gambit_bridge.solvers.nash.NashProblem.__init__", None)
    for seed in range(250):
        game, payoffs = draw_game(kind, seed, ties=False)
        result = gb.solve(game, method="direct")
        assert result.complete, seed
        assert get_equilibria(result) == enumerate_with_gambit(payoffs), seed


@for_each_game_kind
@given(seed=SEEDS)
def test_auto_finds_an_equilibrium_of_larger_games(kind, seed):
    game, payoffs = draw_game(kind, seed, max_actions=12)
    result = gb.solve(game, timeout=1)
    assert get_equilibria(result)
    assert all(is_equilibrium(payoffs, *profile) for profile in get_equilibria(result))


def test_deterred_attacker_gives_two_equilibria_with_different_costs():
    game = gb.ROCGame(
        fpr=[1, 0.1],
        tpr=[1, 1],
        defender={"false_positive_cost": 10, "miss_cost": [4, 18]},
        attacker={"reward": [0, 1]},
    )
    # The strong attack has probability 9/18; the other half costs the defender 4 or 0.
    result = gb.solve(game, method="direct")
    assert [e.defender.utility for e in result.equilibria] == [-12, -10]
    assert result.convex_sets() == [[0, 1]]


def test_two_thousand_points_are_exact_and_floats_agree():
    game = gb.ROCGame.from_predictions(*draw_scores(2000))
    exact, approximate = gb.solve(game), gb.solve(game.to_float_game())
    assert (exact.exact, exact.complete, exact.equilibria[0].max_regret) == (True, True, 0)
    assert (approximate.exact, approximate.complete) == (False, False)
    assert approximate.equilibria[0].metrics == pytest.approx(exact.equilibria[0].metrics)
    assert "exact" not in approximate.to_dict()["equilibria"][0]["defender"]["strategy"][0]


def test_long_curve_needs_no_matrix():
    result = gb.solve(gb.ROCGame.from_predictions(*draw_scores(200_000)))
    assert result.method == "direct"
    assert result.equilibria[0].max_regret < 1e-10
    assert len(str(result).splitlines()) < 60


def test_probabilities_serialize_beyond_the_integer_string_limit():
    rng = np.random.default_rng(0)
    fpr = np.sort(rng.random(1500))
    result = gb.solve(gb.ROCGame(fpr=fpr, tpr=fpr**0.01, rational_ratio=9))
    entries = result.to_dict()["equilibria"][0]["attacker"]["strategy"]
    assert max(len(entry["exact"]) for entry in entries) > 2 * 4300
    assert gb.check(result.game, result.to_dict()).ok


def test_duplicate_models_and_attacks_multiply_the_equilibria_of_a_large_game():
    robustness = np.eye(12) * 0.5 + np.arange(12) / 100
    game = gb.AACGame(
        accuracy=0.9 - np.arange(12) / 1000, robustness=robustness.round(2), r_max=0.5
    )
    equilibrium = gb.solve(game).equilibria[0]
    i, j = equilibrium.defender.actions[0], equilibrium.attacker.actions[0]
    rows, columns = [*range(12), i], [*range(12), j]
    duplicated_game = gb.AACGame(
        accuracy=game.accuracy[rows], robustness=game.robustness[np.ix_(rows, columns)], r_max=0.5
    )
    result = gb.solve(duplicated_game)
    assert result.complete
    assert [e.defender.utility for e in result.equilibria] == [equilibrium.defender.utility] * 4


def test_metrics_of_a_mixed_equilibrium():
    metrics = gb.solve(load_example("theorem1", samples=1000)).equilibria[0].metrics
    share = 79 / 502
    ccr = (1 - share) * 0.952 + share * 0.035  # the defender is indifferent between the models
    assert metrics == pytest.approx(
        {
            "attack_probability": 79 / 251,
            "attacked_share": share,
            "accuracy": 0.873 + 0.079 * 58 / 423,
            "ccr": ccr,
            "asr": 0.6,  # the attacker just breaks even
            "defender_payoff_per_sample": ccr,
            "attacker_payoff_per_sample": 0,
        }
    )


@given(seed=SEEDS)
def test_roc_metrics_agree_with_the_matrix(seed):
    parameters = draw_roc_parameters(seed)
    result = gb.solve(gb.ROCGame(**parameters))
    equilibrium, size = result.equilibria[0], len(parameters["fpr"])
    x, y = (mix.to_floats().dense(n) for mix, n in zip(equilibrium.profile, (size, size + 1)))
    metrics, attacks = equilibrium.metrics, y[:-1]
    assert metrics["cost"] == pytest.approx(
        -x @ compute_roc_payoffs(parameters)[0].astype(float) @ y
    )
    assert metrics["false_positive_rate"] == pytest.approx(x @ np.array(parameters["fpr"], float))
    assert metrics["worst_false_positive_rate"] == float(max(np.array(parameters["fpr"])[x > 0]))
    catch_probability = x @ np.triu(np.ones((size, size)), 1) @ attacks
    assert (metrics["catch_probability"] or 0) * attacks.sum() == pytest.approx(catch_probability)


def test_best_responses_include_ties_and_validate_the_strategy():
    game = load_example("theorem1")
    assert gb.best_responses(game, defender=[1, 0]) == [0]
    assert gb.best_responses(game, defender=["58/423", "365/423"]) == [0, 1]
    assert gb.best_responses(game, attacker=[0, 1]) == [0]
    with pytest.raises(gb.InputError, match=r"sum to 1\.1"):
        gb.best_responses(game, attacker=[0.5, 0.6])
