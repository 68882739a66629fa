"""The interface between a result and its output formats, and the summary of its input data."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping

lazy from matplotlib.axes import Axes

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.game import Game
from gambit_bridge.io.serialization import Columns, Document
from gambit_bridge.reports.blocks import Block, UnwrappedLine

_SCORE_COLUMNS = re.compile("label (.*?), score (.*)")


class Formatter[A](ABC):
    """The content of one class of result. `reports.output` selects it and renders the content."""

    def __init__(self, answer: A) -> None:
        self.answer = answer

    @abstractmethod
    def build_blocks(self) -> list[Block]:
        """Return the paragraphs and tables for a reader, conclusion first."""

    @abstractmethod
    def build_columns(self) -> Columns:
        """Return the tidy table for CSV and pandas."""

    @abstractmethod
    def build_document(self) -> Document:
        """Return the result as strict JSON values."""

    def draw(self, ax: Axes) -> None:
        """Plot the result on `ax`."""
        raise InputError(f"this {type(self.answer).__name__} has no plot")

    def summarize_input(self) -> list[Block]:
        """Return the line on how the data were read. By default they are the answer's game's."""
        game = getattr(self.answer, "game", None)
        return summarize_game_input(game) if isinstance(game, Game) else []


def summarize_notes(notes: Mapping[str, str], parameters: Mapping[str, object]) -> list[Block]:
    """Return a line on how a table was read, from a game's `notes` and `parameters`.

    The list is empty if the game was not read from a table.
    """
    if "data" not in notes or "columns" not in notes:
        return []
    match = _SCORE_COLUMNS.fullmatch(notes["columns"])
    parts = [
        f"labels from {match[1]!r}, scores from {match[2]!r}"
        if match
        else f"columns {notes['columns']}"
    ]
    if "positive class" in notes:
        parts.append(f"the attack class is {notes['positive class']}")
    parts += [notes[key] for key in ("samples", "layout") if key in notes]
    if "score" in notes:
        parts.append(f"the score is {notes['score']}")
    if "units" in notes:
        parts.append(f"units: {notes['units']}")
    if direction := parameters.get("direction"):
        parts.append(f"{direction} scores are suspicious")
    return [UnwrappedLine(f"Read {notes['data']}: {'; '.join(parts)}.")]


def summarize_game_input(game: Game) -> list[Block]:
    """Return the line on how the table of `game` was read, if it has one."""
    return summarize_notes(game.notes, game.parameters())
