"""Scalars that stay on their device: reading one from a GPU would synchronize the host with it."""

from torch import Tensor

type Scalar = float | Tensor  # a float on the CPU, where it is faster, and else a 0-d tensor


def to_scalar(value: Tensor) -> Scalar:
    return value.item() if value.is_cpu else value


def add_scaled(destination: Tensor, source: Tensor, factor: Scalar) -> Tensor:
    """In place."""
    if isinstance(factor, Tensor):
        return destination.addcmul_(source, factor)
    return destination.add_(source, alpha=factor)
