"""Keyed draws, in which equal keys always get the same random number.

docs/deploying.md specifies the encoding of a key. Any change to it changes the draws of deployed
policies.
"""

import hmac
from collections.abc import Iterable, Mapping, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.rational import Vector

type Key = str | bytes | bool | int | float | tuple[Key, ...]

_MISSING_TEXTS = ("nan", "NaN", "<NA>", "NaT")
# A fixed table: repr() escapes by Unicode category, which changes between Python versions.
_ESCAPES = {
    **{code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA1), 0xAD)},
    **str.maketrans({"\t": r"\t", "\n": r"\n", "\r": r"\r", "\\": r"\\"}),
}


def encode_key(key: object) -> bytes:
    """Return the canonical bytes of `key`, which are the input of the HMAC."""
    value = key if type(key) is str or type(key) is int else _normalize_key(key)
    if isinstance(value, bytes):
        return value
    text = _format_element(value) if isinstance(value, tuple) else str(value)
    return text.encode(errors="surrogatepass")


def _format_element(value: Key) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_element, value))})"
    if not isinstance(value, str):
        return repr(value)
    quote = '"' if "'" in value and '"' not in value else "'"
    return quote + value.translate(_ESCAPES).replace(quote, "\\" + quote) + quote


def _normalize_key(key: Any) -> Key:
    """Return the same value for keys that are equal, whatever their type."""
    if isinstance(key, str):
        return str(key)
    if isinstance(key, tuple | list) or (isinstance(key, np.ndarray) and key.ndim):
        elements = tuple(map(_normalize_key, key))
        return elements[0] if len(elements) == 1 else elements
    if key is None or key is np.ma.masked or str(key) in _MISSING_TEXTS:
        raise InputError(f"a key is missing ({key}); all such events would share one draw")
    if isinstance(key, np.ndarray):
        return _normalize_key(key[()])
    if isinstance(key, np.void):  # item() would turn a nanosecond timestamp field into an integer
        return _normalize_key([key[name] for name in key.dtype.names or ()] or key.item())
    if isinstance(key, bool | np.bool_):
        return bool(key)
    if isinstance(key, timedelta | np.timedelta64):  # before Real, which includes np.timedelta64
        return f"{_count_nanoseconds(key)} ns"
    if isinstance(key, Real | Decimal):
        return _normalize_number(key)
    if isinstance(key, bytes | bytearray):
        return bytes(key)
    if isinstance(key, date | np.datetime64):
        return _format_timestamp(key)
    if isinstance(key, Set) or str(key) == object.__repr__(key):
        raise InputError(
            f"the key {format_value(key)} has a different text in each process; "
            "use an id or a tuple"
        )
    return str(key)


def _normalize_number(key: Any) -> int | float:
    if abs(key) < np.inf and not key % 1:
        return int(key)
    # A float32 counts by its printed digits, as it would after a round trip through a file.
    return float(str(key) if isinstance(key, np.floating) else key)


def _format_timestamp(key: date | np.datetime64) -> str:
    if isinstance(key, np.datetime64):
        seconds = key.astype("datetime64[s]")
        text = str(seconds).replace("T", " ")
        nanoseconds = _count_nanoseconds(key - seconds)
    else:
        moment = key if isinstance(key, datetime) else datetime.combine(key, time())
        if moment.utcoffset() is not None:  # NumPy holds such a timestamp as UTC without a zone
            moment = moment.astimezone(UTC)
        text = datetime.isoformat(moment, " ")[:19]
        nanoseconds = 1000 * moment.microsecond + getattr(moment, "nanosecond", 0)
    return f"{text}.{nanoseconds:09}".removesuffix(".000000000").removesuffix("000")


def _count_nanoseconds(duration: Any) -> int:
    if isinstance(duration, timedelta):
        microseconds = (duration.days * 86_400 + duration.seconds) * 10**6 + duration.microseconds
        return 1000 * microseconds + getattr(duration, "nanoseconds", 0)
    seconds = duration.astype("timedelta64[s]")  # int64 nanoseconds overflow after 292 years
    remainder = (duration - seconds).astype("timedelta64[ns]")
    return 10**9 * int(seconds.astype(np.int64)) + int(remainder.astype(np.int64))


def compute_keyed_uniforms(keys: Any, secret: str | bytes | None) -> Vector:
    """Return a uniform variate in [0, 1) for each of `keys`, from its HMAC under `secret`."""
    if keys is None or not secret or not isinstance(secret, str | bytes):
        raise InputError(
            "keys and a secret, of text or bytes, go together: without a secret, anyone could "
            "work out a key's draw"
        )
    secret_bytes = secret.encode() if isinstance(secret, str) else secret
    digests = b"".join(
        hmac.digest(secret_bytes, encode_key(key), "sha256")[:4] for key in _iterate_keys(keys)
    )
    return np.frombuffer(digests, ">u4") / 2**32


def _iterate_keys(keys: Any) -> Iterable[object]:
    if hasattr(keys, "itertuples"):  # iterating over a frame would give its columns' names
        return keys.itertuples(index=False, name=None)
    if isinstance(keys, Mapping | Set) or hasattr(keys, "columns"):
        raise InputError("keys must be a list, an array or a pandas DataFrame: a key per score")
    if hasattr(keys, "to_pylist"):
        return keys.to_pylist()
    if type(keys) is np.ndarray and keys.ndim == 1 and keys.dtype.kind in "iuUO":
        return keys.tolist()  # Python's own integers and text need no normalisation
    is_scalar = isinstance(keys, str | bytes) or not isinstance(keys, Iterable)
    return [keys] if is_scalar else keys
