"""Load a game from a game file, a data table or one of Gambit's files."""

import os
import tomllib
from collections.abc import Callable, Mapping
from decimal import Decimal
from importlib import resources
from pathlib import Path
from typing import Any

from gambit_bridge.core.attacker_types import apply_type_overrides
from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.game import Game, Provenance
from gambit_bridge.core.validation import (
    apply_overrides,
    convert_arrow_table,
    is_name,
    parse_choice,
    validate_keys,
)
from gambit_bridge.io.files import COMPRESSED_SUFFIXES, read_text
from gambit_bridge.io.gambit_formats import NormalFormGame, is_efg_text, parse_gbt, parse_nfg
from gambit_bridge.io.gambit_labels import restore_label_names
lazy from gambit_bridge.games.aacg.game import AACGame
lazy from gambit_bridge.games.bimatrix import BimatrixGame
lazy from gambit_bridge.games.roc.game import ROCGame
lazy from gambit_bridge.readers.robustness import read_robustness_game
lazy from gambit_bridge.readers.roc import read_roc_game

GAME_SUFFIXES = (".toml", ".nfg", ".gbt", ".efg")
_FILE_KEYS = ("file", "positive_file", "negative_file", "label_file")
_FILE_SPECIFIC_KEYS = (*_FILE_KEYS, "sheet", "decimal", "units", "layout")
_FILE_SETTINGS = tuple(f"data.{key}" for key in _FILE_KEYS)


def load(
    source: Any, *, game: str | None = None, settings: Mapping[str, object] | None = None
) -> Game:
    """Read a game from a file or a table.

    Parameters
    ----------
    source : path or DataFrame
        A TOML game file, a two-player .nfg or .gbt file, or a table of data.
    game : {"aacg", "roc"}, optional
        The game that a table is for.
    settings : dict, optional
        Override the file's values by dotted keys, as ``--set`` does.

    Returns
    -------
    Game

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> import pandas as pd
    >>> table = pd.DataFrame({"label": [0, 0, 1, 1], "score": [0.1, 0.6, 0.4, 0.9]})
    >>> int(gb.load(table, game="roc", settings={"attacker.penalty": 5}).penalty)
    5
    """
    return read_game(source, game, settings or {}, refine_grid=True)


def read_game(
    source: Any, game: str | None, settings: Mapping[str, object], *, refine_grid: bool
) -> Game:
    """Return what `load` does. Unless `refine_grid`, a measured game's grid is evenly spaced."""
    spec, base_directory = _read_game_spec(source, game, settings)
    game_class = _get_game_class(spec.pop("game"))
    # A policy stores these, so that held-out data are read in the same way as the fitting data.
    reader_settings = {
        f"data.{key}": value
        for key, value in _get_section(spec, "data").items()
        if key not in _FILE_SPECIFIC_KEYS
    }
    reader_settings |= {
        f"defender.{key}": value
        for key, value in _get_section(spec, "defender").items()
        if key in game_class.column_settings and (is_name(value) or isinstance(value, Mapping))
    }
    built_game = _build_game(game_class, spec, base_directory, refine_grid)
    return built_game.with_provenance(Provenance(reader_settings))


def _get_game_class(name: object) -> type[Game]:
    """Return the class for a game file's ``game`` key: built in, or any subclass of `Game`."""
    # Each built-in class is imported only when it is named.
    built_in: dict[str, Callable[[], type[Game]]] = {
        "aacg": lambda: AACGame,
        "roc": lambda: ROCGame,
        "bimatrix": lambda: BimatrixGame,
    }
    subclasses: dict[str, type[Game]] = {
        cls.kind: cls for cls in Game.__subclasses__() if hasattr(cls, "kind")
    }
    kind = parse_choice(name, "game", built_in | subclasses)
    return built_in[kind]() if kind in built_in else subclasses[kind]


def _build_game(
    game_class: type[Game], spec: dict[str, Any], base_directory: Path, refine_grid: bool
) -> Game:
    if game_class.kind == "aacg":
        return read_robustness_game(spec, base_directory)
    if game_class.kind == "roc":
        return read_roc_game(spec, base_directory, refine_grid=refine_grid)
    if "data" in spec:
        raise InputError(f"data settings do not apply to a {game_class.kind} game")
    return game_class(**spec)


def _get_section(spec: dict[str, Any], name: str) -> Mapping[str, Any]:
    return spec[name] if isinstance(spec.get(name), Mapping) else {}


def _read_game_spec(
    source: Any, game: str | None, settings: Mapping[str, object]
) -> tuple[dict[str, Any], Path]:
    """Return the game file's keys for the arguments of `load`, and the base of its paths."""
    source, base_directory, notes = convert_arrow_table(source), Path(), {}
    settings = {key: convert_arrow_table(value) for key, value in settings.items()}
    is_frame = hasattr(source, "columns")
    if not (is_frame or isinstance(source, str | os.PathLike)):
        raise InputError(f"expected a path or a DataFrame, not {format_value(source)}")
    suffix = "" if is_frame else Path(source).suffix.lower()
    if suffix == ".toml":
        spec, base_directory = parse_toml(read_text(source), source), Path(source).parent
    elif suffix in GAME_SUFFIXES:
        spec, notes = _read_gambit_spec(Path(source)), {"notes": {"data": Path(source).name}}
    elif suffix in COMPRESSED_SUFFIXES and Path(Path(source).stem).suffix.lower() in GAME_SUFFIXES:
        raise InputError(f"{source} is a compressed game file; decompress it first")
    elif game is None and "game" not in settings:
        if not is_frame and not Path(source).exists():
            raise InputError(f"cannot read {source}: no such file")
        raise InputError(
            f"{'a DataFrame' if is_frame else source} is read as a data table; say which game it "
            "is for, with --game aacg (accuracy and robustness) or --game roc (scores or an ROC "
            "table)"
        )
    else:
        spec = {"data": {"file": source if is_frame else Path(source)}}
    # A path in a game file is relative to that file; one in `settings`, to the working directory.
    paths = {
        key: Path(str(value)).absolute()
        for key, value in settings.items()
        if key in _FILE_SETTINGS and not hasattr(value, "columns")
    }
    spec = apply_overrides(spec, apply_type_overrides(spec.get("attackers"), {**settings, **paths}))
    if spec.setdefault("game", game) is None:
        raise InputError(f'{source} must say which game it is: game = "aacg" or game = "roc"')
    game_class = _get_game_class(spec["game"])
    spec["game"] = game_class.kind
    if game is not None and _get_game_class(game) is not game_class:
        raise InputError(f"{source} holds a game of kind {spec['game']!r}, not {game!r}")
    validate_keys(spec, ("game", "data", *game_class.keys))
    return spec | notes, base_directory


def list_input_paths(source: Any, game: str | None, settings: Mapping[str, object]) -> list[Path]:
    """Return the files that `load` may read when it is given the same arguments."""
    if Path(source).suffix.lower() in GAME_SUFFIXES[1:]:
        return [Path(source)]
    spec, base_directory = _read_game_spec(source, game, settings)
    names = map(_get_section(spec, "data").get, _FILE_KEYS)
    paths = [Path(source), *(base_directory / str(name) for name in names if name)]
    return [file for path in paths for file in expand_directory(path)]


def expand_directory(path: Path) -> list[Path]:
    """Return `path` and, if it is a RobustBench directory, the files in it that may be read."""
    return [path, *path.glob("*.json"), *path.glob("unaggregated_results*.csv")]


def parse_toml(text: str, source: object) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=Decimal)  # a float would lose the printed digits
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{source} is not valid TOML: {error}") from error


def _read_gambit_spec(path: Path) -> dict[str, Any]:
    """Return the keys of the bimatrix game in the .nfg or .gbt file at `path`."""
    text = read_text(path)
    game: NormalFormGame | str = text  # a string is a game in extensive form
    if path.suffix.lower() == ".gbt":
        game = parse_gbt(text, path)[0]
    elif not is_efg_text(text):
        game = parse_nfg(text, path)
    if isinstance(game, str):
        raise InputError(
            f"{path} is a game tree, and only a game in strategic form can be read. Use the game "
            "file that it was exported from, or export that as .nfg. Gambit's gambit-lcp solves "
            "any two-player .efg file"
        )
    rows, columns = (
        [
            name or str(k + 1)
            for k, name in enumerate(restore_label_names(player, names, game.description))
        ]
        for player, names in enumerate(game.labels)
    )
    return {
        "game": "bimatrix",
        "title": game.title,
        "players": [name or f"Player {k + 1}" for k, name in enumerate(game.players)],
        "rows": rows,
        "columns": columns,
        "defender": game.payoffs[0],
        "attacker": game.payoffs[1],
    }


def starter(game: str) -> str:
    """A commented game file that solves as it is.

    Parameters
    ----------
    game : {"aacg", "roc"}

    Returns
    -------
    str
        The file's text, in TOML.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> 'game = "roc"' in gb.starter("roc")
    True
    """
    file = resources.files(__package__).joinpath(f"starter_{_get_game_class(game).kind}.toml")
    if not file.is_file():
        raise InputError(f"there is no starter file for a {game} game")
    return file.read_text("utf-8")
