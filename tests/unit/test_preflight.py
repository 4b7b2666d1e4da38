"""The checks before training find defects that invalidate a score, and accept valid simulators."""

import itertools
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.spaces import Box

from ringspar.envs.outcomes import read_success
from ringspar.errors import RingsparError
from ringspar.scenarios.preflight import check_for_training, make_checked_env
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config

rng = np.random.default_rng(0)  # no episode's seed controls it


class SensorBias(PendulumEnv):
    def reset(self, *, seed=None, options=None):
        self.bias = rng.normal(0, 0.1)
        return super().reset(seed=seed)

    def _get_obs(self):
        return super()._get_obs() + np.float32(self.bias)


class AlternatingMass(PendulumEnv):
    def __init__(self):
        super().__init__()
        self.masses = itertools.cycle([1, 2])

    def reset(self, *, seed=None, options=None):
        self.m = next(self.masses)
        return super().reset(seed=seed)


class Unseeded(PendulumEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(rng.integers(2**31)))


class UnseededShared(Unseeded):
    state = property(
        lambda _: UnseededShared.value, lambda _, value: setattr(UnseededShared, "value", value)
    )


class CustomNormalizer(PendulumEnv):
    total = count = 0

    def _get_obs(self):
        observation = super()._get_obs()
        self.total, self.count = self.total + observation, self.count + 1
        return observation - self.total / self.count


class Timestamped(PendulumEnv):
    def __init__(self):
        super().__init__()
        self.observation_space = Box(
            np.array([-1, -1, -8, 1.7e9]), np.array([1, 1, 8, 1.7e9 + 200]), dtype=np.float64
        )

    def _get_obs(self):
        return np.append(super()._get_obs(), 1.7e9)


@pytest.fixture
def check_env(monkeypatch):
    """Returns a function that gives the instance count and the warnings."""
    monkeypatch.setattr("ringspar.scenarios.preflight._TRACE_SECONDS", 60)

    def check_env(env_class):
        spec = gymnasium.envs.registration.EnvSpec("Checked-v0", env_class, max_episode_steps=50)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        config = resolve_config(spec.id, {})
        env, warnings = make_checked_env(load_scenario(config), 2)
        with closing(env):
            return env.size, warnings + check_for_training(env, load_scenario(config))

    return check_env


@pytest.mark.parametrize("env_class", [SensorBias, AlternatingMass, Unseeded])
def test_nondeterministic_simulator_is_accepted(check_env, env_class):
    assert [check_env(env_class) for _ in range(15)] == [(2, [])] * 15


def test_shared_state_is_detected_in_unseeded_simulator(check_env):
    size, [warning] = check_env(UnseededShared)
    assert size == 1 and "share state" in warning


def test_custom_running_normalizer_is_detected(check_env):
    with pytest.raises(RingsparError, match="running statistics"):
        check_env(CustomNormalizer)


def test_partial_precision_loss_is_a_warning(check_env):
    _, [warning] = check_env(Timestamped)
    assert "element 3" in warning


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({"success": True}, 1),
        ({"success": np.float32(0)}, 0),
        ({"success": 0.05}, np.nan),
        ({"success": "no"}, np.nan),
        ({"success": [True, False]}, np.nan),
        ({"is_success": 0.05}, 0),
        ({"is_success": False, "success": True}, 0),
    ],
)
def test_read_success_accepts_only_flags(info, expected):
    np.testing.assert_equal(read_success(info), expected)
