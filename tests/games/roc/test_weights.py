"""Weights and counts, against repeated rows and scikit-learn's curve."""

import pickle
import tracemalloc
from fractions import Fraction as F

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import draw_scores
from sklearn.metrics import roc_curve

import gambit_bridge as gb


def load_game(frame, **data):
    return gb.load(frame, game="roc", settings={f"data.{k}": v for k, v in data.items()})


def get_curve(game):
    return [values.tolist() for values in (game.fpr, game.tpr, game.thresholds)]


@settings(max_examples=25)
@given(seed=st.integers(0, 999), direction=st.sampled_from(["higher", "lower"]))
def test_integer_weights_and_counts_equal_repeated_rows(seed, direction):
    labels, values = draw_scores(40, seed)
    values, counts = values.round(1), np.random.default_rng(seed).integers(0, 5, 40)
    frame = pd.DataFrame({"label": labels, "score": values, "k": counts})
    repeated = load_game(frame.loc[frame.index.repeat(counts)], direction=direction)
    counted = load_game(frame, count="k", direction=direction)
    attacks, benign = (frame[labels == k].drop(columns="label") for k in (1, 0))
    for game in (
        counted,
        load_game(frame, weight="k", direction=direction),
        load_game(attacks, negative_file=benign, weight="k", direction=direction),
        gb.ROCGame.from_predictions(labels, values, sample_weight=counts, direction=direction),
    ):
        assert get_curve(game) == get_curve(repeated)
    assert counted.sizes == repeated.sizes


@settings(max_examples=25)
@given(seed=st.integers(0, 999), scale=st.sampled_from([1e-200, 1, 1e30]))
def test_real_weights_match_scikit_learn(seed, scale):
    labels, values = draw_scores(60, seed)
    values, weights = values.round(1), np.random.default_rng(seed).uniform(0.1, 3, 60)
    game = gb.ROCGame.from_predictions(labels, values, sample_weight=weights * scale)
    expected = roc_curve(labels, values, sample_weight=weights, drop_intermediate=False)
    assert np.array(get_curve(game), float)[:, ::-1] == pytest.approx(np.array(expected))
    attack_weights = weights[labels == 1]
    assert game.sizes.attacks.effective == pytest.approx(
        attack_weights.sum() ** 2 / (attack_weights @ attack_weights)
    )


def test_counts_raise_the_effective_sample_size_and_weights_do_not():
    frame = pd.DataFrame(
        {"label": [0, 0, 1, 1], "score": [1, 3, 2, 4], "k": [30, 10, 1, 1], "w": [1, 3, 0.5, 0.5]}
    )
    for data, total, effective in [
        ({"count": "k"}, 40, 40),
        ({"weight": "k"}, 40, 40**2 / (30**2 + 10**2)),
        ({"count": "k", "weight": "w"}, 60, 60**2 / (30 * 1**2 + 10 * 3**2)),
    ]:
        size = load_game(frame, **data).sizes.benign
        assert (size.total, size.effective) == (total, pytest.approx(effective))


def test_large_counts_are_not_expanded_in_memory():
    frame = pd.DataFrame({"label": [0, 0, 1], "score": [1, 3, 2], "n": [10**12, 1, 9 * 10**7]})
    load_game(frame.assign(n=[2, 1, 1]), count="n")  # exclude imports from the measurement
    tracemalloc.start()
    game = load_game(frame, count="n")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert game.fpr[1] == F(1, 10**12 + 1)
    assert peak < 1e6


@pytest.mark.parametrize("weight", [3, 0.37])
def test_subgame_of_a_long_weighted_curve_keeps_its_rates(weight):
    labels, values = draw_scores(3000)
    weights = np.where(np.arange(3000) % 3, 1, weight)
    game = gb.ROCGame.from_predictions(labels, values, sample_weight=weights)
    subgame = game.create_subgame(np.array([700, 1500]))
    benign = weights * (labels == 0)
    for threshold, rate in zip(subgame.thresholds, subgame.fpr):
        alarm_weight, total = benign[values >= threshold].sum(), benign.sum()
        assert rate == (
            F(int(alarm_weight), int(total)) if weight == 3 else pytest.approx(alarm_weight / total)
        )


@pytest.mark.parametrize("method", ["held-out", "out-of-bag"])
def test_intervals_narrow_with_counts_and_not_with_weights(method):
    labels, values = draw_scores(400)
    frame = pd.DataFrame({"label": labels, "score": values.round(1)})

    def compute_width(counts, setting):
        game = load_game(frame.assign(k=counts), **{setting: "k"})
        policy = gb.fit_policy(game if method == "out-of-bag" else load_game(frame[:200]))
        intervals = gb.evaluate(policy, game, resamples=30).intervals
        assert intervals.method == method
        return intervals.cost[2] - intervals.cost[0]

    unit_width = compute_width(1, "count")
    assert compute_width(10_000, "count") < unit_width / 10
    assert [compute_width(k, "weight") for k in (10_000, 1e-3)] == pytest.approx(
        [unit_width] * 2, rel=0.3
    )


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], r"(\[1\]|row 2).*-1"),
        ([1, np.nan, 1], r"\[1\]|row 2"),
        ([1, 1, np.inf], r"\[2\]|row 3"),
        ([1, 0, 0], "all attacks are zero"),
    ],
)
def test_invalid_weights_are_rejected(weights, message):
    frame = pd.DataFrame({"label": [0, 1, 1], "score": [1, 2, 3], "w": weights})
    with pytest.raises(gb.InputError, match=message):
        load_game(frame, weight="w")
    with pytest.raises(gb.InputError, match=message):
        gb.ROCGame.from_predictions(frame.label, frame.score, sample_weight=weights)


def test_game_schedules_are_immutable_and_picklable():
    reward = {"low": 1, "high": 4}
    game = gb.ROCGame(fpr=[1, 0], tpr=[1, 0.5], attacker={"reward": reward})
    for table in (game.attacker.reward, game.parameters()["defender.miss_cost"]):
        with pytest.raises(TypeError):
            table["high"] = 99
    assert pickle.loads(pickle.dumps(game)).attacker.reward == reward
    assert game.replace({"attacker.reward.high": 6}).attacker.reward == {"low": 1, "high": 6}
