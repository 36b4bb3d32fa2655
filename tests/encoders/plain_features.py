"""The ten clinical features as plain scikit-image and SciPy compute them, on the full frame."""

import numpy as np
from scipy.ndimage import distance_transform_edt
from skimage.feature import graycomatrix, graycoprops
from skimage.measure import label, regionprops, shannon_entropy

from bus_core.segmentation.measurements import BAND


def plain_features(pixels: np.ndarray, mask: np.ndarray) -> list[float]:
    lesion = max(regionprops(label(mask)), key=lambda region: region.area)
    major, minor = np.array(lesion.inertia_tensor_eigvals) + 1 / 12
    offsets = lesion.coords - lesion.centroid
    along = offsets @ [np.cos(lesion.orientation), np.sin(lesion.orientation)]
    across = offsets @ [-np.sin(lesion.orientation), np.cos(lesion.orientation)]
    ellipse = np.pi * np.sqrt(major * minor) * (along**2 / major + across**2 / minor).max()
    rim, tissue = (side & (distance_transform_edt(side) <= BAND) for side in (mask, ~mask))

    frame = pixels * mask
    matrix = graycomatrix(frame, [1], np.arange(4) * np.pi / 4, symmetric=True, normed=True)
    return [
        4 * lesion.area / (np.pi * 16 * major),
        lesion.solidity,
        ellipse / lesion.area,
        abs(pixels[tissue].mean() - pixels[rim].mean()),
        shannon_entropy(frame),
        graycoprops(matrix, "entropy").mean() / np.log(2),
        *(graycoprops(matrix, name).mean() for name in ("correlation", "dissimilarity", "contrast")),
        ((np.bincount(frame.ravel()) / frame.size) ** 2).sum(),
    ]
