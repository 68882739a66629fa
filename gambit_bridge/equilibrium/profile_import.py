"""Parsing external strategy profiles, and mapping them to a game's actions."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.game import Game, Subgame
from gambit_bridge.core.rational import Array, Number, mpq, to_floats, to_object_array
from gambit_bridge.core.result import Result
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.core.validation import parse_integer, validate_sequence
from gambit_bridge.equilibrium.dispatch import presolve_game
from gambit_bridge.equilibrium.export import (
    build_extensive_form,
    build_strategic_payoffs,
    scale_by_power_of_ten,
)
from gambit_bridge.io.files import decode_text, parse_json, read_text
from gambit_bridge.io.gambit_formats import parse_efg_numbers, parse_gbt
from gambit_bridge.io.profiles import (
    SOLVER_FLOAT_ERROR,
    FlatProfile,
    RoundingPrecision,
    parse_profile_line,
    parse_profile_lines,
    parse_profile_probability,
)
from gambit_bridge.solvers.bayesian_nash import (
    compute_marginals,
    count_leaves,
    count_pure_strategies,
    split_by_type,
)
from gambit_bridge.solvers.gambit import (
    extract_gambit_payoffs,
    extract_gambit_probabilities,
    extract_gambit_profiles,
    format_gambit_tree,
)

_OPTIONS_HINT = "Repeat the --set, --points or --delta that it was made with"
_SOLVER_ROUNDING = RoundingPrecision(1e-6)  # allowed in a probability from a floating-point solver
# Rounding to one or two places could explain almost any sum, so it is given only this much.
_MAX_SUM_ERROR = 0.1
_MAX_HIDDEN_IN_ZEROS = 0.01


@dataclass(frozen=True)
class ImportedProfile:
    """A profile as it was given, and how far rounding may have moved its probabilities."""

    raw_profile: Profile
    rounding: RoundingPrecision | None

    @property
    def profile(self) -> Profile:
        """`raw_profile` with each player's probabilities scaled to sum to 1."""
        return (
            tuple(mix.normalize() for mix in self.raw_profile)
            if self.rounding
            else self.raw_profile
        )

    def compute_error_bounds(self, probabilities: Array) -> Array:
        """Return the maximum rounding error of each of these float `probabilities`."""
        if self.rounding is None:
            return np.zeros(len(probabilities))
        return self.rounding.compute_error_bounds(probabilities)


def import_profiles(game: Game, source: Any) -> Iterator[ImportedProfile]:
    """Return the profiles in `source` lazily, so that a caller can stop in a long list."""
    if isinstance(source, str | os.PathLike):
        profiles = _import_text(game, read_text(source), source)
    elif hasattr(source, "read"):
        text, name = source.read(), getattr(source, "name", "the input")
        profiles = _import_text(
            game, text if isinstance(text, str) else decode_text(text, name), name
        )
    elif isinstance(source, Result | dict):
        profiles = _import_json(
            game, source if isinstance(source, dict) else source.to_dict(), "the result"
        )
    else:
        profiles = _import_pygambit(game, extract_gambit_profiles(source))
    if (first := next(profiles, None)) is None:
        raise InputError(
            f"there are no strategy profiles in {format_value(getattr(source, 'name', source))}"
        )
    return chain([first], profiles)


def _import_text(game: Game, text: str, source: object) -> Iterator[ImportedProfile]:
    if text.lstrip().startswith(("EFG ", "NFG ")):
        raise InputError(
            f"{source} is a game without strategy profiles. Check what a Gambit tool prints for "
            "it, or export a .gbt workbook"
        )
    if text.lstrip().startswith("{"):
        return _import_json(game, parse_json(text, source), source)
    if text.lstrip().startswith("<"):
        stored, lines = parse_gbt(text, source)
        subgame = _find_matching_subgame(
            game, stored if isinstance(stored, str) else stored.payoffs, source
        )
        return (
            _split_flat_profile(subgame, parse_profile_line(line, str(source)), source)
            for line in lines
        )
    return _import_flat_profiles(game, parse_profile_lines(text.splitlines(), source), source)


def _import_flat_profiles(
    game: Game, rows: Iterable[FlatProfile], source: object
) -> Iterator[ImportedProfile]:
    for k, row in enumerate(rows):
        if k == 0:  # a bare list shows its game only by its length
            subgame = game.list_agent_actions()
            subgame = subgame if _has_matching_length(subgame, row) else presolve_game(game)
        yield _split_flat_profile(subgame, row, source)


def _find_matching_subgame(game: Game, stored: Sequence[Array] | str, source: object) -> Subgame:
    """Return the full or the presolved game, whichever has the `stored` payoffs or .efg text."""
    subgame, cause = game.list_agent_actions(), "its payoffs differ"
    if isinstance(stored, str):
        numbers = parse_efg_numbers(stored, source)
        if len(numbers) < 2 * count_leaves(subgame):
            subgame = presolve_game(game)
        if numbers == parse_efg_numbers(build_extensive_form(game, subgame)[0].to_text(), source):
            return subgame
    else:
        shape, full_shape = stored[0].shape, (game.shape[0], count_pure_strategies(subgame))
        subgame = subgame if shape == full_shape else presolve_game(game)
        if shape != (len(subgame[0]), count_pure_strategies(subgame)):
            cause = "it is {}×{}, and this one {}×{}".format(*shape, *full_shape)
        elif all(
            (scale_by_power_of_ten(expected)[0] == scale_by_power_of_ten(actual)[0]).all()
            for expected, actual in zip(build_strategic_payoffs(game, subgame), stored)
        ):
            return subgame
    raise InputError(f"{source} belongs to another game: {cause}. {_OPTIONS_HINT}")


def _is_behavior_profile(subgame: Subgame, flat_profile: FlatProfile) -> bool:
    """Return whether `flat_profile` has a strategy per type, and not one joint strategy."""
    return len(subgame) == 2 or round(flat_profile.probabilities.sum()) > 2


def _has_matching_length(subgame: Subgame, flat_profile: FlatProfile) -> bool:
    width = (
        sum(map(len, subgame[1:]))
        if _is_behavior_profile(subgame, flat_profile)
        else count_pure_strategies(subgame)
    )
    return len(flat_profile.probabilities) == len(subgame[0]) + width


def _split_flat_profile(
    subgame: Subgame, flat_profile: FlatProfile, source: object
) -> ImportedProfile:
    """Return `flat_profile` as a strategy for the defender and for each type in `subgame`."""
    if not _has_matching_length(subgame, flat_profile):
        raise InputError(
            f"{source} belongs to another game, or is truncated: a profile has "
            f"{len(flat_profile.probabilities)} probabilities, which fits neither this game nor "
            f"its reduced export. {_OPTIONS_HINT}. A branch from gambit-logit must reach its NE "
            "line"
        )
    defender_values, attacker_values = np.split(flat_profile.probabilities, [len(subgame[0])])
    rounding = flat_profile.rounding
    if _is_behavior_profile(subgame, flat_profile):
        return _validate_probabilities(
            [defender_values, *split_by_type(attacker_values, subgame)], subgame, rounding, source
        )
    imported = _validate_probabilities(
        [defender_values, attacker_values],
        [subgame[0], np.arange(len(attacker_values))],
        rounding,
        source,
    )
    defender_strategy, joint_strategy = imported.raw_profile
    if rounding:  # an action's probability is a sum over joint actions, each with its own error
        defender_errors, attacker_errors = (
            imported.compute_error_bounds(to_floats(mix.probabilities))
            for mix in imported.raw_profile
        )
        rounding = RoundingPrecision(max(defender_errors.max(), attacker_errors.sum()))
    marginals = compute_marginals(
        joint_strategy.dense(len(attacker_values)), list(map(len, subgame[1:]))
    )
    return ImportedProfile(
        (defender_strategy, *map(Mix.from_dense, marginals, subgame[1:])), rounding
    )


def _validate_probabilities(
    probabilities: Sequence[Array],
    actions: Sequence[Array],
    rounding: RoundingPrecision | None,
    source: object,
) -> ImportedProfile:
    """Return the profile of `probabilities` over `actions`, if each sums to 1 within `rounding`."""
    mixes = []
    for values, indices in zip(probabilities, actions):
        mix = Mix.from_dense(values, indices)
        tolerance = 0.0
        if rounding:
            floats = to_floats(mix.probabilities)
            is_nonzero = abs(floats) > rounding.min_error
            mix = Mix(mix.actions[is_nonzero], mix.probabilities[is_nonzero])
            zeros_error = min(
                rounding.min_error * (len(values) - is_nonzero.sum()), _MAX_HIDDEN_IN_ZEROS
            )
            tolerance = (
                min(
                    rounding.compute_error_bounds(floats[is_nonzero]).sum() + zeros_error,
                    _MAX_SUM_ERROR,
                )
                + SOLVER_FLOAT_ERROR
            )
        total, minimum = mix.probabilities.sum(), mix.probabilities.min(initial=0)
        if minimum < 0:
            raise InputError(f"{source} is malformed: it has a probability of {float(minimum):g}")
        if abs(total - 1) > tolerance:
            raise InputError(
                f"{source} is malformed, has too few digits or belongs to another game: a player's "
                f"probabilities must sum to 1, but are {float(abs(total - 1)):.3g} "
                f"{'over' if total > 1 else 'short'}"
            )
        mixes.append(mix)
    return ImportedProfile(tuple(mixes), rounding)


def _import_pygambit(game: Game, profiles: list[Any]) -> Iterator[ImportedProfile]:
    for k, profile in enumerate(profiles):
        if k == 0 or profile.game != profiles[k - 1].game:
            stored = format_gambit_tree(profile.game) or extract_gambit_payoffs(profile.game)
            subgame = _find_matching_subgame(game, stored, "the profile")
        probabilities = [*strategy for strategy in extract_gambit_probabilities(profile)]
        values = to_object_array(parse_profile_probability(p, "the profile") for p in probabilities)
        rounding = _SOLVER_ROUNDING if isinstance(probabilities[0], float) else None
        yield _split_flat_profile(subgame, FlatProfile(values, rounding), "the profile")


def _import_json(game: Game, document: dict[str, Any], source: object) -> Iterator[ImportedProfile]:
    if "equilibria" not in document:
        raise InputError(f"{source} is not the JSON output of solving one game")
    if document.get("game") != game.kind:
        raise InputError(
            f"{source} belongs to another game: {format_value(document.get('game'))}, "
            f"not {game.kind!r}"
        )
    try:
        for entry in document["equilibria"]:
            yield _import_json_profile(game, _get_json_strategies(game, entry, source), source)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{source} is not the JSON output of solve ({error!r})") from error


def _get_json_strategies(game: Game, entry: dict[str, Any], source: object) -> list[Any]:
    type_entries = {
        attacker_type["name"]: attacker_type for attacker_type in entry.get("attackers", [])
    }
    names = [attacker_type.name for attacker_type in game.attackers]
    if set(type_entries) != set(names):
        raise InputError(
            f"{source} belongs to another game: its attacker types are "
            f"{format_value(list(type_entries))}, not {format_value(names)}"
        )
    attackers = [type_entries[name] for name in names] or [entry["attacker"]]
    return [play["strategy"] for play in (entry["defender"], *attackers)]


def _import_json_profile(
    game: Game, strategies: list[list[dict[str, Any]]], source: object
) -> ImportedProfile:
    """Return the profile of the JSON `strategies`, whose indices and labels must be the game's."""

    def parse_entry(entry: dict[str, Any]) -> Number:
        value = entry["probability"]
        if "exact" not in entry and type(value) is float and 0 <= value <= 1:
            return mpq(value)  # its last digit is within the allowed error
        # Someone who edits a probability rarely edits its exact fraction as well.
        decimal = parse_profile_probability(value, str(source))
        if "exact" not in entry:
            return decimal
        fraction = parse_profile_probability(entry["exact"], str(source))
        return fraction if abs(fraction - decimal) <= SOLVER_FLOAT_ERROR else decimal

    probabilities, indices = [], []
    is_exact = all("exact" in entry for strategy in strategies for entry in strategy)
    for agent_index, entries in enumerate(strategies):
        agent_game, player = game.resolve_agent(agent_index)
        entries = sorted(validate_sequence(entries, "a strategy"), key=lambda entry: entry["index"])
        stored_indices = np.array(
            [min(parse_integer(e["index"], "an index", 0), 2**62) for e in entries]
        )
        valid_indices = game.to_full_indices(agent_index, np.arange(agent_game.shape[player]))
        actions = np.searchsorted(valid_indices, stored_indices)
        names = [entry["label"] for entry in entries]
        if (
            (valid_indices.take(actions, mode="clip") != stored_indices).any()
            or (np.diff(actions) == 0).any()
            or names != agent_game.labels(player, actions)
        ):
            raise InputError(
                f"{source} belongs to another game: this one has no actions "
                f"{format_value(names)} in those positions"
            )
        probabilities.append(to_object_array(map(parse_entry, entries)))
        indices.append(actions)
    return _validate_probabilities(
        probabilities, indices, None if is_exact else RoundingPrecision(SOLVER_FLOAT_ERROR), source
    )
