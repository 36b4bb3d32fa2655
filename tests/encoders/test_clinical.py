import numpy as np
import pytest
from skimage.draw import ellipse

from bus_core.data.cohort import load_cohort
from bus_core.data.demo import simulate
from bus_core.data.images.reading import read_image
from bus_core.segmentation.measurements import measure
from tests.encoders.plain_features import plain_features
from tests.support import read_mask

GREY = np.full((300, 400), 100, np.uint8)


def shape(*boxes):
    mask = np.zeros(GREY.shape, bool)
    for box in boxes:
        mask[box] = True
    return mask


def test_an_ellipse():
    features = measure(GREY, shape(ellipse(150, 200, 50, 100, rotation=0.5)))
    assert features.circularity == pytest.approx(0.5, abs=0.01)
    assert features.solidity == pytest.approx(1, abs=0.02)
    assert features.ellipse_ratio == pytest.approx(1, abs=0.02)


def test_a_square_and_an_l():
    square = measure(GREY, shape(np.s_[50:250, 50:250]))
    assert square.ellipse_ratio == pytest.approx(np.pi / 2, abs=0.02)
    assert square.circularity == pytest.approx(3 / np.pi)
    assert measure(GREY, shape(np.s_[50:250, 50:150], np.s_[150:250, 150:250])).solidity == pytest.approx(
        6 / 7, abs=0.01
    )


def test_a_flat_lesion_on_a_quarter_of_the_frame():
    mask = shape(np.s_[50:200, 100:300])
    features = measure(np.where(mask, 40, GREY).astype(np.uint8), mask)
    assert features.brightness == 60
    assert features.shannon_entropy == pytest.approx(0.25 * 2 + 0.75 * np.log2(4 / 3))
    assert features.energy == pytest.approx(0.25**2 + 0.75**2)


def test_stripes_differ_in_three_of_the_four_directions():
    stripes = np.tile(np.array([10, 30], np.uint8), (300, 200))
    features = measure(stripes, np.ones(stripes.shape, bool))
    assert features.dissimilarity == pytest.approx(20 * 3 / 4)
    assert features.contrast == pytest.approx(400 * 3 / 4)
    assert features.correlation == pytest.approx(-1 / 2)
    assert features.glcm_entropy == pytest.approx(1)


def test_shape_is_the_largest_lesions_and_texture_all_lesions():
    large, small = np.s_[20:100, 20:100], np.s_[200:210, 300:340]
    one, both = measure(GREY, shape(large)), measure(GREY, shape(large, small))
    assert both[:3] == pytest.approx(one[:3])
    assert both.shannon_entropy > one.shannon_entropy


@pytest.mark.parametrize("box", [np.s_[0, 0], np.s_[150, 10:12], np.s_[:40, -60:], np.s_[:, :]])
def test_tiny_and_border_lesions_are_finite(box):
    assert np.isfinite(measure(GREY, shape(box))).all()


@pytest.mark.parametrize("shift", [0, 75])
def test_equal_to_scikit_image_on_the_full_frame(shift):
    pixels, mask = simulate(np.random.default_rng(0), 0.9, (160, 192))
    mask = np.roll(mask, shift, axis=0)  # Rolled, it is two lesions at the borders.
    assert measure(pixels, mask) == pytest.approx(plain_features(pixels, mask), rel=1e-6)


@pytest.mark.real_scans
def test_busi_has_the_published_ranges_and_edge_count(real_data):
    import torch

    from bus_core.graphs.construction import above, spearman_points

    def measured(label):
        files = sorted(next(real_data.glob(f"busi/*/{label}")).glob("*).png"))
        masks = [read_mask(list(file.parent.glob(f"{file.stem}_mask*")), file) for file in files]
        return np.array(list(map(measure, map(read_image, files), masks)))

    benign, malignant = measured("benign"), measured("malignant")
    entropy, solidity = 4, 1
    assert [benign[:, entropy].min(), benign[:, entropy].max()] == pytest.approx([0.046, 4.68], abs=0.005)
    assert malignant[:, entropy].max() == pytest.approx(4.96, abs=0.005)
    assert [benign[:, solidity].min(), benign[:, solidity].max()] == pytest.approx([0.865, 0.993], abs=0.001)
    assert [malignant[:, solidity].min(), malignant[:, solidity].max()] == pytest.approx([0.692, 0.974], abs=0.001)
    points = spearman_points(torch.tensor(np.vstack([benign, malignant])))
    assert above(points, None).shape[1] == 2 * 208_981


def test_scans_without_a_mask_are_counted_and_named(tmp_path, capsys):
    from bus_core.data.demo import write_cohort
    from bus_core.study.features import measure_cohort

    sheet = write_cohort(tmp_path, count=8)
    sheet.write_text(sheet.read_text().replace("masks/scan-0003.png", ""))
    cohort, values = measure_cohort(load_cohort([str(sheet)]))
    assert values.shape == (7, 10)
    assert cohort.facts.left_out["no usable mask"] == 1
    assert "scan-0003.png" in capsys.readouterr().err
