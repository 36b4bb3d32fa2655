"""Telling kinds of files apart, by name or by their first bytes."""

import re
from pathlib import Path

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".dcm", ".dicom"}
VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
VOLUME_SUFFIX = re.compile(r"(\.seg)?\.(nii|nii\.gz|nrrd)$", re.IGNORECASE)
DICOM_HEAD = 132
"""How many bytes `is_dicom` needs."""
# A low element of group 0002 or 0008, followed by a value representation or by a short length.
FIRST_ELEMENT = re.compile(rb"[\x02\x08]\x00[\x00-\x20]\x00(UL|OB|UI|CS|DA|TM|SH|.\x00\x00\x00)", re.DOTALL)


def is_dicom(head: bytes) -> bool:
    """Old archives leave out the preamble, and start with the first data element."""
    return head[128:DICOM_HEAD] == b"DICM" or bool(FIRST_ELEMENT.match(head.removeprefix(b"DICM")))


def is_volume(file: Path) -> bool:
    """NIfTI and NRRD files are read as masks, never as scans."""
    return bool(VOLUME_SUFFIX.search(file.name))


def mask_stem(file: Path) -> str:
    """The name without its suffix, which may have two parts.

    >>> mask_stem(Path("a.1.nii.gz")), mask_stem(Path("a.seg.nrrd")), mask_stem(Path("a.png"))
    ('a.1', 'a', 'a')
    """
    return VOLUME_SUFFIX.sub("", file.name) if is_volume(file) else file.stem
