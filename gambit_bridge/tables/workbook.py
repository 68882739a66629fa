"""Reading of one sheet of an Excel or OpenDocument workbook."""

import io
import re
import zipfile
from collections.abc import Iterator

lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from gambit_bridge.core.errors import InputError, format_value, format_values, suggest_name
from gambit_bridge.tables.compression import (
    validate_decompressed_size,
    wrap_decompression_errors,
)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_EMPTY_CELLS = 5_000_000
_EXCEL_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]{1,3})(\d{1,9})["'][^>]*(?<!/)>""")
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(\s[^>]*)?/?>")
_ODS_REPEAT_COUNT = re.compile(rb"""-repeated=["'](\d{1,18})""")


def read_workbook_rows(
    data: bytes, source: str, sheet: object, file_size: int
) -> tuple[str, list[list[str]]]:
    """Return the name and the non-empty rows of `sheet` in the workbook `data`.

    If `sheet` is None, at most one sheet may have a table. `file_size` is the size on disk.
    """
    with wrap_decompression_errors(source):
        if zipfile.is_zipfile(io.BytesIO(data)):
            _validate_extents(data, source, file_size)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        # Add-ins keep their state on very hidden sheets, which Excel's interface does not list.
        sheets = {
            metadata.name: workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            for metadata in workbook.sheets_metadata
            if metadata.visible != SheetVisibleEnum.VeryHidden or metadata.name == str(sheet)
        }
    except CalamineError as error:
        raise InputError(f"{source} is not a valid workbook: {error}") from error
    if sheet is None:
        table_names = [
            name for name, content in sheets.items() if min(content.height, content.width) > 1
        ]
        if len(table_names) > 1:
            raise InputError(
                f"{source} has tables on sheets {format_values(table_names)}; set data.sheet"
            )
        sheet = next(iter(table_names or sheets), "")
    if str(sheet) not in sheets:
        raise InputError(
            f"data.sheet: there is no sheet {format_value(sheet)}; "
            f"{suggest_name(str(sheet), sheets)}"
        )
    return str(sheet), [
        [repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in sheets[str(sheet)].to_python()
        if row.count("") < len(row)
    ]


def _validate_extents(data: bytes, source: str, file_size: int) -> None:
    """Reject a workbook with too many empty cells: Calamine allocates each sheet's bounding box."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        validate_decompressed_size(
            sum(member.file_size for member in archive.infolist()), file_size, source
        )
        extents: list[tuple[int, int, int]] = []
        for name in archive.namelist():
            if name == "content.xml":
                extents += _measure_ods_sheets(archive.read(name))
            elif "worksheets/" in name:
                extents.append(_measure_excel_sheet(archive.read(name)))
    if sum(height * width - cell_count for height, width, cell_count in extents) > MAX_EMPTY_CELLS:
        height, width, _ = max(extents, key=lambda extent: extent[0] * extent[1] - extent[2])
        raise InputError(
            f"{source} has a sheet that reaches row {height:,} and column {width:,}, with more "
            f"than the limit of {MAX_EMPTY_CELLS:,} empty cells; delete the outlying cells, or "
            "save the table as CSV"
        )


def _measure_excel_sheet(xml: bytes) -> tuple[int, int, int]:
    """Return the last row and column of the sheet `xml` with a value, and the count of values."""
    height, columns, cell_count = 0, set(), 0
    for cell in _EXCEL_CELL.finditer(xml):
        columns.add(cell[1])
        height, cell_count = max(height, int(cell[2])), cell_count + 1
    last_column = max(columns, key=lambda letters: (len(letters), letters), default=b"")
    width = sum((letter - ord("A") + 1) * 26**k for k, letter in enumerate(reversed(last_column)))
    return height, width, cell_count


def _measure_ods_sheets(xml: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the last row, last column and value count of each sheet in an OpenDocument `xml`.

    Its rows and cells have no address, but may have a repeat count.
    """
    height = width = cell_count = row = column = 0
    for tag in _ODS_TAG.finditer(xml):
        repeat_match = _ODS_REPEAT_COUNT.search(tag[0])
        count = int(repeat_match[1]) if repeat_match else 1
        if tag[1] == b"table":
            yield height, width, cell_count
            height = width = cell_count = row = 0
        elif tag[1] == b"table-row":
            row, column = row + count, 0
        else:
            column += count
            if b"value-type" in tag[0]:
                height, width, cell_count = row, max(width, column), cell_count + 1
    yield height, width, cell_count
