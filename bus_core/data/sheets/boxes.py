"""The boxes of a sheet, in one column or in four."""

import re
from contextlib import suppress

from bus_core.data.masks.annotations import Box
from bus_core.data.sheets.cells import plain, read_numbers
from bus_core.data.sheets.columns import Columns, column_option
from bus_core.errors import BusError
from bus_core.utils.text import series

CORNERS = ("xmin ymin xmax ymax", "minx miny maxx maxy", "x0 y0 x1 y1", "x1 y1 x2 y2", "left top right bottom")
SIZES = ("x y w h", "x y width height", "left top width height")


def read_boxes(columns: Columns) -> tuple[list[tuple[Box, ...]], list[int], str]:
    """Each row's boxes, the positions of the columns that hold them, and the form in which they were read.

    If the form is not certain, no box is read, and `columns.box_question` asks for it.
    """
    table, is_mapped = columns.table, "box" in columns.options.columns
    sized = "box_xywh" in columns.used and not columns.options.columns.get("box")
    if indices := list(columns.used.get("box_xywh" if sized else "box", ())):
        rows = [[float(text) for text in re.findall(r"-?\d+(?:\.\d+)?", cell)] for cell in table.column(indices[0])]
        inside_out = [row[2] <= row[0] or row[3] <= row[1] for row in rows if len(row) >= 4 and any(row)]
        if not (sized or is_mapped) and sum(inside_out) > len(inside_out) / 10:
            return _ask(columns, indices[0], "many boxes cannot be two corners")
    else:
        keys = [re.sub(r"^(bbox|box|roi)", "", plain(header)) for header in table.headers]
        form = max(CORNERS + SIZES, key=lambda form: len(set(form.split()) & set(keys)))
        lacking = form.split() if is_mapped else [key for key in form.split() if key not in keys]
        if len(lacking) == 1 or (len(lacking) == 2 and "min" in form):
            raise BusError(f"{table.name}: the box has no {series(lacking)}. Add that, or pass `--column box=`.")
        for index in columns.unused if lacking and not is_mapped else ():
            if plain(table.headers[index]) in ("bbox", "boundingbox") and any(table.column(index)):
                return _ask(columns, index, "a box may be two corners, or a corner and a size")
        indices, sized = [] if lacking else [keys.index(key) for key in form.split()], form in SIZES
        numbers = (read_numbers([row.cells[index] for index in indices], row.place) for row in table.rows)
        rows = [[] if row is None else row.tolist() for row in numbers]
    return [_boxes(row, sized) for row in rows], indices, "left, top, width, height" if sized else "x0, y0, x1, y1"


def _ask(columns: Columns, index: int, cause: str) -> tuple[list[tuple[Box, ...]], list[int], str]:
    corners, size = (column_option(column, columns.table.headers[index]) for column in ("box", "box_xywh"))
    columns.box_question = (
        f"In {columns.table.samples([index])}, {cause}. Pass {corners} for x0, y0, x1, y1, or {size} for left, top, "
        "width, height. To go without boxes, pass `--column box=`."
    )
    return [()] * len(columns.table.rows), [index], "nothing"


def _boxes(numbers: list[float], sized: bool) -> tuple[Box, ...]:
    """A box for each four numbers; none if any is faulty. Numbers up to 1 are fractions of the image's size."""
    with suppress(ValueError, BusError):
        fours = [numbers[start : start + 4] for start in range(0, len(numbers), 4)]
        if max(numbers) > 1:
            return tuple(Box(x, y, x + a, y + b) if sized else Box(x, y, a, b) for x, y, a, b in fours)
    return ()
