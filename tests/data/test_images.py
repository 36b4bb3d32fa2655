import io
import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from bus_core.data.discovery.files import is_image
from bus_core.data.images.frame import Remark
from bus_core.data.images.reading import decode, pixel_digest, read_image
from bus_core.errors import BusError


def saved(picture, kind="PNG", **options):
    stream = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(stream, kind, **options)
    return stream.getvalue()


def with_reversed_palette(scan):
    picture = Image.fromarray(255 - scan)
    picture.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    return saved(picture)


def lying_on_its_side(scan, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(np.rot90(scan), kind, exif=exif)


CONTAINERS = {
    "png": saved,
    "bmp": lambda scan: saved(scan, "BMP"),
    "tiff": lambda scan: saved(scan, "TIFF", compression="tiff_lzw"),
    "webp": lambda scan: saved(scan, "WEBP", lossless=True),
    "gif": lambda scan: saved(scan, "GIF"),
    "middle of an animation": lambda scan: saved(
        scan // 2, "GIF", save_all=True, append_images=[Image.fromarray(scan), Image.fromarray(scan // 3)]
    ),
    "rgb": lambda scan: saved(Image.fromarray(scan).convert("RGB")),
    "rgba": lambda scan: saved(Image.fromarray(scan).convert("RGBA")),
    "grey with alpha": lambda scan: saved(Image.fromarray(scan).convert("LA")),
    "cmyk": lambda scan: saved(Image.fromarray(scan).convert("CMYK"), "TIFF"),
    "palette": with_reversed_palette,
    "16 bits": lambda scan: saved(scan.astype(np.uint16) * 257),
    "16 bits, big-endian": lambda scan: saved((scan.astype(np.uint16) << 8).astype(">u2"), "TIFF"),
    "12 bits in 16": lambda scan: saved(np.rint(scan / 255 * 4095).astype(np.uint16)),
    "8 bits in 16": lambda scan: saved(scan.astype(np.uint16), "TIFF"),
    "floats": lambda scan: saved(scan.astype(np.float32) / 255, "TIFF"),
    "orientation tag in png": lambda scan: lying_on_its_side(scan, "PNG"),
    "orientation tag in tiff": lambda scan: lying_on_its_side(scan, "TIFF"),
    "middle of three pages": lambda scan: saved(
        scan // 2, "TIFF", save_all=True, append_images=[Image.fromarray(scan), Image.fromarray(scan // 3)]
    ),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_reads_as_the_same_picture(scan, container, tmp_path):
    (tmp_path / "scan").write_bytes(data := CONTAINERS[container](scan))
    for source in (data, tmp_path / "scan"):
        np.testing.assert_array_equal(read_image(source), scan, strict=True)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_very_dark_picture_with_16_bits_stays_dark(scan, kind):
    for dark in (scan // 5, scan // 20):
        np.testing.assert_array_equal(read_image(saved(dark.astype(np.uint16) * 257, kind)), dark)
    fine = scan.astype(np.uint16) * 50 + np.arange(192, dtype=np.uint16) % 50
    np.testing.assert_array_equal(read_image(saved(fine, kind)), fine >> 8)


def test_what_lies_under_transparency_is_black():
    rgba = np.array([[[200, 200, 200, 0], [200, 200, 200, 255]]], np.uint8)
    assert read_image(saved(rgba)).tolist() == [[0, 200]]


@pytest.mark.parametrize("data", [b"", b"file,label\n", saved(np.eye(99, dtype=np.uint8))[:60]])
def test_a_damaged_file_is_a_one_line_error_that_can_cross_processes(data):
    with pytest.raises(BusError, match=r"^Cannot read the image: [^\n]+$") as caught:
        read_image(data)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("side", [6_000, 12_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_oversized_image_is_refused_on_its_header(side):
    small = saved(np.eye(4, dtype=np.uint8))
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    with pytest.raises(BusError, match="over the limit of 25,000,000 pixels"):
        read_image(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])


def test_only_a_patch_of_colour_is_remarked_on(scan):
    grey = np.dstack([scan] * 3)
    flow, marked = grey.copy(), grey.copy()
    flow[60:75, 80:100] = (230, 60, 0)
    marked[80, 40:150] = marked[:, -6:] = (255, 255, 0)  # a caliper's line, and a colour bar
    sepia = (grey * (1, 0.8, 0.5)).astype(np.uint8)
    assert [decode(saved(picture)).remarks for picture in (grey, marked, sepia)] == [(), (), ()]
    assert decode(saved(flow, "JPEG")).remarks == (Remark.COLOURED,)
    np.testing.assert_array_equal(decode(saved(flow)).colours(), flow)


def test_images_are_known_by_suffix_and_dicom_by_content(tmp_path, dicom, scan):
    whole = dicom("IM0001", scan).read_bytes()
    (tmp_path / "IM0002").write_bytes(whole[132:])
    (tmp_path / "notes").write_text("no image")
    names = ("IM0001", "IM0002", "a.WEBP", "a.gif", "a.jfif", "notes")
    assert [is_image(tmp_path / name) for name in names] == [True] * 5 + [False]


def test_the_digest_tells_shapes_apart():
    assert pixel_digest(np.zeros((2, 3), np.uint8)) != pixel_digest(np.zeros((3, 2), np.uint8))
