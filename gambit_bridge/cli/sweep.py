"""The ``sweep`` command: parsing of ``--vary``, and output of the rows."""

import os
import re
from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial
from typing import Any

from gambit_bridge.cli.options import (
    GameSource,
    OutputTarget,
    parse_assignments,
    parse_setting_value,
    write_stdout,
)
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.rational import parse_number
from gambit_bridge.core.validation import is_name
from gambit_bridge.io.serialization import format_csv
from gambit_bridge.reports.sweep import validate_plot_dimensions
from gambit_bridge.sweeps.checkpoint import lock_output_file
from gambit_bridge.sweeps.grid import list_grid_files
from gambit_bridge.sweeps.rows import read_sweep_csv
from gambit_bridge.sweeps.sweep import Sweep, SweepTable


def _parse_grid(vary: Iterable[str]) -> dict[str, str | list[object]]:
    """Return each key in `vary`, the ``--vary`` values, with its range text or list of values."""
    grid: dict[str, str | list[object]] = {}
    for key, text in parse_assignments(vary, "--vary"):
        if key in grid:
            raise InputError(f"--vary names {key} twice")
        if ":" in text and "," not in text and not key.endswith("file"):
            grid[key] = text
        else:
            grid[key] = [
                parse_number(v, key) if isinstance(v, str) and re.fullmatch(r"\d*[./]\d+", v) else v
                for v in parse_setting_value(f"[{text}]")
            ]
    return grid


def run_sweep(
    game: str,
    vary: Iterable[str],
    source: GameSource,
    output: OutputTarget,
    executor: Executor | None,
    jobs: int | None,
    options: dict[str, Any],
) -> int:
    """Sweep the file `game` over the grid in `vary`, and return the number of failed points.

    `options` are the keyword arguments of `solve`.
    """
    grid, load_game = _parse_grid(vary), partial(source.load_game, game)
    source.validate_outputs([game], output.path, output.plot, other_inputs=list_grid_files(grid))
    if output.plot:
        validate_plot_dimensions(list(grid))
    # Column names, data settings and discretization each require a reload at every point.
    varies_data = any(key.startswith("data.") for key in grid)
    varies_names = any(
        is_name(value) for values in grid.values() if isinstance(values, list) for value in values
    )
    needs_reload = varies_names or varies_data or source.points or source.delta
    job = Sweep(load_game if needs_reload else load_game(), grid, **options)
    base_game = None if varies_data else job.base_game

    if output.path and (os.path.isfile(output.path) or not os.path.exists(output.path)):
        is_csv = output.format == "csv"
        csv_path = output.path if is_csv else f"{output.path}.partial.csv"
        with lock_output_file(output.path):
            failure_count = job.write_csv(csv_path, executor, jobs)
            if not is_csv:
                output.write_answer(SweepTable(read_sweep_csv(csv_path), base_game))
                os.remove(csv_path)
            elif output.plot:
                SweepTable(read_sweep_csv(csv_path)).save_plot(output.plot)
    elif output.format == "csv" and not output.plot and not output.path:
        failure_count = 0
        write_stdout(format_csv([job.header]))
        for row in job.iter_rows(executor, jobs):
            write_stdout(format_csv([row]))
            failure_count += job.is_error_row(row)
    else:
        frame = job.to_dataframe(executor, jobs)
        output.write_answer(SweepTable(frame, base_game))
        failure_count = int((frame["status"] != "ok").sum())
    return failure_count
