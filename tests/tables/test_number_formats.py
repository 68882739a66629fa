"""Amounts with a currency sign or thousands separators."""

import csv
from fractions import Fraction

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gambit_bridge as gb
from gambit_bridge.tables.sources import open_table


def read_amounts(directory, cells, delimiter=",", score="0.5", **settings):
    with open(directory / "t.csv", "w", encoding="utf-8", newline="") as file:
        rows = [["label", "score", "amount"], *([1, score, cell] for cell in cells)]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    table = open_table("t.csv", directory, settings)
    values = table.parse_floats(table.get_column_index("amount", "data.amount")).tolist()
    assert values == list(map(float, table.parse_rationals(2)))
    return values


@given(
    amounts=st.lists(st.decimals(0, 10**8, places=2), min_size=1, max_size=5),
    template=st.sampled_from(["{}", "${}", "$ {}", "{} €", "{}\xa0kr", "R$ {}", "CHF {}", "{}USD"]),
    separators=st.sampled_from([",.", ".,", " ,", "\u202f,", "'.", "’.", " ."]),
    delimiter=st.sampled_from(",;\t|"),
)
def test_amounts_parse_in_any_locale(tmp_path, amounts, template, separators, delimiter):

    cells = [
        template.format(f"{a:,.2f}".translate(str.maketrans(",.", separators))) for a in amounts
    ]
    actual = read_amounts(tmp_path, cells, delimiter, score=f"0{separators[1]}5")
    assert actual == list(map(float, amounts))


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["$1,234", "$987", "0"], {}, [1234, 987, 0]),
        (["1,234,567", "1,234"], {}, [1234567, 1234]),
        (["1.234.567", "1.234"], {}, [1234567, 1234]),
        (["1.234 €", "12,50 €"], {}, [1234, 12.5]),
        (["₹1,23,456.50"], {}, [123456.5]),
        (["-$5", "$-6", "($7.00)", "$ (8)"], {}, [-5, -6, -7, -8]),
        (["1.234", "987"], {}, [1.234, 987]),
        (["1.234", "987"], {"delimiter": ";", "decimal": ","}, [1234, 987]),
        (["1.234", "0.5"], {"delimiter": ";", "decimal": ","}, [1.234, 0.5]),
        (["1.234 €", "987 €"], {"decimal": "."}, [1.234, 987]),
        (["1,234", "987"], {"delimiter": ";", "score": "0,5"}, [1.234, 987]),
    ],
)
def test_unambiguous_amounts_are_parsed(tmp_path, cells, settings, expected):
    assert read_amounts(tmp_path, cells, **settings) == expected


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (["$5", "€7"], {}, "row 2.*different currencies"),
        (["$5", "A$7"], {}, "row 2.*different currencies"),
        (["5 USD", "7 EUR"], {}, "row 2.*different currencies"),
        (["987 €", "1.234 €"], {}, "row 2.*data.decimal"),
        (["987 €", "1,234 €"], {}, "row 2.*data.decimal"),
        (["987", "1.234"], {"delimiter": ";", "score": "0,5"}, "row 2.*data.decimal"),
        (["987", "1,234"], {"delimiter": ";"}, "row 2.*data.decimal"),
        (["0,5", "1.234"], {}, "row 2.*data.decimal"),
        (["$1,234.50", "$1.234,50"], {}, "row 2"),
        (["$5", "$1.2k"], {}, r"row 2.*\$1.2k"),
        (["$5", "$12,34,5"], {}, "row 2"),
        (["5", "12 34", "6"], {}, "row 2"),
    ],
)
def test_ambiguous_amounts_are_rejected(tmp_path, cells, settings, message):
    with pytest.raises(gb.InputError, match=message):
        read_amounts(tmp_path, cells, **settings)


def test_data_decimal_does_not_apply_to_typed_columns(tmp_path):
    table = open_table(pd.DataFrame({"score": [1.234]}), tmp_path, {"decimal": ","})
    assert table.parse_rationals(0).tolist() == [Fraction("1.234")]


def test_formatted_amounts_give_the_same_game():
    frame = pd.DataFrame({"label": [0, 0, 1, 1], "score": [0.1, 0.6, 0.4, 0.9]})
    games = [
        gb.load(frame.assign(usd=amounts), game="roc", settings={"data.amount": "usd"})
        for amounts in ([0, 0, 25.5, 1200], ["", "$0", "$25.50", "$1,200.00"])
    ]
    assert games[0].matrices()[0].tolist() == games[1].matrices()[0].tolist()
