"""Read an ROC game from inline rates, an ROC table of rates or counts, or labelled scores."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import Game
from gambit_bridge.core.rational import Vector, to_floats
from gambit_bridge.core.validation import apply_overrides, is_name, is_sequence, parse_section
from gambit_bridge.games.roc.curve import (
    MAX_EXACT_POINTS,
    apply_amounts,
    build_curve_arguments,
    compute_auc,
    validate_auc,
)
from gambit_bridge.games.roc.events import ClassSizes, SampleSize, validate_detector_names
from gambit_bridge.games.roc.game import INTENSITIES, ROCGame
from gambit_bridge.readers.grouping import validate_single_curve
from gambit_bridge.readers.predictions import build_measured_game
from gambit_bridge.readers.scores import SCORE_KEYS, list_second_file_keys, read_scores
from gambit_bridge.tables.column_roles import ColumnRole, DataSettings
from gambit_bridge.tables.sources import TABLE_DATA_KEYS, open_table
from gambit_bridge.tables.table import Table, tokenize_name

_COMPLEMENT_KEYS = {"fpr": "tnr", "tpr": "fnr"}
_RATE_KEYS = ("fpr", "tpr", "tnr", "fnr")
_ROC_TABLE_KEYS = (*_RATE_KEYS, "threshold", "units", "direction")
_THRESHOLD_NAMES = {
    *("threshold", "thresholds", "thr", "thresh", "decisionthreshold", "scorethreshold"),
    *("cut", "cuts", "cutoff", "cutoffs", "cutpoint", "cutpoints", "alphavalues"),
}
_COUNT_NAMES = (
    {"fp", "falsepositive", "falsepositives"},
    {"tn", "truenegative", "truenegatives"},
    {"tp", "truepositive", "truepositives"},
    {"fn", "falsenegative", "falsenegatives"},
)
# Weka's "Fallout" is omitted because it is not the false-positive rate.
_RATE_NAMES = {
    "fpr": {"fpr", "falsepositiverate", "fprate", "1specificity", "falsealarmrate"},
    "tnr": {"specificity", "specificities", "spec", "tnr", "truenegativerate"},
    "tpr": {"tpr", "truepositiverate", "tprate", "sensitivity", "sensitivities", "sens"},
    "fnr": {"fnr", "falsenegativerate", "missrate"},
}
_RECALL_NAMES = {"recall", "detectionrate", "hitrate"}
# Which of these counts false alarms depends on whether attacks are "accepted" or "detected".
_AMBIGUOUS_RATE_NAMES = {
    *("far", "frr", "fmr", "fnmr", "apcer", "bpcer", "pfa", "pmiss", "pfr"),
    *("falseacceptrate", "falseacceptancerate", "falserejectrate", "falserejectionrate"),
    *("falsematchrate", "falsenonmatchrate"),
}
_OTHER_METRIC_WORDS = {
    *("precision", "ppv", "npv", "fdr", "accuracy", "acc", "f1", "fmeasure", "fscore", "mcc"),
    *("auc", "lift", "youden", "fallout"),
}
_COUNT_SUM_TOLERANCE = 1e-4  # tools print weighted counts to a few digits


@dataclass(frozen=True)
class _CurveData:
    arguments: dict[str, Any]  # for ROCGame
    notes: dict[str, str]
    direction_hint: str  # the settings to check if the AUC is below 0.5


def parse_data_settings(section: object) -> DataSettings:
    keys = [*TABLE_DATA_KEYS, *_ROC_TABLE_KEYS, *SCORE_KEYS]
    return parse_section(section, "data", dict.fromkeys(keys))


def read_roc_game(spec: dict[str, Any], base_directory: Path, *, refine_grid: bool) -> Game:
    """Return the game for a game file's keys, `spec`, whose paths start at `base_directory`."""
    if "data" not in spec:
        return ROCGame(**spec)
    data = parse_data_settings(spec.pop("data"))
    if inline_keys := [key for key in ("fpr", "tpr", "thresholds") if key in spec]:
        raise InputError(f"give {inline_keys[0]} or [data], not both")
    data["direction"] = data["direction"] or spec.pop("direction", None)
    if is_sequence(data["score"]):  # fail before a large file is read
        validate_detector_names(list(map(str, data["score"])), "data.score")
    # With a second file, a condition's column may be in either table.
    where = None if list_second_file_keys(data) else data["where"]
    table = open_table(data["file"], base_directory, data | {"where": where})
    if _is_roc_table(table, data):
        return _build_game_from_roc_table(table, data, spec)
    _validate_unset(data, ("units", "threshold"), f"{table.source} holds scores")
    if column_settings := _get_column_settings(spec):
        setting, name = column_settings.popitem()
        raise InputError(f"{setting} is {name!r}, but only an ROC table has a column per point")
    scores = read_scores(table, data, base_directory)
    notes, hint = {"data": table.source, **scores.notes}, scores.direction_hint
    del table  # reduces peak memory: the cells may be larger than the curve
    if not scores.events.is_single_curve:
        spec["notes"] = notes
        return build_measured_game(
            scores.events, data["direction"], hint, spec, "data.", refine_grid=refine_grid
        )
    curve = build_curve_arguments(scores.events, data["direction"], hint, "data.")
    arguments = apply_amounts({**spec, **curve, "notes": notes}, scores.events.attacks)
    del scores  # reduces peak memory while the game is built
    return ROCGame(**arguments)


def _validate_unset(data: DataSettings, keys: tuple[str, ...], reason: str) -> None:
    for key in keys:
        if data[key] is not None:
            raise InputError(f"data.{key} does not apply: {reason}")


def _get_column_settings(spec: dict[str, Any]) -> dict[str, str]:
    """Return the per-point parameters in `spec` whose value is a column name, by dotted key."""
    values = {"intensity": spec.get("intensity")}
    for player, name in (("defender", "miss_cost"), ("attacker", "reward")):
        if isinstance(spec.get(player), dict):
            values[f"{player}.{name}"] = spec[player].get(name)
    return {
        setting: value
        for setting, value in values.items()
        if is_name(value) and not (setting == "intensity" and value.lower() in INTENSITIES)
    }


def _has_rate_setting(data: DataSettings) -> bool:
    return any(data[key] is not None for key in _RATE_KEYS)


def _is_roc_table(table: Table, data: DataSettings) -> bool:
    if data["label"] is not None or data["score"] is not None:
        return False
    return (
        _has_rate_setting(data)
        or len(table.find_columns(_AMBIGUOUS_RATE_NAMES)) > 1
        or any(map(table.find_columns, _RATE_NAMES.values()))
        or sum(bool(table.find_columns(names)) for names in _COUNT_NAMES) > 1
    )


def _build_game_from_roc_table(table: Table, data: DataSettings, spec: dict[str, Any]) -> ROCGame:
    _validate_unset(data, SCORE_KEYS, f"{table.source} is an ROC table")
    use_rationals, column_settings = len(table) <= MAX_EXACT_POINTS, _get_column_settings(spec)
    curve = _read_curve(table, data, use_rationals)
    overrides = {
        setting: table.parse_required_numbers(table.get_column_index(name, setting), use_rationals)
        for setting, name in column_settings.items()
    }
    notes = {"data": table.source, **curve.notes}
    notes |= {f"{setting} column": name for setting, name in column_settings.items()}
    game = ROCGame(**apply_overrides(spec, overrides) | curve.arguments, notes=notes)
    if data["direction"] is None:
        validate_auc(compute_auc(game.fpr, game.tpr), curve.direction_hint)
    return game


def _read_curve(table: Table, data: DataSettings, use_rationals: bool) -> _CurveData:
    """Return the curve in an ROC table. Counts take precedence, since tools round their rates."""
    threshold_columns = _THRESHOLD_ROLE.resolve_columns(table, data)
    count_columns = [table.find_columns(names) for names in _COUNT_NAMES]
    sizes: ClassSizes | None = None
    hint = "export it again, with the attacks as the positive class and the correct score direction"
    if not _has_rate_setting(data) and all(len(matches) == 1 for matches in count_columns):
        columns, units = [matches[0] for matches in count_columns], "counts"
        rates, sizes = _parse_counts(table, columns, threshold_columns, use_rationals)
    else:
        resolved = [_resolve_rate_column(table, data, key) for key in _COMPLEMENT_KEYS]
        columns, is_complement = map(list, zip(*resolved))
        if columns[0] == columns[1]:
            raise InputError("data.fpr and data.tpr must be different columns")
        values = {column: table.parse_required_numbers(column, use_rationals) for column in columns}
        rates, units = table.normalize_rates(values, data["units"], np.arange(len(table)))
        rates = [1 - rate if invert else rate for rate, invert in zip(rates, is_complement)]
        fpr, tpr = map(to_floats, rates)
        validate_single_curve(table, fpr, tpr, columns + threshold_columns)
        if not any(is_complement):
            fpr_name, tpr_name = (table.format_column_names([k]) for k in columns)
            hint = (
                f"if its columns are swapped, set data.fpr to {tpr_name} and data.tpr to "
                f"{fpr_name}; otherwise {hint}"
            )
    thresholds = [table.parse_required_numbers(k, use_rationals=False) for k in threshold_columns]
    arguments = {
        "fpr": rates[0],
        "tpr": rates[1],
        "thresholds": thresholds[0] if thresholds else None,
        "direction": data["direction"],
        "sizes": sizes,
    }
    names = ", ".join(table.names[k] for k in columns + threshold_columns)
    return _CurveData(arguments, {"columns": names, "units": units}, hint)


def _resolve_rate_column(table: Table, data: DataSettings, key: str) -> tuple[int, bool]:
    """Return the column for the rate `key`, and whether it holds 1 minus that rate."""
    complement_key = _COMPLEMENT_KEYS[key]
    if columns := _RATE_ROLES[complement_key].resolve_columns(table, data):
        return columns[0], True
    (column,) = _RATE_ROLES[key].resolve_columns(table, data)
    return column, column in table.find_columns(_RATE_NAMES[complement_key])


def _format_rate_error(
    key: str, table: Table, data: DataSettings, _excluded: Collection[int]
) -> str | None:
    """Return the message for a table without the rate `key`, listing columns that may hold it."""
    if _RATE_ROLES[key].find_candidates(table, data):
        return None
    if len(columns := table.find_columns(_AMBIGUOUS_RATE_NAMES)) > 1:
        return (
            f"{table.source}: which of {table.format_column_names(columns)} is the false-positive "
            "rate, the fraction of benign events that raise an alarm? Name it in data.fpr, and the "
            "fraction of attacks that are missed in data.fnr"
        )
    known_names = _THRESHOLD_NAMES.union(_RECALL_NAMES, *_COUNT_NAMES, *_RATE_NAMES.values())
    excluded = table.find_columns(known_names)
    for role in (*_RATE_ROLES.values(), _THRESHOLD_ROLE):
        excluded += role.get_explicit_columns(table, data)
    columns = [
        k
        for k, name in enumerate(table.names)
        if k not in excluded
        and table.is_numeric(k)
        and not tokenize_name(name) & _OTHER_METRIC_WORDS
    ]
    cause = f"{table.source} has no column for {key}"
    if not columns:
        return f"{cause}; save it with both rates, or with the counts tp, fp, tn and fn"
    return (
        f"{cause}; set data.{key} to the one of these that holds it: "
        f"{table.format_column_names(columns)}. If that holds 1 - {key}, use "
        f"data.{_COMPLEMENT_KEYS[key]} instead"
    )


_THRESHOLD_ROLE = ColumnRole("threshold", "the threshold", names=(_THRESHOLD_NAMES,))
_RATE_ROLES: dict[str, ColumnRole] = {
    "fpr": ColumnRole(
        "fpr",
        "the false-positive rate",
        names=(_RATE_NAMES["fpr"], _RATE_NAMES["tnr"]),
        format_error=partial(_format_rate_error, "fpr"),
    ),
    "tpr": ColumnRole(
        "tpr",
        "the true-positive rate",
        names=(_RATE_NAMES["tpr"], _RATE_NAMES["fnr"], _RECALL_NAMES),
        format_error=partial(_format_rate_error, "tpr"),
    ),
    "tnr": ColumnRole("tnr", "the true-negative rate"),
    "fnr": ColumnRole("fnr", "the false-negative rate"),
}


def _parse_counts(
    table: Table, columns: list[int], threshold_columns: list[int], use_rationals: bool
) -> tuple[list[Vector], ClassSizes]:
    """Return both rates and the class sizes, from the `columns` of fp, tn, tp and fn."""
    fp, tn, tp, fn = counts = [table.parse_required_numbers(k, use_rationals) for k in columns]
    # The axes are the true class, the predicted class and the row.
    matrices = np.array([to_floats(column) for column in counts]).reshape(2, 2, -1)
    totals = matrices.sum(axis=1)
    has_negative_count = (matrices < 0).any(axis=1)
    is_invalid = has_negative_count | (totals <= 0) | np.isinf(totals)
    if not is_invalid.any():
        fpr, tpr = matrices[:, 0] / totals
        validate_single_curve(table, fpr, tpr, columns + threshold_columns)
        # Every row divides the same samples, so a differing total is a misread or mistyped count.
        is_invalid = ~np.isclose(totals, totals[:, :1], rtol=_COUNT_SUM_TOLERANCE)
    if is_invalid.any():
        class_index, row = np.argwhere(is_invalid)[0].tolist()
        pair = columns[2 * class_index : 2 * class_index + 2]
        alarm_count, pass_count = matrices[class_index, :, row]
        raise InputError(
            f"{table.format_cell_location(row, pair[0])}: {table.format_column_names(pair)} must "
            f"be counts with the same positive sum in every row, but are {alarm_count:g} and "
            f"{pass_count:g}"
        )
    sizes = (
        SampleSize(
            int(sums[0]) if (sums == round(sums[0])).all() else float(sums[0]), float(sums[0])
        )
        for sums in totals
    )
    return [fp / (fp + tn), tp / (tp + fn)], ClassSizes(*sizes)
