"""Simulated scans with marks drawn on them."""

import io

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from bus_core.data.demo import simulate


def scans(count, seed=0, shape=(160, 192)):
    rng = np.random.default_rng(seed)
    return [Image.fromarray(simulate(rng, rng.random(), shape)[0]) for _ in range(count)]


def with_text(picture, rng, font="DejaVu Sans", size=14, grey=255):
    picture, face = picture.copy(), ImageFont.truetype(findfont(font), size)
    place = rng.integers(picture.width - face.getlength("PRE BX")), rng.integers(picture.height - size)
    ImageDraw.Draw(picture).text(place, "PRE BX", fill=grey, font=face)
    return picture


def with_calipers(picture, rng, arms=((5, 0), (0, 5)), width=1):
    picture = picture.copy()
    for x, y in rng.integers(30, 130, (2, 2)).tolist():
        for across, down in arms:
            ImageDraw.Draw(picture).line([x - across, y - down, x + across, y + down], fill=235, width=width)
    return picture


def as_jpeg(picture, quality=70):
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=quality)
    return Image.open(stream)
