"""Reading of delimited text. A malformed row raises an error, and is never dropped."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import replace

lazy import pyarrow as pa
lazy import pyarrow.csv as arrow_csv

from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.tables.cells import is_number
from gambit_bridge.tables.layout import (
    MAX_LINE_LENGTH,
    TextLayout,
    build_table,
    detect_text_layout,
    is_blank_line,
    split_line,
)
from gambit_bridge.tables.table import Table

_LINE_END = re.compile(r"\r\n?|\n")
_HORIZONTAL_RULE = re.compile(r"(?<![^\r\n])(?=[^\r\n]*?(---|===))[-=+|: \t]++(?![^\r\n])")
SNIFF_LENGTH = 20_000  # characters that are searched to detect a format


def read_cell_rows(
    title: str, rows: Iterable[Iterable[str]], source: str, needs_header: bool
) -> Table:
    """Return `rows` as a table. They are converted to text, to share its header detection."""
    buffer = io.StringIO()
    csv.writer(buffer, delimiter="\t").writerows([" ".join(c.split()) for c in row] for row in rows)
    table = _parse_table(buffer.getvalue(), source, "\t", needs_header)
    return replace(table, title=f"{table.title} {title}".strip())


def read_delimited_text(text: str, source: str, decimal: str | None, needs_header: bool) -> Table:
    """Return `text` as a table, detecting its separator. `decimal` is ``data.decimal``."""
    # On a tie the earlier separator wins: a file with semicolons may have decimal commas.
    has_decimal_commas = decimal == "," and '"' not in text[:100_000]
    return _parse_table(text, source, "\t;| " if has_decimal_commas else "\t;|, ", needs_header)


def _parse_table(text: str, source: str, separators: str, needs_header: bool) -> Table:
    if _HORIZONTAL_RULE.search(text[:SNIFF_LENGTH]):
        text = _HORIZONTAL_RULE.sub("", text)
    layout = detect_text_layout(text, source, separators, needs_header)
    if layout.separator == " ":
        lines = _LINE_END.split(text[layout.start :])
        text = text[: layout.start] + "\n".join(" ".join(line.split()) for line in lines)
    columns = _read_columns(text, source, layout)
    # Trimming millions of cells takes as long as parsing them.
    spaces = " \t".replace(layout.separator, "")
    trim = not text.isascii() or any(text.find(c, layout.start) >= 0 for c in spaces + '"')
    if layout.header is None:
        table = build_table(source, [""] * layout.width, columns, drop_row_numbers=False, trim=trim)
        table = replace(
            table, names=[str(k + 1) for k in range(len(table.names))], has_header=False
        )
    else:
        names = [name.strip("'") for name in layout.header] + [""] * layout.width
        table = build_table(source, names, columns, trim=trim)
    return replace(table, separator=layout.separator, title=layout.title)


def _read_columns(text: str, source: str, layout: TextLayout) -> list[pa.ChunkedArray]:
    """Return the data rows of `text` as Arrow string columns, skipping blanks and comments."""
    has_quotes = text.find('"', layout.start) >= 0
    terminated_text = text if text.endswith("\n") else text + "\n"
    body = pa.py_buffer(terminated_text.encode()).slice(len(text[: layout.start].encode()))
    invalid_rows = []

    def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
        if is_blank_line(row.text) or _is_comment(row.text.strip(), layout):
            return "skip"
        invalid_rows.append(row)
        return "error"

    column_names = [str(k) for k in range(layout.width)]
    try:
        columns = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=column_names, block_size=MAX_LINE_LENGTH),
            arrow_csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=has_quotes,
                invalid_row_handler=handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(column_names, "string"), check_utf8=False
            ),
        ).columns
    except pa.ArrowInvalid as error:
        _validate_quotes(terminated_text, source, layout)
        if not invalid_rows:
            raise InputError(f"{source} is not a table: {error}") from error
        row = invalid_rows[0]
        match = re.search(
            rf"(?<![^\r\n]){re.escape(row.text)}[\r\n]", terminated_text[layout.start :]
        )
        location = (
            f"{source}, line {_find_line_number(text, layout.start + match.start())}"
            if match
            else source
        )
        raise InputError(
            f"{location}: the row {format_value(row.text)} has {row.actual_columns} cells where "
            f"{layout.width} are expected; it is truncated, or has a stray {layout.separator!r}"
        ) from error
    if has_quotes and any(map(_has_line_break, columns)):
        _validate_quotes(terminated_text, source, layout)
    return columns


def _find_line_number(text: str, offset: int) -> int:
    return len(_LINE_END.findall(text, 0, offset)) + 1


def _is_comment(line: str, layout: TextLayout) -> bool:
    """Return whether a `line` of the wrong width is a comment, not a truncated row ("#17,1")."""
    if not line.startswith("#") or layout.has_hash_prefixed_rows:
        return False
    cells = [line] if layout.separator == " " else line.split(layout.separator)
    if any(is_number(cell.strip()) for cell in cells[1:]):
        return False
    return line[1:2] in "# " or (not any(cells[1:]) and not line[1].isdigit())


def _has_line_break(column: pa.ChunkedArray) -> bool:
    contents = (chunk.buffers()[2].to_pybytes() for chunk in column.chunks if len(chunk))
    return any(b"\n" in content or b"\r" in content for content in contents)


def _validate_quotes(text: str, source: str, layout: TextLayout) -> None:
    """Reject a multi-line quoted cell in `text` that is unclosed or contains data rows."""
    cell_ends = re.escape(layout.separator) + r"\r\n"
    quoted_cell = re.compile(
        rf'(?<![^{cell_ends}])"(?:[^"]++|"")*+(?P<closed>" *(?=[{cell_ends}]))?'
    )
    rest_of_line = re.compile(r"[^\r\n]*")
    for cell in quoted_cell.finditer(text, layout.start):
        if not _LINE_END.search(cell[0]):
            continue
        start = text.rfind("\n" if "\n" in cell[0] else "\r", 0, cell.start()) + 1
        rest = rest_of_line.match(text, cell.end())
        lines = _LINE_END.split(text[start : rest.end() if rest else None].replace('"', ""), 100)
        if not cell["closed"] or sum(_is_data_row(line, layout) for line in lines[:100]) > 1:
            raise InputError(
                f"{source}, line {_find_line_number(text, cell.start())}: the quote that opens "
                f"{format_value(cell[0].splitlines()[0])} is not closed on its line, and would "
                "include the rows below; close it or remove it"
            )


def _is_data_row(line: str, layout: TextLayout) -> bool:
    cells = split_line(line[:100_000], layout.separator)
    return len(cells) == layout.width and all(is_number(cells[k]) for k in layout.numeric_columns)
