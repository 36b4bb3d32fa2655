"""The page of `bus predict --page`: each scan, where the encoder looked, and its nearest training scans.

It holds pictures and file names, and stays on this machine.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from bus_core.data.io.images import read_image
from bus_core.data.locations import known_files
from bus_core.errors import BusError
from bus_core.model.predictor import Prediction, Predictor
from bus_core.utils.pages import data_uri, render

LARGE, SMALL = 320, 160


def write_explanation(predictor: Predictor, results: Mapping[Path, Prediction | BusError], page: Path) -> None:
    manifest = predictor.manifest
    files = known_files(scan for member in manifest.members for scan in member.scans)
    cases: list[dict[str, Any]] = []
    for file, result in results.items():
        if isinstance(result, BusError):
            cases.append({"file": file, "error": str(result)})
            continue
        pixels = _shrunk(file, LARGE)
        neighbours = [
            {"label": label, "name": files[scan].name, "picture": data_uri(_shrunk(files[scan], SMALL))}
            if scan in files
            else {"label": label, "name": scan, "picture": ""}
            for scan, label in predictor.neighbours(result)
        ]
        focus = "" if result.focus is None else data_uri(_overlay(pixels, result.focus))
        cases.append(
            {
                "file": file,
                "error": "",
                "result": result,
                "picture": data_uri(pixels),
                "focus": focus,
                "neighbours": neighbours,
            }
        )
    simulated = manifest.study.cohort.simulated
    render("explanation.html", page, manifest=manifest, cases=cases, simulated=simulated)


def _shrunk(file: Path, side: int) -> np.ndarray:
    picture = Image.fromarray(read_image(file))
    picture.thumbnail((side, side))
    return np.asarray(picture)


def _overlay(pixels: np.ndarray, focus: np.ndarray) -> np.ndarray:
    heat = np.asarray(Image.fromarray(focus).resize(pixels.shape[::-1], Image.Resampling.BILINEAR))
    heat = (heat - heat.min()) / (np.ptp(heat) or 1)
    opacity = 0.65 * np.sqrt(heat)[..., None]
    return ((1 - opacity) * pixels[..., None] + opacity * 255 * colormaps["inferno"](heat)[..., :3]).astype(np.uint8)
