"""Conversion of values to JSON, CSV and game-file syntax."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gambit_bridge.core.rational import format_exact
from gambit_bridge.core.validation import is_sequence
lazy from gambit_bridge.core.game import Game

FORMAT_VERSION = 1
# A number with a larger denominator, or more characters, was computed, and is printed rounded.
_MAX_EXACT_DENOMINATOR, _MAX_EXACT_LENGTH = 20, 14
# Control characters drive terminals, and direction overrides reorder what a reader sees.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

type Json = Any
type Document = dict[str, Json]
type Columns = dict[str, list[Json]]


def to_json_value(value: Json) -> Json:
    """Return `value` in strict JSON types: NaN as None, infinities as "Infinity" or "-Infinity"."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int) and abs(value) < 2**63:
        return value
    if isinstance(value, Mapping):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype == float and np.isfinite(value).all():
        return (value + 0.0).tolist()  # fast path for millions of costs; adding 0.0 removes -0.0
    if is_sequence(value):
        return [to_json_value(item) for item in value]
    value = float(value) + 0.0
    return (
        value if math.isfinite(value) else {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value)
    )


def rows_to_columns(rows: Sequence[Mapping[str, Json]]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [to_json_value(row.get(name)) for row in rows] for name in names}


def columns_to_rows(columns: Columns) -> list[Document]:
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def build_data_notes(game: Game) -> dict[str, str]:
    """Return human-readable notes on how the data of `game` were read and discretised."""
    provenance, notes = game.provenance, dict(game.notes)
    if provenance.settings:
        notes["settings"] = json.dumps(provenance.settings, default=str, ensure_ascii=False)
    if provenance.discretised_from:
        loss = provenance.discretising_loss or "They were chosen under other parameters."
        notes["discretised"] = f"from {provenance.discretised_from:,} points. {loss}"
    return notes


def format_scaling_notes(players: Iterable[str], powers: Iterable[int]) -> list[str]:
    """Return a note for each of `players` whose payoffs were divided by ``10**power``."""
    return [
        f"The payoffs of {name} are divided by 1e{power}, so that Gambit does not overflow."
        for name, power in zip(players, powers)
        if power
    ]


def build_game_context(game: Game) -> Document:
    """Return the title, parameters and data notes of `game`, common to all JSON documents."""
    return {
        "title": game.title,
        "parameters": to_json_value(game.parameters()),
        "data": build_data_notes(game),
    }


def format_setting(value: Json) -> str:
    """Return the parameter `value` in game-file syntax, abbreviating long lists and numbers."""
    if isinstance(value, Mapping):
        return (
            "{ "
            + ", ".join(f"{key} = {format_setting(item)}" for key, item in value.items())
            + " }"
        )
    if isinstance(value, np.ndarray | tuple):
        items = ", ".join(map(format_setting, value[:8]))
        return f"[{items}{f', ... ({len(value):,} values)' if len(value) > 8 else ''}]"
    if isinstance(value, str | int | None):
        return str(value)
    text = format_exact(value)
    is_long = (
        value.denominator > _MAX_EXACT_DENOMINATOR if "/" in text else len(text) > _MAX_EXACT_LENGTH
    )
    return f"{float(value):.6g}" if is_long else text


def escape_unprintable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _escape_csv_cell(cell: str) -> str:
    # Spreadsheets evaluate a cell that starts like a formula, unless it has a leading apostrophe.
    cell = cell if cell.isprintable() else escape_unprintable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [_escape_csv_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return buffer.getvalue()
