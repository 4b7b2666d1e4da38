import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import agents

OBSERVATIONS = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)


def predict_values(learner):
    checkpoint, state = learner.get_checkpoint(), learner.normalization
    values = (OBSERVATIONS - state.observation_mean) / state.observation_scale
    values = np.hstack([values, np.full((20, 2), 0.3)])
    for layer in checkpoint.architecture.create_layers(checkpoint.weights)[-1]:
        values = layer.forward_numpy(values)
    odds = np.exp(values)
    return odds @ np.linspace(state.value_min, state.value_max, odds.shape[1]) / odds.sum(1)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(-20, 20), st.floats(0.05, 20), st.integers(1, 2))
def test_new_observation_statistics_preserve_actions_and_values(seed, mean, scale, critics):
    learner = agents.randomize_weights(agents.make_learner(critics=critics), seed)
    actions, before = learner.act(OBSERVATIONS), predict_values(learner)
    learner.set_normalization(agents.make_normalization(2, mean=mean, scale=scale))
    assert learner.act(OBSERVATIONS) == pytest.approx(actions, abs=1e-3)
    assert predict_values(learner) == pytest.approx(before, abs=1e-2)


@pytest.mark.parametrize(("first_value", "expected"), [(None, 0), (-6, -6), (3, 3), (99, 9.7)])
def test_untrained_critic_predicts_first_value_within_its_support(first_value, expected):
    learner = agents.make_learner(atoms=51, first_value=first_value)
    assert predict_values(learner) == pytest.approx(expected, abs=0.15)
    assert learner.targets.equal(learner.weights)


def test_first_value_applies_only_to_the_first_normalization():
    learner = agents.randomize_weights(agents.make_learner(first_value=-6), 0)
    before = predict_values(learner)
    learner.set_normalization(agents.make_normalization(2))
    assert predict_values(learner) == pytest.approx(before, abs=1e-4)


@pytest.mark.parametrize("critics", [1, 2])
@pytest.mark.parametrize("support", [(-10, 20), (-40, 15), (-10, 200)])
def test_wider_support_preserves_values(support, critics):
    learner = agents.randomize_weights(agents.make_learner(atoms=51, critics=critics), 0)
    [head] = learner.architecture.create_layers(learner.weights.numpy())[-1][-1].parameters
    # Gaussians of one width, whose mean depends on the state.
    atoms = np.linspace(-10, 10, 51)
    head[:-1] = np.random.default_rng(1).normal(0, 0.2, (8, 1)) * atoms
    head[-1] = -((atoms - 2) ** 2) / 4
    before = predict_values(learner)
    learner.set_normalization(agents.make_normalization(2, support=support))
    assert predict_values(learner) == pytest.approx(before, abs=(support[1] - support[0]) / 100)
