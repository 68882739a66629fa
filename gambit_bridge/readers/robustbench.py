"""Read a directory of RobustBench's model_info, for one data set and threat model."""

import csv
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from gambit_bridge.core.errors import InputError, format_value, format_values
from gambit_bridge.core.validation import parse_boolean, parse_choice
from gambit_bridge.io.files import parse_json, read_text
from gambit_bridge.readers.robustness_columns import WideTable, validate_unique_rows
from gambit_bridge.tables.column_roles import DataSettings
from gambit_bridge.tables.row_filter import normalize_cell
from gambit_bridge.tables.table import Table, normalize_name

_FILTER_FIELDS = ("eps", "dataset", "architecture", "additional_data", "venue")  # for data.where
_FIELDS = (*_FILTER_FIELDS, "number_forward_passes", "clean_acc")
_CORRUPTION_FILES = {  # by value of data.sheet
    "2d": ("unaggregated_results.csv", "unaggregated_results_2d.csv"),
    "3d": ("unaggregated_results_3d.csv",),
}
# RobustBench uses CIFAR's whole test sets, and a fixed 5,000 of ImageNet's validation images.
_TEST_SIZES = {"cifar10": 10_000, "cifar100": 10_000, "imagenet": 5_000}
_DATA_SET_DIRECTORY = re.compile(f"({'|'.join(_TEST_SIZES)})(linf|l2|corruptions(3d)?|c)?")
_EPS_TOLERANCE = 0.02  # the leaderboard ranks 0.031 with 8/255, which is 1.2% more

type _ModelInfo = dict[str, dict[str, Any]]  # by model id, the contents of its JSON file
type _ModelRates = dict[str, list[str]]  # by model id, a percentage per attack


def read_robustbench_directory(directory: Path, data: DataSettings) -> WideTable:
    """Return a row for each usable model in `directory`, with notes on those that are excluded."""
    keep_unreliable = parse_boolean(data["unreliable"] or False, "data.unreliable")
    sheet = parse_choice(data["sheet"] or "2d", "data.sheet", _CORRUPTION_FILES)
    models = _read_model_info(directory)
    csv_paths = {
        key: directory / name
        for key, names in _CORRUPTION_FILES.items()
        for name in reversed(names)
        if (directory / name).exists()
    }
    notes, exclusions = {}, defaultdict(list)  # the excluded names by reason
    data_set = _infer_data_set(directory)
    mislabelled = [
        model
        for model, info in models.items()
        if data_set and normalize_name(_get_field(info, "dataset")) != data_set
    ]
    models |= {model: models[model] | {"dataset": data_set} for model in mislabelled}
    if sheet in csv_paths:
        attacks, rates = _read_corruption_rates(csv_paths[sheet])
        rates = _match_model_ids(rates, models)
        if unknown_ids := [model for model in rates if model not in models]:
            exclusions[f"no JSON file has this id of {csv_paths[sheet].name}"] = unknown_ids
        no_rates_reason = f"no row in {csv_paths[sheet].name}"
    else:
        attacks, rates = _get_aggregate_rates(models, sheet)
        no_rates_reason = "no measured robust accuracy"

    rows = []
    for model, info in models.items():
        if model not in rates:
            exclusions[no_rates_reason].append(model)
        elif not _get_field(info, "clean_acc"):
            exclusions["no clean accuracy"].append(model)
        elif _get_field(info, "unreliable").casefold() in ("true", "1") and not keep_unreliable:
            exclusions["marked unreliable; data.unreliable = true keeps them"].append(model)
        else:
            rows.append([model, *(_get_field(info, name) for name in _FIELDS), *rates[model]])
    for key in csv_paths.keys() - {sheet}:
        exclusions[f'data.sheet = "{key}" reads these corruptions instead'] = [csv_paths[key].name]
    for number, (reason, names) in enumerate(exclusions.items(), 1):
        notes[f"left out ({number})"] = f"{', '.join(names)}: {reason}"
    if mislabelled:
        notes["data set"] = (
            f"taken from the directory, not from the files of {', '.join(mislabelled)}"
        )
    if not rows:
        raise InputError(f"{directory} has no model to use. {' '.join(notes.values())}")

    header = ["model", *_FIELDS, *attacks]
    table = Table(directory.resolve().name, header, list(map(list, zip(*rows))))
    table = table.filter_rows(data["where"], header)
    validate_unique_rows(table, [0])
    if attacks == ["AutoAttack"]:  # eps has no meaning in the files for corruptions
        notes |= _validate_single_eps(table)
    return WideTable(
        table.select_columns([k for k, name in enumerate(header) if name not in _FILTER_FIELDS]),
        defaults={"attacks": attacks, "units": "percent", "values": "accuracy"},
        notes=notes,
        test_size=_TEST_SIZES.get(normalize_name(table.get_texts(header.index("dataset"))[0])),
    )


def _read_model_info(directory: Path) -> _ModelInfo:
    # The stem is a model's id; "name" is its paper's title, which is not unique.
    if paths := sorted(directory.glob("*.json")):
        return {path.stem: parse_json(read_text(path), path) for path in paths}
    nested_paths = [*directory.glob("*/*.json"), *directory.glob("*/*/*.json")]
    subdirectories = sorted({str(path.parent) for path in nested_paths})
    hint = f"; try {format_values(subdirectories)}" if subdirectories else ""
    raise InputError(f"{directory} is a directory, but holds no RobustBench JSON files{hint}")


def _infer_data_set(directory: Path) -> str | None:
    """Return the data set in the name of `directory` or of its parent, or None.

    RobustBench stores <data set>/<threat model>/*.json, and some CIFAR-100 files say "cifar10".
    """
    names = map(normalize_name, reversed(directory.resolve().parts[-2:]))
    return next((match[1] for match in map(_DATA_SET_DIRECTORY.fullmatch, names) if match), None)


def _match_model_ids(rates: _ModelRates, models: _ModelInfo) -> _ModelRates:
    """Rename the ids in `rates` that differ from exactly one file stem in case or punctuation."""
    unmatched = defaultdict[str, tuple[list[str], list[str]]](lambda: ([], []))
    for model in rates.keys() ^ models.keys():
        unmatched[normalize_name(model)][model in models].append(model)
    stems_by_id = {
        ids[0]: stems[0] for ids, stems in unmatched.values() if len(ids) == len(stems) == 1
    }
    return {stems_by_id.get(model, model): values for model, values in rates.items()}


def _get_field(info: dict[str, Any], name: str) -> str:
    return "" if info.get(name) in (None, "null") else str(info[name])


def _get_aggregate_rates(models: _ModelInfo, sheet: str) -> tuple[list[str], _ModelRates]:
    """Return the one attack that most of the JSON files have a rate for, and those rates."""

    def collect_rates(*fields: str) -> _ModelRates:
        return {
            model: texts[:1]
            for model, info in models.items()
            if (texts := [text for name in fields if (text := _get_field(info, name))])
        }

    if sheet == "3d":
        return ["3D corruptions"], collect_rates("corruptions_acc_3d")
    # "reported" is the authors' own claim; "external" is a stronger attack than AutoAttack.
    attacked, corrupted = (
        collect_rates("external", "autoattack_acc"),
        collect_rates("corruptions_acc"),
    )
    if len(corrupted) >= len(attacked):
        return ["corruptions"], corrupted
    return ["AutoAttack"], attacked


def _validate_single_eps(table: Table) -> dict[str, str]:
    """Raise InputError if the models' eps differ. Return a note if they differ only by rounding."""
    models_by_eps, spellings = defaultdict(list), {}
    for model, text in zip(table.get_texts(0), table.get_texts(table.names.index("eps"))):
        if not isinstance(eps := normalize_cell(text), str):
            models_by_eps[eps].append(model)
            spellings[eps] = text
    if len(spellings) < 2:
        return {}
    by_frequency = sorted(spellings, key=lambda eps: -len(models_by_eps[eps]))
    if min(spellings) < (1 - _EPS_TOLERANCE) * max(spellings):
        raise InputError(
            f"{table.source} mixes models that were attacked with different eps; set "
            f"data.where.eps to one of {format_values(spellings[eps] for eps in by_frequency)}"
        )
    mode = spellings[by_frequency[0]]
    outliers = (f"{spellings[eps]} for {', '.join(models_by_eps[eps])}" for eps in by_frequency[1:])
    return {"eps": f'{mode}, but {"; ".join(outliers)}. data.where.eps = "{mode}" drops them'}


def _read_corruption_rates(path: Path) -> tuple[list[str], _ModelRates]:
    """Return the attacks, which two header rows name, and each model's rates as percentages."""
    rows = [row for row in csv.reader(read_text(path).splitlines()) if any(row)]
    if len(rows) < 3 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        raise InputError(f"{path} is truncated, or is not RobustBench's table of corruptions")
    corruptions, severities, *body = rows
    # The columns of averages have no numeric severity.
    columns = [k for k in range(1, len(severities)) if severities[k].strip().isdigit()]
    rates: _ModelRates = {}
    for row in body:
        percentages = [row[k] and f"{row[k]}e2" for k in columns]
        if rates.setdefault(row[0], percentages) != percentages:
            raise InputError(
                f"{path} has two different rows for {format_value(row[0])}; remove one"
            )
    return [f"{corruptions[k]} {severities[k]}" for k in columns], rates
