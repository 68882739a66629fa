"""The package's exceptions, and helpers that format their messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import Any


class BridgeError(Exception):
    """Base of every error that gambit-bridge raises deliberately.

    Attributes
    ----------
    exit_code : int
        The exit status of a command that fails with it.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> try:
    ...     gb.load("absent.toml")
    ... except gb.BridgeError as error:
    ...     print(error.exit_code)
    2
    """

    exit_code = 4


class InputError(BridgeError, ValueError):
    """A file, parameter or option is invalid, ambiguous or too large. Also a `ValueError`.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> try:
    ...     gb.starter("rok")
    ... except gb.InputError as error:
    ...     print(error)
    game cannot be 'rok'; did you mean 'roc'?
    """

    exit_code = 2


class UnlabelledError(InputError):
    """A table of scores has no recognised column of true class labels."""


class MissingColumnError(InputError):
    """A table lacks the column `column_name`, which the key `setting` names."""

    def __init__(self, message: str, setting: str = "", column_name: str = "") -> None:
        super().__init__(message)
        self.setting, self.column_name = setting, column_name


class AttackError(InputError):
    """The `attack` given to `fit_policy` failed, or returned something other than accuracies.

    Attributes
    ----------
    measured : list of dict
        The ``mix`` and each model's ``accuracy``, for the attacks before this one.
    game : Game
        The game with those attacks as further columns. Fit it to resume.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.9, 0.8], robustness=[[0], [0.5]], r_max=0.5)
    >>> try:
    ...     gb.fit_policy(game, attack=lambda mix: None)
    ... except gb.AttackError as error:
    ...     print(error.measured)
    []
    """

    measured: list[dict[str, dict[str, float]]]
    game: Any  # a Game, which this module cannot import


class TimeLimitError(BridgeError, TimeoutError):
    """The time limit expired before there was an answer. Also a `TimeoutError`.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.ROCGame(fpr=[1, 0.2, 0.01], tpr=[1, 0.9, 0.4])
    >>> try:
    ...     gb.compare(game, timeout=1e-9)
    ... except gb.TimeLimitError as error:
    ...     print(error)
    no answer within the time limit of 1e-09 s
    """

    exit_code = 3


class SolverError(BridgeError):
    """A solver or a worker failed, or its answer failed verification on the full game.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> issubclass(gb.SolverError, gb.BridgeError), gb.SolverError.exit_code
    (True, 4)
    """


def format_value(value: object, width: int = 60) -> str:
    """Return `value` as an error message quotes it, truncated to `width` characters."""
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def format_values(values: Iterable[object], max_count: int = 12) -> str:
    """Return the first `max_count` of `values` as a message lists them, and a count of the rest."""
    items = list(values)
    suffix = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(map(format_value, items[:max_count])) + suffix


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for the unknown `name`: the closest of `valid_names`, or a list of them."""
    valid_names = list(valid_names)
    matches = get_close_matches(name.lower()[:100], valid_names, n=1)
    return (
        f"did you mean {matches[0]!r}?" if matches else f"choose from {format_values(valid_names)}"
    )


def import_optional(module: str, extra: str) -> ModuleType:
    """Import and return `module`, or raise an `InputError` that says to install `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs {module.partition('.')[0]}: run pip install '.[{extra}]' "
            "in the gambit-bridge checkout"
        ) from error
