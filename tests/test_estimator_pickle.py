"""A pickled estimator refers to no internal module, so it survives changes to the layout."""

import io
import pickle

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

import gambit_bridge as gb

X, Y = make_classification(300, random_state=0)


class RecordingUnpickler(pickle.Unpickler):
    """Records the classes and functions that a pickle refers to."""

    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.references = set()

    def find_class(self, module, name):
        self.references.add(f"{module}.{name}")
        return super().find_class(module, name)


def create_classifier(**parameters):
    return gb.RandomizedThresholdClassifier(LogisticRegression(), random_state=0, **parameters)


@pytest.mark.parametrize(
    ("parameters", "sample_weight"),
    [
        ({}, None),
        ({"cv": 0.5, "false_positive_cost": 30, "baseline": 0.5}, np.linspace(0.5, 2, len(Y))),
        ({"attackers": [{"share": 0.5, "penalty": 0.5}, {"share": 0.5, "penalty": 5}]}, None),
    ],
)
def test_pickle_has_only_public_names_and_restores_fitted_state(parameters, sample_weight):
    original = create_classifier(**parameters).fit(X, Y, sample_weight=sample_weight)
    data = pickle.dumps(original)
    unpickler = RecordingUnpickler(data)
    restored = unpickler.load()

    assert b"gambit_bridge." not in data
    assert {name for name in unpickler.references if not name.startswith(("numpy", "sklearn"))} == {
        "gambit_bridge.RandomizedThresholdClassifier"
    }
    assert restored.policy_.to_json() == original.policy_.to_json()
    assert restored.game_.compute_fingerprint() == original.game_.compute_fingerprint()
    np.testing.assert_array_equal(restored.predict(X), original.predict(X))


def test_restored_game_ignores_parameter_changes_after_fit():
    reward = {"low": 1, "high": 2}
    original = create_classifier(reward=reward, penalty=3).fit(X, Y)
    reward["high"] = 9
    restored = pickle.loads(pickle.dumps(original.set_params(penalty=7)))
    assert restored.game_.parameters() == original.game_.parameters()


def test_unfitted_classifier_stays_unfitted():
    restored = pickle.loads(pickle.dumps(create_classifier(penalty=3)))
    assert restored.penalty == 3
    assert not hasattr(restored, "policy_")
    assert not hasattr(restored, "game_")
