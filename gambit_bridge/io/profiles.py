"""Parsing of the strategy profiles that Gambit's command-line tools print."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.rational import Number, Vector, parse_number, to_object_array

MAX_PROBABILITY_DIGITS = 1_000_000  # exact probabilities grow with the support
SOLVER_FLOAT_ERROR = 1e-12  # floating-point solvers print more digits than are accurate
_MIN_SIGNIFICANT_DIGITS = 3  # 0.9,0.05,0.05 sums to 1, so it is more precise than its one digit
_LOGIT_DIGITS = 6
_EQUILIBRIUM_TAG = re.compile(r"\W*(NE|convex-\d+)\"?\s*[,;\t]", re.IGNORECASE)
_ITERATION_TAG = re.compile(
    r"\W*(start|end|pert|gnm|candidate|singular|prior|iter)\b", re.IGNORECASE
)
_MALFORMED_PROFILE = re.compile(r"\W*N(E\b|$)|[^,]*(,[\d./eE+-]+){3}")
_LEADING_NUMBER = re.compile(r"[\s\"]*[-+]?\.?\d")


@dataclass(frozen=True)
class RoundingPrecision:
    """The rounding error of printed probabilities: `min_error`, or half of the last digit."""

    min_error: float
    significant_digits: int | None = None

    def compute_error_bounds(self, printed: Vector) -> Vector:
        """Return the maximum rounding error of each float in `printed`."""
        if self.significant_digits is None:
            return np.full(len(printed), self.min_error)
        # A printed 1 stands for 0.999..., whose first digit is in the first decimal place.
        logarithms = np.log10(printed.clip(SOLVER_FLOAT_ERROR, 0.9))
        exponents = np.floor(logarithms) + 1 - self.significant_digits
        return np.maximum(self.min_error, 10.0**exponents / 2)


@dataclass(frozen=True)
class FlatProfile:
    """All agents' probabilities, concatenated. They are exact if `rounding` is None."""

    probabilities: Vector
    rounding: RoundingPrecision | None = None


def parse_profile_probability(value: object, location: str) -> Number:
    return parse_number(value, f"a probability in {location}", max_digits=MAX_PROBABILITY_DIGITS)


def parse_profile_line(line: str, location: str) -> FlatProfile:
    """Return the profile in `line`, which has no tag. `location` names the line in errors."""
    cells = _split_cells(line)
    values = to_object_array(parse_profile_probability(cell, location) for cell in cells)
    decimals = [Decimal(cell) for cell in set(cells) if re.search("[.eE]", cell)]
    return FlatProfile(
        values, _infer_precision(decimals, values.sum() % 1 == 0) if decimals else None
    )


def _infer_precision(decimals: list[Decimal], has_integer_sum: bool) -> RoundingPrecision:
    """Return the precision with which `decimals` were printed.

    Most tools print a fixed number of decimal places, and gambit-logit of significant digits.
    """
    decimal_places = {-int(number.as_tuple().exponent) for number in decimals}
    digit_count = max(len(number.as_tuple().digits) for number in decimals)
    min_error = 10.0 ** -max(1, *decimal_places) / 2
    if len(decimal_places) > 1 and digit_count >= _LOGIT_DIGITS:
        # gambit-logit stops before the limit, so its last digit may be off by one.
        min_error = max(min_error, 10.0**-digit_count)
    return RoundingPrecision(
        max(min_error, SOLVER_FLOAT_ERROR),
        max(digit_count, _MIN_SIGNIFICANT_DIGITS) if has_integer_sum else digit_count,
    )


def _split_cells(line: str) -> list[str]:
    # Between a spreadsheet's semicolons or tabs, a comma is a decimal mark.
    if re.search(r"[^,\s] *[;\t] *[^,\s]", line):
        line = line.translate(str.maketrans(",;\t", ".,,"))
    return [cell.strip().strip('"') for cell in line.strip().rstrip(",; ").split(",")]


def parse_profile_lines(lines: Sequence[str], source: object) -> Iterator[FlatProfile]:
    """Yield the equilibria in a tool's output `lines`, skipping its banner and its iterations."""
    first_tag = next(filter(None, map(_EQUILIBRIUM_TAG.match, lines)), None)
    tagged_cell_count = len(_split_cells(first_tag.string)) if first_tag else None
    seen = set()
    for line_number, line in enumerate(lines, 1):
        location = f"{source}, line {line_number}"
        if tag := _EQUILIBRIUM_TAG.match(line):
            # The convex sets repeat the equilibria that are listed above them.
            cells = tuple(_split_cells(line[tag.end() :]))
            if tag[1].upper() == "NE" or cells not in seen:
                seen.add(cells)
                yield parse_profile_line(line[tag.end() :], location)
        elif _LEADING_NUMBER.match(line):
            # An iteration of gambit-logit or gambit-simpdiv has a number in place of the tag.
            if len(_split_cells(line)) != tagged_cell_count:
                yield parse_profile_line(line, location)
        elif _MALFORMED_PROFILE.match(line) and not _ITERATION_TAG.match(line):
            raise InputError(
                f"{location} must be NE and comma-separated numbers; got {format_value(line)}"
            )
