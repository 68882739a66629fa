"""Group the rows of a table, and detect tables that stack several runs, splits or curves."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from gambit_bridge.core.errors import InputError, format_values
from gambit_bridge.core.rational import Indices, Mask, Vector
from gambit_bridge.tables.row_filter import normalize_cell
from gambit_bridge.tables.table import Table, normalize_name

# "fold" is omitted, because the scores of a cross-validation are meant to be pooled.
_RUN_HEADER = re.compile(
    "(method|model|detector|classifier|clf|estimator|algorithm|algo|system|experiment|run|seed"
    "|randomseed|randomstate|repeat|repetition|rep|replicate|trial|epoch|checkpoint)"
    "(name|id|type|no|number|version)?"
)
_SPLIT_HEADER = re.compile("(data)?(split|partition|subset|set)(name|type)?")
_SPLIT_FLAG_HEADER = re.compile("(is|in)?(train(ing)?|test|holdout)(set)?")
_TRAINING_VALUE = re.compile(r"(is|in)?(train(ing)?|trn|insample)(set|data|split)?\d*")
_HELD_OUT_VALUE = re.compile(
    r"(is|in)?(test(ing)?|val|valid|validation|dev|eval|evaluation|holdout|heldout|oof|outofsample)"
    r"(set|data|split)?\d*"
)


def get_distinct_texts(table: Table, column: int) -> list[str]:
    return table.factorize_column(column)[1]


def group_rows(table: Table, columns: Sequence[int]) -> tuple[Indices, Indices]:
    """Group the rows by `columns`. Return each row's group index and each group's first row."""
    codes = np.zeros(len(table), dtype=np.int64)
    for column in columns:
        column_codes, texts = table.factorize_column(column)
        if codes.max() > len(table):  # renumber, so that the product cannot overflow
            codes = np.unique(codes, return_inverse=True)[1]
        codes = codes * len(texts) + column_codes
    _, first_rows, codes = np.unique(codes, return_index=True, return_inverse=True)
    return codes, first_rows


def count_groups(table: Table, columns: Sequence[int]) -> int:
    return len(group_rows(table, columns)[1])


def is_determined(table: Table, column: int, key_columns: Sequence[int]) -> bool:
    """Return whether `column` is constant among the rows that agree in `key_columns`."""
    return count_groups(table, [*key_columns, column]) == count_groups(table, key_columns)


def format_where_hint(table: Table, columns: Sequence[int]) -> str:
    """Return the ``data.where`` settings that select one value of each of `columns`."""
    return ", and ".join(
        f"data.where.{table.names[k]} to one of {format_values(get_distinct_texts(table, k))}"
        for k in columns
    )


def format_group_hint(table: Table, columns: Sequence[int]) -> str:
    """Return the end of an error message about groups of rows that differ in `columns`."""
    names = table.format_column_names(columns)
    return f"distinguished by {names}; set {format_where_hint(table, columns)}"


def validate_single_split(table: Table, exempt_names: Iterable[object]) -> None:
    """Raise InputError if a column outside `exempt_names` has training and held-out rows."""
    exempt_keys = set(map(normalize_name, exempt_names))
    for column, name in enumerate(table.names):
        if normalize_name(name) in exempt_keys or not _may_be_split_column(table, column):
            continue
        if held_out_values := _find_held_out_values(name, get_distinct_texts(table, column)):
            raise InputError(
                f"{table.source} holds several parts of a data set, distinguished by "
                f"{table.format_column_names([column])}, and estimates from training rows are "
                f"optimistic; set data.where.{name} to {format_values(held_out_values)}. If the "
                "detector was fitted to none of them, list all the values there"
            )


def _may_be_split_column(table: Table, column: int) -> bool:
    """Test only the header and the first cell, to avoid factorizing every column."""
    header = normalize_name(table.names[column])
    first_cell = normalize_name(table.get_texts(column, 1)[0])
    return bool(
        _SPLIT_HEADER.fullmatch(header)
        or _SPLIT_FLAG_HEADER.fullmatch(header)
        or _TRAINING_VALUE.fullmatch(first_cell)
        or _HELD_OUT_VALUE.fullmatch(first_cell)
    )


def _find_held_out_values(name: str, texts: list[str]) -> list[str]:
    """Return the `texts` that may mark held-out rows, if the column `name` has training rows."""
    header = normalize_name(name)
    if _SPLIT_FLAG_HEADER.fullmatch(header) and set(map(normalize_cell, texts)) == {0, 1}:
        return [text for text in texts if normalize_cell(text) == int("train" not in header)]
    training = {text for text in texts if _TRAINING_VALUE.fullmatch(normalize_name(text))}
    if not training:
        return []
    remaining = [text for text in texts if text and text not in training]
    held_out = [text for text in remaining if _HELD_OUT_VALUE.fullmatch(normalize_name(text))]
    if _SPLIT_HEADER.fullmatch(header):
        return held_out or remaining
    return held_out if held_out == remaining else []


def validate_single_run(
    table: Table, is_attack: Mask, is_benign: Mask, exempt_names: Iterable[object]
) -> None:
    """Raise InputError if a column outside `exempt_names` distinguishes detectors or runs."""
    exempt_keys, run_columns = set(map(normalize_name, exempt_names)), []
    for column, name in enumerate(table.names):
        if _is_run_column(table, column) and normalize_name(name) not in exempt_keys:
            codes, texts = table.factorize_column(column)
            # A column of attack kinds or sample ids has values that occur in only one class.
            counts = [np.bincount(codes[m], minlength=len(texts)) for m in (is_attack, is_benign)]
            if len(texts) > 1 and all(class_counts.all() for class_counts in counts):
                run_columns.append(column)
    if run_columns:
        raise InputError(
            f"{table.source} holds the scores of several detectors or runs, "
            f"{format_group_hint(table, run_columns)}. If they are one detector's scores on "
            "different samples, list all the values there"
        )


def validate_single_curve(
    table: Table, fpr: Vector, tpr: Vector, used_columns: Collection[int]
) -> None:
    """Raise InputError if the rows form several ROC curves, even if their union is monotone."""
    positions = fpr + tpr  # increases along a curve
    steps = np.diff(positions)
    groups = np.zeros(len(table), dtype=int)
    is_sorted = bool((steps >= 0).all() or (steps <= 0).all()) and _are_monotone(fpr, tpr, groups)
    unused_columns = [k for k in range(len(table.names)) if k not in used_columns]
    # A column of AUCs also distinguishes curves, but a column of names makes a better hint.
    unused_columns.sort(key=lambda k: (not _is_run_column(table, k), not table.is_text(k)))
    curve_columns: list[int] = []
    for column in unused_columns:
        if not _may_identify_curves(table, column, positions, is_sorted):
            continue
        refined_groups = group_rows(table, [*curve_columns, column])[0]
        if refined_groups.max() > groups.max():
            groups, curve_columns = refined_groups, [*curve_columns, column]
            if _are_monotone(fpr, tpr, groups):
                hint = format_group_hint(table, curve_columns)
                raise InputError(f"{table.source} holds several curves, {hint}")
    endpoints = positions.min(), positions.max()
    if all(_count_true_segments(positions == endpoint) > 1 for endpoint in endpoints):
        raise InputError(
            f"{table.source} runs from one end of a curve to the other more than once, and no "
            "column distinguishes the curves; keep the rows of one"
        )


def _is_run_column(table: Table, column: int) -> bool:
    return bool(_RUN_HEADER.fullmatch(normalize_name(table.names[column])))


def _may_identify_curves(table: Table, column: int, positions: Vector, is_sorted: bool) -> bool:
    """Return whether the values in `column` identify curves, not ranges of points on one curve."""
    codes = table.factorize_column(column)[0]
    sizes = np.bincount(codes)
    if len(sizes) == 1 or sizes.max() == 1:
        return False
    if _is_run_column(table, column):
        return True
    if sizes.min() == 1:
        return False
    minima, maxima = np.full(len(sizes), np.inf), np.full(len(sizes), -np.inf)
    np.minimum.at(minima, codes, positions)
    np.maximum.at(maxima, codes, positions)
    if is_sorted:  # sorting interleaves the curves, but they still share an endpoint
        return bool(np.ptp(minima) == 0 or np.ptp(maxima) == 0)
    return bool(np.sort(minima)[1] < maxima[minima.argmin()])


def _are_monotone(fpr: Vector, tpr: Vector, groups: Indices) -> bool:
    """Return whether `tpr` is nondecreasing in `fpr` within each of the `groups`."""
    order = np.lexsort((tpr, fpr, groups))
    is_nondecreasing, starts_group = np.diff(tpr[order]) >= 0, np.diff(groups[order]) > 0
    return bool((is_nondecreasing | starts_group).all())


def _count_true_segments(mask: Mask) -> int:
    return int(mask[0] + (mask[1:] & ~mask[:-1]).sum())
