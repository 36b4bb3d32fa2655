import io
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import convert_color_space
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian, RLELossless

from bus_core.data.cohort import load_cohort
from bus_core.data.identity.duplicates import copies_of
from bus_core.data.images.frame import Remark
from bus_core.data.images.landmarks import Landmarks
from bus_core.data.images.reading import decode, read_image
from bus_core.errors import BusError
from tests.support import read_mask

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
    for name, patient, margin in (("a", "007", 20), ("b", "007", 0), ("c", "8", 0)):
        framed = np.pad(read_image(put(f"{name}.png")), 20)
        dicom(f"x/benign/{name}", framed, region=(20, 20, 131, 115), PatientID=patient, Manufacturer="Acme")
        Image.fromarray(np.pad(lesion, margin)).save(tmp_path / f"x/benign/{name}_mask.png")

    a, b, c = sorted(load_cohort([str(tmp_path / "x")]).scans, key=lambda scan: scan.file)
    assert a.group == b.group != c.group
    assert (a.patient, a.listed.device) == ("007", "Acme")
    assert a.mask_content == b.mask_content
    np.testing.assert_array_equal(a.mask(), lesion)


def test_lossless_jpeg_reads_like_its_uncompressed_twin():
    compressed, plain = (read_image(SHIPPED / name) for name in ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm"))
    assert np.array_equal(compressed, plain)
    assert read_image(SHIPPED / "SC_rgb_jpeg_gdcm.dcm").std() > 0


def region(left, top, right, bottom, kind=1, **tags):
    item = pydicom.Dataset()
    item.RegionSpatialFormat, item.RegionDataType = 1, kind
    item.RegionLocationMinX0, item.RegionLocationMinY0 = left, top
    item.RegionLocationMaxX1, item.RegionLocationMaxY1 = right, bottom
    item.update(tags)
    return item


def encoded(pixels, kind="JPEG"):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind)
    return stream.getvalue()


def with_frame(file, data, syntax, **tags):
    """The file's header, with one compressed frame."""
    dataset, stream = pydicom.dcmread(file), io.BytesIO()
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([data]), syntax
    dataset["PixelData"].VR = "OB"
    dataset.update(tags)
    dataset.save_as(stream)
    return stream.getvalue()


def test_bits_stored_decides_the_brightness_and_no_single_pixel(scan, dicom):
    dark = scan.astype(np.uint16) * 4
    np.testing.assert_array_equal(read_image(dicom("dark.dcm", dark, bits=12)), scan // 4)
    dark[0, 0] = 4095
    np.testing.assert_array_equal(read_image(dicom("spot.dcm", dark, bits=12))[1:], scan[1:] // 4)


def test_a_dark_picture_stays_dark_under_a_table(scan, dicom):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "US", list(range(0, 65536, 256)))
    for file in (
        dicom("palette.dcm", 255 - scan // 8, "PALETTE COLOR", **REVERSED_PALETTE),
        dicom("voi.dcm", scan // 8, VOILUTSequence=[table]),
    ):
        np.testing.assert_array_equal(read_image(file), scan // 8)


def test_8_bits_declared_as_16_are_not_read_as_black(scan, dicom):
    frame = decode(dicom("scan.dcm", scan.astype(np.uint16), bits=16))
    np.testing.assert_array_equal(frame.pixels(), scan)
    assert Remark.FEWER_BITS in frame.remarks


@pytest.mark.parametrize(
    "tags",
    [
        {"PixelAspectRatio": [2, 1]},
        {"PixelSpacing": [0.2, 0.1]},
        {"SequenceOfUltrasoundRegions": [region(0, 0, 191, 159, PhysicalDeltaX=0.01, PhysicalDeltaY=0.02)]},
    ],
)
def test_pixels_are_made_square_and_the_mask_with_them(scan, dicom, tags):
    file, mask = dicom("scan.dcm", scan, **tags), np.zeros(scan.shape, bool)
    mask[20:50, 30:90] = True
    assert read_image(file).shape == decode(file).colours().shape[:2] == (320, 192)
    assert Remark.STRETCHED in decode(file).remarks
    np.testing.assert_array_equal(read_mask([encoded(mask, "PNG")], file), mask.repeat(2, axis=0))


def scaled(across, down, right=191, units=3):
    scale = {"PhysicalDeltaX": across, "PhysicalDeltaY": down}
    return region(0, 0, right, 159, PhysicalUnitsXDirection=units, PhysicalUnitsYDirection=units, **scale)


@pytest.mark.parametrize(
    ("regions", "tags", "size"),
    [
        ([scaled(0.01, 0.02)], {}, 0.1),
        ([scaled(0.03, 0.02)], {}, 0.2),
        ([], {"PixelSpacing": [0.3, 0.3]}, 0.3),
        ([], {}, None),
        ([], {"PixelSpacing": [0, 0]}, None),
        ([scaled(1, 1, units=0)], {}, None),
        ([scaled(0.01, 0.01, right=400)], {}, None),  # the picture was resized
        ([scaled(0.01, 0.01), scaled(0.02, 0.02, right=90)], {}, None),
    ],
)
def test_the_pixel_size_is_known_only_if_the_file_states_one(scan, dicom, regions, tags, size):
    frame = decode(dicom("scan.dcm", scan, SequenceOfUltrasoundRegions=regions, Modality="US", **tags))
    assert (frame.pixel_size_mm, frame.modality) == (pytest.approx(size), "US")


@pytest.mark.parametrize("syntax", [ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_the_preamble_and_the_file_meta_group_are_optional(scan, dicom, syntax):
    data = dicom("scan.dcm", scan, syntax=syntax).read_bytes()
    for start in (128, 132, 144 + struct.unpack_from("<I", data, 140)[0]):
        np.testing.assert_array_equal(read_image(data[start:]), scan)


def test_padding_and_planar_configuration_change_nothing_in_a_jpeg(scan, dicom):
    rgb = np.dstack([scan] * 3)
    file, jpeg = dicom("scan.dcm", rgb, "RGB"), encoded(rgb)
    for data, planar in ((jpeg, 0), (jpeg, 1), (jpeg.replace(b"\xff\xda", b"\0\0\xff\xda"), 0)):
        tags = {"PhotometricInterpretation": "YBR_FULL_422", "PlanarConfiguration": planar}
        np.testing.assert_array_equal(
            read_image(with_frame(file, data, uid.JPEGBaseline8Bit, **tags)), read_image(jpeg)
        )


def test_a_jpeg_with_an_adobe_marker_is_converted_from_ybr_once(scan, dicom):
    rgb = np.dstack([scan] * 3)
    marked = encoded(rgb).replace(b"\xff\xdb", b"\xff\xee\x00\x0eAdobe\x00\x64\0\0\0\0\x01\xff\xdb", 1)
    data = with_frame(dicom("scan.dcm", rgb, "YBR_FULL"), marked, uid.JPEGBaseline8Bit)
    np.testing.assert_array_equal(decode(data).colours(), decode(marked).colours())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("declared", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("stored", ["RGB", "YBR_FULL"])
def test_the_pixels_overrule_a_wrong_colour_space(scan, dicom, stored, declared):
    rgb = np.dstack([scan] * 3)
    rgb[60:100, 60:130] = (230, 60, 0)
    values = convert_color_space(rgb, "RGB", stored)
    plain = dicom("plain.dcm", values, declared)
    lossless = io.BytesIO()
    Image.fromarray(values).save(lossless, "JPEG2000", no_jp2=True, mct=0)
    jfif = encoded(rgb)
    sources = [plain, dicom("rle.dcm", values, declared, syntax=RLELossless)]
    for source in (*sources, with_frame(plain, lossless.getvalue(), uid.JPEG2000Lossless)):
        assert np.abs(decode(source).colours() - rgb.astype(int)).max() <= 2
    for data in (jfif, jfif[:2] + jfif[20:]):
        assert (
            np.abs(read_image(with_frame(plain, data, uid.JPEGBaseline8Bit)) - read_image(jfif).astype(int)).max() <= 2
        )


@pytest.mark.parametrize("colour_space", ["RGB", "YBR_FULL"])
def test_a_tinted_picture_keeps_its_colour_space(scan, dicom, colour_space):
    for tint in ((1, 0.8, 0.5), (0.4, 0.9, 1), (1, 0.3, 0)):
        rgb = (np.dstack([scan] * 3) * tint).astype(np.uint8)
        file = dicom("tinted.dcm", convert_color_space(rgb, "RGB", colour_space), colour_space)
        assert np.abs(decode(file).colours() - rgb.astype(int)).max() <= 2


@pytest.mark.parametrize("syntax", [ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize(
    "tags",
    [
        {"PhotometricInterpretation": "YBR_FULL_422"},
        {"PhotometricInterpretation": "MONOCHROME2", "SamplesPerPixel": 1},
        {"Columns": 191},
        {"Columns": 193},
        {"Rows": 120},
        {"NumberOfFrames": 2},
    ],
    ids=str,
)
def test_pixel_data_of_another_length_than_the_header_says_are_refused(scan, dicom, syntax, tags):
    with pytest.raises(BusError, match="do not fit the size, depth or colour space"):
        read_image(dicom("scan.dcm", np.dstack([scan] * 3), "RGB", syntax=syntax, **tags))


def test_padding_after_the_pixels_is_ignored(scan, dicom):
    np.testing.assert_array_equal(read_image(dicom("a.dcm", scan, PixelData=scan.tobytes() + bytes(256))), scan)


def test_other_modalities_and_worksheets_of_an_export_are_left_out(tmp_path, dicom, put):
    capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
    files = {
        "scan": {"Modality": "US", "StudyInstanceUID": "1.1"},
        "worksheet": {"Modality": "US", "StudyInstanceUID": "1.1", **capture},
        "mammogram": {"Modality": "MG", "StudyInstanceUID": "1.2"},
        "converted": {"Modality": "OT", "StudyInstanceUID": "1.3", **capture},
    }
    for name, tags in files.items():
        dicom(f"x/benign/{name}", read_image(put("scratch.png")), **tags)
    cohort = load_cohort(tmp_path / "x")
    assert {scan.file.name: scan.facts.remarks for scan in cohort.scans} == {
        "scan": (Remark.NO_REGION,),
        "converted": (Remark.CAPTURE,),
    }
    assert {listed.file.name: listed.detail for listed in cohort.others} == {
        "mammogram": "its modality is MG",
        "worksheet": "a secondary capture, such as a worksheet",
    }


def test_a_frame_on_which_gdcm_aborts_is_an_error_and_the_next_is_read():
    file = SHIPPED / "SC_rgb_jpeg_gdcm.dcm"
    padded = get_frame(pydicom.dcmread(file).PixelData, 0).replace(b"\xff\xda", b"\0\0\xff\xda")
    with pytest.raises(BusError, match="its compressed frame is damaged\\. "):
        read_image(with_frame(file, padded, uid.JPEGLosslessSV1))
    assert read_image(file).std() > 0


def test_a_frame_larger_than_its_header_says_is_not_decoded(scan, dicom):
    file = dicom("scan.dcm", scan)
    for kind, syntax in (("JPEG", uid.JPEGBaseline8Bit), ("JPEG2000", uid.JPEG2000Lossless)):
        with pytest.raises(BusError, match="another size than the header says"):
            read_image(with_frame(file, encoded(scan.repeat(2, axis=0), kind), syntax))


@pytest.mark.parametrize("syntax", [uid.MPEG4HP41, uid.HTJ2KLossless])
def test_a_syntax_without_a_decoder_is_named(scan, dicom, syntax):
    with pytest.raises(BusError) as caught:
        read_image(with_frame(dicom("scan.dcm", scan), b"data", syntax))
    assert f"{syntax.name}, cannot be decoded" in str(caught.value)


def test_a_deflated_file_is_unpacked_no_further_than_the_limit(scan, dicom, monkeypatch):
    for module in ("bus_core.data.images.dicom", "bus_core.data.images.frame"):
        monkeypatch.setattr(f"{module}.MAX_BYTES", 1_000_000)
    data = dicom("scan.dcm", scan, syntax=DeflatedExplicitVRLittleEndian).read_bytes()
    bomb = data[: 144 + struct.unpack_from("<I", data, 140)[0]] + zlib.compress(bytes(30_000_000), 1, -15)
    tracemalloc.start()
    with pytest.raises(BusError, match="over the limit of 1 MB"):
        read_image(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000_000


@pytest.mark.parametrize(
    ("right", "bottom", "shape", "remarks"),
    [(192, 160, (140, 162), ()), (330, 300, (160, 192), (Remark.REGION_IGNORED,))],
)
def test_a_region_may_overshoot_only_a_little(scan, dicom, right, bottom, shape, remarks):
    frame = decode(dicom("scan.dcm", scan, region=(30, 20, right, bottom)))
    assert (frame.pixels().shape, frame.remarks) == (shape, remarks)


@pytest.mark.parametrize("kind", [1, 0])
def test_both_panes_of_a_split_screen_are_kept_and_named(scan, dicom, put, kind):
    panes = np.hstack([scan, np.asarray(Image.open(put("other.png")).resize((192, 160)))])
    regions = [region(0, 20, 191, 179), region(192, 20, 383, 179, kind=kind), region(50, 50, 150, 150)]
    file = dicom("scan.dcm", np.pad(panes, ((20, 0), (0, 0))), SequenceOfUltrasoundRegions=regions)
    mask = np.zeros((180, 384), bool)
    mask[60:90, 250:300] = True
    np.testing.assert_array_equal(read_image(file), panes)
    assert decode(file).remarks == (Remark.SPLIT_SCREEN,)
    np.testing.assert_array_equal(read_mask([encoded(mask, "PNG")], file), mask[20:])
    assert copies_of([Landmarks(scan).signature()], [panes]), (
        "a model that was trained on one pane still knows the scan"
    )


def test_colour_flow_is_named_by_its_region_or_by_the_flag_with_colour(scan, dicom):
    grey, tissue = np.dstack([scan] * 3), region(0, 0, 191, 159)
    flow = grey.copy()
    flow[60:75, 80:100] = (230, 60, 0)

    def remarks(pixels, *regions, **tags):
        return decode(dicom("scan.dcm", pixels, "RGB", SequenceOfUltrasoundRegions=[tissue, *regions], **tags)).remarks

    assert remarks(flow, region(50, 50, 120, 100, kind=2)) == (Remark.COLOUR_FLOW,)
    assert remarks(flow, UltrasoundColorDataPresent=1) == (Remark.COLOUR_FLOW,)
    assert remarks(flow) == (Remark.COLOURED,)
    assert remarks(grey, UltrasoundColorDataPresent=1) == ()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["SC_rgb_jpeg_dcmtk.dcm", "SC_rgb_rle.dcm", "MR_small_jp2klossless.dcm"])
def test_random_damage_gives_a_picture_or_an_error(name):
    random, data, errors = np.random.default_rng(0), np.fromfile(SHIPPED / name, np.uint8), 0
    for _ in range(25):
        damaged = data.copy()
        damaged[random.integers(132, len(data), 8)] = random.integers(256, size=8)
        try:
            assert read_image(damaged.tobytes()).dtype == np.uint8
        except BusError:
            errors += 1
    assert errors
