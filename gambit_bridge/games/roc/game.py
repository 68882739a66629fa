"""The ROC operating-point game: a curve, and the costs and rewards along it."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from gambit_bridge.core.attacker_types import AttackerType, map_type_vectors
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.policy_settings import PolicySettings
from gambit_bridge.core.rational import (
    Indices,
    Number,
    Vector,
    cast_like,
    divide_integers,
    fill_like,
    format_exact,
    to_rationals,
)
from gambit_bridge.core.validation import (
    apply_overrides,
    is_sequence,
    parse_choice,
    parse_integer,
    parse_vector,
    validate_indexes,
    validate_sequence,
)
from gambit_bridge.games.roc.base import (
    COST_KEYS,
    AttackerIncentives,
    CurvePayoffs,
    DefenderCosts,
    LinearSchedule,
    PointListParser,
    Points,
    Schedule,
    ThresholdGame,
    parse_attacker_incentives,
    parse_defender_costs,
    validate_nondecreasing,
)
from gambit_bridge.games.roc.curve import (
    ALARM_OPERATORS,
    DIRECTION_SIGNS,
    DIRECTIONS,
    MAX_EXACT_POINTS,
    apply_amounts,
    build_curve_arguments,
    format_threshold_labels,
    parse_thresholds,
    sort_curve_points,
)
from gambit_bridge.games.roc.events import ClassSizes, SampleSize
lazy from gambit_bridge.readers.predictions import (
    build_direction_hint,
    build_events_from_predictions,
    build_measured_game,
)

INTENSITIES = ("curve", "rank", "threshold")
MAX_SAMPLED_POINTS = 10_000_000


@dataclass(frozen=True, init=False, eq=False, repr=False)
class ROCGame(CurvePayoffs):
    """Where should the alarm threshold be? (Lisý, Kessl and Pevný 2014, Section 4.)

    The defender picks an operating point, and the attacker an attack that just evades one:
    attack j evades point i when i >= j. Arguments have the names of a game file's keys.
    Curves of up to 2,500 points are exact, unless `exact` is false; longer ones are float64.

    Parameters
    ----------
    fpr, tpr : list
        Each point's rates, in any order. Other lists follow the same order.
    thresholds : list, optional
        Each point's threshold. A policy needs them.
    direction : {"higher", "lower"}, optional
        Which scores are suspicious. By default, as the thresholds run.
    rational_ratio : number
        Rational attacks for each background attack.
    intensity : {"curve", "rank", "threshold"} or list
        How strong, from 0 to 1, the attack that just evades each point is.
    max_fpr : number
        Points with more false positives may not be played.
    prevalence, volume : number, optional
        The fraction of events that are attacks, and the number of events per day.
    defender : dict, optional
        ``false_positive_cost`` or ``alarm_cost``, and ``miss_cost``: a number, a list, or
        ``{"low": ..., "high": ...}`` for one that is linear in intensity.
    attacker : dict, optional
        ``reward``, in the same forms as a miss cost, and ``penalty`` for being caught.
    attackers : list of dict, optional
        Attacker types, each with a ``name``, a ``share`` and its own parameters.
    policy : dict, optional
        Settings for `fit_policy`.
    title : str, optional
    notes, sizes, has_every_score, missed : optional
        What is known of the samples behind the curve. `load` and `from_predictions` set them.
    exact : bool
        Whether a short curve is solved in rational arithmetic.

    Attributes
    ----------
    points : Points
        The points that may be played, from the most alarms to the fewest, with each one's
        ``background`` cost, ``damage`` and ``reward``.
    shape : tuple of int
        The number of points, and of attacks with "no attack".

    Examples
    --------
    >>> game = ROCGame(fpr=[1, 0.2, 0.01], tpr=[1, 0.9, 0.4], attacker={"penalty": 5})
    >>> game.shape
    (3, 4)
    """

    _public_methods = (*CurvePayoffs._public_methods, "from_predictions", "from_functions")
    keys = (
        "title",
        "policy",
        "fpr",
        "tpr",
        "thresholds",
        "direction",
        "rational_ratio",
        "intensity",
        "max_fpr",
        "prevalence",
        "volume",
        "defender",
        "attacker",
        "attackers",
    )
    supports_discretization = True
    type_keys = ("attacker.reward", "attacker.penalty", "defender.miss_cost")

    fpr: Vector
    tpr: Vector
    thresholds: Vector | None
    direction: str
    intensity: str | Vector
    attackers: tuple[AttackerType, ...]
    has_every_score: bool  # each threshold is a score, and no score lies between two
    missed: Vector | None  # background miss cost per point, where it is not (1 - tpr) * miss_cost
    exact: bool = True
    points: Points = dataclasses.field(init=False)

    def __init__(
        self,
        *,
        fpr: Any = None,
        tpr: Any = None,
        thresholds: Any = None,
        direction: str | None = None,
        rational_ratio: Any = 1,
        intensity: Any = "curve",
        max_fpr: Any = 1,
        prevalence: Any = None,
        volume: Any = None,
        defender: Mapping[str, Any] | DefenderCosts | None = None,
        attacker: Mapping[str, Any] | AttackerIncentives | None = None,
        attackers: Any = None,
        policy: Mapping[str, Any] | PolicySettings | None = None,
        title: str = "",
        notes: Mapping[str, str] | None = None,
        sizes: ClassSizes | None = None,
        has_every_score: bool = False,
        missed: Vector | None = None,
        exact: bool = True,
    ) -> None:
        point_count = len(validate_sequence(fpr, "fpr"))
        validate_indexes(
            fpr=fpr,
            tpr=tpr,
            thresholds=thresholds,
            intensity=intensity,
            defender=defender,
            attacker=attacker,
        )
        use_rationals = exact and point_count <= MAX_EXACT_POINTS
        parse_list = partial(_parse_point_list, point_count, use_rationals)
        fpr = parse_list(fpr, "fpr", is_probability=True)
        tpr = parse_list(tpr, "tpr", is_probability=True)
        if thresholds is not None:
            thresholds = validate_sequence(thresholds, "thresholds", point_count, "point")
            thresholds = parse_thresholds(thresholds)
        if direction is not None:
            direction = parse_choice(direction, "direction", DIRECTIONS)
        order, direction = sort_curve_points(fpr, tpr, thresholds, direction)

        if is_sequence(intensity):
            intensity = parse_list(intensity, "intensity", is_probability=True)[order]
            intensity = validate_nondecreasing(intensity, "intensity")
        else:
            intensity = parse_choice(intensity, "intensity", INTENSITIES)
        super().__init__(title, notes, policy)
        self._set(
            fpr=fpr[order],
            tpr=tpr[order],
            thresholds=None if thresholds is None else thresholds[order],
            direction=direction,
            intensity=intensity,
            sizes=sizes,
            has_every_score=has_every_score,
            missed=None if missed is None else parse_list(missed, "missed")[order],
            exact=use_rationals,
        )
        costs = rational_ratio, max_fpr, prevalence, volume, defender, attacker, attackers
        self._initialize_costs(
            dict(zip(COST_KEYS, costs)), lambda values, field: parse_list(values, field)[order]
        )

    def _initialize_costs(self, settings: Mapping[str, Any], parse_list: PointListParser) -> None:
        """Set the `COST_KEYS` and the derived `points` of a game that is under construction."""
        self._initialize_event_rates(settings)
        self._set(
            defender=parse_defender_costs(settings["defender"], parse_list),
            attacker=parse_attacker_incentives(settings["attacker"], parse_list),
        )
        if self.volume is not None and self.effective_prevalence is None:
            raise InputError("volume needs prevalence, the fraction of events that are attacks")
        self._set(points=self._build_points())
        self._set_attackers(map_type_vectors(settings["attackers"], parse_list))

    def create_type_game(self, overrides: Mapping[str, Any]) -> Self:
        game = self
        if "defender.miss_cost" in overrides and self.missed is None:
            # A type's miss cost must not change the cost of background attacks.
            game = copy.copy(self)
            game._set(missed=(1 - self.tpr) * self.evaluate_schedule(self.defender.miss_cost))
        return game.replace({**overrides, "attackers": ()})

    def get_type_parameter(self, key: str) -> Any:
        value = super().get_type_parameter(key)
        return value if key == "attacker.penalty" else self.evaluate_schedule(value)

    def evaluate_schedule(self, schedule: Schedule, intensity: Vector | None = None) -> Vector:
        """Return the value of `schedule` at each point.

        `intensity` holds the intensities of a suffix of the curve; by default, of all of it.
        """
        intensity = self._compute_intensities() if intensity is None else intensity
        if isinstance(schedule, np.ndarray):
            return schedule[-len(intensity) :]
        if not isinstance(schedule, Mapping):
            return fill_like(len(intensity), schedule, self.fpr)
        low, high = map(self.cast_scalar, schedule.values())
        return low + (high - low) * intensity

    def replace(self, settings: Mapping[str, Any]) -> Self:
        settings = self._expand_overrides(settings)
        if any(key.partition(".")[0] not in COST_KEYS for key in settings):
            return super().replace(settings)
        # The curve is unchanged, so it is not validated and sorted again.
        game = self.with_provenance(self.provenance.drop_settings(settings))
        vars(game).pop("cache", None)
        costs = apply_overrides({key: getattr(self, key) for key in COST_KEYS}, settings)
        game._initialize_costs(costs, partial(_parse_point_list, len(self.fpr), self.exact))
        return game

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_score: Any,
        *,
        positive: Any = None,
        negative: Any = None,
        direction: Any = None,
        sample_weight: Any = None,
        amount: Any = None,
        attack: Any = None,
        **settings: Any,
    ) -> ThresholdGame:
        """Build a game from labelled scores, with a point per distinct score and "never alarm".

        Parameters
        ----------
        y_true : array
            Each sample's true class. All pandas arguments must have the same index.
        y_score : array or DataFrame
            With a column for each of several detectors, any of them may raise the alarm.
        positive, negative : label or list, optional
            `positive` marks the attacks, unless the labels are 0/1, -1/1 or false/true. It is also
            required if `y_true` is a Series named after the benign class, such as ``genuine``.
            Labels that are neither are left out.
        direction : {"higher", "lower"} or a list of those, optional
            Which scores are suspicious.
        sample_weight, amount, attack : array, optional
            How much each sample counts in the rates, what each attack would have cost, and its
            kind. With kinds, the attacker picks one of them.
        **settings
            A game file's other keys.

        Returns
        -------
        ROCGame, or MeasuredGame with kinds of attack or several detectors

        Examples
        --------
        >>> labels, scores = [0, 0, 1, 1], [0.1, 0.5, 0.4, 0.9]
        >>> ROCGame.from_predictions(labels, scores).shape
        (5, 6)
        >>> ROCGame.from_predictions(labels, scores, attack=["", "", "new", "old"]).shape
        (5, 3)
        """
        validate_indexes(
            y_true=y_true,
            y_score=y_score,
            sample_weight=sample_weight,
            amount=amount,
            attack=attack,
        )
        events, positive_labels = build_events_from_predictions(
            y_true, y_score, positive, negative, sample_weight, amount, attack
        )
        hint = build_direction_hint(positive_labels if positive is None else [])
        settings["notes"] = {"positive class": ", ".join(map(str, positive_labels))}
        if not events.is_single_curve:
            return build_measured_game(events, direction, hint, settings)
        arguments = settings | build_curve_arguments(events, direction, hint)
        return cls(**apply_amounts(arguments, events.attacks))

    @classmethod
    def from_functions(
        cls,
        *,
        fpr: Callable[[float], Any],
        tpr: Callable[[float], Any],
        interval: tuple[float, float] = (0, 1),
        points: int = 101,
        **settings: Any,
    ) -> ROCGame:
        """Build a game from functions of a continuous threshold, sampled at equidistant points.

        Values are rounded to 15 digits, so that ``1 - 0.9`` is one tenth.

        Parameters
        ----------
        fpr, tpr : callable
            Each rate at a threshold.
        interval : tuple of float
            The first threshold and the last.
        points : int
            How many thresholds to sample.
        **settings
            A game file's other keys. The defender's ``miss_cost`` and the attacker's ``reward``
            may be functions too, and `intensity` follows the threshold by default.

        Returns
        -------
        ROCGame

        Examples
        --------
        >>> game = ROCGame.from_functions(fpr=lambda t: (1 - t) ** 2, tpr=lambda t: 1 - t, points=3)
        >>> [str(rate) for rate in game.fpr]
        ['1', '1/4', '0']
        """
        point_count = parse_integer(points, "points", 2)
        if point_count > MAX_SAMPLED_POINTS:
            raise InputError(
                f"points is {point_count:,}, which exceeds the maximum of {MAX_SAMPLED_POINTS:,}"
            )
        grid = [float(f"{t:.15g}") for t in np.linspace(*interval, point_count)]

        def sample_functions(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: sample_functions(item) for key, item in value.items()}
            if not callable(value):
                return value
            return np.array([float(f"{float(value(t)):.15g}") for t in grid])

        arguments = {"intensity": "threshold", **settings, "fpr": fpr, "tpr": tpr}
        return cls(thresholds=np.array(grid), **sample_functions(arguments))

    def _compute_intensities(self) -> Vector:
        """Return the intensity, in [0, 1], of the attack that just evades each point."""
        if not isinstance(self.intensity, str):
            return self.intensity
        if self.intensity == "curve":
            return (self.fpr + self.tpr) / -2 + 1  # in this order NumPy reuses one array
        if self.intensity == "rank":
            return divide_integers(np.arange(len(self.fpr)), len(self.fpr), self.exact)
        thresholds = np.empty(0) if self.thresholds is None else self.thresholds
        finite = thresholds[np.isfinite(thresholds)]
        if not len(finite) or finite[0] == finite[-1]:
            raise InputError('intensity = "threshold" needs two different finite thresholds')
        values = np.clip(thresholds, finite.min(), finite.max())
        values = to_rationals(values) if self.exact else values
        return (values - values[0]) / (values[-1] - values[0])

    def _build_points(self) -> Points:
        """Return the points that satisfy `max_fpr`, with their costs and rewards."""
        first = int(np.count_nonzero(self.fpr > self.cast_scalar(self.max_fpr)))
        if first == len(self.fpr):
            raise InputError(
                f"max_fpr is {format_exact(self.max_fpr)}, but the lowest false-positive rate on "
                f"the curve is {float(self.fpr[-1]):g}"
            )
        fpr, tpr = self.fpr[first:], self.tpr[first:]
        # Intensities are defined on the whole curve, so that max_fpr changes no cost.
        intensity = self._compute_intensities()[first:]
        schedule, reward = self.defender.miss_cost, self.attacker.reward
        miss_cost = self.evaluate_schedule(schedule, intensity)
        missed = (1 - tpr) * miss_cost if self.missed is None else self.missed[first:]
        ratio = self.cast_scalar(self.rational_ratio)
        # Equal arrays are shared, since a curve may have millions of points.
        is_shared = type(reward) is type(schedule) is LinearSchedule and reward == schedule
        return Points(
            None if self.thresholds is None else self.thresholds[first:],
            fpr,
            tpr,
            intensity,
            miss_cost,
            background=fpr * self.cast_scalar(self.false_positive_cost) + missed,
            damage=miss_cost if ratio == 1 else ratio * miss_cost,
            reward=miss_cost if is_shared else self.evaluate_schedule(reward, intensity),
        )

    def cast_scalar(self, value: Number) -> Number:
        return cast_like(value, self.fpr)

    @property
    def direction_sign(self) -> int:
        """The factor, 1 or -1, that makes suspicious scores high."""
        return DIRECTION_SIGNS[self.direction]

    @property
    def alarm_operator(self) -> str:
        """The comparison of a score with a threshold that raises an alarm."""
        return ALARM_OPERATORS[self.direction]

    def create_subgame(self, indices: Indices, *, use_rationals: bool = True) -> ROCGame:
        """Return the game on the `points` at `indices`, each with its current costs and reward."""
        points = self.points
        fpr, tpr = points.fpr[indices], points.tpr[indices]
        if self.sizes and use_rationals and not self.exact:
            fpr, tpr = map(_recover_exact_rates, (fpr, tpr), self.sizes)

        def select_points(values: Vector, field: str = "") -> Vector:
            return values[-self.shape[0] :][indices]

        schedules = {
            "defender.miss_cost": self.defender.miss_cost,
            "attacker.reward": self.attacker.reward,
        }
        vectors = {k: select_points(v) for k, v in schedules.items() if isinstance(v, np.ndarray)}
        types = map_type_vectors(self.attackers, select_points)
        sections = {"defender": self.defender, "attacker": self.attacker, "attackers": types}
        uses_rates = isinstance(self.intensity, str) and self.intensity == "curve"
        return dataclasses.replace(
            self,
            fpr=fpr,
            tpr=tpr,
            thresholds=None if points.thresholds is None else points.thresholds[indices],
            intensity="curve" if uses_rates else points.intensity[indices],
            has_every_score=False,
            missed=None if self.missed is None else select_points(self.missed),
            exact=use_rationals,
            **apply_overrides(sections, vectors),
        )

    def to_float_game(self) -> ROCGame:
        """Return the same game in float64, for searches whose result is then verified exactly."""
        return dataclasses.replace(self, exact=False) if self.exact else self

    def labels(self, player: int, actions: Indices) -> list[str]:
        return format_threshold_labels(
            self.points.thresholds, self.shape[0], self.direction, player, actions
        )

    def get_short_labels(self, player: int, actions: Indices) -> list[str]:
        return format_threshold_labels(
            self.points.thresholds, self.shape[0], self.direction, player, actions, short=True
        )

    def parameters(self) -> dict[str, Any]:
        return self._collect_parameters(
            None if self.thresholds is None else self.direction, self.intensity
        )


def _parse_point_list(
    point_count: int, use_rationals: bool, values: Any, field: str, is_probability: bool = False
) -> Vector:
    """Return `values`, the setting named `field`, as a vector of length `point_count`."""
    values = validate_sequence(values, field, point_count, "point")
    return parse_vector(values, field, is_probability=is_probability, use_rationals=use_rationals)


def _recover_exact_rates(rates: Vector, size: SampleSize) -> Vector:
    """Return float `rates` as rationals over ``size.total``, if that is an integer."""
    if not isinstance(size.total, int):
        return rates
    return divide_integers(np.rint(rates * size.total).astype(int), size.total)
