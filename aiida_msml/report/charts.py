"""What every figure is drawn on, and what it becomes: an image together with its numbers."""

import base64
import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO, StringIO
from itertools import zip_longest
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
FORMULA_STARTS = ("=", "+", "-", "@")
LABEL_LENGTH = 44


@dataclass(frozen=True)
class Chart:
    """The macro `show` of chart.html puts one on the page, and by that among the files of `msml report --csv`."""

    name: str  # of its element and its file: unique on the page, and never the user's text
    alt: str
    svg: bytes
    csv: str

    @classmethod
    def of(cls, name: str, figure: Figure, alt: str, columns: Mapping[str, Iterable[Any]]) -> Chart:
        """`columns` maps each heading to its cells. None and NaN give empty ones."""
        buffer = BytesIO()
        with rc_context({"svg.hashsalt": "aiida-msml"}):  # the same nodes give the same file
            figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
        return cls(name, alt, buffer.getvalue(), csv_text(columns))

    @property
    def image_uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()

    @property
    def csv_uri(self) -> str:
        return "data:text/csv;charset=utf-8;base64," + base64.b64encode(self.csv.encode()).decode()


def panels(count: int, height: float = 3.1, width_ratios: Sequence[float] | None = None) -> tuple[Figure, Any]:
    """A figure as wide as the page, and its axes in a row."""
    figure = Figure((9.6, height), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False, width_ratios=width_ratios)[0]
    for panel in axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: str) -> str:
    """A user's text as a label. Matplotlib would take dollars for mathematics, and hide what begins with `_`."""
    short = text if len(text) <= LABEL_LENGTH else text[: LABEL_LENGTH - 1] + "…"
    return (" " if short.startswith("_") else "") + short.replace("$", r"\$")


def csv_text(columns: Mapping[str, Iterable[Any]]) -> str:
    text = StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in (columns, *zip_longest(*columns.values())))
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return "'" + value if value.lstrip().startswith(FORMULA_STARTS) else value
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.7g}"
    return value
