"""Policies against attacker types, checked by evaluators that share no code with the package."""

from fractions import Fraction as F
from itertools import product

import numpy as np
import pytest
from oracles import GAMES, load_example
from sklearn.linear_model import LogisticRegression

import gambit_bridge as gb

STEPS = np.linspace(0, 1, 60)
FPR, TPR = ((1 - STEPS) ** 4).round(9), (1 - STEPS**2).round(9)
INTENSITY = 1 - (FPR + TPR) / 2


def enumerate_share_vertices(ranges):
    """Yield the vertices of the share polytope, where all shares but one are at a bound."""
    for free_index, bounds in product(range(len(ranges)), product(*ranges)):
        shares = np.array(bounds, dtype=float)
        shares[free_index] += 1 - shares.sum()
        if ranges[free_index][0] - 1e-12 <= shares[free_index] <= ranges[free_index][1] + 1e-12:
            yield shares


def draw_in_range(rng, low, high):
    """Return a value from `low` to `high`; usually a bound, since worst cases lie there."""
    return rng.choice([low, high, rng.uniform(low, high)], p=[0.45, 0.45, 0.1])


def draw_attacker_types(seed):
    rng = np.random.default_rng(seed)
    return [
        {
            "name": name,
            "share": share,
            "penalty": int(rng.integers(1, 12)),
            "reward": {"low": 0, "high": int(rng.integers(5, 30))},
            "miss_cost": {"low": int(rng.integers(0, 3)), "high": int(rng.integers(8, 40))},
        }
        for name, share in zip("abc", (0.5, 0.3, 0.2))
    ]


def create_roc_game(attacker_types, **policy):
    return gb.ROCGame(
        thresholds=range(60), fpr=FPR, tpr=TPR, attackers=attacker_types, policy=policy
    )


def compute_type_damage(x, attacker_type, penalty, low):
    evasion = x[::-1].cumsum()[::-1]
    gains = (attacker_type["reward"]["high"] * INTENSITY + penalty) * evasion - penalty
    damages = (low + (attacker_type["miss_cost"]["high"] - low) * INTENSITY) * evasion
    return damages[gains >= gains.max() - 1e-12].max()


@pytest.mark.parametrize("seed", range(4))
def test_threshold_policy_worst_saving_is_the_minimum_over_the_box(seed):
    rng, attacker_types = np.random.default_rng(seed), draw_attacker_types(seed)
    policy = gb.fit_policy(create_roc_game(attacker_types, doubt=1.5))
    strategies = (
        np.bincount(policy.choices.astype(int), policy.probabilities, 60),
        np.eye(60)[int(policy.baseline["threshold"])],
    )
    priors = np.array(
        list(
            enumerate_share_vertices([(k["share"] / 1.5, k["share"] * 1.5) for k in attacker_types])
        )
    )
    worst_saving = np.inf
    for _ in range(1500):
        alarm_cost, ratio = draw_in_range(rng, 10, 22.5), draw_in_range(rng, 1 / 1.5, 1.5)
        low = draw_in_range(rng, 0, 10 / 3)
        background = alarm_cost * FPR + (1 - TPR) * (low + (10 - low) * INTENSITY)
        type_parameters = []
        for attacker_type in attacker_types:
            min_cost, max_cost = attacker_type["miss_cost"].values()
            penalty = draw_in_range(
                rng, attacker_type["penalty"] / 1.5, attacker_type["penalty"] * 1.5
            )
            type_parameters.append(
                (
                    attacker_type,
                    penalty,
                    draw_in_range(rng, min_cost, max_cost - (max_cost - min_cost) / 1.5),
                )
            )
        policy_costs, baseline_costs = (
            x @ background
            + ratio
            * priors
            @ [compute_type_damage(x, *parameters) for parameters in type_parameters]
            for x in strategies
        )
        worst_saving = min(worst_saving, 100 * (1 - policy_costs / baseline_costs).min())
    assert policy.fitted["verdict"] == "randomize"
    assert worst_saving == pytest.approx(policy.fitted["worst_saving_percent"], abs=1e-6)
    assert worst_saving >= 1


@pytest.mark.parametrize("seed", range(4))
def test_nominal_threshold_policy_is_near_the_stackelberg_cost(seed):
    game = create_roc_game(draw_attacker_types(seed), doubt=1)
    # No policy can assume that a type does not attack when its lowest-intensity attack has payoff
    # 0.
    positive_reward_game = game.replace({f"attackers.{name}.reward.low": 1e-9 for name in "abc"})
    optimal_cost = -float(
        gb.solve(positive_reward_game, "stackelberg").equilibria[0].defender.utility
    )
    policy = gb.fit_policy(game, margin=1e-5)
    assert optimal_cost - 1e-6 <= policy.fitted["guaranteed_cost"] <= 1.002 * optimal_cost
    assert len(gb.fit_policy(game, max_thresholds=6).actions) <= 6


def test_scenario_count_is_independent_of_the_type_count():
    attacker_types = [
        {"share": F(1, 12), "penalty": k + 1, "miss_cost": {"high": 9 + k}} for k in range(12)
    ]
    fitted = gb.fit_policy(create_roc_game(attacker_types)).fitted
    assert (len(fitted["scenarios"]), len(fitted["policy"]["ranges"])) == (1 + 2**3, 3 + 3 * 12)


def test_per_type_range_overrides_doubt():
    ranges = {"attackers.a.penalty": [0, 20], "attackers.b.share": [0.3, 0.3]}
    wide, default = (
        gb.fit_policy(create_roc_game(draw_attacker_types(0), ranges=r)).fitted
        for r in (ranges, {})
    )
    assert wide["policy"]["ranges"]["attackers.a.penalty"] == [0, 20]
    assert {row["settings"]["attackers.b.share"] for row in wide["scenarios"][1:]} == {0.3}
    assert wide["saving_percent"] < default["saving_percent"]
    with pytest.raises(gb.InputError, match="sum to 1"):
        gb.fit_policy(
            create_roc_game(
                draw_attacker_types(0), ranges={f"attackers.{n}.share": [0, 0.2] for n in "abc"}
            )
        )


@pytest.mark.parametrize("name", ["phishing", "theorem1"])
def test_single_type_policy_matches_game_without_types(name):
    typed = gb.fit_policy(load_example(name, attackers=[{"penalty": 0.1}]))
    assert (
        typed.to_dict() == gb.fit_policy(load_example(name, **{"attacker.penalty": 0.1})).to_dict()
    )


def test_model_policy_worst_saving_is_the_minimum_over_the_box():
    rng, doubt, rates = np.random.default_rng(0), 1.05, np.array([[0.30, 0.03], [0.60, 0.46]])
    policy = gb.fit_policy(
        load_example("two_attackers", test_size=10**12, **{"policy.doubt": doubt}), margin=1e-9
    )
    assert policy.choices.tolist() == ["standard", "hardened"]

    def compute_loss(x, r_max, reward, costs):
        gains = np.append(reward * (1 - x @ rates[:, : len(costs)]) - costs, 0)
        clean = x @ [0.95, 0.87]
        return (
            1
            - clean
            + r_max * (clean - np.append(x @ rates[:, : len(costs)], clean))[gains.argmax()]
        )

    priors = np.array(list(enumerate_share_vertices([(w / doubt, w * doubt) for w in (0.7, 0.3)])))
    worst_saving = np.inf
    for _ in range(500):
        r_max, *factors = (v * draw_in_range(rng, 1 / doubt, doubt) for v in (0.3, 1, 1))
        type_parameters = [
            (1, factors[0] * np.array([0.5])),
            (3, factors[1] * np.array([0.5, 0.6])),
        ]
        policy_costs, baseline_costs = (
            priors @ [compute_loss(x, r_max, *parameters) for parameters in type_parameters]
            for x in (policy.probabilities, np.array([0, 1]))
        )
        worst_saving = min(worst_saving, 100 * (1 - policy_costs / baseline_costs).min())
    assert worst_saving == pytest.approx(policy.fitted["worst_saving_percent"], abs=1e-6)
    assert worst_saving >= 1


def test_nominal_model_policy_without_sampling_error_is_the_commitment():
    game = load_example("two_attackers", test_size=10**12, **{"policy.doubt": 1})
    assert gb.fit_policy(game, margin=1e-9).probabilities == pytest.approx([1 / 3, 2 / 3], abs=1e-4)
    with pytest.raises(gb.InputError, match="needs an r_max"):
        gb.fit_policy(game.replace({"r_max": None}))


@pytest.mark.parametrize("name", ["phishing_types", "two_attackers"])
def test_evaluate_and_report_use_the_fitted_types(name, cli, tmp_path):
    game, stored, page = GAMES / f"{name}.toml", tmp_path / "policy.json", tmp_path / "page.html"
    cli("policy", game, "-o", stored)
    policy, attacker_types = gb.Policy.load(stored), load_example(name).attackers
    evaluation = gb.evaluate(policy, game, resamples=3)
    assert evaluation.policy.guaranteed_utility == pytest.approx(
        policy.fitted["guaranteed_utility"]
    )
    assert all(attacker_type.name in evaluation.policy.attack for attacker_type in attacker_types)
    cli("report", game, "-o", page, "--resamples", 0)
    assert "What each type does" in page.read_text("utf-8")


def test_evaluating_a_table_uses_the_fitted_types():
    policy, table = gb.fit_policy(load_example("phishing_types")), GAMES / "phishing_holdout.csv"
    for settings in ({}, {"attackers.professional.share": 0.5}):
        game = load_example("phishing_types", **{"data.file": table}, **settings)
        game = game.replace({"prevalence": policy.fitted["parameters"]["prevalence"]})
        table_evaluation = gb.evaluate(policy, table, settings=settings, resamples=0)
        assert (
            table_evaluation.policy.defender_utility
            == gb.evaluate(policy, game, resamples=0).policy.defender_utility
        )


def test_estimator_accepts_attacker_types():
    y = np.arange(400) % 2
    X = (np.random.default_rng(0).normal(size=400) + 2 * y)[:, None]
    model = gb.RandomizedThresholdClassifier(
        LogisticRegression(), attackers=draw_attacker_types(0)
    ).fit(X, y)
    assert model.policy_.fitted["parameters"]["attackers.c.share"] == 0.2


def test_discretization_keeps_most_of_the_saving():
    game = load_example("phishing_types")
    discretization = gb.discretize(game, points=20)
    optimum = float(gb.solve(game, "stackelberg").equilibria[0].defender.utility)
    assert (discretization.game.shape[0], len(discretization.game.attackers)) == (20, 2)
    assert discretization.full_cost == pytest.approx(-optimum)
    assert 0 < discretization.saving_lost < 0.1
