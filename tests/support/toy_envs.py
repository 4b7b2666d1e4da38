"""Small Gymnasium environments with known solutions. `get_toy_id("Counter")` is the id of one."""

import ctypes
import os
import time
from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv


def get_toy_id(name):
    return f"tests.support.toy_envs:{name}-v0"


class Counter(gymnasium.Env):
    """Observes [count, seed, the option `level`]. Ends at count 3; even seeds succeed."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)
    action_space = Box(-1, 1, (1,))

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.seed = 0, -1 if seed is None else seed % 1000
        self.level = (options or {}).get("level", -1)
        return self.get_observation(), {}

    def step(self, action):
        self.count += 1
        ended = self.count == self.length
        return (
            self.get_observation(),
            1.0,
            ended,
            False,
            {"is_success": ended and self.seed % 2 == 0},
        )

    def get_observation(self):
        return np.array([self.count, self.seed, self.level], np.float64)


class NoMaskVector(SyncVectorEnv):
    """Like most vector environments that users write, it can only reset every slot at once."""

    def reset(self, *, seed=None, options=None):
        options = {key: value for key, value in (options or {}).items() if key != "reset_mask"}
        return super().reset(seed=seed, options=options)


def make_vector_env(
    env_class, num_envs, *, vector_class=SyncVectorEnv, mode=AutoresetMode.NEXT_STEP, **kwargs
):
    env = vector_class([partial(env_class, **kwargs)] * num_envs, autoreset_mode=mode)
    env.metadata = {"autoreset_mode": mode}
    return env


class Bandit(gymnasium.Env):
    """One step per episode. The reward is highest at (0.1, -5)."""

    observation_space = Box(-1, 1, (1,))
    action_space = Box(np.float32([0, -10]), np.float32([1, 30]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        error = (action - [0.1, -5]) / [1, 40]
        return np.zeros(1, np.float32), -float(np.linalg.norm(error)), True, False, {}


class Nested(gymnasium.Env):
    """Every kind of field, positions near 1000, and actions in [2, 5] that should track them."""

    action_space = Box(2, 5, (2, 1))

    def __init__(self, reverse=False):
        self.order = reversed if reverse else iter
        sensors = [("mode", Discrete(3, start=-1)), ("grid", Box(0, 255, (2, 2), np.uint8))]
        fields = [
            ("position", Box(990, 1010, (2,), np.float64)),
            ("sensors", Dict(list(self.order(sensors)))),
            ("action", Tuple([MultiBinary(2), MultiDiscrete([2, 3], start=[1, 5])])),
        ]
        self.observation_space = Dict(list(self.order(fields)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.get_observation(), {}

    def step(self, action):
        expected = 3.5 + (self.position - 1000) / 10
        reward = -float(np.abs(action.ravel() - expected).sum())
        return self.get_observation(), reward, False, False, {}

    def get_observation(self):
        rng = self.np_random
        self.position = rng.uniform(990, 1010, 2)
        grid = rng.integers(256, size=(2, 2), dtype=np.uint8)
        sensors = [("mode", rng.integers(-1, 2)), ("grid", grid)]
        fields = [
            ("position", self.position.copy()),
            ("sensors", dict(self.order(sensors))),
            ("action", (rng.integers(2, size=2), rng.integers([1, 5], [3, 8]))),
        ]
        return dict(self.order(fields))


class Faulty(gymnasium.Env):
    """Five steps per episode, with `fault` in the second, or in reset for `reset_*`.

    It fails if the seed's last digit is in `seed_digits`. Given `marker_path`, it fails only in
    the process that creates that file.
    """

    observation_space = Dict({"speed": Box(-9, 9, (2,), np.float64), "gear": Discrete(2)})
    action_space = Box(-1, 1, (1,))
    instance_count = 0

    def __init__(self, fault=None, seed_digits=range(10), marker_path=None, is_verbose=False):
        self.fault, self.seed_digits, self.marker_path, self.is_verbose = (
            fault,
            seed_digits,
            marker_path,
            is_verbose,
        )
        Faulty.instance_count += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.seed = 0, seed
        if self.is_verbose:
            print("from Python")
            os.write(1, b"from native code\n")
        in_reset = (self.fault or "").startswith("reset_") and self.should_fail()
        return self.make_step_result(self.fault.removeprefix("reset_") if in_reset else None)[0], {}

    def step(self, action):
        self.count += 1
        in_step = self.count == 2 and not (self.fault or "reset_").startswith("reset_")
        return self.make_step_result(self.fault if in_step and self.should_fail() else None)

    def should_fail(self):
        if self.marker_path:
            try:
                os.close(os.open(self.marker_path, os.O_CREAT | os.O_EXCL))
            except FileExistsError:
                return False
        return self.seed is not None and self.seed % 10 in self.seed_digits

    def make_step_result(self, fault):
        speeds = {"nan": [0, np.nan], "huge": [1e39, 0], "shape": [0], "outside": [0, 10]}
        speed = np.array(speeds.get(fault, self.np_random.uniform(-1, 1, 2)), np.float64)
        observation = {"speed": speed, "gear": 2 if fault == "gear" else 1}
        reward = {"reward": np.inf, "no_reward": None}.get(fault, 1.0)
        if fault == "missing":
            del observation["gear"]
        if fault == "raise":
            raise ValueError("the solver diverged")
        if fault == "exit":
            raise SystemExit(3)
        if fault == "sleep":
            time.sleep(3600)
        if fault == "deadlock":
            mutex = ctypes.create_string_buffer(64)
            for _ in range(2):
                ctypes.CDLL(None).pthread_mutex_lock(mutex)
        while fault == "spin":
            pass
        if fault == "old_api":
            return observation, reward, False, {}
        return observation, reward, self.count == 5, False, {}


class ActionEcho(gymnasium.Env):
    """Observes its last action, with a reward of 1 per step."""

    observation_space = action_space = Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return action.copy(), 1.0, False, False, {}


class Unseeded(Counter):
    def get_observation(self):
        return np.random.default_rng().uniform(size=3)


class SharedState(Counter):
    state = np.zeros(3)

    def get_observation(self):
        self.state[:] = self.state + 1 if self.count else self.seed % 100
        return self.state.copy()


class TextAction(Counter):
    action_space = Text(3)


class WithSpaces(gymnasium.Env):
    """Has the given spaces, and appends each action to `actions`."""

    def __init__(self, observation_space, action_space, actions):
        self.observation_space, self.action_space = observation_space, action_space
        self.actions = actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        self.actions.append(action)
        return self.observation_space.sample(), 0, False, False, {}


for _env in (Counter, Bandit, Faulty, ActionEcho, Unseeded, SharedState, TextAction):
    gymnasium.register(f"{_env.__name__}-v0", _env)
gymnasium.register("Nested-v0", Nested, max_episode_steps=10)
gymnasium.register("CounterBrokenVector-v0", Counter, vector_entry_point=lambda: None)
gymnasium.register("FaultyVector-v0", vector_entry_point=partial(make_vector_env, Faulty))
for _mode in AutoresetMode:
    _vector = partial(make_vector_env, Counter, mode=_mode)
    gymnasium.register(f"Counter{_mode.value}-v0", Counter, vector_entry_point=_vector)
    _vector = partial(_vector, vector_class=NoMaskVector)
    gymnasium.register(f"CounterNoMask{_mode.value}-v0", Counter, vector_entry_point=_vector)
    gymnasium.register(f"CounterVectorOnly{_mode.value}-v0", vector_entry_point=_vector)
