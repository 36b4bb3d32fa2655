from itertools import count

import numpy as np
import pytest
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, UltrasoundImageStorage, generate_uid

from bus_core.data.demo import simulate


@pytest.fixture
def scan():
    return simulate(np.random.default_rng(1000), 0.5, (160, 192))[0]


@pytest.fixture
def put(tmp_path):
    """Write a new simulated scan at a path under tmp_path, and the masks that are named after it."""
    seeds = count()

    def write(name, *masks):
        pixels, mask = simulate(np.random.default_rng(next(seeds)), 0.5, (96, 112))
        for path, values in ((name, pixels), *((path, mask) for path in masks)):
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(tmp_path / path)
        return tmp_path / name

    return write


@pytest.fixture
def dicom(tmp_path):
    """Write pixels as a DICOM file. `region` is left, top, right and bottom, inclusive as in the standard."""

    def write(name, pixels, photometric="MONOCHROME2", bits=8, region=None, syntax=ExplicitVRLittleEndian, **tags):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.SOPClassUID, dataset.SOPInstanceUID = UltrasoundImageStorage, generate_uid()
        dataset.set_pixel_data(pixels, photometric, bits)
        dataset.update(tags)
        if region:
            item = Dataset()
            item.RegionSpatialFormat = item.RegionDataType = 1
            item.RegionLocationMinX0, item.RegionLocationMinY0 = region[:2]
            item.RegionLocationMaxX1, item.RegionLocationMaxY1 = region[2:]
            dataset.SequenceOfUltrasoundRegions = [item]
        if syntax.is_compressed:
            dataset.compress(syntax)
        dataset.file_meta.TransferSyntaxUID = syntax
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(tmp_path / name, enforce_file_format=True)
        return tmp_path / name

    return write
