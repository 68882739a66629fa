import hmac
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import load_example

import gambit_bridge as gb

POLICY = gb.fit_policy(load_example("phishing"))


def draw_for_keys(keys):
    return POLICY.draw(keys=keys, secret="s").tolist()


def lookup_thresholds(uniforms):
    """Return, for each uniform, the first threshold whose cumulative probability exceeds it."""
    cumulative = np.cumsum([action["probability"] for action in POLICY.actions])
    return [POLICY.actions[int((cumulative[:-1] <= u).sum())]["threshold"] for u in uniforms]


def test_keyed_draw_uses_the_hmac_of_the_key():
    keys = [f"account {k}" for k in range(300)]
    digests = (hmac.new(b"s", key.encode(), "sha256").digest() for key in keys)
    expected = lookup_thresholds(int.from_bytes(digest[:4], "big") / 2**32 for digest in digests)
    assert draw_for_keys(keys) == expected
    assert len(set(expected)) > 20
    alarms = POLICY.decide(np.full(300, 0.3), keys=keys, secret="s")
    assert alarms.tolist() == [threshold <= 0.3 for threshold in expected]


def test_large_batches_use_the_documented_draw_rule():
    assert POLICY.draw(40_000, seed=3).tolist() == lookup_thresholds(
        np.random.default_rng(3).random(40_000)
    )


@given(st.lists(st.integers(-(2**24), 2**24), min_size=8, max_size=8))
def test_equal_keys_give_equal_draws_for_any_type(ids):
    containers = [
        [float(k) for k in ids],
        [Decimal(k) for k in ids],
        [str(k) for k in ids],
        *(np.array(ids, dtype) for dtype in ("int64", "int32", "float64", "float32")),
        pd.Series(ids, dtype="Int64"),
        pd.DataFrame({"id": ids}),
        np.array(ids)[:, None],
    ]
    assert [draw_for_keys(keys) for keys in containers] == [draw_for_keys(ids)] * len(containers)
    rows = [
        [(np.int64(k), np.str_("a"), np.float32(0.1)) for k in ids],
        [[float(k), "a", 0.1] for k in ids],
        pd.DataFrame({"id": np.array(ids, float), "site": "a", "rate": 0.1}),
    ]
    assert [draw_for_keys(keys) for keys in rows] == [
        draw_for_keys([(k, "a", 0.1) for k in ids])
    ] * len(rows)


def test_uuid_and_date_keys_are_encoded_as_text():
    ids = [uuid.UUID(int=k) for k in range(30)]
    assert draw_for_keys(ids) == draw_for_keys(list(map(str, ids)))
    days = pd.date_range("2020-01-01", periods=30)
    assert (
        draw_for_keys(days)
        == draw_for_keys(days.to_numpy())
        == draw_for_keys(list(days.to_pydatetime()))
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        *(([1, missing], "missing") for missing in (None, np.nan, pd.NA, pd.NaT, (2, None))),
        (np.ma.array([1, 2], mask=[0, 1]), "missing"),
        (pd.DataFrame({"a": [1, 2], "b": [1, np.nan]}), "missing"),
        ({1, 2}, "a key per score"),
        ([object(), object()], "each process"),
    ],
)
def test_missing_or_unstable_keys_are_rejected(keys, message):
    with pytest.raises(gb.InputError, match=message):
        POLICY.decide([0.2, 0.4], keys=keys, secret="s")


def test_masked_scores_are_rejected():
    with pytest.raises(gb.InputError, match="masked"):
        POLICY.decide(np.ma.array([0.9, 0.1], mask=[1, 0]))
    assert POLICY.decide(np.ma.array([0.99, 0.01])).tolist() == [True, False]


def test_audit_records_the_threshold_of_each_decision():
    scores = pd.Series(np.linspace(0, 1, 200), index=np.arange(200) * 3)
    for options in ({"seed": 4}, {"keys": np.arange(200), "secret": "s"}):
        log = POLICY.audit(scores, **options)
        assert list(log) == ["score", "threshold", "alarm"]
        assert log["score"].equals(scores.rename("score"))
        assert log["threshold"].tolist() == POLICY.draw(200, **options).tolist()
        assert log["alarm"].tolist() == (scores >= log["threshold"]).tolist()
        assert log["alarm"].tolist() == POLICY.decide(scores, **options).tolist()
    assert len(POLICY.audit(0.3, keys=("a", 1), secret="s")) == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_unseeded_alarm_rate_equals_the_cumulative_probability(sign):
    support = zip([1, 2, 3], [0.2, 0.3, 0.5])
    actions = [
        POLICY.actions[0] | {"threshold": sign * threshold, "probability": p}
        for threshold, p in support
    ]
    rule = "score >= threshold" if sign > 0 else "score <= threshold"
    policy = gb.Policy(POLICY.game, rule, actions, POLICY.fitted)
    scores = sign * np.tile([-np.inf, 0.9, 1, 2, 2.9, 3, np.inf], 20_000)
    rates = policy.decide(scores).reshape(-1, 7).mean(axis=0)
    assert rates[[0, 1, 5, 6]].tolist() == [0, 0, 1, 1]
    assert rates[2:5] == pytest.approx([0.2, 0.5, 0.5], abs=0.025)  # seven standard errors
