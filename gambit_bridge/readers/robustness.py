"""Read a classification game from inline rates, a robustness table or a RobustBench directory."""

from pathlib import Path
from typing import Any

import numpy as np

from gambit_bridge.core.errors import InputError, format_value, format_values
from gambit_bridge.core.rational import Indices, Vector, to_floats, to_object_array
from gambit_bridge.core.validation import (
    apply_overrides,
    is_name,
    is_sequence,
    parse_choice,
    parse_nonnegative,
    parse_section,
    parse_vector,
    validate_sequence,
)
from gambit_bridge.games.aacg.game import AACGame
from gambit_bridge.readers.grouping import count_groups, get_distinct_texts
from gambit_bridge.readers.long_format import format_name_note
from gambit_bridge.readers.rate_polarity import RawRates, convert_to_accuracies
from gambit_bridge.readers.robustbench import read_robustbench_directory
from gambit_bridge.readers.robustness_columns import (
    WideTable,
    get_model_names,
    get_where_keys,
    is_clean_rate_column,
    resolve_name_columns,
    resolve_rate_columns,
    validate_unique_rows,
)
from gambit_bridge.readers.robustness_headers import CONDITION_NAMES, TEST_SIZE_NAMES
from gambit_bridge.readers.robustness_layouts import reshape_robustness_table
from gambit_bridge.tables.column_roles import DataSettings
from gambit_bridge.tables.row_filter import flatten_conditions
from gambit_bridge.tables.sources import TABLE_DATA_KEYS, open_table
from gambit_bridge.tables.table import Table, normalize_name, tokenize_name

_DATA_KEYS = (
    *TABLE_DATA_KEYS,
    *("name", "accuracy", "attacks", "models", "units", "values", "missing"),
    *("layout", "attack", "value", "label", "prediction", "unreliable"),
)
_SUMMARY_WORDS = {"mean", "average", "avg", "total", "median", "overall", "best", "worst"}
_SUMMARY_WORDS |= {"improvement", "gain", "difference"}


def read_robustness_game(spec: dict[str, Any], base_directory: Path) -> AACGame:
    """Return the game for a game file's keys, `spec`, whose paths start at `base_directory`."""
    if "data" not in spec:
        return AACGame(**spec)
    data = parse_section(spec.pop("data"), "data", dict.fromkeys(_DATA_KEYS))
    if inline_keys := sorted({"models", "attacks", "accuracy", "robustness"} & set(spec)):
        raise InputError(
            f"give {inline_keys[0]} or [data], not both; see the settings under [data]"
        )
    if isinstance(data["file"], str | Path) and (base_directory / data["file"]).is_dir():
        wide = read_robustbench_directory(base_directory / data["file"], data)
    else:
        table = open_table(data["file"], base_directory, data | {"where": None}, needs_header=True)
        wide = reshape_robustness_table(table, data)
        if "name" in wide.defaults:  # the setting named columns that reshaping has replaced
            data["name"] = None
    data |= {key: value for key, value in wide.defaults.items() if data[key] is None}
    if wide.test_size is not None:
        spec = {"test_size": wide.test_size} | spec
    return _build_game(wide, data, spec)


def _build_game(wide: WideTable, data: DataSettings, spec: dict[str, Any]) -> AACGame:
    table, notes = wide.table, dict(wide.notes)
    name_columns = resolve_name_columns(table, data)
    models = get_model_names(table, name_columns)
    rows = _select_model_rows(table, data, name_columns, models)
    costs = _resolve_cost_columns(table, spec)
    cost_columns = [column for column, _ in costs.values()]
    excluded = (
        name_columns + cost_columns + table.find_columns(TEST_SIZE_NAMES | get_where_keys(data))
    )
    excluded += [
        k for k in table.find_columns(CONDITION_NAMES) if len(get_distinct_texts(table, k)) == 1
    ]
    clean_columns, attack_columns = resolve_rate_columns(table, data, excluded)
    values = {k: table.parse_rationals(k) for k in clean_columns + attack_columns + cost_columns}
    rows, attack_columns, dropped_names = _drop_missing(
        table, data, models, rows, values, attack_columns
    )
    if dropped_names:
        notes["left out, for missing cells"] = format_values(dropped_names, 1000)
    rate_values = {k: values[k] for k in clean_columns + attack_columns}
    rates, units = table.normalize_rates(rate_values, data["units"], rows)
    section_titles = [models[row] for row in _find_name_only_rows(table, name_columns)]
    raw_rates = RawRates(
        table.source,
        clean=rates[0] if clean_columns else _parse_inline_accuracy(data["accuracy"], models, rows),
        attacked=np.column_stack(rates[len(clean_columns) :]),
        clean_name=wide.get_polarity_header(clean_columns[0]) if clean_columns else None,
        attack_names=list(map(wide.get_polarity_header, attack_columns)),
        title=" ".join([table.title, *section_titles]).strip(),
    )
    accuracy, robustness, polarity_note = convert_to_accuracies(raw_rates, data["values"])

    notes |= {f"{setting} column": table.names[k] for setting, (k, _) in costs.items()}
    overrides = {setting: values[k][rows] * scale for setting, (k, scale) in costs.items()}
    if ignored := [k for k in table.find_text_columns() if k not in name_columns]:
        notes["ignored text columns"] = table.format_column_names(ignored)
    name_headers = [table.names[k] or "(unnamed)" for k in name_columns]
    clean_header = table.names[clean_columns[0]] if clean_columns else "as given"
    columns_note = (
        f"{wide.name_note or format_name_note(name_headers)}; accuracy {clean_header}; "
        f"attacks {table.format_column_names(attack_columns)}"
    )
    units = f"{units}; {polarity_note}" if polarity_note else units
    return AACGame(
        **apply_overrides(spec, overrides),
        models=[models[row] for row in rows],
        attacks=[table.names[k] for k in attack_columns],
        accuracy=accuracy,
        robustness=robustness,
        notes={"data": table.source, "columns": columns_note, "units": units, **notes},
    )


def _parse_inline_accuracy(accuracy: Any, models: list[str], rows: Indices) -> Vector:
    """Return the clean accuracies of the `models` at `rows`, as fractions.

    `accuracy` is the value of ``data.accuracy``: a number, a list, or a mapping by model name.
    """
    if hasattr(accuracy, "items"):
        by_name = dict(flatten_conditions(dict(accuracy.items())))
        by_key = {normalize_name(name): value for name, value in by_name.items()}
        entries = [by_name.get(models[k], by_key.get(normalize_name(models[k]))) for k in rows]
        if None in entries:
            model = models[rows[entries.index(None)]]
            raise InputError(f"data.accuracy lacks the model {format_value(model)}")
    elif is_sequence(accuracy):
        sequence = validate_sequence(accuracy, "data.accuracy", len(models), "model")
        entries = [sequence[row] for row in rows]
    else:
        entries = [accuracy] * len(rows)
    texts = list(map(str, entries))
    values = to_object_array(parse_nonnegative(t.removesuffix("%"), "data.accuracy") for t in texts)
    is_percent = [value > 1 or text.endswith("%") for value, text in zip(values, texts)]
    if any(is_percent) != all(is_percent):
        raise InputError(f"data.accuracy mixes fractions and percentages: {format_value(accuracy)}")
    fractions = values / 100 if any(is_percent) else values
    return parse_vector(fractions, "data.accuracy", is_probability=True)


def _resolve_cost_columns(table: Table, spec: dict[str, Any]) -> dict[str, tuple[int, Any]]:
    """Return the column index and scale factor of each defender cost that names a column."""
    costs = {}
    for name in ("initial_cost", "ongoing_cost"):
        setting = f"defender.{name}"
        value = spec["defender"].get(name) if isinstance(spec.get("defender"), dict) else None
        value = {"column": value} if is_name(value) else value
        if isinstance(value, dict):
            value = parse_section(value, setting, {"column": "", "scale": 1})
            scale = parse_nonnegative(value["scale"], f"{setting}.scale")
            costs[setting] = table.get_column_index(value["column"], setting), scale
    return costs


def _is_summary_row(name: str) -> bool:
    """Return whether the row `name` is probably an aggregate or a second header, not a model."""
    words = tokenize_name(name) - {"std", "sd"}
    return normalize_name(name) in {"", "eps", "epsilon"} or (
        bool(words) and words <= _SUMMARY_WORDS
    )


def _find_name_only_rows(table: Table, name_columns: list[int]) -> list[int]:
    """Return the rows that are empty outside `name_columns`, such as section titles."""
    texts = table.join_columns([k for k in range(len(table.names)) if k not in name_columns])
    return [row for row, text in enumerate(texts) if not text]


def _select_model_rows(
    table: Table, data: DataSettings, name_columns: list[int], models: list[str]
) -> Indices:
    """Return one row for each model in ``data.models``, or by default for each of `models`."""
    rows = np.arange(len(table))
    if data["models"] is not None:
        # Model names are matched by the same rules as column names.
        lookup = Table(table.source, list(dict.fromkeys(models)), [[]])
        indices = lookup.get_column_indices(data["models"], "data.models")
        requested = {lookup.names[k] for k in indices}
        rows = rows[[name in requested for name in models]]
    elif summaries := list(filter(_is_summary_row, models)):
        raise InputError(
            f"{table.source}: the row {format_value(summaries[0])} seems not to be a model; remove "
            "it, or set data.models to a list of those that are"
        )
    else:
        title_rows = _find_name_only_rows(table, name_columns)
        if len(title_rows) > 1 and title_rows[0] == 0 and not data["missing"]:
            titles = format_values(models[row] for row in title_rows)
            raise InputError(
                f"{table.source} is divided into sections, {titles}. Keep one, or set data.models "
                "to a list of models that were tested under the same conditions"
            )
    selected = table.select_rows(rows)
    # Rows of one model under attacks of several strengths have the same clean accuracy.
    clean_columns = [k for k in range(len(table.names)) if is_clean_rate_column(table, k)]
    may_be_models = count_groups(selected, name_columns + clean_columns) == len(rows)
    validate_unique_rows(selected, name_columns, clean_columns, may_be_models)
    return rows


def _drop_missing(
    table: Table,
    data: DataSettings,
    models: list[str],
    rows: Indices,
    values: dict[int, Vector],
    attack_columns: list[int],
) -> tuple[Indices, list[int], list[str]]:
    """Apply ``data.missing`` to `values`, the parsed columns by index.

    Return the remaining `rows` and `attack_columns`, and the dropped models' and attacks' names.
    """
    is_missing = {k: np.isnan(to_floats(column[rows])) for k, column in values.items()}
    modes = ("drop_models", "drop_attacks")
    mode = data["missing"] and parse_choice(data["missing"], "data.missing", modes)
    dropped_columns = [k for k in attack_columns if is_missing[k].any() and mode == "drop_attacks"]
    columns = [k for k in values if k not in dropped_columns]
    is_incomplete = np.any([is_missing[k] for k in columns], axis=0)
    if is_incomplete.any() and mode != "drop_models":
        index = int(is_incomplete.argmax())
        row, column = rows[index], next(k for k in columns if is_missing[k][index])
        choices = [] if is_incomplete.all() else ["drop_models"]
        if column in attack_columns and not all(is_missing[k].any() for k in attack_columns):
            choices.append("drop_attacks")
        raise InputError(
            f"{table.source}: the cell in row {table.get_row_number(row)} "
            f"({format_value(models[row])}), column {format_value(table.names[column])} is "
            "missing; "
            + (f"set data.missing to {' or '.join(choices)}" if choices else "fill it in")
        )
    if is_incomplete.all() or len(dropped_columns) == len(attack_columns):
        raise InputError(f"{table.source}: nothing is left once missing cells are dropped")
    names = [models[row] for row in rows[is_incomplete]] + [table.names[k] for k in dropped_columns]
    return rows[~is_incomplete], [k for k in attack_columns if k in columns], names
