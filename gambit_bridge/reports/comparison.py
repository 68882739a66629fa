"""The formatter for a comparison of solution concepts."""

lazy from matplotlib.axes import Axes

from gambit_bridge.core.rational import Number
from gambit_bridge.equilibrium.comparison import Comparison, compute_relative_saving
from gambit_bridge.io.number_format import format_percent
from gambit_bridge.io.serialization import (
    Columns,
    Document,
    build_game_context,
    rows_to_columns,
    to_json_value,
)
from gambit_bridge.reports.blocks import Block, ReportTable
from gambit_bridge.reports.charts import DEFENDER_COLOR, NEUTRAL_COLOR
from gambit_bridge.reports.formatter import Formatter
from gambit_bridge.reports.game_text import (
    build_assumptions_table,
    describe_strategy,
    format_payoff,
)
from gambit_bridge.reports.result import build_policy_hint, build_strategies_document

_POLICY_LABELS = {
    "stackelberg": "Stackelberg",
    "guaranteed": "Stackelberg with a margin",
    "nash": "Nash",
    "average_attacker": "Stackelberg for the average attacker",
    "best_fixed": "Best fixed action",
    "non_strategic": "Ignoring the attacker",
}
# For each reference policy, the JSON key of the saving over it.
_SAVING_KEYS = {
    "best_fixed": "saving_percent",
    "non_strategic": "saving_over_non_strategic_percent",
}


class ComparisonFormatter(Formatter[Comparison]):
    def build_blocks(self) -> list[Block]:
        game = self.answer.game
        blocks = build_comparison_blocks(self.answer)
        return [*blocks, *build_policy_hint(game), build_assumptions_table(game)]

    def build_columns(self) -> Columns:
        rows = [
            {"policy": name, **_build_utility_fields(self.answer, name), **policy.metrics}
            for name, policy in self.answer.policies.items()
        ]
        return rows_to_columns(rows)

    def build_document(self) -> Document:
        comparison, game, nash = self.answer, self.answer.game, self.answer.nash
        policies = {
            name: to_json_value(
                _build_utility_fields(comparison, name) | {"metrics": policy.metrics}
            )
            | build_strategies_document(game, policy)
            for name, policy in comparison.policies.items()
        }
        utility_range = [nash.equilibria[index].defender.utility for index in (0, -1)]
        policies["nash"] |= {
            "defender_utility_range": to_json_value(utility_range),
            "complete": nash.complete,
        }
        key = "worst_tie_break_utility"
        policies["stackelberg"][key] = comparison.policies["stackelberg"].metrics[key]
        return {
            "game": game.kind,
            "exact": game.exact,
            "policies": policies,
            **build_game_context(game),
        }

    def draw(self, ax: Axes) -> None:
        comparison, game = self.answer, self.answer.game
        sign = -1 if game.payoff_name == "cost" else 1
        values, colors, labels = [], [], []
        for position, name in enumerate(comparison.policies):
            utility = comparison.utility(name)
            saving = compute_relative_saving(utility, comparison.utility("best_fixed"))
            values.append(sign * float(utility))
            colors.append(NEUTRAL_COLOR if name in _SAVING_KEYS else DEFENDER_COLOR)
            labels.append(
                f"{_POLICY_LABELS[name]}\n{format_payoff(game, utility)}"
                + (f", saving {saving:.1%}" if saving else "")
            )
            if (alternative := _get_alternative_utility(comparison, name)) is not None:
                label = "Best Nash equilibrium" if name == "nash" else "Pessimistic tie-breaking"
                marker = "kD" if name == "nash" else "kX"
                ax.plot(sign * float(alternative), position, marker, label=label)
        ax.barh(range(len(values)), values, color=colors, height=0.55, tick_label=labels)
        ax.invert_yaxis()
        ax.set_xlabel(f"Defender's expected {game.payoff_name} against a rational attacker")
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def build_comparison_blocks(comparison: Comparison) -> list[Block]:
    """Return the headline and the table of policies, without the assumptions."""
    game, fixed_utility = comparison.game, comparison.utility("best_fixed")

    def format_cells(utility: Number) -> tuple[str, str]:
        saving = compute_relative_saving(utility, fixed_utility)
        return format_payoff(game, utility), format_percent(saving)

    rows = []
    for name, policy in comparison.policies.items():
        size = len(policy.defender.actions)
        strategy = f"a mix of {size:,}" if size > 1 else describe_strategy(game, 0, policy.defender)
        rows.append((_POLICY_LABELS[name], *format_cells(comparison.utility(name)), strategy))
        if (alternative := _get_alternative_utility(comparison, name)) is not None:
            label = "- best equilibrium" if name == "nash" else "- pessimistic tie-breaking"
            rows.append((label, *format_cells(alternative), ""))
    header = "Policy", game.payoff_name.title(), "Saving", "Defender plays"
    table = ReportTable("Against a rational attacker", header, rows)
    caveats = [] if comparison.nash.complete else ["There may be other Nash equilibria."]
    return [_build_headline(comparison), table, *caveats]


def _build_headline(comparison: Comparison) -> str:
    game = comparison.game
    utility, fixed_utility = comparison.utility("stackelberg"), comparison.utility("best_fixed")
    payoff, fixed_payoff = format_payoff(game, utility), format_payoff(game, fixed_utility)
    if payoff == fixed_payoff:
        return (
            "Randomising gains nothing here: the best fixed action has the best "
            f"{game.payoff_name}, {fixed_payoff}."
        )
    is_mixed = len(comparison.policies["stackelberg"].defender.actions) > 1
    saving = format_percent(compute_relative_saving(utility, fixed_utility))
    text = (
        f"Committing to {'a randomised policy' if is_mixed else 'one action'} improves the "
        f"defender's {game.payoff_name} from {fixed_payoff}, with the best fixed action, to "
        + (f"{payoff}: a saving of {saving}." if fixed_utility else f"{payoff}.")
    )
    if (pessimistic_utility := _get_alternative_utility(comparison, "stackelberg")) is None:
        return text
    text += (
        " That assumes optimistic tie-breaking; under pessimistic tie-breaking it is "
        f"{format_payoff(game, pessimistic_utility)}."
    )
    if "guaranteed" not in comparison.policies:
        return f"{text} A margin (--margin 0.001) shows what is guaranteed."
    guaranteed_payoff = format_payoff(game, comparison.utility("guaranteed"))
    return f"{text} With the margin, {guaranteed_payoff} is guaranteed."


def _get_alternative_utility(comparison: Comparison, name: str) -> Number | None:
    """Return the pessimistic Stackelberg utility or the best Nash utility, as `name` selects.

    Return None for any other policy, or if it would print the same as the policy's own utility.
    """
    game, utility = comparison.game, comparison.utility(name)
    alternative = {
        "stackelberg": comparison.policies["stackelberg"].metrics["worst_tie_break_utility"],
        "nash": comparison.nash.equilibria[-1].defender.utility,
    }.get(name, utility)
    return None if format_payoff(game, alternative) == format_payoff(game, utility) else alternative


def _build_utility_fields(comparison: Comparison, name: str) -> Document:
    """Return both players' utilities under the policy `name`, and its savings in percent."""
    utility = comparison.utility(name)
    savings = {
        key: compute_relative_saving(utility, comparison.utility(reference))
        for reference, key in _SAVING_KEYS.items()
        if reference in comparison.policies
    }
    return {
        "defender_utility": utility,
        "attacker_utility": comparison.game.compute_utilities(comparison.policies[name])[1],
        **{key: None if saving is None else 100 * saving for key, saving in savings.items()},
    }
