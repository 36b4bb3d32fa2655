"""A warm prediction, from a file's bytes to the decision, against the encoder's own forward pass on one scan.

python -m benchmarks.prediction MODEL_URI FOLDER_OF_SCANS
"""

import statistics
import sys
import time
from pathlib import Path

import torch

from bus_core.data.io.images import read_image
from bus_core.model.inputs import scans_in
from bus_core.model.predictor import Predictor
from bus_core.tracking.registry import model_folder


def main(uri: str, folder: Path) -> None:
    with model_folder(uri) as files:
        predictor = Predictor(files)
    (encoder,) = predictor.encoders.values()
    picture = torch.randn(1, 3, 224, 224).to(next(encoder.parameters()).device)
    whole, forward = [], []
    for file in list(scans_in([folder]))[:100]:
        content, start = file.read_bytes(), time.perf_counter()
        predictor.predict(read_image(content))
        middle = time.perf_counter()
        with torch.inference_mode():
            encoder.model(picture).cpu()
        whole.append(1000 * (middle - start))
        forward.append(1000 * (time.perf_counter() - middle))
    ours, floor = statistics.median(whole), statistics.median(forward)
    print(f"Median of {len(whole)} scans: {ours:.0f} ms, against {floor:.0f} ms for the encoder ({ours / floor:.2f}x)")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
