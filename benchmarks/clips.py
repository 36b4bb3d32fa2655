"""Time and peak memory of reading and examining 8 frames of one clip, at the usual length and at ten times that.

python -m benchmarks.clips WORKSPACE [USUAL_NUMBER_OF_FRAMES [KIND ...]]
"""

import sys
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from benchmarks.measure import cost, enter

KINDS = {"mp4": "mpeg4", "gif": "", "dcm": ""}
HEIGHT, WIDTH = 480, 640


def sweep(length: int) -> Iterator:
    """Simulated frames that slide sideways."""
    import numpy as np

    from bus_core.data.demo import simulate

    pixels = simulate(np.random.default_rng(0), 0.5, (HEIGHT, WIDTH))[0]
    return (np.roll(pixels, number, axis=1) for number in range(length))


def write(file: Path, length: int) -> None:
    import av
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
        # Encoding is slow, so the packets of a short clip are repeated.
        short = write_clip(file.with_stem("short"), sweep(12), KINDS[file.suffix[1:]])
        with av.open(short) as source, av.open(file, "w") as video:
            track = video.add_stream_from_template(source.streams.video[0])
            packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux() if packet.size]
            for number in range(length):
                data, is_keyframe = packets[number % len(packets)]
                packet = av.Packet(data)
                packet.stream, packet.is_keyframe, packet.time_base = track, is_keyframe, Fraction(1, 25)
                packet.pts = packet.dts = number
                video.mux(packet)


def main(workspace: Path, usual: int, kinds: list[str]) -> None:
    enter(workspace)
    for kind in kinds or KINDS:
        for length in (usual, 10 * usual):
            file = workspace / f"{kind}-{length}" / f"clip.{kind}"
            cost("benchmarks.clips", "--write", file, length)  # in a child, whose memory this process does not keep
            reading = cost("benchmarks.clips", "--read", file)
            print(f"{kind}, {length:,} frames, {file.stat().st_size / 1e6:.0f} MB: {reading}")
            file.unlink()


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write(Path(sys.argv[2]), int(sys.argv[3]))
    elif sys.argv[1] == "--read":
        from bus_core.data.quality.facts import examine_frames

        examine_frames(Path(sys.argv[2]), (), 8)
    else:
        main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if sys.argv[2:] else 120, sys.argv[3:])
