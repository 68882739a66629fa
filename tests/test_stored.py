"""Files that earlier releases wrote, and the results that those releases computed from them.

Version 0.2.0 (commit 5cd072d) wrote stored/, and version 0.3.0 (commit 8042eb1) stored/0.3.0/.
"""

import json
from pathlib import Path

import pytest
from oracles import GAMES, load_example

import gambit_bridge as gb

STORED = Path(__file__).parent / "stored"
ANSWERS = json.loads((STORED / "answers.json").read_text())
EXPECTED_0_3 = json.loads((STORED / "0.3.0" / "expected.json").read_text())
KEYS = ["alice", "é", b"\x00\xff", 5, -7, 10**20, (5, "a"), "6", "x", "y"]


@pytest.mark.parametrize("name", ["phishing_policy", "thinned_policy", "theorem1_policy"])
def test_policies_of_0_2_load_and_draw_unchanged(name):
    path, expected = STORED / f"{name}.json", ANSWERS[name]
    policy = gb.Policy.load(path)
    assert policy.to_dict() == json.loads(path.read_text())
    assert policy.draw(20, seed=1).tolist() == expected["seeded"]
    assert policy.draw(keys=KEYS, secret="s").tolist() == expected["keyed"]
    assert "nominal parameter values only" in " ".join(str(policy).split())

    data = GAMES / ("phishing_holdout.csv" if policy.rule else "theorem1.toml")
    evaluation = gb.evaluate(path, data, resamples=5)
    assert evaluation.policy.defender_utility == pytest.approx(expected["utility"])
    assert evaluation.best_fixed.defender_utility == pytest.approx(expected["fixed"])
    assert evaluation.to_dict()["holds"]
    assert "Assumptions" in str(evaluation)


@pytest.mark.parametrize("name", ["phishing_policy", "thinned_policy"])
def test_policies_of_0_2_detect_in_sample_data_and_constant_scores(name):
    path = STORED / f"{name}.json"
    assert gb.evaluate(path, GAMES / "phishing_scores.csv", resamples=2).in_sample
    constant_game = gb.ROCGame.from_predictions([0, 1] * 500, [0.5] * 1000)
    assert "better_than_chance" in gb.evaluate(path, constant_game, resamples=0).broken
    with pytest.raises(gb.InputError, match="fit it again"):
        gb.evaluate(path, [0.1, 0.9])


@pytest.mark.parametrize("suffix", ["json", "gbt"])
def test_results_and_workbooks_of_0_2_pass_check(suffix):
    small_game = gb.discretize(load_example("phishing"), points=6).game
    for name, game in (
        ("three_equilibria", load_example("three_equilibria")),
        ("phishing_6", small_game),
    ):
        check = gb.check(game, STORED / f"{name}.{suffix}")
        assert (check.ok, check.missing) == (True, [])


def test_game_files_of_0_2_load_unchanged():
    stored, expected = gb.load(STORED / "theorem1.nfg"), load_example("theorem1")
    assert [m.tolist() for m in stored.matrices()] == [m.tolist() for m in expected.matrices()]
    for name in ("starter_aacg", "starter_roc"):
        result = gb.solve(gb.load(STORED / f"{name}.toml"))
        assert [float(e.defender.utility) for e in result.equilibria] == ANSWERS[name]


@pytest.mark.parametrize("name", EXPECTED_0_3)
def test_policies_of_0_3_load_and_draw_unchanged(name):
    path, expected = STORED / "0.3.0" / f"{name}.json", EXPECTED_0_3[name]
    policy = gb.Policy.load(path)
    assert policy.to_dict() == json.loads(path.read_text())
    assert policy.draw(20, seed=1).tolist() == policy.choices[expected["seeded"]].tolist()
    assert policy.draw(keys=KEYS, secret="s").tolist() == policy.choices[expected["keyed"]].tolist()
    assert str(policy).count("Randomise") == (policy.fitted["verdict"] == "randomize")


@pytest.mark.parametrize("name", EXPECTED_0_3)
def test_policies_of_0_3_evaluate_unchanged(name):
    expected = EXPECTED_0_3[name]
    evaluation = gb.evaluate(
        STORED / "0.3.0" / f"{name}.json", GAMES / expected["data"], resamples=0
    )
    document = evaluation.to_dict()
    assert document["holds"] == expected["holds"]
    assert document["saving_percent"] == pytest.approx(expected["saving_percent"])
    observed = {check["name"]: check["observed"] for check in document["promises"]}
    assert observed == pytest.approx(expected["observed"])
    for key, utility in expected["utilities"].items():
        strategy, field = key.split(".")
        assert document[strategy][field] == pytest.approx(utility), key
    assert "Assumptions" in str(evaluation)
