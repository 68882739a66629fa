"""The equilibrium methods of a game class. Each has a default that works on the payoff matrix."""

from functools import singledispatch
from typing import Any, ClassVar, Protocol

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.game import Game, Subgame, validate_game
from gambit_bridge.core.rational import Number
from gambit_bridge.core.result import Candidates, Commitment
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.solvers.presolve import presolve_by_dominance
from gambit_bridge.solvers.robust_stackelberg import induce_responses, solve_robust_stackelberg
from gambit_bridge.solvers.stackelberg import solve_multiple_lps


class BayesianSolver(Protocol):
    """Direct methods for a game with several attacker types."""

    def solve_nash(self, deadline: Deadline) -> Candidates: ...

    def solve_stackelberg(self, deadline: Deadline) -> Commitment | None:
        """Return the commitment, or None to leave the game to the general method."""


class Solver[G: Game]:
    """A game class registers a subclass with `register_solver` to use its own structure."""

    presolves_quickly: ClassVar[bool] = False  # without a matrix

    def compute_metrics(
        self, game: G, defender_strategy: Mix, attacker_strategy: Mix
    ) -> dict[str, float | None]:
        """Return the game class's own metrics of a profile with one attacker."""
        return {}

    def has_direct_method(self, game: G, concept: str) -> bool:
        """Return whether `solve_nash` or `solve_stackelberg` suits `game` under `concept`."""
        return False

    def create_bayesian_solver(self, game: G) -> BayesianSolver | None:
        """Return direct methods for several types. The other methods get one type's game."""
        return None

    def induce_responses(
        self, game: G, commitment: Profile, margin: Number, deadline: Deadline
    ) -> Mix | None:
        """Return a strategy that keeps the responses in `commitment` by `margin`, if found."""
        return induce_responses(game, commitment, margin, deadline)

    def presolve(self, game: G, deadline: Deadline) -> Subgame:
        """Return the rows and columns that survive strict dominance."""
        return presolve_by_dominance(game, deadline)

    def solve_nash(self, game: G, deadline: Deadline) -> Candidates:
        return Candidates(unsolved_subgame=self.presolve(game, deadline))

    def solve_stackelberg(self, game: G, deadline: Deadline) -> Profile:
        return solve_multiple_lps(game, deadline)

    def solve_at_margin(self, game: G, margin: Number, deadline: Deadline) -> Mix:
        """Return a strategy with a high worst-case utility over the responses within `margin`."""
        return solve_robust_stackelberg(game, margin, deadline)


@singledispatch
def create_solver(game: Game) -> Solver[Any]:
    """Return the methods for the class of `game`."""
    validate_game(game)
    return Solver()


def register_solver[G: Game](game_class: type[G], solver: Solver[G]) -> None:
    create_solver.register(game_class, lambda _: solver)
