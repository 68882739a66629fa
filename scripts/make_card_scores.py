"""Write games/cards_*.csv: a simulated card-fraud detector, with 114 benign payments per fraud.

They hold no real payment. Larger frauds get higher scores, so evasion lowers the reward.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

FRAUD_COUNT, BENIGN_PER_FRAUD = 600, 114


def simulate_month(rng):
    intensity = rng.normal(size=FRAUD_COUNT)
    frauds = pd.DataFrame(
        {
            "label": 1,
            "score": expit(0.5 + 1.6 * intensity).round(3),
            "amount": np.exp(4.6 + 0.9 * intensity + rng.normal(0, 0.4, FRAUD_COUNT)).round(),
            "count": 1,
        }
    )
    scores = expit(rng.normal(-4.2, 1.4, FRAUD_COUNT * BENIGN_PER_FRAUD)).round(3)
    benign = pd.Series(scores, name="score").value_counts().reset_index().assign(label=0)
    return pd.concat([frauds, benign]).sort_values(["label", "score"])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name in ("scores", "holdout"):
        path = Path(__file__).parents[1] / "games" / f"cards_{name}.csv"
        simulate_month(rng).to_csv(path, index=False, float_format="%g")
