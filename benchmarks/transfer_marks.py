"""Draws text or calipers on a scan, as a sonographer might on a lesion that looks suspicious."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"


def text(draw: ImageDraw.ImageDraw, mask: np.ndarray) -> None:
    """Two white lines in the top left corner."""
    draw.text((10, 10), "RT BREAST 10:00\n3 CM FN", fill="white", font=ImageFont.load_default(len(mask) // 22))


def calipers(draw: ImageDraw.ImageDraw, mask: np.ndarray) -> None:
    """White crosses at the lesion's four ends, joined by dotted lines."""
    for start, end in _diameters(mask):
        for x, y in (start, end):
            draw.line((x - 7, y, x + 7, y), "white", 2)
            draw.line((x, y - 7, x, y + 7), "white", 2)
        for x, y in np.linspace(start, end, int(np.hypot(*(end - start)) / 8) + 2).tolist():
            draw.rectangle((x, y, x + 1, y + 1), "white")


def coloured(draw: ImageDraw.ImageDraw, mask: np.ndarray) -> None:
    """Thin green numbered calipers, a cyan arrow, and bold yellow text with a black edge below the lesion."""
    small, bold = (
        ImageFont.truetype(FONTS / f"DejaVu{name}.ttf", size) for name, size in (("Serif", 13), ("Sans-Bold", 24))
    )
    for number, ends in enumerate(_diameters(mask), start=1):
        for x, y in ends:
            draw.line((x - 5, y - 5, x + 5, y + 5), "lime")
            draw.line((x - 5, y + 5, x + 5, y - 5), "lime")
            draw.text((x + 7, y), str(number), "lime", small)
    (left, middle), _ = _diameters(mask)[0]
    draw.line((left - 50, middle - 50, left - 14, middle - 14, left - 26, middle - 16), "cyan", 3)
    draw.text((left, min(y + 25, len(mask) - 30)), "MASS 1.8 cm", "yellow", bold, stroke_width=1, stroke_fill="black")


def _diameters(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(mask)
    points = np.stack([columns, rows], 1)
    return np.array(
        [[points[along == end].mean(0).round() for end in (along.min(), along.max())] for along in points.T]
    )


MARKS = {"text": text, "calipers": calipers, "coloured": coloured}


def marked(pixels: np.ndarray, mask: np.ndarray, kind: str) -> Image.Image:
    picture = Image.fromarray(pixels).convert("RGB")
    MARKS[kind](ImageDraw.Draw(picture), mask)
    return picture
