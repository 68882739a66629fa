"""Format detection: opens a file or a DataFrame as a `Table`."""

import io
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gambit_bridge.core.deadline import report_stage
from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.validation import convert_arrow_table, is_sequence, parse_choice
from gambit_bridge.io.files import decode_text, wrap_os_errors
from gambit_bridge.tables.compression import (
    DECOMPRESSIBLE_SUFFIXES,
    decompress_file,
    validate_compression_ratio,
)
from gambit_bridge.tables.dataframe import read_dataframe, read_json_table, read_parquet
from gambit_bridge.tables.delimited import SNIFF_LENGTH, read_cell_rows, read_delimited_text
from gambit_bridge.tables.markdown import MARKDOWN_DELIMITER_ROW, read_markdown_rows
from gambit_bridge.tables.table import Table
from gambit_bridge.tables.workbook import WORKBOOK_SUFFIXES, read_workbook_rows

TABLE_DATA_KEYS = ("file", "sheet", "decimal", "where")
_COLUMN_KEYS = ("name", "attack", "label")  # these may name a column that has one value
_PARQUET_SUFFIXES = (".parquet", ".pq")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
# Each format's suffixes, a pattern that detects it in the content, and the error message.
_UNSUPPORTED_FORMATS = [
    (
        (".tex", ".latex"),
        r"^ *\\(begin\{(tabular|table|longtable)|toprule|hline)|&.*\\\\ *(\\hline *)?\r?$",
        "is LaTeX; save the table as CSV or Markdown, with a header and one row per line",
    ),
    (
        (".npy", ".npz"),
        r"\A\x93NUMPY",
        "is a NumPy .npy or .npz file, whose columns have no names; save it as CSV with a header, "
        "as pandas.DataFrame(array, columns=[...]).to_csv(path, index=False) does",
    ),
    (
        (".arff",),
        r"^ *@(relation|attribute)\s",
        "is in Weka's ARFF format; save it as CSV from Weka, or keep the lines below @data and "
        "put the attributes' names above them",
    ),
    ((".tar", ".tgz", ".7z", ".rar"), r"\A(?s:.){257}ustar *\0", "is an archive; unpack it first"),
]


def open_table(
    source: Any, base_directory: Path, data: Mapping[str, Any], needs_header: bool = False
) -> Table:
    """Return the table in `source`, filtered by ``data.where``.

    Parameters
    ----------
    source : path, DataFrame or Arrow table
    base_directory : Path
        The directory that a relative `source` is resolved against.
    data : mapping
        The ``[data]`` settings.
    needs_header : bool
        Whether the table must have a header, which may then be numeric or span two rows.
    """
    decimal = data.get("decimal")
    decimal = decimal if decimal is None else parse_choice(decimal, "data.decimal", (".", ","))
    source = convert_arrow_table(source)
    if hasattr(source, "columns"):
        table = read_dataframe(source, "the DataFrame", needs_header)
    elif isinstance(source, str | Path):
        try:
            table = _read_file(base_directory / source, data.get("sheet"), decimal, needs_header)
        except RecursionError:
            raise InputError(f"{Path(source).name} is nested too deeply to be a table") from None
        except MemoryError:
            raise InputError(f"{Path(source).name} does not fit in the available memory") from None
    else:
        raise InputError(f"data.file must name a table, but is {format_value(source)}")
    if not table.names or not len(table):
        raise InputError(f"{table.source} has no rows")
    settings = [data[name] for name in _COLUMN_KEYS if data.get(name) is not None]
    required_names = [
        n for s in settings for n in (s if is_sequence(s) else [s, *str(s).split(",")])
    ]
    return replace(table, decimal=decimal).filter_rows(data.get("where"), required_names)


def _read_file(path: Path, sheet: object, decimal: str | None, needs_header: bool) -> Table:
    source, suffix = path.name, path.suffix.lower()
    report_stage(f"Reading {source}")
    if suffix in _PARQUET_SUFFIXES:  # by its path, since it may be a directory of partitions
        return read_parquet(path, source, needs_header)
    with wrap_os_errors("read", path):
        content = path.read_bytes()
    file_size = len(content)
    if suffix in DECOMPRESSIBLE_SUFFIXES:
        content, inner_name = decompress_file(content, source)
        suffix = Path(inner_name).suffix.lower()
    if suffix in _PARQUET_SUFFIXES:
        return read_parquet(io.BytesIO(content), source, needs_header)
    if suffix in WORKBOOK_SUFFIXES:
        return read_cell_rows(
            *read_workbook_rows(content, source, sheet, file_size), source, needs_header
        )
    is_markdown = suffix in (".md", ".markdown")
    if not is_markdown:
        _validate_format(content[:SNIFF_LENGTH].decode("latin-1"), suffix, source)
    text = decode_text(content, source)
    del content  # a large file is copied once more below
    if is_markdown or MARKDOWN_DELIMITER_ROW.search(text[:SNIFF_LENGTH]):
        validate_compression_ratio(len(text), file_size, source, is_markup=True)
        return read_cell_rows(*read_markdown_rows(text, source, sheet), source, needs_header)
    if suffix in (".jsonl", ".ndjson", ".json") or _JSON_START.match(text):
        validate_compression_ratio(len(text), file_size, source, is_markup=True)
        return read_json_table(text, source, sheet, needs_header)
    return read_delimited_text(text, source, decimal, needs_header)


def _validate_format(prefix: str, suffix: str, source: str) -> None:
    # Only the text before the first quote is searched: a quoted cell may contain anything.
    for suffixes, pattern, message in _UNSUPPORTED_FORMATS:
        if suffix in suffixes or re.search(pattern, prefix.partition('"')[0], re.I | re.M):
            raise InputError(f"{source} {message}")
