"""Where encoders run, and in which precision. Heads are small, and stay on the CPU."""

import os
import platform
import re
import shutil
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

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


@dataclass(frozen=True)
class Device:
    """The processor of one study or one model, which passes it to all that it runs.

    >>> Device("cuda:1").describe()
    'cuda, float16'
    """

    name: str
    """As PyTorch takes it: `cpu`, `cuda`, `cuda:N` or `mps`."""
    is_mixed: bool | None = None
    """Whether trunks use 16-bit products. A study decides that. Otherwise only CUDA uses them, so that a stored model
    gives the same scores on every CPU."""

    @classmethod
    def choose(cls, name: str = "") -> Self:
        """A device that works. Without a name, BUS_DEVICE decides; without that, a working GPU, or else the CPU."""
        name = (name or Environment().device).strip().lower()
        if not re.fullmatch(r"(cpu|mps|cuda(:(0|[1-9]\d?))?)?", name):
            raise BusError(f"There is no device {name!r}. Choose cpu, cuda, cuda:N or mps.", public=True)
        gpu = _installed_gpu()
        if name == "cpu":
            if gpu:
                say("This machine has a GPU, which is not used because the device is cpu.", public=True)
        elif name:
            if fault := _fault(name):
                message = f"The device {name} cannot be used: {fault}. {_CURE}, or pass --device cpu."
                raise BusError(message, public=True)
        elif gpu and (fault := _fault(gpu)):
            say(f"This machine's GPU cannot be used, so encoders run on the CPU: {fault}. {_CURE}.", public=True)
        else:
            name = gpu
        if name.startswith("cuda"):
            with suppress(ImportError):  # An older PyTorch has no such kernels.
                import torch.backends.python_native

                # PyTorch would compile a Triton kernel for a batch of one scan, and many machines have no C compiler.
                torch.backends.python_native.disable_operations("bmm")  # type: ignore[attr-defined]
        return cls(name or "cpu")

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.name.startswith("cuda")

    def adapt(self, recipe: FineTuning) -> FineTuning:
        """The recipe without mixed precision where the device lacks it. A cluster's processors may differ from ours."""
        has_bfloat16 = self.is_cpu and processor_has("avx512_bf16") and not Environment().dask_address
        return recipe if has_bfloat16 or self.is_cuda else recipe.model_copy(update={"mixed_precision": False})

    def for_study(self, recipe: FineTuning) -> Self:
        """The device whose trunks use 16-bit products if it has them and the recipe allows them."""
        return replace(self, is_mixed=self.adapt(recipe).mixed_precision)

    def precision(self, training: FineTuning | None = None) -> str:
        """The type of the products in a trunk, or in this `training`."""
        is_mixed = self.is_cuda if self.is_mixed is None else self.is_mixed
        if training:
            is_mixed = training.mixed_precision
        return ("float16" if self.is_cuda else "bfloat16") if is_mixed else "float32"

    def describe(self, training: FineTuning | None = None) -> str:
        """The kind of device and its precision, and the precision of `training` if that differs."""
        text, trained = f"{self.name.partition(':')[0]}, {self.precision()}", self.precision(training)
        return text if trained == self.precision() else f"{text} ({trained} in fine-tuning)"

    def autocast(self, training: FineTuning | None = None) -> "torch.autocast":
        """A context in which PyTorch computes in `precision`."""
        import torch

        return torch.autocast("cuda" if self.is_cuda else "cpu", enabled=self.precision(training) != "float32")


CPU = Device("cpu")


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
