import numpy as np
import pytest

from ringspar.core.actions import ActionCodec
from ringspar.core.spaces import Spaces
from ringspar.d4pg.noise import RANDOM_CHOICE_FACTOR, OrnsteinUhlenbeckNoise

AGENT_COUNT = 64
MASKS = np.tile([True, False, True, True], (AGENT_COUNT, 1))


def count_choices(scale, correlation_steps, factors=()):
    """The frequency of each of four choices, when the policy always takes the first."""
    codec, rng = ActionCodec(Spaces.create_flat(1, 0, (4,))), np.random.default_rng(0)
    noise = OrnsteinUhlenbeckNoise(
        codec, AGENT_COUNT, scales=(scale, scale), correlation_steps=correlation_steps, rng=rng
    )
    for factor in factors:
        noise.scale_noise(factor)
    choices = []
    for _ in range(1000):
        noise.step(True)
        choices.append(noise.perturb_actions(np.zeros((AGENT_COUNT, 1), np.float32), MASKS))
    return np.bincount(np.ravel(choices).astype(int), minlength=4) / np.size(choices)


@pytest.mark.parametrize("correlation_steps", [0, 30])
def test_random_choices_are_uniform_over_the_allowed_ones(correlation_steps):
    frequencies, probability = count_choices(1, correlation_steps), RANDOM_CHOICE_FACTOR / 3
    assert frequencies[1] == 0
    assert frequencies[2:] == pytest.approx(probability, abs=0.015)


def test_zero_noise_keeps_every_choice():
    assert count_choices(0, 0)[0] == 1


def test_latest_factor_multiplies_the_initial_scale():
    assert count_choices(1, 0, factors=[0.1, 0.5]).tolist() == count_choices(0.5, 0).tolist()
