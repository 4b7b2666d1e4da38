import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.d4pg import losses


def compute_target(probabilities, rewards, discounts, low, high):
    support = losses.Support.create(low, high, len(probabilities), "cpu")
    return losses.compute_n_step_target(rewards, discounts, probabilities, support)


def test_loss_gradients_match_autograd():
    logits, target_logits = torch.randn(2, 11, 7, generator=torch.Generator().manual_seed(0))
    logits.requires_grad_()
    probabilities, target = logits.softmax(0), target_logits.softmax(0)
    atoms = losses.Support.create(-3, 7, 11, "cpu").atoms
    torch.testing.assert_close(
        losses.compute_critic_loss_gradient(probabilities, target),
        torch.autograd.grad(losses.compute_critic_loss(logits, target).sum(), logits)[0],
    )
    torch.testing.assert_close(
        losses.compute_actor_loss_gradient(probabilities, atoms),
        torch.autograd.grad(losses.compute_actor_loss(probabilities, atoms).sum(), logits)[0],
    )


@pytest.mark.parametrize(("count", "bound"), [(5, 2.0), (51, 53.0)])
def test_terminal_reward_is_projected_to_its_atom_or_the_nearest_bound(count, bound):
    rewards = torch.cat([torch.linspace(-bound, bound, count), torch.tensor([-4.5, 4.5]) * bound])
    uniform = torch.full((count, len(rewards)), 1 / count)
    target = compute_target(uniform, rewards, torch.zeros(len(rewards)), -bound, bound)
    expected = torch.eye(count)[:, [*range(count), 0, -1]]
    torch.testing.assert_close(target, expected, atol=1e-5, rtol=0)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(2, 101),
    low=st.floats(-1000, 0),
    width=st.floats(1, 2000),
    reward=st.floats(-3000, 3000),
    discount=st.floats(0, 1),
)
def test_projection_preserves_mass_and_the_clipped_mean(seed, count, low, width, reward, discount):
    probabilities = torch.randn(count, 1, generator=torch.Generator().manual_seed(seed)).softmax(0)
    high = low + width
    target = compute_target(
        probabilities, torch.tensor([reward]), torch.tensor([discount]), low, high
    )
    atoms = torch.linspace(low, high, count, dtype=torch.float64)
    expected = (reward + discount * atoms).clamp(low, high) @ probabilities.double()
    assert target.min() >= 0
    assert target.sum().item() == pytest.approx(1, abs=1e-5)
    assert (atoms @ target.double()).item() == pytest.approx(expected.item(), abs=5e-3)


def test_non_finite_probabilities_cause_no_index_error():
    broken = torch.full((5, 2), torch.nan)
    assert compute_target(broken, torch.tensor([0.0, 3e38]), torch.ones(2), -2, 2).isnan().any()
