"""A warm answer of `bus app` over HTTP, against `Predictor.predict` on the same files.

python -m benchmarks.app MODEL_URI SCAN...
"""

import base64
import statistics
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import requests
import uvicorn

from bus_core import load_model
from bus_core.utils.machine import listen
from ml_project.app.server import create_app


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(uri: str, *scans: str) -> None:
    model, listener, session = load_model(uri), listen(0), requests.Session()
    server = uvicorn.Server(uvicorn.Config(create_app(model), log_level="warning"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/score"

    def ask(scan: bytes) -> None:
        session.post(address, json={"scan": base64.b64encode(scan).decode()}).raise_for_status()

    files = [Path(scan).read_bytes() for scan in scans]
    ask(files[0])
    pairs = [(seconds(partial(model.predict, scan)), seconds(partial(ask, scan))) for scan in files]
    direct, app = map(statistics.median, zip(*pairs, strict=True))
    print(f"predict {direct * 1000:.0f} ms, the app {app * 1000:.0f} ms: {app / direct:.2f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
