"""Parameter grids: the Cartesian product of a list or range of values for each key."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gambit_bridge.core.errors import InputError, format_value
from gambit_bridge.core.rational import Number, parse_number
from gambit_bridge.core.validation import parse_integer, validate_sequence

MAX_GRID_POINTS = 10_000_000


@dataclass(frozen=True)
class LinearRange:
    """`count` evenly spaced rationals from `start` to `stop` inclusive, computed on demand."""

    start: Number
    stop: Number
    count: int

    def __repr__(self) -> str:
        # This spelling is part of the stored format: a checkpoint holds its digest.
        return f"Steps(start={self.start!r}, stop={self.stop!r}, count={self.count!r})"

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Number:
        if index >= self.count:
            raise IndexError(index)
        return self.start + (self.stop - self.start) * index / max(self.count - 1, 1)

    @classmethod
    def parse(cls, text: str, key: str) -> LinearRange:
        """Return the range in `text`, as START:STOP:COUNT. `key` names it in errors."""
        if text.count(":") != 2:
            raise InputError(f"{key} needs START:STOP:COUNT or a list, not {format_value(text)}")
        *bounds, count = text.split(":")
        start, stop = (parse_number(bound, key) for bound in bounds)
        return cls(start, stop, min(parse_integer(count, f"the count for {key}"), 2**62))


class ParameterGrid:
    """The points of a sweep, numbered from 0. The last key changes fastest."""

    def __init__(self, values_by_key: Mapping[str, Any]) -> None:
        self.axes = {
            key: LinearRange.parse(values, key)
            if isinstance(values, str)
            else validate_sequence(values, key)
            for key, values in values_by_key.items()
        }
        self._lengths = list(map(len, self.axes.values()))
        self.size = math.prod(self._lengths) if values_by_key else 0
        if not 0 < self.size <= MAX_GRID_POINTS:
            raise InputError(
                f"a sweep needs from 1 to {MAX_GRID_POINTS:,} points, but this grid has "
                f"{self.size:,}"
            )

    def get_settings(self, point: int) -> dict[str, object]:
        """Return the value of each key at the grid index `point`."""
        values = {}
        for (key, axis), length in zip(reversed(self.axes.items()), reversed(self._lengths)):
            point, index = divmod(point, length)
            values[key] = axis[index]
        return dict(reversed(values.items()))

    def select_points(self, points: range) -> ParameterGrid:
        """Return a copy with only the list values that `points` use, to send to a worker."""
        grid_copy, stride = copy.copy(self), 1
        grid_copy.axes = dict(self.axes)
        for key, axis in reversed(self.axes.items()):
            if not isinstance(axis, LinearRange):
                positions = range(points[0] // stride, points[-1] // stride + 1)[: len(axis)]
                grid_copy.axes[key] = {k % len(axis): axis[k % len(axis)] for k in positions}
            stride *= len(axis)
        return grid_copy

    def serialize_axes(self) -> dict[str, LinearRange | list[str]]:
        """Return the axes in a form whose repr identifies the grid."""
        return {
            key: axis if isinstance(axis, LinearRange) else list(map(str, axis))
            for key, axis in self.axes.items()
        }


def list_grid_files(grid: Mapping[str, Any]) -> list[str]:
    """Return the paths of the data files that `grid` varies over."""
    return [str(value) for key, values in grid.items() if key.endswith("file") for value in values]
