"""Formatters for the equilibria of one game, and of a batch of games."""

from collections.abc import Iterable

import numpy as np
lazy from matplotlib.axes import Axes

from gambit_bridge.core.deadline import ANALYSIS_SECONDS, NO_DEADLINE, compute_optional
from gambit_bridge.core.errors import BridgeError, TimeLimitError
from gambit_bridge.core.game import PLAYER_ROLES, Game
from gambit_bridge.core.rational import Number, to_floats
from gambit_bridge.core.result import Result
from gambit_bridge.core.strategy import Equilibrium, Mix
from gambit_bridge.equilibrium.comparison import (
    TypeOutcome,
    compute_type_outcomes,
    pool_attacker_strategies,
    solve_against_average,
)
from gambit_bridge.io.number_format import format_count, format_number, format_percent, join_words
from gambit_bridge.io.serialization import (
    Columns,
    Document,
    build_game_context,
    columns_to_rows,
    rows_to_columns,
    to_json_value,
)
from gambit_bridge.reports.blocks import Block, ReportTable
from gambit_bridge.reports.dispatch import create_game_formatter
from gambit_bridge.reports.formatter import Formatter, summarize_game_input
from gambit_bridge.reports.game_text import (
    build_assumptions_table,
    describe_profile,
    describe_strategy,
    format_payoff,
    list_agent_names,
    unwrap_single_type,
)
from gambit_bridge.sweeps.batch import Batch

_METHOD_NAMES = {
    "enummixed": "Gambit's enumeration",
    "lcp": "Gambit's Lemke-Howson algorithm",
    "direct": "the direct method",
    "lp": "multiple linear programs",
    "milp": "a mixed-integer program",
}
_MAX_DETAILED = 3  # equilibria with their own tables
_MAX_LISTED = 20  # equilibria with at least one line


class ResultFormatter(Formatter[Result]):
    def build_blocks(self) -> list[Block]:
        result = self.answer
        return [
            *build_equilibrium_blocks(result),
            *build_policy_hint(result.game),
            describe_method(result),
            build_assumptions_table(result.game),
        ]

    def build_columns(self) -> Columns:
        return _build_equilibrium_columns(self.answer.game, self.answer.equilibria)

    def build_document(self) -> Document:
        result, game = self.answer, self.answer.game
        optional_fields = {
            "margin": result.margin,
            "convex_sets": result.convex_sets() if len(result.equilibria) > 1 else [[0]],
            "analysis": create_game_formatter(game).build_analysis(game, result.concept)[0],
        }
        if (utility := _compute_utility_against_average(result)) is not None:
            loss = result.equilibria[0].defender.utility - utility
            optional_fields["average_attacker"] = {"defender_utility": utility, "loss": loss}
        return {
            "game": game.kind,
            "concept": result.concept,
            "method": result.method,
            "exact": result.exact,
            "complete": result.complete,
            **({} if result.optimal is None else {"optimal": result.optimal}),
            "equilibria": build_equilibrium_documents(result),
            **to_json_value({key: value for key, value in optional_fields.items() if value}),
            **build_game_context(game),
        }

    def draw(self, ax: Axes) -> None:
        game = unwrap_single_type(self.answer.game)
        create_game_formatter(game).draw(game, self.answer.equilibria[0], ax)


class BatchFormatter(Formatter[Batch]):
    def build_blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for file_name, outcome in self.answer.outcomes:
            blocks.append(f"== {file_name} ==")
            if isinstance(outcome, Result):
                blocks += summarize_game_input(outcome.game)
                blocks += ResultFormatter(outcome).build_blocks()
            else:
                blocks.append(f"Not solved: {outcome}")
        return blocks

    def build_columns(self) -> Columns:
        rows = []
        for file_name, outcome in self.answer.outcomes:
            columns = (
                ResultFormatter(outcome).build_columns()
                if isinstance(outcome, Result)
                else {"message": [str(outcome)]}
            )
            rows += [_build_status(file_name, outcome) | row for row in columns_to_rows(columns)]
        return rows_to_columns(rows)

    def build_document(self) -> Document:
        results = [
            _build_status(file_name, outcome)
            | (outcome.to_dict() if isinstance(outcome, Result) else {"message": str(outcome)})
            for file_name, outcome in self.answer.outcomes
        ]
        return {"results": results}


def _build_status(file_name: str, outcome: Result | BridgeError) -> Document:
    failure = "timeout" if isinstance(outcome, TimeLimitError) else "failed"
    return {"file": file_name, "status": "ok" if isinstance(outcome, Result) else failure}


# Text


def build_equilibrium_blocks(result: Result) -> list[Block]:
    """Return the blocks on the equilibria of `result`, without its method and assumptions."""
    game = result.game
    blocks: list[Block] = [
        _build_headline(result),
        *_describe_commitment(result),
        *_describe_average_attacker(result),
    ]
    for number, equilibrium in enumerate(result.equilibria[:_MAX_DETAILED], 1):
        if number > 1:
            blocks.append(f"Equilibrium {number}. {summarize_equilibrium(game, equilibrium)}")
        blocks += _build_equilibrium_tables(game, equilibrium)
    if len(result.equilibria) > _MAX_DETAILED:
        blocks.append(_build_further_equilibria_table(result))
    _, analysis = create_game_formatter(game).build_analysis(game, result.concept)
    return [*blocks, *describe_convex_sets(result), *analysis]


def summarize_equilibrium(game: Game, equilibrium: Equilibrium) -> str:
    """Return `equilibrium` in a few sentences, for any number of attacker types."""
    formatter = create_game_formatter(game)
    if len(game.attackers) < 2:
        return formatter.summarize(unwrap_single_type(game), equilibrium)
    outcomes = compute_type_outcomes(game, equilibrium)
    deterred = [outcome.name for outcome in outcomes if not outcome.attack_probability]
    text = formatter.summarize(game, pool_attacker_strategies(game, equilibrium))
    if len(deterred) == len(outcomes):
        return f"{text} Every type is deterred."
    costliest = max(outcomes, key=lambda outcome: outcome.cost_to_defender)
    return (
        f"{text} Of the {len(outcomes)} types, {costliest.name} costs the defender most, and "
        f"{join_words(deterred) or 'none'} {'are' if len(deterred) > 1 else 'is'} deterred."
    )


def describe_method(result: Result) -> str:
    """Return the paragraph on how `result` was computed, and what is proved about it."""
    regret = "0" if result.exact else "within rounding"
    arithmetic = "exact arithmetic" if result.exact else "floating point"
    method, size = _METHOD_NAMES[result.method], "{:,}×{:,} game".format(*result.game.shape)
    if len(result.game.attackers) > 1:
        method = method.replace("Lemke-Howson algorithm", "lcp on the tree")
        size += ", for each type"
    text = (
        f"{result.concept.title()} equilibrium by {method}, in {arithmetic}; "
        f"regret on the full {size}: {regret}."
    )
    if result.concept == "stackelberg":
        if result.optimal:
            return f"{text} It is proved that no commitment is better."
        text = text.replace("equilibrium", "commitment")
        return f"{text} It is not proved that no commitment is better."
    if not result.complete:
        return f"{text} There may be other equilibria."
    return f"{text} It is proved that there is no other extreme equilibrium."


def describe_convex_sets(result: Result) -> list[Block]:
    """Return a paragraph for each convex set of equilibria, on which probabilities vary in it."""
    if len(result.equilibria) < 2:
        return []
    convex_sets = [indices for indices in result.convex_sets() if len(indices) > 1]
    agents = range(len(list_agent_names(result.game)))
    blocks: list[Block] = [
        f"Equilibria {join_words([str(index + 1) for index in indices], 8)} are the vertices of "
        "one convex set, and every convex combination of them is an equilibrium too. "
        + " ".join(_describe_probability_ranges(result, agent, indices) for agent in agents)
        for indices in convex_sets[:_MAX_DETAILED]
    ]
    if (omitted_count := len(convex_sets) - _MAX_DETAILED) > 0:
        blocks.append(f"JSON lists {format_count(omitted_count, 'more convex set')}.")
    return blocks


def build_policy_hint(game: Game) -> list[Block]:
    """Return a pointer to the policy command, if `game` is a detection game."""
    text = (
        "This takes the nominal parameter values as exact. For what is safe to deploy, run the "
        "policy command."
    )
    return [text] if game.has_no_attack else []


def _build_headline(result: Result) -> str:
    game, equilibria = result.game, result.equilibria
    text = summarize_equilibrium(game, equilibria[0])
    if len(equilibria) == 1:
        return text
    worst, best = equilibria[0].defender.utility, equilibria[-1].defender.utility
    ranking = (
        "all equally good for the defender"
        if format_number(worst) == format_number(best)
        else f"the worst for the defender, whose {game.payoff_name} is "
        f"{format_payoff(game, best)} in the best"
    )
    return f"{text} This is one of {len(equilibria):,} equilibria, {ranking}."


def _describe_commitment(result: Result) -> list[Block]:
    """Return the paragraph on a Stackelberg commitment's payoff under each tie-breaking rule."""
    if result.concept != "stackelberg":
        return []
    game, commitment = result.game, result.equilibria[0]
    prefix = f"Committed to in public, the defender's {game.payoff_name} is"
    if result.margin:
        return [
            f"{prefix} guaranteed to be no worse than "
            f"{format_payoff(game, commitment.metrics['guaranteed_utility'])} against every attack "
            f"within {format_percent(result.margin)} of the attacker's best."
        ]
    optimistic = format_payoff(game, commitment.defender.utility)
    pessimistic = format_payoff(game, commitment.metrics["worst_tie_break_utility"])
    if optimistic == pessimistic:
        return [f"{prefix} {optimistic}, however the attacker breaks ties."]
    return [
        f"{prefix} {optimistic} under optimistic tie-breaking, and {pessimistic} under pessimistic "
        "tie-breaking. A margin (--margin 0.001) gives a policy that does not depend on ties."
    ]


def _compute_utility_against_average(result: Result) -> Number | None:
    """Return the defender's utility if it optimises against the average of several types.

    Return None for fewer than two types, with a margin, or if the analysis times out.
    """
    if len(result.game.attackers) < 2 or result.margin:
        return None
    equilibrium = compute_optional(
        lambda deadline: solve_against_average(result.game, result.concept, deadline.get_timeout()),
        NO_DEADLINE,
        ANALYSIS_SECONDS,
    )
    return equilibrium and equilibrium.defender.utility


def _describe_average_attacker(result: Result) -> list[Block]:
    if (average_utility := _compute_utility_against_average(result)) is None:
        return []
    game, utility = result.game, result.equilibria[0].defender.utility
    prefix = "Treating them all as the average attacker"
    if format_payoff(game, utility) == format_payoff(game, average_utility):
        return [f"{prefix} would lose nothing."]
    text = (
        f"{prefix} would make the defender's {game.payoff_name} "
        f"{format_payoff(game, average_utility)} once each type responds, "
        f"{format_number(abs(utility - average_utility))}"
    )
    if utility > average_utility:
        return [f"{text} worse."]
    return [f"{text} better: a mix that is held fixed can beat a Nash equilibrium."]


def _build_equilibrium_tables(game: Game, equilibrium: Equilibrium) -> list[Block]:
    """Return the game's tables for `equilibrium`, after a table of its types if it has several."""
    formatter = create_game_formatter(game)
    if len(game.attackers) < 2:
        return formatter.build_tables(unwrap_single_type(game), equilibrium)
    header = "Type", "Share", "Attacks", "Its utility", "Costs the defender", "Plays"
    rows = list(map(_build_type_row, compute_type_outcomes(game, equilibrium)))
    pooled_tables = formatter.build_tables(game, pool_attacker_strategies(game, equilibrium))
    return [ReportTable("What each type does", header, rows), *pooled_tables]


def _build_type_row(outcome: TypeOutcome) -> tuple[str, ...]:
    actions = outcome.play.actions
    if len(actions) > 2:
        first, last = outcome.game.get_short_labels(1, actions[[0, -1]])
        strategy = f"{len(actions):,} actions, from {first} to {last}"
    else:
        strategy = describe_strategy(outcome.game, 1, outcome.play)
    return (
        outcome.name,
        *map(format_percent, (outcome.share, outcome.attack_probability)),
        *map(format_number, (outcome.play.utility, outcome.cost_to_defender)),
        strategy,
    )


def _build_further_equilibria_table(result: Result) -> ReportTable:
    game, equilibria = result.game, result.equilibria
    rows = [
        (
            str(number),
            *map(format_number, game.compute_utilities(equilibrium)),
            *describe_profile(game, equilibrium.profile, 3),
        )
        for number, equilibrium in enumerate(
            equilibria[_MAX_DETAILED:_MAX_LISTED], _MAX_DETAILED + 1
        )
    ]
    suffix = " (JSON and CSV list them all)" if len(equilibria) > _MAX_LISTED else ""
    header = "", *(f"{name}'s utility" for name in game.players), *game.players
    return ReportTable(f"Further equilibria{suffix}", header, rows)


def _describe_probability_ranges(result: Result, agent: int, indices: list[int]) -> str:
    """Return how the strategy of `agent` varies over the equilibria at `indices`."""
    strategy_keys = {result.equilibria[index].profile[agent].to_key() for index in indices}
    strategies = list(map(dict, strategy_keys))
    name = list_agent_names(result.game)[agent]
    if len(strategies) == 1:
        return f"{name}'s strategy is the same throughout."
    game, player = result.game.resolve_agent(agent)
    parts = []
    for action in sorted(set().union(*strategies)):
        probabilities = [strategy.get(action, 0) for strategy in strategies]
        if min(probabilities) < max(probabilities):
            low, high = format_percent(min(probabilities)), format_percent(max(probabilities))
            parts.append(f"{game.get_label(player, action)} from {low} to {high}")
    return f"{name} is free to vary {join_words(parts)}."


# JSON and CSV


def build_equilibrium_documents(result: Result) -> list[Document]:
    """Return each equilibrium of `result` as JSON: utilities, strategies, regret and metrics."""
    game = result.game
    return [
        {
            role: {
                "utility": to_json_value(play.utility),
                "strategy": _build_strategy_entries(game, agent, play),
            }
            for agent, (role, play) in enumerate(zip(_get_roles(game), equilibrium.profile))
        }
        | _build_types_document(game, equilibrium)
        | to_json_value({"max_regret": equilibrium.max_regret, "metrics": equilibrium.metrics})
        for equilibrium in result.equilibria
    ]


def build_strategies_document(game: Game, equilibrium: Equilibrium) -> Document:
    """Return the strategies of `equilibrium` as JSON, keyed by role."""
    strategies = {
        role: _build_strategy_entries(game, agent, equilibrium.profile[agent])
        for agent, role in enumerate(_get_roles(game))
    }
    return strategies | _build_types_document(game, equilibrium)


def _get_roles(game: Game) -> tuple[str, ...]:
    """Return the roles with their own JSON key. Types are listed under "attackers" instead."""
    return PLAYER_ROLES[:1] if game.attackers else PLAYER_ROLES


def _build_types_document(game: Game, equilibrium: Equilibrium) -> Document:
    types = [
        {
            "name": outcome.name,
            "share": to_json_value(outcome.share),
            "utility": to_json_value(outcome.play.utility),
            "strategy": _build_strategy_entries(game, agent, outcome.play),
            "attack_probability": outcome.attack_probability,
            "deterred": not outcome.attack_probability,
            "cost_to_defender": to_json_value(outcome.cost_to_defender),
        }
        for agent, outcome in enumerate(compute_type_outcomes(game, equilibrium), 1)
    ]
    return {"attackers": types} if types else {}


def _build_equilibrium_columns(game: Game, equilibria: Iterable[Equilibrium]) -> Columns:
    """Return a table with a row for each action in each support of `equilibria`."""
    table: Columns = {}
    row_count = 0
    for index, equilibrium in enumerate(equilibria):
        for agent, play in enumerate(equilibrium.profile):
            support_size = len(play.actions)
            columns: Columns = {
                "equilibrium": [index] * support_size,
                "player": [PLAYER_ROLES[agent > 0]] * support_size,
                **_build_strategy_columns(game, agent, play),
                "utility": [to_json_value(play.utility)] * support_size,
            }
            if agent and game.attackers:
                attacker_type = game.attackers[agent - 1]
                columns["type"] = [attacker_type.name] * support_size
                columns["share"] = [to_json_value(attacker_type.share)] * support_size
            for name in table | columns:
                values = columns.get(name, [None] * support_size)
                table.setdefault(name, [None] * row_count).extend(values)
            row_count += support_size
    return table


def _build_strategy_columns(game: Game, agent: int, strategy: Mix) -> Columns:
    """Return a table with a row for each action in the support of `agent`'s `strategy`."""
    agent_game, player = game.resolve_agent(agent)
    is_exact = strategy.probabilities.dtype == object
    return {
        "index": game.to_full_indices(agent, strategy.actions).tolist(),
        "label": agent_game.labels(player, strategy.actions),
        "probability": to_floats(strategy.probabilities).tolist(),
        **({"exact": list(map(str, strategy.probabilities))} if is_exact else {}),
        **create_game_formatter(game).build_action_columns(agent_game, player, strategy.actions),
    }


def _build_strategy_entries(game: Game, agent: int, strategy: Mix) -> list[Document]:
    """Return the rows of `_build_strategy_columns` as strict JSON values."""
    columns = _build_strategy_columns(game, agent, strategy)
    for values in columns.values():
        # Only infinities need converting, and converting every value is slow on a large support.
        if isinstance(values[0], float):
            is_infinite = np.isinf(np.array(values, float))
            for index in np.flatnonzero(is_infinite):
                values[index] = to_json_value(values[index])
    return columns_to_rows(columns)
