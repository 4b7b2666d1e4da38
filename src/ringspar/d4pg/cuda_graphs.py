"""Runs a function as a CUDA graph, which launches all of its kernels with one call."""

import gc
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class GraphRunner:
    """Calls functions directly on the CPU. On a GPU, it captures them once and then replays them.

    There, a function receives tensors in place of its arrays and numbers. A bool or None is a
    constant, and each combination of constants and shapes has its own graph. A replay runs no
    Python, so whatever else varies must be in tensors that are only ever modified in place.
    """

    def __init__(self, device: str) -> None:
        self._stream = torch.cuda.Stream(device) if device != "cpu" else None
        self._graphs: dict[Hashable, _Graph] = {}

    def run[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Tensors in the result are valid until the next call with the same function."""
        if self._stream is None:
            return function(*arguments)
        key = function.__qualname__, *map(_get_signature, arguments)
        with torch.inference_mode(), torch.cuda.device(self._stream.device):
            if graph := self._graphs.get(key):
                graph.load_inputs(arguments)
                return cast(Result, graph.replay())
            graph = _Graph(arguments, self._stream.device)
            graph.load_inputs(arguments)
            # A capture executes nothing, and cannot initialize libraries.
            result = function(*graph.inputs)
            graph.capture(function, self._stream)
            self._graphs[key] = graph
            return result


class _Graph:
    def __init__(self, arguments: Sequence[Any], device: torch.device) -> None:
        """Arrays and numbers share one buffer, so that one transfer uploads them all."""
        self.inputs = [item.clone() if isinstance(item, Tensor) else item for item in arguments]
        self._tensor_indices = [i for i, item in enumerate(arguments) if isinstance(item, Tensor)]
        arrays = {
            index: item if isinstance(item, np.ndarray) else np.array(item, np.float32)
            for index, item in enumerate(arguments)
            if not isinstance(item, Tensor | bool | None)
        }
        self._host_indices = list(arrays)
        fields = [(str(index), array.dtype, array.shape) for index, array in arrays.items()]
        self._layout = np.dtype(fields, align=True)
        self._buffer = torch.empty(self._layout.itemsize, dtype=torch.uint8, device=device)
        assert self._layout.fields is not None
        for index, array in arrays.items():
            offset = self._layout.fields[str(index)][1]
            field = self._buffer[offset : offset + array.nbytes]
            self.inputs[index] = field.view(torch.from_numpy(array).dtype).view(array.shape)
        self._graph = torch.cuda.CUDAGraph()

    def load_inputs(self, arguments: Sequence[Any]) -> None:
        # PyTorch reuses page-locked memory only after its transfer has finished.
        staging = torch.empty(self._layout.itemsize, dtype=torch.uint8, pin_memory=True)
        staging.numpy().view(self._layout)[0] = tuple(arguments[i] for i in self._host_indices)
        self._buffer.copy_(staging, non_blocking=True)
        for index in self._tensor_indices:
            self.inputs[index].copy_(arguments[index])

    def capture(self, function: Callable[..., object], stream: torch.cuda.Stream) -> None:
        was_gc_enabled = gc.isenabled()
        gc.disable()  # destroying another graph would invalidate the capture
        try:
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._result = function(*self.inputs)
        finally:
            if was_gc_enabled:
                gc.enable()

    def replay(self) -> object:
        self._graph.replay()
        return self._result


def upload_array(array: NDArray[Any], device: torch.device) -> Tensor:
    """Without waiting for the device."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def _get_signature(argument: Any) -> Hashable:
    if isinstance(argument, Tensor | np.ndarray):
        return argument.shape, argument.dtype
    return argument if isinstance(argument, bool | None) else float
