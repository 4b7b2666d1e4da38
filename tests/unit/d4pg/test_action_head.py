"""The hand-written gradients of choices and of the stochastic head, against autograd."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.network_spec import NetworkSpec
from ringspar.core.spaces import Spaces
from ringspar.d4pg import losses
from ringspar.d4pg.action_head import ActionHead
from tests.support.policies import make_random_policy

ATOM_COUNT, BATCH_SIZE = 5, 6
ATOMS = torch.linspace(0, 1, ATOM_COUNT)[:, None]
branch_lists = st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple)
property_settings = settings(max_examples=15, deadline=None, derandomize=True)


def sample_actions(seed, continuous_size, branch_sizes, is_stochastic):
    """Return the head, the actor's random outputs, their actions, and random critic outputs."""
    spaces = Spaces.create_flat(1, continuous_size, branch_sizes)
    spec = NetworkSpec(spaces, (4,), ATOM_COUNT, 0, is_stochastic)
    head, generator = ActionHead(spec, "cpu", seed), torch.Generator().manual_seed(seed)
    actor_outputs, critic_outputs = (
        torch.randn(network.output_sizes[-1], BATCH_SIZE, generator=generator, requires_grad=True)
        for network in (spec.actor, spec.critic)
    )
    masks = torch.rand(sum(branch_sizes), BATCH_SIZE, generator=generator) < 0.6
    masks[np.cumsum(branch_sizes, dtype=int) - 1] = True
    sample = head.sample_actions(
        actor_outputs, masks.float() if branch_sizes else None, *head.sample_noise(BATCH_SIZE)
    )
    return head, actor_outputs, sample, critic_outputs


@property_settings
@given(st.integers(0, 999), st.integers(1, 3), branch_lists | st.just(()), st.booleans())
def test_continuous_gradient_matches_autograd(seed, size, branch_sizes, is_stochastic):
    head, outputs, sample, _ = sample_actions(seed, size, branch_sizes, is_stochastic)
    action_gradient = torch.linspace(-1, 2, size * BATCH_SIZE).view(size, BATCH_SIZE)
    deviations = sample.deviations if is_stochastic else torch.ones(1)
    penalty = losses.compute_gaussian_kl(sample.means, deviations)
    loss = (action_gradient * sample.continuous + 0.3 * penalty).sum()
    (expected,) = torch.autograd.grad(loss, outputs)
    actual = head.compute_continuous_gradient(sample, action_gradient, 0.3)
    torch.testing.assert_close(actual, expected[: size * (1 + is_stochastic)])


@property_settings
@given(st.integers(0, 999), st.integers(0, 2), branch_lists, st.booleans())
def test_choice_gradient_matches_autograd(seed, size, branch_sizes, is_stochastic):
    head, outputs, sample, critic_outputs = sample_actions(seed, size, branch_sizes, is_stochastic)
    logits, is_allowed = (
        head.select_logits(critic_outputs, sample.choices),
        sample.logits.isfinite(),
    )
    values = head.compute_choice_values(critic_outputs, logits, sample.choices, ATOMS)
    assert not sample.choices[~is_allowed].any()
    parameters = 0.1, seed % 3 * 4
    loss = losses.compute_choice_loss(sample.logits, values.detach(), *parameters).sum()
    (expected,) = torch.autograd.grad(loss, outputs)
    actual = losses.compute_choice_loss_gradient(sample.logits, values, *parameters).flatten(0, 1)
    optimum = (values / 0.1).where(is_allowed, -torch.inf)
    assert losses.compute_choice_loss_gradient(optimum, values, 0.1).abs().max() < 1e-5
    torch.testing.assert_close(actual, expected[size * (1 + is_stochastic) :])


@property_settings
@given(st.integers(0, 999), branch_lists)
def test_critic_output_gradient_matches_autograd(seed, branch_sizes):
    head, _, sample, outputs = sample_actions(seed, 1, branch_sizes, False)
    logits = head.select_logits(outputs, sample.choices)
    gradient = torch.linspace(-1, 2, logits.numel()).view(logits.shape)
    torch.testing.assert_close(
        head.expand_logit_gradient(gradient, sample.choices),
        torch.autograd.grad(logits, outputs, gradient)[0],
    )


@property_settings
@given(st.integers(0, 999), branch_lists)
def test_choice_value_is_the_value_of_the_action_with_that_choice(seed, branch_sizes):
    head, _, sample, outputs = sample_actions(seed, 0, branch_sizes, False)
    logits = head.select_logits(outputs, sample.choices)
    values = head.compute_choice_values(outputs, logits, sample.choices, ATOMS)
    for branch, size in enumerate(branch_sizes):
        for category in range(size):
            choices = sample.choices.clone()
            choices[branch], choices[branch, category] = 0, 1
            expected = losses.compute_values(head.select_logits(outputs, choices).softmax(0), ATOMS)
            torch.testing.assert_close(values[branch, category], expected[0])


def test_head_and_policy_have_the_same_action_distribution():
    count, rng = 10_000, np.random.default_rng(0)
    masks = np.tile(np.array([1, 0, 1, 1, 1], bool), (count, 1))
    for is_stochastic in (False, True):
        policy = make_random_policy(Spaces.create_flat(1, 2, (3, 2)), is_stochastic=is_stochastic)
        outputs = inputs = np.full((count, 1), 5, np.float32)
        for layer in policy.layers:
            outputs = layer.forward_numpy(outputs)
        head = ActionHead(policy.spec, "cpu", 1)
        sample = head.sample_actions(
            torch.tensor(outputs.T), torch.tensor(masks.T).float(), *head.sample_noise(count)
        )
        actions = policy.compute_unit_actions(inputs, masks, rng)
        expected = head.split_actions(
            torch.tensor(policy.spec.action_codec.encode_one_hot(actions).T)
        )
        for actual_part, expected_part in zip(sample[:2], expected, strict=True):
            moments = torch.std_mean(actual_part, -1), torch.std_mean(expected_part, -1)
            torch.testing.assert_close(*moments, atol=0.03, rtol=0)
