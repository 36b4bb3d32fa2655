"""Where encoders run, and in which precision. Heads are small, and stay on the CPU."""

import os
import platform
import re
import shutil
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

from bus_core.config import FineTuning
from bus_core.errors import BusError
from bus_core.utils.environment import Environment
from bus_core.utils.machine import processor_has
from bus_core.utils.progress import say

if TYPE_CHECKING:
    import torch

_CURE = "Install a PyTorch build for this GPU and its driver (https://pytorch.org/get-started/locally/)"
_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
"""NVIDIA, a GPU under WSL, and AMD, which PyTorch also calls cuda."""
_chosen = ""


def use_device(name: str = "") -> None:
    """Run encoders on `cpu`, `cuda`, `cuda:N` or `mps` from now on.

    Without a name, BUS_DEVICE decides. Without that, a GPU is used if one works, and otherwise the CPU.
    """
    global _chosen
    name = (name or Environment().device).strip().lower()
    if not re.fullmatch(r"(cpu|mps|cuda(:(0|[1-9]\d?))?)?", name):
        raise BusError(f"There is no device {name!r}. Choose cpu, cuda, cuda:N or mps.", public=True)
    gpu = _installed_gpu()
    if name == "cpu":
        if gpu:
            say("This machine has a GPU, which is not used because the device is cpu.", public=True)
    elif name:
        if fault := _fault(name):
            raise BusError(f"The device {name} cannot be used: {fault}. {_CURE}, or pass --device cpu.", public=True)
    elif gpu and (fault := _fault(gpu)):
        say(f"This machine's GPU cannot be used, so encoders run on the CPU: {fault}. {_CURE}.", public=True)
    else:
        name = gpu
    _chosen = name or "cpu"
    if _chosen.startswith("cuda"):
        with suppress(ImportError):  # An older PyTorch has no such kernels.
            import torch.backends.python_native

            # PyTorch would compile a Triton kernel for a batch of one scan, and many machines have no C compiler.
            torch.backends.python_native.disable_operations("bmm")  # type: ignore[attr-defined]


def device() -> str:
    """The device's name, as PyTorch takes it."""
    if not _chosen:
        use_device()
    return _chosen


def on_this_device(recipe: FineTuning) -> FineTuning:
    """The recipe without mixed precision where the device lacks it. A cluster's processors may differ from ours."""
    has_bfloat16 = device() == "cpu" and processor_has("avx512_bf16") and not Environment().dask_address
    if has_bfloat16 or device().startswith("cuda"):
        return recipe
    return recipe.model_copy(update={"mixed_precision": False})


def precision(training: FineTuning | None = None) -> str:
    """The type of the products in an encoder. On a CPU, only training may use fewer than 32 bits.

    bfloat16 in a trunk would make a model's scores depend on the processor.
    """
    is_cuda = device().startswith("cuda")
    is_mixed = training.mixed_precision if training else is_cuda
    return ("float16" if is_cuda else "bfloat16") if is_mixed else "float32"


def describe_device(training: FineTuning | None = None) -> str:
    """The kind of device and its precision, such as `cpu, float32`, and that of `training` if it is another."""
    text = f"{device().partition(':')[0]}, {precision()}"
    return text if precision(training) == precision() else f"{text} ({precision(training)} in fine-tuning)"


def mixed_precision(training: FineTuning | None = None) -> "torch.autocast":
    import torch

    kind = "cuda" if device().startswith("cuda") else "cpu"
    return torch.autocast(kind, enabled=precision(training) != "float32")  # Its default types are those above.


def _installed_gpu() -> str:
    """The kind of GPU that the machine has, whether or not PyTorch can use it. Asking PyTorch would take seconds."""
    if platform.system() == "Darwin" and platform.machine() == "arm64":
        return "mps"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_driver = shutil.which("nvidia-smi") or any(map(os.path.exists, _DRIVERS))
    return "cuda" if has_driver and not is_hidden else ""


def _fault(name: str) -> str:
    """Why PyTorch cannot compute on this device; empty if it can."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device=name).sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
    return ""
