"""Parsing and validation of settings, shared by game files, ``--set``, sweeps and the Python API.

Each function's `field` is the name of the setting, for error messages.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any, TypeGuard

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from gambit_bridge.core.errors import InputError, format_value, suggest_name
from gambit_bridge.core.rational import (
    MAX_MAGNITUDE,
    Number,
    Vector,
    copy_unless_immutable,
    format_exact,
    parse_number,
    to_floats,
    to_object_array,
    to_rationals,
)

_SAFE_RANGE = 1e-99, 1e99  # so far inside the limits that no rounding can cross them


def parse_nonnegative(value: object, field: str) -> Number:
    """Return a cost, reward or ratio as a rational that is 0 or at least 1e-100."""
    result = parse_number(value, field)
    if result < 0:
        raise InputError(f"{field} must not be negative, but is {format_exact(result)}")
    if 0 < result * MAX_MAGNITUDE < 1:
        raise InputError(f"{field} is {format_value(value)}; amounts must be 0 or at least 1e-100")
    return result


def parse_probability(value: object, field: str) -> Number:
    result = parse_number(value, field)
    if not 0 <= result <= 1:
        raise InputError(f"{field} must be between 0 and 1, but is {format_exact(result)}")
    return result


def parse_integer(value: object, field: str, minimum: int = 1) -> int:
    if type(value) is int and minimum <= value < 2**63:
        return value
    result = parse_number(value, field)
    if result.denominator != 1 or result < minimum:
        raise InputError(
            f"{field} must be an integer of at least {minimum}, not {format_exact(result)}"
        )
    return int(result)


def parse_boolean(value: object, field: str) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "false", "1", "0"):
        raise InputError(f"{field} must be true or false, not {format_value(value)}")
    return text in ("true", "1")


def parse_choice(value: object, field: str, choices: Collection[str]) -> str:
    text = str(value).strip().lower()
    if text not in choices:
        raise InputError(f"{field} cannot be {format_value(value)}; {suggest_name(text, choices)}")
    return text


def is_sequence(value: object) -> bool:
    if isinstance(value, str | bytes | Mapping | set | frozenset):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def is_name(value: object) -> TypeGuard[str]:
    """Return whether `value` is a string that does not spell a number."""
    return isinstance(value, str) and not re.fullmatch(r"[\d\s./+-]+([eE][+-]?\d+)?", value)


def validate_sequence(value: Any, field: str, size: int | None = None, per: str = "") -> Any:
    """Return `value` as a non-empty sequence that can be indexed by position.

    If `size` is given it must have that length; `per` says what each element is for.
    """
    if value is None:
        raise InputError(f"{field} is missing")
    if not is_sequence(value):
        raise InputError(f"{field} must be a list, not {format_value(value)}")
    if size is not None and len(value) != size:
        raise InputError(
            f"{field} needs {size} values, one per {per}, "
            f"but has {len(value)}: {format_value(value)}"
        )
    if not len(value):
        raise InputError(f"{field} is empty")
    return np.asarray(value) if hasattr(value, "__array__") else value


def validate_indexes(**arguments: object) -> None:
    """Refuse pandas objects of equal length whose indexes differ: rows are paired by position.

    The values of a mapping, such as ``defender``, are checked too.
    """
    first_by_length: dict[int, tuple[str, Any]] = {}
    for name, index in _iterate_indexes(arguments):
        first_name, first_index = first_by_length.setdefault(len(index), (name, index))
        if not index.equals(first_index):
            raise InputError(
                f"{first_name} and {name} have different pandas indexes; align them with "
                ".reindex(), or pass .to_numpy() if their rows already correspond by position"
            )


def _iterate_indexes(arguments: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in arguments.items():
        if isinstance(value, Mapping):
            yield from _iterate_indexes(value, f"{prefix}{name}.")
        elif hasattr(getattr(value, "index", None), "equals"):
            yield f"{prefix}{name}", value.index


def parse_array(values: Any, field: str, *, is_probability: bool = False) -> Vector:
    """Return `values` as a validated array that the caller owns: float64 if it was, else exact.

    The elements must be non-negative, and at most 1 if `is_probability`.
    """
    parse_element = parse_probability if is_probability else parse_nonnegative
    if isinstance(values, list) and all(type(value) is float for value in values):
        values = np.array(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu" and values.ndim == 1:
        minimum, maximum = (0, 1) if is_probability else _SAFE_RANGE
        smallest = (
            values.min(initial=1) if is_probability else values.min(where=values != 0, initial=1)
        )
        if minimum <= smallest and values.max() <= maximum:
            return copy_unless_immutable(values) if values.dtype == float else to_rationals(values)
    try:
        return to_object_array(parse_element(value, field) for value in values)
    except InputError:
        # Formatting every index in the first pass would cost more than the parsing does.
        for index, value in enumerate(values):
            parse_element(value, f"{field}[{index}]")
        raise


def parse_vector(
    values: Any, field: str, *, is_probability: bool = False, use_rationals: bool = True
) -> Vector:
    """Return `parse_array` of `values`, as rationals if `use_rationals` and else in float64."""
    if not use_rationals and isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        values = to_floats(values)
    return (to_rationals if use_rationals else to_floats)(
        parse_array(values, field, is_probability=is_probability)
    )


def parse_names(value: object, noun: str, size: int) -> tuple[str, ...]:
    """Return `size` names from `value`, or ``noun 1``, ``noun 2`` and so on if it is None."""
    if value is None:
        return tuple(f"{noun} {index + 1}" for index in range(size))
    names = validate_sequence(value, f"{noun}s", size, noun)
    for name in names:
        if is_sequence(name) or isinstance(name, Mapping):
            raise InputError(f"{noun}s must be names, not {format_value(name)}")
    return tuple(map(str, names))


def validate_keys(keys: Iterable[object], valid_keys: Collection[str], prefix: str = "") -> None:
    """Raise an `InputError` for the first of `keys` that is not in `valid_keys`."""
    for key in keys:
        if key not in valid_keys:
            hint = suggest_name(str(key), valid_keys)
            raise InputError(f"unknown key {format_value(f'{prefix}{key}')}; {hint}")


def parse_section(value: object, name: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the table `value`, such as ``[defender]``, with `defaults` for its missing keys."""
    table = {} if value is None else vars(value) if is_dataclass(value) else value
    if not isinstance(table, Mapping):
        raise InputError(f"{name} must be a table of settings, not {format_value(value)}")
    validate_keys(table, defaults, f"{name}.")
    return {**defaults, **table}


def apply_overrides(tree: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the nested `tree`, with each of `overrides` set at its dotted key."""
    result = dict(tree)
    for key, value in overrides.items():
        *parents, leaf = key.split(".")
        node = result
        for parent in parents:
            child = node.get(parent, {})
            child = vars(child) if is_dataclass(child) else child
            if not isinstance(child, Mapping):
                raise InputError(
                    f"cannot set {key}: {parent} is {format_value(child)}, not a table"
                )
            node[parent] = node = dict(child)
        node[leaf] = value
    return result


def convert_arrow_table(value: Any) -> Any:
    """Return a table with the Arrow stream interface as a DataFrame, and other values unchanged.

    Call this where `value` enters the package, because a stream may be readable only once.
    """
    is_column = hasattr(value, "__array__") and not hasattr(value, "columns")
    if not hasattr(value, "__arrow_c_stream__") or is_column or isinstance(value, pd.DataFrame):
        return value
    try:
        return pa.RecordBatchReader.from_stream(value).read_pandas()
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"cannot read the {type(value).__name__} as a table: {error}") from error
