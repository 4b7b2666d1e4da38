"""Ringspar's batched environments and curriculum, with same-step autoreset."""

import multiprocessing
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np
from numpy.typing import NDArray

from ringspar.config.model import Config
from ringspar.core.arrays import Floats
from ringspar.core.initial_conditions import SeedStream
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.scenarios.registry import load_scenario, make_env
from ringspar_coordinator.state.curriculum import Curriculum

Rows = NDArray[np.void]


class AutoresetEnvs:
    def __init__(self, config: Config, size: int, slot: int) -> None:
        self._runner = EpisodeRunner(make_env(config, size))
        self.spaces = self._runner.env.spaces
        self._space = load_scenario(config).spec.initial_conditions
        self._curriculum = Curriculum(self._space, config)
        self._seed, self._slot, self._sampled_count = config.seed, slot, 0
        observation = np.float32, (self.spaces.observation_size,)
        self.row_dtype = np.dtype(
            [
                ("observation", observation),
                ("after_reset", observation),  # differs from `observation` where an episode ended
                ("reward", np.float32),
                ("action_mask", np.bool_, self._runner.env.action_masks.shape[1:]),  # after_reset's
                ("terminated", np.bool_),
                ("truncated", np.bool_),
            ],
            align=True,
        )
        self._reset_idle_slots()

    def get_rows(self) -> Rows:
        """With only the fields of the current state: after_reset and action_mask."""
        env, rows = self._runner.env, np.zeros(self._runner.env.size, self.row_dtype)
        rows["after_reset"], rows["action_mask"] = env.observations, env.action_masks
        return rows

    def step(self, actions: Floats) -> Rows:
        step, env = self._runner.step(actions), self._runner.env
        rows = np.empty(env.size, self.row_dtype)
        rows["observation"], rows["reward"] = env.observations, step.rewards
        rows["terminated"], rows["truncated"] = step.terminated, step.truncated
        self._reset_idle_slots()
        rows["after_reset"], rows["action_mask"] = env.observations, env.action_masks
        return rows

    def close(self) -> None:
        self._runner.env.close()

    def _reset_idle_slots(self) -> None:
        runner = self._runner
        if runner.queued_count < runner.env.size:
            self._curriculum.record_episodes(runner.take_episodes())
            count = max(2 * runner.env.size, 64)
            runner.enqueue_conditions(
                self._space.sample(
                    count,
                    seed=self._seed,
                    stream=SeedStream.TRAINING,
                    slot=self._slot,
                    first_index=self._sampled_count,
                    region_probabilities=self._curriculum.compute_probabilities(),
                )
            )
            self._sampled_count += count
        runner.start_episodes()


class SplitAutoresetEnvs:
    """Steps half of the environments in a child process. SubprocVecEnv would start one for each."""

    def __init__(self, config: Config, size: int) -> None:
        self._half = size // 2
        self._pipe, child_pipe = multiprocessing.Pipe()
        arguments = child_pipe, self._pipe, config, size - self._half
        multiprocessing.get_context("fork").Process(target=_serve_steps, args=arguments).start()
        child_pipe.close()
        self._local_envs = AutoresetEnvs(config, self._half, slot=0)
        self.spaces = self._local_envs.spaces

    def get_rows(self) -> Rows:
        """Call it once, before the first step."""
        return self._append_remote_rows(self._local_envs.get_rows())

    def step(self, actions: Floats) -> Rows:
        self._pipe.send_bytes(actions[self._half :].astype(np.float32).tobytes())
        return self._append_remote_rows(self._local_envs.step(actions[: self._half]))

    def close(self) -> None:
        self._pipe.close()
        self._local_envs.close()

    def _append_remote_rows(self, local: Rows) -> Rows:
        return np.frombuffer(local.tobytes() + self._pipe.recv_bytes(), local.dtype)


def _serve_steps(pipe: Connection, parent_pipe: Connection, config: Config, size: int) -> None:
    parent_pipe.close()  # so that this process ends with its parent
    envs = AutoresetEnvs(config, size, slot=1)
    pipe.send_bytes(envs.get_rows().tobytes())
    with suppress(EOFError, ConnectionError):
        while True:
            actions = np.frombuffer(pipe.recv_bytes(), np.float32).reshape(size, -1)
            pipe.send_bytes(envs.step(actions).tobytes())
