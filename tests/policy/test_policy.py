import json
import subprocess
import sys
from fractions import Fraction as F

import numpy as np
import pandas as pd
import pytest
from oracles import GAMES, compute_guaranteed_utility, draw_game, draw_scores, load_example

import gambit_bridge as gb


@pytest.fixture(scope="module")
def policy():
    return gb.fit_policy(load_example("phishing"))


@pytest.mark.parametrize("sign", [1, -1])
def test_simulated_cost_of_a_saved_policy_matches_its_guarantee(tmp_path, sign):
    labels, values = draw_scores(1500)
    game = gb.ROCGame.from_predictions(
        labels, sign * values, direction="higher" if sign > 0 else "lower"
    )
    gb.fit_policy(game).save(tmp_path / "policy.json")
    policy, stored = (
        gb.Policy.load(tmp_path / "policy.json"),
        json.loads((tmp_path / "policy.json").read_text()),
    )
    actions, rng, size = pd.DataFrame(stored["actions"]), np.random.default_rng(0), 10**6

    evasion = actions["probability"][::-1].cumsum()[::-1]
    attack = actions.loc[((actions["reward"] + 2) * evasion).idxmax()]
    evading_score = np.nextafter(attack["threshold"], -sign * np.inf)
    evasion_rate = 1 - policy.decide(np.full(size, evading_score), seed=1).mean()
    false_alarms = policy.decide(sign * rng.choice(values[labels == 0], size), seed=2).mean()
    thresholds = policy.draw(size, seed=3)
    missed = rng.choice(values[labels == 1], size) < sign * thresholds
    miss_costs = actions.set_index("threshold")["miss_cost"][thresholds].to_numpy()
    cost = 15 * false_alarms + (missed * miss_costs).mean() + evasion_rate * attack["miss_cost"]
    assert cost == pytest.approx(stored["fitted"]["guaranteed_cost"], abs=0.02)
    assert false_alarms == pytest.approx(
        stored["fitted"]["metrics"]["false_positive_rate"], abs=0.0015
    )


def test_guarantee_holds_for_the_stored_probabilities():
    for seed in range(100):
        game, payoffs = draw_game("roc", seed, ties=seed % 2, max_actions=7)
        stored = json.loads(gb.fit_policy(game, max_thresholds=3).to_json(), parse_float=F)
        x = np.zeros(game.shape[0], dtype=object)
        for action in stored["actions"]:
            x[int(action["threshold"])] = action["probability"]
        assert sum(x) == 1
        guaranteed = float(compute_guaranteed_utility(payoffs, x, F(1, 1000)))
        assert float(stored["fitted"]["guaranteed_utility"]) == guaranteed
        assert guaranteed >= float(stored["fitted"]["best_fixed_utility"])
        evaluation = gb.evaluate(gb.fit_policy(game, max_thresholds=3), game).policy
        assert evaluation.guaranteed_utility == pytest.approx(guaranteed), seed


def test_max_thresholds_is_enforced_and_its_cost_reported():
    game = gb.ROCGame.from_predictions(*draw_scores(50_000), policy={"doubt": 1})
    uncapped, capped = gb.fit_policy(game, max_thresholds=10**6), gb.fit_policy(game)
    assert len(capped.actions) <= 100 < 5000 < len(uncapped.actions)
    utility_loss = uncapped.fitted["guaranteed_utility"] - capped.fitted["guaranteed_utility"]
    assert capped.fitted["cap_cost"] == pytest.approx(utility_loss)
    assert 0 < utility_loss < 0.01 * capped.fitted["guaranteed_cost"]


def test_policy_summary_reports_false_positive_rates():
    # To deter a reward of 1 at a penalty of 100, threshold 0 needs probability 1/101.
    game = gb.ROCGame(
        thresholds=[0, 1],
        fpr=[1, 0.1],
        tpr=[1, 1],
        defender={"false_positive_cost": 10, "miss_cost": [0, 2]},
        attacker={"reward": [0, 1], "penalty": 100},
        policy={"doubt": 1},
    )
    text = " ".join(str(gb.fit_policy(game, margin=1e-6)).split())
    assert "False-positive rate 10% 10.89%" in text
    assert "highest false-positive rate of any of its thresholds is 100%" in text


def test_curve_without_distinct_thresholds_is_rejected():
    with pytest.raises(gb.InputError, match="no thresholds"):
        gb.fit_policy(gb.ROCGame(fpr=[1, 0], tpr=[1, 0.5]))
    with pytest.raises(gb.InputError, match="more digits"):
        gb.fit_policy(gb.ROCGame(fpr=[1, 0.5, 0], tpr=[1, 0.9, 0.5], thresholds=[0, 1, 1]))


def test_draws_are_unpredictable_unless_seeded_or_keyed(policy):
    assert (policy.draw(500) != policy.draw(500)).any()
    assert (policy.draw(500, seed=1) == policy.draw(500, seed=1)).all()
    keys = [f"source {k}" for k in range(20_000)]
    keyed = policy.draw(keys=keys, secret="one")
    assert (keyed[::-1] == policy.draw(keys=keys[::-1], secret=b"one")).all()
    assert (keyed != policy.draw(keys=keys, secret="two")).any()
    for thresholds in (keyed, policy.draw(10**6)):
        assert (thresholds == policy.choices[-1]).mean() == pytest.approx(
            policy.probabilities[-1], abs=0.02
        )
    with pytest.raises(gb.InputError, match="secret"):
        policy.decide([0.5], keys=["a"])
    with pytest.raises(gb.InputError, match="NaN"):
        policy.decide([0.5, np.nan])


def test_policy_runs_without_gambit(policy, tmp_path):
    policy.save(tmp_path / "policy.json")
    code = (
        "import sys, gambit_bridge as gb; print(gb.Policy.load('policy.json').decide([0, 1]), "
        "'pygambit' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip()
        == "[False  True] False"
    )


def test_policy_of_format_1_loads_unchanged(tmp_path):
    def create_action(threshold, intensity):
        return {
            "threshold": threshold,
            "intensity": intensity,
            "miss_cost": 10 * intensity,
            "reward": 10 * intensity,
        }

    document = {
        "format_version": 1,
        "game": "roc",
        "rule": "score >= threshold",
        "actions": [
            create_action(0.5, 0.4) | {"probability": 0.25},
            create_action("Infinity", 1) | {"probability": 0.75},
        ],
        "fitted": {
            **{
                "margin": 0.001,
                "parameters": {},
                "best_fixed": create_action(0.5, 0.4),
                "ends": [create_action(0, 0), create_action("Infinity", 1)],
            },
            **dict.fromkeys(
                ["guaranteed_utility", "stackelberg_utility", "best_fixed_utility"], -5
            ),
        },
    }
    path = tmp_path / "policy.json"
    path.write_text(json.dumps(document))
    policy = gb.Policy.load(path)
    assert policy.to_dict() == document
    # The strongest attack earns 12·0.75 - 2 = 7; nothing on these scores is missed at 0.5.
    evaluation = gb.evaluate(
        policy, gb.ROCGame.from_predictions([0, 0, 1], [0.1, 0.6, 0.7]), resamples=0
    )
    assert evaluation.policy.defender_utility == pytest.approx(
        -(0.25 * 7.5 + 0.75 * 10 + 0.75 * 10)
    )
    assert evaluation.best_fixed.defender_utility == pytest.approx(-(7.5 + 4))
    path.write_text(json.dumps(document | {"format_version": 2}))
    with pytest.raises(gb.InputError, match="format_version is 2"):
        gb.Policy.load(path)


def test_held_out_cost_matches_direct_computation(policy):
    held_out = pd.read_csv(GAMES / "phishing_holdout.csv")
    benign, attacks = (
        held_out["score"][held_out["label"] == k].to_numpy()[:, None] for k in (0, 1)
    )
    actions = policy.to_frame()
    thresholds, x, miss_costs = (
        actions[name].to_numpy() for name in ("threshold", "probability", "miss_cost")
    )
    background = (
        15 * (benign >= thresholds).mean(axis=0) + (attacks < thresholds).mean(axis=0) * miss_costs
    )
    evasion = x[::-1].cumsum()[::-1]
    evaluation = gb.evaluate(
        policy, gb.ROCGame.from_predictions(held_out["label"], held_out["score"])
    )
    for row, (reward, penalty) in zip(
        [evaluation.policy, *evaluation.sensitivity], [(1, 2), (0.5, 2), (2, 2), (1, 1), (1, 4)]
    ):
        response = ((reward * actions["reward"] + penalty) * evasion).argmax()
        assert -row.defender_utility == pytest.approx(
            x @ background + (miss_costs * evasion)[response]
        )
    low, _, high = evaluation.intervals.cost
    standard_error = np.hypot(
        *(
            costs.std() / len(costs) ** 0.5
            for costs in (15 * (benign >= thresholds) @ x, (attacks < thresholds) * miss_costs @ x)
        )
    )
    assert high - low == pytest.approx(2 * 1.96 * standard_error, rel=0.2)


def test_in_sample_intervals_are_out_of_bag(policy):
    first, same_seed, other_seed = (
        gb.evaluate(policy, load_example("phishing"), resamples=30, seed=s) for s in (0, 0, 1)
    )
    assert (first.in_sample, first.intervals.method) == (True, "out-of-bag")
    assert first.intervals == same_seed.intervals != other_seed.intervals
    assert first.intervals.cost[1] > -first.policy.defender_utility


def test_evaluating_a_table_uses_the_fitted_costs(cli, tmp_path):
    cli("policy", GAMES / "phishing.toml", "--set", "attacker.penalty=7", "-o", tmp_path / "p.json")
    arguments = "evaluate", tmp_path / "p.json", GAMES / "phishing_holdout.csv"
    assert cli.json(*arguments)["parameters"]["attacker.penalty"] == 7
    assert (
        cli.json(*arguments, "--set", "attacker.penalty=1")["parameters"]["attacker.penalty"] == 1
    )
    assert "lower" in cli(*arguments, "--set", "data.direction=lower", status=2).stderr
    assert "'roc'" in cli("evaluate", tmp_path / "p.json", GAMES / "madry.toml", status=2).stderr


def test_evaluating_a_table_uses_the_fitted_data_settings(cli, tmp_path):
    table, policy = tmp_path / "two.csv", tmp_path / "p.json"
    pd.read_csv(GAMES / "phishing_scores.csv").eval("squared = score ** 2").to_csv(
        table, index=False
    )
    fitted = cli.json(
        "policy",
        table,
        "--game",
        "roc",
        "--set",
        "data.score=squared",
        "--set",
        "max_fpr=0.1",
        "-o",
        policy,
    )["fitted"]
    evaluation = cli.json("evaluate", policy, table, "--resamples", 20)
    assert evaluation["policy"]["guaranteed_utility"] == pytest.approx(fitted["guaranteed_utility"])
    assert (
        evaluation["intervals"]["cost"][0]
        < fitted["guaranteed_cost"]
        < evaluation["intervals"]["cost"][2]
    )


def test_model_costs_follow_reordered_models(cli, tmp_path):
    rows, policy = ["model,clean,pgd,cost", "a,95,5,0", "b,90,40,0.01"], tmp_path / "p.json"
    (tmp_path / "fit.csv").write_text("\n".join(rows))
    (tmp_path / "swapped.csv").write_text("\n".join([rows[0], rows[2], rows[1]]))
    fit_command = (
        "policy",
        tmp_path / "fit.csv",
        "--game",
        "aacg",
        "--set",
        "r_max=0.2",
        "-o",
        policy,
    )
    cli(*fit_command, "--set", "defender.ongoing_cost=cost")
    assert (
        cli.json("evaluate", policy, tmp_path / "swapped.csv")["policy"]["defender_utility"] == 0.79
    )
    cli(*fit_command, "--set", "defender.ongoing_cost=[0,0.01]", "--set", "data.attacks=pgd")
    assert "another order" in cli("evaluate", policy, tmp_path / "swapped.csv", status=2).stderr
