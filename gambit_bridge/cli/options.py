"""Options shared by the commands. Imports are lazy, so that --help does not load NumPy."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import wraps
from pathlib import Path
from typing import Any
lazy from concurrent.futures import Executor

import click

import gambit_bridge as gb
from gambit_bridge.core.deadline import use_deadline
from gambit_bridge.core.errors import InputError, format_value, import_optional
lazy from gambit_bridge.core.answer import Answer
lazy from gambit_bridge.io.files import infer_output_format, validate_suffix, write_text
lazy from gambit_bridge.readers.game_file import expand_directory, list_input_paths, parse_toml
lazy from gambit_bridge.reports.charts import parse_image_format
lazy from gambit_bridge.reports.output import render_answer
lazy from gambit_bridge.reports.progress import stop_progress_display

type Command = Callable[..., None]
type Decorator = Callable[[Command], Command]

OUTPUT_FORMATS = ("text", "json", "csv", "markdown", "latex")
_SIGPIPE_EXIT_CODE = 141  # what a shell reports for any command that SIGPIPE ends


def parse_setting_value(text: str) -> Any:
    """Return `text` parsed as a TOML value, or else as a list of unquoted strings or a string."""
    try:
        return parse_toml(f"value = {text}", "a setting")["value"]
    except InputError:
        # The shell may have removed the quotes of a list's items.
        is_list = text.startswith("[") and text.endswith("]")
        return [item.strip() for item in text[1:-1].split(",")] if is_list else text


def parse_assignments(texts: Iterable[str], option: str) -> Iterator[tuple[str, str]]:
    """Yield the key and value of each KEY=VALUE in `texts`. `option` names them in errors."""
    for text in texts:
        key, separator, value = text.partition("=")
        if not separator:
            raise InputError(f"{option} needs KEY=VALUE, not {format_value(text)}")
        yield key.strip(), value.strip()


@dataclass
class GameSource:
    """The options that determine how a GAME argument is loaded."""

    kind: str | None
    assignments: tuple[str, ...]
    points: int | None
    delta: str | None
    spacing: str
    # --timeout also covers loading, which selects the grid of a game with attacker types.
    seconds: float | None = field(
        default_factory=lambda: click.get_current_context().params.get("timeout")
    )

    @property
    def settings(self) -> dict[str, object]:
        return {
            key: parse_setting_value(value)
            for key, value in parse_assignments(self.assignments, "--set")
        }

    def load_game(self, path: str, overrides: dict[str, object] | None = None) -> gb.Game:
        """Return the game at `path`, with ``--set`` and then `overrides` applied."""
        with use_deadline(self.seconds):
            game = gb.load(path, game=self.kind, settings=self.settings | (overrides or {}))
        if self.points is None and self.delta is None:
            return game
        return gb.discretize(game, points=self.points, delta=self.delta, spacing=self.spacing).game

    def validate_outputs(
        self, games: Iterable[str], *output_paths: str | None, other_inputs: Iterable[str] = ()
    ) -> None:
        """Reject `output_paths` that cannot be written, or that would overwrite an input.

        The inputs are `games`, the data files that they name, and `other_inputs`.
        """
        for output_path in filter(None, output_paths):
            if not Path(output_path).parent.is_dir() or Path(output_path).is_dir():
                raise InputError(
                    f"cannot write {output_path}: it is a directory, or its parent does not exist"
                )
            if not os.path.exists(output_path):
                continue
            input_paths = [*map(str, expand_directory(Path(other))) for other in other_inputs]
            input_paths += games
            for game in games:
                with suppress(InputError):  # it is reported when the game is loaded
                    input_paths += map(str, list_input_paths(game, self.kind, self.settings))
            if any(
                os.path.exists(path) and os.path.samefile(path, output_path) for path in input_paths
            ):
                raise InputError(f"{output_path} is an input; writing there would overwrite it")


@dataclass
class OutputTarget:
    """The format and path of a command's output, and the path of its plot."""

    format: str | None
    path: str | None
    plot: str | None = None

    def __post_init__(self) -> None:
        path = self.path or ""
        suffix_format = infer_output_format(path)
        if suffix_format in OUTPUT_FORMATS and suffix_format != "text":
            self.format = self.format or suffix_format  # an explicit --format takes precedence
        else:
            # The hint for x.csv.gz must name .csv, not .txt.
            stem_format = infer_output_format(Path(path).stem)
            default_format = stem_format if stem_format in OUTPUT_FORMATS else "text"
            validate_suffix(path, self.format or default_format)
            self.format = self.format or "text"
        if self.plot:
            parse_image_format(self.plot)
            import_optional("matplotlib", "plot")

    def write_answer(self, answer: Answer) -> None:
        text = render_answer(answer, self.format or "text")
        if self.plot:
            answer.save_plot(self.plot)
        if self.path:
            write_text(self.path, text)
        else:
            write_stdout(text)


def write_stdout(text: str) -> None:
    """Write `text` as UTF-8, whatever the locale, after clearing the progress bar."""
    stop_progress_display()
    data = memoryview(text.encode(errors="replace"))
    try:
        while data:  # an unbuffered stream may write only a part
            data = data[sys.stdout.buffer.write(data) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        with suppress(OSError):  # or Python would flush again at exit, and change the status
            sys.stdout.close()
        if isinstance(error, BrokenPipeError):  # the reader closed the pipe, as `head` does
            sys.exit(_SIGPIPE_EXIT_CODE)
        raise InputError(f"cannot write to standard output: {error.strerror}") from error


def _group_options(
    name: str, group_type: type[GameSource | OutputTarget], *options: Decorator
) -> Decorator:
    """Return a decorator that adds `options`, and passes them as one `group_type` named `name`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call_with_group(**values: Any) -> None:
            group_values = {
                f.name: values.pop(f.name) for f in fields(group_type) if f.name in values
            }
            command(**values, **{name: group_type(**group_values)})

        for option in reversed(options):
            option(call_with_group)
        return call_with_group

    return decorate


def _create_choice(*choices: str) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


source_options = _group_options(
    "source",
    GameSource,
    click.option(
        "--game",
        "kind",
        type=_create_choice("aacg", "roc"),
        help="The game that a data table is for.",
    ),
    click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="KEY=VALUE",
        help="Override a key of the game file. Repeatable.",
    ),
    click.option("--points", type=int, metavar="N", help="ROC: keep only N points of the curve."),
    click.option(
        "--spacing",
        type=_create_choice("saving", "paper"),
        default="saving",
        show_default=True,
        help="How --points chooses them.",
    ),
    click.option(
        "--delta", metavar="D", help="ROC: keep enough points that costs are off by at most 2D."
    ),
)
_OUTPUT_OPTIONS = (
    click.option(
        "--format",
        type=_create_choice(*OUTPUT_FORMATS),
        help="Default: that of the output file's suffix, or text.",
    ),
    click.option(
        "-o",
        "--output",
        "path",
        metavar="FILE",
        help="Write the result here, not to standard output.",
    ),
)
output_options = _group_options("output", OutputTarget, *_OUTPUT_OPTIONS)
output_and_plot_options = _group_options(
    "output",
    OutputTarget,
    *_OUTPUT_OPTIONS,
    click.option("--plot", metavar="FILE", help="Save a plot: .png, .svg or .pdf."),
)

game_argument = click.argument("game")
timeout_option = click.option(
    "--timeout", type=float, metavar="SECONDS", help="Time limit for each game."
)
margin_option = click.option(
    "--margin",
    metavar="SHARE",
    help="Stackelberg: hold against every attack within this share of the attacker's best.",
)
max_thresholds_option = click.option(
    "--max-thresholds", type=int, metavar="N", help="Maximum thresholds in a policy. Default: 100."
)
resamples_option = click.option(
    "--resamples", type=int, metavar="N", help="Bootstrap resamples; 0 for none. Default: 200."
)
seed_option = click.option("--seed", type=int, help="Seed of the bootstrap. Default: 0.")
concept_option = click.option(
    "--concept",
    type=_create_choice("nash", "stackelberg"),
    help="Default: nash, except for a policy.",
)


def batch_solve_options(command: Command) -> Command:
    """Add the options that ``solve`` and ``sweep`` share to `command`."""
    options = [
        concept_option,
        click.option(
            "--method",
            type=_create_choice("auto", "enummixed", "lcp", "direct", "lp", "milp"),
            help="Default: auto. lp and milp are for Stackelberg.",
        ),
        margin_option,
        timeout_option,
        source_options,
        output_and_plot_options,
        click.option(
            "-j",
            "--jobs",
            type=int,
            metavar="N",
            help="Worker processes. Default: all cores, on long jobs.",
        ),
        click.option(
            "--scheduler", metavar="ADDRESS", help="Run on the Dask scheduler at this address."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def create_output_option(description: str) -> Decorator:
    return click.option(
        "-o", "--output", "output_path", metavar="FILE", required=True, help=description
    )


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the `options` that the user set, so that only the Python API defines defaults."""
    return {name: value for name, value in options.items() if value is not None}


@contextmanager
def open_dask_executor(address: str | None) -> Iterator[Executor | None]:
    """Yield an executor on the Dask scheduler at `address`, or None without an address."""
    if address is None:
        yield None
        return
    distributed = import_optional("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield client.get_executor(pure=False)
