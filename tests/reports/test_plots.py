"""Each plot shows the values of its result."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from oracles import load_example

import gambit_bridge as gb


def plot_answer(answer):
    return answer.plot(Figure().subplots())


def has_line(ax, x, y):
    """Return whether a line of `ax` passes through the points (`x`, `y`)."""
    lines = (np.array(line.get_xydata(), float) for line in ax.lines)
    ordered = (xy[np.argsort(xy[:, 0])].T for xy in lines if len(xy) > 1)
    return any(np.allclose(np.interp(x, *xy), y, atol=1e-6) for xy in ordered)


def test_ccr_lines_cross_at_the_break_even():
    ax = plot_answer(gb.solve(load_example("theorem1")))
    assert has_line(ax, [0, 1], [0.952, 0.035])
    assert has_line(ax, [0, 1], [0.873, 0.458])
    (point,) = (line.get_xydata()[0] for line in ax.lines if line.get_marker() == "o")
    assert point == pytest.approx([79 / 502, 0.952 - 0.917 * 79 / 502])


def test_roc_plot_shows_strategies_below_the_curve_on_separate_axes():
    # The evasion cap is 3/4. A background saving of 4 at a miss cost of 8 puts half of the attacks
    # on the second point.
    game = gb.ROCGame(
        fpr=[0.5, 0.1],
        tpr=[1, 1],
        defender={"false_positive_cost": 10, "miss_cost": [1, 8]},
        attacker={"reward": [1, 2]},
    )
    ax = plot_answer(gb.solve(game))
    defender, attacker = (sorted(bars, key=lambda bar: bar.get_x()) for bars in ax.containers)
    assert [bar.get_height() for bar in defender] == pytest.approx([0.75, 0.25])
    assert [bar.get_height() for bar in attacker] == pytest.approx([0.5, 0.5])
    assert [bar.get_x() for bar in attacker] == pytest.approx([0.1, 0.5])
    _, curve = ax.figure.axes
    assert curve.get_position().y0 > ax.get_position().y1
    assert has_line(curve, [0.1, 0.5], [1, 1])


def test_regimes_change_colour_at_the_break_even():
    bands = plot_answer(gb.regimes(load_example("madry"))).patches
    assert [(band.get_x(), band.get_width()) for band in bands[:2]] == pytest.approx(
        np.array([(0, 79 / 502), (79 / 502, 423 / 502)])
    )
    assert bands[0].get_facecolor() != bands[1].get_facecolor()


def test_comparison_and_bimatrix_bars_match_their_values():
    # Deterring gives 0.873 + 0.079·58/423; at Nash the attacked share is 79/502.
    widths = [bar.get_width() for bar in plot_answer(gb.compare(load_example("theorem1"))).patches]
    expected = [0.873 + 0.079 * 58 / 423, 0.952 - 0.917 * 79 / 502, 0.873, 0.4935]
    assert widths == pytest.approx(expected)
    game = gb.BimatrixGame(defender=[[3, 0], [0, 1]], attacker=[[0, 1], [2, 0]])
    widths = [bar.get_width() for bar in plot_answer(gb.solve(game)).patches]
    assert widths == pytest.approx([2 / 3, 1 / 3, 1 / 4, 3 / 4])


def test_sweep_plots_a_line_or_a_heatmap():
    line = plot_answer(gb.SweepTable(gb.sweep(load_example("madry"), {"r_max": [0.1, 0.5]})))
    assert has_line(line, [0.1, 0.5], [0.952 - 0.0917, 0.873 - 0.2075])
    grid = {"r_max": [0.1, 0.2, 0.5], "attacker.ongoing_cost": [0, 1]}
    (mesh,) = plot_answer(gb.SweepTable(gb.sweep(load_example("madry"), grid))).collections
    assert mesh.get_array().tolist() == [[0, 1, 1], [0, 0, 0]]  # no attack at cost 1


def test_pairs_and_policy_plots_match_their_values():
    answer = gb.pairs(gb.discretize(load_example("phishing"), points=5).game)
    rows = answer.to_frame()
    assert has_line(plot_answer(answer), rows["fpr"], rows["stackelberg_cost"])
    policy = gb.fit_policy(load_example("phishing"))
    widths = [bar.get_width() for bar in plot_answer(policy).patches]
    assert widths[:2] == pytest.approx(
        [policy.fitted["saving_percent"], policy.fitted["worst_saving_percent"]]
    )
