import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from benchmarks.transfer_marks import MARKS, marked
from bus_core.encoders.inputs.erasing import erase_marks
from bus_core.encoders.inputs.steps import Picture, preprocess

ROWS, COLUMNS = np.ogrid[:400, :500]
LESION = np.hypot((ROWS - 180) / 50, (COLUMNS - 260) / 80) < 1
SPECKLE = gaussian_filter(np.random.default_rng(0).normal(size=LESION.shape), (1.2, 3))
SCAN = (gaussian_filter(100 - 65.0 * LESION, 3) * (1 + 0.15 * SPECKLE / SPECKLE.std())).astype(np.uint8)


def squared_error(pixels):
    return ((pixels.astype(float) - SCAN) ** 2).sum()


@pytest.mark.parametrize("kind", MARKS)
def test_marks_are_erased(kind):
    drawn = np.array(marked(SCAN, LESION, kind).convert("L"))
    assert squared_error(erase_marks(drawn)) < 0.05 * squared_error(drawn)


def test_tissue_is_left_alone():
    assert (erase_marks(SCAN) != SCAN).mean() < 0.001


def test_black_margins_do_not_change_the_input():
    plain, padded = (preprocess([Picture("clean")], x, None)[0] for x in (SCAN, np.pad(SCAN, [(100, 0), (0, 500)])))
    assert np.abs(plain["input"].astype(int) - padded["input"]).mean() < 0.1
    np.testing.assert_allclose(padded["frame"], [-1, -0.6, 0, 1], atol=1e-6)
