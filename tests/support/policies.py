"""Policies and run directories made without training."""

from contextlib import closing
from types import SimpleNamespace

import gymnasium
import numpy as np

from ringspar.core.network_spec import NetworkSpec
from ringspar.envs.read_spaces import read_spaces
from ringspar.policy.inference import Policy
from ringspar.runs.directory import CONFIG, POLICY, RunDirectory
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sources import format_scenario_file
from tests.support.toy_envs import Nested, get_toy_id


def make_random_policy(spaces, seed=0, mean=0.0, scale=1.0, history_length=0, is_stochastic=False):
    size, hidden = spaces.observation_size, (16, 16)
    count = NetworkSpec(spaces, hidden, 1, history_length, is_stochastic).actor.size
    weights = np.random.default_rng(seed).normal(0, 0.25, count).astype(np.float32)
    mean, scale = (np.full(size, value, np.float32) for value in (mean, scale))
    return Policy(spaces, hidden, mean, scale, weights, None, history_length, is_stochastic)


def make_policy_for_spaces(
    observation_space, action_space, *, has_separate_mask=False, action_repeat=1, **options
):
    """From Gymnasium spaces. `options` are those of `make_random_policy`."""
    env = SimpleNamespace(observation_space=observation_space, action_space=action_space)
    changes = {"has_separate_mask": has_separate_mask, "action_repeat": action_repeat}
    return make_random_policy(read_spaces(env).model_copy(update=changes), **options)


def make_nested_policy(seed=0):
    """Normalized, so that every field affects the action and no action is saturated."""
    policy = make_random_policy(read_spaces(Nested()), seed)
    rows = policy.codec.flatten_observations(make_nested_observations(200))
    policy.observation_mean[:], policy.observation_scale[:] = rows.mean(0), rows.std(0)
    return policy


def make_nested_observations(count, *, reverse=False):
    with closing(Nested(reverse)) as env:
        return [env.reset(seed=seed)[0] for seed in range(count)]


def stack_observations(observations):
    """Nested's observations as a vector environment would give them."""
    space = Nested().observation_space
    batch = gymnasium.vector.utils.create_empty_array(space, len(observations))
    return gymnasium.vector.utils.concatenate(space, observations, batch)


def make_onnx_inputs(observations):
    batch = stack_observations(observations)
    return {
        "position": batch["position"].astype(np.float32),
        "sensors.grid": batch["sensors"]["grid"].astype(np.float32),
        "sensors.mode": batch["sensors"]["mode"],
        "action.0": batch["action"][0].astype(np.float32),
        "action.1": batch["action"][1],
    }


def write_run(path, policy):
    path.mkdir(exist_ok=True)
    directory = RunDirectory(path)
    directory.write_file(
        CONFIG, format_scenario_file(resolve_config(get_toy_id("Nested"), {})).encode()
    )
    if policy:
        directory.write_file(POLICY, policy.to_bytes())
    return directory
