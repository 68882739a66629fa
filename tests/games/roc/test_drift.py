"""The checks of `evaluate` fail on drift, and rarely on sampling error alone."""

import numpy as np
import pandas as pd
import pytest
from oracles import GAMES, draw_scores

import gambit_bridge as gb


def create_game(labels, values, **settings):
    return gb.ROCGame.from_predictions(labels, values, direction="higher", **settings)


def evaluate_scores(policy, labels, values):
    return gb.evaluate(policy, create_game(labels, values), resamples=3)


@pytest.fixture(scope="module")
def policy():
    return gb.fit_policy(
        create_game(*draw_scores(4000, gap=3), max_fpr=0.4, policy={"budget": 0.2})
    )


@pytest.mark.parametrize("size", [30, 400, 20_000])
def test_sampling_error_alone_rarely_fails_a_check(size):
    failure_count = 0
    for seed in range(25):
        fitted = gb.fit_policy(create_game(*draw_scores(1000, 100 + seed, gap=3)).to_float_game())
        labels, values = draw_scores(size, seed, gap=3)
        failure_count += not evaluate_scores(fitted, labels, values).holds
        failure_count += not gb.evaluate(fitted, values).holds
    assert failure_count <= 1


@pytest.mark.parametrize(
    ("benign_shift", "attack_shift", "expected_failures"),
    [
        (0.3, 0, ["false_positive_rate"]),
        (1.4, 0, ["false_positive_rate", "budget", "max_fpr"]),
        (0, -0.5, ["catch_rate"]),
        (0, -3, ["catch_rate", "better_than_chance"]),
        (-1, 1, []),
    ],
)
def test_each_drift_fails_its_check_and_suppresses_the_saving(
    policy, benign_shift, attack_shift, expected_failures
):
    labels, values = draw_scores(6000, seed=1, gap=3)
    evaluation = evaluate_scores(
        policy, labels, values + np.where(labels, attack_shift, benign_shift)
    )
    document = evaluation.to_dict()
    assert (document["holds"], document["broken"]) == (not expected_failures, expected_failures)
    savings = [document["saving_percent"], document["intervals"]["saving"]]
    savings += [row["saving"] for row in document["sensitivity"]]
    assert {saving is None for saving in savings} == {bool(expected_failures)}
    assert ("saving of" in " ".join(str(evaluation).split())) == (not expected_failures)


def test_unlabelled_scores_are_checked_for_drift(policy):
    values = draw_scores(5000, seed=2, gap=3)[1]
    unshifted = gb.evaluate(policy, values)
    rate = (values[:, None] >= policy.choices).mean(axis=0) @ policy.probabilities
    assert (unshifted.holds, unshifted.promises[0].observed) == (True, pytest.approx(rate))
    assert gb.evaluate(policy, values + 0.5).broken == ["alarm_rate", "score_spread"]
    # Moving scores that are below every threshold leaves the alarm rate unchanged.
    assert gb.evaluate(policy, np.where(values < 0, -9, values)).broken == ["score_spread"]


def test_strict_exits_1_on_a_failed_check(cli, tmp_path):
    policy_path, scores_path = tmp_path / "policy.json", tmp_path / "night.csv"
    cli("policy", GAMES / "cards.toml", "-o", policy_path)
    table = pd.read_csv(GAMES / "cards_holdout.csv")
    events = table.loc[table.index.repeat(table["count"])].assign(
        flagged=lambda t: t["score"] > 0.4
    )
    for rows in (table, table.drop(columns="label"), events[["score", "flagged"]]):
        rows.to_csv(scores_path, index=False)
        assert cli.json("evaluate", policy_path, scores_path, "--strict", "--resamples", 0)["holds"]
        rows.assign(score=rows["score"] ** 0.7).to_csv(scores_path, index=False)
        assert not cli.json(
            "evaluate", policy_path, scores_path, "--strict", "--resamples", 0, status=1
        )["holds"]
        cli("evaluate", policy_path, scores_path, "--resamples", 0)
    assert (
        "'truth'"
        in cli("evaluate", policy_path, scores_path, "--set", "data.label=truth", status=2).stderr
    )


def test_evaluating_a_table_keeps_the_fitted_prevalence_and_alarm_cost(cli, tmp_path):
    policy_path = tmp_path / "policy.json"
    cli("policy", GAMES / "cards.toml", "--set", "prevalence=0.2", "-o", policy_path)
    arguments = "evaluate", policy_path, GAMES / "cards_holdout.csv", "--resamples", 0
    for settings, expected in [
        ((), 32),
        (("--set", "prevalence=0.5"), 8),
        (("--set", "defender.false_positive_cost=3"), 3),
    ]:
        assert (
            cli.json(*arguments, *settings)["parameters"]["defender.false_positive_cost"]
            == expected
        )


def test_missing_count_column_hint_gives_the_same_saving(cli, tmp_path):
    policy_path, rows = tmp_path / "policy.json", tmp_path / "rows.csv"
    cli("policy", GAMES / "cards.toml", "-o", policy_path)
    table = pd.read_csv(GAMES / "cards_holdout.csv")
    table.loc[table.index.repeat(table.pop("count"))].to_csv(rows, index=False)
    hint = cli("evaluate", policy_path, rows, status=2).stderr
    assert "data.count = false" in hint
    assert "amount" not in hint
    uncounted, counted = (
        cli.json("evaluate", policy_path, *data, "--resamples", 0)["saving_percent"]
        for data in ([rows, "--set", "data.count=false"], [GAMES / "cards_holdout.csv"])
    )
    assert uncounted == pytest.approx(counted)


def test_policy_from_confidences_describes_the_score_conversion():
    table = pd.DataFrame(
        {"label": [0, 0, 1, 1], "pred": [0, 1, 1, 0], "score": [0.9, 0.6, 0.8, 0.55]}
    )
    policy = gb.fit_policy(gb.load(table, game="roc", settings={"data.prediction": "pred"}))
    assert "one minus its confidence" in " ".join(str(policy).split())
