"""A `Game` subclass that is defined outside the package gets every command."""

from dataclasses import dataclass
from fractions import Fraction as F

import numpy as np
import pytest

import gambit_bridge as gb
from gambit_bridge.core.validation import parse_nonnegative, parse_vector


@dataclass(frozen=True, init=False, eq=False, repr=False)
class PatrolGame(gb.Game):
    """A guard watches one gate, and a thief attacks one. The thief pays `penalty` if they meet."""

    kind = "patrol"
    keys = ("title", "policy", "rewards", "penalty")

    rewards: np.ndarray
    penalty: object

    def __init__(self, *, rewards, penalty=1, title="", notes=None, policy=None):
        super().__init__(title, notes, policy)
        self._set(
            rewards=parse_vector(rewards, "rewards"), penalty=parse_nonnegative(penalty, "penalty")
        )

    @property
    def shape(self):
        return len(self.rewards), len(self.rewards)

    def labels(self, player, actions):
        return [f"gate {k + 1}" for k in actions]

    def parameters(self):
        return {"rewards": self.rewards, "penalty": self.penalty}

    def _compute_matrices(self, rows, columns):
        gains = self.rewards[columns] * (rows[:, None] != columns)
        return -gains, np.where(rows[:, None] == columns, -self.penalty, gains)


@pytest.fixture
def game_path(tmp_path):
    (tmp_path / "patrol.toml").write_text('game = "patrol"\nrewards = [3, 2]\n')
    return tmp_path / "patrol.toml"


def test_custom_game_supports_solve_compare_and_sweep(cli, game_path):
    # The thief is indifferent when 3(1 - x) - x·penalty = 2x - (1 - x)·penalty.
    guard, thief = gb.solve(gb.load(game_path)).equilibria[0].profile
    assert (guard.probabilities[0], thief.probabilities[0]) == (F(4, 7), F(2, 5))
    policies = cli.json("compare", game_path)["policies"]
    assert policies["best_fixed"]["defender_utility"] == -2
    assert policies["stackelberg"]["defender_utility"] == pytest.approx(-8 / 7)
    rows = cli.json("sweep", game_path, "--vary", "penalty=0,1,2")["rows"]
    assert [row["defender_strategy"].split(";")[0] for row in rows] == [
        f"gate 1: {F(3 + penalty, 5 + 2 * penalty)}" for penalty in range(3)
    ]


def test_custom_game_supports_export_and_check(cli, game_path):
    cli("export", game_path, "-o", game_path.with_suffix(".gbt"))
    assert cli.json("check", game_path, game_path.with_suffix(".gbt"))["missing"] == []
    cli("check", game_path, "-", stdin="NE,1,0,1,0", status=1)


def test_custom_game_supports_policy_evaluate_and_report(cli, game_path):
    policy_path, report_path = game_path.with_suffix(".json"), game_path.with_suffix(".html")
    range_option = "--set", "policy.ranges.penalty=[0.5,2]"
    assert cli("policy", game_path, *range_option, "-o", policy_path).stdout.startswith(
        "Randomise."
    )
    policy = gb.Policy.load(policy_path)
    assert set(policy.draw(200, seed=0)) == {"gate 1", "gate 2"}
    x = policy.probabilities[0]
    # The smallest probability that deters an attack on gate 1 at the lowest penalty.
    assert x == pytest.approx(3.5 / 6, abs=0.002)
    costs = [
        3 * (1 - x) if 3 * (1 - x) - x * penalty > 2 * x - (1 - x) * penalty else 2 * x
        for penalty in (0.5, 1, 2)
    ]
    assert policy.fitted["worst_saving_percent"] == pytest.approx(100 * (1 - max(costs) / 2))
    assert cli.json("evaluate", policy_path, game_path)["saving_percent"] == pytest.approx(
        100 * (1 - costs[1] / 2)
    )
    cli("report", game_path, *range_option, "-o", report_path)
    assert "Randomise." in report_path.read_text()
