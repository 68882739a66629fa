"""Aggregate a table with a row per model, attack and sample into rates."""

import re
from dataclasses import dataclass, replace

import numpy as np

from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.rational import Indices, Mask
from gambit_bridge.readers.grouping import get_distinct_texts, group_rows, is_determined
from gambit_bridge.readers.long_format import (
    ATTACK_ROLE,
    VALUE_ROLE,
    filter_long_table,
    mask_clean_rows,
    reshape_long_table,
)
from gambit_bridge.readers.robustness_columns import (
    NAME_SETTING_HINT,
    WideTable,
    has_inline_accuracy,
    parse_name_setting,
    validate_unique_rows,
)
from gambit_bridge.readers.robustness_headers import (
    CONDITION_NAMES,
    DATA_SET_NAMES,
    MODEL_NAMES,
    MODEL_OR_ATTACK_NAMES,
    RUN_NAMES,
    SAMPLE_ID_NAMES,
    STRENGTH_NAMES,
    infer_polarity,
    is_clean_name,
)
from gambit_bridge.tables.column_roles import ColumnRole, DataSettings
from gambit_bridge.tables.row_filter import normalize_cell
from gambit_bridge.tables.table import Table, normalize_name, tokenize_name

# Patterns for normalised headers. A stage qualifies a header, as in "adv_pred" or "clean_correct".
_CORRECT_HEADER = "correct|right|correctlyclassified|robust|accuracy|acc|hit|ok"
_ERROR_HEADER = "misclassified|wrong|incorrect|error"
_INCORRECT_HEADER = f"success|successful|succeeded|fooled|evaded|{_ERROR_HEADER}|adversarial"
_PREDICTION_HEADER = "(y|label|class)?(pred|prediction|predicted|hat)(label|class)?"
_RESULT_HEADER = "result|resulttype|outcome|status"
_ATTACKED_STAGE = "(adv|adversarial|attack|attacked|robust|perturbed|after|afterattack)?"
_CLEAN_STAGE = "(clean|orig|original|benign|nat|before|beforeattack)"
_LABEL_NAMES = {"label", "labels", "truelabel", "trueclass", "y", "ytrue", "truth", "groundtruth"}
_LABEL_NAMES |= {"gt", "class", "gold", "actual", "true"}
_TEXTATTACK_NAMES = {"originaltext", "perturbedtext", "originaloutput", "groundtruthoutput"}

# The truth value of each normalised cell.
_BOOLEANS = dict.fromkeys(["1", "t", "yes", "y"], True) | dict.fromkeys(
    ["0", "f", "no", "n"], False
)
_MODEL_RESULTS = {"correct": True, "right": True, "incorrect": False, "wrong": False}
# TextAttack does not attack a sample that the model already misclassifies.
_SKIPPED_RESULTS = {"skipped", "skip", "skippedattackresult"}
_ATTACK_RESULTS = {
    **dict.fromkeys(["success", "successful", "succeeded", "successfulattackresult"], True),
    **dict.fromkeys(["failure", "failed", "fail", "failedattackresult"], False),
    **dict.fromkeys(_SKIPPED_RESULTS, True),
}
_SAMPLE_ROW_COUNT = 20  # rows that are inspected to recognise a column of outcomes
_MAX_CATEGORY_COUNT = 100  # with more values, a column "eps" holds per-sample perturbation norms

_LABEL_ROLE = ColumnRole(
    "label", "the true class", infer=lambda table, *_: table.find_columns(_LABEL_NAMES)[:1]
)
_PREDICTION_ROLE = ColumnRole("prediction", "the predicted class")


@dataclass(frozen=True)
class _Outcome:
    """The columns that tell whether each sample was classified correctly."""

    column: int  # flags or, with `label_column`, predicted classes
    label_column: int | None = None
    is_inverted: bool = False  # a true flag marks a misclassification

    @property
    def columns(self) -> list[int]:
        return [k for k in (self.column, self.label_column) if k is not None]


def is_per_sample(table: Table, data: DataSettings) -> bool:
    outcome = _resolve_attacked_outcome(table, data)
    if outcome is None or outcome.label_column is not None:
        return outcome is not None
    # In a table of rates, a flag such as "robust" describes the model.
    columns = [outcome.column, *(k for k, name in enumerate(table.names) if is_clean_name(name))]
    cells = {text for k in columns for text in table.get_texts(k, _SAMPLE_ROW_COUNT)}
    return all(isinstance(value, str) or value in (0, 1) for value in map(normalize_cell, cells))


def reshape_sample_table(source_table: Table, data: DataSettings) -> WideTable:
    """Apply ``data.where``, and return the rates of each model and attack as exact fractions."""
    table = filter_long_table(source_table, data)
    outcome = _resolve_attacked_outcome(table, data)
    if outcome is None:
        raise InputError(
            f"{table.source}: set data.value to the column that says whether each sample was "
            "classified correctly, or data.label and data.prediction to the columns of the true "
            "and the predicted class"
        )
    if data["value"] is None and data["prediction"] is None:
        _validate_success_flags(table, outcome)
    attack_columns = ATTACK_ROLE.resolve_columns(table, data)
    name_columns = _find_sample_name_columns(table, data, attack_columns)
    key_columns = name_columns + attack_columns
    key_columns += [
        k
        for k in table.find_columns(CONDITION_NAMES)
        if k not in key_columns and _is_condition(table, k)
    ]
    _validate_pooling(table, key_columns, outcome, bool(attack_columns))
    is_correct = _mask_correct_rows(table, outcome)
    if not name_columns and data["name"] is None:
        _validate_single_model(table, key_columns, outcome, is_correct, bool(attack_columns))
    codes, first_rows = group_rows(table, key_columns)
    order, sizes = np.argsort(first_rows), np.bincount(codes)

    def format_rates(mask: Mask) -> list[str]:
        counts = np.bincount(codes[mask], minlength=len(sizes))
        return [f"{count}/{size}" for count, size in zip(counts[order], sizes[order])]

    is_clean = mask_clean_rows(table, data)
    # Clean rows give the clean error rate only if some are errors; otherwise no attack succeeded.
    has_clean_errors = not is_correct[is_clean].all()
    error_header = "error" if has_clean_errors else "success rate"
    header = error_header if outcome.is_inverted else "robust accuracy"
    was_correct = None if has_clean_errors else _mask_correct_before_attack(table, data, outcome)
    if was_correct is not None and _is_attack_success(table, outcome):
        # A failed attack on a sample that was already misclassified leaves it misclassified.
        is_correct = is_correct & (was_correct | is_clean)
    rates = {header: format_rates(is_correct != outcome.is_inverted)}
    if was_correct is not None:
        rates["clean accuracy"] = format_rates(was_correct)
    keys = table.select_columns(key_columns).select_rows(first_rows[order])
    long_table = keys.replace_columns([*keys.names, *rates], [*keys.cells, *rates.values()])
    wide = reshape_long_table(long_table, data | {"value": header, "layout": "samples"})

    defaults = wide.defaults | {"units": "fraction"}
    if outcome.is_inverted and (was_correct is not None or has_inline_accuracy(table, data)):
        defaults["values"] = "success_rate"
    meaning = "misclassified" if outcome.is_inverted else "correct"
    note = f"a row per sample, {meaning} by {table.format_column_names(outcome.columns)}"
    if attack_columns:
        note += f", with attacks in {table.format_column_names(attack_columns)}"
    return replace(wide, defaults=defaults, notes={"layout": note}, test_size=int(sizes.min()))


def _resolve_attacked_outcome(table: Table, data: DataSettings) -> _Outcome | None:
    """Return the outcome under attack, from the settings or else from the headers."""
    for column in VALUE_ROLE.get_explicit_columns(table, data):
        name = table.names[column]
        has_incorrect_suffix = bool(re.search(f"({_INCORRECT_HEADER})$", normalize_name(name)))
        is_inverted = has_incorrect_suffix or infer_polarity(name) == "error"
        return _infer_outcome_from_cells(table, column) or _Outcome(column, is_inverted=is_inverted)
    if not (prediction_columns := _PREDICTION_ROLE.resolve_columns(table, data)):
        return _infer_outcome(table, data, _ATTACKED_STAGE)
    if not (label_columns := _LABEL_ROLE.resolve_columns(table, data)):
        raise InputError(f"{table.source}: set data.label to the column of true labels")
    return _Outcome(prediction_columns[0], label_columns[0])


def _infer_outcome(table: Table, data: DataSettings, stage: str) -> _Outcome | None:
    """Return the outcome at `stage` from the least ambiguous headers, or None."""
    prediction = _find_stage_column(table, _PREDICTION_HEADER, stage)
    label_columns = _LABEL_ROLE.resolve_columns(table, data)
    if (column := _find_flag_column(table, _CORRECT_HEADER, stage)) is not None:
        return _Outcome(column)
    if prediction is not None and label_columns:
        return _Outcome(prediction, label_columns[0])
    if (column := _find_flag_column(table, _INCORRECT_HEADER, stage)) is not None:
        return _Outcome(column, is_inverted=True)
    column = _find_stage_column(table, _RESULT_HEADER, stage)
    if column is not None and (outcome := _infer_outcome_from_cells(table, column)):
        return outcome
    # Tried last, since "target" may be the target class of a targeted attack.
    targets = table.find_columns({"target"})
    return _Outcome(prediction, targets[0]) if prediction is not None and targets else None


def _find_stage_column(table: Table, pattern: str, stage: str) -> int | None:
    """Return a column whose header matches `pattern` at `stage`, preferring an explicit stage."""
    regex = re.compile(f"(is|was)?({stage}({pattern})|({pattern}){stage})")
    headers = list(map(normalize_name, table.names))
    columns = [k for k, header in enumerate(headers) if regex.fullmatch(header)]
    return max(columns, key=lambda k: not re.fullmatch(pattern, headers[k]), default=None)


def _find_flag_column(table: Table, pattern: str, stage: str) -> int | None:
    """Return the result of `_find_stage_column` if its first cells include a truth value."""
    column, flags = (
        _find_stage_column(table, pattern, stage),
        _BOOLEANS | _MODEL_RESULTS | _ATTACK_RESULTS,
    )
    return None if column is None or _get_first_values(table, column).isdisjoint(flags) else column


def _infer_outcome_from_cells(table: Table, column: int) -> _Outcome | None:
    """Return the outcome in `column` if its cells are results, such as "correct" or "failed"."""
    values = _get_first_values(table, column)
    if values.isdisjoint(_MODEL_RESULTS | _ATTACK_RESULTS):
        return None
    return _Outcome(column, is_inverted=values.isdisjoint(_MODEL_RESULTS))


def _get_first_values(table: Table, column: int) -> set[str]:
    return {str(normalize_cell(text)) for text in table.get_texts(column, _SAMPLE_ROW_COUNT)}


def _is_outcome_column(table: Table, column: int) -> bool:
    """Return whether `column` holds a sample's outcome, label or prediction."""
    single, stage = (
        table.select_columns([column]),
        f"({_ATTACKED_STAGE}|{_CLEAN_STAGE}|groundtruth)",
    )
    # Not "robust" or "adversarial", which may flag a model or an attack.
    flag_header = ".*(correct|success|successful|fooled|misclassified)"
    return (
        normalize_name(table.names[column]) in _LABEL_NAMES
        or _find_stage_column(single, f"{_PREDICTION_HEADER}|output", stage) is not None
        or _find_flag_column(single, flag_header, stage) is not None
        or _get_first_values(table, column) <= (_MODEL_RESULTS | _ATTACK_RESULTS).keys()
    )


def _is_attack_success(table: Table, outcome: _Outcome) -> bool:
    """Return whether `outcome` records the attack's success, as opposed to the model's error."""
    header = normalize_name(table.names[outcome.column])
    return outcome.is_inverted and not re.search(_ERROR_HEADER, header)


def _mask_correct_rows(table: Table, outcome: _Outcome) -> Mask:
    """Return the rows whose sample was classified correctly, according to `outcome`."""
    codes, values = _factorize_outcomes(table, outcome.column)
    if outcome.label_column is None:
        flags = _BOOLEANS | (_ATTACK_RESULTS if outcome.is_inverted else _MODEL_RESULTS)
        _validate_outcomes(table, outcome.column, codes, [value not in flags for value in values])
        return np.array([flags[value] != outcome.is_inverted for value in values])[codes]
    label_codes, labels = _factorize_outcomes(table, outcome.label_column)
    if set(values).isdisjoint(labels):
        raise InputError(
            f"{table.source}: {table.format_column_names(outcome.columns)} have no class in "
            "common; spell them alike, or set data.prediction and data.label to other columns"
        )
    class_indices = {label: index for index, label in enumerate(labels)}
    predicted = np.array([class_indices.get(value, -1) for value in values])
    actual = np.array([class_indices[label] for label in labels])
    return np.asarray(predicted[codes] == actual[label_codes])


def _mask_correct_before_attack(table: Table, data: DataSettings, outcome: _Outcome) -> Mask | None:
    """Return the rows whose clean sample was classified correctly, or None if that is unknown."""
    if clean_outcome := _infer_outcome(table, data, _CLEAN_STAGE):
        return _mask_correct_rows(table, clean_outcome)
    if outcome.is_inverted:
        codes, values = _factorize_outcomes(table, outcome.column)
        is_result_type = normalize_name(table.names[outcome.column]) == "resulttype"
        is_textattack = is_result_type and table.find_columns(_TEXTATTACK_NAMES)
        if _SKIPPED_RESULTS.intersection(values) or is_textattack:
            return np.array([value not in _SKIPPED_RESULTS for value in values])[codes]
    # Next to "adv_pred", an unqualified "pred" that disagrees with it is the clean prediction.
    unqualified = _infer_outcome(table, data, "")
    if unqualified is None or unqualified.column == outcome.column:
        return None
    was_correct = _mask_correct_rows(table, unqualified)
    return was_correct if (was_correct != _mask_correct_rows(table, outcome)).any() else None


def _factorize_outcomes(table: Table, column: int) -> tuple[Indices, list[str]]:
    """Factorize `column` with normalised values, so that 3 equals 3.0 and true equals 1."""
    codes, texts = table.factorize_column(column)
    values = [str(normalize_cell(text)) for text in texts]
    _validate_outcomes(table, column, codes, [value in ("", "nan") for value in values])
    return codes, values


def _validate_outcomes(table: Table, column: int, codes: Indices, is_invalid: list[bool]) -> None:
    """Raise InputError for the first row whose code is marked in `is_invalid`."""
    if any(is_invalid):
        row = int(np.array(is_invalid)[codes].argmax())
        cell = format_value(table.get_texts(column, row + 1)[row])
        raise InputError(
            f"{table.format_cell_location(row, column)}: {cell} is not a valid outcome"
        )


def _validate_success_flags(table: Table, outcome: _Outcome) -> None:
    """Raise InputError if an attack is flagged as successful on a correctly classified sample."""
    column = _find_flag_column(table, _INCORRECT_HEADER, _ATTACKED_STAGE)
    if column is None or outcome.is_inverted:
        return
    is_conflict = _mask_correct_rows(table, outcome) & _mask_correct_rows(table, _Outcome(column))
    if is_conflict.any():
        raise InputError(
            f"{table.format_cell_location(int(is_conflict.argmax()), column)}: the attack "
            f"succeeded, but {table.format_column_names([outcome.column])} marks the sample as "
            "correct; if that is from before the attack, set data.value to "
            f"{table.format_column_names([column])}, and otherwise remove a column"
        )


def _find_sample_name_columns(
    table: Table, data: DataSettings, attack_columns: list[int]
) -> list[int]:
    """Return the columns that may name models. `reshape_long_table` resolves ambiguous headers."""
    if data["name"] is None:
        ambiguous = [
            k for k in table.find_columns(MODEL_OR_ATTACK_NAMES) if _is_categorical(table, k)
        ]
        return [k for k in table.find_columns(MODEL_NAMES) or ambiguous if k not in attack_columns]
    name_columns = parse_name_setting(table, data)
    if outcome_columns := [k for k in name_columns if _is_outcome_column(table, k)]:
        raise InputError(
            f"data.name: {table.format_column_names(outcome_columns)} in {table.source} holds each "
            "sample's outcome or class, not a model; a table for one model needs no data.name"
        )
    return name_columns


def _is_categorical(table: Table, column: int) -> bool:
    return len(get_distinct_texts(table, column)) <= min(_MAX_CATEGORY_COUNT, len(table) / 2)


def _is_condition(table: Table, column: int) -> bool:
    """Return whether `column` is an experimental condition, and not a per-sample measurement."""
    header = normalize_name(table.names[column])
    if header in DATA_SET_NAMES | RUN_NAMES:
        return True
    # A numeric "norm" or "steps" is the result of the attack on one sample.
    return (header in STRENGTH_NAMES or table.is_text(column)) and _is_categorical(table, column)


def _validate_pooling(
    table: Table, key_columns: list[int], outcome: _Outcome, has_attack: bool
) -> None:
    """Raise InputError if rows that agree in `key_columns` belong to several attacks or runs."""
    if not has_attack:
        for column in set(table.find_text_columns()) - {*key_columns, *outcome.columns}:
            # A sample's own text or class may also be "clean" or "none".
            if "text" in tokenize_name(table.names[column]) or _is_outcome_column(table, column):
                continue
            if any(map(is_clean_name, get_distinct_texts(table, column)[:_MAX_CATEGORY_COUNT])):
                name = table.format_column_names([column])
                raise InputError(f"{table.source}: set data.attack to {name}")
    if id_columns := table.find_columns(SAMPLE_ID_NAMES):
        validate_unique_rows(table, key_columns + id_columns, [outcome.column])


def _validate_single_model(
    table: Table, key_columns: list[int], outcome: _Outcome, is_correct: Mask, has_attack: bool
) -> None:
    """Raise InputError if a text column may name models, in a table without a model column."""
    if table.find_columns(SAMPLE_ID_NAMES):  # _validate_pooling has found each sample only once
        return
    determinants = (
        [key_columns] if outcome.label_column is None else [key_columns, [outcome.label_column]]
    )
    for column in table.find_text_columns():
        if column in (*key_columns, *outcome.columns) or not _is_categorical(table, column):
            continue
        codes, texts = table.factorize_column(column)
        determines_outcome = len(np.unique(2 * codes + is_correct)) == len(texts)
        if not (
            determines_outcome
            or _is_outcome_column(table, column)
            or any(is_determined(table, column, columns) for columns in determinants)
        ):
            raise InputError(_format_ambiguous_column(table, column, has_attack))


def _format_ambiguous_column(table: Table, column: int, has_attack: bool) -> str:
    name, row_counts = (
        table.format_column_names([column]),
        np.bincount(table.factorize_column(column)[0]),
    )
    # Models and attacks are evaluated on the same samples, so their row counts are equal.
    if np.ptp(row_counts):
        hint = f"data.name to [] if it only describes the samples. {NAME_SETTING_HINT}"
    else:
        key, role = ("name", "models") if has_attack else ("attack", "attacks")
        hint = f"data.{key} to {name} if it names {role}"
        hint += "" if has_attack else f". {NAME_SETTING_HINT}"
        hint += ". An empty list as data.name pools all rows"
    return f"{table.source}: the role of the column {name} is ambiguous; set {hint}"
