import numpy as np
import pytest
from PIL import Image, ImageOps

from bus_core.data.images.frame import Remark
from bus_core.data.quality.appearance import CELL, find_marks
from bus_core.data.quality.facts import examine
from tests.clinical.planted import as_jpeg, scans, with_calipers, with_text

SCANS = scans(30)


def share_found(change):
    rng = np.random.default_rng(0)
    return np.mean([find_marks(np.asarray(change(scan, rng))).any() for scan in SCANS])


@pytest.mark.parametrize("jpeg", [False, True])
@pytest.mark.parametrize(
    ("font", "size", "grey"), [("DejaVu Sans", 12, 255), ("DejaVu Serif", 20, 200), ("DejaVu Sans Mono", 36, 0)]
)
def test_text_is_found_in_any_font_size_and_grey(font, size, grey, jpeg):
    def change(scan, rng):
        marked = with_text(scan, rng, font, size, grey)
        return as_jpeg(marked) if jpeg else marked

    assert share_found(change) >= 0.8


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("arms", [((5, 0), (0, 5)), ((5, 5), (5, -5))], ids=["plus", "cross"])
def test_calipers_are_found(arms, width):
    assert share_found(lambda scan, rng: as_jpeg(with_calipers(scan, rng, arms, width))) >= 0.9


@pytest.mark.parametrize(
    "change", [np.asarray, as_jpeg, lambda scan: np.pad(scan, 70)], ids=["plain", "jpeg", "margin"]
)
def test_speckle_and_margins_are_seldom_taken_for_marks(change):
    assert share_found(lambda scan, _: change(scan)) <= 0.1


@pytest.mark.parametrize("jpeg", [False, True])
@pytest.mark.parametrize(
    "columns", [{-3: 0, -2: 0}, {1: 0, 2: 0, 3: 0}, {0: 0, 1: 255, -2: 255, -1: 0}, {95: 0, 96: 0}], ids=str
)
def test_a_line_down_the_whole_picture_is_no_mark_and_hides_none(columns, jpeg):
    def lined(scan, _=None):
        pixels = np.array(scan)
        pixels[:, list(columns)] = list(columns.values())
        return as_jpeg(Image.fromarray(pixels), 90) if jpeg else pixels

    assert share_found(lined) <= 0.1
    assert share_found(lambda scan, rng: lined(with_calipers(scan, rng))) >= 0.9


def test_an_edge_line_beside_tissue_that_turns_black_is_no_mark():
    pixels = (np.array(SCANS[0]) * np.linspace(3, -12, 160).clip(0, 1)[:, None]).astype(np.uint8)
    pixels[:, -3:] = 0, 0, 120
    assert not find_marks(pixels)[:, -8:].any()


def test_a_mark_is_found_where_it_is():
    pixels = np.array(SCANS[0])
    pixels[100:112, 40] = 255
    rows, columns = np.nonzero(find_marks(pixels))
    assert (rows.mean() * CELL[0], columns.mean() * CELL[1]) == pytest.approx((106, 40), abs=6)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (40, 40)])
def test_a_tiny_or_black_picture_has_no_marks(shape):
    assert not find_marks(np.zeros(shape, np.uint8)).any()


def test_size_and_colour_are_measured_again_when_a_file_changes(tmp_path):
    file = tmp_path / "scan.png"
    SCANS[0].convert("RGB").save(file)
    assert list(examine(file, ()).appearance.values()) == [192, 160, 0, 0, 0, 0]

    pixels = np.array(SCANS[0].convert("RGB"))[:120]
    pixels[29:56] = (200, 0, 0)  # a quarter of the 100 rows inside the rim, and a row on each side for the edge
    Image.fromarray(pixels).save(file)
    assert [examine(file).appearance[name] for name in ("height", "colour")] == pytest.approx([120, 0.25], abs=0.005)
    assert examine(file).remarks == (Remark.COLOURED,)


def test_a_tint_is_no_colour_for_the_shortcut_or_for_the_remark(tmp_path):
    ImageOps.colorize(SCANS[0], "black", "#ffd890").save(tmp_path / "tinted.png")
    facts = examine(tmp_path / "tinted.png")
    assert (facts.appearance["colour"], facts.remarks) == (0, ())
