"""Action labels that Gambit accepts, and the legend that maps them back to the full names."""

import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

from anyascii import anyascii

PLAYER_WIDTH = 24
ACTION_WIDTHS = 12, 16  # the GUI clips row labels at a smaller width than column labels
_TRAILING_DECIMAL = re.compile(r"(?<![\w.])\d+\.\d+(?:e[+-]\d+)?$")
# Gambit drops backslashes, and its versions unescape quotes and XML differently.
_REPLACEMENTS = str.maketrans({'"': "'", "\\": "/", "<": "(", ">": ")", "&": "+"})
_LEGEND_LINE = re.compile(r"Full names for player ([12]): ([^\n]*)")


def to_gambit_ascii(text: str) -> str:
    """Return `text` as one line of printable ASCII that every Gambit version reads back."""
    transliterated = anyascii(text).translate(_REPLACEMENTS)
    return " ".join("".join(c if c.isprintable() else " " for c in transliterated).split())


def create_gambit_labels(
    names: Sequence[str], action_indices: Sequence[int], width: int
) -> list[str]:
    """Return a unique ASCII label of at most `width` characters for each of `names`.

    A duplicate gets its entry of `action_indices`, counted from 1, as a suffix.
    """
    labels: dict[str, None] = {}
    for name, index in zip(names, action_indices):
        text = to_gambit_ascii(name)
        if not text or re.fullmatch(r"[\d\s.,/eE+-]*\d[\d\s.,/eE+-]*", text):
            text = f"[{text or index + 1}]"  # Gambit may not read back a numeric label
        label, suffix = _shorten_label(text, width), f"#{index + 1}"
        while label in labels:
            label, suffix = _shorten_label(text, width - len(suffix)) + suffix, suffix + "'"
        labels[label] = None
    return list(labels)


def _shorten_label(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    # A threshold is rounded, since with an ellipsis inside it would read as another number.
    if number := _TRAILING_DECIMAL.search(text):
        for digit_count in range(width, 0, -1):
            rounded = f"{text[: number.start()]}{float(number[0]):.{digit_count}g}"
            if len(rounded) <= width:
                return rounded
    # Model names differ at both ends: the author comes first, the variant last.
    prefix_length = max(width - 2, 2) // 2
    return f"{text[:prefix_length]}..{text[-max(width - 2 - prefix_length, 1) :]}"


def format_label_legend(player: int, labels: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the description line that maps `labels` to `names`, or no line if they are equal."""
    entries = [
        f"{quote(label, ' []#/')}={quote(name, '')}"
        for label, name in zip(labels, names)
        if label != name
    ]
    return [f"Full names for player {player + 1}: {';'.join(entries)}"] if entries else []


def restore_label_names(player: int, labels: Sequence[str], description: str) -> list[str]:
    """Return the full name of each of `labels`, from the legend of `player` in `description`."""
    names = {
        unquote(label): unquote(name)
        for player_number, entries in _LEGEND_LINE.findall(description)
        if int(player_number) == player + 1
        for label, _, name in (entry.partition("=") for entry in entries.strip().split(";"))
    }
    return [names.get(label, label) for label in labels]
