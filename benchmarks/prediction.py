"""A warm prediction, from a file's bytes to the decision, against the encoder's own forward pass on one scan.

python -m benchmarks.prediction MODEL_URI FOLDER_OF_SCANS
"""

import statistics
import sys
import time
from pathlib import Path

import torch

from bus_core import load_model
from bus_core.config import DataOptions
from bus_core.data.discovery.unlabelled import find_scans
from bus_core.data.listed import Status


def main(uri: str, folder: Path) -> None:
    predictor = load_model(uri)
    (encoder,) = predictor.encoder.encoders.values()
    picture = torch.randn(1, 3, 224, 224).to(next(encoder.parameters()).device)
    whole, forward = [], []
    for file in [entry.file for entry in find_scans([folder], DataOptions()) if entry.status == Status.OK][:100]:
        content, start = file.read_bytes(), time.perf_counter()
        predictor.predict(content)
        middle = time.perf_counter()
        with torch.inference_mode():
            encoder.model(picture).cpu()
        whole.append(1000 * (middle - start))
        forward.append(1000 * (time.perf_counter() - middle))
    ours, floor = statistics.median(whole), statistics.median(forward)
    print(f"Median of {len(whole)} scans: {ours:.0f} ms, against {floor:.0f} ms for the encoder ({ours / floor:.2f}x)")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
