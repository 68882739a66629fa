"""Reading of the tables in a Markdown document."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

lazy from markdown_it import MarkdownIt

from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.tables.cells import is_number_like, strip_markup
from gambit_bridge.tables.table import normalize_name

# The line under a table's header, such as |:--|--:|
MARKDOWN_DELIMITER_ROW = re.compile(r"(?<![^\r\n]) *\|? *:?-+:? *(\| *:?-+:? *)+\|? *(?![^\r\n])")
# A code span, which may quote a comment; an HTML comment; or a link definition used as a comment.
_COMMENT = re.compile(
    r"`[^`\n]+`|<!--(?s:.*?)(?P<end>-->|\Z)|^[ >]*\[[^\]\n]*\]: *(#|<>)( .*)?$", re.MULTILINE
)
_CLOSING_TAGS = re.compile(r"\s*(</\w+>\s*)+")


@dataclass(frozen=True)
class _MarkdownTable:
    heading: str
    caption: str  # the paragraph above the table
    rows: list[list[str]]
    end_index: int  # of the line at which a Markdown renderer ends the table
    # The cells and message of each invalid row, which matters only if this table is selected.
    errors: list[tuple[list[str], str]] = field(default_factory=list)

    @property
    def has_data(self) -> bool:
        rows = [*self.rows[1:], *(cells for cells, _ in self.errors)]
        return any(is_number_like(cell) for cells in rows for cell in cells)


def read_markdown_rows(text: str, source: str, sheet: object) -> tuple[str, list[list[str]]]:
    """Return the title and rows of the table in `text` whose number or heading is `sheet`.

    If `sheet` is None, exactly one table must contain numbers.
    """
    tables = [table for table in _parse_tables(text, source) if table.has_data]
    if not tables:
        raise InputError(
            f"{source} has no Markdown table of numbers, with a line such as |---|---| under its "
            "header and as many cells in both; save the table as CSV"
        )
    matches = tables
    if sheet is not None:
        matches = [table for k, table in enumerate(tables, 1) if str(k) == str(sheet)]
        matches = matches or [
            table for table in tables if normalize_name(table.heading) == normalize_name(sheet)
        ]
    if len(matches) == 1:
        if matches[0].errors:
            raise InputError(f"{source}, {matches[0].errors[0][1]}")
        return f"{matches[0].caption} {matches[0].heading}", matches[0].rows
    cause = "several tables" if matches else f"no table {format_value(sheet)}"
    choices = "".join(
        f"\n  {k}: {format_value(table.heading)}, with "
        f"{format_value(', '.join(map(strip_markup, table.rows[0])))}"
        for k, table in enumerate(tables, 1)
    )
    raise InputError(f"{source} has {cause}; set data.sheet to a number or heading:{choices}")


def _parse_tables(text: str, source: str) -> list[_MarkdownTable]:
    """Return every table in `text`, outside comments and code fences."""
    # With HTML on, a table right under <details> or <div> would be parsed as part of it.
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["code", "inline"])
    text = _remove_comments(re.sub(r"\r\n?", "\n", text), source)
    lines = text.split("\n")
    tables: list[_MarkdownTable] = []
    header_indices: list[int] = []
    heading = caption = ""
    tokens = parser.parse(text)
    for token, next_token in pairwise(tokens + tokens[-1:]):
        start, end = token.map or (0, 0)
        if token.type == "heading_open":
            heading, caption = strip_markup(next_token.content), ""
        elif token.type == "paragraph_open":
            caption = strip_markup(next_token.content)
        elif token.type == "fence":
            lines[start:end] = ["```"] * (end - start)
        elif token.type == "table_open":
            # The last row of a table, above a closing rule, parses as a header without a body.
            is_last_row = end == start + 2 and any(map(is_number_like, _split_row(lines[start])))
            if not (is_last_row and tables):
                tables.append(_MarkdownTable(heading, caption, [[]], end))
                header_indices.append(start)
        elif token.type == "th_open" and next_token.map and next_token.map[0] == header_indices[-1]:
            tables[-1].rows[0].append(next_token.content)
    # The parser discards surplus cells and ends a table at a blank line, so rows are split here.
    for table, (start, stop) in zip(tables, pairwise([*header_indices, len(lines)])):
        _read_body(table, lines, start + 2, stop)
    return tables


def _remove_comments(text: str, source: str) -> str:
    """Remove comments. Their line breaks move to the end of the line, to keep line numbers."""

    def replace_comment(match: re.Match[str]) -> str:
        if match[0].startswith("`"):
            return match[0]
        if match["end"] == "" and "|" in match[0]:
            line_number = text.count("\n", 0, match.start()) + 1
            raise InputError(
                f"{source}, line {line_number}: the comment is not closed, and hides the rows "
                "below; end it with -->"
            )
        return "\r" * match[0].count("\n")

    marked = _COMMENT.sub(replace_comment, text)
    return "\n".join(
        line.replace("\r", "") + "\n" * line.count("\r") for line in marked.split("\n")
    )


def _split_row(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", re.sub(r"^\||(?<!\\)\|$", "", line))
    return [
        "" if _CLOSING_TAGS.fullmatch(cell) else cell.strip().replace("\\|", "|") for cell in cells
    ]


def _read_body(table: _MarkdownTable, lines: list[str], start: int, stop: int) -> None:
    """Append the rows in ``lines[start:stop]`` to `table`, and record those that do not fit it."""
    width = len(table.rows[0])
    is_quoted = lines[start - 1].lstrip().startswith(">")
    is_interrupted = is_new_section = False
    for index in range(start, stop):
        line = (lines[index].lstrip("> \t") if is_quoted else lines[index]).strip()
        if not line or MARKDOWN_DELIMITER_ROW.fullmatch(line):
            continue
        cells = _split_row(line)
        has_numbers = len(cells) > 1 and any(map(is_number_like, cells))
        location = f"line {index + 1}: the row {format_value(line)}"
        if is_interrupted:
            if has_numbers and (len(cells) == width or not is_new_section):
                message = (
                    f"{location} is separated from its table by other text; move that text, or "
                    "give the row a header of its own"
                )
                table.errors.append((cells, message))
        elif index < table.end_index or has_numbers or line.startswith("|"):
            if any(cells[width:]):
                message = (
                    f"{location} has {len(cells)} cells, but the header has {width}; name every "
                    "column, and write a | inside a cell as \\|"
                )
                table.errors.append((cells, message))
            table.rows.append((cells + [""] * width)[:width])
            continue
        is_interrupted = True
        is_new_section |= line.startswith("#")
