import pickle

import numpy as np
import pytest
from oracles import draw_scores
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import IsolationForest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    StratifiedKFold,
    StratifiedShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC, OneClassSVM
from sklearn.utils.estimator_checks import parametrize_with_checks

import gambit_bridge as gb

X, Y = make_classification(200, random_state=0)
WEIGHTS, GROUPS = np.random.default_rng(0).uniform(0.1, 5, 200), np.arange(200) % 7

EXPECTED_FAILURES = dict.fromkeys(
    [
        "check_classifiers_classes",
        "check_classifiers_train",
        "check_methods_subset_invariance",
        "check_methods_sample_order_invariance",
    ],
    "a prediction depends on a drawn threshold",
)


@parametrize_with_checks(
    [
        gb.RandomizedThresholdClassifier(
            LogisticRegression(), cv=2, direction="higher", random_state=0
        )
    ],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()])
@pytest.mark.parametrize("attack", ["fraud", "ok"])
def test_pipeline_alarm_rates_match_the_fitted_metrics(estimator, attack):
    X, y = make_classification(600, random_state=0, class_sep=1.5)
    y = np.array(["fraud", "ok"])[y]
    wrapper = gb.RandomizedThresholdClassifier(
        estimator, pos_label=attack, false_positive_cost=30, random_state=0
    )
    model = pickle.loads(pickle.dumps(clone(make_pipeline(StandardScaler(), wrapper)).fit(X, y)))
    alarms, expected = model.predict(X) == attack, model[-1].policy_.fitted["metrics"]
    assert alarms[y != attack].mean() == pytest.approx(expected["false_positive_rate"], abs=0.05)
    assert alarms[y == attack].mean() == pytest.approx(expected["true_positive_rate"], abs=0.07)


def test_prefit_classifier_is_not_refitted_and_seeded_draws_vary():
    labels, values = draw_scores(800)
    estimator = LogisticRegression().fit(values[:400, None], labels[:400])
    model = gb.RandomizedThresholdClassifier(
        estimator, cv="prefit", response_method="decision_function", random_state=0
    ).fit(values[400:, None], labels[400:])
    assert model.estimator_ is estimator
    borderline = (model.policy_.choices[-2:].mean() - estimator.intercept_[0]) / estimator.coef_[
        0, 0
    ]
    assert {model.predict([[borderline + k * 1e-9]])[0] for k in range(60)} == {0, 1}


def assert_curve_matches(model, splits, fit_weights=None, curve_weights=None):
    """Assert that the curve of `model` is scikit-learn's for the test scores of `splits`."""
    rows, values = [], []
    for train, test in splits:
        train_weights = None if fit_weights is None else fit_weights[train]
        fold = LogisticRegression().fit(X[train], Y[train], sample_weight=train_weights)
        rows += list(test)
        values += list(fold.predict_proba(X[test])[:, 1])
    weights = None if curve_weights is None else curve_weights[rows]
    expected = roc_curve(Y[rows], values, sample_weight=weights, drop_intermediate=False)
    actual = np.array([model.game_.fpr, model.game_.tpr, model.game_.thresholds], float)
    assert actual[:, ::-1] == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    ("cv", "splitter"),
    [
        (None, StratifiedKFold(5)),
        (0.3, StratifiedShuffleSplit(1, test_size=0.3, random_state=0)),
        (TimeSeriesSplit(3),) * 2,
        (RepeatedStratifiedKFold(n_splits=2, n_repeats=3, random_state=0),) * 2,
        (ShuffleSplit(3, random_state=0),) * 2,
        (list(TimeSeriesSplit(2).split(X)), TimeSeriesSplit(2)),
    ],
)
def test_every_cv_type_supports_weights(cv, splitter):
    model = gb.RandomizedThresholdClassifier(LogisticRegression(), cv=cv, random_state=0)
    model.fit(X, Y, sample_weight=WEIGHTS)
    assert_curve_matches(model, splitter.split(X, Y), WEIGHTS, WEIGHTS)
    full_fit = LogisticRegression().fit(X, Y, sample_weight=WEIGHTS)
    assert model.estimator_.coef_ == pytest.approx(full_fit.coef_)


def test_repeated_folds_add_no_samples():
    cv = RepeatedStratifiedKFold(n_splits=2, n_repeats=3, random_state=0)
    model = gb.RandomizedThresholdClassifier(LogisticRegression(), cv=cv).fit(X, Y)
    assert model.game_.sizes.attacks.effective == Y.sum()


@pytest.mark.parametrize("is_requested", [True, False])
def test_metadata_are_routed_through_a_pipeline(is_requested):
    with config_context(enable_metadata_routing=True):
        estimator = make_pipeline(LogisticRegression().set_fit_request(sample_weight=is_requested))
        model = make_pipeline(gb.RandomizedThresholdClassifier(estimator, cv=GroupKFold(3)))
        model.fit(X, Y, sample_weight=WEIGHTS, groups=GROUPS)
    splits = GroupKFold(3).split(X, Y, GROUPS)
    assert_curve_matches(model[-1], splits, WEIGHTS if is_requested else None, WEIGHTS)


@pytest.mark.parametrize("routing", [True, False])
def test_weights_are_never_silently_dropped(routing):
    with config_context(enable_metadata_routing=routing, enable_metadata_auto_requests=False):
        model = gb.RandomizedThresholdClassifier(make_pipeline(LogisticRegression()))
        with pytest.raises(ValueError, match="set_fit_request"):
            model.fit(X, Y, sample_weight=WEIGHTS)
        with pytest.raises((TypeError, ValueError), match="logisticregression__sample_weight"):
            model.fit(X, Y, logisticregression__sample_weight=WEIGHTS)
        model.set_params(estimator=LogisticRegression().fit(X, Y), cv="prefit")
        assert_curve_matches(
            model.fit(X, Y, sample_weight=WEIGHTS), [(range(200),) * 2], None, WEIGHTS
        )


def test_groups_and_kernels_are_split_without_routing():
    models = [
        gb.RandomizedThresholdClassifier(SVC(kernel=kernel), cv=GroupKFold(3)).fit(
            x, Y, groups=GROUPS
        )
        for kernel, x in [("linear", X), ("precomputed", X @ X.T)]
    ]
    assert models[0].game_.thresholds == pytest.approx(models[1].game_.thresholds, abs=0.01)


def test_detector_below_chance_is_rejected():
    model = gb.RandomizedThresholdClassifier(LogisticRegression().fit(X, 1 - Y), cv="prefit")
    with pytest.raises(gb.InputError, match="worse than chance"):
        model.fit(X, Y)
    assert (model.set_params(direction="lower").fit(X, Y).predict(X) == Y).mean() > 0.6


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()])
def test_string_labels_require_pos_label_and_score_samples_matches_predict(estimator):
    y = np.array(["benign", "attack"])[Y]
    model = gb.RandomizedThresholdClassifier(estimator)
    with pytest.raises(gb.InputError, match="pos_label"):
        model.fit(X, y)
    values = model.set_params(pos_label="attack").fit(X, y).score_samples(X)
    assert values[Y == 1].mean() > values[Y == 0].mean()
    key_options = {"keys": list(range(200)), "secret": "a secret of some length"}
    assert (
        (model.predict(X, **key_options) == "attack") == model.policy_.decide(values, **key_options)
    ).all()
    boolean_model = model.set_params(pos_label=None).fit(X, np.array(["false", "TRUE"])[Y])
    assert boolean_model.score_samples(X) == pytest.approx(values, abs=1e-3)


def test_weights_are_routed_automatically_in_a_search():
    with config_context(enable_metadata_routing=True):
        model = gb.RandomizedThresholdClassifier(make_pipeline(LogisticRegression()))
        search = GridSearchCV(model, {"doubt": [1]}, cv=2, error_score="raise")
        search.fit(X, Y, sample_weight=WEIGHTS)
    assert_curve_matches(search.best_estimator_, StratifiedKFold(5).split(X, Y), WEIGHTS, WEIGHTS)


@pytest.mark.parametrize("routing", [True, False])
@pytest.mark.parametrize("cv", [None, 3, "prefit"])
@pytest.mark.parametrize("weights", [WEIGHTS, None])
def test_frozen_estimator_is_not_refitted_and_weights_reach_the_curve(routing, cv, weights):
    frozen = FrozenEstimator(make_pipeline(LogisticRegression()).fit(X, Y))
    with config_context(enable_metadata_routing=routing):
        model = clone(gb.RandomizedThresholdClassifier(frozen, cv=cv))
        model.fit(X, Y, sample_weight=weights)
    assert_curve_matches(model, [(range(200),) * 2], None, weights)


IS_OUTLIER = np.arange(300) % 10 == 0
OUTLIER_X = np.random.default_rng(0).normal(size=(300, 4)) * np.where(IS_OUTLIER, 8, 1)[:, None]


@pytest.mark.parametrize(
    "detector",
    [
        IsolationForest(n_estimators=20, random_state=0),
        make_pipeline(StandardScaler(), LocalOutlierFactor(novelty=True)),
        FrozenEstimator(OneClassSVM(gamma=0.05).fit(OUTLIER_X[~IS_OUTLIER])),
    ],
)
@pytest.mark.parametrize(
    ("benign", "attack", "pos_label"),
    [(0, 1, None), (1, -1, None), (1, 0, 0), (-1, 1, 1), ("ok", "fraud", "fraud")],
)
def test_outliers_of_a_detector_are_the_attacks(detector, benign, attack, pos_label):
    y = np.where(IS_OUTLIER, attack, benign)
    model = gb.RandomizedThresholdClassifier(detector, cv=2, pos_label=pos_label, random_state=0)
    alarms = model.fit(OUTLIER_X, y).predict(OUTLIER_X) == attack
    assert alarms[IS_OUTLIER].mean() > 0.9 > 0.3 > alarms[~IS_OUTLIER].mean()
    expected = -model.estimator_.decision_function(OUTLIER_X)
    assert model.score_samples(OUTLIER_X) == pytest.approx(expected)
    assert roc_auc_score(y, model.decision_function(OUTLIER_X)) > 0.95


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (IsolationForest(n_estimators=20, random_state=0), "pos_label=True"),
        (LocalOutlierFactor(), "novelty=True"),
        (LinearRegression(), "a classifier or an outlier detector"),
    ],
)
def test_unsupported_estimator_is_rejected_with_the_cause(estimator, message):
    with pytest.raises(gb.InputError, match=message):
        gb.RandomizedThresholdClassifier(estimator).fit(OUTLIER_X, ~IS_OUTLIER)
