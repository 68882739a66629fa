"""Reading of DataFrames, and of the formats that pandas parses: Parquet, JSON and JSON Lines."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import IO, Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from gambit_bridge.core.errors import InputError, format_value, format_values
from gambit_bridge.io.files import wrap_os_errors
from gambit_bridge.tables.cells import clean_column_names
from gambit_bridge.tables.compression import validate_compression_ratio
from gambit_bridge.tables.layout import build_table, is_two_row_header, join_header_rows
from gambit_bridge.tables.table import Table, normalize_name

_UNNAMED = re.compile(r"Unnamed: \d+(_level_\d+)?|nan|None")  # pandas' name placeholders
_SAMPLE_ROW_COUNT = 100
_NEXT_OBJECT = re.compile(r"\}[ \t]*[\r\n]\s*\{")
_FORMAT_HINT = "a JSON table has one object per row, each on its own line or all in one list"


def read_dataframe(frame: Any, source: str, needs_header: bool) -> Table:
    """Return `frame` as a table named `source`. A named or non-integer index becomes a column."""
    try:
        frame = pd.DataFrame(frame)
    except ValueError as error:
        raise InputError(
            f"cannot read a {type(frame).__name__} as a table; collect it into a DataFrame first"
        ) from error
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(
            names=[name or "" for name in frame.index.names], allow_duplicates=True
        )
    columns = [_to_arrow_column(column) for _, column in frame.items()]
    levels = [
        [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in names]
        for names in map(frame.columns.get_level_values, range(frame.columns.nlevels))
    ]
    if len(levels) > 1:
        return build_table(
            source, reduce(join_header_rows, map(_clear_placeholders, levels)), columns
        )
    table = build_table(source, levels[0], columns)
    return _merge_second_header_row(table) if needs_header and table.names else table


def _clear_placeholders(names: list[str]) -> list[str]:
    return ["" if _UNNAMED.fullmatch(name) else name for name in names]


def _merge_second_header_row(table: Table) -> Table:
    """Return `table` with its first row merged into the header, if pandas misread it as data."""
    rows = [
        list(row)
        for row in zip(*(table.get_texts(k, _SAMPLE_ROW_COUNT) for k in range(len(table.names))))
    ]
    upper = _clear_placeholders(table.names)
    if len(rows) < 2 or not is_two_row_header(upper, rows[0], rows[1:], needs_header=True):
        return table
    names = clean_column_names(join_header_rows(upper, rows[0]))
    return table.replace_columns(names, table.select_rows(np.arange(1, len(table))).cells)


def _to_arrow_column(column: pd.Series) -> pa.ChunkedArray:
    """Return `column` as Arrow numbers or booleans if its dtype is such, and else as strings."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, np.dtype) and not column.dtype.isnative:
        column = column.astype(column.dtype.newbyteorder("="))
    if column.dtype == np.longdouble:  # Arrow has no such type
        column = column.astype(float)
    if column.dtype.kind in "biuf":
        return pa.chunked_array([pa.array(column)])
    try:
        texts = column.astype("string")
    except UnicodeError, pa.ArrowInvalid:  # hashes, images and other bytes that are not text
        texts = column.astype(object).map(ascii, na_action="ignore").astype("string")
    return pa.chunked_array([pa.array(texts)]).cast("string")


def read_parquet(file: Path | IO[bytes], source: str, needs_header: bool) -> Table:
    # pandas and Arrow have no common exception for malformed metadata.
    metadata_errors = (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        AssertionError,
        SyntaxError,
    )
    with wrap_os_errors("read", source):
        try:
            if not isinstance(file, Path) or file.is_file():  # not a directory of partitions
                with pq.ParquetFile(file) as parquet:
                    _validate_parquet_size(file, parquet.metadata, source)
                    # Reading a numeric file with Arrow takes less time than importing pandas.
                    if not needs_header and _is_plain_numeric(parquet.schema_arrow):
                        arrow_table = parquet.read()
                        return build_table(source, arrow_table.column_names, arrow_table.columns)
            return read_dataframe(pd.read_parquet(file), source, needs_header)
        except InputError:
            raise
        except (pa.ArrowException, *metadata_errors) as error:
            raise InputError(f"{source} is not a valid Parquet file: {error}") from error


def _validate_parquet_size(file: Path | IO[bytes], metadata: pq.FileMetaData, source: str) -> None:
    """Apply the compression limit to the table's minimum size as text: 2 bytes for each cell."""
    file_size = file.stat().st_size if isinstance(file, Path) else file.seek(0, os.SEEK_END)
    validate_compression_ratio(2 * metadata.num_rows * metadata.num_columns, file_size, source)


def _is_plain_numeric(schema: pa.Schema) -> bool:
    """Return whether `schema` has only numbers and booleans, and no pandas index to restore."""
    pandas_metadata = schema.pandas_metadata or {}
    has_index = any(
        isinstance(i, str) or i["name"] for i in pandas_metadata.get("index_columns", [])
    )
    is_numeric = all(
        pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_boolean(dtype)
        for dtype in schema.types
    )
    return is_numeric and not has_index and len(pandas_metadata.get("column_indexes", [])) <= 1


def read_json_table(text: str, source: str, sheet: object, needs_header: bool) -> Table:
    """Read an object per row, or one object of columns, at the top level or under a key."""
    is_document = text.lstrip().startswith("[") or not _NEXT_OBJECT.search(text)
    records: list[dict[str, Any]] = []
    for line_number, line in enumerate([text] if is_document else re.split(r"\r\n?|\n", text), 1):
        if line.strip():
            location = source if is_document else f"{source}, line {line_number}"
            records += _validate_records(_parse_json(line, location), location)
    title = ""
    if len(records) == 1 and _is_split_frame(records[0]):
        frame = pd.DataFrame(records[0]["data"], records[0].get("index"), records[0]["columns"])
        return read_dataframe(frame, source, needs_header)
    if len(records) == 1 and (selected := _select_table(records[0], source, sheet)):
        title, value = selected
        records = _validate_records(value, f"{source}, key {format_value(title)}")
    if len(records) == 1:
        records = [_drop_metadata(records[0])]
    if len(records) == 1 and set(map(type, records[0].values())) in ({list}, {dict}):
        columns = {name: pd.Series(cells, dtype=object) for name, cells in records[0].items()}
        frame = pd.concat(columns, axis=1)
    else:
        frame = pd.json_normalize(records)
    return replace(read_dataframe(frame, source, needs_header), title=title)


def _parse_json(text: str, location: str) -> object:
    try:
        return json.loads(text)  # unlike msgspec, this reads the NaN that Python writes
    except ValueError as error:
        raise InputError(f"{location} is not valid JSON ({error}); {_FORMAT_HINT}") from error


def _validate_records(value: object, location: str) -> list[dict[str, Any]]:
    records: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{location}: {_FORMAT_HINT}")
    return records


def _is_split_frame(document: dict[str, Any]) -> bool:
    """Return whether `document` has the layout of pandas' ``to_json(orient="split")``."""
    return (
        document.keys() - {"index"} == {"columns", "data"}
        and all(isinstance(value, list) for value in document.values())
        and all(isinstance(name, str | int) for name in document["columns"])
        and all(
            isinstance(r, list) and len(r) == len(document["columns"]) for r in document["data"]
        )
        and len(document.get("index", document["data"])) == len(document["data"])
    )


def _drop_metadata(document: dict[str, Any]) -> dict[str, Any]:
    """Return only the lists of `document` if they form a table, and otherwise all of it."""
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    return lists if _is_column_object(lists) else document


def _is_record_list(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _is_column_object(value: object) -> bool:
    """Return whether `value` maps names to lists of equal length, not all of them records."""
    return (
        isinstance(value, dict)
        and all(isinstance(cells, list) for cells in value.values())
        and len(set(map(len, value.values()))) == 1
        and sum(not _is_record_list(cells) for cells in value.values()) > 1
    )


def _find_tables(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield the dotted path and the value of each table in `document`."""
    for name, value in document.items():
        if _is_record_list(value) or _is_column_object(value):
            yield prefix + name, value
        elif isinstance(value, dict):
            yield from _find_tables(value, f"{prefix}{name}.")


def _select_table(
    document: dict[str, Any], source: str, sheet: object
) -> tuple[str, object] | None:
    """Return the path and value of the nested table to read, or None to read `document` itself."""
    tables = {} if _is_column_object(document) else dict(_find_tables(document))
    tables.pop("schema.fields", None)  # the column types of pandas' to_json(orient="table")
    if not tables:
        return None
    if sheet is None:
        paths = [path for path in tables if _is_record_list(tables[path])] or list(tables)
    elif str(sheet) in tables:
        paths = [str(sheet)]
    else:
        paths = [
            path
            for path in tables
            if normalize_name(sheet) in (normalize_name(path), normalize_name(path.split(".")[-1]))
        ]
    if len(paths) == 1:
        return paths[0], tables[paths[0]]
    cause = "several tables" if paths else f"no table under the key {format_value(sheet)}"
    raise InputError(
        f"{source} has {cause}; set data.sheet to one of {format_values(paths or tables)}"
    )
