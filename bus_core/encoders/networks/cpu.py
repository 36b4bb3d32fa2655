"""Quicker frozen networks on a CPU. Results change only in their rounding."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from threading import Barrier
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from bus_core.utils.machine import processor_has

Batch = TypeVar("Batch")
Done = TypeVar("Done")
CPU_BATCH = 4
"""How many scans of the usual size a thread takes at a time."""
MAX_WORKERS = 8
"""Each holds a batch's activations in memory."""
MIN_TOKENS, MAX_TOKENS = 300, 1100
"""With fewer, PyTorch's float32 attention is about as quick. With more, its whole matrix takes too much memory."""
_packed = {torch.float32: WeakIdKeyDictionary(), torch.bfloat16: WeakIdKeyDictionary()}
"""For each precision, the frozen weights in the layout that oneDNN multiplies with."""


def quick_linear_layers() -> AbstractContextManager[object]:
    """For use within `Device.autocast`. In float32 PyTorch calls MKL, which does not use AVX-512 on AMD processors."""
    features = ["avx512_bf16"] if torch.is_autocast_enabled("cpu") else ["AuthenticAMD", "avx512f"]
    return OneDnn() if processor_has(*features) and torch.backends.mkldnn.is_available() else nullcontext()


class OneDnn(TorchFunctionMode):
    """Within this context, oneDNN runs attention, and frozen linear layers on tokens if no gradient is needed."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is linear and args and not torch.is_grad_enabled():
            function = _linear
        elif function is scaled_dot_product_attention and args:
            function = _attention
        return function(*args, **kwargs or {})


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    kind = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    is_frozen = isinstance(weight, nn.Parameter) and not weight.requires_grad
    if not (is_frozen and x.is_cpu and x.ndim > 2 and kind in _packed):
        return linear(x, weight, bias)
    if (packed := _packed[kind].get(weight)) is None:
        packed = _packed[kind][weight] = torch.ops.mkldnn._reorder_linear_weight(weight.to(kind), x[..., 0].numel())
    bias = None if bias is None else bias.to(kind)
    return _product(x.to(kind), packed, bias)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A linear layer. With a weight that is neither packed nor contiguous, it is a thousand times slower."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    is_plain = not more and not any(isinstance(option, Tensor) or option for option in options.values())
    suits = is_plain and query.is_cpu and key.shape[-2] <= MAX_TOKENS
    is_long = key.shape[-2] >= MIN_TOKENS and query.shape == key.shape
    if suits and query.dtype == torch.float32 and is_long and not torch.is_grad_enabled():
        return _attention_by_head(query, key, value)
    if not (suits and query.dtype == torch.bfloat16):
        return scaled_dot_product_attention(query, key, value, *more, **options)
    # The softmax ignores what all keys share. Without that part, the logits are small enough for bfloat16.
    key = key.contiguous() - key.mean(-2, keepdim=True)
    logits = query * query.shape[-1] ** -0.5 @ key.mT
    # oneDNN's softmax is twice as quick, and has no gradient.
    return (logits.softmax(-1) if logits.requires_grad else logits.to_mkldnn().softmax(-1).to_dense()) @ value


def _attention_by_head(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    extra = -key.shape[-2] % 16  # Whole vectors of keys are much quicker. The bias hides the added ones.
    bias = pad(torch.zeros(key.shape[-2]), (0, extra), value=-torch.inf)
    key, value = pad(key * query.shape[-1] ** -0.5, (0, 0, 0, extra)), pad(value.mT, (0, extra))
    heads = zip(*(x.flatten(0, -3).contiguous() for x in (query, key, value)), strict=True)
    mixed = [_product(_product(q, k, bias).softmax(-1), v) for q, k, v in heads]
    return torch.stack(mixed).unflatten(0, query.shape[:-2])


def worker_count() -> int:
    """How many threads can divide PyTorch's cores evenly."""
    return next(count for count in range(MAX_WORKERS, 0, -1) if torch.get_num_threads() % count == 0)


def on_all_cores(work: Callable[[Batch], Done], batches: Sequence[Batch], in_threads: bool = True) -> Iterator[Done]:
    """`map`, in threads that divide PyTorch's cores. A batch for each is quicker than one batch that all wait for."""
    cores, workers = torch.get_num_threads(), worker_count()
    if not (in_threads and len(batches) >= workers > 1):  # The cores of an idle thread would be lost.
        yield from map(work, batches)
        return
    pool, started, ahead = ThreadPoolExecutor(workers), Barrier(workers + 1), deque[Future[Done]]()

    def take_share() -> None:
        torch.get_num_threads()  # Otherwise the thread's first operation would overwrite the next line.
        torch.set_num_threads(cores // workers)
        started.wait()

    try:
        for _ in range(workers):
            pool.submit(take_share)
        started.wait()
        torch.set_num_threads(cores)  # New threads, such as a server's, inherit the last number that was set.
        for batch in batches:
            ahead.append(pool.submit(work, batch))
            if len(ahead) > 2 * workers:  # More results would only fill the memory.
                yield ahead.popleft().result()
        yield from (waiting.result() for waiting in ahead)
    finally:
        started.abort()
        pool.shutdown(cancel_futures=True)
