"""The optimizer: momentum, preconditioned on both sides of each matrix, in steps of fixed norm.

The preconditioners are Shampoo's (Gupta, Koren and Singer, 2018), with square roots for its fourth
roots. Actions mostly follow from observations, so what a critic must learn about actions lies along
directions of low variance. Adam scales each weight separately, and cannot isolate them.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ringspar.core.layers import Shape
from ringspar.core.network_spec import split_matrices
from ringspar.d4pg.scalars import Scalar, add_scaled, to_scalar

# Adam moves a weight by about this fraction of its learning rate, so the usual rates carry over.
_STEP_FRACTION = 0.25
_DAMPING = 0.01  # as a fraction of the mean eigenvalue
_SAMPLES_PER_REFRESH, _SAMPLE_DECAY = 12, 0.88
_EARLY_REFRESH_STEPS = (8, 24)
_MIN_REFRESH_INTERVAL = 100
_MAX_PRECONDITIONER_SIZE = 513  # a larger one would cost more than the gradient does
_EPSILON = 1e-30
# Each multiplies a small eigenvalue by 9/4. The smallest is _DAMPING / _MAX_PRECONDITIONER_SIZE.
_NEWTON_SCHULZ_ITERATIONS = 19


def _compute_squared_norm(vector: Tensor) -> Scalar:
    return to_scalar(vector.dot(vector)) + _EPSILON


def compute_inverse_root(matrix: Tensor) -> Tensor:
    eigenvalues, eigenvectors = torch.linalg.eigh(matrix)
    inverse_root: Tensor = (eigenvectors * eigenvalues.rsqrt()) @ eigenvectors.T
    return inverse_root


def iterate_inverse_root(matrix: Tensor) -> Tensor:
    """By coupled Newton-Schulz iteration. On a GPU, `eigh` is slower and synchronizes the host."""
    norm = torch.linalg.matrix_norm(matrix)
    identity = torch.eye(len(matrix), device=matrix.device)
    root, inverse_root = matrix / norm, identity
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        correction = identity.addmm(inverse_root, root, beta=1.5, alpha=-0.5)
        root, inverse_root = root @ correction, correction @ inverse_root
    return inverse_root.mul_(norm.rsqrt())


class _Preconditioner:
    """The second moment of a gradient over its rows or columns, and its inverse square root."""

    def __init__(self, size: int, device: torch.device, dtype: torch.dtype) -> None:
        # Rounded to bfloat16, the moment would have negative eigenvalues.
        self._moment = torch.zeros(size, size, device=device, dtype=torch.float32)
        self.inverse_root = torch.eye(size, device=device, dtype=dtype)

    def reset(self) -> None:
        self._moment.zero_()
        self.inverse_root.zero_().fill_diagonal_(1)

    def accumulate(self, gradient: Tensor) -> None:
        self._moment.addmm_(gradient, gradient.T, beta=_SAMPLE_DECAY)

    def refresh(self) -> None:
        trace = self._moment.trace()
        # Damping comes first, because the solver can fail on many exact zeros.
        damped = self._moment * (len(self._moment) / trace.clamp(min=_EPSILON))
        damped.diagonal().add_(_DAMPING)
        result = iterate_inverse_root(damped) if damped.is_cuda else compute_inverse_root(damped)
        # After many zero gradients, the moment has underflowed.
        self.inverse_root.copy_(self.inverse_root.where(trace < _EPSILON, result))


class _MatrixOptimizer:
    def __init__(
        self, weights: Tensor, start: int, learning_rate: float, direction: Tensor
    ) -> None:
        self._weights, self._direction = weights, direction
        self._span = slice(start, start + weights.numel())
        self._step_norm = _STEP_FRACTION * learning_rate * math.sqrt(weights.numel())
        self._left_product, self._product = torch.empty_like(direction), torch.empty_like(direction)
        self._step = self._product.float()
        self._flat_step = self._step.view(-1)
        sizes = [size if 1 < size <= _MAX_PRECONDITIONER_SIZE else 0 for size in weights.shape]
        self._left, self._right = (
            _Preconditioner(size, direction.device, direction.dtype) if size else None
            for size in sizes
        )
        self.preconditioners = [side for side in (self._left, self._right) if side]
        self._refresh_interval = max(_MIN_REFRESH_INTERVAL, *sizes)
        self._sample_interval = self._refresh_interval // _SAMPLES_PER_REFRESH

    def update_preconditioners(self, flat_gradient: Tensor, step: int) -> None:
        if step % self._sample_interval == 0 or step <= _EARLY_REFRESH_STEPS[0]:
            gradient = flat_gradient[self._span].view_as(self._weights)
            # Normalized, so that no outlier can dominate.
            gradient = gradient * _compute_squared_norm(gradient.view(-1)) ** -0.5
            if self._left:
                self._left.accumulate(gradient)
            if self._right:
                self._right.accumulate(gradient.T)
        if step % self._refresh_interval == 0 or step in _EARLY_REFRESH_STEPS:
            for preconditioner in self.preconditioners:
                preconditioner.refresh()

    def update_weights(self, learning_rate_scale: Scalar) -> None:
        direction = self._direction
        if self._left:
            direction = torch.mm(self._left.inverse_root, direction, out=self._left_product)
        if self._right:
            direction = torch.mm(direction, self._right.inverse_root, out=self._product)
        if direction is not self._step:  # it is in bfloat16, or lacks a right preconditioner
            self._step.copy_(direction)
        inverse_norm = _compute_squared_norm(self._flat_step) ** -0.5
        add_scaled(self._weights, self._step, -self._step_norm * learning_rate_scale * inverse_norm)


class Shampoo:
    """For one network. Checkpoints hold only `momentum`: preconditioners are soon re-estimated."""

    def __init__(
        self,
        weights: Tensor,
        momentum: Tensor,
        shapes: Sequence[Shape],
        *,
        learning_rate: float,
        dtype: torch.dtype = torch.float32,
        nesterov: bool = False,
    ) -> None:
        """`weights` and `momentum` are updated in place. Preconditioning is done in `dtype`."""
        self._momentum = momentum
        self._lookahead = momentum.clone() if nesterov else momentum
        self._direction = self._lookahead.to(dtype)
        self._matrices, start = [], 0
        directions = split_matrices(self._direction, shapes)
        for matrix, direction in zip(split_matrices(weights, shapes), directions, strict=True):
            self._matrices.append(_MatrixOptimizer(matrix, start, learning_rate, direction))
            start += matrix.numel()
        self._step_count = 0

    def reset_preconditioners(self) -> None:
        self._step_count = 0
        for matrix in self._matrices:
            for preconditioner in matrix.preconditioners:
                preconditioner.reset()

    def update_preconditioners(self, gradient: Tensor) -> None:
        """The first part of a step. Its work depends on the step count, so no graph can hold it."""
        self._step_count += 1
        for matrix in self._matrices:
            matrix.update_preconditioners(gradient, self._step_count)

    def update_weights(
        self, gradient: Tensor, learning_rate_scale: Scalar, momentum_decay: Scalar
    ) -> None:
        fraction = 1 - momentum_decay
        self._momentum.lerp_(gradient, fraction)
        if self._lookahead is not self._momentum:
            torch.lerp(self._momentum, gradient, fraction, out=self._lookahead)
        if self._direction is not self._lookahead:
            self._direction.copy_(self._lookahead)
        for matrix in self._matrices:
            matrix.update_weights(learning_rate_scale)
