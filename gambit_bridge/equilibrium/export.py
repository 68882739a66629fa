"""Exporting a game to Gambit, within its size limits: pygambit, .nfg, .efg and GUI workbooks."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path

import numpy as np

from gambit_bridge.core.answer import Answer
from gambit_bridge.core.deadline import report_stage
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import MAX_MATRIX_CELLS, Game, Subgame, validate_game
from gambit_bridge.core.rational import Array
from gambit_bridge.core.strategy import Profile
from gambit_bridge.core.validation import parse_choice
from gambit_bridge.equilibrium.dispatch import presolve_game, solve
from gambit_bridge.io.files import PathLike, write_text
from gambit_bridge.io.gambit_formats import ExtensiveFormGame, NormalFormGame, format_gbt
from gambit_bridge.io.gambit_labels import (
    ACTION_WIDTHS,
    PLAYER_WIDTH,
    create_gambit_labels,
    format_label_legend,
    to_gambit_ascii,
)
from gambit_bridge.io.serialization import build_data_notes, format_scaling_notes, format_setting
from gambit_bridge.solvers.bayesian_nash import (
    MAX_LEAVES,
    MAX_PURE_STRATEGIES,
    build_strategic_form,
    compute_type_matrices,
    count_pure_strategies,
    split_by_type,
    weight_by_priors,
)
from gambit_bridge.solvers.gambit import (
    MAX_GAMBIT_RANGE,
    GambitGame,
    create_gambit_game,
    parse_gambit_tree,
)
from gambit_bridge.solvers.nash import estimate_enumeration_seconds
from gambit_bridge.solvers.robust_stackelberg import round_strategy

_GUI_SECONDS = 60
_MAX_SUGGESTED_POINTS = 8  # Gambit enumerates this many in about a second


def fits_gui(row_count: int, *column_counts: int) -> bool:
    """Whether the GUI enumerates a game in time. There is one column count per attacker type."""
    return estimate_enumeration_seconds(row_count, prod(column_counts)) <= _GUI_SECONDS


def _find_size_error(row_count: int, *column_counts: int, is_tree: bool) -> str | None:
    """Return why a game with these action counts exceeds a format's limit, or None."""
    if is_tree:
        if (leaf_count := row_count * sum(column_counts)) > MAX_LEAVES:
            return f"the game's tree has {leaf_count:,} leaves; the limit is {MAX_LEAVES:,}"
    elif (column_count := prod(column_counts)) > MAX_PURE_STRATEGIES and len(column_counts) > 1:
        return (
            f"in strategic form the attacker has {column_count:,} strategies, one for each choice "
            f"of an action for every type; the limit is {MAX_PURE_STRATEGIES:,}"
        )
    elif row_count * column_count > MAX_MATRIX_CELLS:
        return (
            f"a {row_count:,}×{column_count:,} payoff matrix exceeds the limit of "
            f"{MAX_MATRIX_CELLS:,} cells"
        )
    return None


def _is_within_file_limit(*action_counts: int, is_tree: bool) -> bool:
    return _find_size_error(*action_counts, is_tree=is_tree) is None


def suggest_points(game: Game, is_small_enough: Callable[..., bool]) -> str:
    """Return a ``--points`` option under which `game` `is_small_enough`, or an empty string."""
    if not game.supports_discretization:
        return ""
    for count in range(min(game.shape[0] - 1, _MAX_SUGGESTED_POINTS), 1, -1):
        # Each type has an attack per point, and no attack.
        if is_small_enough(count, *[count + 1] * len(game.type_games)):
            is_discretized = game.provenance.discretised_from
            replaced = " in place of the given --points or --delta" if is_discretized else ""
            return f"--points {count}{replaced}"
    return ""


def validate_export_size(game: Game, subgame: Subgame, *, is_tree: bool) -> None:
    """Raise `InputError` if `subgame` is too large for a tree, or for a payoff table."""
    action_counts = list(map(len, subgame))
    if not (error := _find_size_error(*action_counts, is_tree=is_tree)):
        return
    if _is_within_file_limit(*action_counts, is_tree=not is_tree):
        hint = "Export an .nfg" if is_tree else "Export an .efg, which has a move for each type"
    elif option := suggest_points(game, functools.partial(_is_within_file_limit, is_tree=is_tree)):
        hint = f"Shrink it with {option}"
    elif option := suggest_points(game, functools.partial(_is_within_file_limit, is_tree=True)):
        hint = f"Export an .efg with {option}"
    else:
        hint = "Give the game fewer actions"
    raise InputError(f"{error}. {hint}")


@dataclass(frozen=True, eq=False, repr=False)
class Export(Answer):
    """What was written, and what to know before opening it.

    Attributes
    ----------
    game : Game
    path : Path
    shape : tuple of int
        The rows and columns in strategic form.
    reduced : bool
        Whether dominated actions were left out.
    powers : tuple of int
        The power of ten that each player's payoffs were divided by.
    is_too_large : bool
        Whether Gambit's GUI would take over a minute to enumerate the game.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> import pathlib, tempfile
    >>> directory = tempfile.TemporaryDirectory()
    >>> game = gb.ROCGame(fpr=[1, 0.2, 0.01], tpr=[1, 0.9, 0.4])
    >>> written = gb.export(game, pathlib.Path(directory.name, "game.nfg"))
    >>> written.shape, written.is_too_large
    ((3, 4), False)
    >>> directory.cleanup()
    """

    game: Game
    path: Path
    shape: tuple[int, int]
    reduced: bool
    powers: tuple[int, ...]

    @property
    def is_too_large(self) -> bool:
        """Whether the GUI would take over a minute to enumerate the game."""
        return not fits_gui(*self.shape)


def scale_by_power_of_ten(payoffs: Array) -> tuple[Array, int]:
    """Return `payoffs` within Gambit's range, and the power of ten that they were divided by."""
    payoff_range = max(payoffs.max(), 0) - min(payoffs.min(), 0)
    if payoff_range < MAX_GAMBIT_RANGE:
        return payoffs, 0
    power = len(str(int(payoff_range))) - 3
    return payoffs / 10**power, power


class _GambitData:
    """The scaled payoffs, labels and description of `subgame`, in forms that Gambit accepts."""

    def __init__(self, game: Game, subgame: Subgame, payoffs: Iterable[Array]) -> None:
        self.payoffs, self.powers = zip(*map(scale_by_power_of_ten, payoffs))
        self.players = create_gambit_labels(game.players, [0, 1], PLAYER_WIDTH)
        self.title = to_gambit_ascii(game.title) or f"{game.kind} game"
        sentences = [
            f"{game.kind} game from gambit-bridge.",
            *(f"{key} = {format_setting(value)};" for key, value in game.parameters().items()),
            *(f"{key}: {text};" for key, text in build_data_notes(game).items() if len(text) < 300),
        ]
        if list(map(len, subgame)) != list(map(len, game.list_agent_actions())):
            sentences.append("Reduced from {}x{} by strict dominance.".format(*game.shape))
        sentences += format_scaling_notes(self.players, self.powers)
        lines, self.labels = [to_gambit_ascii(" ".join(sentences))], []
        for agent_index, actions in enumerate(subgame):
            agent_game, player = game.resolve_agent(agent_index)
            short_labels = agent_game.get_short_labels(player, actions)
            self.labels.append(
                create_gambit_labels(short_labels, actions.tolist(), ACTION_WIDTHS[player])
            )
            if short_labels == agent_game.labels(player, actions):  # the user's own names
                lines += format_label_legend(player, self.labels[-1], short_labels)
        self.description = "\n".join(lines)


def build_strategic_payoffs(game: Game, subgame: Subgame) -> list[Array]:
    """Return both players' matrices of `subgame`, in which a column is an action for each type."""
    validate_export_size(game, subgame, is_tree=False)
    if len(game.attackers) < 2:
        return [matrix for (matrix,) in compute_type_matrices(game, subgame)]
    return [
        build_strategic_form(weight_by_priors(game, matrices))
        for matrices in compute_type_matrices(game, subgame)
    ]


def _build_normal_form(game: Game, subgame: Subgame) -> tuple[NormalFormGame, tuple[int, ...]]:
    """Return the .nfg form of `subgame`, and each player's scaling power."""
    data = _GambitData(game, subgame, build_strategic_payoffs(game, subgame))
    rows, *columns = data.labels
    column_labels = [" | ".join(actions) for actions in product(*columns)]
    return NormalFormGame(
        data.title, data.players, [rows, column_labels], data.description, data.payoffs
    ), data.powers


def build_extensive_form(game: Game, subgame: Subgame) -> tuple[ExtensiveFormGame, tuple[int, ...]]:
    """Return the .efg form of `subgame`, and each player's scaling power."""
    validate_export_size(game, subgame, is_tree=True)
    data = _GambitData(game, subgame, map(np.hstack, compute_type_matrices(game, subgame)))
    payoffs = list(zip(*(split_by_type(matrix, subgame) for matrix in data.payoffs)))
    names = [attacker_type.name for attacker_type in game.attackers] or game.players[1:]
    type_labels = create_gambit_labels(names, range(len(names)), PLAYER_WIDTH)
    priors = [attacker_type.share for attacker_type in game.attackers]
    efg = ExtensiveFormGame(
        data.title, data.players, type_labels, priors, data.labels, data.description, payoffs
    )
    return efg, data.powers


def _select_subgame(game: Game, reduce: bool) -> Subgame:
    validate_game(game)
    return presolve_game(game) if reduce else game.list_agent_actions()


def to_gambit(game: Game, *, reduce: bool = False) -> GambitGame:
    """Return a labelled pygambit game with exact payoffs, scaled only where Gambit would overflow.

    Parameters
    ----------
    game : Game
    reduce : bool
        Leave out the strictly dominated actions. The Nash equilibria are the same.

    Returns
    -------
    pygambit.Game
        A tree with a chance move for several attacker types, and otherwise a table.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> import pygambit
    >>> game = gb.BimatrixGame(defender=[[2, 0], [0, 1]], attacker=[[0, 1], [1, 0]])
    >>> gb.check(game, pygambit.nash.enummixed_solve(gb.to_gambit(game))).ok
    True
    """
    subgame = _select_subgame(game, reduce)
    if len(game.attackers) > 1:
        return parse_gambit_tree(build_extensive_form(game, subgame)[0].to_text())
    data = _build_normal_form(game, subgame)[0]
    return create_gambit_game(data.payoffs, data.players, data.labels, data.title, data.description)


def export(
    game: Game, path: PathLike, *, reduce: bool = False, timeout: float | None = None
) -> Export:
    """Write a game for Gambit's GUI and tools.

    Parameters
    ----------
    game : Game
    path : path
        An .nfg table, an .efg tree, or a .gbt workbook with the equilibria as its profiles.
    reduce : bool
        Leave out the strictly dominated actions. The Nash equilibria are the same.
    timeout : float, optional
        In seconds, for finding a workbook's equilibria.

    Returns
    -------
    Export

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> import pathlib, tempfile
    >>> directory = tempfile.TemporaryDirectory()
    >>> game = gb.BimatrixGame(defender=[[2, 0], [0, 1]], attacker=[[0, 1], [1, 0]])
    >>> gb.check(game, gb.export(game, pathlib.Path(directory.name, "game.gbt")).path).ok
    True
    >>> directory.cleanup()
    """
    suffix = parse_choice(Path(path).suffix, "an export's file type", (".nfg", ".efg", ".gbt"))
    subgame = _select_subgame(game, reduce)
    report_stage("Writing the payoff matrix")
    if suffix == ".efg":
        efg, powers = build_extensive_form(game, subgame)
        text = efg.to_text()
    else:
        table, powers = _build_normal_form(game, subgame)
        text = (
            table.to_text() if suffix == ".nfg" else _format_workbook(game, subgame, table, timeout)
        )
    write_text(path, text)
    return Export(
        game, Path(path), (len(subgame[0]), count_pure_strategies(subgame)), reduce, powers
    )


def _format_workbook(
    game: Game, subgame: Subgame, table: NormalFormGame, timeout: float | None
) -> str:
    """Return a .gbt workbook of `table`, with the equilibria of `game` as its profiles."""

    def flatten_profile(profile: Profile) -> Array:
        defender_vector, *attacker_vectors = (
            (mix if game.exact else round_strategy(mix, True)).dense(len(all_actions))[indices]
            for mix, all_actions, indices in zip(profile, game.list_agent_actions(), subgame)
        )
        return np.concatenate([defender_vector, functools.reduce(np.kron, attacker_vectors)])

    result = solve(game, timeout=timeout)
    description = "All extreme equilibria" if result.complete else "Some equilibria"
    profiles = (flatten_profile(e.profile) for e in result.equilibria)
    return format_gbt(table, f"{description}, from gambit-bridge", profiles)
