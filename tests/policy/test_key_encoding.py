"""The encoding of keys that docs/deploying.md specifies."""

import hmac
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gambit_bridge as gb

STORED = gb.Policy.load(Path(__file__).parents[1] / "stored" / "0.3.0" / "randomized.json")
# Action k has threshold k, so a draw reveals the first 12 bits of the HMAC.
ACTIONS = [STORED.actions[0] | {"threshold": k, "probability": 1 / 4096} for k in range(4096)]
POLICY = gb.Policy(STORED.game, STORED.rule, ACTIONS, STORED.fitted)


def assert_encoded_as(keys, text):
    digest = hmac.digest(b"s", text.encode(), "sha256")
    assert POLICY.draw(keys=keys, secret="s").tolist() == [int.from_bytes(digest[:2]) >> 4]


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ((5, "a", b"\xff", True, 0.1), r"(5, 'a', b'\xff', True, 0.1)"),
        (("it's", "'\"", "\\\n\x00\xa0"), r"""("it's", '\'"', '\\\n\x00\xa0')"""),
        # Unassigned, private-use and format characters, which repr() escapes.
        ((1, "\U000e0fff\ue000\u200d"), "(1, '\U000e0fff\ue000\u200d')"),
        (((1, 2), ("a",)), "((1, 2), 'a')"),
        (date(2024, 3, 1), "2024-03-01 00:00:00"),
        (np.datetime64("2024-03"), "2024-03-01 00:00:00"),
        (np.datetime64("0900-03-01T00:00:00.5"), "0900-03-01 00:00:00.500000"),
        (datetime(2024, 3, 1, 1, tzinfo=timezone(timedelta(hours=2))), "2024-02-29 23:00:00"),
        (timedelta(days=-1, microseconds=1), "-86399999999000 ns"),
    ],
)
def test_key_has_its_documented_encoding(key, text):
    assert_encoded_as([key], text)


PRINTABLE_TEXT = st.text(st.characters().filter(str.isprintable) | st.sampled_from("'\"\\"))
ELEMENTS = PRINTABLE_TEXT | st.binary() | st.integers()


@given(st.lists(ELEMENTS | st.tuples(ELEMENTS, ELEMENTS), min_size=2, max_size=4).map(tuple))
def test_tuples_of_printable_text_bytes_and_integers_keep_the_encoding_of_0_3(key):
    assert_encoded_as([key], repr(key))


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-01 12:00:00",
        "2024-03-01 12:00:00.120000",
        "2024-03-01 12:00:00.123456789",
        "1969-12-31 23:59:59.999999900",
    ],
)
def test_timestamp_has_one_encoding_in_every_container(text):
    values = np.array([text], "datetime64[ns]")
    series = pd.Series(values)
    zoned = series.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")
    for keys in (values, list(values), series, series.to_frame(), pa.array(values), zoned):
        assert_encoded_as(keys, text)
    frame = pd.DataFrame({"id": [7], "time": values})
    for keys in (frame, frame.to_records(index=False), frame.to_numpy(), [(7, values[0])]):
        assert_encoded_as(keys, f"(7, '{text}')")


@pytest.mark.parametrize("nanoseconds", [0, 1500, -1, -86_400 * 10**9 - 1001])
def test_duration_has_one_encoding_in_every_container(nanoseconds):
    values = np.array([nanoseconds], "timedelta64[ns]")
    for keys in (values, pd.Series(values), pa.array(values)):
        assert_encoded_as(keys, f"{nanoseconds} ns")


def test_set_key_is_rejected_because_its_order_varies():
    with pytest.raises(gb.InputError, match="each process"):
        POLICY.draw(keys=[frozenset("ab")], secret="s")
