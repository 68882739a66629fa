"""The vectorised methods for long curves, against their definitions."""

import numpy as np
import pytest
from sklearn.metrics import roc_curve

import gambit_bridge as gb
from gambit_bridge.games.roc.stackelberg import compute_running_minimum_sums

SIZE = 20_000
STEPS, RAMP = np.random.default_rng(8).normal(size=SIZE), np.linspace(0, 1, SIZE)


@pytest.mark.parametrize(
    "background",
    [
        abs(STEPS),
        abs(STEPS.cumsum()),
        abs(STEPS.cumsum()).round(),
        RAMP,
        1 - RAMP,
        np.zeros(SIZE),
        1 - abs(2 * RAMP - 1),
        1 + np.sin(20 * RAMP),
    ],
    ids=["noise", "walk", "ties", "rising", "falling", "flat", "hill", "waves"],
)
def test_running_minimum_sums_match_their_definition(background):
    g = 1 / (1e-6 + RAMP)
    decrements, indices = g - np.append(g[1:], 0), [*range(0, SIZE, 37), SIZE - 1]
    expected = [decrements[j:] @ np.minimum.accumulate(background[j:]) for j in indices]
    assert compute_running_minimum_sums(background, g)[indices] == pytest.approx(
        expected, rel=1e-11, abs=0
    )


@pytest.mark.parametrize("digits", [3, 17])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, float])
def test_long_curve_matches_scikit_learn(digits, dtype):
    labels = np.random.default_rng(9).random(SIZE) < 0.3
    scores = (STEPS + labels).round(digits)
    game = gb.ROCGame.from_predictions(labels.astype(dtype), scores)
    expected = roc_curve(labels, scores, drop_intermediate=False)
    assert np.array_equal([game.fpr, game.tpr, game.thresholds], np.array(expected)[:, ::-1])
