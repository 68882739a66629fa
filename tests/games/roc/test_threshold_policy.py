"""The threshold policy, checked from its stored form and the raw scores alone."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import GAMES, draw_scores, load_example
from scipy.optimize import linprog
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import gambit_bridge as gb

NOMINAL = {"false_alarms": 15, "ratio": 1, "penalty": 2, "low": 0}
BOX = {"false_alarms": (7.5, 30), "ratio": (0.5, 2), "penalty": (1, 4), "low": (0, 5)}


def compute_rates(labels, values, thresholds):
    return [(values[labels == k, None] >= thresholds).mean(axis=0) for k in (0, 1)]


def compute_cost(
    labels, values, thresholds, probabilities, false_alarms, ratio, penalty, low, tries=1
):
    """Return the cost of the worst attack within the margin, when any score is an attack."""
    thresholds, probabilities = np.array(thresholds, float), np.array(probabilities)
    fpr, tpr = compute_rates(labels, values, thresholds)
    background = false_alarms * fpr + (1 - tpr) * (low + (10 - low) * (1 - (fpr + tpr) / 2))
    attack_scores = np.append(np.unique(values), np.inf)
    alarms = sum(compute_rates(labels, values, attack_scores))
    evasion = 1 - (1 - (alarms[:, None] >= fpr + tpr) @ probabilities) ** tries
    intensity = 1 - alarms / 2
    gains = (10 * intensity + penalty) * evasion - penalty
    is_response = gains >= gains.max() - 0.001 * (10 + penalty) - 1e-10
    return (
        probabilities @ background
        + ratio * ((low + (10 - low) * intensity) * evasion)[is_response].max()
    )


def compute_saving(policy, labels, values, **scenario):
    policy_cost = compute_cost(labels, values, policy.choices, policy.probabilities, **scenario)
    return 100 * (
        1
        - policy_cost
        / compute_cost(labels, values, [policy.baseline["threshold"]], [1], **scenario)
    )


def list_box_vertices(box):
    return [dict(zip(box, vertex)) for vertex in product(*box.values())]


def fit_scores(labels, values, max_thresholds=100, **policy):
    game = gb.ROCGame.from_predictions(labels, values, direction="higher", policy=policy)
    return gb.fit_policy(game, max_thresholds=max_thresholds)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**32),
    gap=st.sampled_from([0.3, 1, 2, 3, 6]),
    digits=st.sampled_from([0, 1, 9]),
    baseline=st.none() | st.floats(-2, 5),
    tries=st.sampled_from([1, 1, 3]),
    max_thresholds=st.sampled_from([1, 2, 5, 100]),
    penalties=st.sampled_from([None, (0, 10)]),
)
def test_no_scenario_is_worse_than_the_baseline(
    seed, gap, digits, baseline, tries, max_thresholds, penalties
):
    labels, values = draw_scores(120, seed, gap)
    values, rng = values.round(digits), np.random.default_rng(seed)
    ranges = {"attacker.penalty": penalties} if penalties else {}
    policy = fit_scores(
        labels, values, max_thresholds, baseline=baseline, tries=tries, ranges=ranges
    )
    box = BOX | ({"penalty": penalties} if penalties else {})
    interior = [{key: rng.uniform(*bounds) for key, bounds in box.items()} for _ in range(10)]
    savings = [
        compute_saving(policy, labels, values, **s, tries=tries)
        for s in list_box_vertices(box) + interior
    ]
    assert min(savings) == pytest.approx(policy.fitted["worst_saving_percent"], abs=1e-6)
    assert min(savings) >= -1e-9
    assert compute_saving(policy, labels, values, **NOMINAL, tries=tries) == pytest.approx(
        policy.fitted["saving_percent"], abs=1e-6
    )
    assert len(policy.actions) <= max_thresholds
    assert (policy.fitted["verdict"] == "fixed") == (len(policy.actions) == 1)


def solve_dense_programs(labels, values, baseline, budget, tries):
    """Return the maximin savings of mixed and of fixed thresholds, by one LP per target attack."""
    thresholds = np.append(np.unique(values), np.inf)
    fpr, tpr = compute_rates(labels, values, thresholds)
    intensity, size = 1 - (fpr + tpr) / 2, len(thresholds)
    miss_costs = np.array([s["low"] + (10 - s["low"]) * intensity for s in list_box_vertices(BOX)])
    background = (
        np.array([s["false_alarms"] * fpr for s in list_box_vertices(BOX)]) + (1 - tpr) * miss_costs
    )
    damage = np.array([[s["ratio"]] for s in list_box_vertices(BOX)]) * miss_costs
    baseline_cost = (background + damage)[:, [np.searchsorted(thresholds, baseline)]]
    min_ratio = np.inf
    for k in range(size):
        caps = np.min(
            [(10 * intensity[k] + p - 0.001 * (10 + p)) / (10 * intensity + p) for p in (1, 4)],
            axis=0,
        )
        caps = 1 - (1 - caps[k + 1 :]) ** (1 / tries)
        rows = np.vstack(
            [background / baseline_cost, np.triu(np.ones((size, size)))[k + 1 :], fpr]
        )[:, k:]
        solution = linprog(
            np.append(np.zeros(size - k), 1),
            np.column_stack([rows, -1.0 * (np.arange(len(rows)) < len(background))]),
            np.concatenate([-damage[:, k] / baseline_cost[:, 0], caps, [budget]]),
            [np.append(np.ones(size - k), 0)],
            [1],
        )
        min_ratio = min(min_ratio, solution.fun) if solution.success else min_ratio
    return 100 * (1 - min_ratio), 100 * (
        1 - ((background + damage) / baseline_cost).max(axis=0)[fpr <= budget].min()
    )


@pytest.mark.parametrize("seed", range(12))
def test_verdict_matches_scipy_programs(seed):
    labels, values = draw_scores(50, seed, gap=[1.5, 2.5, 3.5][seed % 3])
    baseline, budget, tries = [0.5, 1.5, 3][seed // 4], [1, 0.06][seed % 2], 1 + (seed == 4)
    mixed, single = solve_dense_programs(labels, values, baseline, budget, tries)
    repeated = np.tile(labels, 500), np.tile(values, 500)  # makes every saving significant
    policy = fit_scores(*repeated, baseline=baseline, budget=budget, tries=tries)
    expected = ("randomize", mixed) if mixed >= single + 1 else ("fixed", single)
    assert policy.fitted["verdict"] == expected[0]
    assert policy.fitted["worst_saving_percent"] == pytest.approx(expected[1], abs=0.05)
    assert policy.probabilities @ compute_rates(labels, values, policy.choices)[0] <= budget


def test_stress_savings_match_direct_computation():
    table = pd.read_csv(GAMES / "phishing_scores.csv")
    labels, values = table["label"].to_numpy(), table["score"].to_numpy()
    policy = gb.fit_policy(load_example("phishing"))
    baseline_cost = compute_cost(labels, values, [policy.baseline["threshold"]], [1], **NOMINAL)
    pure_costs = [
        compute_cost(labels, values, [threshold], [1], **NOMINAL) for threshold in policy.choices
    ]
    expected = [
        *(compute_saving(policy, labels, values, **NOMINAL, tries=tries) for tries in (2, 5)),
        compute_saving(policy, labels, values, **NOMINAL | {"low": 10}),
        100 * (1 - policy.probabilities @ pure_costs / baseline_cost),
    ]
    assert [row["saving_percent"] for row in policy.fitted["stresses"]] == pytest.approx(expected)
    text = " ".join(str(policy).split())
    assert "cost more than the best fixed threshold if the attacker gets 5 attempts" in text
    assert "keyed draws" in text


def test_long_curve_keeps_nearly_all_of_the_saving():
    labels, values = draw_scores(200_000, gap=3)
    coarse = fit_scores(labels, values.round(2), max_thresholds=1000)  # too short to be subsampled
    full = fit_scores(labels, values)
    assert full.fitted["worst_saving_percent"] > coarse.fitted["worst_saving_percent"] - 0.1 > 1


def test_baseline_threshold_is_stored_as_given():
    # Each lower threshold raises the FPR by 1/5, and detects no more attacks.
    policy = fit_scores(
        np.array([0] * 5 + [1] * 5), np.array([1, 2, 3, 4, 5, *[9] * 5]), baseline=5.3
    )
    assert (policy.fitted["verdict"], policy.choices.tolist()) == ("fixed", [5.3])
    assert str(policy).startswith("Keep your threshold.")


def test_insignificant_saving_keeps_the_baseline_threshold():
    # With 114 benign events per attack, 2.8 is the best threshold for these two normal classes.
    def fit_sample(size, seed):
        settings = {"prevalence": "1/115", "policy": {"baseline": 2.8}, "exact": False}
        return gb.fit_policy(gb.ROCGame.from_predictions(*draw_scores(size, seed, 3), **settings))

    policies = [fit_sample(1000, seed) for seed in range(20)]
    assert sum(policy.choices.tolist() == [2.8] for policy in policies) >= 18
    assert sum("sampling error could explain" in " ".join(str(p).split()) for p in policies) >= 15
    assert fit_sample(400_000, 0).fitted["verdict"] == "randomize"


def test_budget_is_validated_and_enforced():
    curve = {"thresholds": [1, 2, 3], "fpr": [0.3, 0.1, 0.02], "tpr": [0.99, 0.9, 0.5]}
    with pytest.raises(gb.InputError, match=r"least false-positive rate on this curve is 0\.02"):
        gb.fit_policy(gb.ROCGame(**curve, policy={"budget": 0.01}))
    policy = gb.fit_policy(gb.ROCGame(**curve, policy={"budget": 0.02, "baseline": 2}))
    assert policy.choices.tolist() == [3]
    assert "exceeds the budget: its false-positive rate is 10%" in " ".join(str(policy).split())
    with pytest.raises(gb.InputError, match="only at 2 and 3"):
        gb.fit_policy(gb.ROCGame(**curve, policy={"baseline": 2.5}))
    assert (
        gb.fit_policy(load_example("phishing", **{"policy.budget": 0})).fitted["metrics"][
            "false_positive_rate"
        ]
        == 0
    )


@pytest.mark.parametrize("doubt", [1, 2])
def test_max_fpr_binds_the_policy_but_not_the_baseline(doubt):
    overrides = {"max_fpr": 0.05, "policy.baseline": 0.2, "policy.doubt": doubt}
    fitted = gb.fit_policy(load_example("phishing", **overrides)).fitted
    assert fitted["metrics"]["worst_false_positive_rate"] <= 0.05
    assert fitted["baseline_metrics"]["false_positive_rate"] > 0.15
    relaxed = gb.fit_policy(load_example("phishing", **overrides | {"max_fpr": 0.15})).fitted
    assert 0.1 < relaxed["metrics"]["worst_false_positive_rate"] <= 0.15
    assert relaxed["verdict"] == "randomize"


def test_nominal_policy_equals_the_commitment_with_margin():
    game = load_example("phishing", **{"policy.doubt": 1})
    commitment = gb.solve(game, "stackelberg", margin=0.001).equilibria[0]
    policy = gb.fit_policy(game, max_thresholds=1000)
    assert policy.probabilities.tolist() == commitment.defender.to_floats().probabilities.tolist()


@pytest.mark.parametrize("doubt", [1, 2])
@pytest.mark.parametrize("value", [1e-18, 1e7, 1e18, 1e90])
@pytest.mark.parametrize(
    "key",
    [
        *("defender.false_positive_cost", "defender.miss_cost.high", "rational_ratio"),
        *("attacker.penalty", "attacker.reward.high"),
    ],
)
def test_extreme_parameter_never_makes_the_policy_worse_than_fixed(key, value, doubt):
    game = gb.ROCGame.from_predictions(*draw_scores(60, 1)).replace(
        {key: value, "policy.doubt": doubt}
    )
    fitted = gb.fit_policy(game).fitted
    assert fitted["guaranteed_utility"] >= fitted["best_fixed_utility"]
    assert fitted["worst_saving_percent"] >= 0


@pytest.mark.parametrize(
    "setting",
    [
        'policy.ranges={"attacker.penalty"=[0,10]}',
        "policy.ranges.attacker.penalty=[0,10]",
        'policy.ranges."attacker.penalty"={low=0,high=10}',
    ],
)
def test_ranges_accept_dotted_quoted_and_table_syntax(cli, tmp_path, setting):
    document = cli.json(
        "policy", GAMES / "phishing.toml", "--set", setting, "-o", tmp_path / "p.json"
    )
    penalties = {row["settings"].get("attacker.penalty") for row in document["fitted"]["scenarios"]}
    assert penalties == {None, 0, 10}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("policy.doubt=0.5", "from 1"),
        ("policy.tries=0", "policy.tries"),
        ("policy.budget=5", "between 0 and 1"),
        ("policy.baseline=strict", "policy.baseline"),
        ("policy.ranges.attacker.penalty=[4,1]", "low to high"),
        ("policy.ranges.attacker.penlty=[1,4]", "did you mean 'attacker.penalty'"),
        ("policy.ranges=3", "must be a table"),
        ("prevalence=1", "below 1"),
        ("defender={alarm_cost=1,false_positive_cost=2}", "not both"),
    ],
)
def test_invalid_policy_settings_are_rejected(cli, tmp_path, setting, message):
    arguments = "policy", GAMES / "phishing.toml", "--set", setting, "-o", tmp_path / "p.json"
    assert message in cli(*arguments, status=2).stderr


def test_prevalence_determines_false_positive_cost_and_daily_metrics():
    labels = np.arange(2300) < 20  # 114 benign events per attack
    values = np.random.default_rng(0).normal(size=2300) + 3 * labels

    def create_game(**options):
        return gb.ROCGame.from_predictions(labels, values, **options)

    assert create_game().false_positive_cost == 5 * 114
    assert create_game(prevalence=0.5).false_positive_cost == 15
    assert create_game(prevalence=0.2, defender={"alarm_cost": 3}).false_positive_cost == 12
    assert create_game(defender={"false_positive_cost": 7}).false_positive_cost == 7
    assert gb.discretize(create_game(), points=4).game.false_positive_cost == 5 * 114
    changed = create_game(defender={"false_positive_cost": 7}).replace({"defender.alarm_cost": 1})
    assert changed.false_positive_cost == 114

    policy = gb.fit_policy(create_game(volume=23_000))
    daily, alarms = (
        policy.fitted["metrics"],
        (values[:, None] >= policy.choices) @ policy.probabilities,
    )
    assert daily["alerts_per_day"] == pytest.approx(10 * alarms.sum())
    assert daily["precision"] == pytest.approx(alarms[labels].sum() / alarms.sum())
    assert daily["cost_per_day"] == pytest.approx(200 * policy.fitted["guaranteed_cost"])
    for options_needing_prevalence in ({"volume": 10}, {"defender": {"alarm_cost": 1}}):
        with pytest.raises(gb.InputError, match="needs prevalence"):
            gb.ROCGame(fpr=[1, 0], tpr=[1, 0.5], **options_needing_prevalence)


@pytest.mark.parametrize("sign", [1, -1])
def test_amounts_determine_rewards_and_miss_costs(sign):
    labels, values = draw_scores(600)
    amounts = np.exp(values + np.random.default_rng(1).normal(size=600))
    table = pd.DataFrame(
        {"label": labels, "score": sign * values, "usd": np.where(labels, amounts, np.nan)}
    )
    direction = "higher" if sign > 0 else "lower"
    game = gb.load(table, game="roc", settings={"data.amount": "usd", "data.direction": direction})
    thresholds, attack_scores, attack_amounts = (
        sign * game.thresholds[:-1],
        values[labels == 1],
        amounts[labels == 1],
    )
    fitted = (
        IsotonicRegression(out_of_bounds="clip")
        .fit(attack_scores, attack_amounts)
        .predict(thresholds)
    )
    missed = ((attack_scores[:, None] < thresholds) * attack_amounts[:, None]).mean(axis=0)
    points = game.to_float_game().points
    assert points.reward[:-1] == pytest.approx(fitted)
    assert points.miss_cost[:-1] == pytest.approx(fitted)
    assert points.background[:-1] == pytest.approx(15 * points.fpr[:-1] + missed)
    array_game = gb.ROCGame.from_predictions(
        labels, table["score"], amount=table["usd"], direction=direction
    )
    assert gb.fit_policy(array_game).actions == gb.fit_policy(game).actions


@pytest.mark.parametrize("seed", range(8))
def test_non_increasing_amounts_give_a_fixed_threshold(seed):
    labels, values = draw_scores(800, seed, gap=3)
    amounts = np.random.default_rng(seed + 99).lognormal(3, 1, 800) * np.exp(-(seed % 2) * values)
    game = gb.ROCGame.from_predictions(labels, values, amount=amounts)
    assert gb.fit_policy(game).fitted["verdict"] == "fixed"


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), sign=st.sampled_from([1, -1]), doubt=st.sampled_from([1, 2]))
def test_rounded_scores_get_the_same_decisions(seed, sign, doubt):
    labels, values = draw_scores(3000, seed, gap=3)
    values = sign * (values / 20 + 0.5)  # some neighbouring scores round to one value
    direction = "higher" if sign > 0 else "lower"
    game = gb.ROCGame.from_predictions(labels, values, direction=direction, policy={"doubt": doubt})
    thresholds = sign * gb.fit_policy(game).choices[:, None]
    for other in (values.astype(np.float32), values.round(6)):
        assert ((sign * other >= thresholds) == (sign * values >= thresholds)).all()


def test_thresholds_from_float32_text_classify_the_original_scores(tmp_path):
    float32_scores = np.repeat(np.float32([0.1, 0.7, 0.1, 0.7]), [95, 5, 10, 90])
    pd.DataFrame({"label": np.arange(200) // 100, "score": float32_scores}).to_csv(
        tmp_path / "scores.csv"
    )
    (tmp_path / "curve.csv").write_text("threshold,fpr,tpr\ninf,0,0\n0.7,0.05,0.9\n0.1,1,1\n")
    for name in ("scores.csv", "curve.csv"):
        game = gb.load(tmp_path / name, game="roc")
        policy = gb.fit_policy(game, max_thresholds=1)
        assert (
            policy.decide(float32_scores[100:]).mean()
            == policy.fitted["metrics"]["true_positive_rate"]
            == 0.9
        )
        assert gb.evaluate(policy, game, resamples=0).holds


def test_estimator_forwards_policy_settings():
    labels, values = draw_scores(600)
    options = {"baseline": 0.5, "budget": 0.05, "tries": 2, "ranges": {"attacker.penalty": [0, 9]}}
    model = gb.RandomizedThresholdClassifier(
        LogisticRegression(), **options, doubt=3, prevalence=0.1, alarm_cost=2, volume=50
    )
    fitted = model.fit(values[:, None], labels).policy_.fitted
    assert fitted["policy"].items() >= {"baseline": 0.5, "budget": 0.05, "tries": 2}.items()
    assert fitted["policy"]["ranges"]["attacker.penalty"] == [0, 9]
    assert fitted["policy"]["ranges"]["defender.alarm_cost"] == pytest.approx([2 / 3, 6])
    assert fitted["parameters"]["defender.false_positive_cost"] == 18
    assert fitted["metrics"]["false_positive_rate"] <= 0.05


def test_discretization_note_drops_its_costs_when_parameters_change():
    small = gb.discretize(load_example("phishing"), points=6).game
    assert "Stackelberg cost is" in gb.solve(small).to_dict()["data"]["discretised"]
    for overrides in ({"attacker.penalty": 50}, {"intensity": "rank"}):
        note = gb.solve(small.replace(overrides)).to_dict()["data"]["discretised"]
        assert note == "from 640 points. They were chosen under other parameters."


def test_mixed_policy_reports_the_best_single_threshold():
    labels, values = draw_scores(2000, 0, 2)
    values = values.round(1)
    policy = fit_scores(labels, values, baseline=2.05)

    def compute_worst_saving(threshold):
        return min(
            100
            * (
                1
                - compute_cost(labels, values, [threshold], [1], **s)
                / compute_cost(labels, values, [2.05], [1], **s)
            )
            for s in list_box_vertices(BOX)
        )

    single, best = policy.fitted["best_single"], max(map(compute_worst_saving, np.unique(values)))
    assert single["worst_saving_percent"] == pytest.approx(best)
    assert compute_worst_saving(single["action"]["threshold"]) == pytest.approx(best)
    assert (
        f"{best:.1f}% in the worst case"
        in " ".join(str(policy).split()).partition("Without random")[2]
    )


@pytest.mark.parametrize(("baseline", "fragment"), [(50, "no event"), (-50, "every event")])
def test_baseline_outside_the_score_range_gets_a_warning(baseline, fragment):
    assert fragment in " ".join(str(fit_scores(*draw_scores(200, 0, 2), baseline=baseline)).split())
    assert "scale" not in str(fit_scores(*draw_scores(200, 0, 2), baseline=1))
