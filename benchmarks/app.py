"""Warm answers of `bus app` and of the served model over HTTP, against `Predictor.predict` on the same files.

    python -m benchmarks.app MODEL_URI SCAN...

The served model runs the code that is stored with it, so promote it with the release that you want to time.
"""

import base64
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import requests

from bus_core import load_model
from tests.support import BIN, answers, free_port, running, wait_for


def milliseconds(work: Callable[..., object], inputs: list) -> float:
    """The median for one of the inputs, after a first call that warms up."""
    times = []
    for each in [inputs[0], *inputs]:
        start = time.perf_counter()
        work(each)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def main(uri: str, *scans: str) -> None:
    files = [Path(scan).read_bytes() for scan in scans]
    texts = [base64.b64encode(file).decode() for file in files]
    times = {"model.predict": milliseconds(load_model(uri).predict, files)}

    def post(port: int, route: str, bodies: list) -> float:
        address = f"http://127.0.0.1:{port}/{route}"
        return milliseconds(lambda body: requests.post(address, json=body, timeout=600).raise_for_status(), bodies)

    with running(BIN / "bus", "app", uri, "--port", port := free_port()):
        wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
        times["the app, with picture and map"] = post(port, "score", [{"scan": text} for text in texts])
    with running(BIN / "mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "-p", port := free_port()):
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/ping"))
        records = [{"image": text} for text in texts]
        times["served, a request for each"] = post(port, "invocations", [{"dataframe_records": [r]} for r in records])
        times["served, all in one request"] = post(port, "invocations", [{"dataframe_records": records}]) / len(files)
    for name, value in times.items():
        print(f"{name}: {value:.0f} ms a scan ({value / times['model.predict']:.2f} times)")


if __name__ == "__main__":
    main(*sys.argv[1:])
