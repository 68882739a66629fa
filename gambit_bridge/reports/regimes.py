"""The formatter for the regimes of r_max: the intervals on which the solution keeps its form."""

from itertools import groupby

import numpy as np
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes

from gambit_bridge.games.aacg.breakpoint_intervals import BREAKPOINT_CONFIDENCE
from gambit_bridge.games.aacg.game import AACGame
from gambit_bridge.games.aacg.regimes import Regime, Regimes, find_optimal_pure_models
from gambit_bridge.io.number_format import format_count, format_percent, join_words
from gambit_bridge.io.serialization import (
    Columns,
    Document,
    build_game_context,
    rows_to_columns,
    to_json_value,
)
from gambit_bridge.reports.aacg import format_ccr_axes
from gambit_bridge.reports.blocks import Block, ReportTable
from gambit_bridge.reports.charts import add_side_legend, truncate_label
from gambit_bridge.reports.formatter import Formatter
from gambit_bridge.reports.game_text import build_assumptions_table, describe_strategy
from gambit_bridge.reports.result import build_equilibrium_documents

_MAX_HEADLINE_REGIMES = 5  # between the first and the last
_MIN_TICK_GAP = 0.03  # in r_max; closer labels would overlap
_MAX_COLORS = 10  # with more bands the colours repeat, and a legend would be ambiguous


class RegimesFormatter(Formatter[Regimes]):
    def build_blocks(self) -> list[Block]:
        return [*build_regime_blocks(self.answer), build_assumptions_table(self.answer.game)]

    def _build_row(self, regime: Regime) -> Document:
        game, equilibria = self.answer.game, regime.result.equilibria
        deployed = {*equilibrium.defender.actions.tolist() for equilibrium in equilibria}
        return {
            "start": regime.start,
            "end": regime.end,
            "exact_start": str(regime.start),
            "exact_end": str(regime.end),
            "models": [game.models[model] for model in sorted(deployed)],
            "attacks": [game.attacks[attack] for attack in regime.attacks],
            "deploy": _describe_defender(game, regime),
            "ccr_start": regime.ccr[0],
            "ccr_end": regime.ccr[1],
            "attack_probability_start": regime.attack_probability[0],
            "attack_probability_end": regime.attack_probability[1],
            "complete": regime.result.complete or self.answer.concept == "stackelberg",
        }

    def build_columns(self) -> Columns:
        table = rows_to_columns(list(map(self._build_row, self.answer.regimes)))
        intervals = (pair or (None, None) for pair in [None, *self.answer.breakpoint_intervals])
        table["start_low"], table["start_high"] = map(list, zip(*intervals))
        return table | {key: list(map("; ".join, table[key])) for key in ("models", "attacks")}

    def build_document(self) -> Document:
        result = self.answer
        regimes = [
            to_json_value(self._build_row(regime))
            | {
                "example_r_max": to_json_value(regime.result.game.parameters()["r_max"]),
                "equilibria": build_equilibrium_documents(regime.result),
            }
            for regime in result.regimes
        ]
        return {
            "game": result.game.kind,
            "concept": result.concept,
            "complete": result.complete,
            "breakpoints": to_json_value(result.breakpoints),
            "exact_breakpoints": list(map(str, result.breakpoints)),
            "breakpoint_intervals": to_json_value(result.breakpoint_intervals),
            "test_size": result.game.test_size,
            "regimes": regimes,
            "never_deployed": result.never_deployed,
            **build_game_context(result.game),
        }

    def _get_band_label(self, regime: Regime) -> str:
        is_mixed = len(regime.result.equilibria[0].defender.actions) > 1
        model = truncate_label(_get_likeliest_model(self.answer.game, regime), 26)
        return f"mix led by {model}" if is_mixed else model

    def draw(self, ax: Axes) -> None:
        bands: dict[str, Artist] = {}
        ticks: list[float] = []
        for label, group in groupby(self.answer.regimes, key=self._get_band_label):
            regimes = list(group)
            start, end = float(regimes[0].start), float(regimes[-1].end)
            color_index = [*bands, label].index(label)
            bands[label] = ax.axvspan(start, end, color=f"C{color_index}", alpha=0.3, linewidth=0)
            for regime in regimes:
                ax.plot((float(regime.start), float(regime.end)), regime.ccr, color="black")
            if start and (not ticks or start > ticks[-1] + _MIN_TICK_GAP):
                ticks.append(start)
                ax.axvline(start, color="white", linewidth=1)
        ax.secondary_xaxis("top").set_xticks(ticks, map(format_percent, ticks), rotation=90)
        if len(bands) <= _MAX_COLORS:
            add_side_legend(ax, bands.values(), bands, title="Deploy")
        ax.set_xlim(0, 1)
        format_ccr_axes(ax, "r_max: the share of traffic that the attacker controls")


def build_regime_blocks(result: Regimes) -> list[Block]:
    """Return the headline, the tables and the caveats, without the assumptions."""
    rows = [
        (
            f"{format_percent(regime.start)} to {format_percent(regime.end)}",
            " to ".join(map(format_percent, regime.ccr)),
            _describe_defender(result.game, regime),
            _describe_attacker(result.game, regime),
        )
        for regime in result.regimes
    ]
    title = f"The {result.concept.title()} equilibrium for each r_max"
    blocks: list[Block] = [
        _build_headline(result),
        ReportTable(title, ("r_max", "CCR", "Deploy", "Attacks"), rows),
    ]
    if result.breakpoints:
        blocks.append(_build_breakpoint_table(result))
    if result.never_deployed:
        blocks.append(_describe_unused_models(result))
    if result.concept == "stackelberg" and any(
        equilibrium.metrics["worst_tie_break_utility"] != float(equilibrium.defender.utility)
        for regime in result.regimes
        for equilibrium in regime.result.equilibria
    ):
        blocks.append(
            "These rates assume optimistic tie-breaking. For what is safe to deploy, run the "
            "policy command."
        )
    if not result.complete:
        blocks.append("Ties leave it unproved that these are all the equilibria and breakpoints.")
    return blocks


def _build_headline(result: Regimes) -> str:
    game, verb = result.game, "Deploy" if result.concept == "nash" else "Commit to"
    first, *later = result.regimes
    if not later:
        return (
            f"Whatever share of the traffic the attacker controls, {verb.lower()} "
            f"{_describe_defender(game, first)}."
        )
    *middle, last = later
    if len(middle) > _MAX_HEADLINE_REGIMES:
        models = list(dict.fromkeys(_get_likeliest_model(game, regime) for regime in middle))
        steps = [
            f"{len(middle):,} defences in turn up to {format_percent(last.start)}, led by "
            f"{join_words(models, 2 * _MAX_HEADLINE_REGIMES)}"
        ]
    else:
        steps = [
            f"{_describe_defender(game, regime)} up to {format_percent(regime.end)}"
            for regime in middle
        ]
    middle_text = "".join(f"; then {step}" for step in steps) + (";" if steps else ",")
    return (
        f"{verb} {_describe_defender(game, first)} while the attacker controls under "
        f"{format_percent(first.end)} of the traffic{middle_text} and "
        f"{_describe_defender(game, last)} above {format_percent(last.start)}. "
        f"The answer changes at {format_count(len(later), 'value')} of r_max."
    )


def _describe_defender(game: AACGame, regime: Regime) -> str:
    """Return up to three defender strategies of `regime`. It is also the JSON key "deploy"."""
    strategies = dict.fromkeys(
        describe_strategy(game, 0, equilibrium.defender) for equilibrium in regime.result.equilibria
    )
    return "; or ".join(list(strategies)[:3]) + (" (shares vary)" if regime.varies else "")


def _describe_attacker(game: AACGame, regime: Regime) -> str:
    """Return how often the attacker attacks in `regime`, and with what."""
    if not regime.attacks:
        return "never"
    frequency = " to ".join(dict.fromkeys(map(format_percent, regime.attack_probability)))
    names = join_words([game.attacks[attack] for attack in regime.attacks], 3)
    equilibria = regime.result.equilibria
    if len({equilibrium.metrics["attack_probability"] for equilibrium in equilibria}) > 1:
        return f"at worst {frequency}: {names}"
    return f"{'always' if frequency == '100%' else frequency}: {names}"


def _get_likeliest_model(game: AACGame, regime: Regime) -> str:
    strategy = regime.result.equilibria[0].defender
    return game.models[strategy.actions[strategy.probabilities.argmax()]]


def _build_breakpoint_table(result: Regimes) -> ReportTable:
    rows = [
        (format_percent(r_max), *map(format_percent, interval or (None, None)))
        for r_max, interval in zip(result.breakpoints, result.breakpoint_intervals)
    ]
    title = (
        f"Breakpoints, with {format_percent(BREAKPOINT_CONFIDENCE)} intervals for "
        f"{format_count(result.game.test_size, 'test sample')}"
    )
    return ReportTable(title, ("r_max", "Low", "High"), rows)


def _describe_unused_models(result: Regimes) -> str:
    unused, game, is_nash = result.never_deployed, result.game, result.concept == "nash"
    text = (
        f"Never worth deploying in a {'Nash equilibrium' if is_nash else 'Stackelberg commitment'} "
        f"({len(unused):,} of {len(game.models):,}): {join_words(unused, 25)}."
    )
    if not game.attacker.launch_cost:
        best_pure_models = [game.models[model] for model in find_optimal_pure_models(game)]
        if exceptions := [name for name in best_pure_models if name in unused]:
            text += (
                f" But if only one model can be deployed, {join_words(exceptions, 25, 'or')} is "
                "the best for some r_max."
            )
    if is_nash and np.any(game.attack_costs + game.attacker.penalty):
        text += " A public commitment may still need them: see --concept stackelberg."
    return text
