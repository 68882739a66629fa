"""The result of solving a game, and the unverified solver outputs that precede it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gambit_bridge.core.answer import Answer
from gambit_bridge.core.game import Game, Subgame
from gambit_bridge.core.rational import Number, wrap_fields
from gambit_bridge.core.strategy import Equilibrium, Profile


@dataclass(frozen=True)
class Candidates:
    """Unverified Nash profiles, and whether they are proved to be all the extreme equilibria."""

    profiles: Sequence[Profile] = field(default_factory=list)
    complete: bool = False
    unsolved_subgame: Subgame | None = None  # presolved; Gambit may find further equilibria there


@dataclass(frozen=True)
class Commitment:
    """An unverified Stackelberg profile, and whether it is proved optimal."""

    profile: Profile
    is_optimal: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class Result(Answer):
    """Equilibria that have been verified on the full game.

    Attributes
    ----------
    game : Game
    concept, method : str
        The method is the one that ran.
    equilibria : tuple of Equilibrium
        Sorted by the defender's utility, lowest first.
    exact : bool
        The arithmetic was rational, and the regret is exactly zero.
    complete : bool
        The list is proved to contain every extreme Nash equilibrium.
    margin : number or None
    optimal : bool or None
        For Stackelberg: it is proved, in exact arithmetic, that no commitment is better.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.BimatrixGame(defender=[[2, 0], [0, 1]], attacker=[[0, 1], [1, 0]])
    >>> result = gb.solve(game)
    >>> len(result.equilibria), result.exact, result.complete
    (1, True, True)
    """

    game: Game
    concept: str
    method: str
    complete: bool
    equilibria: tuple[Equilibrium, ...]
    margin: Number | None = None
    optimal: bool | None = None

    def __post_init__(self) -> None:
        wrap_fields(self, "margin")

    @property
    def exact(self) -> bool:
        return self.game.exact

    def convex_sets(self) -> list[list[int]]:
        """Return the maximal Nash subsets, each as a list of indices into `equilibria`."""
        pairs = [
            (e.defender.to_key(), tuple(y.to_key() for y in e.attackers)) for e in self.equilibria
        ]
        paired_with: dict[object, set[object]] = {}
        for x, y in pairs:
            paired_with.setdefault(x, set()).add(y)
        # The attacker's strategies in a maximal set are an intersection of some of these sets.
        subsets: set[frozenset[object]] = set()
        for strategies in map(frozenset, paired_with.values()):
            subsets |= {strategies} | {
                strategies & subset for subset in subsets if strategies & subset
            }
        return sorted(
            [
                index
                for index, (x, y) in enumerate(pairs)
                if y in subset and subset <= paired_with[x]
            ]
            for subset in subsets
        )
