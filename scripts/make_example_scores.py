"""Train the example detector and write its scores to games/.

The data are the Website Phishing data set of the UCI Machine Learning Repository, which the river
package ships. Needs the `examples` extra.
"""

from pathlib import Path

import pandas as pd
from river.datasets import Phishing
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, train_test_split

GAMES = Path(__file__).parent.parent / "games"


def save_scores(name, labels, probabilities):
    table = pd.DataFrame({"label": labels.astype(int), "score": probabilities[:, 1]})
    table.to_csv(GAMES / name, index=False, float_format="%.6f")


if __name__ == "__main__":
    features, labels = zip(*Phishing())
    X, y = pd.DataFrame(features), pd.Series(labels)
    X_fit, X_held_out, y_fit, y_held_out = train_test_split(
        X, y, test_size=0.4, stratify=y, random_state=0
    )
    model = LogisticRegression()
    save_scores(
        "phishing_scores.csv", y_fit, cross_val_predict(model, X_fit, y_fit, method="predict_proba")
    )
    save_scores(
        "phishing_holdout.csv", y_held_out, model.fit(X_fit, y_fit).predict_proba(X_held_out)
    )
