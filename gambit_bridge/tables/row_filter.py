"""Matching of the values in ``data.where`` with a column's cells.

A fraction such as 6/255 matches its rounded decimal, in either direction.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any

from gambit_bridge.core.errors import InputError, format_value, format_values, suggest_name
from gambit_bridge.core.rational import ONE, ZERO, Number, mpq, parse_number
from gambit_bridge.core.validation import is_sequence, validate_sequence

_FLOAT32_DIGITS = 6
_FLOAT32_EPSILON = mpq(1, 2**23)
_FLOAT64_DIGITS = 15
_MAX_INFERRED_DENOMINATOR = 1000


def _find_rounded_matches(text: str, value: Number, cells: Mapping[str, Number]) -> dict[str, int]:
    """Return the `cells` that equal `value` up to rounding, with the digits that agree.

    `text` is `value` as written, and `cells` maps a column's texts to their values.
    """
    if value.denominator == 1:
        return {}
    digit_counts = {}
    for cell, cell_value in cells.items():
        if cell_value == value or abs(cell_value - value) > abs(value) / 10:
            continue
        for fraction_text, decimal_text in ((text, cell), (cell, text)):
            if digit_count := _count_matching_digits(fraction_text, decimal_text, cells):
                digit_counts[cell] = digit_count
    return digit_counts


def _parse_decimal(text: str) -> Decimal | None:
    try:
        return Decimal(text.strip().removesuffix("%").replace(",", "."))
    except ArithmeticError:
        return None


def _count_digits(decimal: Decimal) -> int:
    return len(decimal.normalize().as_tuple().digits)


def _parse_fraction(text: str) -> tuple[int, int] | None:
    """Return the numerator and denominator of ``"6/255"``, or of the float ``6 / 255``."""
    numerator, slash, denominator = text.strip().removesuffix("%").partition("/")
    if slash:
        return int(numerator), int(denominator)
    decimal = _parse_decimal(text)
    if decimal is None or _count_digits(decimal) < _FLOAT64_DIGITS:
        return None
    fraction = Fraction(decimal).limit_denominator(_MAX_INFERRED_DENOMINATOR)
    return fraction.as_integer_ratio() if float(fraction) == float(decimal) else None


def _rounds_to(fraction: Number, decimal: Decimal) -> bool:
    tolerance = mpq(10) ** int(decimal.as_tuple().exponent) / 2
    if abs(fraction) < 1:  # a float32 may be printed with more digits than it has
        tolerance += abs(fraction) * _FLOAT32_EPSILON
    return abs(fraction - mpq(*decimal.as_integer_ratio())) <= tolerance


def _count_matching_digits(fraction_text: str, decimal_text: str, cells: Iterable[str]) -> int:
    """Return the significant digits of the decimal if it identifies the fraction, or else 0."""
    ratio, decimal = _parse_fraction(fraction_text), _parse_decimal(decimal_text)
    if ratio is None or decimal is None or not _rounds_to(mpq(*ratio), decimal):
        return 0
    denominator, digit_count = ratio[1], _count_digits(decimal)
    decimal_places = -int(decimal.normalize().as_tuple().exponent)
    # 0.03 is as close to 7/255 as to 8/255, and 0.3 is an exact value, not a rounded 1/3.
    if digit_count < 2 or decimal_places < 3 or 10**decimal_places <= denominator:
        return 0
    if digit_count > 2:
        return digit_count
    # 0.024 stands for 6/255 only in a column of multiples of 1/255.
    is_consistent = all(
        _rounds_to(mpq(round(other * denominator), denominator), other)
        for other in map(_parse_decimal, cells)
        if other is not None
    )
    return digit_count if is_consistent else 0


def flatten_conditions(where: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each column name in `where`, after `prefix`, with the value or values to keep."""
    if not isinstance(where, Mapping):
        raise InputError(
            f"data.where must give a value for a column, as data.where.method=forest does, "
            f"but is {format_value(where)}"
        )
    for name, requested in where.items():
        if isinstance(requested, Mapping):  # a dotted key has split a name such as "data.set"
            yield from flatten_conditions(requested, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", requested


def normalize_cell(value: object) -> Number | str:
    """Return the comparison key of `value`: a rational, or casefolded text with single spaces."""
    text = " ".join(str(value).split()).casefold()
    with suppress(InputError):
        return parse_number(text.removesuffix("%").replace(",", "."), "data.where")
    return {"true": ONE, "false": ZERO}.get(text, text)


def match_requested_values(
    requested: Any, texts: list[str], setting: str, source: str
) -> dict[Number | str, Number | str]:
    """Map the normalized `texts` that match `requested` to the normalized value that they match.

    `requested` is a value, a list or a comma-separated string. `setting` and `source` name the
    key and the table in errors.
    """
    normalized_cells = {text: normalize_cell(text) for text in texts}
    numbers = {
        text: value for text, value in normalized_cells.items() if not isinstance(value, str)
    }

    def find_matches(value: object) -> set[Number | str]:
        normalized = normalize_cell(value)
        matches = {normalized}.intersection(normalized_cells.values())
        if isinstance(normalized, str):
            return matches
        digit_counts = _find_rounded_matches(str(value), normalized, numbers)
        # Up to single precision, several texts are one value, written by different tools.
        precise = {
            numbers[text] for text, count in digit_counts.items() if count >= _FLOAT32_DIGITS
        }
        rounded = {numbers[text] for text in digit_counts}
        if not matches and len(rounded) > 1 and rounded != precise:
            raise InputError(
                f"{setting}: {format_value(value)} matches several values in {source} after "
                f"rounding: {format_values(digit_counts)}; give one or a list of them as written"
            )
        return matches | precise if matches else rounded

    if not is_sequence(requested):
        requested = [requested] if find_matches(requested) else str(requested).split(",")
    selected: dict[Number | str, Number | str] = {}
    for value in validate_sequence(requested, setting):
        if not (matches := find_matches(value)):
            # A number with similar digits is a different value, so it is not suggested.
            is_text = isinstance(normalize_cell(value), str)
            hint = (
                suggest_name(str(value), texts)
                if is_text
                else f"choose from {format_values(texts)}"
            )
            raise InputError(f"{setting}: {source} has no row with {format_value(value)}; {hint}")
        selected |= dict.fromkeys(matches, normalize_cell(value))
    return selected
