"""The formatter for a finished parameter sweep."""

import numpy as np
lazy import pandas as pd
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.patches import Patch

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import PLAYER_ROLES
from gambit_bridge.io.number_format import format_count, format_number
from gambit_bridge.io.serialization import Columns, Document, columns_to_rows, to_json_value
from gambit_bridge.reports.blocks import Block, ReportTable
from gambit_bridge.reports.charts import DEFENDER_COLOR, add_side_legend, truncate_label
from gambit_bridge.reports.formatter import Formatter
from gambit_bridge.sweeps.sweep import SweepTable

_MAX_COLORS = 10  # with more distinct defender supports, the plot shows only the utility
_MAX_SUPPORT_LENGTH = 60  # characters; a longer list of actions is replaced by their count
_PAYOFF_LABELS = {"cost": "Defender's cost", "defender_utility": "Defender's utility"}


class SweepFormatter(Formatter[SweepTable]):
    def build_columns(self) -> Columns:
        return {name: to_json_value(column.tolist()) for name, column in self.answer.frame.items()}

    def _build_rows(self) -> list[Document]:
        columns = self.build_columns()
        for name in ("equilibrium", "equilibria"):  # pandas stores integers with gaps as floats
            columns[name] = [count if count is None else int(count) for count in columns[name]]
        return columns_to_rows(columns)

    def build_document(self) -> Document:
        return {"varied": self.answer.varied, "rows": self._build_rows()}

    def build_blocks(self) -> list[Block]:
        varied, rows = self.answer.varied, self._build_rows()
        solved_count = len({row["point"] for row in rows if row["status"] == "ok"})
        failure_count = sum(row["status"] != "ok" for row in rows)
        failures = f"; {failure_count:,} failed or timed out" if failure_count else ""
        header = *varied, "Defender's utility", "Attacker's utility", "Defender", "Attacker"
        table = ReportTable("", header, [_format_row(row, varied) for row in rows])
        return [f"Solved {format_count(solved_count, 'game')}{failures}.", table]

    def draw(self, ax: Axes) -> None:
        validate_plot_dimensions(self.answer.varied)
        solved = self.answer.frame[self.answer.frame["status"] == "ok"]
        column = "cost" if "cost" in solved else "defender_utility"
        supports = list(solved["defender"].unique())
        supports = [] if column == "cost" or len(supports) > _MAX_COLORS else supports
        worst = solved[solved["equilibrium"] == 0]  # equilibria are sorted by defender utility
        if len(self.answer.varied) == 1:
            (key,) = self.answer.varied
            ax.plot(
                worst[key], worst[column], color="0.7" if supports else DEFENDER_COLOR, zorder=0
            )
            groups = [solved[solved["defender"] == support] for support in supports] or [solved]
            handles: list[Artist] = [
                ax.scatter(group[key], group[column], s=12, color=f"C{index}")
                for index, group in enumerate(groups)
            ]
            ax.set(xlabel=key, ylabel=_PAYOFF_LABELS[column])
        else:
            self._draw_heatmap(ax, worst, supports, column)
            handles = [Patch(color=f"C{index}") for index in range(len(supports))]
        if supports:
            labels = [truncate_label(support, 36) for support in supports]
            add_side_legend(ax, handles, labels, title="Defender plays")

    def _draw_heatmap(self, ax: Axes, rows: pd.DataFrame, supports: list[str], column: str) -> None:
        """Colour each of `rows` by its index in `supports`, or by `column` if there are none."""
        keys = self.answer.varied
        grids = [np.unique(self.answer.frame[key].to_numpy()) for key in keys]
        x_indices, y_indices = (
            np.searchsorted(grid, rows[key].to_numpy()) for grid, key in zip(grids, keys)
        )
        values = np.full((len(grids[1]), len(grids[0])), np.nan)
        values[y_indices, x_indices] = (
            rows["defender"].map(supports.index) if supports else rows[column]
        )
        style: Document = {"cmap": "tab10", "vmin": -0.5, "vmax": 9.5} if supports else {}
        positions = [grid if grid.dtype != object else np.arange(len(grid)) for grid in grids]
        mesh = ax.pcolormesh(*positions, values, shading="nearest", **style)
        for axis, grid, key in zip((ax.xaxis, ax.yaxis), grids, keys):
            axis.set_label_text(key)
            if grid.dtype == object:
                axis.set_ticks(range(len(grid)), [truncate_label(str(value)) for value in grid])
        if not supports:
            ax.figure.colorbar(mesh, ax=ax, label=_PAYOFF_LABELS[column])


def validate_plot_dimensions(varied: list[str]) -> None:
    """Raise `InputError` if a sweep over the keys in `varied` cannot be plotted."""
    if len(varied) > 2:
        raise InputError(f"a sweep's plot shows one or two parameters, not {len(varied)}")


def _format_row(row: Document, varied: list[str]) -> list[str]:
    """Return the cells of `row`: the values of `varied`, both utilities, and both supports."""
    settings = [
        f"{row[key]:.6g}" if isinstance(row[key], float) else str(row[key]) for key in varied
    ]
    if row["status"] != "ok":
        return [*settings, "-", "-", row["status"], row["message"]]
    return [
        *settings,
        *(format_number(row[f"{role}_utility"]) for role in PLAYER_ROLES),
        *(" | ".join(map(_abbreviate_support, row[role].split(" | "))) for role in PLAYER_ROLES),
    ]


def _abbreviate_support(support: str) -> str:
    """Return `support`, such as "type: a + b", with a long list of actions replaced by a count."""
    if len(support) <= _MAX_SUPPORT_LENGTH or " + " not in support:
        return support
    type_name, colon, _ = support.partition(": ")
    return f"{type_name + colon if colon else ''}{support.count(' + ') + 1} actions"
