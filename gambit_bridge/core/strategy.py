"""Mixed strategies, profiles and verified equilibria."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gambit_bridge.core.rational import (
    ONE,
    Indices,
    Mask,
    Number,
    Vector,
    fill_like,
    to_floats,
    to_object_array,
    wrap_exact,
)


@dataclass(frozen=True, eq=False)
class Mix:
    """A mixed strategy.

    Parameters
    ----------
    actions : array of int
        The support: zero-based action indices, ascending.
    probabilities : array
        One for each of those actions.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> import numpy as np
    >>> gb.Mix(np.array([0, 2]), np.array([0.25, 0.75])).dense(3).tolist()
    [0.25, 0.0, 0.75]
    """

    actions: Indices
    probabilities: Vector

    @staticmethod
    def from_dense(probabilities: Vector, actions: Indices | None = None) -> Mix:
        """Return the strategy on the nonzero `probabilities`, which refer to `actions` if given."""
        support = np.flatnonzero(probabilities)
        return Mix(support if actions is None else actions[support], probabilities[support])

    @staticmethod
    def pure(action: int, use_rationals: bool = True) -> Mix:
        return Mix(np.array([action]), to_object_array([ONE]) if use_rationals else np.ones(1))

    def merge_supports(self, other: Mix) -> Indices:
        """Return the sorted union of both supports. ``np.union1d`` hashes, which is far slower."""
        actions = np.sort(np.concatenate([self.actions, other.actions]))
        is_first: Mask = np.diff(actions, prepend=-1) > 0
        return actions[is_first]

    def truncate_before(self, action: int) -> Mix:
        """Return the part of the strategy on indices below `action`, without normalising it."""
        count = self.actions.searchsorted(action)
        return Mix(self.actions[:count], self.probabilities[:count])

    def normalize(self) -> Mix:
        return Mix(self.actions, self.probabilities / self.probabilities.sum())

    def dense(self, size: int) -> Vector:
        """Return the probability of each of `size` actions."""
        result = fill_like(size, 0, self.probabilities)
        result[self.actions] = self.probabilities
        return result

    def compute_expectation(self, values: Vector) -> Number:
        """Return the expectation of `values`, which has an element for every action of the game."""
        return self.probabilities.dot(values[self.actions])

    def to_floats(self) -> Mix:
        return Mix(self.actions, to_floats(self.probabilities))

    def create_play(self, utility: Number) -> Play:
        return Play(self.actions, self._result_probabilities, wrap_exact(utility))

    @cached_property
    def _result_probabilities(self) -> Vector:
        """Cached, because thousands of equilibria may share one strategy."""
        return wrap_exact(self.probabilities)

    def to_key(self) -> tuple[tuple[int, Number], ...]:
        """Return a hashable, sortable value that is equal for equal strategies."""
        return tuple(zip(self.actions.tolist(), self.probabilities.tolist()))


type Profile = tuple[Mix, ...]  # the defender's strategy, then each attacker type's


@dataclass(frozen=True, eq=False)
class Play(Mix):
    """One player's strategy in an equilibrium: a `Mix`, and its expected utility.

    Attributes
    ----------
    actions, probabilities : array
    utility : number

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.BimatrixGame(defender=[[2, 0], [0, 1]], attacker=[[0, 1], [1, 0]])
    >>> play = gb.solve(game).equilibria[0].defender
    >>> list(map(str, play.probabilities)), str(play.utility)
    (['1/2', '1/2'], '2/3')
    """

    utility: Number

    def dense(self, size: int) -> Vector:
        """Return the probability of each of `size` actions."""
        return wrap_exact(super().dense(size))


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """A profile that has been verified on the full game.

    Attributes
    ----------
    defender : Play
    attacker : Play
        In a game with one attacker.
    attackers : tuple of Play
        One for each attacker type. Its actions index that type's own game.
    max_regret : number
        The largest gain from a unilateral deviation; for Stackelberg, by an attacker.
    metrics : dict
        Game-specific quantities, such as error rates.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.9, 0.8], robustness=[[0], [0.5]], r_max=0.5)
    >>> (equilibrium,) = gb.solve(game).equilibria
    >>> game.labels(1, equilibrium.attacker.actions), equilibrium.metrics["ccr"]
    (['attack 1'], 0.65)
    """

    defender: Play
    attackers: tuple[Play, ...]
    max_regret: Number
    _compute_metrics: Callable[[], dict[str, float | None]] = field(repr=False)

    @cached_property
    def metrics(self) -> Mapping[str, float | None]:
        """Game-specific quantities. Lazy, since few of thousands of equilibria are inspected."""
        return self._compute_metrics()

    @property
    def attacker(self) -> Play:
        """The attacker's strategy, in a game with at most one attacker type."""
        if len(self.attackers) > 1:
            raise AttributeError("this game has several attacker types; see `attackers`")
        return self.attackers[0]

    @property
    def profile(self) -> tuple[Play, ...]:
        return self.defender, *self.attackers
