"""The column roles in a robustness table, and the row selection that all its layouts share."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gambit_bridge.core.errors import InputError, MissingColumnError, format_value
from gambit_bridge.core.rational import Mask
from gambit_bridge.core.validation import is_name, is_sequence, parse_integer
from gambit_bridge.readers.grouping import (
    count_groups,
    format_group_hint,
    format_where_hint,
    get_distinct_texts,
    group_rows,
)
from gambit_bridge.readers.robustness_headers import (
    ANNOTATION_NAMES,
    ATTACK_NAMES,
    CONDITION_NAMES,
    DATA_SET_NAMES,
    MODEL_NAMES,
    MODEL_OR_ATTACK_NAMES,
    NORM_NAMES,
    RUN_NAMES,
    SAMPLE_ID_NAMES,
    SOURCE_MODEL_NAMES,
    STRENGTH_NAMES,
    TEST_SIZE_NAMES,
    UNDEFENDED_NAMES,
    has_setting_word,
    has_unattacked_word,
    infer_polarity,
    infer_polarity_from_words,
    is_clean_name,
    is_known_attack,
    is_other_metric_name,
    may_be_clean_name,
)
from gambit_bridge.tables.column_roles import ColumnRole, DataSettings
from gambit_bridge.tables.row_filter import flatten_conditions, normalize_cell
from gambit_bridge.tables.table import Table, normalize_name

NAME_SETTING_HINT = "If the table compares models, data.name selects their column"
# Constant, so that a policy fitted on one file finds its model in a held-out file.
_DEFAULT_MODEL_NAME = "the model"
_ALL_TEXT_COLUMNS = "*"  # a value of data.name
_MAX_DISTORTION_RATIO = 0.1  # a perturbation's norm is below this fraction of the clean accuracy


@dataclass(frozen=True)
class WideTable:
    """A table reshaped to a row per model, with the metadata that its original layout gave."""

    table: Table
    defaults: dict[str, Any] = field(default_factory=dict)  # for the settings under [data]
    notes: dict[str, str] = field(default_factory=dict)
    group_headers: dict[str, str] = field(default_factory=dict)  # by column, the rates' name
    test_size: int | None = None
    name_note: str = ""  # the source of the model names, if `table` has a generated column for them

    def get_polarity_header(self, column: int) -> str:
        """Return the header that determines the polarity of `column`: its own or its group's."""
        name = self.table.names[column]
        group_header = self.group_headers.get(name, "")
        if is_clean_name(name) and not is_clean_name(group_header):
            return name  # "success rate" does not apply to the clean rate, whereas "error" does
        is_inherited = infer_polarity_from_words(group_header) and not infer_polarity(name)
        return group_header if is_inherited else name


def read_test_size(table: Table) -> int | None:
    """Return the minimum sample count, or None if no column gives sample counts."""
    sizes = [
        parse_integer(size, table.format_cell_location(row, column))
        for column in table.find_columns(TEST_SIZE_NAMES)
        for row, size in enumerate(table.parse_rationals(column))
        if size is not None
    ]
    return min(sizes, default=None)


def is_per_model_accuracy(accuracy: Any) -> bool:
    """Return whether `accuracy`, the value of ``data.accuracy``, is a list or a mapping."""
    return hasattr(accuracy, "items") or is_sequence(accuracy)


def is_numeric_accuracy(accuracy: Any) -> bool:
    """Return whether `accuracy`, the value of ``data.accuracy``, holds numbers and not a name."""
    if is_per_model_accuracy(accuracy):
        return True
    if accuracy is None or is_name(str(accuracy).removesuffix("%")):
        return False
    return normalize_cell(accuracy) != 0


def has_inline_accuracy(table: Table, data: DataSettings) -> bool:
    """Return whether ``data.accuracy`` holds numbers. A number that is a header is a name."""
    return is_numeric_accuracy(data["accuracy"]) and str(data["accuracy"]) not in table.names


def get_where_keys(data: DataSettings) -> set[str]:
    """Return the normalised names of the columns in ``data.where``."""
    return {normalize_name(name) for name, _ in flatten_conditions(data["where"] or {})}


def mask_named_clean_rows(table: Table, data: DataSettings, attack_columns: Sequence[int]) -> Mask:
    """Return the rows whose cell in the first of `attack_columns` names the clean rate."""
    if not attack_columns:
        return np.zeros(len(table), dtype=bool)
    codes, names = table.factorize_column(attack_columns[0])
    accuracy = data["accuracy"]
    matches = [n for n in names if accuracy and normalize_name(n) == normalize_name(accuracy)]
    matches = matches or list(filter(is_clean_name, names))
    matches = [name for name in matches if normalize_name(name) not in UNDEFENDED_NAMES] or matches
    return np.array([name in matches for name in names])[codes]


def mask_zero_strength_rows(table: Table, excluded: Sequence[int] = ()) -> Mask:
    """Return the rows with 0 in the first column of strengths that is not in `excluded`."""
    for column in table.find_columns(STRENGTH_NAMES):
        if column not in excluded:
            codes, texts = table.factorize_column(column)
            return np.array([normalize_cell(text) == 0 for text in texts])[codes]
    return np.zeros(len(table), dtype=bool)


def filter_keeping_clean_rows(
    table: Table, data: DataSettings, required_columns: Sequence[int], is_clean: Mask
) -> Table:
    """Apply ``data.where``, but keep the rows in `is_clean`, which have no attack or strength.

    A column that is fixed to one value is dropped, unless it is in `required_columns`.
    """
    if data["where"] is None:
        return table
    indexed = replace(table, origins=np.arange(len(table)))
    selected = indexed.filter_rows(data["where"], [table.names[k] for k in required_columns])
    clean = indexed.select_rows(np.flatnonzero(is_clean))
    for name, value in flatten_conditions(data["where"]):
        try:
            clean = clean.filter_rows({name: value}, table.names) if len(clean) else clean
        except InputError:
            if normalize_name(name) in DATA_SET_NAMES | RUN_NAMES | MODEL_NAMES:
                clean = clean.select_rows(np.arange(0))
    rows = np.union1d(np.asarray(selected.origins), np.asarray(clean.origins))
    columns = [k for k, name in enumerate(table.names) if name in selected.names]
    return table.select_rows(rows).select_columns(columns)


def validate_unique_rows(
    table: Table,
    key_columns: Sequence[int],
    rate_columns: Sequence[int] = (),
    may_be_models: bool = False,
) -> None:
    """Raise InputError unless `key_columns` identify each row, and all rows share one data set.

    The message names the columns, other than `rate_columns`, that distinguish duplicates. With
    `may_be_models`, it also suggests adding them to ``data.name``.
    """
    codes, first_rows = group_rows(table, key_columns)
    if len(first_rows) == len(table):
        columns = [k for k in table.find_columns(DATA_SET_NAMES) if k not in key_columns]
        if columns := [k for k in columns if len(get_distinct_texts(table, k)) > 1]:
            raise InputError(
                f"{table.source} mixes data sets in {table.format_column_names(columns)}; set "
                + format_where_hint(table, columns)
            )
        return
    group_sizes = np.bincount(codes)
    duplicates = table.select_rows(np.flatnonzero(group_sizes[codes] > 1))
    key = " and ".join(format_value(duplicates.get_texts(k, 1)[0]) for k in key_columns)
    cause = f"{table.source} has two values or more for {key or 'one model'}"
    if not (columns := _find_distinguishing_columns(duplicates, key_columns, rate_columns)):
        raise InputError(
            f"{cause}. Remove or average the repeats; or add the column that distinguishes them to "
            "data.name if they are different models, and otherwise select by it with data.where"
        )
    message = f"{cause}, {format_group_hint(duplicates, columns)}"
    if may_be_models and set(columns) - set(table.find_columns(DATA_SET_NAMES | RUN_NAMES)):
        message += ". If it is a setting of the model, add that column to data.name instead"
    raise InputError(message)


def _find_distinguishing_columns(
    table: Table, key_columns: Sequence[int], rate_columns: Sequence[int]
) -> list[int]:
    """Return the conditions that vary among duplicates, or else a column crossed with the keys."""
    codes, first_rows = group_rows(table, key_columns)
    columns = [k for k in range(len(table.names)) if k not in (*key_columns, *rate_columns)]
    group_counts = {k: count_groups(table, [*key_columns, k]) for k in columns}
    conditions = [
        k for k in table.find_columns(CONDITION_NAMES) if group_counts.get(k, 0) > len(first_rows)
    ]
    if rate_columns and all(set(get_distinct_texts(table, k)) <= {"0", "1"} for k in rate_columns):
        # In a table of per-sample outcomes, other binary columns are outcomes too.
        columns = [k for k in columns if set(get_distinct_texts(table, k)) != {"0", "1"}]
    crossed_columns = [
        k
        for k in columns
        if len(first_rows) > 1
        and group_counts[k] == len(table)
        and len(get_distinct_texts(table, k)) == np.bincount(codes).max()
        and normalize_name(table.names[k]) not in SAMPLE_ID_NAMES
    ]
    return conditions or crossed_columns[:1]


def is_clean_rate_column(table: Table, column: int) -> bool:
    name = table.names[column]
    if normalize_name(name) == "id":  # "in distribution", unless it numbers the rows
        return table.is_numeric(column) and not all(map(str.isdigit, table.get_texts(column)))
    return is_clean_name(name)


def is_other_metric_column(table: Table, column: int) -> bool:
    """Return whether `column` holds no rates, by its header or because it holds ranks or flags."""
    if is_clean_rate_column(table, column):
        return False
    name, cells = table.names[column], table.get_texts(column)
    numberings = [{str(start + k) for k in range(len(cells))} for start in (0, 1)]
    is_rank = (len(cells) > 2 or column == 0) and set(cells) in numberings
    is_flag = set(cells) == {"0", "1"}
    return is_other_metric_name(name) or (
        not infer_polarity_from_words(name) and (is_rank or is_flag)
    )


def has_known_attacks(table: Table, column: int) -> bool:
    """Return whether most values in `column` are well-known attacks, such as FGSM and PGD."""
    values = get_distinct_texts(table, column)
    return 2 * sum(map(is_known_attack, values)) > len(values)


def _infer_name_columns(table: Table, _data: DataSettings, _excluded: Collection[int]) -> list[int]:
    """Return the columns that name the models in a table with a row per model."""
    first, text_columns = _find_row_labels(table)
    header_matches = table.find_columns(MODEL_NAMES) or table.find_columns(MODEL_OR_ATTACK_NAMES)
    if first in text_columns:
        if len(set(table.get_texts(first))) < len(table):  # such as an architecture
            return text_columns
        model_columns = table.find_columns({"model", "modelname"})
        has_name_header = first in table.find_columns(MODEL_NAMES | MODEL_OR_ATTACK_NAMES)
        is_unique = model_columns and len(set(table.join_columns(model_columns))) == len(table)
        return model_columns if is_unique and not has_name_header else [first]
    is_label = is_other_metric_column(table, first) or first in header_matches
    if is_label and first + 1 in text_columns:  # a rank precedes the names
        return text_columns
    if header_matches or len(table) == 1:
        return header_matches
    return (
        [first] if not text_columns and (is_label or has_setting_word(table.names[first])) else []
    )


def _find_row_labels(table: Table) -> tuple[int, list[int]]:
    """Return the first column and the text columns, skipping conditions and annotations."""
    skipped, text_columns = table.find_columns(CONDITION_NAMES), table.find_text_columns()
    if set(text_columns) <= set(skipped) and not table.find_columns(MODEL_NAMES):
        skipped = []  # the models are named by their run or their training eps
    skipped += [k for k in table.find_columns(ANNOTATION_NAMES) if k in text_columns]
    first = next((k for k in range(len(table.names)) if k not in skipped), 0)
    return first, [k for k in text_columns if k not in skipped]


def _format_name_error(table: Table, _data: DataSettings, _excluded: Collection[int]) -> str | None:
    if len(table) == 1:  # a single model needs no name
        return None
    first, text_columns = _find_row_labels(table)
    hint = (
        f"{table.format_column_names(text_columns)} if that" if text_columns else "the column that"
    )
    return (
        f"{table.source}: the column {table.format_column_names([first])} holds numbers; set "
        f"data.name to {hint} names the models, or add one"
    )


_NAME_ROLE = ColumnRole(
    "name",
    "the model name",
    infer=_infer_name_columns,
    format_error=_format_name_error,
    accepts_list=True,
    is_composite=True,
)
EXPLICIT_ATTACK_ROLE = ColumnRole("attack", "the attack name", accepts_list=True)
_ATTACK_RATES_ROLE = ColumnRole("attacks", "the rate under an attack", accepts_list=True)


def parse_name_setting(table: Table, data: DataSettings) -> list[int]:
    """Return the columns in ``data.name``. An empty list declares a table for one model."""
    name = data["name"]
    if is_sequence(name) and not len(name):
        return []
    if not (isinstance(name, str) and name == _ALL_TEXT_COLUMNS):
        return _NAME_ROLE.get_explicit_columns(table, data)
    excluded = (
        EXPLICIT_ATTACK_ROLE.resolve_columns(table, data) or table.find_columns(ATTACK_NAMES)[:1]
    )
    excluded += table.find_columns(
        CONDITION_NAMES | SOURCE_MODEL_NAMES | (get_where_keys(data) - MODEL_NAMES)
    )
    if columns := [column for column in table.find_text_columns() if column not in excluded]:
        return columns
    message = f"data.name: {table.source} has no text column that could name the models"
    raise MissingColumnError(message, "data.name", _ALL_TEXT_COLUMNS)


def resolve_name_columns(table: Table, data: DataSettings) -> list[int]:
    """Return the columns that name the models in a table with a row per model."""
    if data["name"] is not None:
        return parse_name_setting(table, data)
    return _NAME_ROLE.resolve_columns(table, data)


def get_model_names(table: Table, name_columns: list[int]) -> list[str]:
    return table.join_columns(name_columns) if name_columns else [_DEFAULT_MODEL_NAME] * len(table)


def _find_numeric_columns(table: Table, excluded: Collection[int]) -> list[int]:
    return [k for k in range(len(table.names)) if k not in excluded and not table.is_text(k)]


def _find_transfer_columns(table: Table, data: DataSettings, columns: list[int]) -> list[int]:
    """Return those `columns` that are named after a model: attacks crafted on that model."""
    models = get_model_names(table, resolve_name_columns(table, data))
    model_keys = set(map(normalize_name, models)) - {"clean", "none"}
    return [k for k in columns if normalize_name(table.names[k]) in model_keys]


def _rank_clean_columns(
    table: Table, data: DataSettings, excluded: Collection[int]
) -> tuple[list[int], list[int]]:
    """Return the columns most clearly named like the clean rate, and the other accuracies."""
    numeric_columns = _find_numeric_columns(table, excluded)
    attack_columns = _ATTACK_RATES_ROLE.get_explicit_columns(table, data)
    columns = [
        k for k in numeric_columns if k not in attack_columns and is_clean_rate_column(table, k)
    ]
    transfer_columns = _find_transfer_columns(table, data, numeric_columns)
    if len(transfer_columns) > 1 or not set(columns) <= set(transfer_columns):
        columns = [k for k in columns if k not in transfer_columns]  # "standard" is a model here
    unattacked = [
        k
        for k in columns
        if has_unattacked_word(table.names[k]) or normalize_name(table.names[k]) == "id"
    ]
    accuracies = [k for k in columns if infer_polarity(table.names[k]) != "error"]
    preferred = [k for k in unattacked or columns if k in accuracies] or unattacked or columns
    return preferred, [k for k in accuracies if k not in preferred]


def _infer_clean_columns(table: Table, data: DataSettings, excluded: Collection[int]) -> list[int]:
    preferred, remaining = _rank_clean_columns(table, data, excluded)
    return preferred + remaining


def _format_clean_error(table: Table, data: DataSettings, excluded: Collection[int]) -> str:
    """Return the error message, which suggests only columns whose header is some evidence."""

    def format_choices(columns: list[int]) -> str:
        return ("one of " if len(columns) > 1 else "") + table.format_column_names(columns)

    if columns := _rank_clean_columns(table, data, excluded)[0]:
        return (
            f"{table.source} has several columns named like the clean accuracy; set data.accuracy "
            f"to {format_choices(columns)}"
        )
    numeric = _find_numeric_columns(table, excluded)
    if columns := [k for k in numeric if may_be_clean_name(table.names[k], k == numeric[0])]:
        return (
            f"{table.source} has no column named like the clean accuracy; set data.accuracy to "
            f"{format_choices(columns)}, if that is it"
        )
    return (
        f"{table.source} has nothing named like the clean accuracy. Give its name as "
        "data.accuracy; or, if the table lacks it, give data.accuracy as a number, a list or a "
        "table by model"
    )


_CLEAN_RATE_ROLE = ColumnRole(
    "accuracy", "the clean accuracy", infer=_infer_clean_columns, format_error=_format_clean_error
)


def resolve_rate_columns(
    table: Table, data: DataSettings, excluded: list[int]
) -> tuple[list[int], list[int]]:
    """Return the clean rate's column (none if it is inline) and the attacks' columns.

    `table` has a row per model, and `excluded` holds the columns with other roles.
    """
    attack_columns = _ATTACK_RATES_ROLE.resolve_columns(table, data)
    is_inline = has_inline_accuracy(table, data)
    clean_columns = [] if is_inline else _CLEAN_RATE_ROLE.resolve_columns(table, data, excluded)
    if not attack_columns:
        attack_columns = _find_numeric_columns(table, excluded + clean_columns)
        transfer_columns = _find_transfer_columns(table, data, attack_columns)
        if non_attacks := [
            k
            for k in attack_columns
            if k not in transfer_columns and not _is_attack_rate(table, k, clean_columns)
        ]:
            names = [table.names[k] for k in attack_columns if k not in non_attacks]
            hint = json.dumps(names, ensure_ascii=False) if names else "a list of those that are"
            raise InputError(
                f"{table.source} has columns that are not attacks "
                f"({table.format_column_names(non_attacks)}); set data.attacks to {hint}"
            )
    columns = clean_columns + attack_columns
    if not attack_columns or len(set(columns)) < len(columns):
        raise InputError(f"{table.source} needs a column for each attack, besides clean accuracy")
    return clean_columns, attack_columns


def _is_attack_rate(table: Table, column: int, clean_columns: list[int]) -> bool:
    name = table.names[column]
    if is_clean_rate_column(table, column):  # next to the clean rate, a bare "error" is attacked
        return not has_unattacked_word(name) and infer_polarity(name) == "error"
    if is_other_metric_column(table, column):
        return False
    if not clean_columns or normalize_name(name) not in NORM_NAMES:
        return True
    # A column named "L2" holds either an attack's rates or the norms of the perturbations.
    maximum, accuracy = (
        np.nanmax(table.parse_floats(k), initial=0) for k in (column, *clean_columns)
    )
    return not (0 < maximum < _MAX_DISTORTION_RATIO * accuracy or maximum > 1 >= accuracy)
