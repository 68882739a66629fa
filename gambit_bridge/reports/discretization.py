"""Formatters for an ROC game on a subset of its points, and on pairs of thresholds."""

import numpy as np
lazy from matplotlib.axes import Axes

from gambit_bridge.core.rational import to_floats
from gambit_bridge.equilibrium.comparison import compute_relative_saving
from gambit_bridge.games.roc.discretization import Discretization, Pair, Pairs, describe_loss
from gambit_bridge.io.number_format import format_number, format_percent
from gambit_bridge.io.serialization import (
    Columns,
    Document,
    build_game_context,
    rows_to_columns,
    to_json_value,
)
from gambit_bridge.reports.blocks import Block, ReportTable
from gambit_bridge.reports.charts import NEUTRAL_COLOR, add_side_legend
from gambit_bridge.reports.formatter import Formatter
from gambit_bridge.reports.game_text import build_assumptions_table
from gambit_bridge.reports.roc import format_fpr_axis


class DiscretizationFormatter(Formatter[Discretization]):
    def build_blocks(self) -> list[Block]:
        return [describe_loss(self.answer)]

    def build_columns(self) -> Columns:
        points = self.answer.game.points
        rows = [
            {"index": index, "fpr": fpr, "tpr": tpr}
            for index, fpr, tpr in zip(self.answer.kept, points.fpr, points.tpr)
        ]
        return rows_to_columns(rows)

    def build_document(self) -> Document:
        keys = "kept", "best_fixed_cost", "full_cost", "cost", "saving_lost", "bound"
        return to_json_value({key: getattr(self.answer, key) for key in keys})


class PairsFormatter(Formatter[Pairs]):
    def _group_by_penalty(self) -> dict[float, list[Pair]]:
        groups: dict[float, list[Pair]] = {}
        for pair in self.answer.rows:
            groups.setdefault(pair.penalty, []).append(pair)
        return groups

    def build_blocks(self) -> list[Block]:
        game, best = self.answer.game, self.answer.best
        headline = (
            f"The best pair is {' and '.join(game.labels(0, best.kept))}: committing to a mix of "
            f"the two costs {format_number(best.cost)}, against "
            f"{format_number(best.best_fixed_cost)} for the best fixed threshold and "
            f"{format_number(best.full_cost)} with all thresholds."
        )
        rows = []
        for penalty, pairs in self._group_by_penalty().items():
            pair = min(pairs, key=lambda pair: pair.stackelberg_cost)
            saving = compute_relative_saving(-pair.stackelberg_cost, -best.best_fixed_cost)
            rows.append(
                (
                    f"{penalty:g}",
                    pair.label,
                    format_percent(pair.stackelberg_probability),
                    format_number(pair.stackelberg_cost),
                    format_percent(saving),
                    format_number(pair.nash_cost),
                )
            )
        header = "Penalty", "Second threshold", "Used", "Stackelberg cost", "Saving", "Nash cost"
        fixed_label = game.get_label(0, self.answer.fixed)
        title = f"The best second threshold for the best fixed threshold ({fixed_label})"
        return [headline, ReportTable(title, header, rows), build_assumptions_table(game)]

    def build_columns(self) -> Columns:
        return rows_to_columns(list(map(vars, self.answer.rows)))

    def build_document(self) -> Document:
        game = self.answer.game
        fields = {
            "best_fixed": self.answer.fixed,
            "best_pair": self.answer.best.to_dict(),
            "pairs": list(map(vars, self.answer.rows)),
        }
        return {"game": game.kind, **to_json_value(fields), **build_game_context(game)}

    def draw(self, ax: Axes) -> None:
        groups, fixed_cost = self._group_by_penalty(), self.answer.best.best_fixed_cost
        for penalty, pairs in groups.items():
            pair_fpr = [pair.fpr for pair in pairs]
            label = "Stackelberg" if len(groups) == 1 else f"penalty {penalty:g}"
            ax.plot(pair_fpr, [pair.stackelberg_cost for pair in pairs], label=label)
            if len(groups) == 1:
                ax.plot(pair_fpr, [pair.nash_cost for pair in pairs], "--", label="Nash")
        ax.axhline(fixed_cost, color=NEUTRAL_COLOR, linestyle=":", label="Best fixed threshold")
        improving_fpr = [
            pair.fpr for pair in self.answer.rows if pair.stackelberg_cost < fixed_cost * (1 - 1e-9)
        ]
        fpr = to_floats(self.answer.game.points.fpr)
        format_fpr_axis(ax, fpr, np.array([*improving_fpr, fpr[self.answer.fixed]]))
        ax.set(
            xlabel="False-positive rate of the second threshold", ylabel="Defender's expected cost"
        )
        add_side_legend(ax)
