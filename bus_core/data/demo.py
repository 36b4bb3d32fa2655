"""Simulated scans: enough like ultrasound to exercise every step, and of no clinical meaning."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bus_core.cache.files import atomic_write, cache_dir, lock
from bus_core.config import CLASSES
from bus_core.data.sheets.spellings import NORMAL

DEMO = "demo"
SITES = (
    # source, device, height and width, gain
    ("demo-a", "Simulator A", (160, 192), 1.0),
    ("demo-b", "Simulator B", (176, 176), 0.85),
)
SCANS_PER_PATIENT = (2, 1, 1)
MALIGNANT_PATIENTS = (0, 1, 0, 1, 0)


def demo_sheet() -> Path:
    """The sheet of the `demo` cohort, which is written on first use."""
    sheet = cache_dir() / "demo-1" / "labels.csv"
    with lock(DEMO):
        return sheet if sheet.exists() else write_cohort(sheet.parent)


def write_cohort(folder: Path, count: int = 120, seed: int = 0, classes: Sequence[str] = CLASSES) -> Path:
    """Write scans and masks of simulated patients at two sites, and return their sheet.

    Each class looks more suspicious than the class before it. A class that is named `normal` has no lesion.
    """
    lesions = [name for name in classes if name != NORMAL]
    spread = min(0.2 * (len(lesions) - 1), 0.4)
    means = dict(zip(lesions, np.linspace(0.5 - spread, 0.5 + spread, len(lesions)), strict=True))
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    rows: list[tuple[str, ...]] = []
    patient = 0
    while len(rows) < count:
        # The three cycles have coprime lengths, so every site gets every kind of patient.
        source, device, shape, gain = SITES[patient % len(SITES)]
        label = classes[MALIGNANT_PATIENTS[patient % 5] if len(classes) == 2 else patient // len(SITES) % len(classes)]
        views = SCANS_PER_PATIENT[patient % len(SCANS_PER_PATIENT)]
        # The classes overlap on purpose: a perfect score on the demo means a leak.
        suspicion = random.normal(means.get(label, 0), 0.17)
        birads = ("2", "3", "4a", "4b", "4c", "5")[int(np.clip(random.normal(suspicion, 0.1) * 6, 0, 5))]
        for _ in range(min(views, count - len(rows))):
            pixels, mask = simulate(random, suspicion, shape, gain, has_lesion=label != NORMAL)
            image, outline = (f"{kind}/scan-{len(rows) + 1:04}.png" for kind in ("images", "masks"))
            Image.fromarray(pixels).save(folder / image, compress_level=1)
            Image.fromarray(mask).save(folder / outline)
            rows.append((image, label, f"S{seed}-P{patient:04}", outline, source, birads, device))
        patient += 1

    # The sheet is written last, so a folder with a sheet is complete.
    sheet = folder / "labels.csv"
    with atomic_write(sheet) as scratch, scratch.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("file", "label", "patient", "mask", "source", "birads", "device"), *rows])
    return sheet


def write_clip(file: Path, frames: Iterable[np.ndarray], codec: str = "mpeg4") -> Path:
    """Write grey uint8 frames of one even height and width as a video. The file's suffix chooses the container."""
    import av

    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(file, "w") as video:
        track: Any = video.add_stream(codec, rate=25, options={"qmin": "2", "qmax": "3"})
        for number, pixels in enumerate(frames):
            if number == 0:
                track.height, track.width = pixels.shape
            video.mux(track.encode(av.VideoFrame.from_ndarray(np.dstack([pixels] * 3), "rgb24")))
        video.mux(track.encode())
    return file


def simulate(
    random: np.random.Generator, suspicion: float, shape: tuple[int, int], gain: float = 1.0, has_lesion: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """A scan and its mask. From 0 to 1, suspicion makes the lesion taller, more ragged and more shadowing."""
    suspicion = float(np.clip(suspicion, 0, 1))
    y = np.linspace(0, 1, shape[0], dtype=np.float32)[:, None]
    x = np.linspace(0, 1, shape[1], dtype=np.float32)
    centre_y, centre_x, size = (random.uniform(*bounds) for bounds in ((0.35, 0.5), (0.35, 0.65), (0.12, 0.19)))
    aspect = (0.7 + 0.4 * suspicion) * random.uniform(0.92, 1.08)
    down, across = (y - centre_y) / (size * aspect), (x - centre_x) / (size / aspect)

    angle = np.arctan2(down, across)
    ripples = sum(np.sin(lobes * angle + random.uniform(0, 2 * np.pi)) for lobes in (3, 5, 8, 11))
    distance = np.hypot(down, across) / (1 + (0.01 + 0.11 * suspicion**2) * ripples)
    if not has_lesion:
        down, distance = np.zeros_like(down), np.full_like(distance, np.inf)
    lesion = 0.5 - 0.5 * np.tanh((distance - 1) / (0.05 + 0.15 * suspicion))
    behind = np.exp(-(across**4)) * np.clip(down, 0, 1) * (1 - lesion)

    layers = np.exp(0.3 * _noise(random, shape, (16, 5)) + 0.22 * _noise(random, shape, (36, 22)))
    tissue = layers * np.exp(-0.8 * y) * (1 + (0.7 - 1.4 * suspicion) * behind)
    grain = (shape[0] * 2 // 3, shape[1] // 3)
    speckle = np.hypot(_noise(random, shape, grain), _noise(random, shape, grain))
    echo = tissue * (1 - random.uniform(0.75, 0.92) * lesion) * (0.45 + 0.45 * speckle)
    return (150 * gain * echo**0.75).clip(0, 255).astype(np.uint8), distance < 1


def _noise(random: np.random.Generator, shape: tuple[int, int], cells: tuple[int, int]) -> np.ndarray:
    coarse = Image.fromarray(random.standard_normal(cells, dtype=np.float32))
    return np.asarray(coarse.resize(shape[::-1], Image.Resampling.BICUBIC))
