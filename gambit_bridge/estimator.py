"""A scikit-learn classifier that draws its decision threshold from a fitted policy."""

# ruff: noqa: E402 - the check for scikit-learn precedes its imports

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from gambit_bridge.core.errors import InputError, format_values, import_optional
from gambit_bridge.core.rational import Array, Indices, Mask, Vector
from gambit_bridge.core.validation import is_sequence
from gambit_bridge.games.roc.curve import build_curve_arguments
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.policy.policy import Policy
from gambit_bridge.readers.predictions import (
    build_events_from_predictions,
    has_default_positive,
    parse_sample_weights,
    resolve_classes,
)
from gambit_bridge.robust.selection import DEFAULT_MARGIN, MAX_THRESHOLDS, fit_policy

import_optional("sklearn", "sklearn")

from sklearn import get_config
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MetaEstimatorMixin,
    clone,
    is_outlier_detector,
)
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedShuffleSplit, check_cv
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.metadata_routing import (
    AutoRequestMixin,
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter

type Params = Mapping[str, Any]


def _available_if_estimator_has(method: str) -> Any:
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), method))


def _fit_and_predict_split(
    estimator: Any, method: str, X: Any, y: Vector, params: Params, train: Indices, test: Indices
) -> Array:
    """Fit `estimator` on the rows `train`, and return the output of its `method` on `test`."""
    if get_tags(estimator).input_tags.pairwise:  # a kernel's columns are samples too
        X = _safe_indexing(X if hasattr(X, "shape") else np.asarray(X), train, axis=1)
    train_params = {
        name: _safe_indexing(value, train) if is_sequence(value) and len(value) == len(y) else value
        for name, value in params.items()
    }
    estimator.fit(_safe_indexing(X, train), y[train], **train_params)
    return np.asarray(getattr(estimator, method)(_safe_indexing(X, test)))


def _build_game(
    is_attack: Mask,
    scores: Vector,
    weights: Vector | None,
    repeats: float,
    direction: str | None,
    hint: str,
    settings: Params,
) -> ROCGame:
    """Return the ROC game of held-out `scores`, which have `repeats` scores per sample.

    `hint` ends the error for an AUC below 0.5, and `settings` are further arguments of `ROCGame`.
    """
    events, _ = build_events_from_predictions(is_attack, scores, None, None, weights)
    curve = build_curve_arguments(replace(events, repeats=repeats), direction, hint)
    return ROCGame(**curve, **settings)


class RandomizedThresholdClassifier(
    AutoRequestMixin,  # type: ignore[misc]
    ClassifierMixin,  # type: ignore[misc]
    MetaEstimatorMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """Wrap a binary classifier, and decide under a threshold drawn at random for each sample.

    The policy is fitted to cross-validated scores, and the estimator is then refitted on all the
    data. A cost or a policy setting that is None takes the ROC game's default.

    Parameters
    ----------
    estimator : classifier or outlier detector
        An outlier detector's outliers are the attacks. A ``FrozenEstimator`` is never refitted.
    cv : int, float, splitter, list of splits or "prefit", optional
        A float is the fraction to hold out once. With ``"prefit"`` the estimator is used as it is,
        and `fit` should get data that it has not seen.
    response_method : {"auto", "predict_proba", "decision_function"}
        ``"auto"`` is the first of those that exists.
    pos_label : label, optional
        The attack class. Strings need it; of two numbers the default is the greater, except that
        an outlier detector with the labels -1 and 1 takes -1.
    direction : {"higher", "lower"}, optional
        A detector that looks worse than chance is refused unless this is set.
    false_positive_cost, alarm_cost, miss_cost : optional
        As in a game file's ``[defender]``.
    reward, penalty : optional
        As in its ``[attacker]``.
    attackers, rational_ratio, max_fpr, prevalence, volume : optional
        As for `ROCGame`.
    baseline, doubt, ranges, budget, tries : optional
        As in a game file's ``[policy]``.
    margin, max_thresholds
        As for `fit_policy`.
    n_jobs : int, optional
        How many splits to fit at once.
    random_state : int or RandomState, optional
        For tests: the same input then gets the same answer. Otherwise draws are unpredictable.

    Attributes
    ----------
    policy_ : Policy
    game_ : ROCGame
        The game that the policy was fitted to.
    estimator_ : classifier or outlier detector
    classes_ : array

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_blobs(200, centers=[[0], [3]], random_state=0)
    >>> model = gb.RandomizedThresholdClassifier(LogisticRegression()).fit(X, y)
    >>> model.predict([[-5], [8]]).tolist()
    [0, 1]
    """

    __module__ = "gambit_bridge"  # a pickle stores this path, so it must be the public one
    __metadata_request__fit: ClassVar[Params] = {"sample_weight": True}  # for the curve

    def __init__(
        self,
        estimator: Any,
        *,
        cv: Any = None,
        response_method: str = "auto",
        pos_label: Any = None,
        direction: str | None = None,
        false_positive_cost: Any = None,
        miss_cost: Any = None,
        reward: Any = None,
        penalty: Any = None,
        attackers: Any = None,
        rational_ratio: Any = 1,
        max_fpr: Any = 1,
        alarm_cost: Any = None,
        prevalence: Any = None,
        volume: Any = None,
        baseline: Any = None,
        doubt: Any = None,
        ranges: Any = None,
        budget: Any = None,
        tries: Any = None,
        margin: float = DEFAULT_MARGIN,
        max_thresholds: int = MAX_THRESHOLDS,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.response_method = response_method
        self.pos_label = pos_label
        self.direction = direction
        self.false_positive_cost = false_positive_cost
        self.miss_cost = miss_cost
        self.reward = reward
        self.penalty = penalty
        self.attackers = attackers
        self.rational_ratio = rational_ratio
        self.max_fpr = max_fpr
        self.alarm_cost = alarm_cost
        self.prevalence = prevalence
        self.volume = volume
        self.baseline = baseline
        self.doubt = doubt
        self.ranges = ranges
        self.budget = budget
        self.tries = tries
        self.margin = margin
        self.max_thresholds = max_thresholds
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the estimator and the policy. `sample_weight` counts in both.

        `groups` go to the splitter. With metadata routing, these and any other parameters go to
        whichever of the two asks for them.
        """
        if y is None:
            raise InputError("this classifier requires y to be passed, but the target y is None")
        if (target_type := type_of_target(y, input_name="y", raise_unknown=True)) != "binary":
            raise InputError(
                f"Only binary classification is supported; the target is {target_type}"
            )
        X, y = indexable(X, column_or_1d(y, warn=True))
        weights = parse_sample_weights(sample_weight, len(y))
        fit_params, split_params = self._route_params(weights, params)
        if self._is_prefit:
            check_is_fitted(self.estimator)
            self.estimator_ = self.estimator
        else:
            self.estimator_ = clone(self.estimator).fit(X, y, **fit_params)
        self.classes_ = self._get_classes(y)
        self._attack_class_index, self._score_method = (
            self._find_attack_class_index(y),
            self._select_response_method(),
        )

        rows: Indices
        if self._is_prefit:
            rows, scores = np.arange(len(y)), self._compute_scores(X)
        else:
            rows, scores = self._compute_held_out_scores(X, y, fit_params, split_params)
        game_inputs = self._collect_game_inputs(y, weights, rows, scores)
        self.game_, self._game_inputs = _build_game(**game_inputs), game_inputs
        self.policy_ = fit_policy(
            self.game_, margin=self.margin, max_thresholds=self.max_thresholds
        )
        self._seed = (
            None
            if self.random_state is None
            else check_random_state(self.random_state).randint(2**31)
        )
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    @property
    def _is_prefit(self) -> bool:
        if self.cv is None:
            return isinstance(self.estimator, FrozenEstimator)
        return isinstance(self.cv, str) and self.cv == "prefit"

    @property
    def _trains_estimator(self) -> bool:
        return not (self._is_prefit or isinstance(self.estimator, FrozenEstimator))

    def _get_classes(self, y: Vector) -> Vector:
        if is_outlier_detector(self.estimator_):
            return np.unique(y)
        if not hasattr(self.estimator_, "classes_"):
            raise InputError(
                "estimator must be a classifier or an outlier detector; got "
                f"{type(self.estimator_).__name__}"
            )
        return self.estimator_.classes_

    def get_metadata_routing(self) -> Any:
        router = MetadataRouter(owner=self).add_self_request(self)
        if self._trains_estimator:
            mapping = MethodMapping().add(caller="fit", callee="fit")
            router.add(estimator=self.estimator, method_mapping=mapping)
        mapping = MethodMapping().add(caller="fit", callee="split")
        return router.add(splitter=None if self._is_prefit else self.cv, method_mapping=mapping)

    def _route_params(self, weights: Vector | None, params: Params) -> tuple[Params, Params]:
        """Return `weights` and `params` as arguments of the estimator and of the splitter."""
        weight_params = {} if weights is None else {"sample_weight": weights}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weight_params, **params)
            return routed.estimator.fit if self._trains_estimator else {}, routed.splitter.split
        enable_routing_call = "sklearn.set_config(enable_metadata_routing=True)"
        if unexpected := params.keys() - {"groups"}:
            raise InputError(
                f"fit takes {format_values(sorted(unexpected))} only after {enable_routing_call}"
            )
        if not self._trains_estimator:
            return {}, params
        if weight_params and not has_fit_parameter(self.estimator, "sample_weight"):
            raise InputError(
                f"{type(self.estimator).__name__}.fit takes no sample_weight. After "
                f"{enable_routing_call}, weights go to the curve and to the steps that accept "
                "them; set_fit_request overrides that for a step"
            )
        return weight_params, params

    def _find_attack_class_index(self, y: Vector) -> int:
        """Return the index of the attack class in `classes_`, and validate the labels `y`."""
        classes = self.classes_.tolist()
        if len(classes) != 2 or not set(y.tolist()) <= set(classes):
            raise InputError(
                f"y must hold the estimator's two classes, not one class or others: {classes}"
            )
        if self.pos_label is not None:
            if self.pos_label not in classes:
                raise InputError(f"pos_label is {self.pos_label!r}, but the classes are {classes}")
            return classes.index(self.pos_label)
        if classes == [-1, 1] and is_outlier_detector(self.estimator_):
            return 0  # scikit-learn labels outliers -1
        if not isinstance(classes[0], str | bytes):
            return 1
        if not has_default_positive(classes):
            raise InputError(f"the classes are {classes}; set pos_label to the attack class")
        return int(resolve_classes(classes, None, None)[0].argmax())

    def _select_response_method(self) -> str:
        methods = ["predict_proba", "decision_function"]
        if is_outlier_detector(self.estimator_):
            methods = ["decision_function"]
        for method in methods:
            if self.response_method in (method, "auto") and hasattr(self.estimator_, method):
                return method
        hint = ". Set novelty=True" if getattr(self.estimator_, "novelty", None) is False else ""
        raise InputError(
            f"response_method is {self.response_method!r}; the estimator needs one of {methods}"
            f"{hint}"
        )

    def _compute_held_out_scores(
        self, X: Any, y: Vector, fit_params: Params, split_params: Params
    ) -> tuple[Indices, Vector]:
        """Return the test rows of all splits, and their scores. A row may repeat or be absent."""
        if isinstance(self.cv, Real) and 0 < float(self.cv) < 1:
            splitter = StratifiedShuffleSplit(1, test_size=self.cv, random_state=self.random_state)
        else:
            splitter = check_cv(self.cv, y, classifier=True)
        row_indices = np.arange(len(y))  # converts masks and lists to indices
        splits = [
            (row_indices[train], row_indices[test])
            for train, test in splitter.split(X, y, **split_params)
        ]
        if not splits:
            raise InputError("cv gives no splits; a generator of them serves only one fit")
        if any(len(np.unique(y[train])) < 2 for train, _ in splits):
            raise InputError("one of cv's training sets has only one class; use larger ones")
        responses = Parallel(n_jobs=self.n_jobs)(
            delayed(_fit_and_predict_split)(
                clone(self.estimator), self._score_method, X, y, fit_params, *split
            )
            for split in splits
        )
        rows = np.concatenate([test for _, test in splits])
        return rows, self._orient_scores(np.concatenate(responses))

    def _collect_game_inputs(
        self, y: Vector, weights: Vector | None, rows: Indices, scores: Vector
    ) -> Params:
        """Return the arguments of `_build_game` for the `scores` of `rows`, as plain data."""
        attack_label = self.classes_.tolist()[self._attack_class_index]
        # Swapping pos_label would negate the scores too, so the hint does not suggest it.
        hint = "check the estimator, and that it was fitted to labels with the same meaning"
        if is_outlier_detector(self.estimator_):  # its scores do not depend on pos_label
            hint = (
                f"check that pos_label={attack_label!r} labels the attacks. If they are too common "
                "to be outliers, fit the detector on benign rows and wrap it in FrozenEstimator"
            )
        settings = {
            "notes": {"positive class": str(attack_label)},
            "rational_ratio": self.rational_ratio,
            "max_fpr": self.max_fpr,
            "defender": self._get_non_null_params("false_positive_cost", "alarm_cost", "miss_cost"),
            "prevalence": self.prevalence,
            "volume": self.volume,
            "policy": self._get_non_null_params("baseline", "doubt", "ranges", "budget", "tries"),
            "attacker": self._get_non_null_params("reward", "penalty"),
            "attackers": self.attackers,
        }
        # The copy keeps `game_` reproducible if the caller later modifies a parameter in place.
        return deepcopy(
            {
                "is_attack": y[rows] == attack_label,
                "scores": scores,
                "weights": None if weights is None else weights[rows],
                "repeats": len(rows) / len(np.unique(rows)),
                "direction": self.direction,
                "hint": hint,
                "settings": settings,
            }
        )

    def _get_non_null_params(self, *names: str) -> Params:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def _orient_scores(self, response: Array) -> Vector:
        """Return the estimator's `response` as scores that are higher for the attack class."""
        if is_outlier_detector(self.estimator_):  # lower is more abnormal, whatever the labels
            return -response
        if response.ndim == 2:
            return response[:, self._attack_class_index]
        return response if self._attack_class_index else -response

    def _compute_scores(self, X: Any) -> Vector:
        return self._orient_scores(np.asarray(getattr(self.estimator_, self._score_method)(X)))

    def score_samples(self, X: Any) -> Vector:
        """Return the scores of `X` that `policy_` thresholds: higher for likelier attacks."""
        check_is_fitted(self, "policy_")
        return self._compute_scores(X)

    def predict(self, X: Any, *, keys: Any = None, secret: str | bytes | None = None) -> Vector:
        """Return a class for each row of `X`. With a `secret`, equal `keys` share a threshold."""
        scores, seed = self.score_samples(X), None
        if self._seed is not None:
            # The seed alone would give every call of one sample the same threshold.
            seed = [self._seed, *hashlib.sha256(scores.tobytes()).digest()[:8]]
        alarms = self.policy_.decide(scores, seed=seed, keys=keys, secret=secret)
        return self.classes_[
            np.where(alarms, self._attack_class_index, 1 - self._attack_class_index)
        ]

    @_available_if_estimator_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self, "policy_")
        return self.estimator_.predict_proba(X)

    @_available_if_estimator_has("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        check_is_fitted(self, "policy_")
        response = self.estimator_.decision_function(X)
        # A classifier's decision function is higher for classes_[1]; a detector's for inliers.
        return (
            -response
            if is_outlier_detector(self.estimator_) and self._attack_class_index
            else response
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.poor_score = True  # it lowers cost against an adversary, not errors
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without internal classes, so that other releases can unpickle it.

        `policy_` is in its stored form, and `game_` is rebuilt from its inputs.
        """
        state = dict(super().__getstate__())
        state.pop("game_", None)
        if "policy_" in state:
            state["policy_"] = self.policy_.to_dict()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if stored := state.get("policy_"):
            self.policy_ = Policy(
                stored["game"], stored["rule"], stored["actions"], stored["fitted"]
            )
            self.game_ = _build_game(**self._game_inputs)


# doctest skips a class whose __module__ is another module, unless it is listed here.
__test__ = {"RandomizedThresholdClassifier": RandomizedThresholdClassifier.__doc__}
