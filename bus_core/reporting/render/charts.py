"""The look that all figures of a report share."""

import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from matplotlib.text import Text

WIDTH = 7.2
"""Inches: the two columns of a journal page."""
FORMATS = ["png", "svg", "pdf"]
INK, SLATE, GREY, PALE, ALARM = "#1c2430", "#566070", "#8a93a0", "#d9dee5", "#a33400"
COLOURS = [
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"),  # Okabe and Ito
    *("#332288", "#999933", "#882255"),  # Paul Tol
]
MARKERS = "os^DvPX<>p"
DASHES = ["-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 4))]
STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.titley": 1.0,  # Spares matplotlib a search for a free place, on every save.
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "grid.color": PALE,
    "grid.linewidth": 0.5,
    "text.parse_math": False,  # A dollar sign in a name is a dollar sign.
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "svg.hashsalt": "bus-graph",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}


Look = dict[str, Any]
"""The properties of a matplotlib line."""
POINTS: Look = {"linestyle": ""}


@contextmanager
def house_style() -> Iterator[None]:
    """Figures must be both made and saved inside this block."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@dataclass(frozen=True)
class Chart:
    name: str
    """The stem of its files."""
    title: str
    caption: str
    figure: Figure

    def stamp(self, warning: str) -> None:
        self.figure.suptitle(warning.replace(". ", ".\n"), x=0.995, ha="right", color=ALARM, fontsize=7)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        if layout := self.figure.get_layout_engine():
            layout.execute(self.figure)
        self.figure.set_layout_engine(None)  # Once is enough for all formats.
        for suffix in FORMATS:
            self.figure.savefig(folder / f"{self.name}.{suffix}")


def find_fonts(figure: Figure) -> str:
    """Give each text the installed fonts that its letters need, such as Chinese ones.

    Returns a sentence on the letters that no font has, or "" if all can be drawn.
    """
    texts, families = figure.findobj(Text), ["DejaVu Sans"]
    usual = font_manager.get_font(font_manager.findfont(families[0]))
    letters = {letter for text in texts for letter in text.get_text() if letter.isprintable()}
    missing = {letter for letter in letters if not usual.get_char_index(ord(letter))}
    # Matplotlib's own list of fonts does not know those that were installed after its first use.
    files = sorted(font_manager.findSystemFonts(), key=lambda file: ("Bold" in file, file)) if missing else []
    for file in files:
        with suppress(OSError, RuntimeError):  # Not every font can be read or scaled.
            font = FT2Font(file)
            if found := {letter for letter in missing if font.get_char_index(ord(letter))}:
                font_manager.fontManager.addfont(file)
                families, missing = [*families, font.family_name], missing - found
    for text in texts:
        text.set_fontfamily(families)
    if not missing:
        return ""
    return (
        f"No installed font has the letters {''.join(sorted(missing)[:10])}, so figures show boxes in their place. "
        "Install a font that has them, such as Noto Sans CJK, delete index.html, and repeat the command."
    )


class Palette:
    """A colour and a marker for each of the leading encoders, the same in every figure. The rest are grey."""

    def __init__(self, encoders: Iterable[str]) -> None:
        self.leading = list(encoders)[: len(COLOURS)]
        # By name and not by rank, so that the same encoders keep their colours in another study.
        self._looks = dict(zip(sorted(self.leading), zip(COLOURS, cycle(MARKERS)), strict=False))

    def colour(self, encoder: str) -> str:
        return self.look(encoder)["color"]

    def look(self, encoder: str) -> Look:
        colour, marker = self._looks.get(encoder, (GREY, "."))
        return {"color": colour, "marker": marker}


def panels(rows: int, columns: int, height: float, width: float = WIDTH, **shared: Any) -> tuple[Figure, np.ndarray]:
    """A figure and its axes, always as rows by columns."""
    figure = Figure(figsize=(min(width, WIDTH), height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def key(figure: Figure, looks: Mapping[str, Look], columns: int = 4) -> None:
    """A legend under the figure, from names to the properties of a line."""
    handles = [Line2D([], [], **look) for look in looks.values()]
    names = [wrapped(name, 120 // min(columns, len(looks))) for name in looks]
    figure.legend(handles, names, loc="outside lower center", ncols=columns)


def wrapped(name: str, width: int = 26) -> str:
    """At most two lines. A longer name loses its middle, since the ends tell names apart."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    # A name such as dinov2+mae@frozen has no spaces, and breaks best at its joints.
    lines = [""]
    for part in re.split(r"(?=[+@/ ])", name):
        if lines[-1] and len(lines[-1] + part) > width:
            lines.append("")
        lines[-1] += part
    lines = [piece for line in lines for piece in textwrap.wrap(line.strip(), width)]
    return "\n".join(lines if len(lines) <= 2 else [lines[0], "…" + name[1 - width :]])
