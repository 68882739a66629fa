"""Simulate learning attackers against four threshold strategies, on held-out scores.

An attacker knows its reward and penalty, but not the defender's strategy. It selects a score by
Thompson sampling, observes whether that raised an alarm, and repeats. Needs the `sklearn` extra.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV

import gambit_bridge as gb

GAMES = Path(__file__).parents[1] / "games"
SCORE_COUNT = 200  # scores that an attacker chooses among
BATCH_SIZE = 50  # attacks between two updates of its posterior


class Scenario(NamedTuple):
    """The true parameters. The defaults are the nominal values that the policies assume."""

    false_alarm_cost: float = 15
    ratio: float = 1
    penalty: float = 2
    min_miss_cost: float = 0
    tries: int = 1


SCENARIOS = {
    "Nominal": Scenario(),
    "Penalty half": Scenario(penalty=1),
    "Penalty double": Scenario(penalty=4),
    "Worst vertex of the ranges": Scenario(30, 0.5, 1, 5),
    "No penalty (outside the ranges)": Scenario(penalty=0),
    "Flat miss cost (outside)": Scenario(min_miss_cost=10),
    "5 attempts (outside)": Scenario(tries=5),
}


class ScoreClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose one feature is the detector's score."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.column_stack([1 - X[:, 0], X[:, 0]])


def compute_rates(table, thresholds):
    return [
        (table["score"][table["label"] == k].to_numpy()[:, None] >= thresholds).mean(axis=0)
        for k in (0, 1)
    ]


def tune_threshold(table):
    """Return scikit-learn's threshold for the same costs, which assumes no adaptive attacker."""

    def compute_utility(y, alarms):
        fpr, tpr = alarms[y == 0].mean(), alarms[y == 1].mean()
        return -(Scenario().false_alarm_cost * fpr + (1 - tpr) * 10 * (1 - (fpr + tpr) / 2))

    tuner = TunedThresholdClassifierCV(ScoreClassifier(), scoring=make_scorer(compute_utility))
    return tuner.fit(table[["score"]].to_numpy(), table["label"].to_numpy()).best_threshold_


def simulate_attacks(thresholds, probabilities, scenario, fitting_data, held_out, attacks, rng):
    """Return the defender's mean cost over the second half of `attacks` attacks."""

    def compute_intensity(scores):
        return 1 - sum(compute_rates(fitting_data, scores)) / 2

    def compute_miss_cost(scores):
        return scenario.min_miss_cost + (10 - scenario.min_miss_cost) * compute_intensity(scores)

    fpr, tpr = compute_rates(held_out, thresholds)
    background = probabilities @ (
        scenario.false_alarm_cost * fpr + (1 - tpr) * compute_miss_cost(thresholds)
    )
    scores = np.quantile(fitting_data["score"], np.linspace(0, 1, SCORE_COUNT))
    payoff_spreads, miss_costs = (
        10 * compute_intensity(scores) + scenario.penalty,
        compute_miss_cost(scores),
    )
    outcomes, damage = np.ones((2, SCORE_COUNT)), []
    for _ in range(attacks // BATCH_SIZE):
        attack_indices = (rng.beta(*outcomes, (BATCH_SIZE, SCORE_COUNT)) * payoff_spreads).argmax(
            axis=1
        )
        max_thresholds = rng.choice(thresholds, (BATCH_SIZE, scenario.tries), p=probabilities).max(
            axis=1
        )
        evaded = scores[attack_indices] < max_thresholds
        np.add.at(outcomes, (np.where(evaded, 0, 1), attack_indices), 1)
        damage.append((evaded * miss_costs[attack_indices]).mean())
    return background + scenario.ratio * np.mean(damage[len(damage) // 2 :])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attacks", type=int, default=40_000, help="attacks per simulation")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    fitting_data, held_out = (
        pd.read_csv(GAMES / f"phishing_{part}.csv") for part in ("scores", "holdout")
    )
    robust_policy, nominal_policy = (
        gb.fit_policy(
            gb.ROCGame.from_predictions(
                fitting_data["label"], fitting_data["score"], policy={"doubt": d}
            )
        )
        for d in (2, 1)
    )
    strategies = {
        "Best fixed threshold": (np.array([robust_policy.baseline["threshold"]]), np.ones(1)),
        "TunedThresholdClassifierCV": (np.array([tune_threshold(fitting_data)]), np.ones(1)),
        "`doubt = 1`": (nominal_policy.choices, nominal_policy.probabilities),
        "Default policy": (robust_policy.choices, robust_policy.probabilities),
    }
    print(f"| True parameters | {' | '.join(strategies)} |\n|---|{'--:|' * len(strategies)}")
    for name, scenario in SCENARIOS.items():
        baseline_cost, *costs = (
            simulate_attacks(
                *strategy,
                scenario,
                fitting_data,
                held_out,
                options.attacks,
                np.random.default_rng(options.seed),
            )
            for strategy in strategies.values()
        )
        savings = (f"{1 - cost / baseline_cost:+.1%}" for cost in costs)
        print(f"| {name} | {baseline_cost:.2f} | {' | '.join(savings)} |")


if __name__ == "__main__":
    main()
