"""A native vector environment, with every episode reset to its assigned initial condition.

Autoreset is never relied on, because it passes neither seed nor options. Each episode begins
with a reset under Gymnasium's `reset_mask`, which also cancels a pending next-step autoreset.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers import TimeLimit

from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.spaces import MASK_KEY
from ringspar.envs.contract import Step
from ringspar.envs.faults import ENV_EXCEPTIONS, describe_error
from ringspar.envs.gymnasium_base import GymnasiumBatchedEnv, ResetOptions, iterate_resets
from ringspar.envs.gymnasium_factory import Env, GymnasiumFactory, Vector
from ringspar.envs.instance_index import release_index
from ringspar.envs.outcomes import SUCCESS_KEYS, EpisodeReport, read_episode_report
from ringspar.envs.read_spaces import reject_running_normalization
from ringspar.envs.step_results import (
    RESET_FIELDS,
    STEP_FIELDS,
    find_mask_owner,
    find_separate_mask,
    validate_result,
)
from ringspar.envs.watchdog import EnvTimeout
from ringspar.errors import RingsparError


class _MaskError(RingsparError):
    """The `info` of a native vector environment has an action mask."""


class VectorBatchedEnv(GymnasiumBatchedEnv):
    def __init__(self, factory: GymnasiumFactory, size: int) -> None:
        vector = factory.make_vector_env(size)
        super().__init__(factory, size, vector, "single_")
        self._vector: Vector | None = vector
        self._is_same_step = _has_same_step_autoreset(vector)
        self._all_observations = np.zeros_like(self.observations)  # including idle slots
        # Idle slots are stepped too, so one whose episode is over is reset with these options.
        self._needs_reset = np.zeros(size, np.bool_)
        self._idle_options = factory.config.default_options
        self._has_choices = self.action_codec.branch_count > 0
        # Idle slots are stepped too, and no policy chooses an allowed action for them.
        has_mask = self._has_choices and (self.spaces.mask_columns or _find_mask_getter(vector))
        if defect := "it has action masks" if has_mask else self._find_reset_defect(vector):
            self.close()
            raise RingsparError(defect)

    def _find_reset_defect(self, vector: Vector) -> str | None:
        """Reset a single slot, and describe the defect if there is one."""
        try:
            self._reset_vector(vector, list(range(self.size)), self._idle_options)
            seeded_with_one = self._all_observations[1].copy()
            self._step_vector(vector, np.zeros((self.size, self.spaces.action_size), np.float32))
            others = self._all_observations[1:].copy()
            self._reset_slots(vector, {0: 1}, self._idle_options)
        except _MaskError:
            return "it has action masks"
        except ENV_EXCEPTIONS as error:
            return f"a reset of one slot fails: {describe_error(error)}"
        self._needs_reset[:] = True
        if not np.array_equal(self._all_observations[1:], others, equal_nan=True):
            return "it ignores options['reset_mask']"
        if not np.array_equal(self._all_observations[0], seeded_with_one, equal_nan=True):
            return "it does not give each slot its own seed"
        return None

    def reset(self, slots: Ints, conditions: InitialConditions) -> None:
        resets = list(iterate_resets(slots, conditions, self._factory.config))
        # A call has one set of options, so only episodes without any can begin together.
        if self._factory.config.options:
            for slot, seed, options in resets:
                self._start_episodes({slot: seed}, options)
        elif resets:
            self._start_episodes({slot: seed for slot, seed, _ in resets}, None)
        self._abort_non_finite("reset")

    def receive(self) -> Step:
        self._begin_step()
        if self._vector is None or not self._is_running.any():
            return self._end_step()
        try:
            reports = self._record_step(self._vector, self._actions)
        except ENV_EXCEPTIONS as error:
            self._abort_all("step", error)
            return self._end_step()
        self._abort_non_finite("step")
        for slot, report in reports.items():
            if self._acted[slot]:
                self._end_episode(slot, report, is_ended_by_env=self._needs_reset[slot])
        return self._end_step()

    def close(self) -> None:
        self._close_instance(self._vector)
        self._vector = None
        self._watchdog.close()

    def _start_episodes(self, seeds: dict[int, int], options: ResetOptions) -> None:
        slots = list(seeds)
        try:
            if self._vector is None:
                vector = self._factory.make_vector_env(self.size)
                self._reset_vector(vector, [0] * self.size, self._idle_options)
                self._vector = vector
            self._reset_slots(self._vector, seeds, options)
        except EnvTimeout as error:
            self._is_running[slots] = True
            self._abort_all("reset", error)
        except ENV_EXCEPTIONS as error:
            if len(slots) == 1:
                self._abort_episodes(slots, "reset", error)
                return
            for slot, seed in seeds.items():  # individually, to find the faulty slot
                self._start_episodes({slot: seed}, options)
        else:
            self.observations[slots] = self._all_observations[slots]
            self._is_running[slots], self._needs_reset[slots], self._lengths[slots] = True, False, 0

    def _record_step(self, vector: Vector, actions: Floats) -> dict[int, EpisodeReport]:
        """Fill the step's arrays, and return the report of each episode that has ended."""
        if self._needs_reset.any():
            seeds = dict.fromkeys(self._needs_reset.nonzero()[0].tolist(), 0)
            self._reset_slots(vector, seeds, self._idle_options)
        rewards, terminated, truncated, info = self._step_vector(vector, actions)
        self._needs_reset, is_running = terminated | truncated, self._is_running
        self._lengths += is_running
        np.copyto(self.observations, self._all_observations, where=is_running[:, None])
        np.copyto(self._rewards, rewards, where=is_running)
        self._terminated[:] = terminated & is_running
        is_at_limit = truncated | (self._lengths >= self._factory.max_episode_steps)
        self._truncated[:] = is_at_limit & is_running & ~terminated
        reports = {}
        for slot in (self._terminated | self._truncated).nonzero()[0].tolist():
            was_reset = self._is_same_step and self._needs_reset[slot]
            if was_reset:
                self._codec.write_observation(info["final_obs"][slot], self.observations[slot])
            last_info = info.get("final_info", {}) if was_reset else info
            reports[slot] = read_episode_report(_select_info(last_info, slot))
        return reports

    def _step_vector(self, vector: Vector, actions: Floats) -> tuple[Any, Bools, Bools, Any]:
        result = self._watchdog.call(vector.step, self.action_codec.decode_actions(actions))
        self._read_observations(result, STEP_FIELDS)
        rewards, terminated, truncated = columns = list(map(np.asarray, result[1:4]))
        for name, column in zip(STEP_FIELDS[1:4], columns, strict=True):
            if column.shape != (self.size,):
                raise RingsparError(f"expected {name} of shape ({self.size},), got {column.shape}")
        return rewards, terminated.astype(np.bool_), truncated.astype(np.bool_), result[4] or {}

    def _reset_slots(self, vector: Vector, seeds: dict[int, int], options: ResetOptions) -> None:
        seed_list = list(map(seeds.get, range(self.size)))
        mask = np.array([seed is not None for seed in seed_list])
        self._reset_vector(vector, seed_list, {**(options or {}), "reset_mask": mask})

    def _reset_vector(self, vector: Vector, seeds: Any, options: ResetOptions) -> None:
        options = dict(options) if options else None  # the environment may pop from it
        result = self._watchdog.call(partial(vector.reset, seed=seeds, options=options))
        self._read_observations(result, RESET_FIELDS)

    def _read_observations(self, result: Any, fields: tuple[str, ...]) -> None:
        validate_result(result, fields)
        if self._has_choices and result[-1] and result[-1].get(MASK_KEY) is not None:
            raise _MaskError(f"info has an {MASK_KEY}: set env.native_vector to false")
        self._codec.write_observation(result[0], self._all_observations)

    def _abort_episodes(self, slots: list[int], method: str, error: BaseException) -> None:
        self._needs_reset[slots] = True
        super()._abort_episodes(slots, method, error)

    def _abort_all(self, method: str, error: BaseException) -> None:
        self._close_instance(self._vector)
        self._vector = None
        self._abort_episodes(self._is_running.nonzero()[0].tolist(), method, error)


class VectorOfOne(gymnasium.Env[Any, Any]):
    """A single environment, for an id that has only a vector entry point."""

    def __init__(self, vector: Vector) -> None:
        self._vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        if getter := _find_mask_getter(vector):
            self.action_masks = getter

    def reset(self, *, seed: int | None = None, options: ResetOptions = None) -> tuple[Any, Any]:
        observations, info = self._vector.reset(seed=seed, options=options)
        return self._select_first(observations), self._select_slot_info(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        batch: Any = create_empty_array(self.action_space)
        batch = concatenate(self.action_space, [action], batch)
        observations, rewards, terminated, truncated, info = self._vector.step(batch)
        if (terminated[0] or truncated[0]) and _has_same_step_autoreset(self._vector):
            observation, info = info["final_obs"][0], info.get("final_info", {})
        else:
            observation = self._select_first(observations)
        info = self._select_slot_info(info)
        return observation, rewards[0], bool(terminated[0]), bool(truncated[0]), info

    def close(self) -> None:
        self._vector.close()
        release_index(self._vector)

    def _select_slot_info(self, info: Any) -> dict[str, Any]:
        selected, mask = _select_info(info or {}, 0), (info or {}).get(MASK_KEY)
        return selected if mask is None else selected | {MASK_KEY: _select_only_mask(mask)}

    def _select_first(self, observations: Any) -> Any:
        return next(iterate(self._vector.observation_space, observations))


def make_single_env(factory: GymnasiumFactory) -> Env:
    if factory.spec.entry_point:
        return factory.make_single_env()
    vector = factory.make_vector_env(1)
    reject_running_normalization(vector)
    env = VectorOfOne(vector)
    return factory.wrap_env(TimeLimit(env, factory.time_limit) if factory.time_limit else env)


def _find_mask_getter(vector: Vector) -> Callable[[], Any] | None:
    """If the vector or its instances have `action_masks`: a function for a batch of one's mask."""
    if find_mask_owner(vector) is not None:
        return lambda: _select_only_mask(find_separate_mask(vector, None))
    inner = vector.unwrapped
    if not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        return None
    has_masks = any(inner.call("has_wrapper_attr", "action_masks"))
    return (lambda: inner.call("action_masks")[0]) if has_masks else None


def _select_only_mask(masks: Any) -> Any:
    """From a batch of one, as Gymnasium stacks it. A numeric array may keep its leading axis."""
    if isinstance(masks, Mapping):
        flags = {f"_{key}" for key in masks}
        return {key: _select_only_mask(mask) for key, mask in masks.items() if key not in flags}
    has_objects = isinstance(masks, np.ndarray) and masks.dtype == object
    return masks[0] if has_objects or (isinstance(masks, list) and len(masks) == 1) else masks


def _has_same_step_autoreset(vector: Vector) -> bool:
    mode = vector.metadata.get("autoreset_mode")
    return mode in (AutoresetMode.SAME_STEP, AutoresetMode.SAME_STEP.value)


def _select_info(info: Mapping[Any, Any], slot: int, *, is_nested: bool = False) -> dict[Any, Any]:
    """One slot's success and metrics. A mask _KEY may indicate which slots have the column KEY."""
    selected, masks = {}, {f"_{key}" for key in info}
    for key in info if is_nested else (*SUCCESS_KEYS, "metrics"):
        if key not in info or key in masks or (f"_{key}" in info and not info[f"_{key}"][slot]):
            continue
        if isinstance(column := info[key], Mapping):
            selected[key] = _select_info(column, slot, is_nested=True)
        elif is_nested or key == "metrics":
            with suppress(LookupError, TypeError):  # a malformed metric is missing, not a fault
                selected[key] = column[slot]
        else:
            selected[key] = column[slot]
    return selected
