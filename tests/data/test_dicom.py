from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian, RLELossless

from bus_core.data.cohort import load_cohort
from bus_core.data.io.images import read_image
from bus_core.errors import BusError

SHIPPED = Path(pydicom.__file__).parent / "data" / "test_files"
REVERSED_PALETTE = {
    f"{colour}PaletteColorLookupTable{part}": value
    for colour in ("Red", "Green", "Blue")
    for part, value in (
        ("Descriptor", [256, 0, 16]),
        ("Data", (np.arange(255, -1, -1, dtype="<u2") * 257).tobytes()),
    )
}
CONVENTIONS = {
    "plain": lambda scan: {"pixels": scan},
    "implicit": lambda scan: {"pixels": scan, "syntax": ImplicitVRLittleEndian},
    "deflated": lambda scan: {"pixels": scan, "syntax": DeflatedExplicitVRLittleEndian},
    "run-length": lambda scan: {"pixels": scan, "syntax": RLELossless},
    "inverted": lambda scan: {"pixels": 255 - scan, "photometric": "MONOCHROME1"},
    "12 bits": lambda scan: {"pixels": scan.astype(np.uint16) << 4, "bits": 12},
    "12 bits, inverted": lambda scan: {
        "pixels": 4095 - (scan.astype(np.uint16) << 4),
        "bits": 12,
        "photometric": "MONOCHROME1",
    },
    "windowed": lambda scan: {
        "pixels": scan.astype(np.uint16) + 1000,
        "bits": 16,
        "WindowCenter": [1128, 5],
        "WindowWidth": [256, 9],
    },
    "signed": lambda scan: {
        "pixels": scan.astype(np.int16) - 128,
        "bits": 16,
        "WindowCenter": 0,
        "WindowWidth": 256,
    },
    "rgb": lambda scan: {"pixels": np.dstack([scan] * 3), "photometric": "RGB"},
    "ybr": lambda scan: {
        "pixels": np.dstack([scan, *[np.full_like(scan, 128)] * 2]),
        "photometric": "YBR_FULL",
    },
    "palette": lambda scan: dict(pixels=255 - scan, photometric="PALETTE COLOR", **REVERSED_PALETTE),
    "cine loop": lambda scan: {"pixels": np.stack([scan // 2, scan // 3, scan, scan // 4, scan // 5])},
    "banner": lambda scan: {
        "pixels": np.pad(scan, ((30, 5), (8, 9)), constant_values=255),
        "region": (8, 30, 199, 189),
    },
}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_every_convention_reads_as_the_same_picture(scan, dicom, convention):
    file = dicom("scan.dcm", **CONVENTIONS[convention](scan))
    for source in (file, file.read_bytes()):
        np.testing.assert_array_equal(read_image(source), scan, strict=True)


@pytest.mark.parametrize("name", ["palette", "ybr_color", "rgb_color", "jpeg2k"])
def test_real_scanner_files_give_a_dark_picture_with_detail(name):
    pixels = read_image(SHIPPED / f"examples_{name}.dcm")
    assert pixels.ndim == 2
    assert np.median(pixels) < 80
    assert len(np.unique(pixels)) > 100


def test_a_real_banner_is_cut_off():
    header = pydicom.dcmread(SHIPPED / "examples_palette.dcm")
    region = header.SequenceOfUltrasoundRegions[0]
    assert region.RegionLocationMinY0 > 0
    assert len(read_image(SHIPPED / "examples_palette.dcm")) == header.Rows - region.RegionLocationMinY0


@pytest.mark.parametrize("tags", [{"NumberOfFrames": 50_000}, {"Rows": 60_000, "Columns": 60_000}])
def test_an_oversized_file_is_refused_on_its_header(scan, dicom, tags):
    with pytest.raises(BusError, match="over the limit"):
        read_image(dicom("huge.dcm", scan, **tags))


def test_the_patient_id_groups_scans_and_masks_are_cropped_with_them(tmp_path, dicom, put):
    lesion = np.zeros((96, 112), bool)
    lesion[10:20, 30:50] = True
    for name, patient, margin in (("a", "007", 20), ("b", "007", 0), ("c", "7", 0)):
        framed = np.pad(read_image(put(f"{name}.png")), 20)
        dicom(f"x/benign/{name}", framed, region=(20, 20, 131, 115), PatientID=patient, Manufacturer="Acme")
        Image.fromarray(np.pad(lesion, margin)).save(tmp_path / f"x/benign/{name}_mask.png")

    a, b, c = sorted(load_cohort([str(tmp_path / "x")]).scans, key=lambda scan: scan.file)
    assert a.group == b.group != c.group
    assert (a.patient, a.device) == ("007", "Acme")
    assert a.mask_content == b.mask_content
    np.testing.assert_array_equal(a.mask(), lesion)


def test_lossless_jpeg_reads_like_its_uncompressed_twin():
    compressed, plain = (read_image(SHIPPED / name) for name in ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm"))
    assert np.array_equal(compressed, plain)
    assert read_image(SHIPPED / "SC_rgb_jpeg_gdcm.dcm").std() > 0
