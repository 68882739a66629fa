"""Checking whether external profiles are equilibria, and matching them with the computed ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gambit_bridge.core.answer import Answer
from gambit_bridge.core.deadline import Deadline, use_deadline
from gambit_bridge.core.game import MAX_MATRIX_CELLS, Game, validate_game
from gambit_bridge.core.rational import Number, Vector, to_floats, wrap_fields
from gambit_bridge.core.result import Result
from gambit_bridge.core.strategy import Equilibrium, Mix, Profile
from gambit_bridge.equilibrium.dispatch import solve
from gambit_bridge.equilibrium.profile_import import ImportedProfile, import_profiles
from gambit_bridge.equilibrium.verification import (
    compute_regret_tolerance,
    compute_regrets,
    create_equilibrium,
)

_FLOAT_NOISE = 1e-15
# A profile is near an equilibrium if it meets both bounds. Regret alone would pass anything for a
# player whose payoffs are far smaller than the other's.
_NEAR_REGRET = 1e-7  # as a fraction of the game's range of payoffs: where gambit-simpdiv stops
_NEAR_DISTANCE = 0.01  # in each probability
_MAX_NEAR_CELLS = 1_000_000  # the range takes the whole matrix


def flatten_profile(game: Game, profile: Profile) -> Vector:
    """Return every agent's probabilities as one float vector."""
    sizes = game.shape[0], *(type_game.shape[1] for type_game in game.type_games)
    return np.concatenate([mix.to_floats().dense(size) for mix, size in zip(profile, sizes)])


class EquilibriumIndex:
    """A result's equilibria, sorted by a projection so that a search need not visit all."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self._points = np.array(
            [flatten_profile(result.game, e.profile) for e in result.equilibria]
        )
        # Any positive weights are correct, and irregular ones keep different points apart.
        self._weights = np.abs(np.sin(np.arange(1, self._points.shape[1] + 1) ** 2.0))
        projections = self._points @ self._weights
        self._order = projections.argsort()
        self._projections = projections[self._order]

    def find_within(self, point: Vector, errors: Vector) -> list[int]:
        """Return the indices of the equilibria within `errors` of `point` in every probability."""
        errors = errors + _FLOAT_NOISE
        projection, radius = point @ self._weights, 2 * errors @ self._weights
        low, high = self._projections.searchsorted([projection - radius, projection + radius])
        indices = self._order[low:high]
        return sorted(indices[(abs(self._points[indices] - point) <= errors).all(axis=1)].tolist())

    def find_nearest(self, point: Vector, errors: Vector) -> list[int]:
        """Return the nearest of `find_within`, as a list of at most one index."""
        indices = self.find_within(point, errors)
        return sorted(indices, key=lambda k: abs(self._points[k] - point).max())[:1]

    def excludes_box(self, point: Vector, errors: Vector) -> bool:
        """Return whether it is proved that no equilibrium is within `errors` of `point`."""
        if not (self._result.complete and self._result.game.exact):
            return False
        lows, highs = self._bounds
        errors = errors + _FLOAT_NOISE
        return not ((lows <= point + errors) & (point - errors <= highs)).all(axis=1).any()

    @cached_property
    def _bounds(self) -> tuple[Vector, Vector]:
        """The least and the greatest probabilities in each convex set."""
        vertex_sets = [self._points[members] for members in self._result.convex_sets()]
        return np.array([s.min(axis=0) for s in vertex_sets]), np.array(
            [s.max(axis=0) for s in vertex_sets]
        )


@dataclass(frozen=True)
class Deviation:
    player: int  # the index in the profile: 0 for the defender, then the attacker or each type
    action: int
    gain: Number

    def __post_init__(self) -> None:
        wrap_fields(self, "gain")


@dataclass(frozen=True)
class ProfileCheck:
    outcome: Equilibrium  # its utilities and metrics, whether it is an equilibrium or not
    is_equilibrium: bool
    is_rounded: bool  # it is an equilibrium only within its rounding error
    is_near: bool  # it is not one, but is as close as Gambit's approximate solvers come
    deviations: tuple[Deviation, ...]
    matches: tuple[int, ...]  # indices of the equilibria that it equals, rounds or is near

    @property
    def passes(self) -> bool:
        return self.is_equilibrium or self.is_near


@dataclass(frozen=True, eq=False, repr=False)
class Check(Answer):
    """Whether some profiles are Nash equilibria.

    Attributes
    ----------
    ok : bool
        Whether every profile is one, or is as near one as Gambit's approximate solvers come.
    verdicts : tuple
        For each profile: ``is_equilibrium``, ``is_rounded``, ``is_near``, its ``outcome``, and
        the ``deviations``, each with the ``player``, its better ``action`` and its ``gain``.
    ours : Result
        The computed equilibria.
    missing : list of int
        The indices of those that the profiles lack.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> import io
    >>> game = gb.BimatrixGame(defender=[[2, 0], [0, 1]], attacker=[[0, 1], [1, 0]])
    >>> checked = gb.check(game, io.StringIO("NE,1,0,1,0"))
    >>> checked.ok, checked.missing, checked.verdicts[0].deviations[0].player
    (False, [0], 1)
    """

    ours: Result
    verdicts: tuple[ProfileCheck, ...]

    @property
    def ok(self) -> bool:
        """Whether every profile is a Nash equilibrium, or is near one."""
        return all(profile_check.passes for profile_check in self.verdicts)

    @property
    def missing(self) -> list[int]:
        """The indices of the computed equilibria that the profiles lack."""
        matched = {*profile_check.matches for profile_check in self.verdicts}
        return [k for k in range(len(self.ours.equilibria)) if k not in matched]


def check(game: Game, profiles: object, *, timeout: float | None = None) -> Check:
    """Check strategy profiles on the full game, and match them with the computed equilibria.

    Parameters
    ----------
    game : Game
    profiles : path, open file, Result, or pygambit's profiles
        A file holds a .gbt workbook, the output of Gambit's tools or our JSON. pygambit's
        profiles, or its solver's result, are for ``to_gambit(game)``.
    timeout : float, optional
        In seconds.

    Returns
    -------
    Check

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> import io
    >>> game = gb.BimatrixGame(defender=[[2, 0], [0, 1]], attacker=[[0, 1], [1, 0]])
    >>> gb.check(game, io.StringIO("NE,1/2,1/2,1/3,2/3")).ok
    True
    """
    validate_game(game)
    with use_deadline(timeout) as deadline:
        # The profiles come first, because solving can return a partial list when time runs out.
        exact_checks = []
        for imported in import_profiles(game, profiles):
            deadline.check()
            exact_checks.append((imported, _check_exactly(game, imported.profile)))
        result = solve(game, timeout=None if timeout is None else deadline.get_timeout())
    checker = _ToleranceChecker(result, deadline)
    return Check(
        result,
        tuple(
            checker.apply_tolerances(imported, profile_check)
            for imported, profile_check in exact_checks
        ),
    )


def _check_exactly(game: Game, profile: Profile) -> ProfileCheck:
    """Return the check of `profile`, with no allowance for rounding."""
    if not game.exact:
        profile = tuple(mix.to_floats() for mix in profile)
    evaluations = compute_regrets(game, profile)
    deviations = tuple(
        Deviation(player, int(payoffs.argmax()), regret)
        for player, (payoffs, _, regret) in enumerate(evaluations)
        if regret > compute_regret_tolerance(game.resolve_agent(player)[0], payoffs)
    )
    _, utilities, regrets = zip(*evaluations)
    outcome = create_equilibrium(game, profile, utilities, max(regrets))
    return ProfileCheck(
        outcome, not deviations, is_rounded=False, is_near=False, deviations=deviations, matches=()
    )


class _ToleranceChecker:
    """Allows for rounding and approximate solvers, and matches a profile with `result`."""

    def __init__(self, result: Result, deadline: Deadline) -> None:
        self.result, self.game, self.deadline = result, result.game, deadline
        self.index = EquilibriumIndex(result)

    def apply_tolerances(
        self, imported: ImportedProfile, profile_check: ProfileCheck
    ) -> ProfileCheck:
        """Return `profile_check` with its matches, and accepted if it is rounded or near."""
        point = flatten_profile(self.game, imported.raw_profile)
        errors = imported.compute_error_bounds(point)
        matches = self.index.find_within(point, errors)
        if self.game.exact and not imported.rounding:
            keys = list(map(Mix.to_key, imported.raw_profile))
            matches = [
                k
                for k in matches
                if list(map(Mix.to_key, self.result.equilibria[k].profile)) == keys
            ]
        profile_check = replace(profile_check, matches=tuple(matches))
        if profile_check.is_equilibrium:
            return profile_check
        if imported.rounding and matches:
            return _accept_as_rounded(profile_check)
        self.deadline.check()
        near_errors = errors + _NEAR_DISTANCE
        rows, *columns = (len(mix.actions) for mix in imported.raw_profile)
        is_too_large = rows * sum(columns) > MAX_MATRIX_CELLS / 2
        if is_too_large or self.index.excludes_box(point, near_errors):
            return profile_check
        payoff_gaps = [
            _PayoffGaps(self.game, imported, deviation) for deviation in profile_check.deviations
        ]
        could_be_rounded = imported.rounding and all(gaps.could_vanish(0) for gaps in payoff_gaps)
        if could_be_rounded and not self.index.excludes_box(point, errors):
            return _accept_as_rounded(profile_check)
        if all(
            gaps.could_vanish(_NEAR_DISTANCE) and gaps.compute_min_regret() <= self.max_near_regret
            for gaps in payoff_gaps
        ):
            return replace(
                profile_check,
                is_near=True,
                matches=tuple(self.index.find_nearest(point, near_errors)),
            )
        return profile_check

    @cached_property
    def max_near_regret(self) -> float:
        if self.game.shape[0] * self.game.shape[1] > _MAX_NEAR_CELLS:
            return -np.inf
        matrices = [*type_game.matrices() for type_game in self.game.type_games]
        return _NEAR_REGRET * float(max(m.max() for m in matrices) - min(m.min() for m in matrices))


def _accept_as_rounded(profile_check: ProfileCheck) -> ProfileCheck:
    return replace(profile_check, is_equilibrium=True, is_rounded=True, deviations=())


class _PayoffGaps:
    """The payoff of `deviation` minus that of each action in the deviating player's support."""

    def __init__(self, game: Game, imported: ImportedProfile, deviation: Deviation) -> None:
        defender_strategy, *attacks = imported.raw_profile
        strategy = imported.raw_profile[deviation.player]
        actions = np.append(strategy.actions, deviation.action)
        if deviation.player:
            type_game = game.type_games[deviation.player - 1]
            parts = [
                (type_game.matrices((defender_strategy.actions, actions))[1].T, defender_strategy)
            ]
        else:
            parts = [
                (prior * type_game.matrices((actions, attack.actions))[0], attack)
                for prior, type_game, attack in zip(game.type_priors, game.type_games, attacks)
            ]
        gaps = [to_floats(payoffs[-1] - payoffs[:-1]) for payoffs, _ in parts]
        # True probabilities sum to 1, so errors act only on a gap's spread around its median.
        medians = [np.median(gap, axis=1) for gap in gaps]
        spreads = np.hstack([gap - median[:, None] for gap, median in zip(gaps, medians)])
        opponent_probabilities = np.concatenate([to_floats(mix.probabilities) for _, mix in parts])
        self._gaps = sum(medians) + spreads @ opponent_probabilities
        self._spreads = abs(spreads)
        self._errors = imported.compute_error_bounds(opponent_probabilities)
        self._probabilities = to_floats(strategy.probabilities)

    def _compute_min_gaps(self, distance: float) -> Vector:
        return self._gaps - self._spreads @ (self._errors + distance)

    def could_vanish(self, distance: float) -> bool:
        """Return whether moving probabilities by `distance` beyond rounding may close each gap."""
        return bool((self._compute_min_gaps(distance)[self._probabilities > distance] <= 0).all())

    def compute_min_regret(self) -> float:
        """Return the regret that rounding cannot explain."""
        return float(self._probabilities @ self._compute_min_gaps(0).clip(0))
