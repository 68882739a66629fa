"""Build events from arrays of labels and scores, and a measured game from events."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gambit_bridge.core.errors import InputError, format_value, format_values
from gambit_bridge.core.rational import Array, Indices, Mask, Vector, to_floats
from gambit_bridge.core.validation import (
    apply_overrides,
    convert_arrow_table,
    is_sequence,
    validate_sequence,
)
from gambit_bridge.games.roc.events import (
    Events,
    Samples,
    find_invalid_weights,
    validate_detector_names,
)
from gambit_bridge.readers.score_headers import is_benign_class
lazy from gambit_bridge.games.measured.game import PER_KIND_KEYS, MeasuredGame
lazy from gambit_bridge.games.measured.grid_refinement import (
    select_refined_grid,
    select_uniform_grid,
)
lazy from gambit_bridge.games.measured.lattice import Detectors

_BINARY_LABEL_SETS = ({"0", "1"}, {"-1", "1"}, {"false", "true"})
_BOOLEAN_SPELLINGS = {"0": "false", "1": "true", "false": "0", "true": "1"}
_SUM_TEST_ROW_COUNT = 1000  # rows that show whether columns are one classifier's probabilities
_MISSING_TEXTS = {"None", "nan", "<NA>"}  # as NumPy and pandas print a missing value


def normalize_label(label: object) -> str:
    """Return one spelling for `label`, whether it is text, a number or a boolean."""
    text = str(label).strip().casefold()
    try:
        return repr(float(text.replace(",", "."))).removesuffix(".0")
    except ValueError:
        return text


def has_default_positive(labels: Sequence[object]) -> bool:
    """Return whether `labels` are 0/1, -1/1 or false/true, where 1 or true marks attacks."""
    return set(map(normalize_label, labels)) in _BINARY_LABEL_SETS


def resolve_classes(
    labels: Sequence[object], positive: Any, negative: Any, prefix: str = "", column_name: str = ""
) -> tuple[Mask, Mask]:
    """Return which of the distinct `labels` mark attacks, and which mark benign events.

    Parameters
    ----------
    labels : sequence
        The distinct labels in the data.
    positive, negative : label, list of labels or None
        The settings that name the two classes. InputError is raised if one is needed but None.
    prefix : str
        Prefix of the setting names in error messages.
    column_name : str
        Header of the labels. A name such as "is_genuine" disables the default positive class.
    """
    keys = np.array([normalize_label(label) for label in labels])
    key_set, label_list = set(keys.tolist()), format_values(sorted(labels, key=str))
    is_boolean = key_set in ({"0", "1"}, {"false", "true"})

    def match_labels(value: Any, setting: str) -> Mask:
        if not is_sequence(value):
            if is_boolean and normalize_label(value) not in key_set:
                value = _BOOLEAN_SPELLINGS.get(normalize_label(value), value)
            value = [value] if normalize_label(value) in key_set else str(value).split(",")
        for label in value:
            if normalize_label(label) not in key_set:
                raise InputError(
                    f"{prefix}{setting} is {format_value(label)}, but the labels are {label_list}"
                )
        return np.isin(keys, [normalize_label(label) for label in value])

    if len(key_set) < 2:
        raise InputError(
            f"there is only one class ({label_list}); a curve needs attacks and benign events"
        )
    if positive is None and negative is not None and len(key_set) == 2:
        is_benign = match_labels(negative, "negative")
        return ~is_benign, is_benign
    if positive is None and not has_default_positive(labels):
        negative_hint = f", and {prefix}negative to the benign one" if len(key_set) > 2 else ""
        raise InputError(
            f"the labels are {label_list}; set {prefix}positive to the one that marks attacks"
            + negative_hint
        )
    is_true = np.isin(keys, ["1", "true"])
    if positive is None and is_benign_class(column_name):
        raise InputError(
            f"the name {format_value(column_name)} suggests that true or 1 marks benign events; "
            f"if so, set {prefix}positive to {format_value(labels[int(is_true.argmin())])}, the "
            "label that marks attacks"
        )
    is_attack = is_true if positive is None else match_labels(positive, "positive")
    if negative is None and len(set(keys[~is_attack].tolist())) > 1:
        raise InputError(
            f"the labels are {label_list}; set {prefix}negative to the benign ones, and any other "
            "is left out"
        )
    is_benign = ~is_attack if negative is None else match_labels(negative, "negative")
    if (is_attack & is_benign).any() or not is_benign.any():
        raise InputError(f"{prefix}positive and {prefix}negative must be different labels")
    return is_attack, is_benign


def build_direction_hint(default_positive: Sequence[object], prefix: str = "") -> str:
    """Return the settings to check if the AUC is below 0.5.

    `default_positive` holds the attack labels if they were inferred, and is otherwise empty.
    """
    hint = f"if low scores are the suspicious ones, set {prefix}direction to lower"
    if not default_positive:
        return hint
    return (
        f"{hint}; if attacks are not the ones labelled {format_values(default_positive)}, set "
        f"{prefix}positive to their label"
    )


def build_events_from_predictions(
    y_true: Any,
    y_score: Any,
    positive: Any,
    negative: Any,
    sample_weight: Any,
    amount: Any = None,
    attack: Any = None,
) -> tuple[Events, list[object]]:
    """Return the events and the attack labels, given `ROCGame.from_predictions`'s arguments."""
    labels = np.asarray(validate_sequence(y_true, "y_true"))
    if labels.ndim != 1:
        raise InputError("y_true must have one dimension; pick one column")
    scores, detectors = _parse_scores(convert_arrow_table(y_score), len(labels))
    samples = Samples(scores, weights=parse_sample_weights(sample_weight, len(labels)))
    labels = labels.astype(str) if labels.dtype == object else labels
    classes = _find_unique_labels(labels)
    for label in _MISSING_TEXTS.intersection(map(str, classes[-100:])):
        if label not in (positive, negative):
            raise InputError(f"y_true has missing labels ({label}); leave those rows out")
    column_name = str(getattr(y_true, "name", ""))
    class_masks = resolve_classes(classes.tolist(), positive, negative, column_name=column_name)
    is_attack, is_benign = (np.isin(labels, classes[mask], kind="sort") for mask in class_masks)
    attack_labels = classes[class_masks[0]].tolist()
    attacks = replace(samples[is_attack], amounts=_parse_amounts(amount, is_attack))
    if attack is None:
        return Events(attacks, samples[is_benign], detectors=detectors), attack_labels
    codes, kind_names = _parse_attack_kinds(attack, is_attack)
    events = Events(replace(attacks, kinds=codes), samples[is_benign], detectors=detectors)
    return events.with_attack_kinds(kind_names, "attack"), attack_labels


def _find_unique_labels(labels: Array) -> Array:
    if labels.dtype.kind in "biu":  # two consecutive integers need no hashing
        extremes = np.unique([labels.min(), labels.max()])
        if int(extremes[-1]) - int(extremes[0]) <= 1:
            return extremes
    return np.unique(labels)


def _parse_scores(y_score: Any, size: int) -> tuple[Array, tuple[str, ...]]:
    """Return one detector's scores and no names, or a column and a name for each detector."""
    rows = validate_sequence(y_score, "y_score", size, "label")
    if np.ma.is_masked(y_score) or not is_sequence(rows[0]):
        return _parse_finite_vector(y_score, "y_score", size), ()
    names = [str(name) for name in getattr(y_score, "columns", range(len(rows[0])))]
    detectors = validate_detector_names(validate_sequence(names, "a row of y_score"), "y_score")
    if isinstance(rows, list | tuple) and len(set(map(np.size, rows))) > 1:
        raise InputError("every row of y_score needs a score from each detector")
    columns = [
        _parse_finite_vector(column, f"y_score[{name!r}]", size)
        for name, column in zip(names, np.asarray(rows).swapaxes(0, 1))
    ]
    if detectors and np.allclose(sum(c[:_SUM_TEST_ROW_COUNT] for c in columns), 1, atol=1e-5):
        raise InputError(
            "the rows of y_score sum to 1, as one classifier's probabilities do; pick one "
            "column, that of the attacks"
        )
    return np.column_stack(columns) if detectors else columns[0], detectors


def _parse_attack_kinds(attack: Any, is_attack: Mask) -> tuple[Indices, list[str]]:
    """Return each attack's index among the distinct kinds, and their names."""
    values = validate_sequence(attack, "attack", len(is_attack), "label")
    values = values if isinstance(values, np.ndarray) else np.fromiter(values, object)
    if values.ndim != 1:
        raise InputError("attack must have one dimension; pick one column")
    values = values[is_attack].astype(str) if values.dtype == object else values[is_attack]
    kinds, codes = np.unique(values, return_inverse=True)
    names = [str(kind) for kind in kinds.tolist()]
    is_missing = np.array([name in _MISSING_TEXTS or not name.strip() for name in names])
    if is_missing.any():
        index = np.flatnonzero(is_attack)[is_missing[codes].argmax()]
        raise InputError(f"attack[{index}] is missing; every attack needs a kind")
    return codes, [name.removesuffix(".0") for name in names]


def _parse_amounts(amount: Any, is_attack: Mask) -> Vector | None:
    """Return the attacks' amounts. The entries for benign events are ignored."""
    if amount is None:
        return None
    values = np.asarray(validate_sequence(amount, "amount", len(is_attack), "label"))
    if values.ndim == 1:
        values = np.where(is_attack, values, 0)
    return _parse_weights(values, "amount", len(is_attack))[is_attack]


def parse_sample_weights(sample_weight: Any, size: int) -> Vector | None:
    if sample_weight is None:
        return None
    if hasattr(sample_weight, "__array__"):  # such an object need not have a length
        sample_weight = np.asanyarray(sample_weight)
    return _parse_weights(sample_weight, "sample_weight", size)


def _parse_weights(values: Any, field: str, size: int) -> Vector:
    weights = _parse_finite_vector(values, field, size)
    if (is_invalid := find_invalid_weights(weights)).any():
        index = is_invalid.argmax()
        raise InputError(f"{field}[{index}] must be from 0 to 1e100, not {weights[index]:g}")
    return weights


def _parse_finite_vector(values: Any, field: str, size: int) -> Vector:
    """Return `values` as `size` finite floats. `field` names the argument in error messages."""
    if np.ma.is_masked(values):
        raise InputError(f"{field} has masked values; leave those rows out")
    values = validate_sequence(values, field, size, "label")
    try:
        vector = to_floats(values)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{field} must be numbers: {error}") from None
    if vector.ndim != 1:
        raise InputError(f"{field} must have one dimension; pick one column")
    if not (is_finite := np.isfinite(vector)).all():
        index = is_finite.argmin()
        raise InputError(f"{field}[{index}] must be a finite number, not {vector[index]}")
    return vector


def build_measured_game(
    events: Events,
    direction: Any,
    hint: str,
    settings: dict[str, Any],
    prefix: str = "",
    *,
    refine_grid: bool = True,
) -> MeasuredGame:
    """Return the game on `events`, with `settings` as its other arguments.

    Each attack kind's mean amount is its miss cost, and its default reward. `hint` ends the error
    message for an AUC below 0.5, and `prefix` starts the setting names in error messages.
    `refine_grid` takes seconds if the game needs a grid, and evaluating a policy does not use it.
    """
    attacks = events.attacks
    if attacks.amounts is not None:
        if attacks.kinds is None:
            raise InputError(f"with several detectors, {prefix}amount needs {prefix}attack")
        weights = 1 if attacks.total_weights is None else attacks.total_weights
        sums = np.bincount(attacks.kinds, attacks.amounts * weights)
        means = dict(zip(events.kinds, sums / np.bincount(attacks.kinds, attacks.total_weights)))
        unset_keys = [key for key in PER_KIND_KEYS if not _has_setting(settings, key)]
        if "defender.miss_cost" not in unset_keys:
            raise InputError("the amounts are what a miss costs; give them or defender.miss_cost")
        settings = apply_overrides(settings, dict.fromkeys(unset_keys, means))
    detectors = Detectors.from_events(events, direction, hint, prefix)
    select_grid = select_refined_grid if refine_grid else select_uniform_grid
    return MeasuredGame(detectors, select_grid, **settings)


def _has_setting(settings: Mapping[str, Any], dotted_key: str) -> bool:
    section, name = dotted_key.split(".")
    return isinstance(settings.get(section), Mapping) and name in settings[section]
