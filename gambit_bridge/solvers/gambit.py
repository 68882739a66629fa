"""The only module that calls pygambit, which is imported on first use because that is slow."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from io import StringIO
from typing import Any

lazy import pygambit

from gambit_bridge.core.deadline import NO_DEADLINE, Deadline
from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.import_stubs import stub_imports
from gambit_bridge.core.rational import (
    Array,
    Matrix,
    Number,
    Vector,
    format_exact,
    mpq,
    parse_number,
    to_object_array,
)
from gambit_bridge.solvers.chunked_matrix import map_row_chunks, to_integer_matrix

MAX_GAMBIT_RANGE = 2**30

type GambitGame = pygambit.Game


@cache
def _import_pygambit() -> Any:
    # These take 90% of its import time, and no solver uses them.
    with stub_imports("scipy.stats", "scipy.optimize", "pygambit.catalog"):
        import pygambit
    return pygambit


def _create_strategic_game(
    payoffs: Sequence[Matrix], format_payoff: Callable[[Number], int | str]
) -> GambitGame:
    # Gambit rounds to floats unless the arrays hold objects.
    arrays = (
        to_object_array(map(format_payoff, matrix.flat)).reshape(matrix.shape) for matrix in payoffs
    )
    return _import_pygambit().StrategicGame.from_arrays(*arrays)


def get_players(game: GambitGame) -> list[str]:
    # The only use of this attribute, which later betas of Gambit 17 replace by get_players().
    return list(game.players)


def _format_payoff(value: Number) -> int | str:
    return value if type(value) is int else str(value)


def create_gambit_game(
    payoffs: Sequence[Matrix],
    players: Sequence[str],
    labels: Sequence[Sequence[str]],
    title: str,
    description: str,
) -> GambitGame:
    """Return a strategic game from each player's `payoffs`, name and action `labels`."""
    game = _create_strategic_game(payoffs, format_exact)
    game.title, game.description = title, description
    for player, names in zip(get_players(game), labels):
        game.relabel_strategies(player, dict(zip(game.get_strategies(player), names)))
    game.relabel_players(dict(zip(get_players(game), players)))
    return game


def extract_gambit_profiles(value: Any) -> list[Any]:
    """Return the pygambit profiles in `value`: a solver's result, a list, or a single profile."""
    if hasattr(value, "equilibrium"):  # from a solver that finds at most one
        profiles = [] if value.equilibrium is None else [value.equilibrium]
    else:
        value = getattr(value, "equilibria", value)
        profiles = list(value) if isinstance(value, Sequence) else [value]
    for profile in profiles:
        if not isinstance(
            profile,
            _import_pygambit().MixedStrategyProfile | _import_pygambit().MixedBehaviorProfile,
        ):
            raise InputError(
                "expected a file or pygambit's mixed strategy profiles, "
                f"not {format_value(profile)}"
            )
    return profiles


def extract_gambit_probabilities(profile: Any) -> list[list[Any]]:
    """Return the probabilities in a pygambit `profile`, by player or by information set."""
    strategies = [profile[player] for player in get_players(profile.game)]
    if isinstance(profile, _import_pygambit().MixedBehaviorProfile):
        strategies = [strategy for behaviour in strategies for _, strategy in behaviour]
    return [[p for _, p in strategy] for strategy in strategies]


def extract_gambit_payoffs(game: GambitGame) -> list[Array]:
    """Return each player's exact payoff array in `game`."""
    return [
        to_object_array(parse_number(value, "a payoff") for value in matrix.flat).reshape(
            matrix.shape
        )
        for matrix in game.to_arrays()
    ]


def scale_for_gambit(payoffs: Matrix, deadline: Deadline = NO_DEADLINE) -> Matrix:
    """Return `payoffs` shifted and scaled to small integers if possible, and otherwise to [0, 1].

    Gambit silently overflows once payoffs span 2**31. Below that, integers are its fastest input.
    """
    low = payoffs.min()
    shifted = map_row_chunks(lambda rows: payoffs[rows] - low, payoffs.shape, deadline)
    integers = to_integer_matrix(shifted, deadline)
    if integers.max() < MAX_GAMBIT_RANGE:
        return integers
    span = shifted.max()
    return map_row_chunks(lambda rows: shifted[rows] / span, payoffs.shape, deadline)


def run_gambit_solver(
    method: str, defender_payoffs: Matrix, attacker_payoffs: Matrix
) -> list[tuple[Vector, ...]]:
    """Return the distinct equilibria that `method`, ``enummixed`` or ``lcp``, finds.

    The payoffs must come from `scale_for_gambit`. The call cannot be interrupted.
    """
    # Its floating-point mode returns non-equilibria, so it always works in rationals.
    game = _create_strategic_game([defender_payoffs, attacker_payoffs], _format_payoff)
    if method == "lcp":
        result = _import_pygambit().nash.lcp_solve(game, rational=True, stop_after=1)
    else:
        result = _import_pygambit().nash.enummixed_solve(game, rational=True)
    # Degenerate games repeat their equilibria.
    distinct = dict.fromkeys(
        tuple(map(tuple, extract_gambit_probabilities(p))) for p in result.equilibria
    )
    return [(_to_rational_vector(x), _to_rational_vector(y)) for x, y in distinct]


def parse_gambit_tree(text: str) -> GambitGame:
    return _import_pygambit().read_efg(StringIO(text))


def format_gambit_tree(game: GambitGame) -> str | None:
    """Return `game` as .efg text, or None if it is not in extensive form."""
    return game.to_efg() if isinstance(game, _import_pygambit().ExtensiveGame) else None


def run_gambit_tree_solver(text: str) -> list[tuple[Vector, ...]]:
    """Return what ``lcp`` finds for the .efg `text`, as a vector for each information set."""
    profiles = extract_gambit_profiles(
        _import_pygambit().nash.lcp_solve(parse_gambit_tree(text), rational=True)
    )
    return [
        tuple(map(_to_rational_vector, extract_gambit_probabilities(profile)))
        for profile in profiles
    ]


def _to_rational_vector(probabilities: Sequence[Fraction]) -> Vector:
    return to_object_array(mpq(p.numerator, p.denominator) for p in probabilities)
