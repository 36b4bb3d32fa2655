"""Runs GDCM in a child process, because GDCM aborts its process on some damaged frames.

The child is this file, run as a script. It is started at the first need, and ends when its input closes.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

TIMEOUT = 60

_idle: list[subprocess.Popen[bytes]] = []


def decode_with_gdcm(syntax: str, data: bytes, options: dict[str, Any]) -> Any:
    """What pydicom's `as_array` gives for one encapsulated frame. Each calling thread gets a child of its own."""
    child = _take_child()
    assert child.stdin and child.stdout  # noqa: PT018
    timer = threading.Timer(TIMEOUT, child.kill)
    timer.start()
    try:
        pickle.dump((syntax, data, options), child.stdin)
        child.stdin.flush()
        answer = pickle.load(child.stdout)
    except BaseException as error:
        _end(child)
        if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
            raise ValueError("its compressed frame is damaged") from error
        raise
    finally:
        timer.cancel()
    _idle.append(child)
    if isinstance(answer, str):
        raise ValueError(f"its compressed frame is damaged ({answer})")
    return answer


def _take_child() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (child := _idle.pop()).poll() is not None:
            _end(child)
        return child
    # -P keeps this folder, with its own `dicom.py`, off the child's import path.
    return subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )


def _end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    with suppress(OSError), child:  # closes the pipes, and waits
        pass


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what GDCM prints must not mix with the answers
    from pydicom.pixels import get_decoder

    while True:
        syntax, data, options = pickle.load(sys.stdin.buffer)
        try:
            answer: object = get_decoder(syntax).as_array(data, decoding_plugin="gdcm", **options)
        except Exception as error:
            answer = str(error).splitlines()[-1].strip()
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
