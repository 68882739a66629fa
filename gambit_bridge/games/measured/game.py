"""`MeasuredGame`, and the settings that take one value per attack kind."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from gambit_bridge.core.attacker_types import (
    AttackerType,
    TypeEntry,
    parse_type_entries,
)
from gambit_bridge.core.errors import InputError, format_value, suggest_name
from gambit_bridge.core.game import NO_ATTACK
from gambit_bridge.core.rational import Array, Indices, Matrix, Number, Vector, fill_like, mpq
from gambit_bridge.core.result import Commitment
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import (
    apply_overrides,
    is_sequence,
    parse_nonnegative,
    parse_section,
    validate_keys,
)
from gambit_bridge.games.measured.lattice import AxisIndices, Detectors, Lattice
from gambit_bridge.games.roc.base import (
    COST_KEYS,
    AttackerIncentives,
    DefenderCosts,
    Schedule,
    ThresholdGame,
    parse_attacker_incentives,
    parse_defender_costs,
)
from gambit_bridge.games.roc.curve import (
    MAX_EXACT_POINTS,
    format_joint_label,
    format_threshold_labels,
)
from gambit_bridge.games.roc.events import ClassSizes, normalize_kind_name
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.solvers.robust_stackelberg import FLOAT_TIE_TOLERANCE

DEFAULT_KIND_AMOUNT = mpq(10)  # for a kind that a table omits
PER_KIND_KEYS = ("defender.miss_cost", "attacker.reward")
MAX_EXACT_CELLS = 40_000  # larger payoff matrices are solved in float64
_CHUNK_CELLS = 2_000_000  # of the evasion matrix, held in memory at once


class Grid(NamedTuple):
    """A subset of the joint thresholds, and the optimal commitment on it if that is known."""

    lattice: Lattice
    commitment: Commitment | None = None


# Receives a game that has its costs but no lattice or type games yet. None selects all thresholds.
type GridSelector = Callable[[MeasuredGame], Grid | None]


@dataclass(frozen=True, init=False, eq=False, repr=False)
class MeasuredGame(ThresholdGame):
    """The ROC game with measured kinds of attack, several detectors, or both.

    `load` and `ROCGame.from_predictions` create it. The defender picks a threshold for each
    detector, and any of them raises the alarm. The attacker picks a kind or, if none are known,
    scores just below a point. If attack j evades point i with probability P, the defender pays
    ``background[i] + damage[j]·P`` and the attacker earns ``(reward[j] + penalty)·P − penalty``.

    Attributes
    ----------
    kinds : tuple of str
        Empty if the attacks' kinds are not known.
    kind_sizes : array
        The effective number of samples of each kind.
    attackers : tuple of AttackerType
    shape : tuple of int
        The defender's joint thresholds, and the attacks with "no attack".
    is_grid : bool
        Whether there are too many joint thresholds for the game to hold them all.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> labels, kinds = [0, 0, 1, 1, 1], ["", "", "replay", "replay", "clone"]
    >>> game = gb.ROCGame.from_predictions(labels, [1, 3, 4, 5, 2], attack=kinds)
    >>> game.kinds, game.shape
    (('clone', 'replay'), (6, 3))
    """

    keys = ("title", "policy", *COST_KEYS)

    detectors: Detectors
    kinds: tuple[str, ...]
    kind_sizes: Vector
    sizes: ClassSizes
    attackers: tuple[AttackerType, ...]
    type_entries: list[TypeEntry]  # the grid is selected before `attackers` can be built
    grid_commitment: Commitment | None = None
    _select_grid: GridSelector | None = None  # None keeps `_lattice` when the costs change
    _lattice: Lattice | None = None  # None is the full lattice, which is built on first use
    # Set in a type's game, whose miss cost applies to its own attacks only.
    _background_miss_cost: Schedule = None
    _attack_subset: Indices | None = None

    def __init__(
        self,
        detectors: Detectors,
        select_grid: GridSelector,
        /,
        notes: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> None:
        self._set(
            detectors=detectors,
            kinds=detectors.events.kinds,
            kind_sizes=detectors.compute_kind_sizes(),
            sizes=detectors.curves[0].sizes,
            _select_grid=select_grid,
        )
        self._apply_settings(settings, notes)

    @property
    def type_keys(self) -> tuple[str, ...]:  # type: ignore[override]
        return *ROCGame.type_keys, *(["attacks"] if self.kinds else [])

    def _apply_settings(self, settings: Mapping[str, Any], notes: Mapping[str, str] | None) -> None:
        """Finish constructing a new game: parse `settings`, select the grid, build the types."""
        if "intensity" in settings:
            raise InputError("intensity applies to one detector without kinds of attack")
        validate_keys(settings, self.keys)
        super().__init__(settings.get("title", ""), notes, settings.get("policy"))
        self._initialize_event_rates(settings)
        defender, miss_cost = self._split_section(settings, "defender", "miss_cost")
        attacker, reward = self._split_section(settings, "attacker", "reward")
        self._set(
            defender=replace(parse_defender_costs(defender, _reject_amount_list), **miss_cost),
            attacker=replace(parse_attacker_incentives(attacker, _reject_amount_list), **reward),
            type_entries=parse_type_entries(settings.get("attackers")),
            attackers=(),
        )
        if self._select_grid:
            lattice, commitment = self._select_grid(self) or (None, None)
            self._set(_lattice=lattice, grid_commitment=commitment)
        self._set_attackers(self.type_entries)

    def _split_section(
        self, settings: Mapping[str, Any], section: str, name: str
    ) -> tuple[Any, dict[str, Schedule]]:
        """Return ``settings[section]`` without the per-kind key `name`, and that key parsed."""
        if not self.kinds:
            return settings.get(section), {}
        defaults = vars(DefenderCosts() if section == "defender" else AttackerIncentives())
        values = parse_section(
            settings.get(section), section, defaults | {name: DEFAULT_KIND_AMOUNT}
        )
        amounts = _parse_kind_amounts(values.pop(name), f"{section}.{name}", self.kinds)
        return values, {name: amounts}

    # Derived games

    def _copy(self, **attributes: Any) -> Self:
        """Return a copy with other `attributes`, and without any cached result."""
        game = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(game)[name]
        game._set(grid_commitment=None, **attributes)
        return game

    def replace(self, settings: Mapping[str, Any]) -> Self:
        overrides = self._expand_overrides(settings)
        if self.kinds:
            overrides = _merge_kind_overrides(overrides, self.parameters(), self.kinds)
        game = self._copy(provenance=self.provenance.drop_settings(settings))
        current = {key: getattr(self, key) for key in self.keys}
        game._apply_settings(apply_overrides(current, overrides), self.notes)
        return game

    def with_lattice(self, lattice: Lattice) -> Self:
        """Return the game in float64 on `lattice`, which its `replace` then keeps."""
        game = self._copy(_lattice=lattice.convert_weights(use_rationals=False), _select_grid=None)
        game._set_attackers(self.type_entries)
        return game

    def without_kind(self, kind_index: int) -> Self:
        """Return the game in float64 without the samples of ``kinds[kind_index]``."""
        kinds = self.kinds[:kind_index] + self.kinds[kind_index + 1 :]
        parameters = self.parameters()
        amounts = {key: filter_kind_table(parameters[key], kinds) for key in PER_KIND_KEYS}
        entries = [_filter_type_kinds(entry, kinds) for entry in parse_type_entries(self.attackers)]
        sizes = np.delete(self.kind_sizes, kind_index)
        game = self._copy(kinds=kinds, kind_sizes=sizes, type_entries=[])
        lattice = self.lattice.drop_kind(kind_index)
        return game.with_lattice(lattice).replace(amounts | {"attackers": entries})

    def create_type_game(self, parameters: Mapping[str, Any]) -> Self:
        overrides = dict(parameters)
        # A type's table names only the kinds in which it differs from ``[attacker]``.
        for key in PER_KIND_KEYS if self.kinds else ():
            if isinstance(parameters.get(key), Mapping):
                overrides |= {f"{key}.{kind}": value for kind, value in overrides.pop(key).items()}
        game = self._copy(
            _lattice=self.lattice,
            _select_grid=None,
            _background_miss_cost=self._get_background_miss_cost(),
        )
        return game.replace(overrides | {"attackers": ()})

    def restrict_attacks(self, attacks: Indices) -> Self:
        return self._copy(_attack_subset=attacks)

    def compute_fingerprint(self, keys: Iterable[str] = ()) -> str:
        digests = super().compute_fingerprint(keys) + self.detectors.digest
        return hashlib.sha256(digests.encode()).hexdigest()

    # Actions

    @cached_property
    def feasible_indices(self) -> AxisIndices:
        """The points of each detector's curve that satisfy `max_fpr`."""
        curves = self.detectors.curves
        return [np.flatnonzero(curve.fpr <= curve.cast_scalar(self.max_fpr)) for curve in curves]

    @cached_property
    def lattice(self) -> Lattice:
        """The selected grid or else all feasible thresholds, in rationals if those are few."""
        if self._lattice:
            return self._lattice
        lattice = self.detectors.build_curve_lattice(self.feasible_indices)
        cell_count = lattice.size * lattice.attack_count
        is_small = lattice.size <= MAX_EXACT_POINTS and cell_count <= MAX_EXACT_CELLS
        return lattice.convert_weights(use_rationals=is_small)

    @cached_property
    def exact(self) -> bool:  # type: ignore[override]
        return self.lattice.is_exact

    @property
    def is_grid(self) -> bool:
        return self.lattice.size < prod(map(len, self.feasible_indices))

    @cached_property
    def row_points(self) -> Indices:
        """The lattice point of each row. `max_fpr` does not restrict the attacker's points."""
        return np.flatnonzero(self.lattice.fpr <= self.cast_scalar(self.max_fpr))

    @property
    def attack_columns(self) -> Indices:
        """The column of the evasion matrix for each attacker action except "no attack"."""
        subset = self._attack_subset
        return np.arange(self.lattice.attack_count) if subset is None else subset

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_points), len(self.attack_columns) + 1

    def to_point_strategy(self, strategy: Mix) -> Mix:
        """Convert `strategy` from a mix of rows to a mix of lattice points."""
        return Mix(self.row_points[strategy.actions], strategy.probabilities)

    def select_attacks(self, values: Array) -> Array:
        """Return the `attack_columns` of `values`, whose last axis has an entry per attack."""
        return values if self._attack_subset is None else values[..., self._attack_subset]

    # Costs

    def cast_scalar(self, value: Number) -> Number:
        return mpq(value) if self.exact else float(value)

    @property
    def intensity(self) -> Vector:
        return self.lattice.intensity

    def _expand_schedule(self, schedule: Schedule) -> Vector:
        """Return the value of `schedule` for each column of the evasion matrix."""
        if self.kinds:
            amounts = map(self.cast_scalar, _list_kind_amounts(schedule, self.kinds))
            return np.array(list(amounts), self.lattice.fpr.dtype)
        bounds = schedule.values() if isinstance(schedule, Mapping) else [schedule] * 2
        low, high = map(self.cast_scalar, bounds)
        return low + (high - low) * self.intensity

    def _get_background_miss_cost(self) -> Schedule:
        miss_cost = self._background_miss_cost
        return self.defender.miss_cost if miss_cost is None else miss_cost

    @cached_property
    def miss_cost(self) -> Vector:
        return self.select_attacks(self._expand_schedule(self.defender.miss_cost))

    @cached_property
    def damage(self) -> Vector:
        return self.miss_cost * self.cast_scalar(self.rational_ratio)

    @cached_property
    def reward(self) -> Vector:
        return self.select_attacks(self._expand_schedule(self.attacker.reward))

    @cached_property
    def background_miss_costs(self) -> Vector:
        """For each lattice point, the cost of the background attacks that evade it."""
        lattice, schedule = self.lattice, self._get_background_miss_cost()
        costs = self._expand_schedule(schedule)
        if self.kinds and isinstance(schedule, Mapping):
            weights = lattice.kind_weights
            return lattice.sum_evading_weights(costs * weights / weights.sum())
        return (1 - lattice.tpr) * (costs[0] if self.kinds else costs)

    @cached_property
    def background(self) -> Vector:
        """For each row, the cost of false alarms and of missed background attacks."""
        false_alarm_costs = self.lattice.fpr * self.cast_scalar(self.false_positive_cost)
        return (false_alarm_costs + self.background_miss_costs)[self.row_points]

    # Payoffs

    def compute_evasion(self, strategy: Mix) -> Vector:
        """Return the probability that each of the lattice's attacks evades `strategy`."""
        return self.lattice.compute_evasion(self.to_point_strategy(strategy))

    def sum_evading_weights(self, weights: Vector) -> Vector:
        """Return, for each row, the sum of `weights` over the `attack_columns` that evade it."""
        all_weights = Mix(self.attack_columns, weights).dense(self.lattice.attack_count)
        return self.lattice.sum_evading_weights(all_weights)[self.row_points]

    def compute_attack_payoffs(self, evasion: Array) -> Array:
        """Return the payoff of each attacker action at the probabilities `evasion`."""
        spreads = self.reward + self.penalty
        return _append_no_attack(spreads * self.select_attacks(evasion) - self.penalty)

    def compute_attack_damages(self, evasion: Array) -> Array:
        """Return the expected damage of each attacker action at the probabilities `evasion`."""
        return _append_no_attack(self.damage * self.select_attacks(evasion))

    def compute_defender_payoffs(self, attacker_strategy: Mix) -> Vector:
        attack_probabilities = attacker_strategy.dense(self.shape[1])[:-1]
        return -self.background - self.sum_evading_weights(attack_probabilities * self.damage)

    def compute_attacker_payoffs(self, defender_strategy: Mix) -> Vector:
        return self.compute_attack_payoffs(self.compute_evasion(defender_strategy))

    def compute_defender_outcomes(self, defender_strategy: Mix) -> Vector:
        damages = self.compute_attack_damages(self.compute_evasion(defender_strategy))
        return -defender_strategy.compute_expectation(self.background) - damages

    def compute_pure_utilities(self) -> Vector:
        return self._pure_utilities

    @cached_property
    def _pure_utilities(self) -> Vector:
        if not self.kinds:  # the most intense evading attack has the highest payoff and damage
            return -(self.background + self.damage[self.row_points])
        chunks = []
        for points in np.array_split(self.row_points, 1 + prod(self.shape) // _CHUNK_CELLS):
            evasion = self.lattice.compute_evasion_matrix(points)
            payoffs = self.compute_attack_payoffs(evasion)
            is_best = payoffs >= payoffs.max(axis=1, keepdims=True) - self.tie_tolerance
            damages = np.where(is_best, self.compute_attack_damages(evasion), self.cast_scalar(0))
            chunks.append(damages.max(axis=1))
        return -(self.background + np.concatenate(chunks))

    @property
    def tie_tolerance(self) -> Number:
        """The largest difference at which two attacker payoffs count as equal."""
        return 0 if self.exact else FLOAT_TIE_TOLERANCE * self.compute_attacker_payoff_range()

    def compute_attacker_payoff_range(self) -> Number:
        """Return the range from certain detection to the highest reward."""
        return self.reward.max() + self.penalty

    def _compute_matrices(self, rows: Indices, columns: Indices) -> tuple[Matrix, Matrix]:
        evasion = self.lattice.compute_evasion_matrix(self.row_points[rows])
        damages = self.compute_attack_damages(evasion)[:, columns]
        attacker_payoffs = self.compute_attack_payoffs(evasion)[:, columns]
        return -self.background[rows, None] - damages, attacker_payoffs

    # Labels

    def get_thresholds(self, points: Indices) -> Matrix:
        """Return one row of unsigned thresholds for each of `points`."""
        return self.lattice.get_thresholds(points) * self.detectors.signs + 0.0  # never -0.0

    def labels(self, player: int, actions: Indices, *, short: bool = False) -> list[str]:
        if player and self.kinds:
            names = [*(self.kinds[column] for column in self.attack_columns), NO_ATTACK]
            return [names[action] for action in actions]
        points = actions[actions < self.lattice.size] if player else self.row_points[actions]
        thresholds = self.get_thresholds(points)
        directions = [curve.direction for curve in self.detectors.curves]
        if len(directions) == 1:
            count = len(points)
            return format_threshold_labels(
                thresholds[:, 0], count, directions[0], 0, np.arange(count), short=short
            )
        names = [
            format_joint_label(row, self.detectors.names, directions, player, short)
            for row in thresholds.tolist()
        ]
        return names + [NO_ATTACK] * (len(actions) - len(names))

    def get_short_labels(self, player: int, actions: Indices) -> list[str]:
        return self.labels(player, actions, short=True)

    def parameters(self) -> dict[str, Any]:
        return self._collect_parameters(
            ", ".join(curve.direction for curve in self.detectors.curves)
        )

    def remarks(self) -> dict[str, str]:
        """Return a ``grid`` note with the grid's shape, if the game is on a grid."""
        if not self.is_grid:
            return {}
        shapes = self.lattice.shape, map(len, self.feasible_indices)
        grid_shape, full_shape = ("×".join(f"{size:,}" for size in shape) for shape in shapes)
        return {"grid": f"{grid_shape} of {full_shape} thresholds"}


def _append_no_attack(values: Array) -> Array:
    zeros = fill_like((*values.shape[:-1], 1), 0, values)
    return np.concatenate([values, zeros], axis=-1)


def _reject_amount_list(values: Any, key: str) -> NoReturn:
    raise InputError(
        f"{key} cannot be a list in this game; give a number, or a table by attack kind or, "
        "without kinds, of low and high"
    )


def _parse_kind_amounts(value: Any, key: str, kinds: tuple[str, ...]) -> Schedule:
    """Return the setting `key` as a number, or as a table with an entry for each of `kinds`."""
    if is_sequence(value):
        _reject_amount_list(value, key)
    if not isinstance(value, Mapping):
        return parse_nonnegative(value, key)
    amounts = dict.fromkeys(kinds, DEFAULT_KIND_AMOUNT)
    kind_by_name = {normalize_kind_name(kind): kind for kind in kinds}
    for name, amount in value.items():
        if (kind := kind_by_name.get(normalize_kind_name(name))) is None:
            raise InputError(
                f"{key} is a table by attack kind, and no attack is of kind {format_value(name)}; "
                + suggest_name(str(name), kinds)
            )
        amounts[kind] = parse_nonnegative(amount, f"{key}.{name}")
    return frozendict(amounts)


def _list_kind_amounts(amounts: Schedule, kinds: tuple[str, ...]) -> list[Number]:
    return [amounts[kind] if isinstance(amounts, Mapping) else amounts for kind in kinds]


def _merge_kind_overrides(
    settings: Mapping[str, Any], parameters: Mapping[str, Any], kinds: tuple[str, ...]
) -> dict[str, Any]:
    """Return `settings` with keys like ``attacker.reward.KIND`` merged into complete tables.

    The other kinds keep their values in `parameters`. `apply_overrides` cannot do this, because a
    kind's name may contain dots.
    """
    overrides = dict(settings)
    for key in PER_KIND_KEYS:
        prefix = f"{key}."
        names = [name for name in settings if name.startswith(prefix)]
        if table := {name.removeprefix(prefix): overrides.pop(name) for name in names}:
            defaults = _parse_kind_amounts(overrides.get(key, parameters[key]), key, kinds)
            overrides[key] = dict(zip(kinds, _list_kind_amounts(defaults, kinds))) | table
    return overrides


def filter_kind_table(value: Any, kinds: tuple[str, ...]) -> Any:
    """Return `value`; if it is a table by attack kind, only its entries for `kinds`."""
    if not isinstance(value, Mapping):
        return value
    names = set(map(normalize_kind_name, kinds))
    return {kind: amount for kind, amount in value.items() if normalize_kind_name(kind) in names}


def _filter_type_kinds(entry: TypeEntry, kinds: tuple[str, ...]) -> TypeEntry:
    """Restrict the type `entry` to `kinds`. If none of its attacks remains, it may use any."""
    attacks = list(filter_kind_table(dict.fromkeys(entry.get("attacks", ())), kinds))
    filtered = {key: filter_kind_table(value, kinds) for key, value in entry.items()}
    return filtered | {"attacks": attacks or None}
