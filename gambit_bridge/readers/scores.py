"""Read events from labelled scores, from one file per class, or from scores and a label file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from gambit_bridge.core.errors import (
    InputError,
    MissingColumnError,
    UnlabelledError,
    format_value,
    format_values,
)
from gambit_bridge.core.rational import Indices, Mask, Vector
from gambit_bridge.core.validation import parse_choice
from gambit_bridge.games.roc.events import (
    MAX_EXACT_COUNT,
    Events,
    Samples,
    find_invalid_weights,
    validate_detector_names,
)
from gambit_bridge.readers.grouping import (
    get_distinct_texts,
    validate_single_run,
    validate_single_split,
)
from gambit_bridge.readers.predictions import build_direction_hint, normalize_label, resolve_classes
from gambit_bridge.readers.score_columns import (
    AMOUNT_ROLE,
    ATTACK_KIND_ROLE,
    LABEL_ROLE,
    SCORE_ROLE,
    find_attack_kind_candidates,
    find_multiplier_columns,
    is_missing_label,
)
from gambit_bridge.readers.score_conversion import (
    VERDICT_DIRECTION_HINT,
    format_alarms,
    get_prediction_columns,
    parse_score_column,
    validate_alarm_setting,
)
from gambit_bridge.readers.score_headers import is_prediction_name, is_score_name
from gambit_bridge.tables.column_roles import DataSettings
from gambit_bridge.tables.row_filter import flatten_conditions
from gambit_bridge.tables.sources import open_table
from gambit_bridge.tables.table import MISSING_VALUES, Table, normalize_name

_SECOND_FILE_KEYS = ("positive_file", "negative_file", "label_file")
SCORE_KEYS = (
    *("label", "score", "alarm", "positive", "negative", "join", *_SECOND_FILE_KEYS),
    *("count", "weight", "amount", "attack", "prediction", "missing"),
)
_DROP_HINT = "set data.missing to drop to leave such rows out"


@dataclass(frozen=True)
class ScoreData:
    events: Events
    notes: dict[str, str]
    direction_hint: str  # the settings to check if the AUC is below 0.5


def list_second_file_keys(data: DataSettings) -> list[str]:
    return [key for key in _SECOND_FILE_KEYS if data[key] is not None]


def read_scores(table: Table, data: DataSettings, base_directory: Path) -> ScoreData:
    """Return the events in `table` and in the second file, if `data` names one.

    With a second file, ``data.where`` must not have been applied to `table`.
    """
    if data["missing"] is not None:
        parse_choice(data["missing"], "data.missing", ["drop"])
    validate_alarm_setting(data)
    file_keys = list_second_file_keys(data)
    if len(file_keys) > 1:
        raise InputError(f"set data.{file_keys[0]} or data.{file_keys[1]}, not both")
    if data["join"] is not None and data["label_file"] is None:
        raise InputError("data.join requires data.label_file, the table that holds the labels")
    if not file_keys:
        return _read_labelled_scores(table, data)
    second_table = open_table(data[file_keys[0]], base_directory, data | {"where": None})
    if data["label_file"] is not None:
        table, label_name = _join_labels(table, second_table, data)
        result = _read_labelled_scores(table, data | {"label": label_name})
        return replace(result, notes={"data": table.source, **result.notes})
    table, second_table = _filter_tables([table, second_table], data)
    if data["negative_file"] is not None:
        return _read_class_files(table, second_table, data)
    return _read_class_files(second_table, table, data)


def read_unlabelled_scores(table: Table, data: DataSettings) -> tuple[Samples, dict[str, str]]:
    """Return the scores in a table without labels, and notes. Counts and weights may be absent."""
    validate_alarm_setting(data)
    absent = {
        key: False
        for key in ("count", "weight")
        if data[key] and not _find_setting_columns(table, data, key)
    }
    names, samples, has_score = _read_all_rows(table, data | absent | {"label": None})
    samples = samples[has_score]
    return samples, {
        "data": table.source,
        "columns": ", ".join(names),
        "samples": f"{samples.sample_count:,} events without labels",
    }


def _read_class_files(attack_table: Table, benign_table: Table, data: DataSettings) -> ScoreData:
    validate_single_split(attack_table, data["where"] or {})
    names, attack_rows, has_score = _read_all_rows(attack_table, data)
    attacks = _select_attacks(attack_table, data, attack_rows, has_score)
    validate_single_split(benign_table, data["where"] or {})
    _, benign_rows, has_score = _read_all_rows(benign_table, data)
    events = _build_events(attack_table, data, names, attacks, benign_rows[has_score])
    notes = {
        "columns": ", ".join(names),
        "positive class": attack_table.source,
        "negative class": benign_table.source,
        **_build_sample_notes(events, attack_rows.sample_count + benign_rows.sample_count, data),
    }
    hint = (
        f"{build_direction_hint([], 'data.')}; if the attacks are in {benign_table.source}, swap "
        "the two files"
    )
    return ScoreData(events, notes, hint if data["alarm"] is None else VERDICT_DIRECTION_HINT)


def _read_labelled_scores(table: Table, data: DataSettings) -> ScoreData:
    prediction_columns = get_prediction_columns(table, data)
    excluded = _find_setting_columns(table, data, "count", "weight", "amount") + prediction_columns
    try:
        (label_column,) = LABEL_ROLE.resolve_columns(table, data, excluded)
    except MissingColumnError:
        raise
    except InputError as error:
        raise UnlabelledError(str(error)) from None
    label_name, multipliers = table.names[label_column], find_multiplier_columns(table, data)
    kind_columns = ATTACK_KIND_ROLE.resolve_columns(table, data)
    excluded = [label_column, *multipliers.values(), *kind_columns, *prediction_columns]
    excluded += AMOUNT_ROLE.resolve_columns(table, data)
    codes, texts = table.factorize_column(label_column)
    is_present = np.array([not is_missing_label(text) for text in texts])
    if not is_present.all() and data["missing"] is None:
        location = table.format_cell_location(int(is_present[codes].argmin()), label_column)
        raise InputError(f"{location}: the label is missing; {_DROP_HINT}")

    # Both errors are collected, so that one message names every setting that is required.
    messages, class_masks = [], np.zeros((2, len(texts)), dtype=bool)
    try:
        labels = [text for text in texts if not is_missing_label(text)]
        class_masks[:, is_present] = resolve_classes(
            labels, data["positive"], data["negative"], "data.", label_name
        )
    except InputError as error:
        messages.append(f"{table.source}, column {label_name!r}: {error}")
    try:
        score_columns = SCORE_ROLE.resolve_columns(table, data, excluded)
    except MissingColumnError:
        raise
    except InputError as error:
        messages.append(str(error))
    if messages:
        raise InputError("\n".join(messages))
    if label_column in score_columns:
        raise InputError("data.label and data.score must be different columns")

    positive, negative = (
        sorted({normalize_label(text): str(text) for text in np.array(texts)[mask]}.values())
        for mask in class_masks
    )
    scores = [parse_score_column(table, data, k, label_column, positive) for k in score_columns]
    samples = _build_samples(table, scores, multipliers)
    is_attack, is_benign = (
        _mask_scored_rows(table, data, score_columns, samples, mask[codes]) for mask in class_masks
    )
    exempt_names = [*(data["where"] or {}), *(table.names[k] for k in kind_columns)]
    validate_single_split(table, [*exempt_names, label_name])
    validate_single_run(table, is_attack, is_benign, exempt_names)
    names = [table.names[k] for k in score_columns]
    attacks = _select_attacks(table, data, samples, is_attack)
    events = _build_events(table, data, names, attacks, samples[is_benign])
    notes = {
        "columns": f"label {label_name}, score {', '.join(names)}",
        "positive class": ", ".join(positive),
        "negative class": ", ".join(negative),
        **_build_sample_notes(events, samples.sample_count, data),
    }
    if data["attack"] is None and (
        columns := find_attack_kind_candidates(
            table, is_attack, is_benign, excluded + score_columns
        )
    ):
        notes["kinds of attack"] = (
            f"not used, but column {table.format_column_names(columns)} seems to hold them; set "
            "data.attack to that, and the attacker picks among the kinds as measured"
        )
    hint = build_direction_hint(positive if data["positive"] is None else [], "data.")
    return ScoreData(events, notes, hint if data["alarm"] is None else VERDICT_DIRECTION_HINT)


def _find_setting_columns(table: Table, data: DataSettings, *keys: str) -> list[int]:
    """Return the columns that the settings `keys` name, ignoring any that `table` lacks."""
    return table.find_columns({normalize_name(data[key]) for key in keys if data[key]})


def _read_all_rows(table: Table, data: DataSettings) -> tuple[list[str], Samples, Mask]:
    """Return the score columns' names, a sample per row, and which rows have every score."""
    multipliers = find_multiplier_columns(table, data)
    excluded = _find_setting_columns(table, data, "amount", "attack", "prediction")
    columns = SCORE_ROLE.resolve_columns(table, data, [*multipliers.values(), *excluded])
    positive = [] if data["positive"] is None else np.ravel(data["positive"]).tolist()
    scores = [parse_score_column(table, data, k, None, positive) for k in columns]
    samples = _build_samples(table, scores, multipliers)
    has_score = _mask_scored_rows(table, data, columns, samples, np.ones(len(table), bool))
    return [table.names[k] for k in columns], samples, has_score


def _build_samples(table: Table, scores: list[Vector], multipliers: dict[str, int]) -> Samples:
    """Return a sample per row, with the count and weight from the columns in `multipliers`."""
    values = {}
    for key, column in multipliers.items():
        values[key] = table.parse_required_numbers(column, use_rationals=False)
        if (is_invalid := find_invalid_weights(values[key])).any():
            row = int(is_invalid.argmax())
            location = table.format_cell_location(row, column)
            raise InputError(f"{location}: {values[key][row]:g} is not a {key}")
    if (counts := values.get("count")) is not None:
        if (is_fractional := counts != np.floor(counts)).any():
            row = int(is_fractional.argmax())
            raise InputError(
                f"{table.format_cell_location(row, multipliers['count'])}: {counts[row]:g} is not "
                "a count; for weights, use data.weight in place of data.count"
            )
        if counts.sum() > MAX_EXACT_COUNT:
            raise InputError(f"the sum of data.count exceeds the maximum of {MAX_EXACT_COUNT:,}")
    score_array = np.column_stack(scores) if len(scores) > 1 else scores[0]
    return Samples(score_array, counts, values.get("weight"))


def _mask_scored_rows(
    table: Table, data: DataSettings, score_columns: list[int], samples: Samples, mask: Mask
) -> Mask:
    """Return `mask` without the rows that lack a score, which requires ``data.missing``."""
    for column, scores in zip(score_columns, np.atleast_2d(samples.scores.T)):
        is_invalid = np.isinf(scores) if data["missing"] else ~np.isfinite(scores)
        if (is_invalid := mask & is_invalid).any():
            row = int(is_invalid.argmax())
            cause = "is infinite" if np.isinf(scores[row]) else f"is missing or NaN; {_DROP_HINT}"
            raise InputError(f"{table.format_cell_location(row, column)}: the score {cause}")
        mask = mask & ~np.isnan(scores)
    return mask


def _select_attacks(table: Table, data: DataSettings, samples: Samples, is_attack: Mask) -> Samples:
    """Return the `samples` where `is_attack`, with their kinds and amounts."""
    for column in ATTACK_KIND_ROLE.resolve_columns(table, data):
        codes, texts = table.factorize_column(column)
        is_missing = np.array([text.casefold() in MISSING_VALUES - {"none"} for text in texts])
        lacks_kind = is_attack & is_missing[codes]
        if lacks_kind.any() and data["missing"] is None:
            raise InputError(
                f"{table.format_cell_location(int(lacks_kind.argmax()), column)}: this attack has "
                f"no kind; give it one, such as other, or {_DROP_HINT}"
            )
        samples, is_attack = replace(samples, kinds=codes), is_attack & ~lacks_kind
    for column in AMOUNT_ROLE.resolve_columns(table, data):
        amounts = table.parse_floats(column)
        if (is_invalid := is_attack & find_invalid_weights(amounts)).any():
            row = int(is_invalid.argmax())
            raise InputError(
                f"{table.format_cell_location(row, column)}: an attack's amount must be from 0 to "
                f"1e100, not {amounts[row]:g}"
            )
        samples = replace(samples, amounts=amounts)
    return samples[is_attack]


def _build_events(
    table: Table, data: DataSettings, score_names: list[str], attacks: Samples, benign: Samples
) -> Events:
    events = Events(attacks, benign, detectors=validate_detector_names(score_names, "data.score"))
    if columns := ATTACK_KIND_ROLE.resolve_columns(table, data):
        return events.with_attack_kinds(get_distinct_texts(table, columns[0]), "data.attack")
    return events


def _build_sample_notes(events: Events, read_count: int, data: DataSettings) -> dict[str, str]:
    """Return notes on how the `read_count` samples were converted, used or dropped."""
    attack_count, benign_count = events.attacks.sample_count, events.benign.sample_count
    notes = {"samples": f"{attack_count:,} attacks, {benign_count:,} benign"}
    causes = "another label or a missing cell"
    if events.attacks.weights is not None:
        sizes, causes = events.compute_sizes(), "another label, a missing cell or no weight"
        notes["weights"] = (
            f"{data['weight']}; worth {sizes.attacks.effective:,.0f} attacks and "
            f"{sizes.benign.effective:,.0f} benign samples of equal weight"
        )
    if data["prediction"]:
        notes["score"] = (
            f"the probability of an attack, worked out from {data['prediction']} and its "
            "confidence; thresholds apply to that probability"
        )
    if data["alarm"] is not None:
        notes["score"] = (
            f"1 for the verdict {format_alarms(data['alarm'])}, and 0 for any other; "
            "thresholds apply to that number"
        )
    if dropped_count := read_count - attack_count - benign_count:
        notes["left out"] = f"{dropped_count:,} samples with {causes}"
    return notes


def _filter_tables(tables: list[Table], data: DataSettings) -> list[Table]:
    """Apply each ``data.where`` condition to the `tables` that have its column; one must."""
    required_names = [data[name] for name in ("label", "attack", "join") if data[name] is not None]
    tables = list(tables)
    for name, value in flatten_conditions({} if data["where"] is None else data["where"]):
        errors = []
        for index, table in enumerate(tables):
            try:
                tables[index] = table.filter_rows({name: value}, required_names)
            except MissingColumnError as error:
                errors.append(error)
        if len(errors) == len(tables):
            raise errors[0]
    return tables


def _join_labels(scores: Table, labels: Table, data: DataSettings) -> tuple[Table, str]:
    """Return the rows of `scores` with the columns of `labels`, and the label column's name.

    ``data.where`` is applied here: a row that it excludes from one table is excluded from both.
    """
    if data["join"] is None:
        common_columns = scores.find_columns(set(map(normalize_name, labels.names)))
        common_names = scores.format_column_names(common_columns)
        raise InputError(
            "data.label_file requires data.join, the column of ids in both tables; "
            + (f"they share {common_names}" if common_columns else "none is shared")
        )
    unfiltered_ids = [_read_ids(table, data) for table in (scores, labels)]
    scores, labels = _filter_tables([scores, labels], data)
    score_ids, label_ids = _read_ids(scores, data), _read_ids(labels, data)
    _validate_ids(scores, score_ids, labels.source, unfiltered_ids[1])
    _validate_ids(labels, label_ids, scores.source, unfiltered_ids[0])
    label_rows = _find_ids(score_ids, label_ids)
    score_rows = np.flatnonzero(label_rows >= 0)
    if not len(score_rows):
        raise InputError(f"data.where leaves no id in both {scores.source} and {labels.source}")
    return _merge_columns(
        scores.select_rows(score_rows), labels.select_rows(label_rows[score_rows]), data
    )


def _read_ids(table: Table, data: DataSettings) -> Any:
    """Return the ids as Arrow strings, so that an integer in Parquet matches its text in CSV."""
    cells = table.cells[table.get_column_index(data["join"], "data.join")]
    return (pa.array(cells) if isinstance(cells, list) else cells).cast("string").fill_null("")


def _find_ids(ids: Any, reference_ids: Any) -> Indices:
    """Return each id's first index in `reference_ids`, or -1."""
    return np.asarray(pc.index_in(ids, value_set=reference_ids).fill_null(-1))


def _validate_ids(table: Table, ids: Any, other_source: str, other_ids: Any) -> None:
    """Raise InputError unless the `ids` of `table` are nonempty, unique and in `other_ids`."""
    if (row := pc.index(ids, "").as_py()) >= 0:
        raise InputError(f"data.join: {table.source}, row {table.get_row_number(row)} has no id")
    first_rows = _find_ids(ids, ids)
    if len(repeated_rows := np.flatnonzero(first_rows != np.arange(len(ids)))):
        row = int(repeated_rows[0])
        raise InputError(
            f"data.join: the id {format_value(ids[row].as_py())} is repeated in {table.source}, in "
            f"rows {table.get_row_number(first_rows[row])} and {table.get_row_number(row)}; keep "
            "one row per id, or select one detector or run with data.where"
        )
    if len(unmatched_rows := np.flatnonzero(_find_ids(ids, other_ids) < 0)):
        examples = format_values(ids.take(unmatched_rows[:3]).to_pylist())
        raise InputError(
            f"data.join: {other_source} has no row for {len(unmatched_rows):,} of the ids in "
            f"{table.source}, such as {examples}; both tables need the same ids"
        )


def _resolve_joined_label(labels: Table, data: DataSettings, id_column: int) -> int:
    other_columns = [k for k in range(len(labels.names)) if k != id_column]
    is_single = data["label"] is None and len(other_columns) == 1
    if is_single and not is_prediction_name(labels.names[other_columns[0]]):
        return other_columns[0]  # data.label_file states what this column holds
    return LABEL_ROLE.resolve_columns(labels, data | {"score": None}, [id_column])[0]


def _merge_columns(scores: Table, labels: Table, data: DataSettings) -> tuple[Table, str]:
    """Return the columns of two tables with aligned rows, and the label column's name."""
    id_column = labels.get_column_index(data["join"], "data.join")
    label_column = _resolve_joined_label(labels, data, id_column)
    if label_column == id_column:
        raise InputError("data.label and data.join must be different columns")
    label_name = labels.names[label_column] if labels.has_header else "label"
    if not scores.has_header:  # numeric ids would compete with the score
        excluded_column = scores.get_column_index(data["join"], "data.join")
        scores = scores.select_columns(
            [k for k in range(len(scores.names)) if k != excluded_column]
        )
    # A "label" in the table of scores is the predicted class, as Hugging Face pipelines write it.
    names = [
        f"predicted {n}" if normalize_name(n) == normalize_name(label_name) else n
        for n in scores.names
    ]
    extra_columns = [
        k
        for k, name in enumerate(labels.names)
        if labels.has_header
        and scores.has_header
        and k != label_column
        and normalize_name(name) not in map(normalize_name, names)
        and not is_score_name(name)
    ]
    joined = replace(
        scores,
        source=f"{scores.source} joined with {labels.source}",
        names=[*names, label_name, *(labels.names[k] for k in extra_columns)],
        cells=[*scores.cells, *(labels.cells[k] for k in (label_column, *extra_columns))],
    )
    return joined, label_name
