"""The policy for measured attacks and several detectors, checked sample by sample."""

import json
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from measured_oracles import ScoreData, create_cost_function
from oracles import GAMES
from scipy.stats import norm

import gambit_bridge as gb

SHAPES = [(1, 4, None), (2, 3, 5), (2, 0, 5)]


def compute_fpr(data, policy):
    return data.compute_rates(policy.choices.reshape(len(policy.actions), -1))[0]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("detectors", "kinds", "levels"), SHAPES)
def test_no_scenario_in_the_box_is_below_the_worst_saving(seed, detectors, kinds, levels):
    rng, data = np.random.default_rng(seed), ScoreData.draw(seed, 3000, detectors, kinds, levels)
    settings = {"policy": {"tries": 1 + seed % 2}, "attacker": {"penalty": 6}}
    amounts = {}
    if kinds:
        amounts = dict(zip(("rewards", "costs"), rng.integers(2, 20, (2, kinds))))
        settings["attacker"]["reward"] = dict(zip(data.names, amounts["rewards"]))
        settings["defender"] = {"miss_cost": dict(zip(data.names, amounts["costs"]))}
    if seed > 2:
        settings["policy"]["baseline"] = [2.5] * detectors
    policy = gb.fit_policy(data.create_game(**settings))
    policy_cost, baseline_cost = (
        create_cost_function(data, actions, tries=1 + seed % 2, **amounts)
        for actions in (policy.actions, [policy.baseline])
    )
    scenarios = list(product((7.5, 15, 30), (0.5, 2), np.linspace(3, 12, 91), (0, 5)))
    worst_saving = min(
        100 * (1 - policy_cost(*scenario) / baseline_cost(*scenario)) for scenario in scenarios
    )
    assert worst_saving >= policy.fitted["worst_saving_percent"] - 1e-7 >= -1e-6
    assert policy_cost(penalty=6) <= policy.fitted["guaranteed_cost"] + 1e-9
    assert baseline_cost(penalty=6) == pytest.approx(-policy.fitted["baseline_utility"])


def test_loss_between_box_vertices_is_detected():
    """The baseline deters from a penalty of 1.76, and the higher threshold from 3.33."""
    counts = np.array([880, 115, 5, 150, 100, 750]) * 1000
    table = pd.DataFrame({"label": [0, 0, 0, 1, 1, 1], "score": [0, 1, 2] * 2, "n": counts})
    fixed_ranges = {
        "sampling_error": [0, 0],
        "rational_ratio": [1, 1],
        "defender.false_positive_cost": [30, 30],
    }
    policy = fit_table(
        table.assign(kind="one"),
        **{
            "data.count": "n",
            "defender.false_positive_cost": 30,
            "attacker.penalty": 4,
            "policy": {"baseline": 0.5, "ranges": {**fixed_ranges, "attacker.penalty": [1, 4]}},
        },
    )
    # The higher threshold costs 2.65, or 5.15 under attack; the baseline 5.1 or 6.6. So it is
    # better
    # at both vertices, and 1% worse between them. Any mix of the two is worse still.
    assert policy.choices.tolist() == [0.5]
    assert policy.fitted["worst_saving_percent"] == pytest.approx(0, abs=1e-6)


def test_constant_second_detector_keeps_the_single_detector_saving():
    table = pd.read_csv(GAMES / "phishing_scores.csv").assign(constant=0)
    single = gb.fit_policy(gb.load(GAMES / "phishing.toml")).fitted
    both = gb.fit_policy(
        gb.ROCGame.from_predictions(table.label, table[["score", "constant"]])
    ).fitted
    assert both["worst_saving_percent"] >= 0.9 * single["worst_saving_percent"] > 2


@pytest.mark.parametrize(("detectors", "kinds", "levels"), SHAPES)
def test_policy_respects_max_fpr_budget_and_max_thresholds(detectors, kinds, levels):
    data = ScoreData.draw(1, 2000, detectors, kinds, levels)
    policy = gb.fit_policy(
        data.create_game(max_fpr=0.1, policy={"budget": 0.02, "doubt": 1}), max_thresholds=3
    )
    fpr = compute_fpr(data, policy)
    assert fpr.max() <= 0.1
    assert policy.probabilities @ fpr <= 0.02
    assert len(fpr) <= 3
    assert gb.evaluate(policy, data.create_game()).holds
    unconstrained = gb.fit_policy(data.create_game(policy={"doubt": 1}))
    assert unconstrained.probabilities @ compute_fpr(data, unconstrained) > 0.02


def test_kind_with_few_samples_prevents_a_higher_threshold():
    """Raising the threshold from 1 to 2 lowers the FPR, and misses no sample of the rare kind."""

    def fit_with_rare_kind(sample_count):
        table = pd.DataFrame(
            [
                (0, 0, "", 9000),
                (0, 1, "", 1000),
                (1, 2, "common", 9000),
                (1, 2, "rare", sample_count),
            ],
            columns=["label", "score", "kind", "count"],
        )
        settings = {"data.attack": "kind", "data.count": "count", "policy.baseline": 0.5}
        return gb.fit_policy(gb.load(table, game="roc", settings=settings))

    assert fit_with_rare_kind(3000).choices.tolist() == [1.5]
    assert fit_with_rare_kind(3).choices.min() == 0.5
    assert "few samples of rare (3;" in " ".join(str(fit_with_rare_kind(3)).split())


@pytest.fixture(scope="module")
def impostors():
    return pd.read_csv(GAMES / "impostors_scores.csv")


def fit_table(table, **settings):
    return gb.fit_policy(gb.load(table, game="roc", settings={"data.attack": "kind", **settings}))


def test_cost_if_unseen_equals_a_refit_without_the_kind(impostors):
    impostors = impostors[impostors.kind.isin(["zero", "one", "three"]) | (impostors.label == 0)]
    policy = fit_table(impostors)
    worst_kind = max(policy.fitted["kinds"], key=lambda kind: kind["cost_if_unseen"])
    refitted = fit_table(impostors[impostors.kind != worst_kind["name"]])
    data = ScoreData(
        impostors.label.values, impostors[["distance"]].values, impostors.kind.fillna("").to_numpy()
    )
    assert create_cost_function(data, refitted.actions)() == pytest.approx(
        worst_kind["cost_if_unseen"], rel=1e-3
    )
    assert f"Without {worst_kind['name']} in its data" in " ".join(str(policy).split())


def test_evaluate_reports_a_new_kind_and_fails_only_if_it_evades(impostors):
    policy = fit_table(impostors[impostors.kind != "zero"], **{"attacker.reward.one": 4})
    new_data = impostors[impostors.kind != "one"]
    evaluation = gb.evaluate(policy, new_data, resamples=20)
    assert evaluation.holds
    assert "never saw: zero" in " ".join(str(evaluation).split())
    low, _, high = evaluation.intervals.cost
    assert low < -evaluation.policy.defender_utility < high
    evading_data = new_data.assign(distance=new_data.distance.where(new_data.kind != "zero", 10))
    assert "new_kind: zero" in gb.evaluate(policy, evading_data, resamples=0).broken
    assert gb.evaluate(policy, impostors[["distance"]]).holds


def test_policy_without_kinds_evaluates_on_kinds_but_not_the_reverse(impostors):
    game_without_kinds = gb.load(impostors, game="roc")
    policy, game = gb.fit_policy(game_without_kinds), gb.load(GAMES / "impostors.toml")
    data = ScoreData(
        impostors.label.values, impostors[["distance"]].values, impostors.kind.fillna("").to_numpy()
    )
    evaluation = gb.evaluate(policy, game, resamples=0)
    assert -evaluation.policy.defender_utility == pytest.approx(
        create_cost_function(data, policy.actions)()
    )
    with pytest.raises(gb.InputError, match=r"data\.attack"):
        gb.evaluate(gb.fit_policy(game), game_without_kinds)


@pytest.fixture(scope="module")
def two_detectors():
    """The scores of two detectors with opposite directions, their labels, and their policy."""
    data = ScoreData.draw(0, 3000, 2, levels=6)
    table = pd.DataFrame({"face": data.scores[:, 0], "voice": -data.scores[:, 1]})
    game = gb.ROCGame.from_predictions(
        data.labels, table, direction=["higher", "lower"], policy={"doubt": 1}
    )
    return table, data.labels, gb.fit_policy(game)


def test_decide_takes_a_column_for_each_detector(two_detectors):
    table, _, policy = two_detectors
    thresholds = policy.draw(len(table), seed=1)
    assert len(policy.actions) > 1
    assert (np.isfinite(thresholds).any(axis=0)).all()
    expected = (table.face >= thresholds[:, 0]) | (table.voice <= thresholds[:, 1])
    shuffled = table.assign(other="text")[["voice", "other", "face"]]
    for scores in (table, shuffled, table.to_numpy(), table.to_dict("list")):
        assert (policy.decide(scores, seed=1) == expected).all()
    assert policy.decide(shuffled.iloc[0], seed=1) == expected[0]
    assert policy.decide([9, 0], keys=("user", 7), secret="s" * 32)
    log = policy.audit(shuffled, seed=1)
    assert (log[["threshold_face", "threshold_voice"]].to_numpy() == thresholds).all()
    assert log.alarm.equals(expected.rename("alarm"))
    for invalid_scores in (
        table[["face"]],
        table.face.to_numpy(),
        table.set_axis(["a", "b"], axis=1),
        1,
    ):
        with pytest.raises(gb.InputError, match="a column for each of 'face', 'voice'"):
            policy.decide(invalid_scores)


def test_evaluate_matches_detectors_by_name(two_detectors):
    table, labels, policy = two_detectors
    swapped = gb.ROCGame.from_predictions(
        labels, table[["voice", "face"]], direction=["lower", "higher"]
    )
    evaluation = gb.evaluate(policy, swapped, resamples=0)
    assert evaluation.policy.guaranteed_utility == pytest.approx(
        policy.fitted["guaranteed_utility"]
    )
    assert gb.evaluate(policy, table.assign(label=labels), resamples=0).holds
    assert gb.evaluate(policy, table).holds
    assert "score_spread: voice" in gb.evaluate(policy, table.assign(voice=table.voice - 2)).broken


def test_policy_file_loads_without_game_modules_and_is_validated(two_detectors, tmp_path):
    path = tmp_path / "policy.json"
    two_detectors[2].save(path)
    code = (
        f"import sys, gambit_bridge as gb; assert gb.Policy.load({str(path)!r}).decide([9, 0]); "
        "assert not [name for name in sys.modules if '.games' in name or '.readers' in name]; "
        "assert 'pandas' not in sys.modules; "
        "gb.fit_policy(gb.ROCGame.from_predictions([0, 1], [1, 2])); "
        "assert not [name for name in sys.modules if 'measured' in name]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    document = json.loads(path.read_text())
    document["actions"][0]["threshold"] = 0.5
    path.write_text(json.dumps(document))
    with pytest.raises(gb.InputError, match="a threshold for every detector"):
        gb.Policy.load(path)


def test_baseline_has_a_threshold_for_each_detector():
    game = ScoreData.draw(0, 200, 2, levels=4).create_game()
    policy = gb.fit_policy(game.replace({"policy.baseline": [1.5, "never"]}))
    assert policy.fitted["policy"]["baseline"] == [1.5, "Infinity"]
    with pytest.raises(gb.InputError, match="for each detector"):
        gb.fit_policy(game.replace({"policy.baseline": 1.5}))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("detectors", "kinds", "levels"), SHAPES)
def test_worst_saving_covers_type_penalties_and_shares(seed, detectors, kinds, levels):
    data = ScoreData.draw(seed, 3000, detectors, kinds, levels)
    types = [
        {"name": "high_penalty", "share": 0.7, "penalty": 8},
        {
            "name": "low_penalty",
            "share": 0.3,
            "penalty": 4,
            **({"attacks": ["k0", "k1"]} if kinds else {}),
        },
    ]
    game = data.create_game(attackers=types, policy={"baseline": [2.5] * detectors} if seed else {})
    policy = gb.fit_policy(game)
    attack_slice = slice(2 if kinds else None)

    def compute_costs(actions, scenario):
        compute_cost = create_cost_function(data, actions)
        high_penalty_costs = [
            compute_cost(*scenario[:2], penalty, scenario[2]) for penalty in np.linspace(4, 16, 25)
        ]
        low_penalty_costs = [
            compute_cost(*scenario[:2], penalty, scenario[2], attack_slice)
            for penalty in np.linspace(2, 8, 25)
        ]
        return np.array(
            [
                np.add.outer(
                    np.multiply(high_penalty_costs, 1 - w), np.multiply(low_penalty_costs, w)
                )
                for w in (0.15, 0.4, 0.6)
            ]
        )

    for scenario in product((7.5, 30), (0.5, 2), (0, 5)):
        savings = 100 * (
            1 - compute_costs(policy.actions, scenario) / compute_costs([policy.baseline], scenario)
        )
        assert savings.min() >= policy.fitted["worst_saving_percent"] - 1e-7 >= -1e-6
    assert "low_penalty" in gb.evaluate(policy, game).policy.attack


@pytest.mark.parametrize("doubt", [1, 2])
def test_deterrence_holds_on_most_resampled_data(doubt):
    """The attacker is deterred below an evasion rate of 1/6; the false-positive cost makes that
    bind.

    Without a confidence bound the policy is at that limit, and half of all samples violate it.
    """
    labels, is_deterred = np.arange(600) % 2, []
    for seed in range(30):
        scores = np.random.default_rng(seed).normal(size=600) + 2.2 * labels
        game = gb.ROCGame.from_predictions(
            labels, scores, attack=["evasive"] * 600, policy={"doubt": doubt}
        )
        policy = gb.fit_policy(game.replace({"defender.false_positive_cost": 25}))
        metrics = policy.fitted["metrics"]
        assert metrics["attack_probability"] == 0
        is_deterred.append(policy.probabilities @ norm.cdf(policy.choices - 2.2) < 1 / 6)
    assert sum(is_deterred) >= 26  # at 95%, fewer happen once in 60 runs


def test_evaluating_a_table_uses_the_fitted_direction(impostors):
    negated = impostors.assign(distance=-impostors.distance)
    policy = fit_table(negated, **{"data.direction": "lower"})
    evaluation = gb.evaluate(policy, negated, resamples=0)
    assert evaluation.policy.defender_utility == pytest.approx(policy.fitted["guaranteed_utility"])


def test_fixed_threshold_summary_reports_the_multi_attempt_cost(impostors):
    policy = fit_table(impostors)
    data = ScoreData(
        impostors.label.values, impostors[["distance"]].values, impostors.kind.fillna("").to_numpy()
    )
    cost = create_cost_function(data, policy.actions, tries=2)()
    assert f"gets 2 attempts {cost:.4f}" in " ".join(str(policy).split())


def test_sampling_error_range_disables_the_confidence_bounds(impostors):
    nominal = fit_table(impostors, **{"policy.ranges": {"sampling_error": [0, 0]}})
    assert nominal.fitted["guaranteed_cost"] < fit_table(impostors).fitted["guaranteed_cost"]
    with pytest.raises(gb.InputError, match="use the rates as measured"):
        fit_table(impostors, **{"policy.ranges": {"sampling_error": [1, 1]}})
