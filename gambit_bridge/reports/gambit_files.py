"""Formatters for a game exported to Gambit, and for a check of the profiles that came back."""

from collections.abc import Sequence

import numpy as np

from gambit_bridge.core.game import PLAYER_ROLES, Game
from gambit_bridge.equilibrium.export import Export, fits_gui, suggest_points
from gambit_bridge.equilibrium.profile_check import Check, Deviation, ProfileCheck
from gambit_bridge.io.number_format import format_count, format_number
from gambit_bridge.io.serialization import (
    Columns,
    Document,
    build_data_notes,
    build_game_context,
    format_scaling_notes,
    rows_to_columns,
    to_json_value,
)
from gambit_bridge.reports.blocks import Block
from gambit_bridge.reports.dispatch import create_game_formatter
from gambit_bridge.reports.formatter import Formatter, summarize_game_input
from gambit_bridge.reports.game_text import (
    build_assumptions_table,
    describe_profile,
    list_agent_names,
)
from gambit_bridge.reports.result import (
    build_equilibrium_documents,
    build_strategies_document,
    describe_convex_sets,
    summarize_equilibrium,
)

_MAX_LISTED = 30  # profiles in the text, and likewise missing equilibria


class ExportFormatter(Formatter[Export]):
    def build_blocks(self) -> list[Block]:
        export, game = self.answer, self.answer.game
        size, suffix = "{:,}×{:,}".format(*export.shape), export.path.suffix.lower()
        blocks: list[Block] = [f"Wrote the {size} game to {export.path}."]
        if len(game.attackers) > 1:
            type_names = ", ".join(list_agent_names(game)[1:])
            blocks.append(
                f"Chance picks the attacker's type ({type_names}); the defender does not see which."
                if suffix == ".efg"
                else f"Each of the attacker's strategies is an action for each type: {type_names}."
            )
        if game.provenance.discretised_from:
            blocks.append(f"Discretised {build_data_notes(game)['discretised']}")
        blocks += format_scaling_notes(game.players, export.powers)
        if export.is_too_large:
            shrink_hint = suggest_points(game, fits_gui) or create_game_formatter(game).shrink_hint
            options = " or ".join(filter(None, ["" if export.reduced else "--reduce", shrink_hint]))
            hint = f"Shrink it with {options}" if options else "Ask the GUI for one equilibrium"
            if suffix == ".efg" and game.attackers:
                hint += "; gambit-lcp solves the tree itself, for one equilibrium"
            blocks.append(f"At {size} the game is too large for the GUI to enumerate. {hint}.")
        if suffix == ".gbt":
            blocks.append(
                "In the GUI, View > Profiles stays empty until you click 'Increase decimals'."
            )
        return blocks

    def build_columns(self) -> Columns:
        return rows_to_columns([self.build_document()])

    def build_document(self) -> Document:
        export = self.answer
        fields = {"path": str(export.path), "shape": export.shape, "powers": export.powers}
        return to_json_value(fields)


class CheckFormatter(Formatter[Check]):
    def summarize_input(self) -> list[Block]:
        return summarize_game_input(self.answer.ours.game)

    def build_blocks(self) -> list[Block]:
        result, checks, missing = self.answer.ours, self.answer.verdicts, self.answer.missing
        game = result.game
        known = format_count(len(result.equilibria), "extreme equilibrium", "extreme equilibria")
        coverage = (
            f"The game has {known}"
            if result.complete
            else f"We found {known}, and there may be more"
        )
        # If the list must be truncated, the profiles that fail are kept.
        indices = sorted(
            range(len(checks)),
            key=lambda index: (checks[index].is_equilibrium, checks[index].is_near),
        )
        blocks: list[Block] = [
            f"{_summarize_checks(checks)} {coverage}; the list lacks {len(missing) or 'none'}."
        ]
        blocks += [
            f"Profile {index + 1} {_describe_check(game, checks[index])}. It says: "
            f"{summarize_equilibrium(game, checks[index].outcome)}"
            for index in sorted(indices[:_MAX_LISTED])
        ]
        blocks += [
            f"Missing: {summarize_equilibrium(game, result.equilibria[index])}"
            for index in missing[:_MAX_LISTED]
        ]
        if max(len(checks), len(missing)) > _MAX_LISTED:
            blocks.append("JSON and CSV list the rest.")
        return [*blocks, *describe_convex_sets(result), build_assumptions_table(game)]

    def build_columns(self) -> Columns:
        game = self.answer.ours.game
        rows = [
            {
                "profile": index,
                **_build_check_fields(game, check),
                "verdict": _describe_check(game, check),
                **dict(zip(PLAYER_ROLES, describe_profile(game, check.outcome.profile))),
                **check.outcome.metrics,
            }
            for index, check in enumerate(self.answer.verdicts)
        ]
        return rows_to_columns(rows)

    def build_document(self) -> Document:
        result, game = self.answer.ours, self.answer.ours.game
        profiles = []
        for check in self.answer.verdicts:
            fields = _build_check_fields(game, check) | {
                "deviations": [_build_deviation_fields(game, entry) for entry in check.deviations],
                "matches": check.matches,
                "metrics": check.outcome.metrics,
            }
            profiles.append(to_json_value(fields) | build_strategies_document(game, check.outcome))
        return {
            "game": game.kind,
            "ok": self.answer.ok,
            "profiles": profiles,
            "missing": self.answer.missing,
            "complete": result.complete,
            "equilibria": build_equilibrium_documents(result),
            "convex_sets": result.convex_sets(),
            **build_game_context(game),
        }


def _summarize_checks(checks: Sequence[ProfileCheck]) -> str:
    """Return the sentence on how many of the profiles are equilibria."""
    equilibrium_count = sum(check.is_equilibrium for check in checks)
    near_count = sum(check.is_near for check in checks)
    if len(checks) == 1:
        status = "is" if equilibrium_count else "is only near" if near_count else "is not"
        return f"The profile {status} a Nash equilibrium."
    quantity = "All" if equilibrium_count == len(checks) else equilibrium_count or "None"
    predicate = "is a Nash equilibrium" if equilibrium_count < 2 else "are Nash equilibria"
    if near_count:
        predicate += f"; {near_count:,} {'is' if near_count == 1 else 'are'} only near one"
    return f"{quantity} of the {len(checks):,} profiles {predicate}."


def _describe_check(game: Game, check: ProfileCheck) -> str:
    """Return the predicate of a sentence on one profile. It is also the CSV column "verdict"."""
    if check.is_rounded:
        return "is an equilibrium, allowing for its rounding"
    if check.is_equilibrium:
        return "is an equilibrium"
    gains = (
        f"{list_agent_names(game)[deviation.player]} gains {format_number(deviation.gain)} by "
        f"switching to {_get_deviation_label(game, deviation)}"
        for deviation in check.deviations
    )
    return f"is {'only near' if check.is_near else 'NOT'} a Nash equilibrium: {'; '.join(gains)}"


def _get_deviation_label(game: Game, deviation: Deviation) -> str:
    agent_game, player = game.resolve_agent(deviation.player)
    return agent_game.get_label(player, deviation.action)


def _build_deviation_fields(game: Game, deviation: Deviation) -> Document:
    agent = deviation.player
    return {
        "player": PLAYER_ROLES[agent > 0],
        **({"type": list_agent_names(game)[agent]} if agent and game.attackers else {}),
        "index": game.to_full_indices(agent, np.array([deviation.action]))[0],
        "label": _get_deviation_label(game, deviation),
        "gain": deviation.gain,
    }


def _build_check_fields(game: Game, check: ProfileCheck) -> Document:
    defender_utility, attacker_utility = game.compute_utilities(check.outcome)
    return {
        "is_equilibrium": check.is_equilibrium,
        "rounded": check.is_rounded,
        "near": check.is_near,
        "max_regret": check.outcome.max_regret,
        "defender_utility": defender_utility,
        "attacker_utility": attacker_utility,
    }
