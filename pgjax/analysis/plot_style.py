"""The style that all figures share. No global matplotlib setting changes, and no window opens."""

import contextlib
import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import matplotlib
import numpy as np
import pandas as pd
from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pgjax.analysis.comparison import SweepComparison
from pgjax.errors import InputError

type UserAxes = Axes | Sequence[Axes] | np.ndarray  # one for each panel

# Distinguishable under the common kinds of colour blindness.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#777777"]
LINE_STYLES = ["-", (0, (4, 1.5)), (0, (6, 1.2, 1.2, 1.2)), (0, (1.2, 1))]
MAX_PANELS = 12
CHARACTER_WIDTH_INCHES = 0.065
_RC_PARAMS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "grid.color": "#ebebeb",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # TrueType; publishers reject Type 3 fonts
    "text.usetex": False,
    "text.parse_math": True,
}


@contextlib.contextmanager
def use_plot_style() -> Iterator[None]:
    """A context manager, or a decorator, that applies the style."""
    with matplotlib.rc_context(_RC_PARAMS):
        yield


class LineStyle(NamedTuple):
    colour: str
    dashes: Any  # one of `LINE_STYLES`


class CaptionedFigure(Figure):
    """A matplotlib figure that keeps its style when it is saved or displayed.

    Attributes:
        caption: what the figure shows, and the counts of its runs.
    """

    caption = ""
    savefig = use_plot_style()(Figure.savefig)

    def to_bytes(self, file_format: str, **options: object) -> bytes:
        """The content of an image file. `options` are those of `savefig`."""
        self.savefig(buffer := io.BytesIO(), format=file_format, **options)  # type: ignore[arg-type]
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png", dpi=120)


class Panels:
    """A plot's axes: a user's, or a new grid as wide as a page's text, or narrower for one panel.

    `height` is in inches for each row, and `size` replaces the size of a new figure.
    """

    def __init__(
        self,
        count: int,
        user_axes: UserAxes | None,
        height: float = 2.3,
        max_columns: int = 3,
        size: tuple[float, float] | None = None,
    ) -> None:
        self.is_new = user_axes is None
        self.axes: list[Axes] = list(np.ravel(np.array(user_axes, object)))
        if self.is_new:
            column_count = min(2 if count == 4 else count, max_columns)
            row_count = math.ceil(count / column_count)
            default_size = (7, height * row_count) if count > 1 else (4.8, max(height, 3))
            figure = CaptionedFigure(figsize=size or default_size, layout="constrained")
            self.axes = [figure.add_subplot(row_count, column_count, i + 1) for i in range(count)]
        elif len(self.axes) != count or not all(isinstance(ax, Axes) for ax in self.axes):
            raise InputError(f"ax must have one matplotlib Axes for each of {count} panels")
        self.figure = cast(CaptionedFigure, self.axes[0].get_figure(root=True))

    def add_legend(self, lines: dict[str, Line2D]) -> None:
        """Below a new figure's panels, which keep their size; or in a user's first axes."""
        labels = [escape_mathtext(name, 70) for name in lines]
        if not self.is_new:
            self.axes[0].legend(lines.values(), labels)
            return
        width, height = self.figure.get_size_inches()
        text_lines = [line for label in labels for line in label.split("\n")]
        column_width = CHARACTER_WIDTH_INCHES * max(map(len, text_lines), default=0) + 0.55
        columns = max(1, int(width / column_width))
        self.figure.set_size_inches(width, height + 0.17 * math.ceil(len(text_lines) / columns))
        if lines:
            self.figure.legend(lines.values(), labels, loc="outside lower center", ncols=columns)

    def set_caption(self, caption: str) -> CaptionedFigure:
        """Returns the figure."""
        self.figure.caption = caption
        return self.figure


def assign_line_styles(comparison: SweepComparison, indices: pd.Index) -> dict[str, LineStyle]:
    """By the label of these points, of which at most `len(COLOURS)` are distinct.

    With several varied factors, the first gives the colour and the others the dashes. With one, it
    gives both, so that lines stay distinguishable where they coincide, and in greyscale.
    """
    labels = comparison.points["label"][indices].drop_duplicates()
    rows = [{k: repr(x) for k, x in comparison.factors[index].items()} for index in labels.index]
    factors = pd.DataFrame(rows, labels).fillna("")
    factors = factors.loc[:, factors.nunique() > 1]
    colours = np.arange(len(labels))
    dashes = colours % len(LINE_STYLES)
    for name in factors if len(factors.columns) > 1 else ():
        other_levels = pd.factorize(factors.drop(columns=name).agg(",".join, axis=1))[0]
        if other_levels.max() < len(LINE_STYLES):
            colours, dashes = pd.factorize(factors[name])[0], other_levels
            break
    pairs = zip(labels, colours, dashes, strict=True)
    return {label: LineStyle(COLOURS[i], LINE_STYLES[j]) for label, i, j in pairs}


def escape_mathtext(text: str, width: int = 48) -> str:
    """A user's `text`, wrapped at `width` characters, which matplotlib then draws literally."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    # A character without a glyph, such as a CJK one in the default font, would be drawn as a box.
    legible = "".join(c if font.get_char_index(ord(c)) else anyascii(c) for c in text)
    wrapped = textwrap.fill(legible, width, max_lines=4, placeholder="...").replace("$", r"\$")
    # A legend omits a label that starts with an underscore.
    return f" {wrapped}" if wrapped.startswith("_") else wrapped
