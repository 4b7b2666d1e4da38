"""Small learners and batches for tests."""

from dataclasses import replace

import numpy as np
import torch

from ringspar.config.model import AgentConfig
from ringspar.core.normalization import NormalizationState
from ringspar.core.spaces import Spaces
from ringspar.d4pg.hyperparameters import Hyperparameters
from ringspar.d4pg.learner import Learner
from ringspar.d4pg.replay import Batch
from ringspar.policy.checkpoint import Checkpoint


def make_normalization(version=1, *, size=3, mean=0.0, scale=1.0, support=(-10.0, 10.0)):
    return NormalizationState(
        version, np.full(size, mean, np.float32), np.full(size, scale, np.float32), *support
    )


def make_learner(
    *,
    seed=0,
    observation_size=3,
    action_size=2,
    branch_sizes=(),
    device="cpu",
    inherited_updates=0,
    **settings,
):
    config = AgentConfig(**{"hidden": (8, 8), "atoms": 11, "batch_size": 16} | settings)
    spec = config.build_network_spec(
        Spaces.create_flat(observation_size, action_size, branch_sizes)
    )
    hyperparameters = Hyperparameters().apply_overrides(config)
    checkpoint = replace(
        Checkpoint.create_untrained(spec, seed), inherited_updates=inherited_updates
    )
    learner = Learner(checkpoint, config, hyperparameters, device)
    learner.set_normalization(make_normalization(size=observation_size))
    return learner


def randomize_weights(learner, seed, scale=0.5):
    """Make the weights far from their initial values, and the targets unlike them."""
    generator = torch.Generator().manual_seed(seed)
    for vector in (learner.weights, learner.targets):
        vector.copy_(scale * torch.randn(len(vector), generator=generator))
    return learner


def make_batch(learner, seed, size=16, *, prioritized=False):
    """About a quarter of the transitions are terminal."""
    spec, rng = learner.architecture, np.random.default_rng(seed)
    shapes = (spec.input_size, size), (spec.spaces.continuous_size, size), size
    observations, actions, rewards, next_observations = (
        2 * rng.standard_normal(shape, np.float32) for shape in (*shapes, shapes[0])
    )
    discounts = rng.uniform(-0.3, 1, size).clip(0).astype(np.float32)
    weights = rng.random(size, np.float32) if prioritized else None
    codec = spec.action_codec
    masks = rng.random((2, size, codec.choice_count)) < 0.6
    masks[..., codec.offsets] = True
    choices = codec.encode_one_hot(codec.sample_actions(rng, masks[0]))[:, len(actions) :]
    fields = observations, np.vstack([actions, choices.T]), rewards, discounts, next_observations
    return Batch(*fields, *masks.mT.astype(np.float32, "C"), np.arange(size), weights)


def get_transitions(replay, discount):
    """Every stored transition, as the learner would receive it."""
    return replay.get_batch(np.arange(len(replay)), discount)
