"""The boxes of a sheet, in one column or in four."""

import re
from contextlib import suppress

from bus_core.data.masks.annotations import Box
from bus_core.data.sheets.cells import plain, read_numbers
from bus_core.data.sheets.columns import Columns
from bus_core.errors import BusError
from bus_core.utils.text import series

CORNERS = ("xmin ymin xmax ymax", "minx miny maxx maxy", "x0 y0 x1 y1", "x1 y1 x2 y2", "left top right bottom")
SIZES = ("x y w h", "x y width height", "left top width height")


def read_boxes(columns: Columns) -> tuple[list[tuple[Box, ...]], list[int], str]:
    """Each row's boxes, the positions of the columns that hold them, and the form in which they were read."""
    table = columns.table
    if indices := list(columns.used.get("box", ())):
        rows = [[float(text) for text in re.findall(r"-?\d+(?:\.\d+)?", cell)] for cell in columns.cells["box"]]
        # Many tools write `bbox` as a corner and a size. Read as two corners, many of those are inside out.
        inside_out = [row[2] <= row[0] or row[3] <= row[1] for row in rows if len(row) >= 4]
        sized = plain(columns.header("box")) != "box" and sum(inside_out) > len(inside_out) / 10
    else:
        keys = [re.sub(r"^(bbox|box|roi)", "", plain(header)) for header in table.headers]
        form = max(CORNERS + SIZES, key=lambda form: len(set(form.split()) & set(keys)))
        lacking = form.split() if "box" in columns.options.columns else [k for k in form.split() if k not in keys]
        if len(lacking) == 1 or (len(lacking) == 2 and "min" in form):
            raise BusError(f"{table.name}: the box has no {series(lacking)}. Add that, or pass `--column box=`.")
        indices, sized = [] if lacking else [keys.index(key) for key in form.split()], form in SIZES
        numbers = (read_numbers([row.cells[index] for index in indices], row.place) for row in table.rows)
        rows = [[] if row is None else row.tolist() for row in numbers]
    return [_boxes(row, sized) for row in rows], indices, "left, top, width, height" if sized else "x0, y0, x1, y1"


def _boxes(numbers: list[float], sized: bool) -> tuple[Box, ...]:
    """A box for each four numbers; none if any is faulty. Numbers up to 1 are fractions of the image's size."""
    with suppress(ValueError, BusError):
        fours = [numbers[start : start + 4] for start in range(0, len(numbers), 4)]
        if max(numbers) > 1:
            return tuple(Box(x, y, x + a, y + b) if sized else Box(x, y, a, b) for x, y, a, b in fours)
    return ()
