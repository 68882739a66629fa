"""Enumerate equilibria over a grid, and check the game with the most against Gambit."""

from pathlib import Path

import pygambit

import gambit_bridge as gb

if __name__ == "__main__":
    game = gb.load(Path(__file__).parent.parent / "games" / "three_equilibria.toml")
    grid = {"r_max": "0.05:0.95:10", "attacker.ongoing_cost": [0.4, 0.5, 0.6]}
    with gb.show_progress():
        table = gb.sweep(game, grid)
    print(table.pivot_table("equilibria", *grid).astype(int), end="\n\n")

    selected_game = game.replace(table.loc[table["equilibria"].idxmax(), list(grid)].to_dict())
    print(gb.check(selected_game, pygambit.nash.enummixed_solve(gb.to_gambit(selected_game))))
