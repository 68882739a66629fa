"""The cost parameters that all threshold games share, and the payoffs on an ROC curve."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gambit_bridge.core.attacker_types import apply_type_overrides
from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.game import Game
from gambit_bridge.core.rational import (
    Indices,
    Matrix,
    Number,
    Vector,
    compute_suffix_sums,
    format_exact,
    mpq,
)
from gambit_bridge.core.strategy import Mix
from gambit_bridge.core.validation import (
    is_sequence,
    parse_nonnegative,
    parse_probability,
    parse_section,
)
from gambit_bridge.games.roc.events import ClassSizes

# The top-level settings that leave the curve, or the samples, unchanged.
COST_KEYS = (
    "rational_ratio",
    "max_fpr",
    "prevalence",
    "volume",
    "defender",
    "attacker",
    "attackers",
)
ALARM_COST_KEYS = ("defender.false_positive_cost", "defender.alarm_cost")  # mutually exclusive
_DEFAULT_FALSE_POSITIVE_COST = mpq(15)  # C^FP in the paper's experiments
_DEFAULT_ALARM_COST = 5  # half of the highest default miss cost

# Validates a list with a value per point, given its field name, and sorts it like the curve.
type PointListParser = Callable[[Any, str], Vector]
type Schedule = Any  # a constant, a LinearSchedule, or a Vector with a value per point


@dataclass(frozen=True, eq=False, repr=False)
class LinearSchedule(Mapping[str, Number]):
    """A cost or reward that is linear in intensity, as the immutable mapping ``{low, high}``."""

    low: Number
    high: Number

    def __getitem__(self, key: str) -> Number:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return repr(vars(self))


DEFAULT_SCHEDULE = LinearSchedule(0, 10)


@dataclass(frozen=True)
class DefenderCosts:
    false_positive_cost: Number | None = None  # C^FP: for all the benign events per attack
    alarm_cost: Number | None = None  # for one benign event
    miss_cost: Schedule = dataclasses.field(default_factory=lambda: DEFAULT_SCHEDULE)  # C^FN


@dataclass(frozen=True)
class AttackerIncentives:
    reward: Schedule = dataclasses.field(default_factory=lambda: DEFAULT_SCHEDULE)  # r_a
    penalty: Number = 2  # p_a


def parse_defender_costs(section: Any, parse_list: PointListParser) -> DefenderCosts:
    """Return the validated ``[defender]`` `section`; `parse_list` parses per-point lists."""
    values = parse_section(section, "defender", vars(DefenderCosts()))
    false_positive_cost, alarm_cost = (
        None if values[name] is None else parse_nonnegative(values[name], f"defender.{name}")
        for name in ("false_positive_cost", "alarm_cost")
    )
    if false_positive_cost is not None and alarm_cost is not None:
        raise InputError(
            "set defender.alarm_cost or defender.false_positive_cost, not both: the second is the "
            "first times the number of benign events per attack"
        )
    miss_cost = _parse_schedule(values["miss_cost"], "defender.miss_cost", parse_list)
    return DefenderCosts(false_positive_cost, alarm_cost, miss_cost)


def parse_attacker_incentives(section: Any, parse_list: PointListParser) -> AttackerIncentives:
    """Return the validated ``[attacker]`` `section`; `parse_list` parses per-point lists."""
    values = parse_section(section, "attacker", vars(AttackerIncentives()))
    return AttackerIncentives(
        _parse_schedule(values["reward"], "attacker.reward", parse_list),
        parse_nonnegative(values["penalty"], "attacker.penalty"),
    )


def _parse_schedule(value: Any, field: str, parse_list: PointListParser) -> Schedule:
    if is_sequence(value):
        return validate_nondecreasing(parse_list(value, field), field)
    if not isinstance(value, Mapping):
        return parse_nonnegative(value, field)
    section = parse_section(value, field, DEFAULT_SCHEDULE)
    low, high = (parse_nonnegative(section[key], f"{field}.{key}") for key in DEFAULT_SCHEDULE)
    if low > high:
        validate_nondecreasing(np.array([low, high]), field)
    return LinearSchedule(low, high)


def parse_prevalence(value: Any) -> Number:
    prevalence = parse_probability(value, "prevalence")
    if prevalence in (0, 1):
        raise InputError(
            "prevalence, the fraction of events that are attacks, must be above 0 and below 1; "
            f"got {prevalence}"
        )
    return parse_nonnegative(prevalence, "prevalence")


def compute_false_positive_cost(costs: DefenderCosts, prevalence: Number | None) -> Number:
    """Return C^FP, which is the only way in which `prevalence` enters Eq. 1."""
    if costs.false_positive_cost is not None:
        return costs.false_positive_cost
    if prevalence is not None:
        benign_per_attack = (1 - prevalence) / prevalence
        if costs.alarm_cost is None:
            return max(_DEFAULT_FALSE_POSITIVE_COST, _DEFAULT_ALARM_COST * benign_per_attack)
        return costs.alarm_cost * benign_per_attack
    if costs.alarm_cost is not None:
        raise InputError(
            "defender.alarm_cost needs prevalence, the fraction of events that are attacks, and "
            "this curve has no class counts to derive it from"
        )
    return _DEFAULT_FALSE_POSITIVE_COST


def validate_nondecreasing(values: Vector, field: str) -> Vector:
    """Return `values`, the setting named `field`, or raise if they decrease anywhere."""
    if (decreases := values[:-1] > values[1:]).any():
        index = decreases.argmax()
        before, after = (format_value(format_exact(value)) for value in values[index : index + 2])
        raise InputError(
            f"{field} must not decrease with attack intensity, but goes from {before} to {after}"
        )
    return values


@dataclass(frozen=True, init=False, eq=False, repr=False)
class ThresholdGame(Game):
    """The parameters of a game over alarm thresholds, whichever attacks evade them."""

    kind = "roc"
    has_no_attack = True
    payoff_name = "cost"

    rational_ratio: Number
    max_fpr: Number
    prevalence: Number | None  # as given; see `effective_prevalence`
    volume: Number | None  # events per day
    defender: DefenderCosts
    attacker: AttackerIncentives
    sizes: ClassSizes | None  # of the two classes, if they were counted

    def _initialize_event_rates(self, settings: Mapping[str, Any]) -> None:
        """Set the event mix and the rate limit of a game that is under construction."""
        prevalence, volume = settings.get("prevalence"), settings.get("volume")
        self._set(
            rational_ratio=parse_nonnegative(settings.get("rational_ratio", 1), "rational_ratio"),
            max_fpr=parse_probability(settings.get("max_fpr", 1), "max_fpr"),
            prevalence=None if prevalence is None else parse_prevalence(prevalence),
            volume=None if volume is None else parse_nonnegative(volume, "volume"),
        )

    def _expand_overrides(self, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return `settings` with the types' keys resolved; one alarm cost unsets the other."""
        overrides = apply_type_overrides(self.attackers, settings)
        if any(key in overrides for key in ALARM_COST_KEYS):
            return {**dict.fromkeys(ALARM_COST_KEYS), **overrides}
        return overrides

    @abstractmethod
    def cast_scalar(self, value: Number) -> Number:
        """Return `value` in this game's arithmetic: a rational or a float."""

    @property
    def effective_prevalence(self) -> Number | None:
        """The prevalence: as given, or else as in the data."""
        return self.prevalence or (self.sizes.prevalence if self.sizes else None)

    @property
    def false_positive_cost(self) -> Number:
        return compute_false_positive_cost(self.defender, self.effective_prevalence)

    @property
    def penalty(self) -> Number:
        return self.cast_scalar(self.attacker.penalty)

    def _collect_parameters(
        self, direction: str | None, intensity: object = None
    ) -> dict[str, Any]:
        values = {
            "direction": direction,
            "rational_ratio": self.rational_ratio,
            "intensity": intensity,
            "max_fpr": self.max_fpr,
            "prevalence": self.effective_prevalence,
            "volume": self.volume,
            **{f"defender.{key}": value for key, value in vars(self.defender).items()},
            "defender.false_positive_cost": self.false_positive_cost,
            **{f"attacker.{key}": value for key, value in vars(self.attacker).items()},
            **self.get_type_parameters(),
        }
        return {key: value for key, value in values.items() if value is not None}


@dataclass(frozen=True)
class Points:
    """The operating points that may be played, from the most alarms to the fewest."""

    thresholds: Vector | None
    fpr: Vector
    tpr: Vector
    intensity: Vector
    miss_cost: Vector
    background: Vector  # b, Eq. 1
    damage: Vector  # c, Eq. 2
    reward: Vector  # r


class CurvePayoffs(ThresholdGame):
    """Payoffs in O(n) on a curve where attack j evades point i when i >= j.

    Arrays are updated in place, since a curve may have millions of points.
    """

    points: Points

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.points.fpr), len(self.points.fpr) + 1

    def compute_mean_damage(self, attacks: Indices | slice = slice(None)) -> Vector:
        """Return the damage of each of `attacks`, averaged over the attacker types."""
        return self.average_over_types([game.points.damage[attacks] for game in self.type_games])

    def _compute_padded_survival(self, strategy: Mix) -> Vector:
        """Return the probability that each attack evades `strategy`, and a zero for "no attack"."""
        steps = np.concatenate([compute_suffix_sums(strategy.probabilities), [self.cast_scalar(0)]])
        edges = np.concatenate([[-1], strategy.actions, [self.shape[0]]])
        return steps.repeat(edges[1:] - edges[:-1])

    def compute_defender_payoffs(self, attacker_strategy: Mix) -> Vector:
        return self._accumulate_payoffs(self._compute_expected_damage(attacker_strategy))

    def compute_expected_payoffs(self, type_strategies: Sequence[Mix]) -> Vector:
        # Averaging first avoids each type's prefix sums, long rationals that cancel in the mean.
        damages = list(map(CurvePayoffs._compute_expected_damage, self.type_games, type_strategies))
        return self._accumulate_payoffs(self.average_over_types(damages))

    def _compute_expected_damage(self, attacker_strategy: Mix) -> Vector:
        """Return each attack's probability times its damage."""
        expected_damage = attacker_strategy.dense(self.shape[1])[:-1]
        expected_damage *= self.points.damage
        return expected_damage

    def _accumulate_payoffs(self, expected_damage: Vector) -> Vector:
        """Return the defender's payoff at each point. This overwrites `expected_damage`."""
        costs = np.add.accumulate(expected_damage, out=expected_damage)
        costs += self.points.background
        return np.negative(costs, out=costs)

    def compute_attacker_payoffs(self, defender_strategy: Mix) -> Vector:
        payoffs, penalty = self._compute_padded_survival(defender_strategy), self.penalty
        attack_payoffs = payoffs[:-1]
        attack_payoffs *= self.points.reward + penalty
        attack_payoffs -= penalty
        return payoffs

    def compute_defender_outcomes(self, defender_strategy: Mix) -> Vector:
        damage = self._compute_padded_survival(defender_strategy)
        damage[:-1] *= self.points.damage
        return -defender_strategy.compute_expectation(self.points.background) - damage

    def compute_pure_utilities(self) -> Vector:
        return -(self.points.background + self.points.damage)

    def compute_attacker_payoff_range(self) -> Number:
        return self.points.reward[-1] + (self.penalty if self.shape[0] > 1 else 0)

    def _compute_matrices(self, rows: Indices, columns: Indices) -> tuple[Matrix, Matrix]:
        zero, points = self.cast_scalar(0), self.points
        evades = rows[:, None] >= columns
        damage, reward = (np.append(v, zero)[columns] for v in (points.damage, points.reward))
        loss = np.array(-self.penalty, points.fpr.dtype)
        caught_payoffs = np.where(columns < self.shape[0], loss, zero)
        defender_payoffs = -points.background[rows, None] - np.where(evades, damage, zero)
        return defender_payoffs, np.where(evades, reward, caught_payoffs)
