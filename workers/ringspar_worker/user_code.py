"""Isolates the process-wide settings of a user's environment from the learner's."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ringspar.core.arrays import Floats, Ints
from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import BatchedEnv, EpisodeResults, Step


class UserCodeScope:
    """In it, autograd works, and the default dtype and NumPy's error handling are the user's."""

    def __init__(self) -> None:
        self._context = contextvars.Context()  # holds NumPy's error handling
        self._dtype = torch.float32

    def run[**P, Result](
        self, function: Callable[P, Result], *args: P.args, **kwargs: P.kwargs
    ) -> Result:
        torch.set_default_dtype(self._dtype)
        try:
            with torch.inference_mode(False):
                return self._context.run(function, *args, **kwargs)
        finally:
            self._dtype = torch.get_default_dtype()
            torch.set_default_dtype(torch.float32)


class ScopedEnv(BatchedEnv):
    """A BatchedEnv whose calls into user code run in a UserCodeScope."""

    def __init__(self, env: BatchedEnv, scope: UserCodeScope) -> None:
        super().__init__(
            env.spaces,
            env.size,
            max_episode_steps=env.max_episode_steps,
            agent_count=env.agent_count,
            name=env.name,
        )
        self.action_masks, self.other_sides = env.action_masks, env.other_sides
        self.is_built_in, self.step_timeout_seconds = env.is_built_in, env.step_timeout_seconds
        self.observations, self.needs_action = env.observations, env.needs_action
        self.is_asynchronous, self.step_cost = env.is_asynchronous, env.step_cost
        self.has_distinct_slots = env.has_distinct_slots
        self._env, self._scope = env, scope

    @property
    def is_ready(self) -> bool:
        return self._env.is_ready

    def wait_until_ready(self, timeout_seconds: float) -> None:
        self._env.wait_until_ready(timeout_seconds)

    def reset(self, slots: Ints, initial_conditions: InitialConditions) -> None:
        self._scope.run(self._env.reset, slots, initial_conditions)

    def get_raw_observation(self, agent: int) -> Any:
        return self._env.get_raw_observation(agent)

    def get_agent_id(self, agent: int) -> Any:
        return self._env.get_agent_id(agent)

    def revise_episodes(self, episodes: Episodes) -> Episodes:
        return self._env.revise_episodes(episodes)

    def send_other_sides(self, actions: Sequence[Floats]) -> None:
        self._scope.run(self._env.send_other_sides, actions)

    def send(self, actions: Floats) -> None:
        self._scope.run(self._env.send, actions)

    def receive(self) -> Step:
        return self._scope.run(self._env.receive)

    def step(self, actions: Floats) -> Step:
        return self._scope.run(self._env.step, actions)  # enters the scope once

    def get_results(self, slots: Ints) -> EpisodeResults:
        return self._env.get_results(slots)

    def cancel_episodes(self) -> None:
        self._env.cancel_episodes()

    def close(self) -> None:
        self._scope.run(self._env.close)
