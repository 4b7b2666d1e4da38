"""Detects non-finite gradients, without draining a GPU's queue."""

import math

import torch
from torch import Tensor


class GradientMonitor:
    def measure_norm(self, gradient: Tensor, *, wait: bool = False) -> float:
        """Return the norm of `gradient`, which is zeroed in place if that is not finite."""
        norm = math.sqrt(gradient.dot(gradient))
        if not math.isfinite(norm):
            gradient.zero_()
        return norm


class CudaGradientMonitor(GradientMonitor):
    """Returns the previous gradient's norm unless `wait` is set, and each non-finite norm once.

    Waiting for that one also keeps the host at most one update ahead of the GPU.
    """

    def __init__(self) -> None:
        self._pending: tuple[Tensor, torch.cuda.Event] | None = None

    def measure_norm(self, gradient: Tensor, *, wait: bool = False) -> float:
        device_norm, event = torch.linalg.vector_norm(gradient), torch.cuda.Event()
        gradient.masked_fill_(~(device_norm < math.inf), 0)
        host_norm = device_norm.to("cpu", non_blocking=True)
        event.record(torch.cuda.current_stream(gradient.device))
        norm, self._pending = self._take_pending_norm(), (host_norm, event)
        if not math.isfinite(norm):  # the caller rolls back, past this gradient's weights too
            gradient.zero_()
            self._pending = None
        elif wait:
            norm = self._take_pending_norm()
        return norm

    def _take_pending_norm(self) -> float:
        if self._pending is None:
            return 0.0
        (norm, event), self._pending = self._pending, None
        event.synchronize()
        return norm.item()


def create_gradient_monitor(device: str) -> GradientMonitor:
    return GradientMonitor() if device == "cpu" else CudaGradientMonitor()
