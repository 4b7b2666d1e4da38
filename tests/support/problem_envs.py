"""Environments that can invalidate a score or affect their process. See `get_env_id`."""

import atexit
import ctypes
import functools
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

MODULE = "tests.support.problem_envs"
SOLVED_RETURN = -0.5  # of Echo, where the best constant action returns -3.3


def get_env_id(name):
    return f"{MODULE}:{name}-v0"


def register_env(env_class):
    gymnasium.register(f"{env_class.__name__}-v0", env_class)
    return env_class


@register_env
class Echo(gymnasium.Env):
    """The best action equals the observation. An episode has ten steps."""

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        self.step_count += 1
        reward = -(float(action[0] - self.goal) ** 2)
        return self.get_observation(), reward, self.step_count == 10, False, {}

    def get_observation(self):
        self.goal = self.np_random.uniform(-1, 1)
        return np.float32([self.goal])


@register_env
class Coin(Echo):
    """30% of episodes succeed, regardless of the actions. `on_failure` is how the others end."""

    def __init__(self, success_key="is_success", on_failure="report", api_key=""):
        self.success_key, self.on_failure, self.api_key = success_key, on_failure, api_key

    def step(self, action):
        *result, info = super().step(action)
        if self.step_count == 10:
            is_success = self.np_random.random() < (0.7 if self.on_failure == "raise" else 0.3)
            if not is_success and self.on_failure == "raise":
                raise ConnectionError(f"the solver refused the key {self.api_key}")
            if is_success or self.on_failure == "report":
                info = {self.success_key: is_success}
        return *result, info


@register_env
class Constant(Echo):
    """The reward is `table["reward"]`, which it removes from the table, plus the option `bonus`."""

    def __init__(self, table=None, length=10, step_seconds=0):
        self.reward = (table or {}).pop("reward", -1)
        self.length, self.step_seconds = length, step_seconds

    def reset(self, *, seed=None, options=None):
        self.bonus = (options or {}).get("bonus", 0)
        return super().reset(seed=seed)

    def step(self, action):
        if self.step_seconds:
            time.sleep(self.step_seconds)
        self.step_count += 1
        return action / 2, self.reward + self.bonus, self.step_count == self.length, False, {}


@register_env
class Offset(Echo):
    def __init__(self, offset):
        self.offset = offset
        self.observation_space = Box(offset - 8, offset + 8, (1,), np.float64)

    def get_observation(self):
        return 8 * super().get_observation().astype(np.float64) + self.offset


@register_env
class OutOfBounds(Echo):
    def get_observation(self):
        return 5 * super().get_observation()


@register_env
class Outlier(Echo):
    total_step_count = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        Outlier.total_step_count += 1
        return observation, -1e6 if Outlier.total_step_count == 400 else reward, *rest


@register_env
class SharedGoal(Echo):
    def step(self, action):
        self.goal = SharedGoal.last_goal
        return super().step(action)

    def get_observation(self):
        observation = super().get_observation()
        SharedGoal.last_goal = self.goal
        return observation


@register_env
class Autograd(Echo):
    def step(self, action):
        import torch

        (torch.ones(1, requires_grad=True) * 2).sum().backward()
        return super().step(action)


@register_env
class DoubleDefault(Echo):
    def __init__(self):
        import torch

        torch.set_default_dtype(torch.float64)


@register_env
class Subprocess(Echo):
    """`close` hangs if the child has inherited a SIGTERM handler, and then writes no marker."""

    def __init__(self, start_method, marker_path):
        context = multiprocessing.get_context(start_method)
        self.child, self.marker_path = context.Process(target=time.sleep, args=(300,)), marker_path
        self.child.start()

    def close(self):
        self.child.terminate()
        self.child.join()
        Path(self.marker_path).touch()


@register_env
class SlowClose(Echo):
    def __init__(self, pid_directory):
        self.child = subprocess.Popen(["sleep", "60"], start_new_session=True)
        Path(pid_directory, str(self.child.pid)).touch()

    def close(self):
        time.sleep(0.3)
        self.child.kill()
        self.child.wait()


@register_env
class FixedPort(Echo):
    def __init__(self, port):
        self.close = socket.create_server(("127.0.0.1", port)).close


@register_env
class Intrusive(Constant):
    """Changes the working directory, and prints when the process exits."""

    def __init__(self, directory):
        super().__init__()
        os.chdir(directory)
        atexit.register(print, "simulator: disconnected")
        print("simulator: connected", os.environ.get("SIMULATOR_API_KEY"), file=sys.stderr)


@register_env
class HangingConstructor(Echo):
    def __init__(self):
        time.sleep(3600)


@register_env
class GilConstructor(Echo):
    def __init__(self, seconds):
        hold_gil_once(seconds)


@functools.cache
def hold_gil_once(seconds):
    ctypes.PyDLL(None).sleep(seconds)


gymnasium.register("Normalized-v0", lambda: gymnasium.wrappers.NormalizeObservation(Echo()))
