import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from benchmarks import parking_env as parking
from benchmarks.parking_env import ACCELERATE, BRAKE, TURN
from benchmarks.peers.tasks import TASKS

TARGET = TASKS["Parking-v0"].target_success


def compute_scripted_action(observation):
    _, _, offset_x, offset_y, distance, cosine, sine, unit_speed = observation.tolist()
    speed = unit_speed * parking.MAX_SPEED
    bearing = math.atan2(offset_y * cosine - offset_x * sine, offset_x * cosine + offset_y * sine)
    is_aligned = abs(bearing) < 0.1
    if speed > 0 and (distance < speed + 0.01 or not is_aligned):
        command = BRAKE
    else:
        command = ACCELERATE if is_aligned else TURN
    throttle = distance / parking.MAX_ACCELERATION / 4
    return command, np.clip([throttle, bearing / parking.MAX_TURN], -1, 1).astype("f")


def measure_success_rate(compute_action, episode_count=200):
    env, success_count = gymnasium.make("Parking-v0"), 0
    for seed in range(episode_count):
        (observation, _), has_ended = env.reset(seed=seed), False
        while not has_ended:
            observation, _, terminated, truncated, info = env.step(compute_action(observation))
            has_ended = terminated or truncated
        success_count += info["is_success"]
    return success_count / episode_count


def test_environment_follows_gymnasium_api():
    check_env(gymnasium.make("Parking-v0").unwrapped)


def test_scripted_controller_always_succeeds():
    assert measure_success_rate(compute_scripted_action) == 1


@pytest.mark.parametrize("angle", [0.05, 0.1, 0.2, 0.5, 1])
def test_constant_parameters_miss_target(angle):
    def compute_action(observation):
        return compute_scripted_action(observation)[0], np.array([1, angle], "f")

    assert measure_success_rate(compute_action) < TARGET - 0.2


@pytest.mark.parametrize("command", [ACCELERATE, TURN, BRAKE])
def test_every_command_is_needed(command):
    def compute_action(observation):
        scripted, parameters = compute_scripted_action(observation)
        return (scripted + (scripted == command)) % 3, parameters

    assert measure_success_rate(compute_action) < 0.2
