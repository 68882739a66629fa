"""Detection of a table's separator, header and first data row, and removal of padding."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from gambit_bridge.core.errors import InputError
from gambit_bridge.tables.cells import (
    clean_column_names,
    is_number,
    is_number_or_amount,
    strip_markup,
)
from gambit_bridge.tables.table import MISSING_VALUES, Table, normalize_name

CellRow = list[str]
# Names that the stub (the column of row labels) may have in a second, numeric header row.
_STUB_NAMES = {"", "eps", "epsilon", "ε", "ϵ", "severity", "radius", "steps", "model", "method"}
# A well-formed quoted cell may contain line breaks. Its length stays below csv's field size limit.
_QUOTED_CELL = r'(?<![^,;|\t\r\n])"(?:[^"]|""){0,50000}+"(?![^,;|\t\r\n])'
_LINE = re.compile(rf'(?:[^"\r\n]++|{_QUOTED_CELL}|")++')
_CONTENT_CHARACTER = re.compile(r'[^\s,;|"]')
_UNSPLIT_NUMBERS = re.compile(r"\.\d+,[\d,]+\.")  # cells such as 0.5,100,2.5, left unsplit
_SAMPLE_LINE_COUNT = 100
MAX_LINE_LENGTH = 1 << 22
# A number with a typo, such as 0.1x or O.5, but no name such as f1 or 1-spec, and no date.
_MISTYPED_NUMBER = re.compile(
    r"(?!\d+([-/.])\d+\1\d+$)(?=.*\d)"
    r"([\W\d_]+[^\W\d]{0,2}[\W\d_]*|[^\W\d]\d*[.,]\d+|[Ool][.,]\w+)"
)


def join_header_rows(upper: CellRow, lower: CellRow) -> CellRow:
    """Return each column's name: its group in `upper`, then its cell in `lower`.

    A merged cell is saved as one name followed by empty cells, so groups extend to the right.
    """
    names, group = [], ""
    for above, below in zip(upper, lower):
        above, below = strip_markup(above), strip_markup(below)
        group = (above or group) if below else ""
        names.append(" ".join(dict.fromkeys(filter(None, (above or group, below)))))
    return names


def is_two_row_header(
    upper: CellRow, lower: CellRow, body: list[CellRow], needs_header: bool
) -> bool:
    """Return whether `upper` and `lower` form one header for the data rows in `body`.

    The alternatives are a title above a header, and a header above a data row.
    """
    filled_columns = [k for k in range(len(upper)) if any(row[k] for row in body)]
    numeric_columns = [k for k in filled_columns if any(is_number(row[k]) for row in body)]
    if not numeric_columns:
        return False
    stub_column = next(
        (k for k in filled_columns if k not in numeric_columns and k < numeric_columns[-1]),
        filled_columns[0],
    )
    groups, names = (
        [strip_markup(row[k]) for k in numeric_columns if k > stub_column] for row in (upper, lower)
    )
    if not any(groups) or not any(names) or not all(map(any, zip(groups, names))):
        return False
    if any(name.casefold() in MISSING_VALUES - {"", "-", "none"} for name in names):
        return False
    is_merged = not _are_unique_names(groups)
    shares_stub = not upper[stub_column] or normalize_name(lower[stub_column]) in (
        "",
        normalize_name(upper[stub_column]),
    )
    if any(map(is_number, names)):
        has_words = any(name[:1].isalpha() and not is_number(name) for name in names)
        is_named = normalize_name(lower[stub_column]) in {
            *_STUB_NAMES,
            normalize_name(upper[stub_column]),
        }
        is_sparse = not lower[stub_column] and not all(names) and stub_column not in numeric_columns
        is_header = is_named or (has_words and shares_stub)
        return needs_header and (is_sparse or (is_merged and is_header))
    if not _are_unique_names(names):
        return is_merged or (needs_header and not lower[stub_column])
    is_title = not any(groups[1:])
    return needs_header and shares_stub and not is_title


def _are_unique_names(names: CellRow) -> bool:
    return all(names) and len(set(names)) == len(names)


def build_table(
    source: str,
    names: list[str],
    columns: list[Any],
    *,
    drop_row_numbers: bool = True,
    trim: bool = True,
) -> Table:
    """Return a table of the Arrow `columns`, without empty rows and empty unnamed columns.

    `trim` strips whitespace from cells. `drop_row_numbers` drops an unnamed first column of
    integers, which pandas writes for its index.
    """
    named_columns, is_row_filled = [], np.zeros(len(columns[0]) if columns else 0, dtype=bool)
    for name, column in zip(names, columns):
        if column.type == pa.string() and trim:
            column = pc.utf8_trim_whitespace(column)
        if name and is_row_filled.all():
            named_columns.append((name, column))
            continue
        if column.type == pa.string():
            lengths = pc.binary_length(column.fill_null("") if column.null_count else column)
        else:
            lengths = column.is_valid().cast("int8")
        is_cell_filled = np.from_dlpack(lengths.combine_chunks()) > 0
        is_row_filled |= is_cell_filled
        if name or is_cell_filled.any():
            named_columns.append((name, column))
    cells = [
        column if is_row_filled.all() else column.filter(is_row_filled)
        for _, column in named_columns
    ]
    table = Table(source, clean_column_names([name for name, _ in named_columns]), cells)
    is_first_unnamed = (
        drop_row_numbers and len(named_columns) > 2 and table.names[0] in ("", "Unnamed: 0")
    )
    if is_first_unnamed and all(map(str.isdigit, table.get_texts(0, 1000))):
        return table.select_columns(range(1, len(named_columns)))
    return table


@dataclass(frozen=True)
class TextLayout:
    separator: str
    width: int
    header: list[str] | None
    start: int  # the character offset of the first data row
    numeric_columns: list[int]
    has_hash_prefixed_rows: bool  # whether rows of data start with "#", as comments do
    title: str = ""


def is_blank_line(line: str) -> bool:
    """Return whether `line` has only separators, or is a code fence around pasted text."""
    return not _CONTENT_CHARACTER.search(line) or line.startswith("```")


def split_line(line: str, separator: str) -> list[str]:
    line = " ".join(line.split() if separator == " " else line.splitlines())
    if line.startswith('"') and line.count('"') == 1:  # it would hide the row's cells
        line = line[1:]
    return [c.strip() for c in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _infer_width(rows: list[CellRow]) -> int:
    """Return the most common cell count among the data `rows`."""
    # Title rows have no numbers, and may outnumber the data rows.
    data_rows = [row for row in rows if any(map(is_number, row))] or rows
    counts = Counter(map(len, data_rows))
    return max(counts, key=lambda width: (counts[width], width))


def _score_separator(rows: list[CellRow]) -> tuple[bool, int]:
    """Return whether the split `rows` have several columns, and their total length of numbers."""
    width = _infer_width(rows)
    # A lone "/" shows that one cell, such as "94 / 0", was split.
    full_rows = (row for row in rows if len(row) == width and "/" not in row)
    cells = [cell for row in full_rows for cell in row if not _UNSPLIT_NUMBERS.search(cell)]
    # Splitting "a1 ,0" at its space leaves ",0", which would count as a decimal number.
    return width > 1, sum(len(c) for c in cells if is_number_or_amount(c) and c[0] != ",")


def detect_text_layout(text: str, source: str, separators: str, needs_header: bool) -> TextLayout:
    """Return the layout of `text`, inferred from its first lines.

    `separators` has the candidates in order of preference. With `needs_header`, a first row of
    numbers is a header.
    """
    lines = list(
        islice((m for m in _LINE.finditer(text) if not is_blank_line(m[0])), _SAMPLE_LINE_COUNT)
    )
    if not lines:
        raise InputError(f"{source} is empty")
    if any(line.end() - line.start() > MAX_LINE_LENGTH for line in lines):
        raise InputError(
            f"{source} is not a table: a line exceeds the maximum of {MAX_LINE_LENGTH:,} characters"
        )
    try:
        rows_by_separator = {s: [split_line(line[0], s) for line in lines] for s in separators}
    except csv.Error as error:
        raise InputError(f"{source} is not a table: {error}") from error
    scores = {separator: _score_separator(rows) for separator, rows in rows_by_separator.items()}
    separator = max(
        scores, key=lambda s: (scores[s][0] and scores[s][1] > 0, scores[s][1], scores[s][0])
    )
    rows = rows_by_separator[separator]
    width = _infer_width(rows)
    body = [row for row in rows if len(row) == width]
    body = body[len(body) // 2 :]
    numeric_columns = [k for k in range(width) if any(is_number(row[k]) for row in body)]
    header_index, first_data_index = _find_header(rows, body, numeric_columns, needs_header)
    if first_data_index == len(rows):
        raise InputError(f"{source} has no rows of numbers")
    has_hash_prefix = separator != " " and any(
        r[0].startswith("#") for r in rows[first_data_index:] if r in body
    )
    if two_row_header := _find_two_row_header(rows, first_data_index, width, needs_header):
        names, header_index, last_header_index = two_row_header
    elif header_index is None:
        return TextLayout(
            separator,
            width,
            None,
            lines[first_data_index].start(),
            numeric_columns,
            has_hash_prefix,
        )
    else:
        names, last_header_index = (
            _align_header(rows[header_index], rows[first_data_index], width),
            header_index,
        )
    title = " ".join(cell for row in rows[:header_index] for cell in row if cell)
    width = max(width, len(names))
    return TextLayout(
        separator,
        width,
        names,
        lines[last_header_index].end(),
        numeric_columns,
        has_hash_prefix,
        title,
    )


def _align_header(names: list[str], first_row: list[str], width: int) -> list[str]:
    """Return the header `names` padded or trimmed to match data rows of `width` cells."""
    if len(names) == width - 1 and first_row[-1]:  # R leaves the column of row names unnamed
        return ["", *names]
    if len(names) == width + 1 and names[0] == "#":  # NumPy writes its header as a comment
        return names[1:]
    while len(names) > width and not names[-1]:
        names = names[:-1]
    return names


def _find_two_row_header(
    rows: list[CellRow], first_data_index: int, width: int, needs_header: bool
) -> tuple[list[str], int, int] | None:
    """Return the names of a two-row header in `rows` and its first and last index, or None."""
    padded = [(row + [""] * width)[:width] for row in rows]
    for k in range(min(first_data_index, len(rows) - 2)):
        upper, lower, *body = padded[k:]
        is_aligned = len(rows[k + 1]) == width and not any(rows[k][width:])
        if is_aligned and is_two_row_header(upper, lower, body[len(body) // 2 :], needs_header):
            names = join_header_rows(upper, lower)
            name, *others = rows[k + 2]
            if others and not any(others):  # pandas gives the index's name a third row
                return [name, *names[1:]], k, k + 2
            return names, k, k + 1
    return None


def _is_malformed_data_row(row: list[str], body: list[CellRow], numeric_columns: list[int]) -> bool:
    """Return whether `row`, which is not all numbers, is data like `body` and not a header."""
    if row[0].startswith("#"):
        return False
    if len(row) != len(body[0]):
        return all(map(_MISTYPED_NUMBER.fullmatch, row)) and not re.fullmatch(r"\d{4}", row[0])
    non_numbers = [row[k] for k in numeric_columns if not is_number_or_amount(row[k])]
    if len(non_numbers) > 1 and not all(map(_MISTYPED_NUMBER.fullmatch, non_numbers)):
        return False
    # pandas names columns 0, 1 and so on, so an integer is data only in a column of integers.
    integer_columns = [k for k in numeric_columns if all(other[k].isdigit() for other in body)]
    return any(
        k in integer_columns if row[k].isdigit() else _MISTYPED_NUMBER.fullmatch(row[k])
        for k in numeric_columns
    )


def _find_header(
    rows: list[CellRow], body: list[CellRow], numeric_columns: list[int], needs_header: bool
) -> tuple[int | None, int]:
    """Return the indices in `rows` of the header, or None, and of the first data row."""
    width = len(body[0])
    filled_count = sum(any(row[k] for row in body) for k in range(width))

    def is_full(row: list[str]) -> bool:
        return sum(map(bool, row)) >= max(filled_count - 1, min(filled_count, 2))

    def is_data(row: list[str]) -> bool:
        cells = [
            row[k]
            for k in numeric_columns
            if k < len(row) and row[k].casefold() not in MISSING_VALUES
        ]
        return is_full(row) and bool(cells) and all(map(is_number_or_amount, cells))

    first_data_index = next((k for k, row in enumerate(rows) if is_data(row)), len(rows))
    while (
        first_data_index
        and not needs_header
        and _is_malformed_data_row(rows[first_data_index - 1], body, numeric_columns)
    ):
        first_data_index -= 1
    candidates = [k for k in range(first_data_index) if is_full(rows[k])]
    if candidates and first_data_index == len(rows) and numeric_columns:
        # Every row has an error, which is reported when its cells are parsed.
        first_data_index = candidates[0] + 1
    if needs_header and len(candidates) > 1 and not numeric_columns:  # such as true/false cells
        return candidates[0], candidates[1]
    if needs_header and first_data_index < len(rows) - 1 and not candidates:
        # The columns are named by numbers, such as attack strengths.
        return first_data_index, first_data_index + 1
    if not candidates:  # a first row with a missing cell is not a title
        body_cells = {cell for row in body for cell in row}
        full_width_rows = (k for k, row in enumerate(rows[:first_data_index]) if len(row) == width)
        return None, next(
            (
                k
                for k in full_width_rows
                if all(is_number(c) or c in body_cells or not c for c in rows[k])
            ),
            first_data_index,
        )
    # A row with no number but with missing cells is data, not a second header.
    header_rows = [
        k
        for k in candidates
        if not any(map(is_number, rows[k]))
        and not any(
            rows[k][c].casefold() in MISSING_VALUES - {""}
            for c in numeric_columns
            if c < len(rows[k])
        )
    ]
    # A data row with a malformed number has no number either, but it repeats values such as True.
    data_cells = {cell for row in body if is_data(row) for cell in enumerate(row) if cell[1]}

    def rank_header(k: int) -> tuple[int, bool, int]:
        return len(set(rows[k][:width]) - {""}), data_cells.isdisjoint(enumerate(rows[k])), k

    return max(header_rows, key=rank_header, default=candidates[0]), first_data_index
