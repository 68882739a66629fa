"""Invalid arguments to the Python API."""

import pytest
from oracles import GAMES, load_example

import gambit_bridge as gb

PATH = GAMES / "theorem1.toml"


@pytest.mark.parametrize(
    "call",
    [
        gb.solve,
        gb.compare,
        gb.to_gambit,
        gb.fit_policy,
        gb.report,
        lambda game: gb.check(game, "profiles.txt"),
        lambda game: gb.export(game, "game.nfg"),
        lambda game: gb.best_responses(game, defender=[1, 0]),
        lambda game: gb.sweep(game, {"r_max": [0.1]}),
    ],
)
def test_path_passed_as_game_suggests_load(call):
    with pytest.raises(gb.InputError, match=r"such as load\(\) returns"):
        call(str(PATH))


def test_solve_files_accepts_a_single_path_string():
    ((name, result),) = gb.solve_files(str(PATH)).outcomes
    assert (name, result.complete) == (str(PATH), True)


def test_string_timeout_is_rejected():
    with pytest.raises(gb.InputError, match="timeout must be a positive number"):
        gb.solve(load_example("theorem1"), timeout="5 s")
