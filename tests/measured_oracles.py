"""Games of measured attacks and several detectors, computed sample by sample."""

from dataclasses import dataclass
from fractions import Fraction as F
from itertools import product

import numpy as np

import gambit_bridge as gb


@dataclass
class ScoreData:
    labels: np.ndarray
    scores: np.ndarray  # a column for each detector, in which high is suspicious
    kinds: np.ndarray | None

    @classmethod
    def draw(cls, seed, size=24, detectors=1, kinds=0, levels=None):
        rng = np.random.default_rng(seed)
        labels, kind_indices = np.arange(size) % 2, np.arange(size) // 2 % max(kinds, 1)
        gaps = rng.uniform(0.5, 3, (max(kinds, 1), detectors))
        scores = rng.normal(size=(size, detectors)) + labels[:, None] * gaps[kind_indices]
        scores = scores.round(2) if levels is None else scores.round().clip(0, levels - 1)
        return cls(labels, scores, np.array([f"k{k}" for k in kind_indices]) if kinds else None)

    def create_game(self, **settings):
        settings.setdefault("direction", "higher")
        return gb.ROCGame.from_predictions(self.labels, self.scores, attack=self.kinds, **settings)

    @property
    def names(self):
        return sorted(set(self.kinds[self.labels == 1]))

    def list_points(self):
        return np.array(list(product(*([*np.unique(c), np.inf] for c in self.scores.T))))

    def compute_rates(self, points, use_rationals=False):
        """Return the FPR, FNR and evasion matrix at `points`, and each attack's intensity."""

        def compute_pass_rates(thresholds, rows):
            counts = (self.scores[rows] < thresholds[:, None]).all(axis=2).sum(axis=1)
            total = int(rows.sum())
            return np.array([F(int(n), total) for n in counts]) if use_rationals else counts / total

        fpr, fnr = (
            1 - compute_pass_rates(points, self.labels == 0),
            compute_pass_rates(points, self.labels == 1),
        )
        if self.kinds is not None:
            rows = ((self.labels == 1) & (self.kinds == name) for name in self.names)
            return (
                fpr,
                fnr,
                np.column_stack([compute_pass_rates(points, kind_rows) for kind_rows in rows]),
                None,
            )
        # The attacker may choose scores just below any point of the full lattice.
        all_points = self.list_points()
        points = np.column_stack(
            [np.unique(c)[np.unique(c).searchsorted(p)] for c, p in zip(all_points.T, points.T)]
        )
        intensity = (
            compute_pass_rates(all_points, self.labels == 0)
            + compute_pass_rates(all_points, self.labels == 1)
        ) / 2
        return fpr, fnr, (points[:, None] >= all_points).all(axis=2).astype(int), intensity

    def compute_payoffs(self, rewards=None, costs=None, penalty=2, ratio=1, max_fpr=1):
        """Return exact matrices. `rewards` and `costs` are per kind, and ignored without kinds."""
        fpr, fnr, evasion, intensity = self.compute_rates(self.list_points(), use_rationals=True)
        if self.kinds is None:
            rewards = costs = 10 * intensity
            background = 15 * fpr + fnr * costs
        else:
            attacks = self.kinds[self.labels == 1]
            shares = np.array([F(int((attacks == n).sum()), len(attacks)) for n in self.names])
            background = 15 * fpr + evasion.dot(shares * costs)
        no_attack = np.full((len(fpr), 1), F(0))
        defender_payoffs = -background[:, None] - np.hstack([evasion * costs * ratio, no_attack])
        attacker_payoffs = np.hstack(
            [evasion * (np.array(rewards) + penalty) - penalty, no_attack]
        ) + F(0)
        return defender_payoffs[fpr <= max_fpr], attacker_payoffs[fpr <= max_fpr]


def create_cost_function(data, actions, rewards=10, costs=10, tries=1):
    """Return a function from parameters to the cost of `actions`, with pessimistic ties."""
    points = np.array([np.atleast_1d(a["threshold"]) for a in actions], dtype=float)
    x = np.array([a.get("probability", 1) for a in actions])
    fpr, fnr, evasion, intensity = data.compute_rates(points)
    attack_evasion = 1 - (1 - (x @ evasion).clip(max=1)) ** tries
    if data.kinds is None:
        point_intensity = 1 - (fpr + 1 - fnr) / 2
    else:
        attacks = data.kinds[data.labels == 1]
        shares = np.array([(attacks == name).mean() for name in data.names])

    def compute_cost(alarm_cost=15, ratio=1, penalty=2, min_miss_cost=0, attack_slice=slice(None)):
        if data.kinds is None:
            gains, damages = 10 * intensity, min_miss_cost + (10 - min_miss_cost) * intensity
            background = x @ (fnr * (min_miss_cost + (10 - min_miss_cost) * point_intensity))
        else:
            gains, damages, background = (
                np.array(rewards),
                np.array(costs),
                x @ evasion @ (shares * costs),
            )
        attacker_payoffs = np.append(
            ((gains + penalty) * attack_evasion - penalty)[attack_slice], 0
        )
        damage = np.append((damages * attack_evasion)[attack_slice], 0)[
            attacker_payoffs >= attacker_payoffs.max() - 1e-10
        ].max()
        return alarm_cost * x @ fpr + background + ratio * damage

    return compute_cost
