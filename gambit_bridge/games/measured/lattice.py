"""Samples counted on a lattice of thresholds, and the evasion matrix P that follows from them.

A point is one threshold per detector; points are numbered in C order, and the alarm rate falls
along each axis. A sample's cell is the first point that it evades. It also evades every point with
an equal or higher coordinate on each axis. One detector is a lattice with one axis.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.rational import (
    Array,
    Indices,
    Mask,
    Matrix,
    Vector,
    cast_like,
    fill_like,
    to_floats,
    to_rationals,
)
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import is_sequence, validate_keys, validate_sequence
from gambit_bridge.games.roc.curve import build_curve_arguments
from gambit_bridge.games.roc.events import Events, Samples
from gambit_bridge.games.roc.game import ROCGame
from gambit_bridge.games.roc.threshold_placement import (
    find_rounding_safe_points,
)

_PRESORT_LEVEL_COUNT = 10_000  # with more levels, `searchsorted` is faster on sorted scores

type AxisIndices = list[Indices]  # one array per detector


def _sum_by_index(indices: Indices, values: Vector, size: int) -> Vector:
    """Return ``np.bincount(indices, values, size)``, for rational `values` too."""
    if values.dtype != object:
        return np.bincount(indices, values, size)
    sums = fill_like(size, 0, values)
    np.add.at(sums, indices, values)
    return sums


def _accumulate_axes(values: Array, axis_count: int) -> Array:
    """Return the cumulative sums of `values` along each of its first `axis_count` axes."""
    for axis in range(axis_count):
        values = values.cumsum(axis)
    return values


@dataclass(frozen=True, eq=False)
class SampleGroups:
    """The samples of one class, grouped by cell and attack kind."""

    cells: tuple[Indices, ...]  # one coordinate array per axis
    kinds: Indices
    weights: Vector

    def __getitem__(self, mask: Mask) -> SampleGroups:
        cells = tuple(coordinates[mask] for coordinates in self.cells)
        return SampleGroups(cells, self.kinds[mask], self.weights[mask])

    def merge_duplicates(self, shape: tuple[int, ...]) -> SampleGroups:
        """Return one group per cell and kind, if a lattice of `shape` has few enough cells."""
        dimensions = (*shape, int(self.kinds.max()) + 1)
        if prod(dimensions) > len(self.weights):
            return self
        flat_indices = np.ravel_multi_index((*self.cells, self.kinds), dimensions)
        weights = _sum_by_index(flat_indices, self.weights, prod(dimensions))
        nonzero = np.flatnonzero(weights)
        *cells, kinds = np.unravel_index(nonzero, dimensions)
        return SampleGroups(tuple(cells), kinds, weights[nonzero])


@dataclass(frozen=True, eq=False)
class Lattice:
    """The product of one threshold list per detector, with the samples of both classes."""

    levels: tuple[Vector, ...]  # each axis's thresholds, signed so that they ascend to "never"
    benign: SampleGroups
    attacks: SampleGroups
    has_kinds: bool  # if False, attack j has its scores just below point j
    fixed_intensity: Vector | None = None  # overrides the intensities that the rates imply

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def attack_count(self) -> int:
        return len(self.kind_weights) if self.has_kinds else self.size

    @property
    def is_exact(self) -> bool:
        return self.attacks.weights.dtype == object

    def convert_weights(self, use_rationals: bool) -> Lattice:
        if use_rationals == self.is_exact:
            return self
        convert = to_rationals if use_rationals else to_floats
        benign, attacks = (
            replace(groups, weights=convert(groups.weights))
            for groups in (self.benign, self.attacks)
        )
        return replace(self, benign=benign, attacks=attacks)

    def select_sublattice(self, indices: AxisIndices) -> Lattice:
        """Return the lattice on the given level `indices`, which include each axis's last."""

        def regroup_samples(groups: SampleGroups) -> SampleGroups:
            cells = tuple(map(np.searchsorted, indices, groups.cells))
            return replace(groups, cells=cells).merge_duplicates(tuple(map(len, indices)))

        levels = tuple(map(np.take, self.levels, indices))
        benign, attacks = map(regroup_samples, (self.benign, self.attacks))
        return Lattice(levels, benign, attacks, self.has_kinds)

    def drop_kind(self, kind_index: int) -> Lattice:
        groups = self.attacks[self.attacks.kinds != kind_index]
        kinds = groups.kinds - (groups.kinds > kind_index)
        return replace(self, attacks=replace(groups, kinds=kinds))

    def unravel_points(self, points: Indices) -> tuple[Indices, ...]:
        return np.unravel_index(points, self.shape)

    def ravel_cells(self, groups: SampleGroups) -> Indices:
        """Return the cell of each of `groups` as a point index."""
        cells = groups.cells
        return np.ravel_multi_index(cells, self.shape) if len(cells) > 1 else cells[0]

    def get_thresholds(self, points: Indices) -> Matrix:
        """Return one row of signed thresholds for each of `points`."""
        return np.column_stack(list(map(np.take, self.levels, self.unravel_points(points))))

    def find_points(self, thresholds: Matrix) -> Indices:
        """Return the first point at or above each row of signed `thresholds`."""
        coordinates = tuple(map(np.searchsorted, self.levels, thresholds.T))
        return np.asarray(np.ravel_multi_index(coordinates, self.shape))

    def _compute_prefix_sums(self, values: Vector) -> Vector:
        return _accumulate_axes(values.reshape(self.shape), len(self.shape)).ravel()

    def compute_suffix_sums(self, values: Vector) -> Vector:
        """Return, for each point, the sum of `values` over the points at or above it."""
        return self._compute_prefix_sums(values[::-1])[::-1]

    def _sum_evading_groups(self, groups: SampleGroups, values: Vector) -> Vector:
        """Return, for each point, the sum of `values` over the `groups` that evade it."""
        return self._compute_prefix_sums(_sum_by_index(self.ravel_cells(groups), values, self.size))

    def _compute_alarm_rates(self, groups: SampleGroups) -> Vector:
        evading = self._sum_evading_groups(groups, groups.weights)
        return (evading[-1] - evading) / evading[-1]

    @cached_property
    def fpr(self) -> Vector:
        return self._compute_alarm_rates(self.benign)

    @cached_property
    def tpr(self) -> Vector:
        return self._compute_alarm_rates(self.attacks)

    @cached_property
    def intensity(self) -> Vector:
        """The intensity, from 0 to 1, of the attack just below each point."""
        if self.fixed_intensity is not None:
            return self.fixed_intensity
        return 1 - (self.fpr + self.tpr) / 2

    @cached_property
    def kind_weights(self) -> Vector:
        return _sum_by_index(self.attacks.kinds, self.attacks.weights, self.attacks.kinds.max() + 1)

    # P has a row per point and a column per attack. It may be too large to build.

    def compute_evasion_matrix(self, points: Indices, attacks: Indices | None = None) -> Matrix:
        """Return the rows `points` and the columns `attacks` (by default all) of P."""
        attacks = np.arange(self.attack_count) if attacks is None else attacks
        coordinates, groups = self.unravel_points(points), self.attacks
        if not self.has_kinds:
            attack_coordinates = self.unravel_points(attacks)
            evades_axis = [i[:, None] >= j for i, j in zip(coordinates, attack_coordinates)]
            zero, one = (
                np.array(cast_like(value, groups.weights), groups.weights.dtype) for value in (0, 1)
            )
            return np.where(np.all(evades_axis, axis=0), one, zero)
        # Count on the sublattice that `points` span, with one more level for all higher cells.
        spanned = [np.unique(axis) for axis in coordinates]
        dimensions = (*(len(axis) + 1 for axis in spanned), self.attack_count)
        cells = map(np.searchsorted, spanned, groups.cells)
        flat_indices = np.ravel_multi_index((*cells, groups.kinds), dimensions)
        weights = _sum_by_index(flat_indices, groups.weights, prod(dimensions))
        evading = _accumulate_axes(weights.reshape(dimensions), len(spanned))
        rows = evading[tuple(map(np.searchsorted, spanned, coordinates))]
        totals = evading[(-1,) * len(spanned)]
        return (rows / totals)[:, attacks]

    def compute_evasion(self, strategy: Mix) -> Vector:
        """Return x·P: the probability that each attack evades `strategy`, a mix of points."""
        if self.has_kinds:
            return strategy.probabilities.dot(self.compute_evasion_matrix(strategy.actions))
        return self.compute_suffix_sums(strategy.dense(self.size))

    def sum_evading_weights(self, weights: Vector) -> Vector:
        """Return P·w: for each point, the sum of `weights` over the attacks that evade it."""
        if not self.has_kinds:
            return self._compute_prefix_sums(weights)
        unit_weights = (weights / self.kind_weights)[self.attacks.kinds]
        return self._sum_evading_groups(self.attacks, unit_weights * self.attacks.weights)


@dataclass(frozen=True, eq=False)
class Detectors:
    """The events of a measured game, with each detector's ROC curve."""

    events: Events
    curves: tuple[ROCGame, ...]  # only their rates and thresholds are used

    @classmethod
    def from_events(cls, events: Events, direction: Any, hint: str, prefix: str = "") -> Detectors:
        """Build each detector's curve. `hint` and the key `prefix` go into error messages."""
        curves = []
        directions = expand_per_detector(direction, events.detectors, f"{prefix}direction")
        detectors = zip(events.detectors or [""], events.split_by_detector(), directions)
        for name, detector_events, detector_direction in detectors:
            advice = f"the detector is {name!r}, and a list sets one direction each: {hint}"
            arguments = build_curve_arguments(
                detector_events, detector_direction, advice if name else hint, prefix
            )
            curves.append(ROCGame(**arguments))
        return cls(events, tuple(curves))

    @property
    def names(self) -> tuple[str, ...]:
        return self.events.detectors or ("score",)

    @property
    def signs(self) -> tuple[int, ...]:
        return tuple(curve.direction_sign for curve in self.curves)

    @cached_property
    def signed_thresholds(self) -> tuple[Vector, ...]:
        """All thresholds of each detector, signed so that they ascend."""
        return tuple(
            sign * np.asarray(curve.thresholds) for sign, curve in zip(self.signs, self.curves)
        )

    @cached_property
    def rounding_safe_points(self) -> list[Mask]:
        return list(map(find_rounding_safe_points, self.curves))

    @cached_property
    def digest(self) -> str:
        """A hash of the samples, by which a policy recognises its fitting data."""
        digest = hashlib.sha256(repr((self.events.kinds, self.signs)).encode())
        for samples in (self.events.attacks, self.events.benign):
            for values in (samples.scores, samples.total_weights, samples.kinds):
                digest.update(b"" if values is None else values.tobytes())
        return digest.hexdigest()

    def select_detector(self, axis: int) -> Detectors:
        events = replace(self.events.split_by_detector()[axis], kinds=self.events.kinds)
        return Detectors(events, (self.curves[axis],))

    def build_lattice(self, levels: Iterable[Vector]) -> Lattice:
        """Count the samples on `levels`: ascending signed thresholds for each detector."""
        levels = tuple(levels)
        benign = self._group_samples(self.events.benign, levels)
        attacks = self._group_samples(self.events.attacks, levels)
        return Lattice(levels, benign, attacks, bool(self.events.kinds))

    def build_curve_lattice(self, indices: AxisIndices) -> Lattice:
        """Count the samples on the thresholds at `indices` of each detector's curve."""
        return self.build_lattice(map(np.take, self.signed_thresholds, indices))

    def _group_samples(self, samples: Samples, levels: tuple[Vector, ...]) -> SampleGroups:
        if len(levels[0]) > _PRESORT_LEVEL_COUNT:
            first_scores = np.atleast_2d(samples.scores.T)[0]
            samples = samples[np.argsort(self.signs[0] * first_scores)]
        cells = tuple(
            axis_levels.searchsorted(sign * scores, "right")
            for axis_levels, sign, scores in zip(
                levels, self.signs, np.atleast_2d(samples.scores.T)
            )
        )
        count, weights = len(samples.scores), samples.total_weights
        kinds = np.zeros(count, int) if samples.kinds is None else samples.kinds
        groups = SampleGroups(
            cells, kinds, np.ones(count) if weights is None else to_floats(weights)
        )
        return groups.merge_duplicates(tuple(map(len, levels)))

    def find_curve_indices(self, thresholds: Matrix) -> AxisIndices:
        """Return the curve points with the same alarms as each row of signed `thresholds`."""
        return list(map(np.searchsorted, self.signed_thresholds, thresholds.T))

    def compute_kind_sizes(self) -> Vector:
        """Return Kish's effective sample size of each attack kind."""
        attacks = self.events.attacks
        if attacks.kinds is None:
            return np.zeros(0)
        if attacks.weights is None:
            return to_floats(np.bincount(attacks.kinds, attacks.counts))
        kind_totals = np.bincount(attacks.kinds, attacks.total_weights)[attacks.kinds]
        fractions = np.asarray(attacks.total_weights) / kind_totals
        return 1 / np.bincount(attacks.kinds, fractions * attacks.weights / kind_totals)


def build_spanning_levels(thresholds: Matrix) -> tuple[Vector, ...]:
    """Return the levels of the smallest lattice that has every row of signed `thresholds`.

    An attack off that lattice evades the same rows as a more intense attack on it.
    """
    return tuple(np.union1d(column, [np.inf]) for column in thresholds.T)


def expand_per_detector(value: Any, names: tuple[str, ...], key: str) -> list[Any]:
    """Return the setting `key` for each of the detectors `names`.

    `value` is a list, a comma-separated string, a table by detector name, or one value for all.
    """
    count = len(names) or 1
    if isinstance(value, Mapping):
        if not names:
            raise InputError(f"{key} is a table by detector name, but the game has one detector")
        validate_keys(value, names, f"{key}.")
        return [value.get(name) for name in names]
    if isinstance(value, str) and "," in value:
        value = value.split(",")
    if is_sequence(value):
        return list(validate_sequence(value, key, count, "detector"))
    return [value] * count
