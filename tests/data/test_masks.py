"""Masks as pictures: what they mean, and when they have no single meaning."""

import io
import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

from bus_core.data.images.frame import Remark
from bus_core.data.masks.lesion import MaskProblem, MaskState, UnusableMask
from bus_core.data.masks.reading import read_lesion
from bus_core.data.masks.silhouettes import looks_like_mask
from bus_core.data.quality.facts import examine

ROWS, COLUMNS = np.ogrid[:160, :192]
RADIUS = np.hypot((ROWS - 60) * 1.3, COLUMNS - 70)
LESION, SECOND = RADIUS < 36, np.hypot(ROWS - 125, COLUMNS - 150) < 14


def saved(values, kind="PNG", **options):
    stream = io.BytesIO()
    Image.fromarray(values).save(stream, kind, **options)
    return stream.getvalue()


def painted(background, colour, where=LESION):
    return np.where(where[..., None], colour, background).squeeze().astype(np.uint8)


def read_mask(masks, scan=None):
    return read_lesion(masks, scan or saved(np.zeros(LESION.shape, np.uint8))).mask


def problem(*masks, scan=None):
    with pytest.raises(UnusableMask) as caught:
        read_mask(masks, scan)
    return pickle.loads(pickle.dumps(caught.value)).problem


DRAWINGS = {
    "white on black": painted(0, 255),
    "ones": painted(0, 1),
    "red": painted(0, (255, 0, 0)),
    "dark blue": painted(0, (0, 0, 128)),
    "black on white": painted(255, 0),
    "red on white": painted(255, (255, 0, 0)),
    "colour map": painted((68, 1, 84), (253, 231, 36)),
    "red on brown": painted((120, 70, 20), (250, 50, 83)),
    "twos on ones": painted(1, 2),
    "black on a transparent layer": painted(0, (0, 0, 0, 255)),
    "half transparent": painted((255, 255, 255, 0), (0, 255, 0, 100)),
    "rim of 255 around ones": painted(0, 255) - painted(0, 254, RADIUS < 33),
    "16 bits": LESION * np.uint16(1) + (LESION & (RADIUS > 33)) * np.uint16(65534),
    "thin outline": painted(0, 255, LESION & (RADIUS > 34)),
    "thick outline on white": painted(255, (0, 0, 255), LESION & (RADIUS > 29)),
}


@pytest.mark.parametrize("drawing", DRAWINGS)
def test_every_drawing_gives_the_same_lesion(drawing):
    np.testing.assert_array_equal(read_mask([saved(DRAWINGS[drawing])]), LESION, strict=True)


@pytest.mark.parametrize("quality", [30, 75, 95])
@pytest.mark.parametrize("drawing", ["white on black", "red", "black on white", "colour map", "thin outline"])
def test_a_jpeg_mask_loses_its_noise_and_is_no_scan(drawing, quality):
    data = saved(DRAWINGS[drawing], "JPEG", quality=quality)
    assert (read_mask([data]) ^ LESION).sum() < 0.05 * LESION.sum()
    assert looks_like_mask(np.asarray(Image.open(io.BytesIO(data)).convert("L")))


@pytest.mark.parametrize("levels", [(1, 2), (1, 255), (40, 255)])
def test_every_label_is_lesion(levels):
    labels = painted(0, levels[0]) + painted(0, levels[1], SECOND)
    np.testing.assert_array_equal(read_mask([saved(labels)]), LESION | SECOND)


def test_soft_edges_and_probabilities_are_cut():
    soft = cv2.GaussianBlur(LESION.astype(np.float32), (0, 0), 1.5)
    for data in (saved(soft, "TIFF"), saved((soft * 255).astype(np.uint8))):
        assert (read_mask([data]) ^ LESION).sum() < 0.08 * LESION.sum()


@pytest.mark.parametrize(
    "shape",
    [
        LESION & (RADIUS > 10),
        (ROWS < 90) & (COLUMNS < 150),
        RADIUS < 90,
        RADIUS < 2,
        np.hypot((ROWS - 60) * 5, COLUMNS - 70) < 20,
    ],
)
def test_a_solid_shape_keeps_its_holes_and_may_touch_the_border(shape):
    np.testing.assert_array_equal(read_mask([saved(shape)]), shape)


def test_what_has_no_single_meaning_is_named(scan):
    overlay, outlined = np.dstack([scan] * 3), np.dstack([scan] * 3)
    overlay[LESION, 0] = 255
    outlined[LESION & (RADIUS > 34)] = (0, 255, 0)
    ring = LESION & (RADIUS > 34)
    cases = {
        MaskProblem.OVERLAY: [overlay, outlined, scan, scan * LESION],
        MaskProblem.OPEN_OUTLINE: [ring & (COLUMNS < 100), ring & ((ROWS // 6 + COLUMNS // 6) % 2 == 0)],
        MaskProblem.WHOLE: [painted(255, 255), painted(1, 1), np.pad(np.ones((158, 190), bool), 1)],
        MaskProblem.BACKGROUND: [
            np.pad(painted(0, 255), 5, constant_values=255),
            np.pad(painted(255, 0), 9),
            np.pad(DRAWINGS["colour map"], ((20, 20), (0, 0), (0, 0))),
        ],
    }
    for expected, pictures in cases.items():
        assert [problem(saved(picture)) for picture in pictures] == [expected] * len(pictures)


def test_gaps_dashes_and_calipers_are_no_lesion():
    angle = np.degrees(np.arctan2(ROWS - 60, COLUMNS - 70)) + 180
    lines = [
        (abs(RADIUS - 50) < width) & (angle % step > gap)
        for width, step, gap in ((1.5, 180, 10), (1.5, 90, 10), (6, 30, 12))
    ]
    crosses = np.zeros(LESION.shape, np.uint8)
    for point in ((30, 60), (110, 60), (70, 30), (70, 90)):
        lines += [cv2.drawMarker(crosses, point, 255, cv2.MARKER_CROSS, 14, 2) > 0]
    assert {problem(saved(line)) for line in lines} == {MaskProblem.OPEN_OUTLINE}


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize(
    ("text", "size", "thickness"), [("LT 2:00", 0.4, 1), ("B1", 0.8, 2), ("R", 1.6, 4), ("+", 1, 2)]
)
@pytest.mark.parametrize("drawing", ["white on black", "thin outline"])
def test_text_beside_the_lesion_is_named(drawing, text, size, thickness, kind):
    mask = cv2.putText(DRAWINGS[drawing].copy(), text, (110, 145), cv2.FONT_HERSHEY_SIMPLEX, size, 255, thickness)
    assert problem(saved(mask, kind)) == MaskProblem.MARKS


def test_stray_pixels_beside_the_lesion_are_no_text():
    mask = LESION.copy()
    mask[range(130, 138), range(20, 28)] = mask[150, 100] = True
    np.testing.assert_array_equal(read_mask([saved(mask)]), mask)


@pytest.mark.parametrize(
    ("tissue", "lesion", "kind"),
    [(1, 2, "PNG"), (128, 255, "PNG"), (128, 255, "JPEG"), ((0, 255, 0), (255, 0, 0), "PNG")],
)
def test_a_lesion_inside_a_label_for_tissue_is_named(tissue, lesion, kind):
    inner, outer = RADIUS < 20, (abs(ROWS - 70) < 50) & (abs(COLUMNS - 90) < 65)
    assert problem(saved(painted(0, tissue, outer & ~inner) + painted(0, lesion, inner), kind)) == MaskProblem.NESTED


@pytest.mark.parametrize("bars", [COLUMNS > 189, abs(ROWS - 80) > 70])
def test_bars_along_the_edges_are_no_lesion(bars):
    assert problem(saved(LESION | bars)) == MaskProblem.BACKGROUND


@pytest.mark.parametrize("sigma", [3, 4, 6])
def test_a_feathered_jpeg_mask_is_no_scan(sigma):
    data = saved(cv2.GaussianBlur(painted(0, 255), (0, 0), sigma), "JPEG")
    assert looks_like_mask(np.asarray(Image.open(io.BytesIO(data))))


def test_masks_are_united_and_must_be_of_one_size(scan):
    np.testing.assert_array_equal(read_mask([saved(LESION), saved(SECOND)]), LESION | SECOND)
    assert problem(saved(LESION), saved(LESION.T)) == MaskProblem.OTHER_SIZE
    assert problem(saved(LESION.T), scan=saved(scan)) == MaskProblem.OTHER_SIZE


def test_a_mask_outside_the_ultrasound_region_is_not_called_empty(scan, dicom):
    assert problem(saved(SECOND), scan=dicom("scan.dcm", scan, region=(0, 0, 110, 100))) == MaskProblem.OUTSIDE


def test_a_stack_of_masks_gives_the_frame_that_is_read(scan, dicom):
    def stack(first, *others):
        return saved(first, "TIFF", save_all=True, append_images=list(map(Image.fromarray, others)))

    loop, empty = dicom("loop.dcm", np.stack([scan] * 3)), np.zeros_like(LESION)
    np.testing.assert_array_equal(read_mask([stack(SECOND, LESION, empty)], loop), LESION)
    assert problem(stack(LESION, empty, empty), scan=loop) == MaskProblem.OTHER_FRAME
    assert problem(stack(LESION, SECOND), scan=saved(scan)) == MaskProblem.OTHER_FRAME


def test_a_scan_is_no_mask_however_dark_or_wide_its_margins(scan):
    dark = scan // 8
    dark[5:12, 10:80] = 255  # a line of text
    smooth = cv2.resize(scan[::4, ::4], (800, 600), interpolation=cv2.INTER_CUBIC)
    for pixels in (dark, scan // 16, np.pad(scan, 300), np.pad(smooth, 500), np.pad(scan, 300, constant_values=255)):
        assert not looks_like_mask(pixels)


def test_a_probe_says_why_a_mask_is_not_used(scan, tmp_path):
    def probed(name, data=None):
        if data is not None:
            (tmp_path / name).write_bytes(data)
        return examine(tmp_path / "scan.png", (tmp_path / name,))

    (tmp_path / "scan.png").write_bytes(saved(scan))
    assert probed("absent.png").mask_problem == MaskProblem.MISSING
    assert probed("text.png", b"no picture").mask_problem == MaskProblem.UNREADABLE
    assert probed("empty.png", saved(painted(0, 0))).mask_state == MaskState.EMPTY
    assert probed("box.png", saved((abs(ROWS - 50) < 20) & (abs(COLUMNS - 50) < 30))).remarks == (Remark.RECTANGLE,)
    good = probed("good.png", saved(LESION))
    assert (good.mask_problem, good.remarks, good.looks_like_mask, bool(good.mask_content)) == ("", (), False, True)
