"""Degenerate enumeration and float screening lose no equilibrium."""

from fractions import Fraction as F
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import (
    compute_roc_payoffs,
    draw_game,
    draw_roc_parameters,
    enumerate_with_gambit,
    get_equilibria,
)
from scipy.optimize import linprog

import gambit_bridge as gb
from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import scale_to_integers
from gambit_bridge.equilibrium.dispatch import find_equilibria
from gambit_bridge.solvers.polytopes import enumerate_extreme_rays
from gambit_bridge.solvers.simplex import compute_null_space


@pytest.fixture
def without_gambit(monkeypatch):
    monkeypatch.setattr("gambit_bridge.solvers.nash.NashProblem.__init__", None)


def draw_rates(seed, models, attacks, digits):
    rng = np.random.default_rng(seed)
    effort = rng.random(models)
    robustness = 0.1 + 0.45 * effort[:, None] + rng.normal(0, 0.06, (models, attacks))
    return {
        "accuracy": (0.96 - 0.2 * effort**2).round(digits),
        "robustness": robustness.clip(0, 1).round(digits),
    }


@given(st.lists(st.lists(st.integers(-2, 2), min_size=7, max_size=7), min_size=1, max_size=3))
def test_extreme_rays_are_the_minimal_support_solutions(rows):
    matrix, expected = np.array(rows), set()
    for size in range(1, len(rows) + 2):
        for support in combinations(range(7), size):
            _, singular_values, directions = np.linalg.svd(matrix[:, support])
            null_vector = directions[-1] * np.sign(directions[-1, 0])
            if (singular_values > 1e-9).sum() == size - 1 and null_vector.min() > 1e-9:
                expected.add(support)
    rays = enumerate_extreme_rays(compute_null_space(matrix.astype(object)).tolist(), Deadline())
    assert sorted(tuple(np.flatnonzero(ray)) for ray, _ in rays) == sorted(expected)
    assert all(min(ray) >= 0 and not (matrix @ ray).any() for ray, _ in rays)


@pytest.mark.usefixtures("without_gambit")
def test_tied_rewards_need_no_gambit():
    for seed in range(200):
        parameters = draw_roc_parameters(seed, ties=False)
        size, rng = len(parameters["fpr"]), np.random.default_rng(seed)
        parameters["attacker"] = {
            "reward": sorted(rng.integers(3, size=size).tolist()),
            "penalty": 1,
        }
        result = gb.solve(gb.ROCGame(**parameters), method="direct")
        assert result.complete, seed
        assert get_equilibria(result) == enumerate_with_gambit(compute_roc_payoffs(parameters)), (
            seed
        )


@pytest.mark.usefixtures("without_gambit")
def test_ties_among_models_and_attacks_need_no_gambit():
    games = (draw_game("aacg", seed, max_actions=5) for seed in range(2000, 2300))
    for game, payoffs in (pair for pair in games if pair[0].r_max and all(pair[0].payoff_spreads)):
        result = gb.solve(game, method="direct")
        assert result.complete
        assert get_equilibria(result) == enumerate_with_gambit(payoffs)


def test_all_vertices_of_a_large_face_are_enumerated():
    # The last model has robustness 1/2 to every attack, and each other model stops one attack. So
    # no attack
    # has probability above 1/2, and the vertices are the pairs of attacks.
    n = 14
    robustness = np.vstack([np.eye(n), np.full(n, 0.5)])
    result = gb.solve(gb.AACGame(accuracy=[1] * (n + 1), robustness=robustness, r_max=1))
    assert (len(result.equilibria), result.complete) == (comb(n, 2), True)
    assert {tuple(e.attacker.probabilities) for e in result.equilibria} == {(F(1, 2), F(1, 2))}


@pytest.mark.parametrize("points", [60, 1000])
def test_truncated_enumeration_is_marked_incomplete(points):
    fpr = np.linspace(0, 0.2, points)
    result = gb.solve(gb.ROCGame(fpr=fpr, tpr=0.8 + fpr, attacker={"reward": 5}))
    assert (result.method, result.complete) == ("direct", False)


def test_vertex_step_limit_still_returns_an_equilibrium(monkeypatch):
    monkeypatch.setattr("gambit_bridge.solvers.polytopes._MAX_STEPS", 10)
    robustness = np.vstack([np.eye(9), np.full(9, 0.5)])
    result = gb.solve(gb.AACGame(accuracy=[1] * 10, robustness=robustness, r_max=1))
    assert (result.complete, result.equilibria[0].defender.utility) == (False, F(1, 2))


@pytest.mark.parametrize("ties", [False, True])
def test_float_screening_loses_no_equilibrium(ties, monkeypatch):
    for name in (
        "path_following._MIN_PROBE_CELLS",
        "path_following._MIN_BISECTION_CELLS",
        "game._MIN_SCREENING_CELLS",
    ):
        monkeypatch.setattr(f"gambit_bridge.games.aacg.{name}", 0)
    monkeypatch.setattr("gambit_bridge.solvers.highs._BATCH_SIZE", 1)
    for seed in range(1000, 1300):
        game, payoffs = draw_game("aacg", seed, ties=ties)
        result = gb.solve(game, method="direct")
        assert result.complete, seed
        assert get_equilibria(result) == enumerate_with_gambit(payoffs), seed


def test_payoff_gap_below_float_precision_decides_a_large_game():
    rates = draw_rates(0, 40, 20, 4)
    first = gb.solve(gb.AACGame(**rates, r_max=0.3)).equilibria[0]
    model, epsilon = first.defender.actions[0], F(1, 10**30)
    accuracy = [F(str(value)) for value in rates["accuracy"]]
    robustness = np.vstack([rates["robustness"], rates["robustness"][model]])
    for gap, expected_model in ((epsilon, 40), (-epsilon, model)):
        game = gb.AACGame(
            accuracy=[*accuracy, accuracy[model] + gap], robustness=robustness, r_max=0.3
        )
        (equilibrium,) = gb.solve(game).equilibria
        assert {model, 40} & set(equilibrium.defender.actions) == {expected_model}


@pytest.mark.parametrize("digits", [2, 4, 17])
@pytest.mark.parametrize("attack_cost", [0, 0.6])
def test_large_table_agrees_with_scipy(digits, attack_cost):
    rates, costs = draw_rates(digits, 300, 140, digits), np.arange(300) % 7 / 1000
    game = gb.AACGame(
        **rates, r_max=1, defender={"ongoing_cost": costs}, attacker={"ongoing_cost": attack_cost}
    )
    result = gb.solve(game)
    assert result.complete
    for equilibrium in result.equilibria[:3]:
        share = equilibrium.metrics["attacked_share"]
        solution = linprog(
            -np.append((1 - share) * rates["accuracy"] - costs, share),
            np.hstack([-rates["robustness"].T, np.ones((140, 1))]),
            np.zeros(140),
            [np.arange(301) < 300],
            [1],
        )
        assert float(equilibrium.defender.utility) == pytest.approx(-solution.fun, abs=1e-8)
    assert gb.check(game, result).ok  # `check` computes every payoff exactly


@given(st.lists(st.floats(0, 1), min_size=1), st.integers(0, 17))
def test_scale_to_integers_uses_the_shortest_decimal_of_a_float(values, digits):
    values = [round(value, digits) for value in values]
    numerators, denominator = scale_to_integers(np.array(values))
    assert [F(n, int(denominator)) for n in numerators] == [F(repr(value)) for value in values]


def test_mutating_a_dataframe_does_not_change_its_game():
    frame = pd.DataFrame({"pgd": [0.1, 0.5]})
    curve = pd.DataFrame({"fpr": np.linspace(1, 0, 3000)})
    aacg = gb.AACGame(accuracy=[0.9, 0.8], robustness=frame)
    roc = gb.ROCGame(fpr=curve["fpr"], tpr=curve["fpr"] ** 0.5)
    frame.iloc[0, 0] = curve.iloc[0, 0] = 0.25
    assert (aacg.robustness[0, 0], roc.fpr[0]) == (F(1, 10), 1)


def test_timeout_keeps_the_equilibria_already_found():
    robustness = np.random.default_rng(0).random((40, 40)).round(2)
    rates = {"accuracy": [0.9] * 40, "robustness": robustness}
    gb.solve(gb.AACGame(**rates, r_max=0.5))  # loads HiGHS
    game = gb.AACGame(**rates, r_max=0.5, attacker={"ongoing_cost": 0.6})
    result = gb.solve(game, timeout=1)
    assert (result.complete, result.equilibria[0].defender.utility) == (False, F(9, 10))


def test_enumeration_truncated_by_timeout_is_incomplete(monkeypatch):
    game = gb.AACGame(accuracy=[1] * 3, robustness=[[0.5]] * 3, r_max=1)
    candidates = find_equilibria(game, "direct", Deadline())
    monkeypatch.setattr("gambit_bridge.equilibrium.dispatch.find_equilibria", lambda *_: candidates)
    assert len(gb.solve(game).equilibria) == 3
    result = gb.solve(game, timeout=1e-9)
    assert (len(result.equilibria), result.complete) == (1, False)


def test_hundreds_of_tied_models_are_all_enumerated():
    rates = {"accuracy": [0.9] * 400, "robustness": np.linspace(0.1, 0.5, 400)[:, None]}
    result = gb.solve(gb.AACGame(**rates, r_max=0.5, attacker={"ongoing_cost": 1}))
    assert (len(result.equilibria), result.complete) == (400, True)
