"""The colours, style and layout that all plots share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, cycle
from pathlib import Path

lazy from matplotlib.axes import Axes

from gambit_bridge.core.errors import import_optional
from gambit_bridge.core.validation import parse_choice
from gambit_bridge.io.files import PathLike
from gambit_bridge.io.serialization import escape_unprintable

FIGURE_OPTIONS = frozendict(figsize=(7.5, 4.6), layout="constrained")
# These are distinguishable without colour vision.
DEFENDER_COLOR, ATTACKER_COLOR, NEUTRAL_COLOR = "#0072b2", "#d55e00", "#777777"
_TYPE_COLORS = "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933", "#882255"


def iterate_agent_colors() -> Iterator[str]:
    """Return an infinite iterator: the defender's colour, then one for each attacker type."""
    return chain([DEFENDER_COLOR], cycle([ATTACKER_COLOR, *_TYPE_COLORS]))


def add_side_legend(ax: Axes, *entries: object, title: str | None = None) -> None:
    """Add a legend to the right of `ax`. `entries` are the handles and labels, if not its own."""
    ax.legend(*entries, title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def add_panel_above(ax: Axes) -> Axes:
    """Return new axes that share the x-axis of `ax` and take the top of its area."""
    if (subplot_spec := ax.get_subplotspec()) is None:
        return ax.inset_axes((0, 1.05, 1, 0.5), sharex=ax)
    rows = subplot_spec.subgridspec(2, 1, height_ratios=(2, 3))
    ax.set_subplotspec(rows[1])
    return ax.figure.add_subplot(rows[0], sharex=ax)


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the package's Matplotlib settings within the context."""
    # Labels are user input: a dollar sign is not mathtext, and a missing glyph is not an error.
    style = {"text.parse_math": False, "axes.spines.top": False, "font.size": 9.5}
    with import_optional("matplotlib", "plot").rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def parse_image_format(path: PathLike) -> str:
    """Return the image format that the suffix of `path` names, or raise `InputError`."""
    return parse_choice(Path(path).suffix[1:], "a plot's file type", ("png", "svg", "pdf", "jpg"))


def truncate_label(label: str, width: int = 30) -> str:
    """Return `label` in at most `width` printable characters, by eliding its middle."""
    label = escape_unprintable(label)
    return label if len(label) <= width else f"{label[: width // 2 - 1]}…{label[-width // 2 :]}"
