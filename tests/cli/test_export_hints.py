"""The hints of `export`, and those about an exported file, give a working command."""

import re

import pytest
from oracles import GAMES, load_example

import gambit_bridge as gb


def get_suggested_points(message):
    match = re.search(r"--points (\d+)", message)
    return match and int(match[1])


@pytest.mark.parametrize("suffix", [".efg", ".EFG"])
@pytest.mark.parametrize("options", [[], ["--game", "roc"]])
def test_exported_tree_is_rejected_as_game_or_profile_input(cli, tmp_path, suffix, options):
    game, tree = GAMES / "two_attackers.toml", tmp_path / f"game{suffix}"
    cli("export", game, "-o", tree)
    assert "is a game tree" in cli("solve", tree, *options, status=2).stderr
    assert "without strategy profiles" in cli("check", game, tree, status=2).stderr


def test_compressed_game_file_error_suggests_decompressing(cli, tmp_path):
    (tmp_path / "game.nfg.gz").touch()
    assert "decompress" in cli("solve", tmp_path / "game.nfg.gz", status=2).stderr


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("phishing", ["--points", 20]),
        ("phishing", ["--points", 20, "--set", "max_fpr=0.5"]),
        ("phishing_types", ["--points", 8]),
        ("phishing_types", ["--points", 7]),
    ],
)
def test_suggested_point_count_is_smaller_and_fits_the_gui(cli, tmp_path, name, options):
    command = "export", GAMES / f"{name}.toml", "-o", tmp_path / "game.nfg"
    count = get_suggested_points(cli(*command, *options).stderr)
    assert count < options[1]
    assert "too large" not in cli(*command, *options[2:], "--points", count).stderr


@pytest.mark.parametrize("suffix", [".nfg", ".efg"])
def test_size_error_suggests_an_exportable_point_count(cli, tmp_path, suffix):
    command = "export", GAMES / "phishing_types.toml", "-o", tmp_path / f"game{suffix}"
    count = get_suggested_points(cli(*command, status=2).stderr)
    assert f"Wrote the {count}×" in cli(*command, "--points", count).stderr


@pytest.mark.parametrize(
    "create_game",
    [
        lambda types: load_example("impostors").replace({"attackers": types}),
        lambda types: gb.AACGame(
            accuracy=[0.9] * 50, robustness=[[0.1] * 500] * 50, r_max=1, attackers=types
        ),
    ],
)
def test_points_are_not_suggested_when_unsupported(tmp_path, create_game):
    types = [{"name": f"t{k}", "share": 0.2, "penalty": k + 1} for k in range(5)]
    with pytest.raises(gb.InputError, match="the limit") as error:
        gb.export(create_game(types), tmp_path / "game.nfg")
    assert "--points" not in str(error.value)
