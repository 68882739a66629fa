"""Detect the layout of a robustness table, and reshape it to a row per model."""

import json
import re
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.validation import parse_choice
from gambit_bridge.readers.grouping import count_groups, get_distinct_texts, is_determined
from gambit_bridge.readers.long_format import (
    ATTACK_ROLE,
    filter_long_table,
    find_rate_columns,
    mask_clean_rows,
    melt_attack_columns,
    reshape_long_table,
)
from gambit_bridge.readers.per_sample import is_per_sample, reshape_sample_table
from gambit_bridge.readers.robustness_columns import (
    NAME_SETTING_HINT,
    WideTable,
    filter_keeping_clean_rows,
    get_where_keys,
    has_inline_accuracy,
    has_known_attacks,
    is_clean_rate_column,
    is_per_model_accuracy,
    mask_named_clean_rows,
    mask_zero_strength_rows,
    parse_name_setting,
    read_test_size,
    resolve_name_columns,
    validate_unique_rows,
)
from gambit_bridge.readers.robustness_headers import (
    ANNOTATION_NAMES,
    ATTACK_NAMES,
    CONDITION_NAMES,
    DATA_SET_NAMES,
    METRIC_NAMES,
    MODEL_NAMES,
    RUN_NAMES,
    SOURCE_MODEL_NAMES,
    STRENGTH_NAMES,
    TEST_SIZE_NAMES,
    UNDEFENDED_NAMES,
    has_unattacked_word,
    infer_polarity_from_words,
    is_clean_name,
    is_measure_name,
    is_metric_only,
    is_strength_value,
    may_be_clean_name,
)
from gambit_bridge.tables.column_roles import DataSettings
from gambit_bridge.tables.table import Table, normalize_name

_LAYOUTS = ("rows", "columns", "long", "samples")
_LAYOUT_HINTS = {
    "rows": "rows if each model is a row",
    "columns": "columns if each model is a column",
    "long": "long if the rows are attacks or attack strengths",
}
_MAX_ROW_LABEL_COUNT = 10_000  # rows that are searched for the name of the clean accuracy
_HEADER_SLASH = re.compile(r"(?<!\d)/|/(?!\d)")  # not the slash in 8/255


def reshape_robustness_table(table: Table, data: DataSettings) -> WideTable:
    """Apply ``data.where`` to a file's whole `table`, and reshape it to a row per model."""
    if not table.has_header or len(table.names) < 2:
        raise InputError(
            f"{table.source} needs a header, and columns for the model, accuracy and attacks"
        )
    table = _fill_merged_cells(_split_compound_columns(table))
    if data["layout"] is None:
        layout = _detect_layout(table, data)
    else:
        layout = parse_choice(data["layout"], "data.layout", _LAYOUTS)
    if layout == "samples":
        return reshape_sample_table(table, data)
    if layout == "long":
        table = melt_attack_columns(table, data)
        wide = reshape_long_table(filter_long_table(table, data), data)
    else:
        wide = (_read_model_rows if layout == "rows" else _transpose_model_columns)(table, data)
    for column in table.find_columns(METRIC_NAMES):  # a single value names all the rates
        metrics = get_distinct_texts(table.filter_rows(data["where"], table.names), column)
        if len(metrics) == 1:
            wide = replace(wide, group_headers=dict.fromkeys(wide.table.names, metrics[0]))
    return wide


def _split_compound_columns(table: Table) -> Table:
    """Split a column such as "Clean / PGD", with cells such as "94 / 0", into one per part."""
    names, cells = list[str](), list[Any]()
    for column, name in enumerate(table.names):
        parts = [part.strip() for part in _HEADER_SLASH.split(name)]
        is_compound = len(parts) > 1 and any(map(is_clean_name, parts))
        rows = [text.split("/") for text in table.get_texts(column)] if is_compound else []
        if {len(values) for values in rows} == {len(parts)}:
            names += parts
            cells += ([value.strip() for value in values] for values in zip(*rows))
        elif any(len(values) > 1 for values in rows):
            row = next(row for row, values in enumerate(rows) if len(values) != len(parts))
            raise InputError(
                f"{table.format_cell_location(row, column)}: give {len(parts)} values with / "
                "between them, as the column's name has"
            )
        else:
            names.append(name)
            cells.append(table.cells[column])
    return replace(table, names=names, cells=cells)


def _fill_merged_cells(table: Table) -> Table:
    """Forward-fill the leading label columns: a merged cell is saved in its first row only."""
    cells = list(table.cells)
    for k in range(len(cells) - 2):
        has_subgroups = (
            table.is_text(k + 1) or normalize_name(table.names[k + 1]) in CONDITION_NAMES
        )
        if not (has_subgroups and table.is_text(k) and "" in get_distinct_texts(table, k)):
            break
        labels = table.get_texts(k)
        for row in range(1, len(labels)):
            labels[row] = labels[row] or labels[row - 1]
        cells[k] = labels
    return replace(table, cells=cells)


def _read_model_rows(source_table: Table, data: DataSettings) -> WideTable:
    required = parse_name_setting(source_table, data) + source_table.find_columns(MODEL_NAMES)
    table = source_table.filter_rows(data["where"], [source_table.names[k] for k in required])
    # The first header may name all the rates, as in "Error (%), clean, PGD".
    group_header = table.names[0] if resolve_name_columns(table, data) == [0] else ""
    group_headers = dict.fromkeys(table.names, group_header)
    return WideTable(table, group_headers=group_headers, test_size=read_test_size(table))


def _find_attack_labels(table: Table, data: DataSettings) -> list[int]:
    """Return the columns that label the rows of the columns layout."""
    return ATTACK_ROLE.resolve_columns(table, data) or _find_body_columns(table, data)[:1]


def _transpose_model_columns(source_table: Table, data: DataSettings) -> WideTable:
    attack_columns = _find_attack_labels(source_table, data)
    is_clean = mask_named_clean_rows(source_table, data, attack_columns)
    table = filter_keeping_clean_rows(source_table, data, attack_columns, is_clean)
    attack_columns = _find_attack_labels(table, data)
    body_columns = [k for k in _find_body_columns(table, data) if k not in attack_columns]
    model_columns = [k for k in body_columns if not table.is_text(k)]
    models = [table.names[k] for k in model_columns]
    metric_columns = [k for k in model_columns if is_metric_only(table.names[k])]
    if metric_columns and data["models"] is None:
        hint = json.dumps([name for name in models if not is_metric_only(name)], ensure_ascii=False)
        raise InputError(
            f"{table.source} has columns that are not models "
            f"({table.format_column_names(metric_columns)}); set data.models to {hint}"
        )
    if not models:
        raise InputError(f"{table.source}: data.layout = columns needs a numeric column per model")
    validate_unique_rows(table, attack_columns, model_columns)
    attacks = table.join_columns(attack_columns)
    notes = {
        "layout": f"a column per model, with attacks in {table.format_column_names(attack_columns)}"
    }
    if ignored := [k for k in body_columns if k not in model_columns]:
        notes["ignored text columns"] = table.format_column_names(ignored)
    cells = [models, *map(list, zip(*map(table.get_texts, model_columns)))]
    return WideTable(
        table.replace_columns(["model", *attacks], cells),
        notes=notes,
        group_headers=dict.fromkeys(attacks, table.names[attack_columns[0]]),
        test_size=read_test_size(table),
        name_note="names from the header",
    )


def _find_body_columns(table: Table, data: DataSettings) -> list[int]:
    """Return the columns other than those that identify a row's experiment."""
    where_keys = get_where_keys(data) - MODEL_NAMES - ATTACK_NAMES
    excluded = table.find_columns(CONDITION_NAMES | TEST_SIZE_NAMES | where_keys)
    columns = [k for k in range(len(table.names)) if k not in excluded]
    has_names = any(table.is_text(k) or k in table.find_columns(MODEL_NAMES) for k in columns)
    return columns if has_names and len(columns) > 1 else list(range(len(table.names)))


def _detect_layout(table: Table, data: DataSettings) -> str:
    """Return the value of ``data.layout`` for `table`. Raise InputError if it is ambiguous."""
    if is_per_sample(table, data):
        return "samples"
    body = table.select_columns(_find_body_columns(table, data))
    text_columns, attack_columns = body.find_text_columns(), ATTACK_ROLE.find_candidates(body, data)
    if data["attack"] is not None or set(attack_columns) & set(text_columns):
        is_only_label = data["attack"] is None and attack_columns == text_columns == [0]
        return _detect_with_attack_column(table, data, is_only_label)
    rate_columns, has_attack = find_rate_columns(table), bool(attack_columns)
    are_measures = all(is_measure_name(table.names[k]) for k in rate_columns)
    has_one_measure = are_measures and len(rate_columns) == 1
    has_one_number = len(body.names) - len(text_columns) == 1
    if (
        (has_one_measure or has_one_number)
        and table.find_columns(STRENGTH_NAMES)
        and not has_attack
    ):
        return "long"  # the accuracy by strength
    row_labels = body.get_texts(0, _MAX_ROW_LABEL_COUNT)
    _validate_strength_rows(table, data, rate_columns)
    if has_inline_accuracy(table, data) and str(data["accuracy"]) not in row_labels:
        layout = _detect_without_clean_rate(body, row_labels, has_attack)
    else:
        headers = body.names[1:] if 0 in text_columns else body.names
        column_evidence = _score_clean_evidence(headers, data["accuracy"])
        row_evidence = _score_clean_evidence(row_labels, data["accuracy"])
        has_attack_rows = row_evidence > 0 or has_attack
        if has_one_measure and has_attack_rows and not table.find_columns(MODEL_NAMES):
            return "long"
        if column_evidence == row_evidence > 0 and not has_attack:
            cause = "it has both a row and a column named like the clean accuracy"
            layouts = ["long"] if are_measures else _list_plausible_layouts(body, row_labels)
            _raise_ambiguous_layout(body, cause, layouts)
        layout = "columns" if has_attack_rows and row_evidence >= column_evidence else "rows"
    if layout == "rows" and data["name"] is None:
        _validate_model_rows(table, data, rate_columns)
    return layout


def _raise_ambiguous_layout(table: Table, cause: str, layouts: list[str]) -> NoReturn:
    choices = ", or to ".join(_LAYOUT_HINTS[layout] for layout in layouts)
    hint = f". {NAME_SETTING_HINT}" if layouts == ["long"] else ""
    raise InputError(
        f"{table.source}: the layout is ambiguous, as {cause}; set data.layout to {choices}{hint}"
    )


def _detect_with_attack_column(table: Table, data: DataSettings, is_only_label: bool) -> str:
    """Return "columns" if the numeric columns are models, or "long" if they are measures.

    `is_only_label` is whether the attack column is the first column and the only one with text.
    """
    if table.find_columns(MODEL_NAMES) or data["name"] is not None or data["value"] is not None:
        return "long"
    rates = find_rate_columns(table)
    measures = [k for k in rates if is_measure_name(table.names[k])]
    non_measures = [k for k in rates if k not in measures]
    clean_columns = [k for k in rates if has_unattacked_word(table.names[k])]
    has_clean_row = mask_clean_rows(table, data).any()
    # Given a clean row, a column "Standard acc" that varies with the attack belongs to a model.
    if is_only_label and has_clean_row and not _are_constant(table, clean_columns):
        return "columns"
    if measures and set(non_measures) <= set(clean_columns):
        return "long"
    # Without a clean row, a constant column is probably the clean accuracy of a single model.
    has_constant_rate = (
        not has_clean_row
        and len(table) > 1
        and any(_are_constant(table, [k]) and table.parse_floats(k)[0] > 0 for k in rates)
    )
    if is_only_label and not measures and not has_constant_rate:
        return "columns"
    if not is_only_label and (len(rates) < 2 or (clean_columns and not has_clean_row)):
        return "long"
    if has_constant_rate or any(is_clean_name(table.names[k]) for k in measures):
        layout = "long"
    else:  # "baseline acc" and "robust acc" are two models, but "amount" and "robust acc" are not
        are_rates = all(infer_polarity_from_words(table.names[k]) for k in non_measures)
        layout = "columns" if are_rates or not measures else "long"
    cause = f"{table.format_column_names(rates)} may be models or measures"
    _raise_ambiguous_layout(table, cause, [layout])


def _detect_without_clean_rate(table: Table, row_labels: list[str], has_attack: bool) -> str:
    """Return "rows" or "columns" for a table whose clean accuracy is in ``data.accuracy``."""
    first_header = normalize_name(table.names[0])
    if has_attack or first_header in SOURCE_MODEL_NAMES:
        return "columns"
    if first_header not in MODEL_NAMES and len(set(row_labels) & set(table.names[1:])) > 1:
        raise InputError(
            f"{table.source} names the models both down and across; set data.layout to rows if "
            "each row is a model under attack, or to columns if each row is an attack's source"
        )
    return "rows"


def _are_constant(table: Table, columns: list[int]) -> bool:
    return count_groups(table, columns) == 1


def _score_clean_evidence(names: list[str], accuracy: object) -> int:
    """Return 2 if one of `names` is the clean rate, 1 if it may instead be a model, or else 0.

    `accuracy` is the value of ``data.accuracy``.
    """
    keys = [
        normalize_name(name)
        for name in names
        if (
            is_clean_name(name)
            if accuracy is None
            else normalize_name(name) == normalize_name(accuracy)
        )
    ]
    return max((1 if key in UNDEFENDED_NAMES else 2 for key in keys), default=0)


def _list_plausible_layouts(table: Table, row_labels: list[str]) -> list[str]:
    """Return the layouts in which no rate under attack need exceed its model's clean rate."""
    columns = [k for k in range(1, len(table.names)) if not table.is_text(k)]
    row = next((k for k, name in enumerate(row_labels) if is_clean_name(name)), None)
    column = next((j for j, k in enumerate(columns) if is_clean_name(table.names[k])), None)
    if row is not None and column is not None:
        rates = np.column_stack([table.parse_floats(k) for k in columns])
        exceeds_column, exceeds_row = (rates > rates[:, [column]]).any(), (rates > rates[row]).any()
        if exceeds_column != exceeds_row and rates[row, column] == np.nanmax(rates):
            return ["columns" if exceeds_column else "rows"]
    return ["rows", "columns"]


def _validate_strength_rows(table: Table, data: DataSettings, rate_columns: list[int]) -> None:
    """Raise InputError if the rows are strengths, and the columns may be attacks or models."""
    if len(rate_columns) < 2 or not _are_constant(table, table.find_text_columns()):
        return
    is_zero = mask_zero_strength_rows(table)
    if not is_zero.any() or any(is_clean_rate_column(table, k) for k in rate_columns):
        return
    zero_rows = table.select_rows(np.flatnonzero(is_zero))
    if len({zero_rows.parse_floats(k)[0] for k in rate_columns}) == 1:
        cause = f"{table.format_column_names(rate_columns)} are equal at strength 0"
        _raise_ambiguous_layout(table, cause, ["long"])
    has_clean = any(may_be_clean_name(table.names[k], k == rate_columns[0]) for k in rate_columns)
    if data["accuracy"] is None and not has_clean:
        _raise_ambiguous_layout(table, "its rows are strengths", ["columns"])


def _validate_model_rows(source_table: Table, data: DataSettings, rate_columns: list[int]) -> None:
    """Raise InputError if the rows may be attacks on the same model, and not models."""
    model_columns = source_table.find_columns(MODEL_NAMES)
    table = source_table.filter_rows(data["where"], source_table.names)
    labels = table.find_text_columns()
    if not model_columns:
        labels += table.find_columns(STRENGTH_NAMES) or ([] if 0 in rate_columns else [0])
    excluded = table.find_columns(DATA_SET_NAMES | RUN_NAMES | ANNOTATION_NAMES)
    labels = [k for k in labels if k not in excluded and not is_determined(table, k, model_columns)]
    if not labels:
        return
    clean_columns = [
        k
        for k in rate_columns
        if has_unattacked_word(table.names[k])
        or normalize_name(table.names[k]) == normalize_name(data["accuracy"])
    ]
    headers = [table.names[k] for k in rate_columns if k not in clean_columns]
    has_named_attacks = not all(map(is_measure_name, headers))
    if has_inline_accuracy(table, data):
        has_one_accuracy = bool(model_columns) or not is_per_model_accuracy(data["accuracy"])
        is_ambiguous = has_one_accuracy and (
            not has_named_attacks or any(map(is_clean_name, headers))
        )
    elif clean_columns:
        are_strengths = all(map(is_strength_value, headers))
        is_ambiguous = is_determined(table, clean_columns[0], model_columns) and not (
            has_named_attacks and not are_strengths and table.is_text(labels[0])
        )
    else:
        # With a bare "accuracy" only, the other numbers may be strengths with an unknown name.
        has_repeats = count_groups(table, model_columns + labels) < len(table)
        is_ambiguous = any(map(is_measure_name, headers)) and (len(headers) == 1 or has_repeats)
    if is_ambiguous or (not has_named_attacks and has_known_attacks(table, labels[0])):
        cause = f"{table.format_column_names(labels[:1])} may describe attacks rather than models"
        _raise_ambiguous_layout(table, cause, ["long"])
