"""The column roles in a table of scores, and the evidence for each."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.rational import Mask, Vector
from gambit_bridge.core.validation import is_name, is_sequence
from gambit_bridge.games.roc.events import MAX_ATTACK_KINDS
from gambit_bridge.readers.grouping import get_distinct_texts
from gambit_bridge.readers.predictions import has_default_positive, normalize_label
from gambit_bridge.readers.score_headers import (
    STANDARD_LABEL_NAMES,
    STANDARD_SCORE_NAMES,
    TRUTH_WORDS,
    is_ambiguous_score,
    is_detection_metric,
    is_other_quantity,
    is_possible_label,
    is_prediction_name,
    is_score_name,
    is_standard_label,
    is_true_class,
    is_verdict_name,
)
from gambit_bridge.tables.column_roles import ColumnRole, DataSettings
from gambit_bridge.tables.table import MISSING_VALUES, Table, normalize_name, tokenize_name

_COUNT_NAMES = {"count", "counts", "n", "freq", "frequency"}
_WEIGHT_NAMES = {"weight", "weights", "sampleweight", "sampleweights", "instanceweight"}
_WEIGHT_NAMES |= {"wt", "wgt"}
_METADATA_NAMES = {
    *("", "id", "index", "idx", "row", "no", "fold", "split", "seed", "run", "epoch", "timestamp"),
    *("inst", "instance", "rownumber", "rownum", "unnamed0", *_COUNT_NAMES, *_WEIGHT_NAMES),
}
_ATTACK_KIND_HEADER = re.compile(
    "(attack|spoof|fraud|threat|malware)(kind|type|name|cat|category|family|method)?|kind"
)
_SAMPLE_ROW_COUNT = 2000  # rows that are inspected to classify a column
_MAX_CLASS_COUNT = 100  # a column with this many distinct values holds no classes
_LABEL_FILE_HINT = "if the labels are in another table, use data.label_file and data.join"
_CLASS_FILE_HINT = (
    "for one file per class, set data.negative_file to the benign scores if this file holds the "
    "attacks, or else data.positive_file to the attacks' scores"
)


def find_unused_columns(table: Table, excluded: Collection[int]) -> list[int]:
    """Return the columns that are not in `excluded` and hold no metadata, such as ids."""
    return [
        k
        for k, name in enumerate(table.names)
        if k not in excluded
        and normalize_name(name) not in _METADATA_NAMES
        and not ("id" in tokenize_name(name) and normalize_name(name).endswith("id"))
    ]


def get_class_texts(table: Table, column: int) -> list[str]:
    """Return the distinct texts in `column`, or enough to show that it holds no classes."""
    return get_distinct_texts(table, column)[:_MAX_CLASS_COUNT]


def _get_class_keys(table: Table, column: int) -> set[str]:
    return set(map(normalize_label, get_class_texts(table, column)))


def is_missing_label(label: str) -> bool:
    return label.casefold() in MISSING_VALUES - {"none", "-"}  # those two may name a class


def is_separable(table: Table, column: int, scores: Vector, allow_ties: bool = False) -> bool:
    """Return whether a threshold on `scores` separates the first class in `column` from the rest.

    With `allow_ties`, the classes may share the boundary score, as they do after rounding.
    """
    codes, texts = table.factorize_column(column)
    keys = np.array([normalize_label(text) for text in texts])
    is_present = np.array([not is_missing_label(text) for text in texts])
    is_first_key = keys == keys[is_present.argmax()]
    is_valid, is_first_class = ~np.isnan(scores) & is_present[codes], is_first_key[codes]
    first, rest = scores[is_valid & is_first_class], scores[is_valid & ~is_first_class]
    if not (len(first) and len(rest)):
        return False
    gap = max(rest.min() - first.max(), first.min() - rest.max())
    return bool(gap >= 0 if allow_ties else gap > 0)


def _has_column_names(table: Table) -> bool:
    """Return whether `table` has a header, other than a DataFrame's column numbers."""
    return table.has_header and not all(name.isdigit() or not name for name in table.names)


def _is_multivalued(table: Table, column: int) -> bool:
    """Return whether `column` has more than two values. The first rows usually decide it."""
    texts = table.get_texts(column, _SAMPLE_ROW_COUNT)
    if len({normalize_label(text) for text in texts if not is_missing_label(text)}) > 2:
        return True
    return sum(not is_missing_label(key) for key in _get_class_keys(table, column)) > 2


def _is_row_number(table: Table, column: int) -> bool:
    cells = table.get_texts(column, _SAMPLE_ROW_COUNT)
    return any(cells == [str(start + k) for k in range(len(cells))] for start in (0, 1))


def _find_numeric_columns(table: Table, excluded: Collection[int]) -> list[int]:
    return [k for k in find_unused_columns(table, excluded) if table.is_numeric(k)]


def _format_decimal_hint(table: Table) -> str:
    if table.separator == "," and not table.has_header:
        return ". If its commas are decimal, set data.decimal to ',' instead"
    return ""


def _find_scores_by_header(table: Table, excluded: Collection[int]) -> list[int]:
    """Return the columns with a standard score name, or else those named like a score."""
    standard = [k for k in table.find_columns(STANDARD_SCORE_NAMES) if k not in excluded]
    return standard or [
        k
        for k in find_unused_columns(table, excluded)
        if is_score_name(table.names[k]) and table.is_numeric(k) and _is_multivalued(table, k)
    ]


def _filter_possible_scores(table: Table, numeric_columns: list[int]) -> list[int]:
    return [
        k
        for k in numeric_columns
        if is_detection_metric(table.names[k]) or not is_other_quantity(table.names[k])
        if not _is_row_number(table, k) and _is_multivalued(table, k)
    ]


def _find_verdicts(table: Table, excluded: Collection[int]) -> list[int]:
    """Return the columns that could hold verdicts, except those that threshold a possible score."""
    score_columns = _filter_possible_scores(table, _find_numeric_columns(table, excluded))
    return [
        k
        for k in find_unused_columns(table, excluded)
        if (is_verdict_name(table.names[k]) and table.is_text(k))
        or len(_get_class_keys(table, k)) == 2
        if not is_other_quantity(table.names[k])
        if not any(is_separable(table, k, table.parse_floats(j)) for j in score_columns)
    ]


def _find_verdicts_by_header(table: Table, excluded: Collection[int]) -> list[int]:
    return [k for k in _find_verdicts(table, excluded) if is_verdict_name(table.names[k])]


def _infer_score(table: Table, _data: DataSettings, excluded: Collection[int]) -> list[int]:
    """Return the columns named like a score, or else the only numeric column if it may be one."""
    if columns := _find_scores_by_header(table, excluded):
        is_ambiguous = len(columns) == 1 and is_ambiguous_score(table.names[columns[0]])
        return [] if is_ambiguous and _find_verdicts_by_header(table, excluded) else columns
    if len(columns := _find_numeric_columns(table, excluded)) != 1:
        return []
    name = table.names[columns[0]]
    has_evidence = (
        not _has_column_names(table)
        or len(table.names) == 1
        or is_score_name(name)
        or (is_prediction_name(name) and not is_other_quantity(name))
        or (
            is_detection_metric(name)
            and _is_multivalued(table, columns[0])
            and not _find_verdicts(table, excluded)
        )
    )
    return columns if has_evidence else []


def _format_score_error(table: Table, _data: DataSettings, excluded: Collection[int]) -> str | None:
    named_columns = _find_scores_by_header(table, excluded)
    if len(named_columns) > 1:
        return None
    hints = []
    numeric_columns = named_columns or _find_numeric_columns(table, excluded)
    if columns := _filter_possible_scores(table, numeric_columns):
        hints.append(
            "if one of these is the detector's output, set data.score to "
            + table.format_column_names(columns)
        )
    if columns := _find_verdicts_by_header(table, excluded) or _find_verdicts(table, excluded):
        hints.append(
            "if one of these holds the detector's verdicts, set data.score to "
            f"{table.format_column_names(columns)}, with the verdict that raises an alarm in "
            "data.alarm"
        )
    hint = "; ".join(hints) or "add the detector's output, or name its column in data.score"
    if named_columns:
        return f"{table.source} has several columns that could be the score; {hint}"
    return (
        f"{table.source} has no column known as the score among {table.format_column_names()}; "
        f"{hint}{_format_decimal_hint(table)}"
    )


class _ClassColumns(NamedTuple):
    """The columns with few distinct values, which may hold the true classes."""

    keys: dict[int, set[str]]  # normalised values by column, excluding `predictions`
    predictions: list[int]  # named like the detector's output
    thresholded: list[int]  # binary, and reproduced by a threshold on a score


def _find_class_columns(
    table: Table, data: DataSettings, excluded: Collection[int]
) -> _ClassColumns:
    scores = SCORE_ROLE.get_explicit_columns(table, data) or _find_scores_by_header(table, excluded)
    columns = table.find_columns(STANDARD_LABEL_NAMES)
    keys = {
        k: values
        for k in columns or find_unused_columns(table, [*excluded, *scores])
        if 2 <= len(values := _get_class_keys(table, k)) < _MAX_CLASS_COUNT
    }
    predictions = [k for k in keys if is_prediction_name(table.names[k])]
    keys = {k: values for k, values in keys.items() if k not in predictions}
    thresholded = [
        k
        for k, values in keys.items()
        if len(values) == 2
        and _is_thresholded_score(table, k, scores or _find_numeric_columns(table, [k]))
    ]
    return _ClassColumns(keys, predictions, thresholded)


def _is_thresholded_score(table: Table, column: int, score_columns: list[int]) -> bool:
    """Return whether a threshold on a score reproduces `column`, unless it is named as a label."""
    name = table.names[column]
    if not table.has_header or is_standard_label(name) or tokenize_name(name) & TRUTH_WORDS:
        return False
    return any(is_separable(table, column, table.parse_floats(k)) for k in score_columns)


def _is_precision_recall_table(table: Table) -> bool:
    return all(table.find_columns({name, name + "s"}) for name in ("precision", "recall"))


def _infer_label(table: Table, data: DataSettings, excluded: Collection[int]) -> list[int]:
    """Return the columns that may hold the true classes, and never the detector's decisions."""
    if len(table.names) == 1:
        return []
    if (standard := table.find_columns(STANDARD_LABEL_NAMES)) or _is_precision_recall_table(table):
        return standard
    keys, _, thresholded = _find_class_columns(table, data, excluded)
    binary_columns = [k for k in keys if len(keys[k]) == 2]
    # A binary column may be any feature. It is accepted only if nothing else could be the label,
    # or if data.positive names one of its values or will be required to.
    positive = data["positive"]
    is_one_label = positive is not None and not is_sequence(positive)
    candidates = [k for k in keys if is_one_label and normalize_label(positive) in keys[k]]
    if not candidates and (
        len(table.names) == 2 or not table.has_header or any(map(table.is_text, binary_columns))
    ):
        candidates = binary_columns
    if len(candidates) != 1:
        candidates = [
            k
            for k in binary_columns
            if k not in thresholded
            if is_possible_label(table.names[k])
            or (table.is_text(k) and not has_default_positive(list(keys[k])))
        ]
        if len(candidates) != 1 or not is_true_class(table.names[candidates[0]]):
            return []
    column = candidates[0]
    # 0/1 and false/true do not require data.positive, so the header must be evidence.
    needs_header_evidence = _has_column_names(table) and has_default_positive(list(keys[column]))
    if needs_header_evidence and not is_possible_label(table.names[column]):
        return []
    return [] if column in thresholded else [column]


def _format_label_error(table: Table, data: DataSettings, excluded: Collection[int]) -> str:
    if len(table.names) == 1:
        return f"{table.source} has one column and no labels; {_CLASS_FILE_HINT}"
    if _is_precision_recall_table(table):
        return (
            f"{table.source} has no label, and precision and recall do not give the false-positive "
            "rate; save the labelled scores, or an ROC table"
        )
    keys, predictions, thresholded = _find_class_columns(table, data, excluded)
    suggestions = [
        k
        for k, values in keys.items()
        if k not in thresholded
        # Classes are words or integers; a column of several fractional numbers is a measurement.
        if len(values) == 2 or not any("." in value and not is_name(value) for value in values)
    ]
    if suggestions:
        quantity = "several columns" if table.find_columns(STANDARD_LABEL_NAMES) else "no column"
        return (
            f"{table.source} has {quantity} known as the label; set data.label to the one with the "
            f"true classes: {table.format_column_names(suggestions)}{_format_decimal_hint(table)}"
        )
    if thresholded:
        return (
            f"{table.source} may have no label: {table.format_column_names(thresholded)} is "
            "exactly a thresholded score, as a detector's own flag is. Add a column of true "
            "classes. Only if these are the true classes, and the detector is perfect, name the "
            "column in data.label"
        )
    if predictions:
        return (
            f"{table.source} has no label: {table.format_column_names(predictions)} is named like "
            "the detector's own prediction. Add a column of true classes, and name it in "
            f"data.label; {_LABEL_FILE_HINT}"
        )
    return (
        f"{table.source} has no column of labels among {table.format_column_names()}, unless "
        f"data.label names one; {_LABEL_FILE_HINT}. For an ROC table set data.fpr and data.tpr or "
        f"data.fnr; {_CLASS_FILE_HINT}{_format_decimal_hint(table)}"
    )


LABEL_ROLE = ColumnRole("label", "the label", infer=_infer_label, format_error=_format_label_error)
SCORE_ROLE = ColumnRole(
    "score", "the score", infer=_infer_score, format_error=_format_score_error, accepts_list=True
)
ATTACK_KIND_ROLE = ColumnRole("attack", "the kind of attack", can_disable=True)
AMOUNT_ROLE = ColumnRole("amount", "the amount at stake", can_disable=True)
PREDICTION_ROLE = ColumnRole("prediction", "the predicted class", can_disable=True)
_MULTIPLIER_ROLES = (
    ColumnRole(
        "count", "how many samples a row stands for", names=(_COUNT_NAMES,), can_disable=True
    ),
    ColumnRole("weight", "how much a sample counts", names=(_WEIGHT_NAMES,), can_disable=True),
)


def find_multiplier_columns(table: Table, data: DataSettings) -> dict[str, int]:
    """Return the columns of ``data.count`` and ``data.weight``, by key.

    Neither is inferred, but a column named like one must be selected or disabled explicitly.
    """
    columns = {}
    for role in _MULTIPLIER_ROLES:
        # The default message suggests the nearest name, which for "count" may be "amount".
        if (name := data[role.key]) and not table.find_columns({normalize_name(name)}):
            raise InputError(
                f"{role.setting}: {table.source} has no column {format_value(name)}. Name the one "
                f"that says {role.description}, or set {role.setting} = false if there is none"
            )
        for column in role.get_explicit_columns(table, data):
            columns[role.key] = column
    label = [] if data["label"] is False else LABEL_ROLE.get_explicit_columns(table, data)
    excluded = [*columns.values(), *label, *SCORE_ROLE.get_explicit_columns(table, data)]
    if len(set(columns.values())) < len(columns):
        raise InputError("data.count and data.weight must be different columns")
    for role in _MULTIPLIER_ROLES:
        candidates = role.find_candidates(table, data, excluded)
        if candidates and data[role.key] is None and data["count"] is not False:
            raise InputError(
                f"{table.source} has a column that may say {role.description}; set {role.setting} "
                f"to {table.format_column_names(candidates)}. If it means something else, "
                f"{role.setting} = false ignores it"
            )
    return columns


def find_attack_kind_candidates(
    table: Table, is_attack: Mask, is_benign: Mask, excluded: Collection[int]
) -> list[int]:
    """Return the columns outside `excluded` that may hold the attack kinds.

    Such a column has few values among attacks, and a matching header or one value for benign rows.
    """
    if not (unused_columns := find_unused_columns(table, excluded)):
        return []
    attacks, benign = (
        table.select_rows(rows[:: 1 + len(rows) // _SAMPLE_ROW_COUNT])
        for rows in map(np.flatnonzero, (is_attack, is_benign))
    )
    candidates = []
    for k in unused_columns:
        kinds, benign_texts = set(attacks.get_texts(k)), set(benign.get_texts(k))
        has_evidence = _ATTACK_KIND_HEADER.fullmatch(normalize_name(table.names[k])) or (
            len(benign_texts) == 1 and not benign_texts & kinds and attacks.is_text(k)
        )
        if has_evidence and 2 <= len(kinds) <= min(MAX_ATTACK_KINDS, len(attacks) / 2):
            candidates.append(k)
    return candidates
