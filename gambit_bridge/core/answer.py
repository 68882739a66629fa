"""The base class of results, with their conversions to text, JSON, tables and plots."""

from os import PathLike
from typing import Any, ClassVar

lazy import pandas as pd
lazy from matplotlib.axes import Axes

from gambit_bridge.core.documented import Documented
lazy from gambit_bridge.reports.output import (
    build_answer_document,
    create_formatter,
    plot_answer,
    render_answer,
    save_answer_plot,
)


class Answer(Documented):
    """The base of every result. These methods convert it to text, tables and plots.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> answer = gb.solve(gb.AACGame(accuracy=[0.9, 0.8], robustness=[[0], [0.5]], r_max=0.5))
    >>> answer.to_dict()["complete"], answer.to_frame()["label"].tolist()
    (True, ['model 2', 'attack 1'])
    >>> "| model 2 |" in answer.to_markdown(), "model 2 &" in answer.to_latex()
    (True, True)
    """

    _public_methods: ClassVar[tuple[str, ...]] = (
        *("to_dict", "to_json", "to_csv", "to_markdown", "to_latex", "to_frame"),
        *("plot", "save_plot"),
    )

    def to_dict(self) -> dict[str, Any]:
        """The answer as strict JSON values."""
        return build_answer_document(self)

    def to_json(self) -> str:
        """The answer as JSON text."""
        return render_answer(self, "json")

    def to_csv(self) -> str:
        """The answer as a tidy table, in CSV."""
        return render_answer(self, "csv")

    def to_markdown(self) -> str:
        """The printed answer as Markdown, with pipe tables."""
        return render_answer(self, "markdown")

    def to_latex(self) -> str:
        """The printed answer as LaTeX, to paste or input in a document that loads booktabs."""
        return render_answer(self, "latex")

    def to_frame(self) -> pd.DataFrame:
        """The answer as a tidy table, in pandas."""
        return pd.DataFrame(create_formatter(self).build_columns())

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw on the given Matplotlib axes, or on a new figure."""
        return plot_answer(self, ax)

    def save_plot(self, path: str | PathLike[str]) -> None:
        """Write the plot to a PNG, SVG or PDF file. It needs no display."""
        save_answer_plot(self, path)

    def __repr__(self) -> str:
        return render_answer(self, "text").removesuffix("\n")

    def _repr_html_(self) -> str:
        return render_answer(self, "html")
