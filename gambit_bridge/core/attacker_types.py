"""A game file's ``[[attackers]]``: parsing, validation, and overrides that address one type."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from gambit_bridge.core.errors import InputError, format_value, suggest_name
from gambit_bridge.core.rational import ZERO, Indices, Number, Vector, mpq
from gambit_bridge.core.validation import (
    apply_overrides,
    is_sequence,
    parse_probability,
    validate_keys,
    validate_sequence,
)

MAX_ATTACKER_TYPES = 20
TYPE_KEY_PREFIX = "attackers."
_SUM_TOLERANCE = 1e-9  # three floats of a third do not sum to exactly 1

type TypeEntry = dict[str, Any]


@dataclass(frozen=True, eq=False)
class AttackerType[G = Any]:
    """One attacker type, as ``game.attackers`` lists them.

    Attributes
    ----------
    name : str
    share : number
        Its prior probability among the rational attackers. The shares sum to exactly 1.
    game : Game
        The game in which it is the only attacker.
    columns : array
        The index in the full game of each of its actions.
    own : dict
        The parameters that its entry sets.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> types = [{"name": "insider", "share": 0.8, "penalty": 6}, {"name": "bot", "share": 0.2}]
    >>> game = gb.ROCGame(fpr=[1, 0.2, 0.01], tpr=[1, 0.9, 0.4], attackers=types)
    >>> [(attacker.name, int(attacker.game.penalty)) for attacker in game.attackers]
    [('insider', 6), ('bot', 2)]
    """

    name: str
    share: Number
    game: G = field(repr=False)
    columns: Indices = field(repr=False)
    own: Mapping[str, object] = field(repr=False)


class _Game(Protocol):
    """The members of `Game` that this module uses. That class imports this module."""

    type_keys: ClassVar[tuple[str, ...]]

    @property
    def attackers(self) -> tuple[AttackerType, ...]: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    def parameters(self) -> dict[str, Any]: ...
    def labels(self, player: int, actions: Indices) -> list[str]: ...
    def create_type_game(self, parameters: Mapping[str, object], /) -> Self: ...
    def restrict_attacks(self, attacks: Indices, /) -> Self: ...


def parse_type_entries(attackers: Any) -> list[TypeEntry]:
    """Return the setting `attackers` as a list of new dicts, each with a unique ``name``."""
    if attackers is None:
        return []
    if not is_sequence(attackers):
        raise InputError(
            "attackers must be a list, with an [[attackers]] table for each, "
            f"not {format_value(attackers)}"
        )
    if len(attackers) > MAX_ATTACKER_TYPES:
        raise InputError(
            f"{len(attackers):,} attacker types exceed the maximum of {MAX_ATTACKER_TYPES}"
        )
    entries = [_parse_entry(item, index) for index, item in enumerate(attackers)]
    names = [entry["name"] for entry in entries]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"two attacker types are named {format_value(name)}")
    return entries


def _parse_entry(item: object, index: int) -> TypeEntry:
    if isinstance(item, AttackerType):
        return {"name": item.name, "share": item.share, **item.own}
    if not isinstance(item, Mapping):
        raise InputError(
            f"attackers[{index}] must be a table of settings, not {format_value(item)}"
        )
    name = item.get("name", f"type {index + 1}")
    if not isinstance(name, str | int) or not str(name).strip() or "." in str(name):
        raise InputError(
            f"attackers[{index}].name must be a name without a dot in it, not {format_value(name)}"
        )
    entry = {key: value for key, value in item.items() if value is not None}
    return entry | {"name": str(name).strip()}


def map_type_vectors(attackers: object, transform: Callable[[Any, str], Vector]) -> list[TypeEntry]:
    """Return the entries of `attackers`, with each list of numbers passed through `transform`.

    `transform` takes the values and their dotted key.
    """
    return [
        {
            key: transform(value, _qualify_key(entry, key))
            if key != "attacks" and is_sequence(value)
            else value
            for key, value in entry.items()
        }
        for entry in parse_type_entries(attackers)
    ]


def _qualify_key(entry: TypeEntry, key: str) -> str:
    return f"{TYPE_KEY_PREFIX}{entry['name']}.{key}"


def _parse_share(entry: TypeEntry) -> Number:
    if "share" not in entry:
        raise InputError(f"{_qualify_key(entry, 'share')} is missing; the types' shares sum to 1")
    return parse_probability(entry["share"], _qualify_key(entry, "share"))


def build_attacker_types(game: _Game, attackers: object) -> tuple[AttackerType, ...]:
    """Return the validated types that the setting `attackers` gives `game`, which has none yet."""
    entries = parse_type_entries(attackers)
    if not entries:
        return ()
    if len(entries) == 1:
        entries[0].setdefault("share", 1)
    valid_keys = ["name", "share", *(key.rpartition(".")[2] for key in game.type_keys)]
    for entry in entries:
        validate_keys(entry, valid_keys, _qualify_key(entry, ""))
    shares = list(map(_parse_share, entries))
    if abs((total := sum(shares)) - 1) > _SUM_TOLERANCE:
        raise InputError(f"the attackers' shares sum to {float(total):.10g}, not 1")
    return tuple(
        _build_attacker_type(game, entry, share / total) for entry, share in zip(entries, shares)
    )


def _build_attacker_type(game: _Game, entry: TypeEntry, share: Number) -> AttackerType:
    """Return the type whose game is `game` with the parameters and attacks of `entry`."""
    defaults = game.parameters()
    keys = {name: key for key in game.type_keys if (name := key.rpartition(".")[2]) in entry}
    keys.pop("attacks", None)
    settings = {}
    for name, key in keys.items():
        is_partial = isinstance(entry[name], Mapping) and isinstance(defaults[key], Mapping)
        settings[key] = {**defaults[key], **entry[name]} if is_partial else entry[name]
    try:
        type_game = game.create_type_game(settings)
    except InputError as error:
        raise InputError(f"attacker type {format_value(entry['name'])}: {error}") from None
    own_parameters, parameters = {}, type_game.parameters()
    for name, key in keys.items():
        own_parameters[name] = value = parameters[key]
        if isinstance(value, Mapping) and isinstance(entry[name], Mapping):
            own_parameters[name] = frozendict((k, v) for k, v in value.items() if k in entry[name])
    columns = np.arange(game.shape[1])
    if "attacks" in entry:
        attacks = _find_attack_indices(game, entry)
        own_parameters["attacks"] = tuple(game.labels(1, attacks))
        type_game, columns = type_game.restrict_attacks(attacks), np.append(attacks, columns[-1])
    return AttackerType(entry["name"], share, type_game, columns, frozendict(own_parameters))


def _find_attack_indices(game: _Game, entry: TypeEntry) -> Indices:
    """Return the sorted column indices of the attacks that `entry` names."""
    key, value = _qualify_key(entry, "attacks"), entry["attacks"]
    requested = list(map(str, validate_sequence(value if is_sequence(value) else [value], key)))
    names = game.labels(1, np.arange(game.shape[1] - 1))
    for name in requested:
        if name not in names:
            raise InputError(
                f"{key}: the game has no attack {format_value(name)}; {suggest_name(name, names)}"
            )
    return np.flatnonzero(np.isin(names, requested))


def apply_type_overrides(attackers: object, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `settings`, with keys like ``attackers.NAME.share`` merged into a new ``attackers``.

    `attackers` is the game's current value. The shares that are not set are rescaled in proportion,
    so that all sum to 1.
    """
    type_keys = [key for key in settings if key.startswith(TYPE_KEY_PREFIX)]
    if not type_keys:
        return settings
    entries = {
        entry["name"]: entry for entry in parse_type_entries(settings.get("attackers", attackers))
    }
    names_with_share = [name for name in entries if f"{TYPE_KEY_PREFIX}{name}.share" in settings]
    for key in type_keys:
        name, _, subkey = key.removeprefix(TYPE_KEY_PREFIX).partition(".")
        if name not in entries:
            hint = suggest_name(name, entries) if entries else "the game has no [[attackers]]"
            raise InputError(
                f"cannot set {key}: no attacker type is named {format_value(name)}; {hint}"
            )
        if not subkey:
            raise InputError(f"cannot set {key}: name one of the type's keys, as in {key}.share")
        entries[name] = apply_overrides(entries[name], {subkey: settings[key]})
    other_entries = [entry for name, entry in entries.items() if name not in names_with_share]
    if names_with_share and other_entries:
        remainder = max(1 - sum(_parse_share(entries[name]) for name in names_with_share), ZERO)
        total = sum(map(_parse_share, other_entries))
        for entry in other_entries:
            weight = _parse_share(entry) / total if total else mpq(1, len(other_entries))
            entry["share"] = remainder * weight
    other_settings = {key: value for key, value in settings.items() if key not in type_keys}
    return other_settings | {"attackers": list(entries.values())}


def scale_attacker_parameter(game: _Game, key: str, factor: Number) -> dict[str, object]:
    """Return the overrides that multiply the parameter `key`, and each type's own, by `factor`."""
    values, name = game.parameters(), key.rpartition(".")[2]
    keys = [
        key,
        *(
            f"{TYPE_KEY_PREFIX}{attacker.name}.{name}"
            for attacker in game.attackers
            if name in attacker.own
        ),
    ]
    return {key: _scale_value(values[key], factor) for key in keys}


def _scale_value(value: Number | Mapping[str, Number], factor: Number) -> object:
    if isinstance(value, Mapping):
        return {key: _scale_value(item, factor) for key, item in value.items()}
    is_float_array = isinstance(value, np.ndarray) and value.dtype != object
    return value * (float(factor) if is_float_array else mpq(factor))


def nest_type_parameters(parameters: Mapping[str, object]) -> dict[str, object]:
    """Return `parameters` with the types' dotted keys collected into an ``attackers`` list."""
    entries: dict[str, TypeEntry] = {}
    others = {}
    for key, value in parameters.items():
        if key.startswith(TYPE_KEY_PREFIX):
            name, _, subkey = key.removeprefix(TYPE_KEY_PREFIX).partition(".")
            entries.setdefault(name, {"name": name})[subkey] = value
        else:
            others[key] = value
    return others | {"attackers": list(entries.values())} if entries else others
