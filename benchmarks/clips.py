"""Time and peak memory of auditing one clip, at the usual length and at ten times that.

python -m benchmarks.clips WORKSPACE [USUAL_NUMBER_OF_FRAMES]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import cost, enter

KINDS = {"mp4": "libx264", "avi": "mpeg4", "gif": "", "dcm": ""}
HEIGHT, WIDTH = 480, 640


def sweep(length: int) -> Iterator:
    """Simulated frames that slide sideways."""
    import numpy as np

    from bus_core.data.demo import simulate

    pixels = simulate(np.random.default_rng(0), 0.5, (HEIGHT, WIDTH))[0]
    return (np.roll(pixels, number, axis=1) for number in range(length))


def write(file: Path, length: int) -> None:
    import numpy as np
    from PIL import Image
    from pydicom import Dataset, uid

    from bus_core.data.demo import write_clip

    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".gif":
        frames = map(Image.fromarray, sweep(length))
        next(frames).save(file, save_all=True, append_images=frames, optimize=False)
    elif file.suffix == ".dcm":
        loop = Dataset()
        loop.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
        loop.set_pixel_data(np.stack(list(sweep(length))), "MONOCHROME2", 8)
        loop.save_as(file, enforce_file_format=True)
    else:
        write_clip(file, sweep(length), KINDS[file.suffix[1:]])


def main(workspace: Path, usual: int) -> None:
    enter(workspace)
    for kind in KINDS:
        for length in (usual, 10 * usual):
            file = workspace / f"{kind}-{length}" / f"clip.{kind}"
            cost("benchmarks.clips", "--write", file, length)  # in a child, whose memory this process does not keep
            audit = cost("ml_project", "inspect", file.parent, "--out", workspace / "audit")
            print(f"{kind}, {length:,} frames, {file.stat().st_size / 1e6:.0f} MB: {audit}")
            file.unlink()


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if sys.argv[2:] else 150)
