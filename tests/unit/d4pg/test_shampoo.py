import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.network_spec import split_matrices
from ringspar.d4pg.shampoo import Shampoo, compute_inverse_root, iterate_inverse_root


def make_optimizer(weights, shapes):
    momentum = torch.zeros_like(weights)
    return Shampoo(weights, momentum, shapes, learning_rate=0.1), momentum


def take_step(optimizer, gradient, learning_rate_scale, momentum_decay):
    optimizer.update_preconditioners(gradient)
    optimizer.update_weights(gradient, learning_rate_scale, momentum_decay)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    shapes=st.lists(
        st.tuples(st.sampled_from([2, 9, 600]), st.sampled_from([1, 7])), min_size=1, max_size=3
    ),
    scale=st.sampled_from([1e-9, 1, 1e15]),
    seed=st.integers(0, 1000),
)
def test_step_is_a_descent_direction_of_fixed_norm_at_any_gradient_scale(shapes, scale, seed):
    weights = torch.zeros(sum(rows * columns for rows, columns in shapes))
    optimizer, momentum = make_optimizer(weights, shapes)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(26):
        weights.zero_()
        take_step(
            optimizer,
            scale * torch.randn(len(weights), generator=generator),
            0.5,
            momentum_decay=0.9,
        )
    steps, momenta = split_matrices(weights, shapes), split_matrices(momentum, shapes)
    for step, matrix_momentum in zip(steps, momenta, strict=True):
        assert step.square().mean().sqrt().item() == pytest.approx(0.25 * 0.5 * 0.1, rel=1e-3)
        assert (step * matrix_momentum).sum() < 0


def test_zero_gradient_leaves_the_weights_unchanged():
    weights = torch.ones(12)
    optimizer, _ = make_optimizer(weights, [(4, 3)])
    for _ in range(30):
        take_step(optimizer, torch.zeros(12), 1, momentum_decay=0.9)
    torch.testing.assert_close(weights, torch.ones(12))


def test_low_variance_off_axis_direction_is_amplified():
    strong, weak = torch.tensor([[1.0, 1], [1, -1]]) / 2**0.5
    weights = torch.zeros(2)
    optimizer, momentum = make_optimizer(weights, [(2, 1)])
    for step in range(300):
        weights.zero_()
        take_step(optimizer, (-1) ** step * strong + 0.05 * weak, 1, momentum_decay=0.9)
    plain = abs(momentum @ weak / (momentum @ strong))
    assert abs(weights @ weak / (weights @ strong)) > 5 * plain


def test_weights_stay_finite_after_many_zero_gradients():
    weights = torch.ones(12)
    optimizer, _ = make_optimizer(weights, [(4, 3)])
    take_step(optimizer, torch.arange(12.0), 1, momentum_decay=0.9)
    for _ in range(6000):  # by then the second moment has decayed past float32's range
        take_step(optimizer, torch.zeros(12), 1, momentum_decay=0.9)
    assert weights.isfinite().all()


def test_nesterov_step_changes_sign_one_step_earlier():
    def count_steps_to_sign_change(nesterov):
        weights = torch.zeros(1)
        optimizer = Shampoo(weights, torch.ones(1), [(1, 1)], learning_rate=0.1, nesterov=nesterov)
        for step in range(20):
            weights.zero_()
            take_step(optimizer, -torch.ones(1), 1, momentum_decay=0.9)
            if weights > 0:
                return step
        raise AssertionError("the step never changed sign")

    assert count_steps_to_sign_change(True) == count_steps_to_sign_change(False) - 1


@pytest.mark.parametrize(("size", "rank"), [(2, 1), (65, 65), (65, 8), (513, 1)])
def test_iterated_inverse_root_equals_the_eigendecomposition(size, rank):
    factor = torch.randn(size, rank, generator=torch.Generator().manual_seed(0))
    matrix = factor @ factor.T * size / factor.square().sum() + 0.01 * torch.eye(size)
    expected = compute_inverse_root(matrix.double())
    assert torch.dist(iterate_inverse_root(matrix), expected) < 2e-3 * expected.norm()
