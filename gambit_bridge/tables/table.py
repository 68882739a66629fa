"""The `Table` type: named columns of cells, row filters, and parsing of cells as numbers."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from gambit_bridge.core.errors import (
    InputError,
    MissingColumnError,
    format_value,
    format_values,
    suggest_name,
)
from gambit_bridge.core.rational import (
    Indices,
    Mask,
    Matrix,
    Number,
    Vector,
    parse_number,
    to_floats,
    to_object_array,
)
from gambit_bridge.core.validation import is_sequence, parse_choice, validate_sequence
from gambit_bridge.tables.cells import (
    NumberFormat,
    extract_number,
    find_decimal_marks,
    has_ambiguous_point,
    is_number_like,
    strip_header_marks,
    strip_markup,
)
from gambit_bridge.tables.row_filter import (
    flatten_conditions,
    match_requested_values,
    normalize_cell,
)

MISSING_VALUES = frozenset(
    ["", "-", "--", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none"]
)
_DECIMAL_MARK_SAMPLE_SIZE = 20  # rows that are read to find a table's decimal marks
_TYPE_SAMPLE_SIZE = 1000  # cells that are read to infer whether a column is numeric


def normalize_name(name: object) -> str:
    """Return `name` casefolded, without spaces and punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def tokenize_name(name: str) -> set[str]:
    """Return the lower-case words of `name`, split at punctuation and camelCase boundaries."""
    return set(re.findall(r"[a-z]+\d*", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _fold_case_and_spaces(name: object) -> str:
    return "".join(str(name).split()).casefold()


def _fold_markup(name: object) -> str:
    return _fold_case_and_spaces(strip_header_marks(strip_markup(str(name))))


def _select_cells(column: list[str] | pa.ChunkedArray, rows: Indices) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows]
    # Given a NumPy array, Arrow would import pandas to test whether it is a pandas type.
    buffer = pa.py_buffer(np.ascontiguousarray(rows, np.int64))
    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, buffer]))


def _cast_to_floats(cells: pa.ChunkedArray) -> Vector:
    """Return `cells` as float64. Arrow casts on one core but releases the GIL, so threads help."""

    def cast_chunk(chunk: pa.Array) -> Vector:
        return np.from_dlpack(chunk.cast("float64", safe=False))

    if cells.num_chunks == 1:
        return cast_chunk(cells.chunk(0))
    with ThreadPoolExecutor() as pool:
        return np.concatenate(list(pool.map(cast_chunk, cells.chunks)))


@dataclass(frozen=True)
class Table:
    """Named columns of unparsed cells. Methods take rows and columns by index."""

    source: str  # the table's name in error messages
    names: list[str]
    cells: list[Any]  # per column, a list of strings or an Arrow array
    has_header: bool = True
    decimal: str | None = None  # data.decimal
    separator: str = ""
    title: str = ""  # the text above the header
    origins: Indices | None = None  # each row's index in the file, if rows were filtered

    def __len__(self) -> int:
        return len(self.cells[0])

    def find_columns(self, normalized_names: Collection[str]) -> list[int]:
        """Return the indices of the columns whose `normalize_name` is in `normalized_names`."""
        return [k for k, name in enumerate(self.names) if normalize_name(name) in normalized_names]

    def get_column_index(self, name: object, setting: str) -> int:
        """Return the index of the column `name`, which is the value of the key `setting`.

        Without an exact match, case and spaces are ignored, and then markup too.
        """
        for fold in (str, _fold_case_and_spaces, _fold_markup):
            matches = [k for k, other in enumerate(self.names) if fold(other) == fold(name)]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise InputError(
                    f"{setting}: {self.source} has several columns named {format_value(name)}"
                )
        message = f"{setting}: {self.source} has no column {format_value(name)}; "
        raise MissingColumnError(message + suggest_name(str(name), self.names), setting, str(name))

    def get_column_indices(self, names: Any, setting: str) -> list[int]:
        """Return the indices of `names`, a list or comma-separated string from `setting`."""
        if not is_sequence(names):
            names = [names] if str(names) in self.names else str(names).split(",")
        return [self.get_column_index(name, setting) for name in validate_sequence(names, setting)]

    def filter_rows(self, conditions: Any, required_names: Collection[object] = ()) -> Table:
        """Return the rows that match `conditions`, the value of ``data.where``.

        A column that is fixed to one value is dropped, so that it is not inferred to be an attack,
        a label or a score. It is kept if it is in `required_names`, or names the only row.
        """
        if conditions is None:
            return self
        table, constant_columns = self, set()
        required = set(map(normalize_name, required_names))
        for name, requested in flatten_conditions(conditions):
            column = self.get_column_index(name, "data.where")
            codes, texts = table.factorize_column(column)
            source = self.source if table is self else f"what data.where leaves of {self.source}"
            matches = match_requested_values(requested, texts, f"data.where.{name}", source)
            is_match = np.array([normalize_cell(text) in matches for text in texts])
            table = table.select_rows(np.flatnonzero(is_match[codes]))
            if len(set(matches.values())) == 1 and normalize_name(name) not in required:
                constant_columns.add(column)
        if len(table) == 1:
            constant_columns -= set(table.find_text_columns()[:1])
        columns = [k for k in range(len(self.names)) if k not in constant_columns]
        if not columns:
            raise InputError(f"data.where fixes every column of {self.source}")
        return table.select_columns(columns)

    def select_columns(self, columns: Sequence[int]) -> Table:
        names, cells = [self.names[k] for k in columns], [self.cells[k] for k in columns]
        return replace(self, names=names, cells=cells)

    def select_rows(self, rows: Indices) -> Table:
        """Return a table of `rows`, which keep their row numbers in error messages."""
        cells = [_select_cells(column, rows) for column in self.cells]
        origins = rows if self.origins is None else self.origins[rows]
        return replace(self, cells=cells, origins=origins)

    def replace_columns(self, names: list[str], cells: list[Any]) -> Table:
        """Return a table from the same source with other `names` and `cells`, renumbered."""
        return replace(self, names=names, cells=cells, origins=None)

    def get_row_number(self, row: int) -> int:
        """Return the number of `row` in the file, where the first data row is 1."""
        return int(row if self.origins is None else self.origins[row]) + 1

    def format_column_names(self, columns: Sequence[int] | None = None) -> str:
        return format_values(self.names if columns is None else (self.names[k] for k in columns))

    def format_cell_location(self, row: int, column: int) -> str:
        """Return the file, row and column of a cell, for an error message."""
        row_name = self.get_texts(0, row + 1)[row] if column and self.is_text(0) else ""
        suffix = f" ({format_value(row_name)})" if row_name else ""
        column_name = format_value(self.names[column])
        return f"{self.source}, row {self.get_row_number(row)}{suffix}, column {column_name}"

    def get_texts(self, column: int, max_count: int | None = None) -> list[str]:
        """Return the first `max_count` cells of `column` without markup; "" for a null."""
        cells = self.cells[column][:max_count]
        if not isinstance(cells, list):
            cells = ["" if cell is None else cell for cell in cells.cast("string").to_pylist()]
        return list(map(strip_markup, cells))

    def factorize_column(self, column: int) -> tuple[Indices, list[str]]:
        """Return each row's index into the unique texts of `column`, and those texts."""
        if isinstance(self.cells[column], list):
            unique_texts, codes = np.unique(self.get_texts(column), return_inverse=True)
            return codes, unique_texts.tolist()
        encoded = self.cells[column].combine_chunks().dictionary_encode(null_encoding="encode")
        texts = encoded.dictionary.cast("string").to_pylist()
        return np.from_dlpack(encoded.indices), [strip_markup(text or "") for text in texts]

    def is_numeric(self, column: int) -> bool:
        # The first cell usually decides, which avoids converting the larger sample.
        samples = (self.get_texts(column, size) for size in (1, _TYPE_SAMPLE_SIZE))
        return any(is_number_like(cell) for cells in samples for cell in cells)

    def is_text(self, column: int) -> bool:
        return not self.is_numeric(column) and any(
            cell.casefold() not in MISSING_VALUES - {"none"}
            for cell in self.get_texts(column, _TYPE_SAMPLE_SIZE)
        )

    def find_text_columns(self) -> list[int]:
        return [k for k in range(len(self.names)) if self.is_text(k)]

    def join_columns(self, columns: Sequence[int]) -> list[str]:
        """Return each row's non-empty cells in `columns`, joined by spaces."""
        return [" ".join(filter(None, parts)) for parts in zip(*map(self.get_texts, columns))]

    def _extract_numbers(self, column: int) -> list[str]:
        return list(map(extract_number, self.get_texts(column)))

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks that the first rows use unambiguously, in any column."""
        columns = (self.get_texts(k, _DECIMAL_MARK_SAMPLE_SIZE) for k in range(len(self.names)))
        return find_decimal_marks(cell for cells in columns for cell in cells)

    def _get_number_format(self, column: int) -> NumberFormat:
        cells = self.cells[column]
        if not isinstance(cells, list) and cells.type != "string":
            return NumberFormat(".")
        return NumberFormat(self.decimal, self._decimal_marks, self.separator)

    def _normalize_numbers(self, column: int, cells: list[str]) -> list[str | None]:
        """Return the `cells` of `column` with a decimal point and no %; None where missing."""
        cells = self._get_number_format(column).normalize_cells(
            cells, lambda row: self.format_cell_location(row, column)
        )
        cells = [cell.replace("−", "-").removesuffix("%").rstrip() for cell in cells]
        return [None if cell.casefold() in MISSING_VALUES else cell for cell in cells]

    def parse_rationals(self, column: int) -> Vector:
        """Return `column` as rationals, with None for missing cells."""
        cells = enumerate(self._normalize_numbers(column, self._extract_numbers(column)))
        return to_object_array(
            [cell and self._parse_cell(cell, row, column) for row, cell in cells]
        )

    def _parse_cell(self, cell: str, row: int, column: int) -> Number:
        try:
            if " " in cell:  # "50 / 48" is more likely two results than a fraction
                raise InputError(f"this cell must be one number, not {format_value(cell)}")
            return parse_number(cell, "this cell")
        except InputError as error:
            raise InputError(f"{self.format_cell_location(row, column)}: {error}") from None

    def parse_floats(self, column: int) -> Vector:
        """Return `column` as correctly rounded float64, with NaN for missing cells."""
        if (values := self._parse_floats_with_arrow(column)) is not None:
            return values
        values, texts = np.full(len(self), np.nan), self._extract_numbers(column)
        for row, cell in enumerate(self._normalize_numbers(column, texts)):
            if cell is None:
                continue
            try:
                values[row] = float(cell.replace("_", " "))  # Python reads 0_3 as 3
            except ValueError:
                values[row] = self._parse_cell(cell, row, column)
        has_percent = np.array([text.endswith("%") for text in texts])
        lacks_percent = ~has_percent & (values != 0) & np.isfinite(values)
        if has_percent.any() and lacks_percent.any():
            row = int(min(has_percent, lacks_percent, key=np.count_nonzero).argmax())
            raise InputError(
                f"{self.format_cell_location(row, column)}: {format_value(texts[row])} is not in "
                "the units of the other cells; write all of them with a percent sign, or none"
            )
        return values

    def _parse_floats_with_arrow(self, column: int) -> Vector | None:
        """Return `column` as float64 if it has only plain numbers and missing cells, else None."""
        cells = self.cells[column]
        if isinstance(cells, list):
            return None
        number_format = self._get_number_format(column)
        if number_format.may_group_with_points and has_ambiguous_point(cells):
            return None
        with suppress(ValueError, NotImplementedError):
            if not cells.null_count:
                return _cast_to_floats(cells)
        with suppress(ValueError, NotImplementedError):
            if cells.type == pa.string():
                is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(sorted(MISSING_VALUES)))
                cells = pc.if_else(is_missing, None, cells)
                if number_format.assumes_decimal_comma:
                    has_points = pc.any(pc.match_substring(cells, ".")).as_py()
                    cells = cells if has_points else pc.replace_substring(cells, ",", ".")
            return cells.cast("float64", safe=False).to_numpy()
        return None

    def parse_required_numbers(self, column: int, use_rationals: bool = True) -> Vector:
        """Return `column` as rationals or float64, and reject a missing cell."""
        values = self.parse_rationals(column) if use_rationals else self.parse_floats(column)
        is_missing = np.isnan(to_floats(values))
        if is_missing.any():
            location = self.format_cell_location(int(is_missing.argmax()), column)
            raise InputError(f"{location}: the cell is missing")
        return values

    def normalize_rates(
        self, values: dict[int, Vector], units: object, rows: Indices
    ) -> tuple[list[Vector], str]:
        """Return `rows` of each column as rates in [0, 1], and "percent" or "fraction".

        `values` maps column indices to their parsed cells. `units` is ``data.units``; if it is
        None, one unit is inferred for all columns.
        """
        columns = list(values)
        rates = np.array([to_floats(column[rows]) for column in values.values()])
        if units is not None:
            units = parse_choice(units, "data.units", ("percent", "fraction"))
        else:
            units = self._infer_units(columns, rates, rows)
        scale = 100 if units == "percent" else 1
        if units == "fraction" and (has_percent := self._find_percent_signs(columns, rows)).any():
            k, row = np.argwhere(has_percent)[0]
            raise InputError(
                f"{self.format_cell_location(rows[row], columns[k])}: {rates[k, row]:g}% is in "
                "percent, but data.units is fraction; give all rates the same units"
            )
        is_out_of_range = (rates < 0) | (rates > scale)
        if is_out_of_range.any():
            k, row = np.argwhere(is_out_of_range)[0]
            raise InputError(
                f"{self.format_cell_location(rows[row], columns[k])}: {rates[k, row]:g} is not a "
                f"rate between 0 and {scale}"
            )
        return [column[rows] / scale for column in values.values()], units

    def _find_percent_signs(self, columns: list[int], rows: Indices) -> Mask:
        """Return a `columns` by `rows` mask of the cells that end in a percent sign."""
        has_percent = np.zeros((len(columns), len(rows)), dtype=bool)
        for k, column in enumerate(columns):
            if self._parse_floats_with_arrow(column) is None:
                texts = self._extract_numbers(column)
                has_percent[k] = [texts[row].endswith("%") for row in rows]
        return has_percent

    def _infer_units(self, columns: list[int], rates: Matrix, rows: Indices) -> str:
        """Return "percent" or "fraction" for `rates`, a `columns` by `rows` matrix of cells."""
        has_percent = self._find_percent_signs(columns, rows)
        exceeds_one = rates > 1
        if has_percent.any():
            is_outlier = ~has_percent & (rates > 0) & ~exceeds_one
        else:
            # One typo in a table of fractions must not divide all other cells by 100.
            is_outlier = exceeds_one & (rates.max() < 10 or exceeds_one.sum() == 1 < len(rows))
        if is_outlier.any():
            # With mixed units, either value of data.units would misread some of the cells.
            if has_percent.any() and rates[~has_percent].max() <= 1:
                k, row = np.argwhere(min(has_percent, is_outlier, key=np.count_nonzero))[0]
                raise InputError(
                    f"{self.format_cell_location(rows[row], columns[k])}: "
                    f"{format_value(self.get_texts(columns[k])[rows[row]])} is not in the units of "
                    "the other rates; write all of them with a percent sign, or none"
                )
            k, row = np.argwhere(is_outlier)[0]
            raise InputError(
                f"{self.format_cell_location(rows[row], columns[k])}: {rates[k, row]:g} seems not "
                "to be in the units of the other rates; correct it, or set data.units to percent "
                "or fraction"
            )
        # The first column and the other columns must each be consistent with the inferred units.
        is_percent = bool(has_percent.any() or exceeds_one.any())
        for group in (slice(1), slice(1, None)):
            names = [self.names[column] for column in columns[group]]
            is_marked = any("%" in name for name in names) or has_percent[group].any()
            if is_percent != is_marked and 0.1 <= rates[group].max(initial=0) <= 1 < len(rows):
                raise InputError(
                    f"{self.source}: the rates in {self.format_column_names(columns[group])} could "
                    "be fractions or percent; give all columns the same units, and set data.units "
                    "to say which"
                )
        return "percent" if is_percent else "fraction"
