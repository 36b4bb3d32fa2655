"""Where encoders run. Heads are small, and stay on the CPU."""

from functools import cache

import torch


@cache
def device() -> torch.device:
    """CUDA or an Apple GPU if there is one."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def mixed_precision() -> torch.autocast:
    return torch.autocast("cuda" if device().type == "cuda" else "cpu", enabled=device().type == "cuda")
