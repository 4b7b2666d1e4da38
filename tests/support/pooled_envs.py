"""Simulators that wait, crash, hang or own a resource, as real ones do."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

MODULE = "tests.support.pooled_envs"
EPISODE_LENGTH = 3
# The second step of an episode with one of these seeds fails in that way.
SEGFAULT, EXIT, EXCEPTION, SLEEP, GIL_HANG, BLOCKED_STEP, BLOCKED_RESET, SUBPROCESS = range(
    100, 108
)


class Scripted(gymnasium.Env):
    """Its seed selects a failure. A blocked call returns once `release_path` exists."""

    observation_space = Box(0, np.inf, (2,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, release_path="", step_seconds=0, cpu_seconds=0):
        self.index = int(os.environ["RINGSPAR_INSTANCE_INDEX"])
        self.release_path, self.step_seconds = Path(release_path), step_seconds
        self.cpu_seconds, self.child_pid = cpu_seconds, 0

    def reset(self, *, seed=None, options=None):
        self.seed, self.step_count = seed, 0
        if seed == BLOCKED_RESET:
            self.wait_for_release()
        if seed == SUBPROCESS:
            self.child_pid = subprocess.Popen(["sleep", "60"]).pid
        return self.get_observation(), {}

    def step(self, action):
        self.step_count += 1
        if self.step_seconds:
            time.sleep(self.step_seconds)
        end_time = time.process_time() + self.cpu_seconds
        while time.process_time() < end_time:
            pass
        if self.step_count == 2:
            self.fail_by_seed()
        metrics = {
            "index": self.index,
            "pid": os.getpid(),
            "child_pid": self.child_pid,
            "has_torch": "torch" in sys.modules,
            "global_random": np.random.random(),
        }
        has_ended = self.step_count == EPISODE_LENGTH
        return self.get_observation(), 1.0, has_ended, False, {"metrics": metrics}

    def get_observation(self):
        return np.float32([self.seed % 1000, self.step_count])

    def fail_by_seed(self):
        if self.seed == SEGFAULT:
            ctypes.string_at(0)
        if self.seed == EXIT:
            os._exit(3)
        if self.seed == EXCEPTION:
            raise ValueError("the solver diverged")
        if self.seed == SLEEP:
            time.sleep(60)
        if self.seed == GIL_HANG:
            mutex = ctypes.create_string_buffer(64)
            for _ in range(2):
                ctypes.PyDLL(None).pthread_mutex_lock(mutex)
        if self.seed == BLOCKED_STEP:
            self.wait_for_release()

    def wait_for_release(self):
        while not self.release_path.exists():
            time.sleep(0.005)


class Licensed(Scripted):
    """At most `seat_count` instances exist on the machine."""

    def __init__(self, directory, seat_count):
        super().__init__(step_seconds=0.001)
        for seat in range(seat_count):
            try:
                (path := Path(directory, str(seat))).touch(exist_ok=False)
            except FileExistsError:
                continue
            self.close = path.unlink
            return
        raise PermissionError("no licence is free")


class Crashing(Scripted):
    """Cheap, and has a segfault in its 300th step."""

    total_step_count = 0

    def step(self, action):
        self.total_step_count += 1
        if self.total_step_count == 300:
            ctypes.string_at(0)
        return super().step(action)

    def fail_by_seed(self):
        pass
