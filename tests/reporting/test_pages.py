import base64
import io

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from bus_core.utils.pages import data_uri


def opened(uri):
    return Image.open(io.BytesIO(base64.b64decode(uri.removeprefix("data:image/png;base64,"))))


def test_arrays_and_figures_become_pictures():
    pixels = np.arange(12, dtype=np.uint8).reshape(3, 4)
    np.testing.assert_array_equal(opened(data_uri(pixels)), pixels)
    assert opened(data_uri(Figure(figsize=(2, 1)))).size == (320, 160)
