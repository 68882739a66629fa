"""Cell parsing: markup, annotated numbers, currencies, digit grouping and decimal marks."""

import html
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

lazy import pyarrow.compute as pc

from gambit_bridge.core.errors import InputError, format_value

NUMBER_PATTERN = re.compile(
    r"[+−-]?(inf(inity)?|\d+/\d+|(\d+([.,]\d+)*\.?|[.,]\d+)(e[+-]?\d+)?)\s*%?", re.IGNORECASE
)
_MAX_CELL_LENGTH = 1000  # a longer cell is prose, on which the patterns below would be slow

_MARKUP_CHARACTER = re.compile(r"[*_`\[<$\\&]")
_HTML_TAGS = "a|b|i|u|em|strong|ins|mark|span|font|small|code|sub|center|div|p"
_MARKUP_REPLACEMENTS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"!?\[((?:[^\[\]]|\[[^\[\]]*\])*)\]\((?:[^()]|\([^()]*\))*\)", r"\1"),  # a link
        (r"\[([^\[\]^]+)\]\[[^\[\]^]*\]", r"\1"),  # a link by reference
        (r"\s*<br\s*/?>\s*", " "),
        (r"<sup>([^<]*)</sup>", r"^{\1}"),
        (r"(?<=\d)<sub>([^<]*)</sub>", r"_{\1}"),
        (rf"</?(?:{_HTML_TAGS})(?:\s[^<>]*)?>", ""),
        (r"\\(?:textbf|textit|mathbf|bm|emph|underline)\{((?:[^{}]|\{[^{}]*\})*)\}", r"\1"),
        (r"\\pm(?![a-z])", "±"),
        (r"\\uparrow", "↑"),
        (r"\\downarrow", "↓"),
        (r"\\dagger", "†"),
        (r"(?<![\w*\\])(\*{1,3}|`)(?=[^\s*])(.+?)(?<=[^\s\\])\1(?!\w)", r"\2"),
        (r"(?<!\w)(_{1,3})(?=[^\s_])(.+?)(?<=\S)\1(?!\w)", r"\2"),
        (r"\$(?=\S)([^$]*[^\s$])\$(?!\d)", r"\1"),
        (r"\\([%*|])", r"\1"),
    ]
]
_HTML_ENTITY = re.compile(r"&#?\w+;")

_UP_ARROWS, _DOWN_ARROWS = "↑⬆▲△⇑↗", "↓⬇▼▽⇓↘"
_SYMBOL = r"(?:[*∗†‡§¶★☆✓✔✅⭐\ufe0f\U0001f300-\U0001faff]|:[a-z_]+:)"
_SUPERSCRIPT = r"(?:[⁰¹²³⁴-⁹ᵃᵇᶜᵈᵉ]+|\^\{[^{}]*\}|\^[\w*†‡])"
_UNSIGNED = r"(?:\d[\d.,]*+|[.,]\d++)(?:e[+-]?\d+)?"
_ANNOTATION = "|".join(
    [
        rf"(?:±|\+/?[-−])\s*(?:{_UNSIGNED}|nan)\s*%?",  # the deviation of one run is nan
        rf"[{_UP_ARROWS}{_DOWN_ARROWS}]\ufe0f?(?:\s*[+−-]?{_UNSIGNED}\s*%?)?",
        r"\([^()]*\)|\[[^\[\]]*\]|_\{[^{}]*\}",
        _SYMBOL,
        _SUPERSCRIPT,
    ]
)
_ANNOTATED_NUMBER = re.compile(
    rf"(?:(?:[{_UP_ARROWS}{_DOWN_ARROWS}]|{_SYMBOL})\s*)*+(?P<number>{NUMBER_PATTERN.pattern})"
    rf"(?P<annotations>(?:\s*(?:{_ANNOTATION}))*+)",
    re.IGNORECASE,
)
# The repr of a PyTorch or NumPy scalar, or a log entry such as "acc=0.9".
_WRAPPED_SCALAR = re.compile(
    r"(?:tensor|array|np\.(?:float|int)\d+)\(([^,()]+)(?:, \w+=[^,()]+)*\)"
    r"|(?:acc|accuracy) ?[=:] ?(.+)",
    re.IGNORECASE,
)
# "10^3" is a power, and in "470 (94%)" either number may be the value.
_POWER_OR_COUNT_WITH_PERCENT = re.compile(
    rf"[+−-]?10(\^\{{?[-\d]|[⁰¹²³⁴-⁹])|{_UNSIGNED}\s*\(\s*{_UNSIGNED}\s*%\s*\)"
)
_PERCENT_UNCERTAINTY = re.compile(rf"\s*(±|\+/?[-−])\s*{_UNSIGNED}\s*%")
# A bound, a pair, a range, or a number with an unknown mark: an error to report, not a name.
# But "[12]" is a citation.
_MALFORMED_NUMBER = re.compile(
    rf"(?!\[\d+\]$)[^\w#@$€£/.,+-]+{_UNSIGNED}[^\w]*$|{_UNSIGNED}\s*%?\s*([±(*†‡]|\+/?-|/\s|\s/)"
    rf"|{_UNSIGNED}\s*[^\w\s.,:/+-](?!.*[^\W\d_]{{2}})"
    rf"|\d+[.,]\d+\s*([/-]\s*{_UNSIGNED}%?|[a-e])$"
)
_HEADER_MARK = re.compile(
    rf"\s*(\([{_UP_ARROWS}{_DOWN_ARROWS}]\ufe0f?\)|[{_UP_ARROWS}{_DOWN_ARROWS}]\ufe0f?|\[\^?\d+\]$|\[\^\w+\]|{_SYMBOL}+$)"
    rf"|(?<=[\w)%]{{3}}){_SUPERSCRIPT}$"
)
_LOWER_IS_BETTER = re.compile(r"\(?(lower|smaller) is better\)?", re.IGNORECASE)


def strip_markup(cell: str) -> str:
    """Return `cell` without Markdown, HTML or LaTeX markup."""
    if len(cell) > _MAX_CELL_LENGTH or not _MARKUP_CHARACTER.search(cell):
        return cell
    for pattern, replacement in _MARKUP_REPLACEMENTS:
        cell = pattern.sub(replacement, cell)
    return _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), cell).strip()


def extract_number(cell: str) -> str:
    """Return the number in `cell` without its uncertainty, arrows and footnotes, or else `cell`.

    `cell` must be free of markup.
    """
    if (
        NUMBER_PATTERN.fullmatch(cell)
        or len(cell) > _MAX_CELL_LENGTH
        or _POWER_OR_COUNT_WITH_PERCENT.match(cell)
    ):
        return cell
    wrapped = _WRAPPED_SCALAR.fullmatch(cell)
    match = _ANNOTATED_NUMBER.fullmatch(wrapped[1] or wrapped[2] if wrapped else cell)
    if not match:
        return cell
    number = match["number"].strip()
    return (
        number.removesuffix("%") + "%"
        if _PERCENT_UNCERTAINTY.match(match["annotations"])
        else number
    )


def is_number(cell: str) -> bool:
    return bool(NUMBER_PATTERN.fullmatch(extract_number(strip_markup(cell))))


def is_number_like(cell: str) -> bool:
    """Return whether `cell` is a number, or a malformed one such as "<0.1" or "0.5/0.6"."""
    return is_number(cell) or bool(_MALFORMED_NUMBER.match(strip_markup(cell)[:_MAX_CELL_LENGTH]))


def strip_header_marks(name: str) -> str:
    """Return the column `name` without arrows and footnote marks."""
    return " ".join(_HEADER_MARK.sub("", name).split()) or name


def clean_column_names(names: list[str]) -> list[str]:
    """Return `names` without markup, and without marks unless that would make two of them equal.

    A down arrow is kept, as "↓", since it shows that the column is not an accuracy.
    """
    names = [" ".join(_LOWER_IS_BETTER.sub("↓", strip_markup(name)).split()) for name in names]
    stripped_names = [
        strip_header_marks(name) + (" ↓" if set(name) & set(_DOWN_ARROWS) else "") for name in names
    ]
    counts = Counter(stripped_names)
    return [
        stripped if counts[stripped] == 1 else name for name, stripped in zip(names, stripped_names)
    ]


_CURRENCY = (
    r"[A-Z]{0,3}\\?\$|[¢£¥\u20a0-\u20c0฿￥￡元円]|(?i:kr|rs|fr)\.?|zł|Kč|Ft|RM|Rp|R"
    r"|(?i:USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|TWD|KRW|INR|IDR|MYR|THB|PHP|VND|PKR"
    r"|SEK|NOK|DKK|PLN|CZK|HUF|RON|RUB|UAH|TRY|ILS|AED|SAR|EGP|ZAR|NGN|KES|BRL|MXN|ARS|CLP|COP)"
)
_AMOUNT = re.compile(
    rf"(?P<sign>[+−-]?)\s*(?P<prefix>{_CURRENCY})?\s*"
    rf"(?P<number>[+−-]?[.,]?\d(?:[\d.,'’\s]*\d)?|-)\s*(?P<suffix>{_CURRENCY})?"
)
_ACCOUNTING_NEGATIVE = re.compile(r"([^\d()]*)\(([^()]+)\)([^\d()]*)")
_MAX_AMOUNT_LENGTH = 60
# After these signs, the comma in 1,234 separates thousands.
_COMMA_GROUPED_PREFIXES = ("$", "US$", "£", "¥", "₹", "USD", "GBP", "JPY", "INR")

_SPACE_GROUPED = re.compile(r"[+−-]?[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d+)?")
_GROUPED = {  # by decimal mark; Indian grouping has two digits in all groups but the last
    ".": re.compile(r"[+−-]?[1-9](\d{0,2}(,\d{3})+|\d?(,\d\d)+,\d{3})(\.\d*)?%?"),
    ",": re.compile(r"[+−-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?%?"),
}
_AMBIGUOUS_GROUPING = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}%?")
_NON_PLAIN_CHARACTER = re.compile(r"[^\d.e+%-]")


def split_currency(cell: str) -> tuple[str, str]:
    """Return `cell` without its currency and its spaces or apostrophes, and the currency.

    A currency that follows the number is returned with a leading space.
    """
    if len(cell) > _MAX_AMOUNT_LENGTH or not _NON_PLAIN_CHARACTER.search(cell):
        return cell, ""
    negative = _ACCOUNTING_NEGATIVE.fullmatch(cell)
    match = _AMOUNT.fullmatch("-" + "".join(negative.groups()) if negative else cell)
    if not match:
        return cell, ""
    number = match["sign"] + match["number"]
    if _SPACE_GROUPED.fullmatch(number):
        number = re.sub(r"[\s'’]", "", number)
    currency = f"{match['prefix'] or ''} {match['suffix'] or ''}".rstrip().replace("\\", "").upper()
    return (cell, "") if negative and not currency else (number, currency)


def is_number_or_amount(cell: str) -> bool:
    return is_number(cell) or bool(NUMBER_PATTERN.fullmatch(split_currency(cell)[0]))


def find_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks implied by those `cells` that are unambiguous."""
    marks = set()
    for cell in cells:
        if (
            ("," in cell or "." in cell)
            and NUMBER_PATTERN.fullmatch(cell)
            and not _AMBIGUOUS_GROUPING.fullmatch(cell)
        ):
            if cell.count(",") + cell.count(".") == 1:
                marks.add("," if "," in cell else ".")
            else:
                marks.update(mark for mark, pattern in _GROUPED.items() if pattern.fullmatch(cell))
    return marks


def has_ambiguous_point(column: Any) -> bool:
    """Return whether the Arrow string `column` has a cell such as 1.234."""
    return bool(
        pc.any(pc.match_substring(column, ".")).as_py()
        and pc.any(pc.match_substring_regex(column, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")).as_py()
    )


@dataclass(frozen=True)
class NumberFormat:
    """The evidence for a table's decimal mark: its setting, its first rows and its delimiter."""

    decimal: str | None  # data.decimal
    table_marks: Collection[str] = ()  # the decimal marks in the table's first rows
    delimiter: str = ""

    @property
    def assumes_decimal_comma(self) -> bool:
        if self.decimal:
            return self.decimal == ","
        return self.delimiter == ";" and "." not in self.table_marks

    @property
    def may_group_with_points(self) -> bool:
        return self.decimal == "," if self.decimal else "," in self.table_marks

    def normalize_cells(self, cells: list[str], format_location: Callable[[int], str]) -> list[str]:
        """Return a column's `cells` with a decimal point, and no currency or digit grouping."""
        if not self.may_group_with_points and not _NON_PLAIN_CHARACTER.search("".join(cells)):
            return cells
        amounts = list(map(split_currency, cells))
        currency = _validate_currency(amounts, cells, format_location)
        numbers = [number for number, _ in amounts]
        marks = find_decimal_marks(numbers)
        decimal = self.decimal or ("," if marks == {","} else ".")
        if not self.decimal and "." not in marks:
            for row, number in enumerate(numbers):
                if _AMBIGUOUS_GROUPING.fullmatch(number) and not (marks and "," in number):
                    decimal = self._infer_decimal(number, numbers, marks, currency) or ""
                    if not decimal:
                        raise InputError(
                            f"{format_location(row)}: the {'comma' if ',' in number else 'point'} "
                            f"in {cells[row]!r} may mark decimals or thousands; set data.decimal "
                            "to ',' or '.'"
                        )
                    break
        # A column with a cell such as 0.5 has decimal points, whatever the other columns have.
        if decimal == "." or "." not in marks:
            separator, pattern = "," if decimal == "." else ".", _GROUPED[decimal]
            numbers = [n.replace(separator, "") if pattern.fullmatch(n) else n for n in numbers]
        return [number.replace(decimal, ".") for number in numbers]

    def _infer_decimal(
        self, number: str, numbers: list[str], marks: set[str], currency: str
    ) -> str | None:
        """Return the decimal mark of a column with the ambiguous cell `number`, if it is known."""
        if marks:  # 1.234 among decimal commas may be a typing error, unless it is an amount
            is_grouped = any(
                "." in other and not _AMBIGUOUS_GROUPING.fullmatch(other) for other in numbers
            )
            return "," if currency or is_grouped else None
        if len({"," in other for other in numbers if _AMBIGUOUS_GROUPING.fullmatch(other)}) > 1:
            return None
        if "." in number:
            return None if currency or self.may_group_with_points else "."
        if currency:
            is_grouped = currency.partition(" ")[0] in _COMMA_GROUPED_PREFIXES
            return "." if is_grouped and "," not in self.table_marks else None
        return "," if self.assumes_decimal_comma else None


def _validate_currency(
    amounts: list[tuple[str, str]], cells: list[str], format_location: Callable[[int], str]
) -> str:
    """Return the one currency of a column, or an empty string if it has none."""
    rows = [row for row, (_, currency) in enumerate(amounts) if currency]
    currency = amounts[rows[0]][1] if rows else ""
    for row in rows:
        if amounts[row][1].strip() != currency.strip():
            raise InputError(
                f"{format_location(row)}: {format_value(cells[row])} and "
                f"{format_value(cells[rows[0]])} have different currencies; convert the column to "
                "one currency, or select the rows of one with data.where"
            )
    return currency
