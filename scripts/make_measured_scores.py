"""Write the scores of games/impostors.toml and games/two_detectors.toml.

Both data sets are from the UCI Machine Learning Repository: scikit-learn ships the handwritten
digits, and river the phishing sites. Needs the `examples` extra.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from river.datasets import Phishing
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

GAMES = Path(__file__).parent.parent / "games"
DIGIT_NAMES = np.array(
    ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
)
GENUINE_DIGIT, ENROLLED_COUNT = 9, 30
ADDRESS_FEATURES = ["https", "long_url", "ip_in_url", "age_of_domain", "is_popular"]


def build_impostor_scores():
    """Return each image's distance from the mean of a few enrolled nines."""
    images, digits = load_digits(return_X_y=True)
    enrolled = np.random.default_rng(0).choice(
        np.flatnonzero(digits == GENUINE_DIGIT), ENROLLED_COUNT, False
    )
    table = pd.DataFrame(
        {
            "label": (digits != GENUINE_DIGIT).astype(int),
            "kind": np.where(digits == GENUINE_DIGIT, "", DIGIT_NAMES[digits]),
            "distance": np.linalg.norm(images - images[enrolled].mean(axis=0), axis=1).round(1),
        }
    )
    return table.drop(enrolled)


def build_two_detector_scores():
    """Return the scores of one model on address features, and of another on page features."""
    features, labels = zip(*Phishing())
    sites, table = pd.DataFrame(features), pd.DataFrame({"label": np.array(labels, int)})
    for name, detector_features in {
        "address": sites[ADDRESS_FEATURES],
        "page": sites.drop(columns=ADDRESS_FEATURES),
    }.items():
        probabilities = cross_val_predict(
            LogisticRegression(), detector_features, table.label, method="predict_proba"
        )
        table[name] = probabilities[:, 1].round(2)
    return table


if __name__ == "__main__":
    build_impostor_scores().to_csv(GAMES / "impostors_scores.csv", index=False)
    build_two_detector_scores().to_csv(GAMES / "two_detectors_scores.csv", index=False)
