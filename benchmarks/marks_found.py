"""How well burnt-in text and calipers are found on BUSI, and what it costs.

    python benchmarks/marks_found.py BUSI_FOLDER busi-flaws.csv

The list of annotated scans is by Pawłowska, Karwat and Żołek (doi:10.1016/j.dib.2023.109247, CC BY 4.0).
It has one row for each set of duplicates, so the unit is the set. Normal scans are left out, as in a study.
"""

import sys
import time
from pathlib import Path

import cv2
import pandas as pd

from bus_core.data.images.reading import decode
from bus_core.data.quality.appearance import CELL, find_marks, measure

LOGO_ROWS = 48
"""Most BUSI scans show a part of the scanner's name at the top, which the list does not count as text."""


def main(folder: Path, flaws: Path) -> None:
    cv2.setNumThreads(1)
    files = {file.stem: file for file in folder.rglob("*).png")}
    rows, decoding, measuring = [], 0.0, 0.0
    for names, annotation in pd.read_csv(flaws, sep=";")[["Filename", "Annotation"]].fillna("none").to_numpy():
        members = [files[name] for name in names.strip("{}").split("&") if not name.startswith("normal")]
        if not members:
            continue
        start = time.process_time()
        frames = [decode(file) for file in members]
        decoded = time.process_time()
        found = sum(measure(frame)["marks"] for frame in frames) > 0
        decoding, measuring = decoding + decoded - start, measuring + time.process_time() - decoded
        below = any(find_marks(frame.pixels())[LOGO_ROWS // CELL[0] :].any() for frame in frames)
        rows.append((annotation, 1, found, below))
    table = pd.DataFrame(rows, columns=["annotation", "sets", "found", "found below the logo"])
    print(table.groupby("annotation").sum().to_string())
    print(f"Measuring takes {measuring / decoding:.2f} times the processor time of decoding.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
