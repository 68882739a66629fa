"""Redraw Figures 1 to 4 of Samsinger et al. and Figures 1 and 2 of Lisý et al. into a directory.

Lisý et al.'s curves are not published, so theirs are drawn for our example detector, with their
rank intensity and costs. Needs the `plot` extra.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

import gambit_bridge as gb

GAMES = Path(__file__).parent.parent / "games"
MADRY, SHAFAHI = (gb.load(GAMES / f"{name}.toml") for name in ("madry", "shafahi"))
PENALTIES = [0.1, 0.5, 1, 3, 5, 7, 9, 11, 15, 20]
COLOURS = ["#cfe3f3", "#fbe3c5", "#d5ecd4"]


def plot_regions(ax, names, case_indices, pair_to_point):
    """Shade the plane by case, and mark each published pair of a standard and a robust model."""
    ax.imshow(
        case_indices, ListedColormap(COLOURS), vmin=0, vmax=2, origin="lower", extent=(0, 1, 0, 1)
    )
    markers = []
    for game, marker in ((MADRY, "*"), (SHAFAHI, "o")):
        accuracy, robustness = game.accuracy.astype(float), game.robustness[:, 0].astype(float)
        for k, name in list(enumerate(game.models))[1:]:
            point = pair_to_point(accuracy[[0, k]], robustness[[0, k]])
            markers += ax.plot(
                *point, marker, markersize=11 if marker == "*" else 5, clip_on=False, label=name
            )
    patches = [Patch(color=colour, label=name) for colour, name in zip(COLOURS, names)]
    ax.legend(handles=patches + markers, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def plot_attacker_cases(ax, mu=0.2):
    rob1, rob2 = np.meshgrid(*[np.linspace(0, 1, 500)] * 2)
    case_indices = np.select([rob1 >= rob2, rob1 > 1 - mu, rob2 < 1 - mu], [np.nan, 0, 1], 2)
    names = ["Case 1: never attack", "Case 2: always attack", "Case 3 is possible"]
    plot_regions(ax, names, case_indices, lambda accuracy, robustness: robustness)
    ax.set(xlabel="rob₁", ylabel="rob₂", title=f"The attacker's cases at μ = {mu}")


def plot_defender_cases(ax, r_max=0.45):
    rob, acc = np.meshgrid(*[np.linspace(0.001, 1, 500)] * 2)
    case_indices = np.select([acc + rob >= 1, acc / (acc + rob) > r_max], [np.nan, 0], 1)
    names = ["Case B: never defend", "Case C is possible"]
    plot_regions(
        ax, names, case_indices, lambda accuracy, robustness: (np.ptp(robustness), np.ptp(accuracy))
    )
    ax.set(xlabel="Δrob", ylabel="Δacc", title=f"The defender's cases at r_max = {r_max}")


def create_aacg_figures():
    plot_functions = [
        gb.solve(MADRY).plot,
        plot_attacker_cases,
        plot_defender_cases,
        gb.solve(SHAFAHI).plot,
    ]
    for number, plot in enumerate(plot_functions, 1):
        figure, ax = plt.subplots(figsize=(7.5, 4.6), layout="constrained")
        plot(ax)
        yield f"aacg_figure{number}", figure


def create_roc_figures():
    game = gb.load(GAMES / "phishing.toml", settings={"intensity": "rank"})
    comparison = gb.compare(gb.discretize(game, points=11, spacing="paper").game)
    figure, ((a, b), (c, d)) = plt.subplots(2, 2, figsize=(14, 9), layout="constrained")
    for ax, name, result in (
        (a, "Nash", comparison.nash),
        (b, "Stackelberg", comparison.stackelberg),
    ):
        result.plot(ax).set_title(f"{name}: {ax.get_title()}")
    comparison.plot(c)
    points = game.to_float_game().points
    d.plot(
        points.fpr,
        np.transpose([points.background, points.damage, points.background + points.damage]),
    )
    d.legend(["Background cost", "Cost of a rational attack", "Their sum"], frameon=False)
    d.set(xlabel="False-positive rate", ylabel="Cost")
    yield "roc_figure1", figure

    figure, ((a, b), (c, d)) = plt.subplots(2, 2, figsize=(14, 9), layout="constrained")
    default_pairs, pairs_by_penalty = gb.pairs(game), gb.pairs(game, penalties=PENALTIES)
    default_pairs.plot(a)
    pairs_by_penalty.plot(c)
    rows = default_pairs.to_frame()
    b.plot(
        rows["fpr"], rows["stackelberg_probability"], rows["fpr"], rows["nash_probability"], "--"
    )
    for _, rows in pairs_by_penalty.to_frame().groupby("penalty"):
        d.plot(rows["fpr"], rows["stackelberg_probability"])
    for ax in (b, d):
        ax.set(xlabel="False-positive rate of the second threshold", ylabel="Its probability")
    yield "roc_figure2", figure


if __name__ == "__main__":
    output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "figures")
    output_directory.mkdir(exist_ok=True)
    for figures in (create_aacg_figures(), create_roc_figures()):
        for name, figure in figures:
            figure.savefig(output_directory / f"{name}.png", dpi=110)
            plt.close(figure)
            print(output_directory / f"{name}.png")
