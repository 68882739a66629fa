"""Random games, and expected values computed from the papers, by SciPy and by Gambit."""

import random
import subprocess
import sys
import time
from fractions import Fraction as F
from pathlib import Path

import numpy as np
import psutil
import pygambit
from scipy.optimize import linprog

import gambit_bridge as gb
from gambit_bridge.solvers.gambit import get_players

GAMES = Path(__file__).parents[1] / "games"


def load_example(name, **settings):
    return gb.load(GAMES / f"{name}.toml", settings=settings)


def to_fractions(values):
    return np.vectorize(lambda v: F(int(v.numerator), int(v.denominator)), [object])(values)


def draw_aacg_parameters(seed, ties=True, max_actions=4):
    """Return `AACGame` arguments. `ties` selects a coarse grid, with equal values and zeros."""
    rng = random.Random(seed)
    denominator = rng.choice([2, 4, 10]) if ties else 10007
    model_count, attack_count = rng.randint(1, max_actions), rng.randint(1, max_actions - 1)

    def draw_rate(scale=1):
        return F(rng.randint(not ties, denominator), denominator) * scale

    def choose_value(value, default=0, probability=0.5):
        return value if rng.random() < probability else default

    accuracy = sorted(draw_rate() for _ in range(model_count))
    robustness = [[draw_rate() for _ in range(attack_count)] for _ in range(model_count)]
    if rng.random() < 0.6:  # without a trade-off, one model is usually dominant
        robustness = [
            list(row) for row in zip(*(sorted(c, reverse=True) for c in zip(*robustness)))
        ]
    return {
        "accuracy": accuracy,
        "robustness": robustness,
        "r_max": draw_rate(),
        "samples": rng.choice([1, 1, 10]),
        "defender": {
            "reward": choose_value(draw_rate(2), 1),
            "penalty": choose_value(draw_rate()),
            "adversarial_penalty": choose_value(draw_rate(3), None, 0.3),
            "ongoing_cost": choose_value([draw_rate(F(1, 2)) for _ in range(model_count)]),
            "initial_cost": choose_value(
                [draw_rate() for _ in range(model_count)], draw_rate(), 0.3
            ),
        },
        "attacker": {
            "reward": choose_value(draw_rate(2), 1, 0.3),
            "penalty": choose_value(draw_rate(), 0, 0.3),
            "initial_cost": choose_value(draw_rate()),
            "launch_cost": choose_value(draw_rate(F(1, 4)), 0, 0.3),
            "ongoing_cost": choose_value(
                [draw_rate() for _ in range(attack_count)], choose_value(draw_rate())
            ),
        },
    }


def draw_non_zero_sum_parameters(seed, **options):
    """Return `AACGame` arguments with rewards per attack, costs per model and attack, or both."""
    rng, parameters = random.Random(-seed), draw_aacg_parameters(seed, **options)
    if seed % 3:
        parameters["attacker"]["reward"] = [
            F(rng.randint(0, 9), 3) for _ in parameters["robustness"][0]
        ]
    if seed % 3 != 1:
        costs = [[F(rng.randint(0, 7), 10) for _ in row] for row in parameters["robustness"]]
        parameters["attacker"]["ongoing_cost"] = costs
    return parameters


def compute_aacg_payoffs(parameters):
    """Return both payoff matrices, from Equations 4 to 7 of Samsinger et al."""
    defender, attacker, sample_count, r_max = (
        parameters["defender"],
        parameters["attacker"],
        parameters["samples"],
        parameters["r_max"],
    )
    adversarial_penalty = (
        defender["penalty"]
        if defender["adversarial_penalty"] is None
        else defender["adversarial_penalty"]
    )

    def get_entry(value, index):
        return value[index] if isinstance(value, list) else value

    defender_payoffs, attacker_payoffs = [], []
    for i, (acc, row) in enumerate(zip(parameters["accuracy"], parameters["robustness"])):
        clean_payoff = defender["reward"] * acc - defender["penalty"] * (1 - acc)
        attacked_payoffs = [
            (1 - r_max) * clean_payoff
            + r_max * (defender["reward"] * rob - adversarial_penalty * (1 - rob))
            for rob in row
        ]
        defender_payoffs.append(
            [
                sample_count * (v - get_entry(defender["ongoing_cost"], i))
                - get_entry(defender["initial_cost"], i)
                for v in [*attacked_payoffs, clean_payoff]
            ]
        )
        costs = (
            attacker["ongoing_cost"][i]
            if np.ndim(attacker["ongoing_cost"]) == 2
            else attacker["ongoing_cost"]
        )
        gains = [
            get_entry(attacker["reward"], j) * (1 - rob)
            - attacker["penalty"] * rob
            - get_entry(costs, j)
            for j, rob in enumerate(row)
        ]
        attacker_payoffs.append(
            [
                v - attacker["initial_cost"]
                for v in [*(sample_count * r_max * v - attacker["launch_cost"] for v in gains), 0]
            ]
        )
    return to_fractions(np.array(defender_payoffs, dtype=object)), to_fractions(
        np.array(attacker_payoffs, dtype=object)
    )


def draw_roc_parameters(seed, ties=True, max_actions=5):
    rng = random.Random(seed)
    denominator, point_count = (
        rng.choice([3, 5, 10]) if ties else 10007,
        rng.randint(1, max_actions),
    )

    def draw_sorted_values(scale=1):
        return sorted(
            F(rng.randint(not ties, denominator), denominator) * scale for _ in range(point_count)
        )

    return {
        "thresholds": list(range(point_count)),
        "fpr": draw_sorted_values()[::-1],
        "tpr": draw_sorted_values()[::-1],
        "rational_ratio": rng.choice([1, 1, 2, 5, *([0] if ties else [])]),
        "defender": {
            "false_positive_cost": rng.choice([2, 5, 15]),
            "miss_cost": draw_sorted_values(rng.choice([1, 5, 10])),
        },
        "attacker": {
            "reward": draw_sorted_values(rng.choice([1, 10])),
            "penalty": rng.choice([0, 1, 2, 20]),
        },
    }


def compute_roc_payoffs(parameters):
    """Return both payoff matrices, from Section 4 of Lisý et al."""
    miss_cost, reward, n = (
        parameters["defender"]["miss_cost"],
        parameters["attacker"]["reward"],
        len(parameters["fpr"]),
    )
    defender_payoffs, attacker_payoffs = [], []
    for i in range(n):
        background = (
            parameters["fpr"][i] * parameters["defender"]["false_positive_cost"]
            + (1 - parameters["tpr"][i]) * miss_cost[i]
        )
        defender_payoffs.append(
            [
                -background - (parameters["rational_ratio"] * miss_cost[j] if i >= j else 0)
                for j in range(n)
            ]
            + [-background]
        )
        attacker_payoffs.append(
            [reward[j] if i >= j else -parameters["attacker"]["penalty"] for j in range(n)] + [0]
        )
    return to_fractions(np.array(defender_payoffs, dtype=object)), to_fractions(
        np.array(attacker_payoffs, dtype=object)
    )


GAME_KINDS = {
    "aacg": (gb.AACGame, draw_aacg_parameters, compute_aacg_payoffs),
    "roc": (gb.ROCGame, draw_roc_parameters, compute_roc_payoffs),
}


def draw_game(kind, seed, **options):
    """Return a random game of `kind` and its independently computed payoff matrices."""
    game_class, draw_parameters, compute_payoffs = GAME_KINDS[kind]
    parameters = draw_parameters(seed, **options)
    return game_class(**parameters), compute_payoffs(parameters)


def draw_scores(size, seed=0, gap=2.0):
    rng = np.random.default_rng(seed)
    labels = np.arange(size) % 2
    return labels, rng.normal(size=size) + gap * labels


def enumerate_with_gambit(payoffs):
    """Return all extreme equilibria of the bimatrix game `payoffs`, without presolving."""
    game = pygambit.StrategicGame.from_arrays(*payoffs)
    players = get_players(game)
    return {
        tuple(tuple(F(p) for _, p in profile[player]) for player in players)
        for profile in pygambit.nash.enummixed_solve(game, rational=True).equilibria
    }


def get_equilibria(result):
    profiles = [
        tuple(
            tuple(to_fractions(mix.dense(size)))
            for mix, size in zip(equilibrium.profile, result.game.shape)
        )
        for equilibrium in result.equilibria
    ]
    assert len(set(profiles)) == len(profiles)
    return set(profiles)


def is_equilibrium(payoffs, x, y):
    row_payoffs, column_payoffs = payoffs[0].dot(y), np.dot(x, payoffs[1])
    return (
        sum(x) == sum(y) == 1
        and np.dot(x, row_payoffs) == max(row_payoffs)
        and np.dot(y, column_payoffs) == max(column_payoffs)
    )


def compute_stackelberg_utility(payoffs):
    """Return the leader's utility, by Conitzer and Sandholm's multiple LPs in SciPy."""
    defender_payoffs, attacker_payoffs = (m.astype(float) for m in payoffs)
    solutions = (
        linprog(
            -defender_payoffs[:, j],
            (attacker_payoffs - attacker_payoffs[:, [j]]).T,
            np.zeros(defender_payoffs.shape[1]),
            [np.ones(len(defender_payoffs))],
            [1],
        )
        for j in range(defender_payoffs.shape[1])
    )
    return max(-solution.fun for solution in solutions if solution.success)


def compute_guaranteed_utility(payoffs, strategy, margin):
    defender_payoffs, attacker_payoffs = (np.dot(strategy, m) for m in payoffs)
    return defender_payoffs[
        attacker_payoffs >= max(attacker_payoffs) - margin * np.ptp(payoffs[1])
    ].min()


def wait_for_exit(process):
    """Return whether `process` exits within 10 seconds."""
    for _ in range(200):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def start_command(*arguments):
    """Start the CLI in a process that handles SIGINT, even if the tests run in the background."""
    code = (
        "import signal; signal.signal(2, signal.default_int_handler); "
        "from gambit_bridge.cli.commands import main; main()"
    )
    return subprocess.Popen(
        [sys.executable, "-c", code, *arguments], stderr=subprocess.PIPE, text=True
    )
