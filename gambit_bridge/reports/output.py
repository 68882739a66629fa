"""The formatter for each class of result, and the output formats that are built from it."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

lazy from matplotlib.axes import Axes

from gambit_bridge.core.errors import import_optional
from gambit_bridge.io.files import PathLike, format_json, open_atomic
from gambit_bridge.io.serialization import FORMAT_VERSION, Document, format_csv
from gambit_bridge.reports.charts import FIGURE_OPTIONS, parse_image_format, use_plot_style
from gambit_bridge.reports.formatter import Formatter
from gambit_bridge.reports.renderers import render_html, render_latex, render_markdown, render_text
lazy from gambit_bridge.reports.comparison import ComparisonFormatter
lazy from gambit_bridge.reports.discretization import DiscretizationFormatter, PairsFormatter
lazy from gambit_bridge.reports.gambit_files import CheckFormatter, ExportFormatter
lazy from gambit_bridge.reports.policy import (
    EvaluationFormatter,
    StoredPolicyFormatter,
    WatchFormatter,
)
lazy from gambit_bridge.reports.regimes import RegimesFormatter
lazy from gambit_bridge.reports.result import BatchFormatter, ResultFormatter
lazy from gambit_bridge.reports.sweep import SweepFormatter

# Class names and lambdas, unlike singledispatch, import only the formatter that is selected.
_FORMATTER_CLASSES: dict[str, Callable[[], type[Formatter[Any]]]] = {
    "Batch": lambda: BatchFormatter,
    "Check": lambda: CheckFormatter,
    "Comparison": lambda: ComparisonFormatter,
    "Discretization": lambda: DiscretizationFormatter,
    "Evaluation": lambda: EvaluationFormatter,
    "Export": lambda: ExportFormatter,
    "Pairs": lambda: PairsFormatter,
    "Policy": lambda: StoredPolicyFormatter,
    "Regimes": lambda: RegimesFormatter,
    "Result": lambda: ResultFormatter,
    "SweepTable": lambda: SweepFormatter,
    "Watch": lambda: WatchFormatter,
}
_BLOCK_RENDERERS = {
    "text": render_text,
    "html": render_html,
    "markdown": render_markdown,
    "latex": render_latex,
}


def create_formatter[A](answer: A) -> Formatter[A]:
    """Return the formatter for the class of `answer`, or for its nearest base class with one."""
    for answer_class in type(answer).__mro__:
        if get_formatter_class := _FORMATTER_CLASSES.get(answer_class.__name__):
            return get_formatter_class()(answer)
    raise TypeError(f"no formatter is registered for {type(answer).__name__}")


def build_answer_document(answer: object) -> Document:
    """Return `answer` as strict JSON values, with the format version."""
    return {"format_version": FORMAT_VERSION, **create_formatter(answer).build_document()}


def render_answer(answer: object, output_format: str) -> str:
    """Return `answer` in `output_format`: json, csv, text, html, markdown or latex."""
    if output_format == "json":
        return format_json(build_answer_document(answer))
    formatter = create_formatter(answer)
    if output_format == "csv":
        columns = formatter.build_columns()
        return format_csv([list(columns), *zip(*columns.values())])
    blocks = [*formatter.summarize_input(), *formatter.build_blocks()]
    return _BLOCK_RENDERERS[output_format](blocks) + "\n"


def plot_answer(answer: object, ax: Axes | None = None) -> Axes:
    """Plot `answer` on `ax`, or on a new pyplot figure, and return the axes."""
    with use_plot_style():
        ax = ax or import_optional("matplotlib.pyplot", "plot").subplots(**FIGURE_OPTIONS)[1]
        ax.spines[["top", "right"]].set_visible(False)
        create_formatter(answer).draw(ax)
    return ax


def render_image(answer: object, image_format: str = "png") -> bytes:
    """Return the plot of `answer` as the bytes of an image file. It needs no display."""
    buffer = BytesIO()
    with use_plot_style():
        figure = import_optional("matplotlib.figure", "plot").Figure(**FIGURE_OPTIONS)
        plot_answer(answer, figure.subplots())
        figure.savefig(buffer, format=image_format, dpi=150)
    return buffer.getvalue()


def save_answer_plot(answer: object, path: PathLike) -> None:
    """Write the plot of `answer` to `path`, whose suffix selects the image format."""
    image = render_image(answer, parse_image_format(path))
    with open_atomic(path) as file:
        file.write(image)
