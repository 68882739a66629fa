"""Read a column of scores, converting verdicts and class confidences.

Verdicts become a two-point detector: score 1 for an alarm, and 0 otherwise. PyCaret, Weka and
Hugging Face save the confidence in the predicted class, which is high for both classes and must be
converted to the probability of an attack.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from gambit_bridge.core.errors import InputError, format_values
from gambit_bridge.core.rational import Vector
from gambit_bridge.core.validation import is_sequence, validate_sequence
from gambit_bridge.readers.score_columns import (
    PREDICTION_ROLE,
    SCORE_ROLE,
    find_unused_columns,
    get_class_texts,
    is_missing_label,
    is_separable,
)
from gambit_bridge.readers.score_headers import is_prediction_name, is_standard_label
from gambit_bridge.tables.column_roles import DataSettings
from gambit_bridge.tables.row_filter import normalize_cell
from gambit_bridge.tables.table import Table, tokenize_name

VERDICT_DIRECTION_HINT = (
    "check that data.alarm is the verdict that raises an alarm, and data.positive the attacks' "
    "label; data.direction = higher accepts the detector as it is"
)
_MAX_VERDICT_COUNT = 10  # a column with more distinct values is assumed to hold scores
_CONFIDENCE_WORDS = {"confidence", "conf", "certainty"}
_PROBABILITY_TOLERANCE = 1e-6  # rounding error of float32
_COMPLEMENT_DECIMALS = 15  # so that 1 - 0.9 is 0.1


def parse_score_column(
    table: Table,
    data: DataSettings,
    score_column: int,
    label_column: int | None,
    attack_labels: Collection[object],
) -> Vector:
    """Return the scores in `score_column`, converted by ``data.alarm`` or ``data.prediction``.

    Missing scores are NaN. `attack_labels` is empty if the labels that mark attacks are unknown.
    """
    if (verdicts := _parse_verdicts(table, data, score_column)) is not None:
        return verdicts
    scores = table.parse_floats(score_column)
    if data["prediction"] is None:
        _validate_not_confidence(table, data, score_column, scores, label_column)
    if not (prediction_columns := get_prediction_columns(table, data)):
        return scores
    if prediction_columns[0] in (label_column, score_column):
        raise InputError("data.prediction must be neither the label nor the score")
    if len(SCORE_ROLE.get_explicit_columns(table, data)) > 1:
        raise InputError(
            "data.prediction is for one detector; save each detector's probability of an attack"
        )
    scale = _detect_probability_scale(scores)
    is_too_low = scores < scale / 2 - _PROBABILITY_TOLERANCE
    if (is_invalid := is_too_low | (scores > scale + _PROBABILITY_TOLERANCE)).any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{table.format_cell_location(row, score_column)}: {scores[row]:g} is not the "
            "probability of the likelier of two classes, so data.prediction cannot convert it; "
            "save the probability of an attack"
        )
    predicted = _parse_predictions(table, data, prediction_columns[0], label_column, attack_labels)
    complements = (scale - scores).round(_COMPLEMENT_DECIMALS)
    return np.select([predicted == 1, predicted == 0], [scores, complements], np.nan)


def get_prediction_columns(table: Table, data: DataSettings) -> list[int]:
    """Return the column that ``data.prediction`` names, or an empty list."""
    try:
        return PREDICTION_ROLE.resolve_columns(table, data)
    except InputError as error:  # the setting may be inherited from a policy
        raise InputError(
            f"{error}. If this file already holds the probability of an attack, use "
            "data.prediction = false"
        ) from None


def _detect_probability_scale(scores: Vector) -> int:
    """Return 100 if `scores` are percentages, and otherwise 1."""
    return 100 if np.fmin.reduce(scores) > 1 + _PROBABILITY_TOLERANCE else 1


def _normalize_class(text: object) -> object:
    # Hugging Face calls unnamed classes LABEL_0 and LABEL_1.
    return normalize_cell(str(text).casefold().removeprefix("label_"))


def _get_classes(table: Table, column: int) -> set[object]:
    return {_normalize_class(t) for t in get_class_texts(table, column) if not is_missing_label(t)}


def _parse_predictions(
    table: Table,
    data: DataSettings,
    column: int,
    label_column: int | None,
    attack_labels: Collection[object],
) -> Vector:
    """Return 1 for each row where `column` predicts an attack, NaN if it is missing, or else 0."""
    codes, texts = table.factorize_column(column)
    classes, positive = (
        _get_classes(table, column),
        set(map(_normalize_class, attack_labels or [1])),
    )
    if label_column is not None:
        true_classes = _get_classes(table, label_column)
    else:
        is_consistent = attack_labels and (classes & positive or len(classes) == 1)
        true_classes = classes if is_consistent else {0, 1}
    if len(true_classes) > 2 or not classes <= true_classes:
        is_unlabelled = label_column is None
        hint = "set data.positive to the attacks' one" if is_unlabelled else "spell them alike"
        raise InputError(
            "data.prediction needs the same two classes as the labels, but "
            f"{table.format_column_names([column])} has {format_values(texts)}; {hint}, or save "
            "the probability of an attack"
        )
    values = [np.nan if is_missing_label(t) else _normalize_class(t) in positive for t in texts]
    predicted = np.array(values)[codes]
    if data["missing"] is None and (is_missing := np.isnan(predicted)).any():
        raise InputError(
            f"{table.format_cell_location(int(is_missing.argmax()), column)}: the prediction is "
            "missing; set data.missing to drop to leave such rows out"
        )
    return predicted


def _validate_not_confidence(
    table: Table, data: DataSettings, score_column: int, scores: Vector, label_column: int | None
) -> None:
    """Raise InputError if `scores` appear to be the confidence in another column's predictions."""
    columns = [k for k in find_unused_columns(table, [score_column]) if k != label_column]
    if not columns or np.fmin.reduce(scores) < 0:
        return
    columns = [
        k for k in columns if _is_confidence_in(table, k, score_column, scores, label_column)
    ]
    if not columns:
        return
    named_columns = [k for k in columns if is_prediction_name(table.names[k])]
    if named_columns or data["label"] is not None or label_column is None:
        hint = f"set data.prediction to {table.format_column_names(named_columns or columns)}"
    else:  # the column called "label" may itself be the prediction
        hint = (
            "name the predicted classes in data.prediction and the true ones in data.label, out "
            f"of {table.format_column_names([label_column, *columns])}"
        )
    raise InputError(
        f"{table.source}: {table.format_column_names([score_column])} looks like the confidence in "
        "the predicted class, which is also high for clearly benign events. To convert it to the "
        f"probability of an attack, {hint}. If it already measures suspicion, "
        "data.prediction = false keeps it"
    )


def _is_confidence_in(
    table: Table, column: int, score_column: int, scores: Vector, label_column: int | None
) -> bool:
    """Return whether `column` holds predicted classes that no threshold on `scores` reproduces."""
    name = table.names[column]
    has_class_header = is_prediction_name(name) or is_standard_label(name)
    true_classes = set() if label_column is None else _get_classes(table, label_column)
    class_count, scale = max(len(true_classes), 2), _detect_probability_scale(scores)
    # The most probable of n classes has a probability of at least 1/n.
    is_top_probability = (
        np.fmin.reduce(scores) / scale >= 1 / class_count - _PROBABILITY_TOLERANCE
        and np.fmax.reduce(scores) / scale <= 1 + _PROBABILITY_TOLERANCE
    )
    has_confidence_header = tokenize_name(table.names[score_column]) & _CONFIDENCE_WORDS
    if not (is_top_probability or (has_class_header and has_confidence_header)):
        return False
    classes = _get_classes(table, column)
    if len(classes) == 1:  # a detector of rare attacks may never predict one
        is_known_class = classes <= true_classes or classes == {0}
        return bool(has_class_header and is_top_probability and is_known_class)
    has_classes = 2 <= len(classes) <= class_count and (has_class_header or classes == true_classes)
    return has_classes and not is_separable(table, column, scores, allow_ties=True)


def validate_alarm_setting(data: DataSettings) -> None:
    if data["alarm"] is None:
        return
    if data["score"] is None:
        raise InputError("data.alarm requires data.score, the column of verdicts")
    if data["prediction"]:
        raise InputError("set data.alarm or data.prediction, not both")
    if str(data["direction"]).strip().lower() == "lower":
        raise InputError("data.direction cannot be lower with data.alarm, whose verdicts score 1")


def _parse_verdicts(table: Table, data: DataSettings, column: int) -> Vector | None:
    """Return the verdicts as 1, 0 or NaN, or None if `column` holds numeric scores."""
    alarm, detector_count = data["alarm"], len(SCORE_ROLE.get_explicit_columns(table, data))
    if (alarm is None or detector_count > 1) and not table.is_text(column):
        return None
    codes, texts = table.factorize_column(column)
    verdicts = [text for text in texts if not is_missing_label(text)]
    values, name = set(map(normalize_cell, verdicts)), table.format_column_names([column])
    if len(values) > _MAX_VERDICT_COUNT and not table.is_text(column):
        raise InputError(
            f"data.alarm is for verdicts, but column {name} of {table.source} holds numeric "
            "scores; remove data.alarm. The baseline threshold is policy.baseline"
        )
    if alarm is not None:
        alarm_values: set[Any] = set(map(normalize_cell, _list_alarms(alarm, values)))
        # Another detector may have the other values, and a constant detector may never alarm.
        is_matched = alarm_values & values if detector_count > 1 else alarm_values <= values
        if not is_matched and len(values) > 1:
            raise InputError(
                f"data.alarm is {format_alarms(alarm)}, but column {name} of {table.source} has "
                + format_values(verdicts)
            )
    elif values <= {0, 1}:
        alarm_values = {1}
    elif len(values) > _MAX_VERDICT_COUNT:
        return None
    else:
        raise InputError(
            f"{table.source}: column {name} holds verdicts, not scores; set data.alarm to the one "
            f"that raises an alarm, or a list: {format_values(verdicts)}"
        )
    if len(verdicts) < len(texts) and len(values) == 1:
        # data.missing = "drop" would discard every event with the other verdict.
        raise InputError(
            f"{table.source}: column {name} has only {format_values(verdicts)} and missing cells; "
            "write a verdict in every row"
        )
    scores = [np.nan if is_missing_label(t) else normalize_cell(t) in alarm_values for t in texts]
    return np.array(scores, dtype=float)[codes]


def _list_alarms(alarm: Any, values: set[Any]) -> list[object]:
    if is_sequence(alarm):
        return list(validate_sequence(alarm, "data.alarm"))
    return [alarm] if normalize_cell(alarm) in values else list(str(alarm).split(","))


def format_alarms(alarm: Any) -> str:
    return format_values(alarm if is_sequence(alarm) else [alarm])
