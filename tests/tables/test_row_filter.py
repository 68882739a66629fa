"""Row filtering with data.where."""

from fractions import Fraction as F

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gambit_bridge as gb
from gambit_bridge.tables.sources import open_table
from gambit_bridge.tables.table import Table

CURVES = """method,fpr,tpr
forest,1,1
forest,0.2,0.8
forest,0,0
boosting,1,1
boosting,0.4,0.9
boosting,0.1,oops
"""
RUNS = """model;eps;data.set;clean;pgd
a;0,50;dev;90;10
a;1;dev;91;11
b;1,0;Test;80;50
b;0,5;train;81;51
"""


@pytest.fixture
def read_table(tmp_path):
    def read_text(text, **data):
        (tmp_path / "t.csv").write_text(text)
        return open_table("t.csv", tmp_path, data)

    return read_text


def test_where_selects_one_curve_from_the_command_line(cli, tmp_path):
    (tmp_path / "all.csv").write_text(CURVES)
    (tmp_path / "one.csv").write_text("fpr,tpr\n1,1\n0.2,0.8\n0,0\n")
    filtered = cli.json(
        "solve", tmp_path / "all.csv", "--game", "roc", "--set", "data.where.method=forest"
    )
    expected = cli.json("solve", tmp_path / "one.csv", "--game", "roc")
    assert filtered["equilibria"] == expected["equilibria"]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"eps": 0.5}, ["90", "81"]),
        ({"EPS": "1/2"}, ["90", "81"]),
        ({"eps": [1, 0.5], "model": "B"}, ["80", "81"]),
        ({"data.set": ["dev", "test"]}, ["90", "91", "80"]),
        ({"data": {"set": "train, test"}}, ["80", "81"]),
    ],
)
def test_values_match_after_normalization(read_table, where, expected):
    table = read_table(RUNS, where=where)
    assert table.get_texts(table.get_column_index("clean", "")) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"modl": "a"}, "data.where: .*no column 'modl'.*'model'"),
        ({"model": ["a", "z"]}, "data.where.model: .*no row with 'z'.*'a', 'b'"),
        ({"model": "a", "data.set": "train"}, "leaves.*no row with 'train'.*'dev'"),
        ({"model": []}, "is empty"),
        ("model", "data.where.method=forest"),
    ],
)
def test_filter_without_matches_is_rejected(read_table, where, message):
    with pytest.raises(gb.InputError, match=message):
        read_table(RUNS, where=where)


def test_errors_keep_the_original_row_numbers(read_table):
    with pytest.raises(gb.InputError, match="row 6, column 'tpr'"):
        read_table(CURVES, where={"method": "boosting"}).parse_rationals(1)


def test_filter_column_is_not_an_attack_label_or_score():
    frame = pd.DataFrame({"m": [*"aabb"], "k": [2, 4, 2, 4], "clean": 90, "pgd": [9, 8, 7, 6]})
    game = gb.load(frame, game="aacg", settings={"data.where.k": 4})
    assert (game.attacks, list(game.robustness[:, 0])) == (("pgd",), [F(8, 100), F(6, 100)])
    frame = pd.DataFrame({"class": [7, 7, 8], "y": [0, 1, 1], "score": [0.1, 0.9, 0.2]})
    game = gb.load(frame, game="roc", settings={"data.where.class": 7})
    assert [0, 1] in np.column_stack([game.fpr, game.tpr]).tolist()


def test_filter_column_is_kept_when_it_names_models(read_table):
    assert "model" in read_table(RUNS, where={"model": "a"}, name="model,eps").names
    table = Table("t", ["model", "clean"], [["a", "b"], ["1", "2"]])
    assert table.filter_rows({"model": "b"}).cells == [["b"], ["2"]]


def select_cells(cells, value):
    table = Table("t", ["eps", "cell"], [cells, cells]).filter_rows({"eps": value})
    return table.get_texts(table.get_column_index("cell", ""))


@pytest.mark.parametrize(
    ("cells", "value", "expected"),
    [
        (["0.0", "0.011764706", "0.023529412"], "6/255", ["0.023529412"]),
        (["0.011764706", "0.023529412"], 6 / 255, ["0.023529412"]),
        (["0.0235294122248888", "0.5"], "6/255", ["0.0235294122248888"]),
        (["0", "0.016", "0.031"], "8/255", ["0.031"]),
        (["0,0157", "0,0314"], "8/255", ["0,0314"]),
        (["2.35e-2", "0.1"], "6/255", ["2.35e-2"]),
        (["3/255", "6/255"], 0.0235, ["6/255"]),
        (["3/255", "6/255"], "0.023529412,0.0118", ["3/255", "6/255"]),
        (["6/255", "0.023529412"], "6/255", ["6/255", "0.023529412"]),
        (["8/255", "0.031"], "8/255", ["8/255"]),
        (["8/255", "0.031"], 0.031, ["0.031"]),
    ],
)
def test_fraction_matches_its_rounded_decimal(cells, value, expected):
    assert select_cells(cells, value) == expected


@pytest.mark.parametrize(
    ("cells", "value", "message"),
    [
        (["0.011764706", "0.023529412"], "7/255", "no row"),
        (["0.02", "0.03"], "8/255", "no row"),
        (["0.3", "0.33"], "1/3", "no row"),
        (["0.022", "0.024", "0.026"], "6/255", "no row"),
        (["0.0236"], "6/255", "no row"),
        (["0.031000"], "8/255", "no row"),
        (["0.1234"], 0.123, "no row"),
        (["7/255", "8/255"], 0.03, "no row"),
        (["0.0235", "0.02353"], "6/255", "several values"),
        (["8/255", "1/32"], 0.031, "several values"),
    ],
)
def test_different_or_ambiguous_value_does_not_match(cells, value, message):
    with pytest.raises(gb.InputError, match=message):
        select_cells(cells, value)


@given(numerator=st.integers(1, 254), decimal_places=st.integers(5, 17))
def test_rounded_multiples_match_only_their_own_fraction(numerator, decimal_places):
    fractions = [f"{k}/255" for k in range(256)]
    decimals = [f"{k / 255:.{decimal_places}f}" for k in range(256)]
    assert select_cells(decimals, fractions[numerator]) == [decimals[numerator]]
    assert select_cells(fractions, decimals[numerator]) == [fractions[numerator]]


def test_rounded_epsilon_keeps_the_clean_rows():
    frame = pd.DataFrame(
        {
            "model": ["plain"] * 3 + ["hardened"] * 3,
            "attack": ["clean", "pgd", "pgd"] * 2,
            "eps": [0, 0.011764706, 0.023529412] * 2,
            "accuracy": [0.9, 0.3, 0.1, 0.8, 0.7, 0.5],
        }
    )
    game = gb.load(frame, game="aacg", settings={"data.where.eps": "6/255"})
    assert list(game.accuracy) == [F("0.9"), F("0.8")]
    assert game.robustness.tolist() == [[F("0.1")], [F("0.5")]]
