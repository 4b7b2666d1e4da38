"""CUDA graphs emulated on the CPU: a replay repeats the captured operators on the same tensors."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ringspar.d4pg import losses, shampoo
from ringspar.d4pg.cuda_graphs import GraphRunner


class EmulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._calls, self._backups = [], []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if operator._schema.is_mutable:
            destination = keywords.get("out", arguments[0])
            self._backups.append((destination, destination.clone()))
        result = operator(*arguments, **keywords)
        assert not isinstance(result, int | float), f"{operator} would synchronize the host"
        self._calls.append((operator, arguments, keywords, tree_leaves(result)))
        return result

    @contextmanager
    def capture(self, **_options):
        with self:
            yield
        for destination, values in reversed(self._backups):  # a real capture executes nothing
            destination.copy_(values)

    def replay(self):
        for operator, arguments, keywords, outputs in self._calls:
            results = tree_leaves(operator(*arguments, **keywords))
            for output, result in zip(outputs, results, strict=True):
                if output.data_ptr() != result.data_ptr():
                    output.copy_(result)


def emulate_graphs(owner, monkeypatch):
    """Make a learner or a device replay buffer on the CPU take the GPU's path."""
    allocate = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *size, pin_memory=0, **rest: allocate(*size, **rest))
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: SimpleNamespace(device="cpu"))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", EmulatedGraph)
    monkeypatch.setattr(torch.cuda, "graph", EmulatedGraph.capture)
    for module in (losses, shampoo):
        monkeypatch.setattr(module, "to_scalar", lambda value: value)
    owner._runner = GraphRunner("cuda")
