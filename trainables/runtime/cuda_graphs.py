"""CUDA graphs. For a small model, launching a step's kernels takes several times as long as running them."""

import gc
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The first calls load and compile kernels, which cannot be captured. Rare shapes would not amortize a capture.
_WARMUP_CALLS = 2
_MAX_GRAPHS = 128
# Graphs double a step's memory. A step above this fraction of GPU memory saturates the GPU without them.
_MAX_MEMORY_FRACTION = 0.3


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    arguments: list[Any]
    output: Tensor


class CudaGraphCache:
    """Captures one CUDA graph per function and input shapes, and replays it on later calls.

    Any other tensor that the function reads must keep its address, and the function must not synchronize.
    """

    def __init__(self) -> None:
        self.clear_graphs()

    def clear_graphs(self) -> None:
        self._call_counts: Counter[Hashable] = Counter()
        self._captures: dict[Hashable, _Capture] = {}

    def run_function(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """The last of `arguments` must be a tensor. Tensor arguments may be retained and overwritten later."""
        if not arguments[-1].is_cuda:
            return function(*arguments)
        if not self._call_counts:
            gc.collect()  # An earlier run's graphs must not be garbage-collected during a capture.
            torch.cuda.reset_peak_memory_stats()
        # Keyed by name, because a bound method would keep its instance and that instance's tensors alive.
        key = function.__qualname__, *(value.shape if isinstance(value, Tensor) else value for value in arguments)
        self._call_counts[key] += 1
        if key not in self._captures:
            if self._call_counts[key] <= _WARMUP_CALLS or not self._has_capacity():
                return function(*arguments)
            self._captures[key] = self._capture_graph(function, list(arguments))
        capture = self._captures[key]
        for static_argument, argument in zip(capture.arguments, arguments, strict=True):
            if isinstance(argument, Tensor):
                static_argument.copy_(argument)
        capture.graph.replay()
        # The graphs share a memory pool, so the next replay may overwrite `output`.
        return capture.output.clone()

    def _has_capacity(self) -> bool:
        max_bytes = torch.cuda.get_device_properties().total_memory * torch.cuda.get_per_process_memory_fraction()
        peak_bytes = torch.cuda.max_memory_allocated()
        return len(self._captures) < _MAX_GRAPHS and peak_bytes < _MAX_MEMORY_FRACTION * max_bytes

    def _capture_graph(self, function: Callable[..., Tensor], arguments: list[Any]) -> _Capture:
        graph = torch.cuda.CUDAGraph()
        pool = next((capture.graph.pool() for capture in self._captures.values()), None)
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            return _Capture(graph, arguments, function(*arguments))
