"""Text, tables and a plot for the equilibria of any game. Each game may override them."""

from collections.abc import Mapping

import numpy as np
lazy from matplotlib.axes import Axes

from gambit_bridge.core.game import Game
from gambit_bridge.core.rational import Indices, Number, to_floats
from gambit_bridge.core.strategy import Equilibrium, Mix, Profile
from gambit_bridge.io.number_format import format_number, format_percent, join_words
from gambit_bridge.io.serialization import Columns, Document, build_data_notes, format_setting
from gambit_bridge.reports.blocks import Block, ReportTable
from gambit_bridge.reports.charts import add_side_legend, iterate_agent_colors, truncate_label

_MAX_FRACTION_LENGTH = 40  # characters; a longer exact probability is omitted from tables


class GameFormatter[G: Game]:
    """What differs between games in the presentation of an equilibrium.

    `summarize` and `build_tables` get one attacker strategy: that of the only type, or the pooled
    strategy of several types.
    """

    shrink_hint = ""  # the settings that make such a game smaller

    def build_action_columns(self, game: G, player: int, actions: Indices) -> Columns:
        """Return extra JSON and CSV columns, with one value for each of `player`'s `actions`."""
        return {}

    def build_analysis(self, game: G, concept: str) -> tuple[Document, list[Block]]:
        """Return further facts about `game` under `concept`, as JSON values and as blocks."""
        return {}, []

    def summarize(self, game: G, equilibrium: Equilibrium) -> str:
        """Return `equilibrium` in a few sentences."""
        return " ".join(
            f"{game.players[player]} plays {describe_strategy(game, player, play)}, for a utility "
            f"of {format_number(play.utility)}."
            for player, play in enumerate(equilibrium.profile)
        )

    def build_tables(self, game: G, equilibrium: Equilibrium) -> list[Block]:
        """Return the tables of both strategies and their outcome."""
        rows = [
            (
                game.players[player],
                game.get_label(player, action),
                format_percent(probability),
                str(probability) if len(str(probability)) <= _MAX_FRACTION_LENGTH else "",
            )
            for player, play in enumerate(equilibrium.profile)
            for action, probability in play.to_key()
        ]
        return [ReportTable("", ("Player", "Action", "Probability", "Exactly"), rows)]

    def draw(self, game: G, equilibrium: Equilibrium, ax: Axes) -> None:
        """Plot `equilibrium` on `ax`, for any number of attacker types."""
        tick_labels: list[str] = []
        bars = []
        for agent, (play, color) in enumerate(zip(equilibrium.profile, iterate_agent_colors())):
            agent_game, player = game.resolve_agent(agent)
            positions = range(len(tick_labels), len(tick_labels) + len(play.actions))
            bars.append(ax.barh(positions, to_floats(play.probabilities), color=color))
            tick_labels += map(truncate_label, agent_game.labels(player, play.actions))
        ax.set_yticks(range(len(tick_labels)), tick_labels)
        ax.invert_yaxis()
        ax.set(xlabel="Probability", xlim=(0, 1))
        agent_names = list(map(truncate_label, list_agent_names(game)))
        if game.attackers:
            add_side_legend(ax, bars, agent_names)
        else:
            ax.legend(bars, agent_names, frameon=False)


def unwrap_single_type[G: Game](game: G) -> G:
    """Return the one-attacker game of the only attacker type of `game`, or else `game`."""
    return game.type_games[0] if len(game.attackers) == 1 else game


def describe_strategy(game: Game, player: int, strategy: Mix, max_count: int = 4) -> str:
    """Return `player`'s `strategy` as a list of at most `max_count` entries, likeliest first."""
    if len(strategy.actions) == 1:
        return game.get_label(player, strategy.actions[0])
    order = np.argsort(-to_floats(strategy.probabilities), kind="stable")[:max_count]
    labels = game.labels(player, strategy.actions[order])
    parts = [
        f"{label} ({format_percent(probability)})"
        for label, probability in zip(labels, strategy.probabilities[order])
    ]
    return join_words(parts + [""] * (len(strategy.actions) - len(parts)), max_count)


def describe_profile(game: Game, profile: Profile, max_count: int = 4) -> list[str]:
    """Return two descriptions: of the defender's strategy, and of the attacker's or each type's."""
    defender_text, *attacker_texts = (
        describe_strategy(*game.resolve_agent(agent), strategy, max_count)
        for agent, strategy in enumerate(profile)
    )
    type_texts = (
        f"{attacker_type.name}: {text}"
        for attacker_type, text in zip(game.attackers, attacker_texts)
    )
    return [defender_text, "; ".join(type_texts) or attacker_texts[0]]


def list_agent_names(game: Game) -> list[str]:
    """Return the name for each strategy in a profile: the defender's, then each attacker's."""
    type_names = [attacker_type.name for attacker_type in game.attackers]
    return [game.players[0], *(type_names or game.players[1:])]


def format_payoff(game: Game, defender_utility: Number) -> str:
    """Return `defender_utility` as a cost or a utility, whichever `game.payoff_name` names."""
    return format_number(-defender_utility if game.payoff_name == "cost" else defender_utility)


def build_assumptions_table(
    game: Game, parameters: Mapping[str, object] | None = None
) -> ReportTable:
    """Return the table of the title, data notes and `parameters` (by default the game's own)."""
    parameters = parameters or game.parameters()
    settings = {key: format_setting(value) for key, value in parameters.items()}
    rows = {"title": game.title, **build_data_notes(game), **settings}
    return ReportTable("Assumptions", (), [row for row in rows.items() if row[1]])
