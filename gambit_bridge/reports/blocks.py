"""The format-independent content of a report: paragraphs, tables, images and sections."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

_NUMERIC_CELL = re.compile(r"(-?[\d.,]+(e[+-]\d+)?%?( to -?[\d.,]+(e[+-]\d+)?%?)?|-|)")

type Block = str | ReportTable


class UnwrappedLine(str):
    """A paragraph that plain text does not wrap, so that `head -1` shows all of it."""


@dataclass(frozen=True)
class ReportTable:
    """A table of formatted cells. One without a header lists names and values."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    bars: Sequence[float] = ()  # one value per row, which HTML draws as a bar

    @property
    def numeric_columns(self) -> list[bool]:
        """For each column, whether it holds only numbers and ranges, and so is right-aligned."""
        columns = list(zip(*self.rows)) or [()] * len(self.header)
        return [bool(self.header) and all(map(_NUMERIC_CELL.fullmatch, cells)) for cells in columns]


@dataclass(frozen=True)
class PngImage:
    """An image that is embedded in the HTML report."""

    description: str
    png: bytes

    @property
    def data_uri(self) -> str:
        return f"data:image/png;base64,{b64encode(self.png).decode()}"


@dataclass(frozen=True)
class Section:
    """A titled part of the HTML report, which is omitted if it has no blocks."""

    title: str
    blocks: Sequence[Block | PngImage]
