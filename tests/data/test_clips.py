import http.server
import io
import os
import shutil
import threading
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bus_core.data.cohort import load_cohort
from bus_core.data.demo import simulate, write_clip
from bus_core.data.fingerprints import TrainingFingerprints
from bus_core.data.images import video
from bus_core.data.images.reading import decode, pixel_digest, read_frames, read_image
from bus_core.data.locations import known_scans, record_scans
from bus_core.data.scan import decoded
from bus_core.errors import BusError
from bus_core.reporting.pages.audit.page import inspect

CODECS = {
    "mp4": "libx264",
    "mov": "mpeg4",
    "avi": "mpeg4",
    "mpeg": "mpeg2video",
    "m2v": "mpeg2video",
    "ts": "mpeg2video",
    "mkv": "mpeg4",
    "wmv": "wmv2",
}


def sweep(seed, length=16):
    """A probe that slides over one lesion: the frames and their masks."""
    whole = simulate(np.random.default_rng(seed), 0.5, (160, 192 + 2 * length))
    return [np.stack([part[:, 2 * n : 2 * n + 192] for n in range(length)]) for part in whole]


def pages(file, frames):
    file.parent.mkdir(parents=True, exist_ok=True)
    first, *others = map(Image.fromarray, frames)
    first.save(file, save_all=True, append_images=others)
    return file


def nearest(pixels, frames):
    return np.abs(frames.astype(int) - pixels).mean(axis=(1, 2)).argmin()


@pytest.mark.parametrize("kind", [*CODECS, "gif", "tif", "dcm"])
def test_every_container_gives_the_same_evenly_spaced_frames(tmp_path, dicom, kind):
    frames, file = sweep(0)[0], tmp_path / f"clip.{kind}"
    if kind in CODECS:
        write_clip(file, frames, CODECS[kind])
    else:
        dicom(file.name, frames) if kind == "dcm" else pages(file, frames)
    for source in (file, file.read_bytes()):
        read = read_frames(source, 4)
        assert [(frame.index, frame.frames) for frame in read] == [(1, 16), (5, 16), (9, 16), (13, 16)]
        assert [nearest(frame.pixels(), frames) for frame in read] == [1, 5, 9, 13]
    assert np.abs(read[0].pixels() - frames[1].astype(int)).mean() < 6
    assert nearest(read_image(file), frames) == 7
    assert len(read_frames(file, 64)) == 16


def test_a_video_is_shown_as_a_player_shows_it(tmp_path, scan):
    with av.open(tmp_path / "phone.mp4", "w") as file:
        track = file.add_stream("libx264", rate=25, width=96, height=160, options={"crf": "0"})
        track.codec_context.sample_aspect_ratio = Fraction(2)
        track.set_display_rotation(90)
        file.mux(track.encode(av.VideoFrame.from_ndarray(np.dstack([scan[:, ::2]] * 3), "rgb24")) + track.encode())
    shown = np.rot90(Image.fromarray(scan[:, ::2]).resize((192, 160), Image.Resampling.BILINEAR))
    assert np.abs(read_image(tmp_path / "phone.mp4") - shown.astype(int)).mean() < 2


def test_the_frames_of_a_clip_are_one_unit(tmp_path, put):
    write_clip(tmp_path / "x/benign/a.mp4", sweep(0)[0]), put("x/malignant/still.png")
    # These frames have nothing in common but their file.
    pages(tmp_path / "x/malignant/b.tif", [sweep(seed, 1)[0][0] for seed in range(1, 9)])
    cohort = load_cohort(tmp_path / "x", frames=4)
    table = cohort.table()
    assert sorted(table.groupby(["clip", "group"]).size()) == [1, 4, 4]
    assert sorted(table.query("label == 0")["frame"]) == [1, 5, 9, 13]
    facts = cohort.facts
    assert (facts.found, facts.left_out, facts.duplicate_groups, facts.notes, facts.frames) == (3, {}, 0, [], 4)
    assert all(pixel_digest(frame.pixels()) == scan.content for scan, frame in decoded(cohort.scans))


def test_one_frame_is_the_middle_frame_with_the_id_of_that_picture(tmp_path, dicom):
    frames = sweep(0)[0]
    dicom("loop/benign/a.dcm", frames), dicom("still/benign/a.dcm", frames[7])
    (loop,), (still,) = load_cohort(tmp_path / "loop", frames=1).scans, load_cohort(tmp_path / "still").scans
    assert (loop.id, loop.group, loop.facts.frame) == (still.id, still.group, 7)


def test_frozen_and_blank_frames_are_no_copies(tmp_path, dicom):
    frames = sweep(0, 8)[0]
    frames[0], frames[4:] = 0, frames[3]
    dicom("x/benign/a.dcm", frames)
    cohort = load_cohort(tmp_path / "x")
    assert (sorted(scan.facts.frame for scan in cohort.scans), cohort.facts.left_out) == ([1, 2, 3], {})


def test_each_clip_is_decoded_once(tmp_path, monkeypatch):
    write_clip(tmp_path / "x/benign/a.mp4", sweep(0)[0])
    passes, read = [], video.Video.read
    monkeypatch.setattr(video.Video, "read", lambda self, indices: passes.append(indices) or read(self, indices))
    cohort = load_cohort(tmp_path / "x")
    assert len(list(decoded(load_cohort(tmp_path / "x").scans))) == len(cohort.scans) == 8
    assert len(passes) == 2, "once for the cohort, which is then cached, and once for the pixels"


def test_the_audit_shows_clips_and_finds_copies_among_them(tmp_path):
    first, second = sweep(0)[0], sweep(1)[0]
    shutil.copy(write_clip(tmp_path / "x/benign/a.mp4", first), tmp_path / "x/benign/same.mp4")
    write_clip(tmp_path / "x/benign/trimmed.avi", first[3:])
    Image.fromarray(first[8]).save(tmp_path / "x/benign/still.jpg")
    write_clip(tmp_path / "x/benign/b.mp4", second), pages(tmp_path / "x/malignant/opposed.gif", second)
    write_clip(tmp_path / "x/malignant/c.mpeg", sweep(2)[0], "mpeg2video")
    assert "7 images found, 4 usable, in 2 groups" in inspect(tmp_path / "x", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/scans.csv").fillna({"duplicate_set": 0})
    table.index = table["file"].str.extract(r"(\w+)\.\w+$")[0]
    assert sorted(sorted(rows.index) for _, rows in table.groupby("duplicate_set")) == [
        ["a", "same", "still", "trimmed"],
        ["b", "opposed"],
        ["c"],
    ]
    assert load_cohort(tmp_path / "x").facts.left_out == {"exact copy": 1, "duplicate with opposite labels": 2}
    assert (tmp_path / "out/audit.html").read_text().count('alt="Frames of') == 3


def test_each_frame_has_its_own_mask_of_a_stack(tmp_path, dicom):
    frames, masks = sweep(0)
    masks[:4] = False
    dicom("x/benign/a.dcm", frames), pages(tmp_path / "x/benign/a_mask.tif", masks)
    scans = load_cohort(tmp_path / "x", frames=4).scans
    assert sorted((scan.facts.frame, scan.has_outline) for scan in scans) == [
        (1, False),
        (7, True),
        (9, True),
        (13, True),
    ]
    for scan, frame in decoded(scan for scan in scans if scan.masks):
        np.testing.assert_array_equal(scan.mask(frame), masks[frame.index])


def test_a_single_mask_belongs_to_the_middle_frame(tmp_path):
    frames, masks = sweep(0)
    write_clip(tmp_path / "x/benign/a.mp4", frames), pages(tmp_path / "x/benign/a_mask.png", masks[7:8])
    scans = load_cohort(tmp_path / "x").scans
    assert (len(scans), [scan.facts.frame for scan in scans if scan.masks or scan.mask_problem]) == (8, [7])


def test_a_model_and_the_local_record_know_frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = sweep(0)[0]
    write_clip(tmp_path / "old/benign/a.mp4", frames)
    old = load_cohort(tmp_path / "old")
    record_scans(old, "run")
    known = known_scans([scan.id for scan in old.scans], "run")
    assert [pixel_digest(read_image(s.file, s.frame)) for s in known.values()] == [s.content for s in old.scans]

    write_clip(tmp_path / "new/benign/again.avi", frames[2:]), write_clip(tmp_path / "new/benign/b.avi", sweep(1)[0])
    rest = TrainingFingerprints.of(old).leave_out_seen(load_cohort(tmp_path / "new"), ["old"])
    assert ({scan.file.name for scan in rest.scans}, sum(rest.facts.left_out.values())) == ({"b.avi"}, 1)


@pytest.mark.parametrize("kind", ["mp4", "avi", "mpeg"])
@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_damaged_video_is_refused(tmp_path, kind, damage):
    data = write_clip(tmp_path / f"a.{kind}", sweep(0)[0], CODECS[kind]).read_bytes()
    third = len(data) // 3
    with pytest.raises(BusError, match="damaged or cut short"):
        read_frames(data[: 2 * third] if damage == "cut" else data[:third] + b"\xa5" * third + data[2 * third :], 8)


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_FRAMES", 15), ("MAX_VIDEO_PIXELS", 99_999), ("MAX_VIDEO_BYTES", 99)]
)
def test_a_video_over_a_limit_is_not_decoded(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(video, limit, value)
    monkeypatch.delattr(video.Video, "read")
    with pytest.raises(BusError, match="over the limit"):
        decode(write_clip(tmp_path / "a.mp4", sweep(0)[0]))


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "live.mp4")
    with pytest.raises(BusError, match="a pipe"):
        decode(tmp_path / "live.mp4")


def test_a_playlist_opens_no_other_file_or_address(tmp_path, monkeypatch):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "other.mp4", sweep(0)[0])
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/a.ts"
        for text in (
            "ffconcat version 1.0\nfile other.mp4\n",
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n",
        ):
            for start in (b"", b"\0\0\0\x08free"):
                (tmp_path / "list.mp4").write_bytes(start + text.encode())
                with pytest.raises(BusError, match="Cannot read"):
                    decode(tmp_path / "list.mp4")
        server.shutdown()
    assert asked == []


def test_a_photo_in_a_video_container_is_not_read_as_a_clip(scan):
    Image.fromarray(scan).save(stream := io.BytesIO(), "AVIF", speed=10)
    with pytest.raises(BusError, match="it is not a PNG"):
        decode(stream.getvalue())


def test_memory_does_not_grow_with_the_length_of_a_loop(dicom):
    peaks = []
    for length in (16, 16, 160):  # the first reading loads the decoders
        file = dicom(f"{length}.dcm", sweep(0, length)[0])
        tracemalloc.start()
        read_frames(file, 8)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
