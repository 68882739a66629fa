"""Numbers and lists formatted for sentences and table cells. None is shown as "-"."""

from collections.abc import Sequence

from gambit_bridge.core.rational import Number


def format_percent(fraction: Number | None) -> str:
    """Return `fraction` as a percentage, which is "0%" or "100%" only for 0 or about 1."""
    if fraction is None:
        return "-"
    percent = 100 * float(fraction)
    if 0 < abs(percent) < 0.1:
        return f"{percent:.2g}%"
    if 99.995 <= percent < 100:
        return "99.99%"  # "100%" would read as certainty
    return f"{percent + 0:.2f}".rstrip("0").rstrip(".") + "%"


def format_number(value: Number | None) -> str:
    """Return a utility or cost with four decimals, or four significant digits if it is extreme."""
    if value is None:
        return "-"
    value = float(value) + 0.0  # adding 0.0 turns -0.0 into 0.0
    return f"{value:,.4f}" if value == 0 or 0.01 <= abs(value) < 1e12 else f"{value:.4g}"


def format_amount(value: Number | None) -> str:
    """Return a count or a sum of money as an integer, or in three significant digits below 100."""
    if value is None:
        return "-"
    return f"{float(value):,.0f}" if 100 <= abs(value) < 1e15 else f"{float(value) + 0.0:.3g}"


def format_saving(saving_percent: float) -> str:
    """Return `saving_percent`, which is already a percentage, with one decimal."""
    return f"{round(saving_percent, 1) + 0.0:,.1f}%"


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` with its noun. `plural` defaults to `singular` with an "s"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def join_words(items: Sequence[str], max_count: int = 4, conjunction: str = "and") -> str:
    """Return `items` as "a, b and c". Beyond `max_count` entries, the last is "N more"."""
    if len(items) > max_count:
        items = [*items[: max_count - 1], f"{len(items) - max_count + 1:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
