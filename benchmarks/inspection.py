"""What `bus inspect` finds and what it costs.

    python -m benchmarks.inspection DATA [--sizes 6619 66190] [--skip-copies]

DATA holds `busi/`, `breast-lesions-usg/` and `reference/busi-flaws.csv`. Every cold run has a new process
and an empty cache. The large cohorts are simulated: 96 x 96 speckle images, which decode faster than real
scans. Everything after decoding works on a fixed size, and costs about the same.
"""

import argparse
import csv
import io
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain, combinations
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from bus_core.config import CLASSES, DataOptions
from bus_core.data.demo import simulate
from bus_core.data.discovery.listing import list_data
from bus_core.data.identity.duplicates import clusters, duplicate_pairs
from bus_core.data.images.landmarks import Landmarks
from bus_core.data.images.reading import read_image
from bus_core.reporting.pages.audit.page import inspect

Pairs = set[frozenset]
COPY_EVERY = 50


def resaved(scan: Image.Image, quality: int = 40) -> Image.Image:
    stream = io.BytesIO()
    scan.save(stream, "JPEG", quality=quality)
    return Image.open(stream)


def cropped(scan: Image.Image, share: float) -> Image.Image:
    left, top = scan.width * (1 - share) * 0.3, scan.height * (1 - share) * 0.6
    return scan.crop((left, top, left + scan.width * share, top + scan.height * share))


def turned(scan: Image.Image, degrees: float) -> Image.Image:
    return scan.rotate(degrees, Image.Resampling.BILINEAR, expand=degrees % 90 == 0)


def augmented(scan: Image.Image, random: np.random.Generator) -> Image.Image:
    """As Roboflow exports a training image: made square, then flipped, turned, cropped and brightened at random."""
    scan = scan.resize((640, 640)).transpose(Image.Transpose(random.integers(7)))
    scan = turned(cropped(scan, random.uniform(0.8, 1)).resize((640, 640)), random.uniform(-20, 20))
    return resaved(ImageEnhance.Brightness(scan).enhance(random.uniform(0.8, 1.2)), 75)


def annotated(scan: Image.Image) -> Image.Image:
    """The same text, caliper and body mark in the same places of every scan."""
    scan = scan.copy()
    draw, (width, height) = ImageDraw.Draw(scan), scan.size
    for x, y in ((0.1, 0.8), (0.5, 0.15), (0.55, 0.6), (0.1, 0.35)):
        draw.text((width * x, height * y), "RT BREAST 10:00", 255, ImageFont.load_default(height // 24), stroke_width=1)
    draw.line((width * 0.3, height * 0.3, width * 0.6, height * 0.5), 255, 2)
    draw.ellipse((width * 0.8, height * 0.75, width * 0.93, height * 0.9), outline=255, width=3)
    return scan


def on_screen(scan: Image.Image) -> Image.Image:
    """A scanner's screen: a fan, a banner, settings down both sides and a grey bar."""
    fan, screen, font = Image.new("L", (600, 480)), Image.new("L", (860, 620)), ImageFont.load_default(20)
    ImageDraw.Draw(fan).pieslice((-250, -600, 850, 480), 50, 130, 255)
    screen.paste(annotated(ImageOps.fit(scan, fan.size)), (130, 100), fan)
    screen.paste(Image.linear_gradient("L").resize((20, 200)), (100, 120))
    draw = ImageDraw.Draw(screen)
    draw.rectangle((0, 0, 860, 60), 60)
    draw.text((10, 5), "GENERAL HOSPITAL  ML6-15  MI 1.2 TIs 0.1  Breast\n12/03/2021 10:22:31", 255, font)
    for y in range(100, 580, 26):
        for x in (10, 760):
            draw.text((x, y), f"Gn {x + y}", 220, font)
    return resaved(screen, 80)


ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG at quality 40": resaved,
    "a third of the size": lambda scan: scan.reduce(3),
    "squeezed to 224 x 224": lambda scan: scan.resize((224, 224)),
    "cropped to 80% of each side": partial(cropped, share=0.8),
    "cropped to 60% of each side": partial(cropped, share=0.6),
    "mirrored": ImageOps.mirror,
    "upside down": ImageOps.flip,
    "turned by a quarter": partial(turned, degrees=90),
    "turned by 20 degrees": partial(turned, degrees=20),
    "annotated": annotated,
    "on a scanner's screen": on_screen,
    "cropped, mirrored, annotated and JPEG": lambda scan: resaved(annotated(ImageOps.mirror(cropped(scan, 0.8)))),
}


def pairs_within(groups: Iterable[Iterable]) -> Pairs:
    return {frozenset(pair) for group in groups for pair in combinations(group, 2)}


def listed_pairs(flaws: Path) -> Pairs:
    """The duplicate pairs among BUSI's lesion scans, by Pawłowska, Karwat and Żołek."""
    rows = csv.DictReader(io.StringIO(flaws.read_text(encoding="utf-8-sig")), delimiter=";")
    names = ([name.strip() for name in row["Filename"].strip("{}").split("&")] for row in rows)
    return pairs_within([name for name in group if name.startswith(CLASSES)] for group in names)


def joined_pairs(scans_csv: Path) -> Pairs:
    """Among the scans with a lesion, which is all that `listed_pairs` covers."""
    table = pd.read_csv(scans_csv).query("label in @CLASSES")
    return pairs_within([Path(file).stem for file in rows["file"]] for _, rows in table.groupby("duplicate_set"))


def tally(joined: Pairs, true: Pairs) -> str:
    return f"pairs joined: {len(joined & true)} of {len(true)}; other pairs: {len(joined - true)}"


def joined_among(pictures: Iterable[Image.Image]) -> Pairs:
    landmarks = (Landmarks(np.asarray(picture)) for picture in pictures)
    upright, aligned = zip(*((found.signature(), found.aligned_signature()) for found in landmarks), strict=True)
    return pairs_within(clusters(range(len(upright)), duplicate_pairs(upright, aligned)))


def find_versions(scans: list[Image.Image], versions: int = 3) -> tuple[Pairs, Pairs]:
    """The joined and the true pairs among augmented versions of each scan, without the scans themselves."""
    random = np.random.default_rng(0)
    joined = joined_among(augmented(scan, random) for scan in scans for _ in range(versions))
    return joined, pairs_within(np.arange(versions * len(scans)).reshape(-1, versions).tolist())


def find_copies(scans: list[Image.Image], alter: Callable[[Image.Image], Image.Image]) -> tuple[int, int]:
    """How many altered copies are joined to their original, and how many pairs are joined wrongly."""
    joined = joined_among(chain(scans, map(alter, scans)))
    planted = pairs_within((index, index + len(scans)) for index in range(len(scans)))
    return len(joined & planted), len(joined - planted)


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and on all processors together."""
    clock, processor = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - processor


def inspect_twice(data: list[str], scratch: Path) -> str:
    os.environ["BUS_CACHE_DIR"] = str(scratch / "cache")
    cold, cached = (timed(lambda: inspect(data, scratch / "out")) for _ in range(2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    files = [entry.file for entry in list_data(data, DataOptions()).images]
    decoding = timed(lambda: [Image.open(file).load() and None for file in files])
    return (
        f"  decoding once: {decoding[0]:.1f} s ({decoding[1]:.1f} s of processor time)\n"
        f"  cold: {cold[0]:.1f} s ({cold[1]:.1f} s), "
        f"{cold[0] / decoding[0]:.2f} ({cold[1] / decoding[1]:.2f}) times decoding\n"
        f"  cached: {cached[0]:.1f} s ({cached[1]:.1f} s)\n  peak memory: {peak:.2f} GB"
    )


def in_new_process(data: list[str], scratch: Path) -> str:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(inspect_twice, data, scratch).result()


def write_simulated(folder: Path, index: int) -> None:
    """Every fiftieth scan is a cropped and mirrored copy of the one before."""
    copy = index % COPY_EVERY == 1
    original = index - copy
    scan = Image.fromarray(simulate(np.random.default_rng(original), original % 2, (96, 96))[0])
    scan = ImageOps.mirror(cropped(scan, 0.85)) if copy else scan
    scan.save(folder / CLASSES[original % 2] / f"{index}.png", compress_level=1)


def measure_real(data: Path, scratch: Path) -> None:
    folders = [str(data / "busi"), str(data / "breast-lesions-usg")]
    print("BUSI and Breast-Lesions-USG", in_new_process(folders, scratch), sep="\n")
    joined, listed = joined_pairs(scratch / "out/scans.csv"), listed_pairs(data / "reference/busi-flaws.csv")
    print(f"  listed {tally(joined, listed)}", flush=True)


def measure_copies(data: Path) -> None:
    scans = [
        Image.fromarray(read_image(entry.file))
        for entry in list_data([str(data / "breast-lesions-usg")], DataOptions()).images
    ]
    print(f"Altered copies of the {len(scans)} scans of Breast-Lesions-USG: found, and pairs joined wrongly")
    for name, alter in ALTERATIONS.items():
        print(f"  {name}: {find_copies(scans, alter)}", flush=True)
    print(f"Three augmented versions of each: {tally(*find_versions(scans))}")


def measure_simulated(count: int, scratch: Path) -> None:
    for name in CLASSES:
        (scratch / "scans" / name).mkdir(parents=True)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(partial(write_simulated, scratch / "scans"), range(count), chunksize=500))
    print(f"{count:,} simulated scans of 96 x 96", in_new_process([str(scratch / "scans")], scratch), sep="\n")
    joined = joined_pairs(scratch / "out/scans.csv")
    planted = pairs_within((str(index - 1), str(index)) for index in range(1, count, COPY_EVERY))
    print(f"  planted {tally(joined, planted)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="leave it out to measure simulated scans only")
    parser.add_argument("--sizes", type=int, nargs="*", default=[6_619, 66_190])
    parser.add_argument("--skip-copies", action="store_true", help="do not search for altered copies of real scans")
    arguments = parser.parse_args()
    if arguments.data:
        with tempfile.TemporaryDirectory() as scratch:
            measure_real(arguments.data, Path(scratch))
        if not arguments.skip_copies:
            measure_copies(arguments.data)
    for count in arguments.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            measure_simulated(count, Path(scratch))


if __name__ == "__main__":
    main()
