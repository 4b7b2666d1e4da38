"""The imitation, and the demonstrations in a batch."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ringspar.config.recordings import RecordingsConfig
from ringspar.core.network_spec import NetworkSpec
from ringspar.core.spaces import Spaces
from ringspar.d4pg.hyperparameters import Hyperparameters
from ringspar.d4pg.replay import Batch
from ringspar.policy.inference import Policy
from ringspar.recordings.imitation import compute_loss, fit_imitation
from ringspar_worker.demonstrations import DemonstrationBuffer
from tests.support.bench_trainer import BenchTrainer
from tests.support.recordings import create_recording

SPACES = Spaces.create_flat(3, 1, (2, 3))


def test_gradient_matches_finite_differences():
    spec, rng = NetworkSpec(SPACES, (4, 3), 1, is_stochastic=True), np.random.default_rng(0)
    [(observations, masks, actions, _, _)] = create_recording(SPACES, [6]).trajectories
    masks[np.arange(6), 2 + (actions[:, 2].astype(int) + 1) % 3] = False
    weights, data = rng.normal(0, 0.5, spec.actor.size), (observations[:-1], masks[:-1], actions)
    expected = [
        compute_loss(spec, weights + step, *data)[0] - compute_loss(spec, weights - step, *data)[0]
        for step in 1e-6 * np.eye(len(weights))
    ]
    gradient = compute_loss(spec, weights, *data)[1]
    np.testing.assert_allclose(gradient, np.array(expected) / 2e-6, rtol=1e-4, atol=1e-6)


def test_imitation_learns_a_rule_a_frequency_and_a_dependence_on_history():
    recording, rng = create_recording(SPACES, [30] * 20, "blue"), np.random.default_rng(1)
    for observations, _, actions, _, _ in recording.trajectories:
        actions[:, 0] = np.tanh(observations[:-1, 0] + rng.normal(0, 0.1, 30))
        actions[:, 1], actions[:, 2] = np.arange(30) % 2, 2 * (rng.random(30) < 0.75)
    policy = Policy.from_bytes(fit_imitation(recording, history_length=1).to_bytes())
    episode, observations = policy.start_episode(0), rng.standard_normal((400, 3), np.float32)
    actions = [episode.act(observation) for observation in observations]
    continuous, choices = (np.array([item[key] for item in actions]) for key in actions[0])
    assert policy.side == "blue"
    assert abs(continuous[:, 0] - np.tanh(observations[:, 0])).mean() < 0.15
    assert (np.diff(choices[:, 0]) != 0).mean() > 0.9
    assert (choices[:, 1] == 2).mean() == pytest.approx(0.75, abs=0.1)


def test_imitation_of_one_step_is_finite():
    assert np.isfinite(fit_imitation(create_recording(SPACES, [1])).weights).all()


@pytest.mark.parametrize("library", [np, torch])
@pytest.mark.parametrize(("updates", "count"), [(0, 64), (100, 32)])
def test_demonstrations_replace_the_last_columns(library, updates, count):
    recording, spec = create_recording(SPACES, [2, 1]), NetworkSpec(SPACES, (4,), 2)
    config = RecordingsConfig(batch_fraction=0.5, halving_updates=100)
    buffer = DemonstrationBuffer(recording, spec, config, Hyperparameters(0.5, n_step=2))
    shapes = [(3,), (6,), (), (), (3,), (5,), (5,)]
    batch = Batch(*(library.zeros((*shape, 128)) for shape in shapes), np.arange(128))
    buffer.overwrite_columns(batch, updates, 0.5, np.random.default_rng(0))
    assert (batch.indices < 0).sum() == count and not batch.observations[:, :-count].any()
    terminated, truncated = recording.trajectories
    first, second = terminated.rewards
    expected = sorted([(first + 0.5 * second, 0), (second, 0), (truncated.rewards[0], 0.5)])
    actual = zip(batch.rewards[-count:].tolist(), batch.discounts[-count:].tolist(), strict=True)
    np.testing.assert_allclose(sorted(set(actual)), expected, rtol=1e-6)


def test_critic_trains_on_demonstrations_with_priorities():
    bench = BenchTrainer("Pendulum-v1", priority_exponent=0.5, history_length=1)
    recording = create_recording(bench.trainer.collector.env.spaces, [1])
    [trajectory] = recording.trajectories
    trajectory = trajectory._replace(rewards=np.float32([500]))
    bench.trainer.add_demonstrations(0, replace(recording, trajectories=(trajectory,)))
    bench.train(20)
    assert bench.trainer.learner.normalization.value_max > 500
    assert np.isfinite(bench.trainer.gradient_norm)
