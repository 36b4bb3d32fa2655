import numpy as np
import pytest
from PIL import Image

from benchmarks.inspection import (
    ALTERATIONS,
    cropped,
    find_copies,
    find_versions,
    joined_pairs,
    listed_pairs,
    on_screen,
    turned,
)
from bus_core.data.cohort import load_cohort
from bus_core.data.demo import simulate
from bus_core.data.identity.duplicates import clusters, copies_of, duplicate_pairs
from bus_core.data.images.landmarks import MIRROR, UPSIDE_DOWN, Landmarks
from bus_core.data.images.reading import read_image
from bus_core.reporting.pages.audit.page import inspect


@pytest.fixture(scope="module")
def scans():
    """Ten different scans of a real scanner's size."""
    small = (simulate(np.random.default_rng(seed), 0.5, (160, 192))[0] for seed in range(10))
    return [Image.fromarray(pixels).resize((576, 480), Image.Resampling.BICUBIC) for pixels in small]


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_altered_copies_are_joined_to_their_own_original_only(scans, alteration):
    assert find_copies(scans, ALTERATIONS[alteration]) == (len(scans), 0)


def test_augmented_versions_are_joined_without_their_original(scans):
    joined, true = find_versions(scans)
    assert joined == true


def test_turned_copies_share_a_group_whatever_their_names(scans, tmp_path):
    for label, scan in zip(("benign", "malignant"), scans, strict=False):
        (tmp_path / label).mkdir()
        for degrees in (0, 14, 90, 180):
            turned(scan, degrees).save(tmp_path / label / f"{label}{degrees}.jpg")
    cohort = load_cohort([str(tmp_path)])
    assert len(cohort.scans) == 8
    assert len({(scan.group, scan.label) for scan in cohort.scans}) == len({scan.group for scan in cohort.scans}) == 2


def test_stored_upright_signatures_recognise_turned_copies(scans, tmp_path):
    stored = [Landmarks(np.asarray(scan)).signature() for scan in scans[:5]]
    files = [tmp_path / f"{index}.png" for index in range(10)]
    for scan, degrees, file in zip(scans, (0, -17, 90, 180, 105) * 2, files, strict=True):
        turned(scan, degrees).save(file)
    assert copies_of(stored, map(read_image, files)) == {0, 1, 2, 3, 4}
    assert copies_of(stored, [np.asarray(scan)[::-1].copy() for scan in scans[4:6]]) == {0}
    assert copies_of([], map(read_image, files)) == copies_of(stored, []) == set()


@pytest.mark.parametrize(("axis", "bits"), [(0, UPSIDE_DOWN), (1, MIRROR)])
def test_flipping_changes_a_fixed_set_of_bits(scans, axis, bits):
    pixels = np.asarray(scans[0])
    plain, flipped = (Landmarks(picture).signature()["hash"] for picture in (pixels, np.flip(pixels, axis).copy()))
    assert np.median(np.bitwise_count(plain[:, None] ^ bits ^ flipped).min(axis=1)) <= 1


def test_many_copies_of_one_scan_form_one_set(scans):
    whole, part = (Landmarks(np.asarray(picture)).signature() for picture in (scans[0], cropped(scans[0], 0.7)))
    assert len(clusters(range(80), duplicate_pairs([whole] * 40 + [part] * 40))) == 1


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (300, 300)])
def test_pictures_without_landmarks_match_nothing(shape):
    empty = Landmarks(np.full(shape, 9, np.uint8)).aligned_signature()
    assert (len(empty), duplicate_pairs([empty, empty], [empty, empty])) == (0, [])


@pytest.mark.real_scans
def test_busi_against_the_published_list(real_data, tmp_path):
    inspect([str(real_data / name) for name in ("busi", "breast-lesions-usg", "bus-uclm-sample")], tmp_path)
    joined, listed = (
        joined_pairs(tmp_path / "scans.csv"),
        listed_pairs(real_data / "reference/busi-flaws.csv"),
    )
    assert len(listed) == 195
    assert len(joined & listed) >= 192
    assert {pair for pair in joined - listed if not any(name.startswith("normal") for name in pair)} == set()


@pytest.mark.real_scans
def test_real_scans_on_one_scanners_screen_are_not_joined_by_it(real_data):
    files = sorted((real_data / "breast-lesions-usg").rglob("case???.png"))[:60]
    found, wrong = find_copies([Image.fromarray(read_image(file)) for file in files], on_screen)
    assert (found >= 57, wrong) == (True, 0)
