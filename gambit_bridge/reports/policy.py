"""Formatters for a stored policy, and for its checks and savings on other data."""

import math
from dataclasses import asdict

lazy from matplotlib.axes import Axes

from gambit_bridge.io.number_format import format_number, format_percent, format_saving, join_words
from gambit_bridge.io.serialization import (
    Columns,
    Document,
    build_game_context,
    rows_to_columns,
    to_json_value,
)
from gambit_bridge.policy.policy import Policy
from gambit_bridge.reports.blocks import Block, ReportTable
from gambit_bridge.reports.charts import ATTACKER_COLOR, DEFENDER_COLOR, truncate_label
from gambit_bridge.reports.dispatch import create_policy_formatter
from gambit_bridge.reports.formatter import Formatter, summarize_notes
from gambit_bridge.reports.game_text import build_assumptions_table
from gambit_bridge.reports.policy_text import (
    PerformanceSummary,
    build_performance_table,
    build_range_blocks,
    build_scenario_table,
    describe_regret,
    explain_measured_utility,
    format_utility,
    lowercase_first,
)
from gambit_bridge.robust.evaluation import Evaluation, Watch

_RESAMPLED_DATA = {
    "held-out": "the held-out data",
    "out-of-bag": "the data, each refitted and evaluated out of bag",
    "redrawn": "the table's rates",
}


class StoredPolicyFormatter(Formatter[Policy]):
    def summarize_input(self) -> list[Block]:
        return summarize_notes(self.answer.migrated.notes, self.answer.fitted["parameters"])

    def build_blocks(self) -> list[Block]:
        policy, formatter = self.answer, create_policy_formatter(self.answer)
        action_tables = [formatter.build_action_table()] if len(policy.actions) > 1 else []
        if "verdict" not in policy.fitted:
            return [formatter.build_headline(), *action_tables]
        blocks: list[Block] = [
            formatter.build_headline(),
            build_performance_table(formatter, "On the data it was fitted to"),
            *explain_measured_utility(formatter),
            *formatter.build_caveats(),
            *formatter.build_stress_blocks("Stress tests"),
            *action_tables,
        ]
        if "cap_cost" in policy.fitted:
            blocks.append(
                f"Keeping to {len(policy.actions):,} thresholds costs "
                f"{format_number(policy.fitted['cap_cost'])}; --max-thresholds raises the cap."
            )
        return [*blocks, *build_range_blocks(policy)]

    def build_columns(self) -> Columns:
        return rows_to_columns(self.answer.actions)

    def build_document(self) -> Document:
        keys = "game", "rule", "actions", "fitted"
        return to_json_value({key: getattr(self.answer, key) for key in keys})

    def draw(self, ax: Axes) -> None:
        if "verdict" not in self.answer.fitted:
            return super().draw(ax)
        table = build_scenario_table(create_policy_formatter(self.answer))
        colors = [DEFENDER_COLOR if saving >= 0 else ATTACKER_COLOR for saving in table.bars]
        labels = [truncate_label(label, 70) for label, _ in table.rows]
        bars = ax.barh(range(len(labels)), table.bars, color=colors, tick_label=labels)
        ax.bar_label(bars, list(map(format_saving, table.bars)), padding=3)
        ax.margins(x=0.15)
        ax.invert_yaxis()
        ax.set_xlabel(f"{table.title}, %")
        return None


class WatchFormatter[W: Watch](Formatter[W]):
    def __init__(self, answer: W) -> None:
        super().__init__(answer)
        parameters = getattr(answer, "parameters", None)  # only labelled data have their own
        self.policy_formatter = create_policy_formatter(answer.stored, parameters)

    def summarize_input(self) -> list[Block]:
        parameters = self.answer.stored.fitted["parameters"]
        return super().summarize_input() or summarize_notes(self.answer.notes, parameters)

    def build_check_blocks(self) -> list[Block]:
        """Return the table of the policy's checks, if it has any."""
        rows = [
            (*self.policy_formatter.format_check(check), "yes" if check.holds else "NO")
            for check in self.answer.promises
        ]
        header = "Check", "Expected", "Observed", "Passes"
        return [ReportTable("Allowing for sampling error", header, rows)] if rows else []

    def _describe_failures(self) -> str:
        failures = (check for check in self.answer.promises if not check.holds)
        clauses = [
            f"{lowercase_first(label)} ({observed}, against {expected})"
            for label, expected, observed in map(self.policy_formatter.format_check, failures)
        ]
        return join_words(clauses, 9)

    def build_blocks(self) -> list[Block]:
        if self.answer.holds:
            headline = "These scores look like those that the policy was fitted to."
        else:
            headline = (
                "These scores have drifted from those that the policy was fitted to: "
                f"{self._describe_failures()}. Label some of them, and evaluate again."
            )
        caveat = (
            "No labels were found, so false alarms and catches are unchecked and no saving is "
            "claimed. If a column holds the true classes, name it in data.label."
        )
        return [headline, *self.build_check_blocks(), caveat]

    def build_columns(self) -> Columns:
        return rows_to_columns(list(map(vars, self.answer.promises)))

    def build_document(self) -> Document:
        watch = self.answer
        return {
            "game": watch.stored.game,
            "holds": watch.holds,
            "broken": watch.broken,
            "promises": to_json_value(list(map(vars, watch.promises))),
            "saving_percent": None,
        }


class EvaluationFormatter(WatchFormatter[Evaluation]):
    def _format_utility(self, utility: float) -> str:
        return format_utility(self.policy_formatter, self.answer.game.payoff_name, utility)

    def build_headline(self) -> str:
        """Return whether the checks pass and, if so, the saving."""
        evaluation, formatter = self.answer, self.policy_formatter
        if evaluation.saving is None:
            return (
                f"The policy's checks FAIL on these data: {self._describe_failures()}. No saving "
                f"is claimed. Inspect the {formatter.system_noun}, and fit the policy again."
            )
        parts = ["The policy's checks pass."] if evaluation.promises else []
        if evaluation.regret:
            parts.append(describe_regret(evaluation.regret))
        parts.append(
            f"Against an attacker who best-responds, its {evaluation.game.payoff_name} is "
            f"{self._format_utility(evaluation.policy.defender_utility)}, and that of "
            f"{formatter.baseline_name} is "
            f"{self._format_utility(evaluation.baseline.defender_utility)}: a "
            f"{'saving' if evaluation.saving >= 0 else 'loss'} of "
            f"{format_percent(abs(evaluation.saving))}."
        )
        if evaluation.in_sample:
            parts.append("These are the fitting data, and in-sample estimates are optimistic.")
            fitted_utility = evaluation.stored.fitted.get("measured_utility", math.nan)
            if math.isclose(evaluation.policy.defender_utility, fitted_utility):
                parts += explain_measured_utility(formatter)
        return " ".join(parts)

    def build_outcome_table(
        self, title: str = "", *, include_worst_case: bool = False
    ) -> ReportTable:
        """Return `build_performance_table` for the evaluation's data."""
        summaries = [
            PerformanceSummary(outcome.defender_utility, outcome.metrics)
            for outcome in (self.answer.baseline, self.answer.policy)
        ]
        return build_performance_table(
            self.policy_formatter, title, summaries, include_worst_case=include_worst_case
        )

    def build_interval_blocks(self) -> list[Block]:
        """Return the table of bootstrap intervals, if they were computed."""
        if not (intervals := self.answer.intervals):
            return []
        rows = [("Cost", *map(self.policy_formatter.format_cost, intervals.cost))]
        if intervals.saving:
            rows.append(("Saving", *map(format_percent, intervals.saving)))
        source = _RESAMPLED_DATA[intervals.method]
        title = f"95% intervals, from {intervals.resamples:,} resamples of {source}"
        return [ReportTable(title, ("", "Low", "Median", "High"), rows)]

    def _build_sensitivity_blocks(self) -> list[Block]:
        rows = [
            (
                f"{row.parameter.removeprefix('attacker.')} is {_describe_factor(row.factor)}",
                self._format_utility(row.defender_utility),
                self._format_utility(row.fixed_utility),
                format_percent(row.saving),
            )
            for row in self.answer.sensitivity
        ]
        payoff_name = self.answer.game.payoff_name
        header = "If the true", f"Policy's {payoff_name}", f"Baseline's {payoff_name}", "Saving"
        table = ReportTable("Sensitivity to the attacker's parameters", header, rows)
        return [table] if rows and self.answer.holds else []

    def build_blocks(self) -> list[Block]:
        evaluation = self.answer
        return [
            self.build_headline(),
            *self.build_check_blocks(),
            self.build_outcome_table(),
            f"The attacker's best response is {evaluation.baseline.attack} to "
            f"{self.policy_formatter.baseline_name}, and {evaluation.policy.attack} to the policy.",
            *self.build_interval_blocks(),
            *self._build_sensitivity_blocks(),
            build_assumptions_table(evaluation.game, evaluation.parameters),
        ]

    def build_columns(self) -> Columns:
        rows = []
        for case in ("policy", "best_fixed", "baseline"):
            fields = dict(vars(getattr(self.answer, case)))
            metrics = fields.pop("metrics")
            rows.append({"case": case, **fields, **metrics})
        rows += [{"case": "misjudged", **vars(row)} for row in self.answer.sensitivity]
        rows += [{"case": "promise", **vars(check)} for check in self.answer.promises]
        return rows_to_columns(rows)

    def build_document(self) -> Document:
        evaluation, cases = self.answer, ("policy", "baseline", "best_fixed")
        fields = {
            **{case: vars(getattr(evaluation, case)) for case in cases},
            "saving_percent": None if evaluation.saving is None else 100 * evaluation.saving,
            "in_sample": evaluation.in_sample,
            "intervals": evaluation.intervals and asdict(evaluation.intervals),
            "sensitivity": list(map(vars, evaluation.sensitivity)),
            "parameters": evaluation.parameters,
            **({"regret": evaluation.regret} if evaluation.regret else {}),
        }
        context = build_game_context(evaluation.game)
        return super().build_document() | context | to_json_value(fields)


def _describe_factor(factor: float) -> str:
    return {0.5: "half", 2: "double"}.get(factor, f"{factor:g} times nominal")
