"""One library's model on one task, trained until the stopping rule confirms the target."""

import importlib
import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import FlattenObservation, RescaleAction
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecNormalize

from benchmarks.peers.actor import Actor
from benchmarks.peers.adapters import BatchedVecEnv, MultiScaleNoise
from benchmarks.peers.autoreset_envs import AutoresetEnvs, SplitAutoresetEnvs
from benchmarks.peers.evaluator import StoppingRule
from benchmarks.peers.recipes import Recipe
from ringspar.config.model import Config
from ringspar.core.spaces import Spaces
from ringspar.scenarios.registry import make_env

_MAX_STEPS = 10**10


class Learner:
    def __init__(self, recipe: Recipe, config: Config, *, slot: int = 0) -> None:
        self._recipe = recipe
        self._library = importlib.import_module(f"benchmarks.peers.with_{recipe.library}")
        self._library.configure_library(threads=2 if "threads" in recipe.second_core else 1)
        env, self._spaces = _create_vec_env(recipe, config, slot)
        env = _wrap_normalization(env, recipe)
        algorithm = getattr(self._library.ALGORITHMS, recipe.algorithm)
        self.model = algorithm(
            "MlpPolicy", env, seed=2 * config.seed + slot, **self._get_model_arguments(env)
        )
        self.model.set_logger(Logger(None, []))

    def train(self, stopping_rule: StoppingRule, is_timed_out: Callable[[], bool]) -> Actor | None:
        """Returns the actor that confirmed the target, if one did in time."""
        confirmed = None

        def should_stop() -> bool:
            nonlocal confirmed
            confirmed = stopping_rule.poll_result(self.export_actor)
            return confirmed is not None or is_timed_out()

        self.model.learn(_MAX_STEPS, _StopAfterUpdate(should_stop), log_interval=None)
        self.model.env.close()
        return confirmed

    def export_actor(self) -> Actor:
        size, env = self._spaces.observation_size, self.model.env
        mean, scale, limit = np.zeros(size), np.ones(size), math.inf
        if "observations" in self._recipe.normalize:
            mean, scale = env.obs_rms.mean, np.sqrt(env.obs_rms.var + env.epsilon)
            limit = env.clip_obs
        return Actor(
            self._spaces,
            self._library.get_actor_layers(self.model, self._recipe),
            activation=self._recipe.activation,
            is_squashed=not self._recipe.is_ppo,
            observation_mean=mean.astype(np.float32),
            observation_scale=scale.astype(np.float32),
            observation_limit=limit,
        )

    def _get_model_arguments(self, env: VecEnv) -> dict[str, Any]:
        recipe = self._recipe

        def get_learning_rate(progress_remaining: float) -> float:
            steps = (1 - progress_remaining) * _MAX_STEPS
            return recipe.learning_rate / (1 + steps / recipe.rate_halving_steps)

        widths = {"pi": list(recipe.actor), "vf" if recipe.is_ppo else "qf": list(recipe.critic)}
        policy = {"net_arch": widths["pi"] if recipe.is_dqn else widths}
        arguments = {
            "learning_rate": get_learning_rate,
            "gamma": recipe.gamma,
            "device": "cpu",
            "policy_kwargs": policy | self._library.get_policy_arguments(recipe) | recipe.policy,
            **recipe.model_extra,
        }
        if recipe.noise:
            shape = recipe.envs, *env.action_space.shape
            arguments["action_noise"] = MultiScaleNoise(shape, recipe.noise, recipe.noise_memory)
        if recipe.exploration_steps:
            arguments["exploration_fraction"] = recipe.exploration_steps / _MAX_STEPS
        return arguments


def _create_vec_env(recipe: Recipe, config: Config, slot: int) -> tuple[VecEnv, Spaces]:
    if recipe.subprocesses:
        with closing(make_env(config, 1)) as batch:  # the forked processes share its imports
            spaces = batch.spaces
        constructors = [partial(_make_unit_env, config.scenario)] * recipe.envs
        return SubprocVecEnv(constructors, start_method="fork"), spaces
    if "stepping" in recipe.second_core:
        envs = SplitAutoresetEnvs(config, recipe.envs)
    else:
        envs = AutoresetEnvs(config, recipe.envs, slot)
    # PPO clips its samples to the Box, which would tie the scores of choices.
    return BatchedVecEnv(envs, recipe.envs, score_bound=1e6 if recipe.is_ppo else 1), envs.spaces


def _make_unit_env(env_id: str) -> gymnasium.Env:
    """With the flat observations and unit actions that an Actor has."""
    env = gymnasium.make(env_id, disable_env_checker=True)
    if len(env.observation_space.shape) > 1:
        env = FlattenObservation(env)
    if isinstance(env.action_space, Box) and (env.action_space.high != 1).any():
        env = RescaleAction(env, np.float32(-1), np.float32(1))
    return env


def _wrap_normalization(env: VecEnv, recipe: Recipe) -> VecEnv:
    if not recipe.normalize:
        return env
    norm_obs, norm_reward = ("observations" in recipe.normalize), ("rewards" in recipe.normalize)
    return VecNormalize(env, norm_obs=norm_obs, norm_reward=norm_reward, gamma=recipe.gamma)


class _StopAfterUpdate(BaseCallback):
    def __init__(self, should_stop: Callable[[], bool]) -> None:
        super().__init__()
        self._should_stop, self._should_continue = should_stop, True

    def _on_rollout_start(self) -> None:
        if self.model._n_updates:
            self._should_continue = not self._should_stop()

    def _on_step(self) -> bool:
        return self._should_continue
