import numpy as np
import pytest
from PIL import Image

from benchmarks.inspection import ALTERATIONS, cropped, find_copies, joined_pairs, listed_pairs, on_screen
from bus_core.audit.page import inspect
from bus_core.data.demo import simulate
from bus_core.data.duplicates.clusters import clusters
from bus_core.data.duplicates.matching import duplicate_pairs
from bus_core.data.duplicates.signature import MIRROR, signature
from bus_core.data.io.images import read_image


@pytest.fixture(scope="module")
def scans():
    """Ten different scans of a real scanner's size."""
    small = (simulate(np.random.default_rng(seed), 0.5, (160, 192))[0] for seed in range(10))
    return [Image.fromarray(pixels).resize((576, 480), Image.Resampling.BICUBIC) for pixels in small]


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_altered_copies_are_joined_to_their_own_original_only(scans, alteration):
    assert find_copies(scans, ALTERATIONS[alteration]) == (len(scans), 0)


def test_mirroring_flips_a_fixed_set_of_bits(scans):
    plain, mirrored = (signature(np.asarray(scans[0])[:, ::step].copy())["hash"] for step in (1, -1))
    assert np.median(np.bitwise_count(plain[:, None] ^ MIRROR ^ mirrored).min(axis=1)) <= 1


def test_many_copies_of_one_scan_form_one_set(scans):
    whole, part = (signature(np.asarray(picture)) for picture in (scans[0], cropped(scans[0], 0.7)))
    assert len(clusters(range(80), duplicate_pairs([whole] * 40 + [part] * 40))) == 1


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (300, 300)])
def test_pictures_without_landmarks_match_nothing(shape):
    empty = signature(np.full(shape, 9, np.uint8))
    assert (len(empty), duplicate_pairs([empty, empty])) == (0, [])


@pytest.mark.real_scans
def test_busi_against_the_published_list(real_data, tmp_path):
    inspect([str(real_data / name) for name in ("busi", "breast-lesions-usg", "bus-uclm-sample")], tmp_path)
    joined, listed = (
        joined_pairs(tmp_path / "scans.csv"),
        listed_pairs(real_data / "reference/busi-flaws.csv"),
    )
    assert len(listed) == 195
    assert len(joined & listed) >= 185
    assert joined <= listed


@pytest.mark.real_scans
def test_real_scans_on_one_scanners_screen_are_not_joined_by_it(real_data):
    files = sorted((real_data / "breast-lesions-usg").rglob("case???.png"))[:60]
    found, wrong = find_copies([Image.fromarray(read_image(file)) for file in files], on_screen)
    assert (found >= 57, wrong) == (True, 0)
