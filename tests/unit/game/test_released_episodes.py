"""The presets' episodes are bit-identical to those of release 27cf0b2."""

import hashlib

import numpy as np
import pytest

from ringspar.core.initial_conditions import SeedStream
from ringspar.game.env import GameEnv
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config

EPISODE_COUNT = 64

# Recorded with that release. The outputs are float32, which absorbs the last-bit differences
# between CPUs in float64 sin, cos and exp.
DIGESTS = {
    ("solo", False): "ab2974e68a4b4a7c",
    ("solo", True): "b683a9408eb141fc",
    ("pair", False): "610b8cb220051f56",
    ("pair", True): "a523da2555494251",
    ("fleet", False): "bc16c49f8a176a20",
    ("fleet", True): "a3bed632a2d1a016",
}


def generate_episode_arrays(env, conditions, rng):
    """Each aircraft climbs towards its ship with noisy actions, and dives from a random step."""
    slots, shape = np.arange(env.size), (env.size * env.config.aircraft, 5)
    env.reset(slots, conditions)
    yield from (conditions.seeds, conditions.parameters, conditions.regions, env.observations)
    dive_steps = rng.integers(2, 40, shape[0])
    for step_index in range(env.max_episode_steps):
        actions = rng.uniform(-0.5, 0.5, shape) + np.array([0.5, 0, 0, 0.4, 0])
        actions[:, 1] += np.where(step_index < dive_steps, 0.2, -1)
        step = env.step(actions.reshape(len(env.observations), -1))
        yield from (env.observations, *step[:4], *(step.by_slot or step)[:4])
    success, metrics, _ = env.get_results(slots)
    yield from (success, metrics["exposure_ratio"], metrics["drawn_fire"])


@pytest.mark.parametrize(("preset", "has_league"), DIGESTS)
def test_episodes_match_released_digest(preset, has_league):
    config = resolve_config(preset, {"league.enabled": has_league})
    space, env = load_scenario(config).spec.initial_conditions, GameEnv(config.game, EPISODE_COUNT)
    digest, rng = hashlib.sha256(), np.random.default_rng(0)
    for probabilities in None, np.full(len(space.regions), 1 / len(space.regions)):
        conditions = space.sample(
            EPISODE_COUNT, seed=1, stream=SeedStream.TRAINING, region_probabilities=probabilities
        )
        for array in generate_episode_arrays(env, conditions, rng):
            digest.update(array.tobytes())
    assert digest.hexdigest()[:16] == DIGESTS[preset, has_league]
