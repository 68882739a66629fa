"""Handling of Gambit's overflows, invalid results, timeouts and process failures."""

import _thread
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from fractions import Fraction as F
from types import SimpleNamespace

import numpy as np
import psutil
import pygambit
import pytest
from oracles import (
    enumerate_with_gambit,
    get_equilibria,
    load_example,
    start_command,
    wait_for_exit,
)

import gambit_bridge as gb
from gambit_bridge.core.result import Candidates
from gambit_bridge.core.strategy import Mix
from gambit_bridge.equilibrium.verification import verify_profile


def create_slow_game(size=16):
    rng = np.random.default_rng(0)
    return gb.BimatrixGame(
        defender=rng.integers(999, size=(size, size)), attacker=rng.integers(999, size=(size, size))
    )


@pytest.mark.parametrize("payoff", [2**31 - 1, 10**30, F(1, 10**30)])
def test_extreme_payoffs_give_exact_equilibria(payoff):
    result = gb.solve(gb.BimatrixGame(defender=[[payoff, 0], [0, 1]], attacker=[[1, 0], [0, 1]]))
    mixed = (F(1, 2), F(1, 2)), (1 / F(payoff + 1), payoff / F(payoff + 1))
    assert get_equilibria(result) == {((1, 0), (1, 0)), ((0, 1), (0, 1)), mixed}


def test_large_sample_count_changes_no_equilibrium():
    assert get_equilibria(
        gb.solve(load_example("three_equilibria", samples=10**11))
    ) == get_equilibria(gb.solve(load_example("three_equilibria")))


def test_numbers_that_gambit_rejects_are_read_exactly():
    game = gb.BimatrixGame(defender=[[1e16, "1e3"], [0.1, "1/3"]], attacker=np.eye(2))
    assert game.defender.tolist() == [[10**16, 1000], [F(1, 10), F(1, 3)]]
    assert gb.solve(game).complete


def test_repeated_equilibria_are_listed_once():
    payoffs = [[[0, 1, 0, -1], [-1, 0, 1, 1], [0, -1, 0, 1], [1, -1, -1, 0]]]
    payoffs = np.array(payoffs) * [[[1]], [[-1]]]
    assert get_equilibria(
        gb.solve(gb.BimatrixGame(defender=payoffs[0], attacker=payoffs[1]))
    ) == enumerate_with_gambit(payoffs)


def test_empty_gambit_result_raises_solver_error(monkeypatch):
    monkeypatch.setattr(
        pygambit.nash, "enummixed_solve", lambda *_, **__: SimpleNamespace(equilibria=[])
    )
    with pytest.raises(gb.SolverError, match="no equilibrium"):
        gb.solve(load_example("madry"))


@pytest.mark.parametrize("use_rationals", [True, False])
def test_verification_rejects_an_invalid_profile(use_rationals):
    game = load_example("phishing") if use_rationals else load_example("phishing").to_float_game()
    with pytest.raises(gb.SolverError, match="regret"):
        verify_profile(game, (Mix.pure(0, use_rationals), Mix.pure(0, use_rationals)))
    x, y = gb.solve(game).equilibria[0].profile
    with pytest.raises(gb.SolverError, match="distribution"):
        verify_profile(game, (Mix(x.actions, 2 * x.probabilities), y))


@pytest.mark.parametrize("player", [0, 1])
@pytest.mark.parametrize("models", [2, 300])
def test_solve_rejects_an_invalid_exact_profile(models, player, monkeypatch):
    # The last model and the first attack are strictly best. 300 models are screened in floats.
    rates = np.linspace(0.2, 0.9, models)
    game = gb.AACGame(accuracy=rates, robustness=np.outer(rates, [0.5, 1]), r_max=0.5)
    valid_profile = [Mix.pure(models - 1), Mix.pure(0)]
    halved = Mix(valid_profile[player].actions, valid_profile[player].probabilities / 2)
    for mix, message in ((Mix.pure(player), "regret"), (halved, "distribution")):
        candidates = Candidates(
            [(mix, valid_profile[1]) if player == 0 else (valid_profile[0], mix)]
        )
        monkeypatch.setattr(
            "gambit_bridge.equilibrium.dispatch.find_equilibria",
            lambda *_, f=candidates: ("direct", f),
        )
        with pytest.raises(gb.SolverError, match=message):
            gb.solve(game)


def test_auto_falls_back_on_lemke_howson():
    result = gb.solve(create_slow_game(20))
    assert (result.method, result.complete, result.equilibria[0].max_regret) == ("lcp", False, 0)


def find_busy_children(process):
    return [child for child in process.children(recursive=True) if child.cpu_percent(0.1) > 10]


def test_timeout_terminates_the_worker_and_the_next_call_works():
    with pytest.raises(gb.TimeLimitError):
        gb.solve(create_slow_game(), method="enummixed", timeout=0.3)
    assert not find_busy_children(psutil.Process())
    assert gb.solve(create_slow_game(4), method="lcp").equilibria


def solve_in_a_daemon(size):
    return gb.solve(create_slow_game(size), method="lcp").method


def test_gambit_runs_from_a_daemon_process():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(solve_in_a_daemon, [4]) == "lcp"


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("stop_signal", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9), (None, 3)]
)
def test_stopped_command_leaves_no_process(tmp_path, stop_signal, status):
    gb.export(create_slow_game(), tmp_path / "slow.nfg")
    options = "--method", "enummixed", "--timeout", "60" if stop_signal else "5"
    with start_command("solve", tmp_path / "slow.nfg", *options) as process:
        while "Gambit is solving a 16×16 game" not in (line := process.stderr.readline()):
            assert line
        worker, watchdog = psutil.Process(process.pid).children()
        if stop_signal:
            process.send_signal(stop_signal)
        assert process.wait(30) == status
        assert "Traceback" not in process.stderr.read()
    assert wait_for_exit(worker)
    assert wait_for_exit(watchdog)


def test_keyboard_interrupt_works_without_interrupting_a_system_call():
    # As on Windows, interrupt_main only sets a flag that the interpreter polls.
    threading.Timer(0.5, _thread.interrupt_main).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        gb.solve(create_slow_game(), method="enummixed", timeout=10)
    assert time.monotonic() - start < 5
    assert not find_busy_children(psutil.Process())


def test_killed_worker_raises_solver_error():
    def kill_workers():
        for child in psutil.Process().children():
            if "solvers.worker" in " ".join(child.cmdline()):
                child.kill()

    threading.Timer(0.5, kill_workers).start()
    with pytest.raises(gb.SolverError, match="process ended"):
        gb.solve(create_slow_game(), method="enummixed", timeout=10)


def test_solving_skips_gambits_heavy_imports_and_leaves_them_working():
    program = """
import sys
import gambit_bridge as gb

game = gb.BimatrixGame(defender=[[1, 0], [0, 1]], attacker=[[0, 1], [1, 0]])
assert gb.solve(game).method == "enummixed"
assert not {"scipy.stats", "scipy.optimize", "pandas"} & set(sys.modules)

import pygambit

made = gb.to_gambit(game)
assert made.random_strategy_profile().max_regret() > 0  # uses scipy.stats
counts = made.mixed_strategy_profile([[3, 1], [1, 2]])
assert pygambit.qre.logit_estimate(counts, use_empirical=True).lam >= 0  # uses scipy.optimize
assert "load" in dir(pygambit.catalog) and pygambit.catalog.load.__module__ == "pygambit.catalog"
assert all(type(sys.modules[name]) is type(sys) for name in ("scipy.stats", "pygambit.catalog"))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
