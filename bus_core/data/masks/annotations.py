"""Lesions given by coordinates: a box, or the shapes in a LabelMe or COCO file."""

import base64
import io
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import dropwhile
from os.path import commonprefix
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from bus_core.cache.files import file_signature
from bus_core.data.images.frame import check_bytes, check_size
from bus_core.data.masks.lesion import Lesion, MaskProblem, UnusableMask
from bus_core.data.masks.silhouettes import refuse_nested
from bus_core.errors import BusError

Shape = tuple[str, str, Any]
"""A class name, a kind that `_draw` knows, and its data."""

ERASING = {"_background_", "__ignore__"}
"""In LabelMe, a shape of these classes erases the earlier shapes beneath it."""
POLYGONS = ("polygon", "linestrip", "oriented_rectangle")


@dataclass(frozen=True)
class Box:
    """A rectangle in the pixels of the whole picture, from its top left corner. `x1` and `y1` are exclusive."""

    x0: float
    y0: float
    x1: float
    y1: float

    def __post_init__(self) -> None:
        if not (-math.inf < self.x0 < self.x1 < math.inf and -math.inf < self.y0 < self.y1 < math.inf):
            raise BusError(f"The box {self} has no area. Give X0,Y0,X1,Y1 in pixels, with X0 < X1 and Y0 < Y1.")
        if max(self.x1, self.y1) <= 1:
            raise BusError(f"The box {self} is given in fractions of the picture. Give it in pixels.")

    def __str__(self) -> str:
        return f"{self.x0:g},{self.y0:g},{self.x1:g},{self.y1:g}"

    @classmethod
    def parse(cls, text: str) -> "Box":
        """From four numbers.

        >>> str(Box.parse("[10, 20, 110.5, 90]"))
        '10,20,110.5,90'
        """
        try:
            x0, y0, x1, y1 = map(float, re.split(r"[\s,;]+", text.strip("()[] \t")))
        except ValueError:
            raise BusError(f"A box is four numbers, X0,Y0,X1,Y1, such as 10,20,110,90. Got {text!r}.") from None
        return cls(x0, y0, x1, y1)


@dataclass(frozen=True)
class AnnotatedImage:
    """What an annotation file says about one picture."""

    name: str
    """The picture's path as the file gives it, with forward slashes."""
    size: tuple[int, int] | None
    """Its height and width."""
    shapes: list[Shape]
    is_upright: bool = True
    """The tool is known to obey a picture's orientation tag."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The class names of its outlines and boxes."""
        return tuple({label for label, _, _ in filter(_has_area, self.shapes)} - {"", *ERASING})

    def lesion(self, scan_size: tuple[int, int]) -> Lesion:
        """The union of the shapes. It has the scan's height and width, unless the annotation gives its own."""
        (height, width), areas = self.size or scan_size, list(filter(_has_area, self.shapes))
        check_size(width, height, 1)
        marked = [shape for shape in areas if shape[0] not in ERASING]
        if self.shapes and not marked:
            raise UnusableMask(MaskProblem.NO_AREA)
        classes = np.zeros((height, width), np.uint8)
        for own in {label for label, _, _ in marked}:
            canvas = Image.new("1", (width, height))
            for label, kind, data in areas:
                if label in (own, *ERASING):
                    _draw(canvas, kind, data, colour=int(label == own))
            classes += np.array(canvas, np.uint8) > 0
        if marked and not classes.any():
            raise UnusableMask(MaskProblem.OUTSIDE)
        refuse_nested(classes, classes, classes > 0)
        return Lesion(classes > 0, any(_is_box(kind, data) for _, kind, data in marked))


def annotated_images(file: Path) -> list[AnnotatedImage]:
    """The pictures that a LabelMe or COCO file lists. Any other file lists none."""
    try:
        return [image for images in _parse_file(file, file_signature(file)).values() for image in images]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


def annotation_for(source: Path | bytes, scan: Path | None) -> AnnotatedImage:
    """A scan's annotation: the only one in the file, or the one whose path ends most like the scan's path."""
    by_name = _parse(source) if isinstance(source, bytes) else _parse_file(source, file_signature(source))
    if len(by_name) == 1 and len(only := next(iter(by_name.values()))) == 1:
        return only[0]
    if scan is None:
        raise UnusableMask(MaskProblem.NOT_LISTED, "the file lists several pictures, and this scan has no name")
    named = by_name.get(scan.name.casefold(), [])
    ending = scan.absolute().as_posix().casefold().split("/")[::-1]
    depths = [len(commonprefix([image.name.casefold().split("/")[::-1], ending])) for image in named]  # noqa: RUF071
    if not named or depths.count(max(depths)) > 1:
        raise UnusableMask(MaskProblem.NOT_LISTED)
    return named[depths.index(max(depths))]


@lru_cache(maxsize=16)
def _parse_file(file: Path, signature: tuple[str, int, int, int, int]) -> dict[str, list[AnnotatedImage]]:
    """A file is parsed once for all its pictures."""
    check_bytes(signature[1])
    return _parse(file.read_bytes())


def _parse(data: bytes) -> dict[str, list[AnnotatedImage]]:
    """The pictures by their file name, in lower case."""
    document = json.loads(data)
    if "shapes" not in document and not ("images" in document and "annotations" in document):
        raise ValueError("it is neither a LabelMe nor a COCO file")
    by_name: dict[str, list[AnnotatedImage]] = {}
    for name, height, width, shapes in [_labelme(document)] if "shapes" in document else _coco(document):
        kept = dropwhile(lambda shape: shape[0] in ERASING, (s for s in shapes if s[0].casefold() != "background"))
        size = (int(height), int(width)) if height and width else None
        image = AnnotatedImage(name.replace("\\", "/"), size, list(kept), is_upright="shapes" in document)
        by_name.setdefault(PurePosixPath(image.name).name.casefold(), []).append(image)
    return by_name


def _labelme(document: dict[str, Any]) -> tuple[str, Any, Any, list[Shape]]:
    def shape(item: dict[str, Any]) -> Shape:
        label, kind = str(item.get("label") or ""), item.get("shape_type") or "polygon"
        points = np.array(item["points"], float).reshape(-1, 2)
        if kind == "rectangle":
            return label, "box", [*points.min(axis=0), *points.max(axis=0)]
        return label, kind, (points.min(axis=0), item["mask"]) if kind == "mask" else points

    shapes = list(map(shape, document["shapes"]))
    return document.get("imagePath") or "", document.get("imageHeight"), document.get("imageWidth"), shapes


def _coco(document: dict[str, Any]) -> Iterator[tuple[str, Any, Any, list[Shape]]]:
    classes = {category["id"]: str(category["name"]) for category in document.get("categories") or []}
    shapes: dict[object, list[Shape]] = {}
    for item in document["annotations"]:
        own, label = shapes.setdefault(item["image_id"], []), classes.get(item.get("category_id"), "")
        if isinstance(outline := item.get("segmentation"), dict):
            own.append((label, "runs", outline))
        elif outline and any(outline):
            rings = outline if isinstance(outline[0], list) else [outline]
            own += [(label, "polygon", np.array(ring, float).reshape(-1, 2)) for ring in rings]
        elif item.get("bbox"):
            x, y, width, height = map(float, item["bbox"])
            own.append((label, "points" if item.get("keypoints") else "box", [x, y, x + width, y + height]))
    for image in document["images"]:
        yield image["file_name"], image.get("height"), image.get("width"), shapes.get(image["id"], [])


def _has_area(shape: Shape) -> bool:
    """Points and measuring lines have none, also where a tool stores them as a polygon or a short strip of lines."""
    _, kind, data = shape
    if kind in POLYGONS:
        return len(data) >= (5 if kind == "linestrip" else 3) and min(cv2.minAreaRect(data.astype(np.float32))[1]) > 1
    return kind not in ("point", "points", "line")


def _is_box(kind: str, data: Any) -> bool:
    """Tools that export a box as a polygon give its four corners."""
    if kind == "polygon":
        return len(np.unique(data, axis=0)) == 4 and len(set(data[:, 0])) == len(set(data[:, 1])) == 2
    return kind == "box"


def _draw(canvas: Image.Image, kind: str, data: Any, colour: int) -> None:
    draw, reach = ImageDraw.Draw(canvas), 2 * max(canvas.size)
    if kind == "box":
        x0, y0, x1, y1 = np.rint(data).clip(-reach, reach)
        if x0 < x1 and y0 < y1:
            draw.rectangle((x0, y0, x1 - 1, y1 - 1), colour)
    elif kind in POLYGONS:
        if kind == "linestrip" and math.dist(data[0], data[-1]) > 0.2 * np.ptp(data, axis=0).max():
            raise UnusableMask(MaskProblem.OPEN_OUTLINE)
        draw.polygon(data.clip(-reach, reach).ravel().tolist(), colour, colour)
    elif kind == "circle":  # the centre, and a point on the rim
        draw.circle(data[0].clip(-reach, reach).tolist(), min(math.dist(*data), reach), colour, colour)
    elif kind == "mask":
        patch = Image.open(io.BytesIO(base64.b64decode(data[1])), formats=["PNG"])
        check_size(*patch.size, 1)
        draw.bitmap(data[0].astype(int).tolist(), Image.fromarray(np.asarray(patch.convert("L")) > 0), colour)
    elif kind == "runs":
        counts = _run_lengths(data["counts"]) if isinstance(data["counts"], str) else data["counts"]
        if tuple(data["size"]) != canvas.size[::-1] or sum(counts) != canvas.width * canvas.height:
            raise UnusableMask(MaskProblem.OTHER_SIZE)
        by_column = np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(canvas.size)
        draw.bitmap((0, 0), Image.fromarray(by_column.T), colour)
    else:
        raise ValueError(f"it has a shape of the unknown kind {kind!r}")


def _run_lengths(text: str) -> list[int]:
    """COCO packs five bits into a character, and gives a run as its difference from the last but one."""
    counts: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= 1 << shift if code & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
