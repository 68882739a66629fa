"""Reshape a table with a row per model and attack. The clean rate is a row or a column."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gambit_bridge.core.errors import InputError, format_values
from gambit_bridge.core.rational import Mask
from gambit_bridge.readers.grouping import (
    count_groups,
    format_where_hint,
    get_distinct_texts,
    is_determined,
)
from gambit_bridge.readers.robustness_columns import (
    EXPLICIT_ATTACK_ROLE,
    NAME_SETTING_HINT,
    WideTable,
    filter_keeping_clean_rows,
    get_model_names,
    get_where_keys,
    has_inline_accuracy,
    has_known_attacks,
    is_clean_rate_column,
    is_other_metric_column,
    is_per_model_accuracy,
    mask_named_clean_rows,
    mask_zero_strength_rows,
    parse_name_setting,
    read_test_size,
    validate_unique_rows,
)
from gambit_bridge.readers.robustness_headers import (
    ANNOTATION_NAMES,
    ATTACK_NAMES,
    CONDITION_NAMES,
    DATA_SET_NAMES,
    MODEL_NAMES,
    MODEL_OR_ATTACK_NAMES,
    RUN_NAMES,
    SOURCE_MODEL_NAMES,
    STRENGTH_NAMES,
    TEST_SIZE_NAMES,
    has_unattacked_word,
    infer_polarity,
    is_clean_name,
    is_measure_name,
    is_other_metric_name,
)
from gambit_bridge.tables.column_roles import ColumnRole, DataSettings
from gambit_bridge.tables.table import Table, normalize_name

type _RateRecord = tuple[str, str, str]  # the model, the wide table's column, and the rate's text

_VALUE_NAMES = {
    "robustaccuracy",
    "robustacc",
    "robustness",
    "advacc",
    "adversarialaccuracy",
    "value",
}
_COUNT_NAMES = {
    prefix + stem
    for prefix in ("", "n", "num")
    for stem in ("correct", "wrong", "errors", "successes")
}


def find_rate_columns(table: Table) -> list[int]:
    """Return the numeric columns that no header identifies as a setting or another metric."""
    label_columns = table.find_columns(MODEL_NAMES | ATTACK_NAMES)
    return [
        column
        for column, name in enumerate(table.names)
        if column not in label_columns
        and not table.is_text(column)
        and (is_clean_rate_column(table, column) or not is_other_metric_name(name))
    ]


def _infer_attack_columns(
    table: Table, data: DataSettings, _excluded: Collection[int]
) -> list[int]:
    """Return the columns that name the attack and the model that it was crafted on."""
    target_columns = table.find_columns(MODEL_NAMES | {"target"})
    source_columns = [
        k
        for k in table.find_columns(SOURCE_MODEL_NAMES)
        if any(
            set(get_distinct_texts(table, k)) & set(get_distinct_texts(table, j))
            for j in target_columns
        )
    ]
    return (
        table.find_columns(ATTACK_NAMES)[:1] or _find_attack_by_clean_row(table, data)
    ) + source_columns


def _find_attack_by_clean_row(table: Table, data: DataSettings) -> list[int]:
    """Return the first text column if it labels a clean row and all rates are named as measures."""
    rate_names = [table.names[column] for column in find_rate_columns(table)]
    if (
        not rate_names
        or not all(map(is_measure_name, rate_names))
        or any(map(has_unattacked_word, rate_names))
        or (len(rate_names) > 1 and data["layout"] != "long")
        or table.find_columns(STRENGTH_NAMES)
        or has_inline_accuracy(table, data)
    ):
        return []
    excluded = table.find_columns(CONDITION_NAMES | MODEL_NAMES)
    columns = [column for column in table.find_text_columns() if column not in excluded][:1]
    return columns if mask_named_clean_rows(table, data, columns).any() else []


ATTACK_ROLE = replace(EXPLICIT_ATTACK_ROLE, infer=_infer_attack_columns, is_composite=True)


def _is_accuracy_setting(name: str, data: DataSettings) -> bool:
    return normalize_name(name) == normalize_name(data["accuracy"] or "")


def _infer_value_columns(table: Table, data: DataSettings, excluded: Collection[int]) -> list[int]:
    """Return the columns whose headers are the strongest evidence of rates under attack."""
    names = {
        k: name
        for k, name in enumerate(table.names)
        if k not in excluded and not table.is_text(k) and not is_other_metric_column(table, k)
        if not has_unattacked_word(name) and not _is_accuracy_setting(name, data)
    }
    errors = [k for k in names if infer_polarity(names[k]) == "error"]
    standard = [k for k in names if normalize_name(names[k]) in _VALUE_NAMES]
    specific = [k for k in names if not is_clean_name(names[k])]
    generic = [k for k in names if normalize_name(names[k]) in ("accuracy", "acc")]
    if str(data["values"]).casefold() in ("success_rate", "error"):
        columns = [k for k in errors if k in specific] or errors or specific or list(names)
    elif standard or set(specific) <= set(errors):
        columns = standard or generic or specific or list(names)
    else:
        columns = [k for k in specific if infer_polarity(names[k]) == "accuracy"]
        columns = columns or generic or specific
    if len(columns) > 1 and ATTACK_ROLE.resolve_columns(table, data):
        # A rate under attack varies with the attack.
        model_columns = table.find_columns(MODEL_NAMES)
        columns = [k for k in columns if not is_determined(table, k, model_columns)] or columns
    return columns


def _format_value_error(table: Table, data: DataSettings, excluded: Collection[int]) -> str:
    columns = _infer_value_columns(table, data, excluded)
    choices = f", among {table.format_column_names(columns)}" if columns else ""
    return f"{table.source}: set data.value to the column of attacked rates{choices}"


VALUE_ROLE = ColumnRole(
    "value", "the rate under attack", infer=_infer_value_columns, format_error=_format_value_error
)


def melt_attack_columns(table: Table, data: DataSettings) -> Table:
    """Convert a row per strength and a column per attack to a row per strength and attack."""
    if (
        data["value"] is not None
        or ATTACK_ROLE.resolve_columns(table, data)
        or not table.find_columns(STRENGTH_NAMES)
    ):
        return table
    attack_columns = [
        column
        for column in find_rate_columns(table)
        if not is_clean_name(name := table.names[column]) and not is_measure_name(name)
    ]
    if len(attack_columns) < 2:
        return table
    keys = table.select_columns([k for k in range(len(table.names)) if k not in attack_columns])
    keys = keys.select_rows(np.tile(np.arange(len(table)), len(attack_columns)))
    attack_names = [table.names[column] for column in attack_columns for _ in range(len(table))]
    values = [text for column in attack_columns for text in table.get_texts(column)]
    return replace(
        keys, names=[*keys.names, "attack", "value"], cells=[*keys.cells, attack_names, values]
    )


def mask_clean_rows(table: Table, data: DataSettings) -> Mask:
    """Return the rows that are named as clean, or else those of strength 0."""
    attack_columns = ATTACK_ROLE.resolve_columns(table, data)
    if (is_clean := mask_named_clean_rows(table, data, attack_columns)).any():
        return is_clean
    if strength_columns := _infer_strength_columns(table, data):
        return np.asarray(table.parse_floats(strength_columns[0]) == 0)
    return mask_zero_strength_rows(table, [] if data["accuracy"] is None else attack_columns)


def _infer_strength_columns(table: Table, data: DataSettings) -> list[int]:
    """Return the ``data.where`` columns at whose value 0 all attacks give the maximum accuracy."""
    where_columns = table.find_columns(get_where_keys(data) - CONDITION_NAMES - MODEL_NAMES)
    if not where_columns or table.find_columns(STRENGTH_NAMES):
        return []
    attack_columns = ATTACK_ROLE.resolve_columns(table, data)
    rates = [k for k in find_rate_columns(table) if is_measure_name(table.names[k])]
    if not rates or any(has_unattacked_word(table.names[k]) for k in rates):
        return []
    key_columns = _find_names_by_header(table, data, attack_columns) + table.find_columns(
        CONDITION_NAMES
    )

    def is_strength(column: int) -> bool:
        zero_rows = table.select_rows(np.flatnonzero(table.parse_floats(column) == 0))
        return (
            len(zero_rows) > 0
            and count_groups(zero_rows, attack_columns) > 1
            and is_determined(zero_rows, rates[0], key_columns)
            and zero_rows.parse_floats(rates[0]).max() == table.parse_floats(rates[0]).max()
        )

    return [k for k in where_columns if table.is_numeric(k) and is_strength(k)]


def filter_long_table(table: Table, data: DataSettings) -> Table:
    """Return the rows that ``data.where`` selects, and their clean rows."""
    required = ATTACK_ROLE.resolve_columns(table, data) + table.find_columns(
        MODEL_NAMES | STRENGTH_NAMES
    )
    required += parse_name_setting(table, data) + _infer_strength_columns(table, data)
    return filter_keeping_clean_rows(table, data, required, mask_clean_rows(table, data))


def _find_names_by_header(table: Table, data: DataSettings, attack_columns: list[int]) -> list[int]:
    """Return the columns that ``data.name`` or their own header identifies as model names."""
    if data["name"] is not None:
        return parse_name_setting(table, data)
    columns = table.find_columns(MODEL_NAMES) or table.find_columns(
        MODEL_OR_ATTACK_NAMES if attack_columns else ()
    )
    return [column for column in columns if column not in attack_columns]


def _find_names_by_content(
    table: Table,
    data: DataSettings,
    attack_columns: list[int],
    candidates: list[int],
    clean_cells: tuple[Table, int],
) -> list[int]:
    """Return the model columns, including those `candidates` that the clean accuracy depends on.

    The clean accuracy depends on the model and not on the attack. `clean_cells` holds its rows and
    column index. A candidate that separates rows without such evidence raises InputError.
    """
    name_columns = _find_names_by_header(table, data, attack_columns)
    if data["name"] is not None:
        return name_columns
    for column in candidates:
        if is_determined(
            table, column, name_columns + attack_columns + table.find_columns(CONDITION_NAMES)
        ):
            continue
        is_per_model = is_per_model_accuracy(data["accuracy"])
        may_name_models = is_per_model or _affects_accuracy(*clean_cells, column, name_columns)
        if not attack_columns and has_known_attacks(table, column):
            may_name_models = False  # each attack may have been run on its own subset
        is_row_label = bool(attack_columns) and column < min(attack_columns)
        if not (
            may_name_models
            and (is_row_label or column in table.find_columns(MODEL_OR_ATTACK_NAMES))
        ):
            hint = _format_role_hint(
                table, data, attack_columns, name_columns, column, may_name_models
            )
            raise InputError(
                f"{table.source}: the role of the column {table.format_column_names([column])} is "
                f"ambiguous; {hint}"
            )
        name_columns = sorted([*name_columns, column])
    return name_columns


def _affects_accuracy(clean: Table, rate_column: int, column: int, name_columns: list[int]) -> bool:
    """Return whether the clean rate in `rate_column` depends on `column`, given `name_columns`."""
    key_columns = name_columns + clean.find_columns(DATA_SET_NAMES | RUN_NAMES)
    if not len(clean) or is_determined(clean, rate_column, key_columns):
        return False
    # If the rate varies with another column only, it occurs with every value of `column`.
    independent_count = count_groups(clean, [*key_columns, rate_column]) * count_groups(
        clean, [column]
    )
    return count_groups(clean, [*key_columns, rate_column, column]) < independent_count


def _format_role_hint(
    table: Table,
    data: DataSettings,
    attack_columns: list[int],
    name_columns: list[int],
    column: int,
    may_name_models: bool,
) -> str:
    """Return the settings that would add `column` to `attack_columns` or to `name_columns`."""
    name_value, attack_value = (
        ",".join(table.names[k] for k in (*columns, column))
        for columns in (name_columns, attack_columns)
    )
    model_hint = f"data.name to {name_value!r} if it names models"
    attack_hint = f"data.attack to {attack_value!r} if it names attacks"
    if attack_columns:
        role_hint = model_hint if may_name_models else attack_hint
        hint = f"set {role_hint}, or {format_where_hint(table, [column])}"
    else:
        hint = "set data.layout to long, and " if data["layout"] is None else "set "
        hint += f"{attack_hint}, or set {model_hint}" if may_name_models else attack_hint
    return hint if may_name_models else f"{hint}. {NAME_SETTING_HINT}"


def _resolve_value_column(table: Table, data: DataSettings, excluded: list[int]) -> int:
    (column,) = VALUE_ROLE.resolve_columns(table, data, excluded)
    has_count_header = data["value"] is None and normalize_name(table.names[column]) in _COUNT_NAMES
    if has_count_header and np.nanmax(table.parse_floats(column), initial=0) > 1:
        raise InputError(
            f"{table.source}: {table.format_column_names([column])} seems to count samples; divide "
            "it by their number, or name it as data.value if it is a percentage"
        )
    return column


def reshape_long_table(table: Table, data: DataSettings) -> WideTable:
    """Pivot `table`, to which ``data.where`` has been applied, to a row per model."""
    attack_columns = ATTACK_ROLE.resolve_columns(table, data)
    excluded = attack_columns + table.find_columns(CONDITION_NAMES | TEST_SIZE_NAMES)
    excluded += _infer_strength_columns(table, data)
    body_columns = [k for k in range(len(table.names)) if k not in excluded]
    name_columns = _find_names_by_header(table, data, attack_columns)
    value_column = _resolve_value_column(table, data, excluded + name_columns)
    value_header = table.names[value_column]
    clean_columns = [
        k
        for k in body_columns
        if k not in (*name_columns, value_column) and not table.is_text(k)
        if _is_accuracy_setting(table.names[k], data) or is_clean_rate_column(table, k)
    ]
    rate_columns = [value_column, *clean_columns]

    is_clean = mask_clean_rows(table, data)
    clean = table.select_rows(np.flatnonzero(is_clean))
    label_columns = [
        k for k in body_columns if k not in rate_columns and (k == 0 or table.is_text(k))
    ]
    candidates = [k for k in label_columns if k not in table.find_columns(ANNOTATION_NAMES)]
    clean_cells = (table, clean_columns[0]) if clean_columns else (clean, value_column)
    name_columns = _find_names_by_content(table, data, attack_columns, candidates, clean_cells)
    if not attack_columns and data["layout"] == "long" and not table.find_columns(STRENGTH_NAMES):
        raise InputError(f"{table.source}: set data.attack to the column that names the attacks")

    has_named_clean_rows = mask_named_clean_rows(table, data, attack_columns).any()
    is_zero_strength_attack = is_clean.all() and not has_named_clean_rows  # data.where selected it
    attacked = table if is_zero_strength_attack else table.select_rows(np.flatnonzero(~is_clean))
    records: list[_RateRecord] = []
    if len(attacked):
        validate_unique_rows(attacked, name_columns + attack_columns, rate_columns)
        attacks = attacked.join_columns(attack_columns) or ["attack"] * len(attacked)
        records += zip(
            get_model_names(attacked, name_columns), attacks, attacked.get_texts(value_column)
        )
    if not has_inline_accuracy(table, data):
        for k in clean_columns:
            records += _collect_clean_rates(table, name_columns, k, [table.names[k]] * len(table))
        # A success rate of 0 in the clean rows is no evidence of the clean error rate.
        is_success_rate = infer_polarity(value_header) == "error" and not is_clean_name(
            value_header
        )
        if (
            len(clean)
            and not clean_columns
            and (not is_success_rate or clean.parse_floats(value_column).any())
        ):
            headers = (
                clean.join_columns(attack_columns[:1])
                if has_named_clean_rows
                else ["clean"] * len(clean)
            )
            records += _collect_clean_rates(clean, name_columns, value_column, headers)

    wide = _pivot_records(table, records)
    attack_names = table.format_column_names(attack_columns)
    attack_note = f"attacks in {attack_names}" if attack_columns else "one attack"
    notes = {"layout": f"long, with {attack_note} and rates in {value_header}"}
    if ignored := [k for k in label_columns if k not in name_columns and table.is_text(k)]:
        notes["ignored text columns"] = table.format_column_names(ignored)
    clean_headers = [table.names[k] for k in clean_columns]
    return WideTable(
        wide,
        defaults={"name": "model"},
        notes=notes,
        group_headers={name: value_header for name in wide.names[1:] if name not in clean_headers},
        test_size=read_test_size(table),
        name_note=format_name_note([table.names[k] for k in name_columns]),
    )


def format_name_note(headers: list[str]) -> str:
    return f"name {', '.join(headers)}" if headers else "one model"


def _collect_clean_rates(
    table: Table, name_columns: list[int], column: int, headers: list[str]
) -> list[_RateRecord]:
    """Return a record per model and header for the rates in `column`. Repeats must be equal."""
    records = zip(get_model_names(table, name_columns), headers, table.get_texts(column))
    rows = {record: row for row, record in enumerate(records) if record[2]}
    if len({record[:2] for record in rows}) < len(rows):
        if not name_columns and not table.find_columns(DATA_SET_NAMES | RUN_NAMES):
            raise InputError(
                f"{table.source}: the clean accuracy in {table.format_column_names([column])} "
                "differs between rows; for one model, give data.accuracy as a number. "
                + NAME_SETTING_HINT
            )
        validate_unique_rows(table.select_rows(np.array([*rows.values()])), name_columns, [column])
    return list(rows)


def _pivot_records(table: Table, records: list[_RateRecord]) -> Table:
    """Return `table` with its cells replaced by a row per model in `records`."""
    if not records:
        raise InputError(f"{table.source} has no row for an attack")
    rates = {(model, header): rate for model, header, rate in records}
    models, headers = (list(dict.fromkeys(names)) for names in zip(*rates))
    for names in (models, headers):
        spellings: dict[str, str] = {}
        for name in names:
            if (other := spellings.setdefault(name.casefold(), name)) != name:
                raise InputError(
                    f"{table.source} has both {format_values([other, name])}; spell them alike"
                )
    cells = [[rates.get((model, header), "") for model in models] for header in headers]
    return table.replace_columns(["model", *headers], [models, *cells])
