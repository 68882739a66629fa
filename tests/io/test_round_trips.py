"""Round trips between the package and Gambit's file formats."""

import io
import json
from fractions import Fraction as F
from xml.etree import ElementTree

import numpy as np
import pygambit
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import (
    GAMES,
    draw_game,
    draw_scores,
    enumerate_with_gambit,
    load_example,
)

import gambit_bridge as gb
from gambit_bridge.reports.output import create_formatter
from gambit_bridge.solvers.gambit import get_players

NAMES = [
    'say "hi"',
    "back\\slash\\",
    "a<b & c",
    "café",
    "模型",
    "twin",
    "twin",
    "2",
    "4",
    " two  spaces ",
    "x" * 40 + "1",
    "x" * 40 + "2",
    "a=b;c%20",
    "\n",
]
DEGENERATE = {"defender": [[3, 3], [2, 5], [0, 6]], "attacker": [[3, 3], [2, 6], [3, 1]]}


def read_with_gambit(path):
    return (pygambit.read_gbt if path.suffix == ".gbt" else pygambit.read_nfg)(str(path))


def get_row_labels(game):
    return game.get_strategies(get_players(game)[0])


@pytest.mark.parametrize("kind", ["aacg", "roc"])
@given(seed=st.integers(0, 2**32), suffix=st.sampled_from([".nfg", ".gbt"]))
def test_gambit_reads_back_identical_payoffs(tmp_path, kind, seed, suffix):
    game, payoffs = draw_game(kind, seed)
    path = tmp_path / f"game{suffix}"
    gb.export(game, path)
    for matrices in (
        read_with_gambit(path).to_arrays(),
        gb.to_gambit(game).to_arrays(),
        gb.load(path).matrices(),
    ):
        assert all((actual == expected).all() for actual, expected in zip(matrices, payoffs))


@pytest.mark.parametrize("suffix", [".nfg", ".gbt"])
@given(names=st.just(NAMES) | st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_special_characters_in_names_survive_a_round_trip(tmp_path, suffix, names):
    size = len(names)
    game = gb.AACGame(
        models=names,
        attacks=names,
        accuracy=np.linspace(0.5, 0.9, size),
        robustness=np.zeros((size, size)) + np.arange(size) / 100,
        r_max=0.1,
        title=" ".join(names),
    )
    path = tmp_path / f"game{suffix}"
    gb.export(game, path)
    for loaded in (read_with_gambit(path), gb.to_gambit(game)):
        assert "r_max = 0.1" in loaded.description
        labels = get_row_labels(loaded)
        assert len(set(labels)) == size
        assert max(map(len, labels)) <= 12
    assert (gb.load(path).rows, gb.load(path).columns[:-1]) == (tuple(names),) * 2
    if suffix == ".gbt":
        assert gb.check(game, path).to_dict()["profiles"][0]["defender"][0]["label"] == names[-1]


def test_overflowing_export_is_scaled_and_reports_the_factor(tmp_path):
    game = load_example("three_equilibria", samples=10**10)
    assert (
        "divided by 1e7"
        in create_formatter(gb.export(game, tmp_path / "big.nfg")).build_blocks()[-1]
    )
    for loaded in (read_with_gambit(tmp_path / "big.nfg"), gb.to_gambit(game)):
        assert "divided by 1e7" in loaded.description
        check = gb.check(game, pygambit.nash.enummixed_solve(loaded))
        assert (check.ok, check.missing) == (True, [])


def test_gbt_has_the_elements_that_the_gui_requires(tmp_path):
    gb.export(load_example("theorem1"), tmp_path / "game.gbt")
    analysis = ElementTree.parse(tmp_path / "game.gbt").find("game/analysis")
    assert analysis.findtext("description").strip()
    assert [(p.get("type"), p.text.strip()) for p in analysis.iter("profile")] == [
        ("mixed", "58/423,365/423,79/251,172/251")
    ]


def test_failed_export_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "game.gbt"
    path.write_text("old")

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.replace", raise_disk_full)
    with pytest.raises(gb.InputError, match="No space"):
        gb.export(load_example("madry"), path)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_large_export_suggests_reduce_or_points(tmp_path):
    game = gb.ROCGame.from_predictions(*draw_scores(40))
    assert (
        "--reduce or --points"
        in create_formatter(gb.export(game, tmp_path / "game.nfg")).build_blocks()[-1]
    )
    assert not gb.export(gb.discretize(game, points=8).game, tmp_path / "game.nfg").is_too_large


@pytest.mark.parametrize("kind", ["aacg", "roc"])
@given(seed=st.integers(0, 2**32), digits=st.sampled_from([None, 4, 6]))
def test_equilibria_of_a_reduced_export_map_to_the_full_game(tmp_path, kind, seed, digits):
    game, _ = draw_game(kind, seed)
    gb.export(game, tmp_path / "game.gbt", reduce=True)
    profiles = enumerate_with_gambit(read_with_gambit(tmp_path / "game.gbt").to_arrays())
    format_probability = str if digits is None else lambda p: f"{float(p):.{digits}f}"
    output = io.StringIO(
        "".join(f"NE,{','.join(map(format_probability, x + y))}\n" for x, y in profiles)
    )
    for source in (output, tmp_path / "game.gbt", gb.solve(game)):
        check = gb.check(game, source)
        assert (check.ok, check.missing) == (True, [])


@pytest.mark.parametrize(
    "solver",
    [
        lambda game: pygambit.nash.lcp_solve(game, rational=False),
        lambda game: pygambit.nash.enummixed_solve(game).equilibria,
        lambda game: next(iter(pygambit.nash.enummixed_solve(game).equilibria)),
        pygambit.nash.logit_solve,
        pygambit.nash.enumpoly_solve,
    ],
)
def test_check_accepts_profiles_from_any_pygambit_solver(solver):
    game = load_example("theorem1")
    check = gb.check(game, solver(gb.to_gambit(game)))
    assert (check.ok, check.missing) == (True, [])


def test_check_reports_the_profitable_deviation(cli):
    document = cli.json("check", GAMES / "madry.toml", "-", stdin="NE,1,0,1,0\n", status=1)
    gain = float(F("0.79") - F("0.7686"))
    assert document["profiles"][0]["deviations"] == [
        {"player": "defender", "index": 1, "label": "pgd-trained", "gain": gain}
    ]
    assert document["missing"] == [0]


@pytest.mark.parametrize(
    ("line", "is_equilibrium"),
    [
        ("0.137116,0.862884,0.314741,0.685259", True),
        ("0.14,0.86,0.31,0.69", True),
        ("0.137120,0.862880,0.314741,0.685259", False),
        ("14/100,86/100,31/100,69/100", False),
        ("1.0,0.0,1.0,0.0", False),
    ],
)
def test_check_tolerates_only_rounding_error(line, is_equilibrium):
    assert gb.check(load_example("theorem1"), io.StringIO(f"NE,{line}")).ok == is_equilibrium


def test_degenerate_equilibria_are_grouped_into_convex_sets():
    game = gb.BimatrixGame(**DEGENERATE)
    check = gb.check(game, io.StringIO("NE,1.000,0.000,0.000,0.667,0.333\nNE,1,0,0,5/6,1/6"))
    assert check.ok
    assert len(check.missing) == 2
    assert check.ours.convex_sets() == [[0, 1], [2]]
    assert "free to vary column 1 from 66.67% to 100%" in " ".join(str(check).split())
    # One player's strategy can vary only while the other's is fixed: two sets that share a vertex.
    result = gb.solve(gb.BimatrixGame(defender=[[1, 1], [1, 0]], attacker=[[1, 1], [1, 0]]))
    assert result.convex_sets() == [[0, 1], [0, 2]]


def test_profiles_of_another_game_are_rejected(tmp_path):
    gb.export(load_example("madry", r_max=0.1), tmp_path / "other.gbt")
    gb.export(load_example("shafahi"), tmp_path / "one_cell.gbt", reduce=True)
    sources = [
        tmp_path / "one_cell.gbt",
        tmp_path / "other.gbt",
        io.StringIO("NE,1,0,0,1,0"),
        io.StringIO(json.dumps(gb.solve(load_example("three_equilibria")).to_dict())),
        gb.to_gambit(load_example("theorem1")).mixed_strategy_profile(),
    ]
    for source in sources:
        with pytest.raises(gb.InputError, match="another game"):
            gb.check(load_example("madry"), source)


def test_json_result_of_a_float_game_passes_check():
    game = gb.ROCGame.from_predictions(*draw_scores(20_000))
    check = gb.check(game, io.StringIO(gb.solve(game).to_json()))
    assert (check.ok, check.missing) == (True, [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_nfg_with_windows_encoding_outcome_zero_and_numeric_labels_loads(tmp_path, encoding):
    text = 'NFG 1 R "Café \\"x\\"" { "A" "B" }\r\n{ { "2" "4" } { "8" } }'
    text += '\r\n""\r\n{ { "" 1.5, -2/3 } }\r\n0 1\r\n'
    (tmp_path / "game.NFG").write_bytes(text.encode(encoding))
    game = gb.load(tmp_path / "game.NFG")
    assert (game.title, game.rows) == ('Café "x"', ("2", "4"))
    assert [m.tolist() for m in game.matrices()] == [[[0], [F(3, 2)]], [[0], [F(-2, 3)]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('NFG 1 R "" { "A" "B" "C" } { 1 1 1 } 0 0 0', "3 players"),
        ('NFG 1 R "" { "A" "B" } { 2 2 } 0 0 0', "too few payoffs"),
        ('NFG 1 R "" { "A" "B" } { 99999999 99999999 } 0', "exceeds the maximum"),
        ('NFG 1 R "" { "A" "B" } { 1 1 } 1e999999999 0', "exponents are limited"),
        ('EFG 2 R "" { "A" "B" }', "is a game tree"),
    ],
)
def test_invalid_nfg_files_are_rejected(tmp_path, text, message):
    (tmp_path / "game.nfg").write_text(text)
    with pytest.raises(gb.InputError, match=message):
        gb.load(tmp_path / "game.nfg")


WORKBOOK = """<?xml version="1.0" encoding="UTF-8"?>
<gambit:document xmlns:gambit="http://gambit.sourceforge.net/" version="0.1">
<game><nfgfile>
NFG 1 R "Q&A" {{ "A" "B" }} {{ {{ "{}" "other" }} {{ "left" "right" }} }} "p < q"
1 1 0 0 0 0 1 1
</nfgfile>
<analysis type="list"><description>1 < 2 & 3</description>
<profile type="mixed">1/2,1/2,1/2,1/2</profile></analysis></game>
</gambit:document>"""


@pytest.mark.parametrize(
    ("raw_label", "expected_label"),
    [(name, name) for name in ("R&D", "x<1", "<b>x</b>", "a]]>b", "&nbsp;", "<!--", "&&<<")]
    + [("R&amp;D &lt; 1", "R&D < 1")],
)
def test_gbt_with_unescaped_markup_loads(tmp_path, raw_label, expected_label):
    path = tmp_path / "game.gbt"
    path.write_text(WORKBOOK.format(raw_label))
    game = gb.load(path)
    assert (game.title, game.rows) == ("Q&A", (expected_label, "other"))
    assert gb.check(game, path).ok
    path.write_text(WORKBOOK.format(raw_label)[:-40])
    with pytest.raises(gb.InputError, match="not a valid Gambit workbook"):
        gb.load(path)


@pytest.mark.parametrize("suffix", [".nfg", ".gbt"])
def test_payoffs_are_written_as_decimals_when_exact(tmp_path, suffix):
    payoff_texts = ["0.7686", "-0.5", "1/3", "12", "-0.00000001", "123456.000000000000000000000001"]
    game = gb.BimatrixGame(defender=[[F(text) for text in payoff_texts]], attacker=[[0] * 6])
    path = tmp_path / f"game{suffix}"
    gb.export(game, path)
    assert "\n".join(f"{text} 0" for text in payoff_texts) in path.read_text()
    for loaded in (read_with_gambit(path), gb.to_gambit(game)):
        assert loaded.to_arrays()[0].tolist() == [[F(text) for text in payoff_texts]]
        assert "0.7686" in loaded.to_nfg()
        saved = pygambit.read_nfg(io.StringIO(loaded.to_nfg()))
        assert saved.to_arrays()[0].tolist() == [[F(text) for text in payoff_texts]]


def test_long_labels_are_elided_or_rounded():
    rows = ["Wang2023Better_WRN-70-16", "t -1.23456e-05", "eps 0.031372549", "eps 0.031372548"]
    game = gb.BimatrixGame(rows=rows, defender=np.eye(4), attacker=np.eye(4))
    expected = ["Wang2..70-16", "t -1.235e-05", "eps 0.031373", "eps 0.0314#4"]
    assert get_row_labels(gb.to_gambit(game)) == expected
