"""Exact rationals, and array operations that accept both them and float64.

An exact array is a NumPy object array of ``gmpy2.mpq``. These equal and hash like
``fractions.Fraction``, are ten times faster, and print at any length. Results expose them as
`ResultRational`, which also accepts format specifications such as ``.3f``.
"""

import math
import numbers
import operator
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from gmpy2 import lcm, mpz
from gmpy2 import mpq as mpq
from numpy.typing import NDArray

from gambit_bridge.core.errors import InputError, format_value

type Number = Any  # an mpq in an exact game, a float in the others
type Array = NDArray[Any]  # of any shape
type Vector = NDArray[Any]  # one dimension of values: rationals or float64
type Matrix = NDArray[Any]  # two dimensions of values
type Indices = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool]

ZERO, ONE = mpq(0), mpq(1)
MAX_DIGITS = 1000
MAX_EXPONENT = 400
MAX_MAGNITUDE = mpq(10) ** 100  # products of three such numbers still fit a float

_DECIMAL = re.compile(r"([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d+))?", re.ASCII)
_FRACTION = re.compile(r"([+-]?\d+) */ *(0*[1-9]\d*)", re.ASCII)


def parse_number(value: object, field: str, *, max_digits: int = MAX_DIGITS) -> Number:
    """Return `value` as an exact rational, or raise an `InputError` that names `field`.

    A float counts by its printed digits, so 0.1 is 1/10. Text such as ``"1/3"`` is accepted.
    """
    result: Number
    if type(value) is mpq:
        result = value
    elif type(value) is float and math.isfinite(value):
        result = mpq(repr(value))
    elif isinstance(value, str | float | Decimal | np.floating):
        result = _parse_text(str(value).strip(), field, max_digits)
    elif isinstance(value, numbers.Rational) and not isinstance(value, bool):
        result = mpq(int(value.numerator), int(value.denominator))
        if result.denominator.num_digits() > max_digits:
            raise InputError(f"{field} has more than {max_digits:,} digits")
    else:
        raise InputError(f"{field} must be a number, not {format_value(value)}")
    if abs(result) > MAX_MAGNITUDE:
        raise InputError(
            f"{field} is {format_value(result, 24)}, which exceeds the maximum of 1e100"
        )
    return result


def _parse_text(text: str, field: str, max_digits: int) -> Number:
    if len(text) > max_digits:
        raise InputError(f"{field} has more than {max_digits:,} digits: {format_value(text)}")
    if match := _DECIMAL.fullmatch(text):
        sign, integer_part, decimals, exponent = match.groups("0")
        if abs(mpz(exponent)) > MAX_EXPONENT:
            raise InputError(
                f"{field} is {format_value(text)}; exponents are limited to ±{MAX_EXPONENT}"
            )
        digits, power = mpz(sign + integer_part + decimals, 10), int(exponent) - len(decimals)
        return mpq(digits * 10**power) if power >= 0 else mpq(digits, mpz(10) ** -power)
    if match := _FRACTION.fullmatch(text):
        return mpq(mpz(match[1], 10), mpz(match[2], 10))
    raise InputError(f"{field} must be a finite number, not {format_value(text)}")


def format_exact(value: Number) -> str:
    """Return `value` as lossless text: a decimal if it has one, and otherwise a fraction."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    decimal_places, scale = _count_decimal_places(value.denominator)
    if not decimal_places:
        return str(value)
    digits = str(value.numerator * scale)
    sign, digits = "-" if digits[0] == "-" else "", digits.lstrip("-").zfill(decimal_places + 1)
    return f"{sign}{digits[:-decimal_places]}.{digits[-decimal_places:]}"


@lru_cache(maxsize=1024)
def _count_decimal_places(denominator: int) -> tuple[int, int]:
    """Return the decimal places of a fraction over `denominator`, and its numerator's multiplier.

    The count is 0 if more than 40 are needed.
    """
    if 10**40 % denominator:
        return 0, 1
    count = next(k for k in range(41) if 10**k % denominator == 0)
    return count, 10**count // denominator


def to_object_array(values: Iterable[object]) -> Vector:
    """Return `values`, which are already rationals or integers, as an exact vector."""
    return np.fromiter(values, dtype=object)


def divide_integers(numerators: Vector, denominator: int, use_rationals: bool = True) -> Vector:
    """Return ``numerators / denominator``, as rationals if `use_rationals` and else in float64."""
    if not use_rationals:
        return numerators / denominator
    return to_object_array(mpq(n, denominator) for n in numerators.tolist())


def to_rationals(values: Array) -> Array:
    """Return `values` as an exact array. Floats count by their printed digits."""
    if values.dtype == object:
        return values
    # Measured rates repeat, and parsing dominates the cost.
    distinct, inverse = (
        np.unique(values, return_inverse=True)
        if values.size > 5000
        else (values.ravel(), slice(None))
    )
    if values.dtype.kind in "iu":
        digits = distinct.tolist()
    else:
        digits = [*map(repr, distinct.tolist())] if values.dtype == float else [*map(str, distinct)]
    return to_object_array(map(mpq, digits))[inverse].reshape(values.shape)


def to_floats(values: Array) -> Array:
    return np.asarray(values, dtype=float)


def copy_unless_immutable(values: Array) -> Array:
    """Return `values`, copied unless it is read-only and owns its data, unlike a pandas view."""
    return values if values.flags.owndata and not values.flags.writeable else values.copy()


def cast_like(value: Number, template: Array) -> Number:
    """Return the scalar `value` as a rational if `template` is exact, and otherwise as a float."""
    return mpq(value) if template.dtype == object else float(value)


def fill_like(size: int | tuple[int, ...], value: Number, template: Array) -> Array:
    """Return an array of shape `size` that is filled with `value`, in the dtype of `template`."""
    result = np.empty(size, template.dtype)
    result.fill(cast_like(value, template))  # several times quicker than np.full on a short array
    return result


def scale_to_integers(values: Array) -> tuple[Array, int]:
    """Return `values` as integer numerators, and their least common denominator.

    Floats from 0 to 1 count by their printed digits. Up to 15 decimals need no printing, since no
    two such numbers share a float.
    """
    if values.dtype != object:
        digits = np.rint(values * 1e15)
        if (digits / 1e15 == values).all():
            factor = np.gcd.reduce(digits.astype(np.int64), axis=None, initial=10**15)
            return (digits.astype(np.int64) // factor).astype(object), 10**15 // int(factor)
        values = to_rationals(values)
    denominator = lcm(*{v.denominator for v in values.flat})
    numerators = to_object_array(map(int, values.ravel() * denominator))
    return numerators.reshape(values.shape), denominator


def scale_to_unit_range(values: Array) -> Array:
    """Return `values` shifted and scaled to [0, 1], which changes no equilibrium."""
    low, high = values.min(), values.max()
    return (values - low) / ((high - low) or 1)


def compute_suffix_sums(values: Vector) -> Vector:
    return np.cumsum(values[::-1])[::-1]


def find_running_minima(values: Vector) -> Indices:
    """Return the indices at which no earlier element of `values` is lower."""
    return np.flatnonzero(values == np.minimum.accumulate(values))


def compute_decrements(values: Vector) -> Vector:
    """Return each element of `values` minus the next, with zero after the last."""
    return np.append(values[:-1] - values[1:], values[-1:])


def _delegate_unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments: wrap_exact(function(self._value, *arguments))


def _delegate_binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def apply(self: ResultRational, other: Any) -> Any:
        if type(other) is mpq:  # internal arithmetic continues in mpq, without further overhead
            return function(self._value, other)
        return wrap_exact(
            function(self._value, other._value if type(other) is ResultRational else other)
        )

    return apply


def _delegate_both_orders(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _delegate_binary(function), _delegate_binary(lambda left, right: function(right, left))


@numbers.Rational.register
class ResultRational:
    """An ``mpq`` that formats as a `fractions.Fraction` does.

    ``mpq`` has no ``__format__`` and cannot be subclassed. `Fraction` itself is too slow for
    probabilities with thousands of digits, and cannot print an integer of over 4,300 digits.
    """

    __slots__ = ("_value",)

    def __init__(self, value: Number) -> None:
        self._value = value

    def __mpq__(self) -> Number:
        """gmpy2's conversion protocol."""
        return self._value

    def as_integer_ratio(self) -> tuple[int, int]:
        return int(self._value.numerator), int(self._value.denominator)

    def __format__(self, specification: str) -> str:
        return format(Fraction(self), specification) if specification else str(self)

    def __str__(self) -> str:
        return str(self._value)

    def __repr__(self) -> str:
        return f"Rational({self._value})"

    def __float__(self) -> float:
        return float(self._value)

    def __hash__(self) -> int:
        return hash(self._value)

    def __reduce__(self) -> tuple[type, tuple[Number]]:
        return ResultRational, (self._value,)

    numerator = property(operator.attrgetter("_value.numerator"))
    denominator = property(operator.attrgetter("_value.denominator"))
    real = property(lambda self: self)
    imag = 0
    conjugate = __pos__ = _delegate_unary(operator.pos)
    __neg__, __abs__ = _delegate_unary(operator.neg), _delegate_unary(abs)
    __round__, __trunc__ = _delegate_unary(round), _delegate_unary(math.trunc)
    __bool__, __int__ = _delegate_unary(bool), _delegate_unary(int)
    __floor__, __ceil__ = _delegate_unary(math.floor), _delegate_unary(math.ceil)
    __eq__ = _delegate_binary(operator.eq)
    __lt__, __gt__ = _delegate_both_orders(operator.lt)
    __le__, __ge__ = _delegate_both_orders(operator.le)
    __add__, __radd__ = _delegate_both_orders(operator.add)
    __sub__, __rsub__ = _delegate_both_orders(operator.sub)
    __mul__, __rmul__ = _delegate_both_orders(operator.mul)
    __truediv__, __rtruediv__ = _delegate_both_orders(operator.truediv)
    __floordiv__, __rfloordiv__ = _delegate_both_orders(operator.floordiv)
    __mod__, __rmod__ = _delegate_both_orders(operator.mod)
    __divmod__, __rdivmod__ = _delegate_both_orders(divmod)
    __pow__, __rpow__ = _delegate_both_orders(operator.pow)


def wrap_exact(value: Any) -> Any:
    """Convert an ``mpq``, or each in an array or dict, to `ResultRational`; keep other values."""
    if type(value) is mpq:
        return ResultRational(value)
    if type(value) is np.ndarray and value.dtype == object:
        return to_object_array(map(wrap_exact, value.flat)).reshape(value.shape)
    if type(value) is dict:
        return {key: wrap_exact(item) for key, item in value.items()}
    return value


def wrap_fields(result: object, *names: str) -> None:
    """Apply `wrap_exact` to the named fields of a frozen dataclass."""
    vars(result).update({name: wrap_exact(getattr(result, name)) for name in names})
