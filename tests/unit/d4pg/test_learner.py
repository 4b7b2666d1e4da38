import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.network_spec import split_matrices
from ringspar.d4pg.learner import compute_digest
from tests.support import agents


def forward(spec, flat, values):
    *hidden, head = split_matrices(flat, spec.parameter_shapes)
    for matrix in hidden:
        values = (values @ matrix[:-1] + matrix[-1]).relu()
    return values @ head[:-1] + head[-1]


def compute_reference_losses(learner, weights, batch, saturation_cost):
    """Eq. 7 and 8 as they are usually written, with a dense projection."""
    spec, state = learner.architecture, learner.normalization
    observations, actions, rewards, discounts, next_observations = (
        torch.tensor(field.T) for field in batch[:5]
    )
    mean, scale = torch.tensor(state.observation_mean), torch.tensor(state.observation_scale)
    observations, next_observations = (
        (observations - mean) / scale,
        (next_observations - mean) / scale,
    )
    atoms = torch.linspace(state.value_min, state.value_max, spec.atoms)
    actor, _ = spec.split_vector(weights)
    target_critics = spec.split_critics(learner.targets)

    def predict_returns(observations, actions, critic=target_critics[0]):
        return forward(spec.critic, critic, torch.cat([observations, actions], 1)).softmax(1)

    next_actions = forward(spec.actor, actor.detach(), next_observations).tanh()
    predictions = torch.stack(
        [predict_returns(next_observations, next_actions, critic) for critic in target_critics]
    )
    lowest = predictions[(predictions @ atoms).argmin(0), torch.arange(len(rewards))]
    returns = (rewards[:, None] + discounts[:, None] * atoms).clamp(atoms[0], atoms[-1])
    overlap = (1 - (returns[:, :, None] - atoms).abs() / (atoms[1] - atoms[0])).clamp(min=0)
    target = (lowest[:, :, None] * overlap).sum(1)
    logits = torch.stack(
        [
            forward(spec.critic, critic, torch.cat([observations, actions], 1))
            for critic in spec.split_critics(weights)
        ]
    )
    cross_entropy = -(target * logits.log_softmax(2)).sum(2)

    inputs = observations.where(discounts[:, None] == 0, next_observations)
    inputs = torch.cat([inputs, observations[:2]])
    preactivations = forward(spec.actor, actor, inputs)
    actions = preactivations.tanh()
    values = predict_returns(inputs, actions) @ atoms
    actor_loss = -values.sum() / (atoms[-1] - atoms[0])
    (action_gradient,) = torch.autograd.grad(actor_loss, actions, retain_graph=True)
    penalty = action_gradient.square().mean().sqrt() * preactivations.square().sum() / 2
    importance = 1 if batch.importance_weights is None else torch.tensor(batch.importance_weights)
    total = (importance * cross_entropy).sum() + actor_loss + saturation_cost * penalty
    return total, cross_entropy[-1].mean().item(), -values.mean().item()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    hidden=st.lists(st.integers(2, 12), min_size=1, max_size=3),
    observation_size=st.integers(1, 5),
    action_size=st.integers(1, 3),
    prioritized=st.booleans(),
    critics=st.integers(1, 2),
)
def test_gradient_and_losses_match_autograd(
    seed, hidden, observation_size, action_size, prioritized, critics
):
    learner = agents.make_learner(
        hidden=hidden,
        observation_size=observation_size,
        action_size=action_size,
        saturation_cost=0.1,
        critics=critics,
    )
    learner.set_normalization(
        agents.make_normalization(2, size=observation_size, mean=0.5, scale=2, support=(-3, 7))
    )
    agents.randomize_weights(learner, seed, scale=0.8)
    batch = agents.make_batch(learner, seed, prioritized=prioritized)

    gradient = learner.compute_gradients(batch)

    weights = learner.get_weights().requires_grad_()
    total, critic_loss, actor_loss = compute_reference_losses(learner, weights, batch, 0.1)
    total.backward()
    torch.testing.assert_close(gradient, weights.grad, rtol=1e-3, atol=2e-4)
    assert learner.compute_losses() == pytest.approx((critic_loss, actor_loss), abs=1e-3)


def test_targets_follow_the_weights_at_their_rates():
    learner = agents.randomize_weights(agents.make_learner(policy_rate=0.5, target_rate=0.25), 0)
    before = learner.targets.clone()
    learner.apply_gradients(torch.ones_like(before))
    rates = torch.where(torch.arange(len(before)) < learner.architecture.actor.size, 0.5, 0.25)
    torch.testing.assert_close(learner.targets, before + rates * (learner.weights - before))


def test_checkpoint_round_trip():
    learner = agents.randomize_weights(agents.make_learner(), 0)
    for _ in range(3):
        learner.apply_gradients(torch.randn_like(learner.weights))
    state = learner.get_checkpoint()
    other = agents.make_learner(seed=1)
    other.restore_checkpoint(type(state).from_bytes(state.to_bytes()))
    assert other.get_checkpoint().to_bytes() == state.to_bytes()
    assert (other.updates, compute_digest(other.weights)) == (3, compute_digest(learner.weights))


def test_actor_every_skips_steps_and_scales_the_learning_rate():
    def measure_actor_steps(every):
        learner = agents.randomize_weights(agents.make_learner(actor_every=every), 0)
        size, distances = learner.architecture.actor.size, []
        for _ in range(6):
            before = learner.weights.clone()
            learner.apply_gradients(torch.ones_like(before))
            assert not learner.weights[size:].equal(before[size:])
            distances.append(torch.dist(learner.weights[:size], before[:size]).item())
        return torch.tensor(distances)

    expected = measure_actor_steps(1) * torch.tensor([3, 0, 0] * 2)
    torch.testing.assert_close(measure_actor_steps(3), expected, rtol=0.02, atol=0)


def test_critic_gradient_is_unchanged_when_the_actor_is_skipped():
    learner = agents.randomize_weights(agents.make_learner(actor_every=2), 0)
    other = agents.randomize_weights(agents.make_learner(actor_every=1), 0)
    learner.apply_gradients(torch.zeros_like(learner.weights), learning_rate_scale=0)
    agents.randomize_weights(learner, 0)
    batch, size = agents.make_batch(learner, 0), learner.architecture.actor.size
    gradient = learner.compute_gradients(batch)
    assert not gradient[:size].any()
    assert gradient[size:].equal(other.compute_gradients(batch)[size:])


def test_update_modifies_neither_the_batch_nor_a_returned_gradient():
    learner = agents.randomize_weights(agents.make_learner(), 0)
    batch, original = agents.make_batch(learner, 0), agents.make_batch(learner, 0)
    gradient = learner.compute_gradients(batch)
    expected = gradient.clone()
    learner.apply_gradients(gradient)
    learner.compute_gradients(agents.make_batch(learner, 1))
    assert gradient.equal(expected)
    assert all((field == copy).all() for field, copy in zip(batch[:5], original[:5], strict=True))
