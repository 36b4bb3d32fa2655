"""Masks as annotation tools save them."""

import base64
import gzip
import io
import itertools
import json

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
from PIL import Image, ImageOps
from pydicom.pixels import pack_bits

from bus_core.data.masks.annotations import Box, annotated_images
from bus_core.data.masks.lesion import MaskProblem, MaskState, UnusableMask
from bus_core.data.masks.reading import read_lesion
from bus_core.data.quality.facts import examine
from bus_core.errors import BusError
from tests.support import read_mask

CORNERS = [[10, 5], [40, 5], [40, 15], [20, 15], [20, 30], [10, 30]]
LPS = "left-posterior-superior"


def letter_l(shape):
    """The polygon of CORNERS. No flip or turn maps it onto itself."""
    mask = np.zeros(shape, np.uint8)
    mask[5:16, 10:41] = mask[5:31, 10:21] = 1
    return mask


def png(values):
    stream = io.BytesIO()
    Image.fromarray(values).save(stream, "PNG")
    return stream.getvalue()


def problem(mask, scan):
    with pytest.raises(UnusableMask) as caught:
        read_mask([mask], scan)
    return caught.value.problem


def nifti(values, affine):
    return nibabel.Nifti1Image(values, np.array(affine, float)).to_bytes()


def as_nrrd(values, **header):
    stream = io.BytesIO()
    nrrd.write(stream, values, {key.replace("space_", "space "): value for key, value in header.items()})
    return stream.getvalue()


def reoriented(mask, axes):
    image = nibabel.Nifti1Image(mask.T[..., None], np.diag([-0.1, -0.1, 1, 1]))
    orientations = nibabel.orientations
    return image.as_reoriented(orientations.ornt_transform(*map(orientations.axcodes2ornt, ("LPS", axes)))).to_bytes()


def slicer(mask, crop=np.s_[0:, 0:]):
    """A segmentation of a reference picture of the mask's size, as 3D Slicer saves it."""
    (x, y), (height, width) = (side.start for side in crop), mask.shape
    geometry = f"-1;0;0;0;0;-1;0;0;0;0;1;0;0;0;0;1;0;{width - 1};0;{height - 1};0;0;"
    return as_nrrd(
        mask.T[crop][..., None],
        space=LPS,
        space_directions=np.eye(3),
        space_origin=[x, y, 0],
        Segmentation_ReferenceImageExtentOffset=f"{x} {y} 0",
        Segmentation_ConversionParameters=f"Smoothing factor|0.5|Text&Reference image geometry|{geometry}|Text&",
    )


def layers(*masks):
    directions = np.vstack([np.full(3, np.nan), np.eye(3)])
    return as_nrrd(np.stack([mask.T for mask in masks])[..., None], space=LPS, space_directions=directions)


VOLUMES = {
    "ITK-SNAP": lambda mask: gzip.compress(nifti(mask.T[..., None].astype(np.uint16), np.diag([-1, -1, 1, 1]))),
    "NIfTI of two axes, in floats": lambda mask: nifti(mask.T.astype(np.float32), np.diag([-1, -1, 1, 1])),
    "NIfTI turned to RAS": lambda mask: reoriented(mask, "RAS"),
    "NIfTI with y first": lambda mask: reoriented(mask, "ALS"),
    "NRRD of two axes": lambda mask: as_nrrd(mask.T, space_directions=np.eye(2)),
    "Slicer": lambda mask: as_nrrd(mask.T[..., None], space=LPS, space_directions=np.eye(3), encoding="raw"),
    "Slicer in RAS": lambda mask: as_nrrd(
        mask.T[..., None], space="right-anterior-superior", space_directions=np.diag([-1, -1, 1])
    ),
    "Slicer with layers": lambda mask: as_nrrd(
        np.stack([mask.T * (np.arange(len(mask)) < 12), mask.T * (np.arange(len(mask)) > 8)])[..., None],
        space=LPS,
        space_directions=np.vstack([np.full(3, np.nan), np.eye(3)]),
    ),
    "Slicer, cropped to the segment": lambda mask: slicer(mask, np.s_[10:41, 5:31]),
}


@pytest.mark.parametrize("shape", [(64, 64), (48, 80)])
@pytest.mark.parametrize("volume", VOLUMES)
def test_a_volume_lies_on_its_scan(scan, volume, shape):
    mask = letter_l(shape)
    np.testing.assert_array_equal(read_mask([VOLUMES[volume](mask)], png(scan[: shape[0], : shape[1]])), mask)


@pytest.mark.parametrize("shape", [(64, 64), (48, 80)])
def test_a_volume_is_turned_back_from_each_of_the_48_orientations(scan, shape):
    mask, picture = letter_l(shape), png(scan[: shape[0], : shape[1]])
    for order in itertools.permutations(["LR", "PA", "SI"]):
        for axes in itertools.product(*order):
            np.testing.assert_array_equal(read_mask([reoriented(mask, axes)], picture), mask, err_msg=str(axes))


def test_a_volume_on_another_grid_is_not_guessed_into_place(scan):
    mask, turn = letter_l(scan.shape), np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])
    coronal, quarter_turn = np.eye(3)[[0, 2, 1]], np.rot90(mask).T[..., None]
    for directions in (turn, coronal):
        assert (
            problem(as_nrrd(mask.T[..., None], space=LPS, space_directions=directions), png(scan)) == MaskProblem.AXES
        )
    assert problem(as_nrrd(quarter_turn, space=LPS, space_directions=np.eye(3)), png(scan)) == MaskProblem.OTHER_SIZE


@pytest.mark.parametrize("crop", [np.s_[0:, 0:], np.s_[10:41, 5:31]])
def test_a_slicer_mask_has_the_size_of_its_own_reference(scan, dicom, crop):
    mask = letter_l((120, 150))
    np.testing.assert_array_equal(
        read_mask([slicer(mask, crop)], dicom("a.dcm", scan, region=(42, 40, 191, 159))), mask
    )
    assert problem(slicer(mask, crop), png(scan)) == MaskProblem.OTHER_SIZE


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("shape", [(64, 64), (48, 80)])
def test_a_mask_on_a_turned_jpeg_is_right_or_refused(scan, orientation, shape):
    def tagged(values, kind):
        stream, exif = io.BytesIO(), Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(values).save(stream, kind, exif=exif)
        return stream.getvalue()

    stored, jpeg = letter_l(shape), tagged(scan[: shape[0], : shape[1]], "JPEG")
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(tagged(stored, "PNG")))))
    np.testing.assert_array_equal(read_mask([tagged(stored, "PNG")], jpeg), upright)
    assert problem(VOLUMES["ITK-SNAP"](stored), jpeg) == problem(png(stored), jpeg) == MaskProblem.AXES
    if upright.shape != shape:
        np.testing.assert_array_equal(read_mask([png(upright)], jpeg), upright)
    drawn = json.dumps({"shapes": [{"points": CORNERS}]}).encode()  # LabelMe shows the picture upright.
    np.testing.assert_array_equal(read_mask([drawn], jpeg), letter_l(upright.shape))


@pytest.mark.parametrize("save", [lambda values: nifti(values, np.eye(4)), as_nrrd])
def test_a_volume_without_axes_is_read_only_if_it_fits_one_way(scan, save):
    mask, square = letter_l(scan.shape), letter_l((64, 64))
    for values in (mask, mask.T):
        np.testing.assert_array_equal(read_mask([save(values)], png(scan)), mask)
    np.testing.assert_array_equal(read_mask([save(square | square.T)], png(scan[:64, :64])), square | square.T)
    assert problem(save(square), png(scan[:64, :64])) == MaskProblem.AXES


def test_a_volume_that_cannot_be_placed_is_named(scan, tmp_path, monkeypatch):
    values = letter_l(scan.shape).T[..., None]
    assert problem(nifti(values, np.diag([-1, 1, 1, 1])), png(scan)) == MaskProblem.AXES
    assert problem(nifti(values.repeat(4, axis=2), np.eye(4)), png(scan)) == MaskProblem.OTHER_FRAME
    nrrd.write(str(tmp_path / "mask.nhdr"), values)
    assert problem((tmp_path / "mask.nhdr").read_bytes(), png(scan)) == MaskProblem.UNREADABLE
    monkeypatch.setattr("bus_core.data.images.frame.MAX_BYTES", 10_000)
    for packed in (gzip.compress(nifti(values, np.eye(4))), as_nrrd(values)):
        with pytest.raises(BusError, match="over the limit"):
            read_mask([packed], png(scan))


@pytest.fixture
def seg(dicom):
    """Write a binary SEG. Each of `sources` holds the tags by which a frame refers to its scan."""

    def write(frames, sources=()):
        file = dicom("seg.dcm", np.stack(frames), Modality="SEG", SegmentationType="BINARY")
        dataset, groups = pydicom.dcmread(file), []
        dataset.update({"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PixelData": pack_bits(np.stack(frames))})
        for tags in sources:
            group, derivation, source = (pydicom.Dataset() for _ in range(3))
            source.update(tags)
            derivation.SourceImageSequence, group.DerivationImageSequence = [source], [derivation]
            groups.append(group)
        dataset.PerFrameFunctionalGroupsSequence = groups
        dataset.save_as(file)
        return file

    return write


@pytest.mark.parametrize("shape", [(64, 80), *((63, width) for width in range(73, 80))])
def test_the_segments_of_a_seg_are_united(scan, dicom, seg, shape):
    one, other = letter_l(shape), letter_l(shape)[::-1, ::-1]
    file, picture = seg([one, other]), dicom("scan.dcm", scan[: shape[0], : shape[1]])
    np.testing.assert_array_equal(read_mask([file], picture), one | other)
    assert (examine(file, ()).looks_like_mask, examine(picture, ()).looks_like_mask) == (True, False)


def test_a_seg_gives_only_what_lies_on_the_picture_that_is_read(scan, dicom, seg):
    one, other = letter_l(scan.shape), letter_l(scan.shape)[::-1]
    single, loop = dicom("single.dcm", scan, SOPInstanceUID="1.2"), dicom("loop.dcm", np.stack([scan] * 3))
    by_instance = seg([one, other], [{"ReferencedSOPInstanceUID": name} for name in ("1.1", "1.2")])
    np.testing.assert_array_equal(read_mask([by_instance], single), other)
    assert problem(by_instance, png(scan)) == MaskProblem.OTHER_FRAME
    by_frame = seg([one, other], [{"ReferencedFrameNumber": number} for number in (2, 3)])
    np.testing.assert_array_equal(read_mask([by_frame], loop), one)
    assert problem(seg([one], [{"ReferencedFrameNumber": 1}]), loop) == MaskProblem.OTHER_FRAME


def test_a_seg_of_one_other_picture_is_refused(scan, dicom, seg):
    file = seg([letter_l(scan.shape)], [{"ReferencedSOPInstanceUID": "1.1"}])
    assert problem(file, dicom("b.dcm", scan, SOPInstanceUID="1.2")) == MaskProblem.OTHER_FRAME
    for same in (dicom("a.dcm", scan, SOPInstanceUID="1.1"), png(scan)):
        np.testing.assert_array_equal(read_mask([file], same), letter_l(scan.shape))


def drawing(*shapes):
    """A LabelMe file of (label, kind, points)."""
    items = [dict(zip(("label", "shape_type", "points"), shape, strict=True)) for shape in shapes]
    return json.dumps({"imagePath": "a.png", "shapes": items}).encode()


@pytest.mark.parametrize("lesion_first", [True, False])
def test_a_lesion_inside_a_segment_of_tissue_is_named_in_every_format(scan, seg, lesion_first):
    rows, columns = np.ogrid[: scan.shape[0], : scan.shape[1]]
    circles = [("lesion", 15), ("tissue", 60)][:: 1 if lesion_first else -1]
    masks = [(np.hypot(rows - 80, columns - 90) < radius).astype(np.uint8) for _, radius in circles]
    shapes = drawing(*((label, "circle", [[90, 80], [90 + radius, 80]]) for label, radius in circles))
    assert [problem(mask, png(scan)) for mask in (layers(*masks), seg(masks), shapes)] == [MaskProblem.NESTED] * 3


def test_a_background_shape_erases_only_what_was_drawn_before_it(scan):
    lesion, hole = ("lesion", "polygon", CORNERS), ("_background_", "rectangle", [[0, 0], [100, 10]])
    mask = letter_l(scan.shape)
    np.testing.assert_array_equal(read_mask([drawing(hole, lesion)], png(scan)), mask)
    mask[:10] = 0
    erased = read_lesion([drawing(lesion, hole)], png(scan))
    np.testing.assert_array_equal(erased.mask, mask)
    assert not erased.is_box
    assert read_lesion([drawing(hole)], png(scan)).state == MaskState.EMPTY


@pytest.mark.parametrize(
    "line",
    [
        ("line", [[5, 5], [90, 60]]),
        ("linestrip", [[5, 5], [90, 60]]),
        ("linestrip", [[5, 50], [90, 50], [50, 90]]),
        ("polygon", [[5, 5], [90, 60]]),
        ("polygon", [[5, 5], [90, 60], [90, 60], [5, 5]]),
    ],
)
def test_a_measuring_line_changes_neither_the_outline_nor_its_class(scan, tmp_path, line):
    (file := tmp_path / "a.json").write_bytes(drawing(("benign", "polygon", CORNERS), ("diameter", *line)))
    np.testing.assert_array_equal(read_mask([file], png(scan)), letter_l(scan.shape))
    assert annotated_images(file)[0].labels == ("benign",)
    assert problem(drawing(("diameter", *line)), png(scan)) == MaskProblem.NO_AREA


def labelme(kind, points, **more):
    shape = {"label": "benign", "shape_type": kind, "points": points} | more
    return json.dumps({"imagePath": "..\\a.png", "imageHeight": 160, "imageWidth": 192, "shapes": [shape]}).encode()


def test_labelme_shapes(scan):
    def read(*shape, **more):
        return read_lesion([labelme(*shape, **more)], png(scan))

    mask = letter_l(scan.shape)
    bitmap = base64.b64encode(png(mask[5:31, 10:41])).decode()
    for lesion in (read("polygon", CORNERS), read("mask", [[10, 5], [40, 30]], mask=bitmap)):
        np.testing.assert_array_equal(lesion.mask, mask)
        assert not lesion.is_box
    assert read("circle", [[80, 80], [80, 110]]).mask.sum() == pytest.approx(np.pi * 30**2, rel=0.05)
    box = read("rectangle", [[40, 30], [10, 5]])
    assert (box.is_box, box.mask.sum()) == (True, 30 * 25)
    assert read("polygon", [[10, 5], [40, 5], [40, 30], [10, 30]]).is_box
    assert problem(labelme("point", [[5, 5]]), png(scan)) == MaskProblem.NO_AREA
    assert problem(labelme("polygon", CORNERS), png(scan[:100])) == MaskProblem.OTHER_SIZE


def test_a_coco_file_gives_each_scan_its_own_entry(scan, tmp_path):
    mask = letter_l(scan.shape)
    runs = np.diff([0, *np.flatnonzero(np.diff(mask.T.ravel())) + 1, mask.size]).tolist()
    entries = {
        "left/a.png": {"segmentation": [np.ravel(CORNERS).tolist()], "bbox": [0, 0, 9, 9]},
        "right/a.png": {"segmentation": [], "bbox": [10, 5, 30, 25]},
        "right/b.png": {"segmentation": {"size": [160, 192], "counts": runs}},
    }
    coco = {
        "images": [{"id": i, "file_name": name, "height": 160, "width": 192} for i, name in enumerate(entries)],
        "annotations": [{"image_id": i, "category_id": 7} | entry for i, entry in enumerate(entries.values())],
        "categories": [{"id": 7, "name": "malignant"}],
    }
    (file := tmp_path / "coco.json").write_text(json.dumps(coco), encoding="utf-8-sig")
    for name in (*entries, "right/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(png(scan))

    polygon, box, encoded = (read_lesion([file], tmp_path / name) for name in entries)
    np.testing.assert_array_equal([polygon.mask, encoded.mask], [mask, mask])
    assert (polygon.is_box, box.is_box, box.mask.sum()) == (False, True, 750)
    assert problem(file, tmp_path / "right/c.png") == problem(file, png(scan)) == MaskProblem.NOT_LISTED
    assert [(image.name, image.labels) for image in annotated_images(file)] == [(n, ("malignant",)) for n in entries]


def test_packed_run_lengths():
    # Runs of 40, 5, 15, 3 and 37: 40 takes two characters, and the last two are the differences -2 and 22.
    outline = {"size": [10, 10], "counts": "X15?Nf0"}
    image = {"id": 1, "file_name": "a.png", "height": 10, "width": 10}
    coco = json.dumps({"images": [image], "annotations": [{"image_id": 1, "segmentation": outline}]})
    assert np.flatnonzero(read_mask([coco.encode()], png(np.zeros((10, 10), np.uint8))).T).tolist() == [
        40,
        41,
        42,
        43,
        44,
        60,
        61,
        62,
    ]


@pytest.mark.parametrize("text", ["", "7", "[1, 2]", '{"shapes": 3}', '{"name": "settings"}', "[" * 5000])
def test_other_json_lists_nothing(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    assert annotated_images(tmp_path / "a.json") == []


def test_a_box_is_given_on_the_whole_frame(scan, dicom):
    file = dicom("scan.dcm", scan, region=(20, 10, 191, 159))
    mask, is_box = read_lesion([Box.parse("30; 40; 90; 70")], file)
    assert (is_box, mask.sum(), mask[30:60, 10:70].all()) == (True, 60 * 30, True)
    boxed = examine(file, (Box(30, 40, 90, 70),))
    assert (boxed.mask_state, bool(boxed.mask_content)) == (MaskState.UNKNOWN, True)
    assert problem(Box(100, 100, 400, 300), file) == problem(Box(0, 0, 15, 15), file) == MaskProblem.OUTSIDE


@pytest.mark.parametrize("text", ["1,2,3", "a,b,c,d", "50,20,30,90", "0.1,0.2,0.5,0.6", "1,2,nan,4"])
def test_a_bad_box_is_refused(text):
    with pytest.raises(BusError, match="box"):
        Box.parse(text)
