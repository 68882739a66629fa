"""Paragraphs and tables as plain text, HTML, GitHub Markdown, and LaTeX with booktabs."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import repeat, zip_longest

lazy from anyascii import anyascii
lazy from jinja2 import Environment, PackageLoader, StrictUndefined
lazy from pylatexenc.latexencode import unicode_to_latex
lazy from rich.cells import cell_len

from gambit_bridge.io.serialization import escape_unprintable
from gambit_bridge.reports.blocks import Block, ReportTable, UnwrappedLine

# Plain text

TEXT_WIDTH = 100
_MIN_WRAP_WIDTH = 30


def render_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_render_text_block, blocks))


def _render_text_block(block: Block) -> str:
    if isinstance(block, ReportTable):
        return _render_text_table(block)
    text = escape_unprintable(block)
    return text if isinstance(block, UnwrappedLine) else "\n".join(_wrap_text(text, TEXT_WIDTH))


def _render_text_table(table: ReportTable) -> str:
    numeric_columns = table.numeric_columns
    rows = [list(map(escape_unprintable, row)) for row in (table.header, *table.rows) if row]
    rows = _wrap_cells(rows, numeric_columns)
    widths = [max(map(_measure_width, column)) for column in zip(*rows)]
    lines = _wrap_text(escape_unprintable(table.title), TEXT_WIDTH)
    for row in rows:
        paddings = [" " * (width - _measure_width(cell)) for cell, width in zip(row, widths)]
        cells = (
            padding + cell if is_numeric else cell + padding
            for cell, padding, is_numeric in zip(row, paddings, numeric_columns)
        )
        lines.append("  ".join(["", *cells]).rstrip())
    return "\n".join(lines)


def _wrap_cells(rows: list[list[str]], numeric_columns: list[bool]) -> list[list[str]]:
    """Return `rows` with long text cells continued on further rows, to fit `TEXT_WIDTH`."""
    widths = [max(map(_measure_width, column)) for column in zip(*rows)]
    wrappable = [
        index
        for index, width in enumerate(widths)
        if width > _MIN_WRAP_WIDTH and not numeric_columns[index]
    ]
    excess = sum(widths) + 2 * len(widths) - TEXT_WIDTH
    if excess <= 0 or not wrappable:
        return rows
    available_width = sum(widths[index] for index in wrappable) - excess
    wrap_width = max(available_width // len(wrappable), _MIN_WRAP_WIDTH)
    wrapped_rows = (
        [
            _wrap_text(cell, wrap_width) or [""] if index in wrappable else [cell]
            for index, cell in enumerate(row)
        ]
        for row in rows
    )
    return [list(line) for row in wrapped_rows for line in zip_longest(*row, fillvalue="")]


def _measure_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies."""
    return len(text) if text.isascii() else cell_len(text)


def _wrap_text(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


# HTML


def render_html(blocks: Iterable[Block]) -> str:
    return render_template("blocks.html", blocks=blocks)


def render_template(name: str, **values: object) -> str:
    """Return the template `name` filled with `values`, which are escaped for HTML."""
    return _get_template_environment().get_template(name).render(values)


@cache
def _get_template_environment() -> Environment:
    return Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: (
            escape_unprintable(value) if type(value) in (str, UnwrappedLine) else value
        ),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


# Markdown

# Only what could start markup is escaped, so that "r_max <= 0.2" stays readable.
_INLINE_MARKUP = re.compile(
    r"""[\\`*\[\]|~$@]
    | (?<![^\W_])_ | _(?![^\W_])    # an underscore inside a word is literal
    | :(?=//) | (?<=www)\.          # URLs become links
    """,
    re.VERBOSE,
)
_HTML_MARKUP = re.compile(r"<(?![ =])|&(?=#?\w+;)")
_BLOCK_MARKER = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[#>+-])")  # heading, quote or list


def render_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(
        _BLOCK_MARKER.sub(r"\1\\\2", _escape_markdown(block))
        if isinstance(block, str)
        else _render_markdown_table(block)
        for block in blocks
    )


def _render_markdown_table(table: ReportTable) -> str:
    header = table.header or ("Item", "Value")  # a pipe table requires a header
    rows = [list(map(_escape_markdown, row)) for row in (header, *table.rows)]
    columns = []
    for cells, is_numeric in zip(zip(*rows), table.numeric_columns):
        width = max(3, *map(len, cells))
        head, *body = (cell.rjust(width) if is_numeric else cell.ljust(width) for cell in cells)
        rule = ":".rjust(width, "-") if is_numeric else "-" * width
        columns.append([head, rule, *body])
    text = "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns))
    return f"**{_escape_markdown(table.title)}**\n\n{text}" if table.title else text


def _escape_markdown(text: str) -> str:
    text = _INLINE_MARKUP.sub(r"\\\g<0>", escape_unprintable(text).strip())
    return _HTML_MARKUP.sub(lambda match: html.escape(match[0]), text)


# LaTeX

# For each font size, the characters that fit across the standard classes' text width.
_LINE_WIDTHS = {r"\small": 72, r"\footnotesize": 79, r"\scriptsize": 86}
_COLUMN_GAP = 2.5  # characters
_MIN_COLUMN_WIDTH = 9  # characters
_MAX_PAGE_LINES = 40  # a tabular cannot break across pages

# What LaTeX's default fonts have. Any other character is transliterated, or it would not compile.
_SUPPORTED_CHARACTER = re.compile(
    "(?![¸«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų])[ -žΑ-ΡΣ-ώϵ–—‘’“”•…⁰⁴-⁹₀-₉€ℓ™←→∆−√∞≈≠≤≥]"
)
_ENCODING_OVERRIDES = {
    "|": r"{\textbar}",  # the default fonts have other glyphs at these code points
    '"': r"\texttt{\char34}",
    "`": r"{\textasciigrave}",
    "[": "{[}",  # after a rule or a row break, these would be parsed as its arguments
    "*": "{*}",
}
_LIGATURE = re.compile(r"([-',])(?=\1)")
_MINUS_SIGN = re.compile(r"(?<!\S)-(?=\d)")


def render_latex(blocks: Iterable[Block]) -> str:
    parts = [r"% Needs \usepackage{booktabs}"]
    for block in blocks:
        if isinstance(block, str):
            # Names cannot be hyphenated, and would overflow the margin of an ordinary paragraph.
            parts.append(f"\\begin{{sloppypar}}\n{_escape_latex(block)}\n\\end{{sloppypar}}")
        else:
            parts += _render_latex_tables(block)
    return "\n\n".join(parts)


def _render_latex_tables(table: ReportTable) -> Iterator[str]:
    """Yield one tabular per page of `table`, in the largest font size that fits the line."""
    numeric_columns = table.numeric_columns
    all_rows = [row for row in (table.header, *table.rows) if row]
    for font_size in _LINE_WIDTHS:
        line_width = _LINE_WIDTHS[font_size]
        widths = _fit_column_widths(all_rows, numeric_columns, line_width)
        if _compute_table_width(widths) <= line_width:
            break
    alignment = "".join("r" if is_numeric else "l" for is_numeric in numeric_columns)

    def render_row(row: Sequence[str]) -> str:
        cells = map(_render_latex_cell, row, widths, numeric_columns, repeat(line_width))
        return " & ".join(cells) + r" \\"

    is_wrapped = any(len(cell) > width for row in table.rows for cell, width in zip(row, widths))
    row_separator = "\n\\addlinespace[2pt]\n" if is_wrapped else "\n"

    pages, title = _paginate_rows(table.rows, widths), _escape_latex(table.title)
    # A table floats only if its caption can tell a reader where it belongs.
    if title and len(pages) == 1:
        opening = [r"\begin{table}[!htbp]\centering", rf"\caption{{{title}}}\smallskip"]
        closing = r"\end{table}"
    else:
        opening, closing = [r"\begin{center}"], r"\end{center}"
        if title:
            opening.append(rf"{title}\par\nopagebreak\smallskip")
    for rows in pages:
        lines = [
            *opening,
            font_size,
            rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
            r"\toprule",
            *([render_row(table.header), r"\midrule"] if table.header else []),
            row_separator.join(map(render_row, rows)),
            r"\bottomrule",
            r"\end{tabular}",
            closing,
        ]
        yield "\n".join(lines)


def _fit_column_widths(
    rows: Sequence[Sequence[str]], numeric_columns: list[bool], line_width: int
) -> list[int]:
    """Return column widths in characters, narrowing the widest until `rows` fit `line_width`.

    No number or word is split, so the result may still exceed `line_width`.
    """
    columns = list(zip(*rows))
    widths = [max(1, *map(len, column)) for column in columns]
    min_widths = [
        max(
            _MIN_COLUMN_WIDTH,
            *map(len, column[1:] if is_numeric else ()),
            *(len(word) for cell in column for word in re.split("[ _/]", cell)),
        )
        for column, is_numeric in zip(columns, numeric_columns)
    ]
    for max_width in range(min(max(widths), line_width), 0, -1):
        fitted = [min(width, max(max_width, minimum)) for width, minimum in zip(widths, min_widths)]
        if _compute_table_width(fitted) <= line_width:
            break
    return fitted


def _compute_table_width(widths: list[int]) -> float:
    return sum(widths) + _COLUMN_GAP * (len(widths) - 1)


def _paginate_rows(rows: Sequence[Sequence[str]], widths: list[int]) -> list[list[Sequence[str]]]:
    """Return `rows` split into pages, counting the lines of cells that wrap at `widths`."""
    pages: list[list[Sequence[str]]] = [[]]
    line_count = 0
    for row in rows:
        height = max(1, *(len(textwrap.wrap(cell, width)) for cell, width in zip(row, widths)))
        if line_count and line_count + height > _MAX_PAGE_LINES:
            pages.append([])
            line_count = 0
        pages[-1].append(row)
        line_count += height
    return pages


def _render_latex_cell(text: str, width: int, is_numeric: bool, line_width: int) -> str:
    """Return `text` escaped, and in a parbox if it is longer than `width` characters."""
    escaped = _MINUS_SIGN.sub("$-$", _escape_latex(text)) if is_numeric else _escape_latex(text)
    if len(text) <= width:
        return escaped
    escaped = re.sub(r"(\\_|/)(?=\w)", r"\1\\allowbreak{}", escaped)
    alignment = r"\raggedleft" if is_numeric else r"\raggedright"
    return rf"\parbox[t]{{{width / line_width:.2f}\linewidth}}{{{alignment} {escaped}\strut}}"


def _escape_latex(text: str) -> str:
    text = unicodedata.normalize("NFC", escape_unprintable(text))
    return _LIGATURE.sub(r"\1{}", "".join(map(_encode_latex_character, text)))


@cache
def _encode_latex_character(character: str) -> str:
    if not _SUPPORTED_CHARACTER.match(character):
        return "".join(map(_encode_latex_character, escape_unprintable(anyascii(character))))
    encoded = unicode_to_latex(character, unknown_char_warning=False)
    return _ENCODING_OVERRIDES.get(character, encoded)
