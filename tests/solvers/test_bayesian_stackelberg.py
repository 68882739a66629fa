"""Commitment against attacker types, against brute force in exact arithmetic."""

import _thread
import random
import threading
from fractions import Fraction
from itertools import combinations, product

import numpy as np
import pytest
from flint import fmpq, fmpq_mat
from oracles import to_fractions

import gambit_bridge as gb
from gambit_bridge.core.deadline import Deadline
from gambit_bridge.solvers import bayesian_stackelberg, highs


def compute_optimum_by_brute_force(game):
    """The optimum is at a vertex of the arrangement of the types' indifference hyperplanes."""
    matrices = [[to_fractions(m) for m in type_game.matrices()] for type_game in game.type_games]
    size = game.shape[0]
    planes = {tuple(row) for row in np.eye(size, dtype=int).tolist()}
    for _, attacker in matrices:
        planes |= {tuple(a - b) for a, b in combinations(attacker.T, 2)}
    planes = [[fmpq(*Fraction(v).as_integer_ratio()) for v in plane] for plane in planes]
    utilities = []
    for active in combinations(planes, size - 1):
        try:
            solution = fmpq_mat([[1] * size, *active]).solve(
                fmpq_mat(size, 1, [1] + [0] * (size - 1))
            )
        except ZeroDivisionError:
            continue
        mix = np.array([Fraction(int(p.p), int(p.q)) for p in solution.entries()])
        if min(mix) >= 0:
            outcomes = [
                max(zip(mix @ attacker, mix @ defender))[1] for defender, attacker in matrices
            ]
            utilities.append(np.dot(to_fractions(np.array(game.type_priors)), outcomes))
    return max(utilities)


def create_roc_game(seed, max_reward, max_miss_cost):
    rng, size = random.Random(seed), 3 + seed % 2

    def draw_rates():
        return sorted((Fraction(rng.randint(1, 99), 100) for _ in range(size)), reverse=True)

    def draw_amounts(maximum):
        return sorted([*(rng.randint(0, 10) for _ in range(size - 1)), maximum])

    return gb.ROCGame(
        thresholds=list(range(size)),
        fpr=draw_rates(),
        tpr=draw_rates(),
        defender={"miss_cost": draw_amounts(max_miss_cost)},
        attackers=[
            {
                "name": name,
                "share": share,
                "reward": draw_amounts(maximum),
                "penalty": rng.randint(0, 9),
            }
            for name, share, maximum in (("a", "1/3", max_reward), ("b", "2/3", 10))
        ],
    )


@pytest.mark.parametrize(
    ("reward_exponent", "cost_exponent"), list(product([-30, 1, 5, 7, 12, 30], [1, 7, 30]))
)
def test_commitment_equals_brute_force_over_many_magnitudes(reward_exponent, cost_exponent):
    for seed in range(4):
        game = create_roc_game(seed, Fraction(10) ** reward_exponent, 10**cost_exponent)
        result = gb.solve(game, "stackelberg", "milp")
        assert result.equilibria[0].defender.utility == compute_optimum_by_brute_force(game)
        assert result.optimal


@pytest.mark.parametrize("exponent", [1, 5, 6, 7])
def test_highs_reaches_the_optimum_without_proving_optimality(exponent, monkeypatch):
    monkeypatch.setattr(bayesian_stackelberg, "MAX_WORK", 0)
    for seed in range(8):
        game = create_roc_game(seed, 10**exponent, 10)
        result = gb.solve(game, "stackelberg", "milp")
        assert result.equilibria[0].defender.utility == compute_optimum_by_brute_force(game)
        assert result.to_dict()["optimal"] is False
    assert "not proved that no commitment is better" in " ".join(str(result).split())


def test_highs_failure_returns_a_feasible_unproved_commitment(monkeypatch):
    monkeypatch.setattr(bayesian_stackelberg, "MAX_WORK", 0)
    monkeypatch.setattr(bayesian_stackelberg, "call_in_worker", lambda *_: None)
    result = gb.solve(create_roc_game(0, 10, 10), "stackelberg", "milp")
    assert (result.optimal, result.equilibria[0].max_regret) == (False, 0)


def test_one_large_payoff_does_not_change_the_optimum():
    game = gb.BimatrixGame(
        defender=[[0, 3, 2, 7], [4, 1, 5, 8], [1, 1, 4, 1]],
        attacker=[[7, 6, 7, 4], [3, 2, 4, -(10**6)], [7, 8, 2, 8]],
    )
    assert gb.solve(game, "stackelberg", "milp").equilibria[0].defender.utility == 5


def create_slow_game():
    rng = np.random.default_rng(0)
    return gb.AACGame(
        accuracy=rng.uniform(0.7, 1, 100).round(3),
        robustness=rng.uniform(0, 0.7, (100, 50)).round(3),
        r_max=0.3,
        attacker={"ongoing_cost": 0.5},
        attackers=[{"name": f"t{k}", "share": "1/3", "reward": 1 + k / 4} for k in range(3)],
    )


def test_ctrl_c_stops_the_mixed_integer_program(monkeypatch):
    monkeypatch.setattr(bayesian_stackelberg, "MAX_WORK", 0)
    call_in_worker = bayesian_stackelberg.call_in_worker

    def interrupt_call(*arguments):
        threading.Timer(1, _thread.interrupt_main).start()
        return call_in_worker(*arguments)

    monkeypatch.setattr(bayesian_stackelberg, "call_in_worker", interrupt_call)
    with pytest.raises(KeyboardInterrupt):  # if HiGHS ran on, this would be a TimeLimitError
        gb.solve(create_slow_game(), "stackelberg", timeout=60)


def test_linear_program_resumes_after_each_iteration_limit(monkeypatch):
    monkeypatch.setattr(highs, "_ITERATIONS_PER_RUN", 1)
    checks = []
    monkeypatch.setattr(Deadline, "check", lambda _: checks.append(None))
    # The value of the identity matrix game is 1/n.
    point = highs.SimplexProgram.maximin(np.eye(40), Deadline()).maximize(
        np.append(np.zeros(40), 1)
    )
    assert point == pytest.approx(np.full(41, 1 / 40))
    assert len(checks) > 10


def test_model_policy_does_not_wait_for_the_stackelberg_utility(monkeypatch):
    monkeypatch.setattr("gambit_bridge.robust.selection._OPTIMUM_SECONDS", 0.1)
    policy = gb.fit_policy(create_slow_game(), timeout=100)
    assert policy.fitted["stackelberg_utility"] is None
    assert policy.fitted["worst_saving_percent"] >= 0


@pytest.mark.parametrize(
    "solve_game", [gb.compare, lambda game, timeout: gb.solve(game, "stackelberg", timeout=timeout)]
)
def test_timeout_error_names_the_requested_timeout(solve_game):
    with pytest.raises(gb.TimeLimitError, match=r"limit of 0\.75 s"):
        solve_game(create_slow_game(), timeout=0.75)
