"""Scored samples of both classes, from which every empirical ROC curve is built."""

import re
import unicodedata
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.rational import Array, Indices, Mask, Number, Vector, parse_number

MAX_EXACT_COUNT = 10**15  # up to here, float64 sums integers and recovers them from rates exactly
MAX_WEIGHT = 1e100
MAX_DETECTORS = 5
MAX_ATTACK_KINDS = 200


@dataclass(frozen=True)
class SampleSize:
    """The size of one class."""

    total: int | float  # sum of the weights; an int if all are integers, so that rates are exact
    effective: float  # the number of unweighted samples with the same sampling error (Kish)


class ClassSizes(NamedTuple):
    """The sizes of both classes, in the order of a curve's rates: `fpr`, then `tpr`."""

    benign: SampleSize
    attacks: SampleSize

    @property
    def prevalence(self) -> Number:
        benign, attacks = (parse_number(size.total, "a class's weight") for size in self)
        return attacks / (benign + attacks)


@dataclass(frozen=True, eq=False)
class Samples:
    """The events of one class. Every array has one entry per row."""

    scores: Array  # with several detectors, a column for each
    counts: Vector | None = None  # the number of samples that each row represents
    weights: Vector | None = None  # of each of those samples
    amounts: Vector | None = None  # the cost of missing each of them, for attacks
    kinds: Indices | None = None  # into `Events.kinds`

    def __getitem__(self, rows: Indices | Mask) -> Samples:
        # Indexing by integers is several times faster than by an unordered mask.
        indices = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Samples(**{name: v[indices] for name, v in vars(self).items() if v is not None})

    @property
    def sample_count(self) -> int:
        return len(self.scores) if self.counts is None else int(self.counts.sum())

    @property
    def total_weights(self) -> Vector | None:
        """Count times weight for each row; None if every row is one unweighted sample."""
        if self.counts is None or self.weights is None:
            return self.counts if self.weights is None else self.weights
        return self.counts * self.weights

    def compute_size(self, repeats: float = 1) -> SampleSize:
        """Return the class size, given that each event was scored `repeats` times on average."""
        row_weights = self.total_weights
        if row_weights is None or self.weights is None:
            return SampleSize(self.sample_count, self.sample_count / repeats)
        total = float(row_weights.sum())
        effective = 1 / float((row_weights / total) @ (self.weights / total))
        is_integral = total <= MAX_EXACT_COUNT and (row_weights == np.floor(row_weights)).all()
        return SampleSize(int(total) if is_integral else total, effective / repeats)


@dataclass(frozen=True, eq=False)
class Events:
    """Attacks and benign events, at least one of each. Rows of zero weight are dropped."""

    attacks: Samples
    benign: Samples
    repeats: float = 1  # how often an event was scored, on average, as in repeated folds
    kinds: tuple[str, ...] = ()  # the names of the attack kinds, if they are known
    detectors: tuple[str, ...] = ()  # their names, if there are several

    def __post_init__(self) -> None:
        for field, noun in (("attacks", "attacks"), ("benign", "benign cases")):
            samples = getattr(self, field)
            if not len(samples.scores):
                raise InputError("there is only one class; a curve needs attacks and benign cases")
            row_weights = samples.total_weights
            if row_weights is None or row_weights.all():
                continue
            if not row_weights.any():
                raise InputError(f"the weights of all {noun} are zero; a curve needs each class")
            object.__setattr__(self, field, samples[row_weights > 0])

    def compute_sizes(self) -> ClassSizes:
        return ClassSizes(*(s.compute_size(self.repeats) for s in (self.benign, self.attacks)))

    @property
    def is_single_curve(self) -> bool:
        """Whether there is one detector and there are no attack kinds."""
        return not (self.kinds or self.detectors)

    def split_by_detector(self) -> list[Events]:
        if not self.detectors:
            return [self]
        return [
            Events(replace(self.attacks, scores=attacks), replace(self.benign, scores=benign))
            for attacks, benign in zip(self.attacks.scores.T, self.benign.scores.T)
        ]

    def with_attack_kinds(self, labels: list[str], field: str) -> Events:
        """Return the events with named kinds, given that ``attacks.kinds`` indexes `labels`.

        Labels with the same normalized name are one kind. `field` names them in errors.
        """
        assert self.attacks.kinds is not None
        used_indices = np.flatnonzero(np.bincount(self.attacks.kinds))
        spellings = sorted((labels[index].strip() for index in used_indices), reverse=True)
        spelling_by_key = {normalize_kind_name(spelling): spelling for spelling in spellings}
        names = sorted(spelling_by_key.values(), key=_to_natural_sort_key)
        if len(names) > MAX_ATTACK_KINDS:
            raise InputError(
                f"{field} has {len(names):,} kinds of attack, which exceeds the maximum of "
                f"{MAX_ATTACK_KINDS}; it should group the attacks, not name each one"
            )
        index_by_key = {normalize_kind_name(name): index for index, name in enumerate(names)}
        codes = np.array([index_by_key.get(normalize_kind_name(label), 0) for label in labels])
        attacks = replace(self.attacks, kinds=codes[self.attacks.kinds])
        return replace(self, attacks=attacks, kinds=tuple(names))


def normalize_kind_name(name: object) -> str:
    """Return `name` without differences of case, Unicode form, padding or a final full stop."""
    return unicodedata.normalize("NFKC", str(name)).casefold().strip().rstrip(".")


def _to_natural_sort_key(name: str) -> str:
    """Return a key that sorts A2 before A10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


def validate_detector_names(names: list[str], field: str) -> tuple[str, ...]:
    """Return `names`, or an empty tuple for a single detector. `field` names them in errors."""
    if len(names) > MAX_DETECTORS:
        raise InputError(
            f"{field} has {len(names)} detectors, which exceeds the maximum of {MAX_DETECTORS}"
        )
    if len(set(names)) < len(names):
        raise InputError(f"{field} has the same detector twice")
    return tuple(names) if len(names) > 1 else ()


def find_invalid_weights(weights: Vector) -> Mask:
    """Return which `weights` are negative, NaN or above `MAX_WEIGHT`."""
    return ~((weights >= 0) & (weights <= MAX_WEIGHT))
