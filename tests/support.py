"""Helpers that tests of several packages share."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
QUICK_HEADS = [{"kind": "gcn", "settings": {"epochs": 10}}, "linear"]


def write_checkpoint(architecture, file, seed=0):
    """Random weights, with the norms' gains and biases away from 1 and 0 so that a mistake in them shows."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    state = timm.create_model(architecture).state_dict()
    for name, value in state.items():
        if value.ndim == 1 and "running" not in name:
            value += 0.1 * torch.randn_like(value)
    save_file(state, file)
    return file


def config(sheet, **changes):
    """A quick study. It runs in float32, so that a stored model gives exactly its study's scores."""
    from bus_core.config import StudyConfig

    recipe = {"epochs": 2, "mixed_precision": False}
    quick = {"data": [sheet], "encoders": ["clinical"], "heads": QUICK_HEADS, "folds": 2, "fine_tuning": recipe}
    return StudyConfig.model_validate(quick | changes)


def bus(*words, **options):
    return subprocess.run([BIN / "bus", *map(str, words)], capture_output=True, text=True, check=False, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def answers(url):
    with suppress(requests.RequestException):
        return requests.get(url, timeout=2).ok
    return False


@contextmanager
def running(*command, env=None, **options):
    """A process that is ended, with its children, when the block ends."""
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (env or {})
    process = psutil.Popen([str(word) for word in command], env=environment, **options)
    try:
        yield process
    finally:
        family = []
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    end(member)
            family = psutil.wait_procs(family, timeout=3)[1]


def read_mask(masks, scan):
    from bus_core.data.masks.reading import read_lesion

    return read_lesion(masks, scan).mask
