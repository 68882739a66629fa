"""Every result computed from a table starts with a one-line summary of the input."""

import pandas as pd
import pytest

import gambit_bridge as gb

TABLE = pd.DataFrame({"is_fraud": [1, 1, 1, 0, 0, 0, 0], "score": [9, 8, 3, 4, 2, 1, 0]})
EXPECTED = (
    "Read scores.csv: labels from 'is_fraud', scores from 'score'; the attack class is 1; "
    "3 attacks, 4 benign; higher scores are suspicious."
)


@pytest.fixture(autouse=True)
def write_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("scores.csv", index=False)


@pytest.mark.parametrize(
    "command",
    [
        "solve",
        "compare",
        "policy -o x.json",
        "pairs",
        "export -o x.nfg",
        "sweep --vary rational_ratio=1,2 --format text",
    ],
)
def test_command_opens_with_the_summary(cli, command):
    output = cli(*command.split(), "scores.csv", "--game", "roc").output
    assert output.splitlines()[0] == EXPECTED


def test_stored_policy_and_its_evaluations_open_with_the_summary():
    game = gb.load("scores.csv", game="roc")
    gb.fit_policy(game).save("policy.json")
    assert str(gb.Policy.load("policy.json")).splitlines()[0] == EXPECTED
    assert str(gb.evaluate("policy.json", "scores.csv", resamples=0)).splitlines()[0] == EXPECTED
    assert EXPECTED.replace("'", "&#39;") in gb.report(game, resamples=0)
    assert str(gb.evaluate("policy.json", TABLE[["score"]])).splitlines()[0] == (
        "Read the DataFrame: columns score; 7 events without labels; higher scores are suspicious."
    )
