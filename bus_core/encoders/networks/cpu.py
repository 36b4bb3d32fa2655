"""Quicker float32 on a CPU. Results change only in their rounding."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear
from torch.overrides import TorchFunctionMode

from bus_core.utils.machine import processor_has

MAX_WORKERS = 8
"""Each holds a batch's activations in memory."""


def quick_linear_layers() -> AbstractContextManager[object]:
    """PyTorch gives linear layers to MKL, which does not use AVX-512 on AMD processors. oneDNN does."""
    return LinearAsConvolution() if processor_has("AuthenticAMD", "avx512f") else nullcontext()


class LinearAsConvolution(TorchFunctionMode):
    """Within this context, a linear layer on tokens runs as a 1 x 1 convolution, which PyTorch gives to oneDNN."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is linear and args and args[0].is_cpu and args[0].ndim > 2:
            function = _linear
        return function(*args, **kwargs or {})


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    row = x.reshape(1, 1, -1, x.shape[-1]).movedim(-1, 1)
    # Dilation does not change a 1 x 1 kernel. Without it, a single thread would be sent back to MKL.
    return conv2d(row, weight[..., None, None], bias, dilation=2).movedim(1, -1).reshape(*x.shape[:-1], -1)


@contextmanager
def sharing_cores() -> Iterator[ThreadPoolExecutor]:
    """Threads that divide PyTorch's cores. A batch for each is quicker than one batch that all wait for."""
    cores = torch.get_num_threads()
    workers = next(count for count in range(MAX_WORKERS, 0, -1) if cores % count == 0)
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(cores // workers,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
