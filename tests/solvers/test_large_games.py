"""Pruning, caching and timeouts on large games leave the result unchanged."""

import time
from fractions import Fraction as F
from functools import partial

import numpy as np
import pytest
from oracles import compute_stackelberg_utility, draw_game

import gambit_bridge as gb
from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.rational import mpq
from gambit_bridge.games.aacg import path_following
from gambit_bridge.solvers import gambit, highs, nash, stackelberg


def create_large_game(models, attacks, **options):
    rng = np.random.default_rng(0)
    accuracy, robustness = rng.uniform(0.8, 0.95, models), rng.uniform(0, 0.7, (models, attacks))
    return gb.AACGame(
        accuracy=accuracy.round(4), robustness=robustness.round(4), **{"r_max": 0.3} | options
    )


def record_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or function(*args))
    return calls


def compute_commitment_utility(game):
    return gb.solve(game, "stackelberg", "lp").equilibria[0].defender.utility


@pytest.mark.parametrize("kind", ["aacg", "roc"])
@pytest.mark.parametrize("ties", [False, True])
def test_shared_upper_bounds_prune_no_optimal_attack(kind, ties, monkeypatch):
    monkeypatch.setattr(stackelberg, "_FEW_ATTACKS", 1)
    monkeypatch.setattr("gambit_bridge.solvers.chunked_matrix._CHUNK_CELLS", 10)
    for seed in range(60):
        game, payoffs = draw_game(kind, seed, ties=ties, max_actions=8)
        assert float(compute_commitment_utility(game)) == pytest.approx(
            compute_stackelberg_utility(payoffs), abs=1e-7
        ), seed


def test_shared_upper_bounds_hold_in_a_random_bimatrix_game():
    for seed in range(15):
        payoffs = np.random.default_rng(seed).integers(0, 9, (2, 6, 20))
        game = gb.BimatrixGame(defender=payoffs[0], attacker=payoffs[1])
        assert float(compute_commitment_utility(game)) == pytest.approx(
            compute_stackelberg_utility(payoffs), abs=1e-7
        ), seed


def test_few_lps_are_solved_for_many_attacks(monkeypatch):
    calls, game = (
        record_calls(monkeypatch, highs.SimplexProgram, "maximize"),
        create_large_game(20, 100),
    )
    assert float(compute_commitment_utility(game)) == pytest.approx(
        compute_stackelberg_utility(game.matrices()), abs=1e-7
    )
    assert len(calls) < 10


def test_repeated_solves_of_a_large_game_never_trace_the_full_path(monkeypatch):
    calls, game = (
        record_calls(monkeypatch, path_following, "trace_full_path"),
        create_large_game(60, 50),
    )
    assert all(gb.solve(game, method="direct").complete for _ in range(40))
    assert not calls


def test_long_sweep_traces_the_full_path_once(monkeypatch):
    tracers, grid = (
        record_calls(monkeypatch, path_following, "_PathTracer"),
        {"r_max": "0.01:1:100"},
    )
    table = gb.sweep(create_large_game(12, 10), grid, jobs=1)
    assert len(tracers) == 1
    expected = gb.solve(create_large_game(12, 10, r_max=F(1, 2))).equilibria[0].defender.utility
    assert table["defender_utility"][49] == float(expected)


def test_full_path_timeout_fails_no_sweep_point(monkeypatch):
    monkeypatch.setattr(path_following, "_SECONDS_PER_SOLVE", 1e-9)
    table = gb.sweep(create_large_game(12, 10), {"r_max": "0.1:1:10"}, jobs=1)
    assert table["status"].tolist() == ["ok"] * 10


@pytest.mark.parametrize(
    ("options", "r_max"),
    [
        ({"concept": "stackelberg"}, 0.3),
        ({"concept": "stackelberg", "margin": 0.01}, 0.3),
        ({"method": "direct"}, 0),
        ({"method": "lcp"}, 0.3),
    ],
)
def test_timeout_interrupts_matrix_construction(options, r_max):
    game, start = create_large_game(1200, 1200, r_max=r_max), time.process_time()
    with pytest.raises(gb.TimeLimitError):
        gb.solve(game, timeout=0.1, **options)
    assert time.process_time() - start < 1


def test_timeout_interrupts_gambit_problem_construction():
    game, cells = create_large_game(1000, 1000), np.full((2000, 2000), mpq(1, 3))
    for build in (
        partial(nash.NashProblem, game, game.list_actions()),
        partial(gambit.scale_for_gambit, cells),
    ):
        start = time.process_time()
        with pytest.raises(gb.TimeLimitError):
            build(Deadline(0.1))
        assert time.process_time() - start < 1


def test_timeout_interrupts_a_highs_run(monkeypatch):
    monkeypatch.setattr(highs, "_BATCH_SIZE", 1000)
    table, start = np.random.default_rng(0).random((700, 700)), time.process_time()
    with pytest.raises(gb.TimeLimitError):
        highs.SimplexProgram.maximin(table, Deadline(0.3)).maximize(np.append(np.zeros(700), 1))
    assert time.process_time() - start < 1
