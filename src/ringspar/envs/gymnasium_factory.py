"""Constructs Gymnasium environments without the slow checking wrappers."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from ringspar.config.model import EnvConfig
from ringspar.envs.factory import EnvFactory
from ringspar.errors import RingsparError

Env = gymnasium.Env[Any, Any]
Vector = VectorEnv[Any, Any, Any]


class GymnasiumFactory(EnvFactory):
    """An EnvSpec with the run's arguments."""

    def __init__(
        self, env_id: str, config: EnvConfig, before_construction: Callable[[], None], spec: EnvSpec
    ) -> None:
        super().__init__(env_id, config, before_construction)
        self.spec, self.entry_point = spec, spec.entry_point or spec.vector_entry_point
        if "max_episode_steps" in config.kwargs:
            raise RingsparError("set env.max_episode_steps, not env.kwargs.max_episode_steps")
        # Gymnasium cannot put single-environment wrappers around a native vector environment.
        has_wrappers = spec.additional_wrappers or config.wrappers
        self.has_vector_env = bool(spec.vector_entry_point and not has_wrappers)
        self.time_limit = config.max_episode_steps or spec.max_episode_steps

    def make_single_env(self) -> Env:
        spec = dataclasses.replace(self.spec, order_enforce=False, disable_env_checker=True)
        constructor = partial(gymnasium.make, spec, max_episode_steps=self.time_limit)
        return self.wrap_env(self.construct_env(constructor))

    def make_vector_env(self, size: int) -> Vector:
        """The native vector environment. It gets a time limit only if one is registered."""
        limit = self.time_limit if self.spec.max_episode_steps else None
        spec = dataclasses.replace(self.spec, max_episode_steps=limit)
        return self.construct_env(partial(gymnasium.make_vec, spec, size, "vector_entry_point"))
