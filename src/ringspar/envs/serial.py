"""A batch of separate Gymnasium environments, stepped serially."""

import copy
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ringspar.core.arrays import Ints
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.spaces import MASK_KEY
from ringspar.envs.contract import Step
from ringspar.envs.faults import ENV_EXCEPTIONS, InstanceLimitError
from ringspar.envs.gymnasium_base import GymnasiumBatchedEnv, ResetOptions, iterate_resets
from ringspar.envs.gymnasium_factory import GymnasiumFactory
from ringspar.envs.outcomes import read_episode_report
from ringspar.envs.step_results import (
    RESET_FIELDS,
    STEP_FIELDS,
    find_mask_owner,
    find_separate_mask,
    read_flag,
    read_reward,
    validate_result,
)
from ringspar.envs.vector import make_single_env
from ringspar.envs.watchdog import EnvTimeout
from ringspar.errors import RingsparError


class SerialBatchedEnv(GymnasiumBatchedEnv):
    def __init__(self, factory: GymnasiumFactory, size: int) -> None:
        self._envs = {0: make_single_env(factory)}
        super().__init__(factory, size, self._envs[0])
        try:
            for slot in range(1, size):
                self._envs[slot] = make_single_env(factory)
        except BaseException as error:
            self.close()
            if isinstance(error, RingsparError):
                raise InstanceLimitError(str(error)) from error.__cause__
            raise
        self._faulted_slots: set[int] = set()  # slots whose last episode faulted
        self._mask_columns = self.spaces.mask_columns
        self._has_masks = self._mask_columns is not None  # or else once an instance shows one
        self._rows = list(self.observations)
        # A plain Box is copied directly into a view of its row that has the Box's own shape.
        field = self.spaces.fields[0]
        self._box_shape = None if field.path or field.categories else field.shape
        self._boxes = [row.reshape(self._box_shape) for row in self._rows]

    def reset(self, slots: Ints, conditions: InitialConditions) -> None:
        for slot, seed, options in iterate_resets(slots, conditions, self._factory.config):
            try:
                self._reset_slot(slot, seed, options)
            except ENV_EXCEPTIONS as error:
                self._abort_episodes([slot], "reset", error)
        self._abort_non_finite("reset")

    def receive(self) -> Step:
        self._begin_step()
        actions = self.action_codec.decode_rows(self._actions)
        has_choices, is_repeated = self.action_codec.branch_count, self.spaces.action_repeat > 1
        call, envs, rewards = self._watchdog.call, self._envs, self._rewards
        box_shape, boxes = self._box_shape, self._boxes
        ended, slots_at_limit = [], []
        if not self._factory.time_limit:  # otherwise a TimeLimit wrapper counts the steps
            self._lengths += self._is_running
            slots_at_limit = (self._lengths >= self.max_episode_steps).nonzero()[0].tolist()
        for slot in self._is_running.nonzero()[0].tolist():
            try:
                if is_repeated:
                    result = self._repeat_action(slot, actions[slot])
                else:
                    result = call(envs[slot].step, actions[slot])
                observation, reward, terminated, truncated, info = result
                if type(observation) is np.ndarray and observation.shape == box_shape:
                    boxes[slot][...] = observation
                else:
                    self._codec.write_observation(observation, self._rows[slot])
                rewards[slot] = reward if isinstance(reward, float) else read_reward(reward)
                if terminated or truncated or slot in slots_at_limit:
                    validate_result(result, STEP_FIELDS)
                    terminated = read_flag("terminated", terminated or False)
                    truncated = read_flag("truncated", truncated or False)
                    self._terminated[slot], self._truncated[slot] = terminated, not terminated
                    ended.append((slot, read_episode_report(info), terminated or truncated))
                    if has_choices and not terminated:
                        with suppress(Exception):  # an ended episode need not have a valid mask
                            self._write_mask(slot, info)
                elif has_choices and (self._has_masks or info):
                    self._write_mask(slot, info)
            except ENV_EXCEPTIONS as error:
                self._abort_episodes([slot], "step", error)
        self._abort_non_finite("step")
        for slot, report, is_ended_by_env in ended:
            if self._acted[slot]:
                self._faulted_slots.discard(slot)
                self._end_episode(slot, report, is_ended_by_env=is_ended_by_env)
        return self._end_step()

    def get_instance(self) -> Any:
        return self._envs[0]

    def close(self) -> None:
        while self._envs:
            self._close_instance(self._envs.popitem()[1])
        self._watchdog.close()

    def _repeat_action(self, slot: int, action: Any) -> Any:
        """Stop early if the episode ends or the action becomes masked, as a Policy does."""
        env, total = self._envs[slot], 0.0
        for _ in range(self.spaces.action_repeat):
            result = self._watchdog.call(env.step, copy.deepcopy(action))
            observation, reward, terminated, truncated, info = result
            total += read_reward(reward)
            if terminated or truncated:
                break
            if self.action_codec.branch_count and (self._has_masks or info):
                self._codec.write_observation(observation, self._rows[slot])
                self._write_mask(slot, info)
                if not self.action_codec.is_allowed(self._actions[slot], self.action_masks[slot]):
                    break
        return observation, total, terminated, truncated, info

    def _write_mask(self, slot: int, info: Any) -> None:
        """Call it once the slot's observation is written."""
        if not (self._has_masks or (info and info.get(MASK_KEY) is not None)):
            return
        self._has_masks = True
        if self._mask_columns:
            given = self._rows[slot][self._mask_columns]
        else:
            given = self._watchdog.call(find_separate_mask, self._envs[slot], info)
        mask = self.action_codec.read_masks(given)
        self.action_codec.check_masks(mask)
        self.action_masks[slot] = mask

    def _reset_slot(self, slot: int, seed: int, options: ResetOptions) -> None:
        if slot not in self._envs:
            self._envs[slot] = make_single_env(self._factory)
        result = self._watchdog.call(partial(self._envs[slot].reset, seed=seed, options=options))
        validate_result(result, RESET_FIELDS)
        self._codec.write_observation(result[0], self._rows[slot])
        if self.action_codec.branch_count:
            self._has_masks |= find_mask_owner(self._envs[slot]) is not None
            self._write_mask(slot, result[1])
        self._is_running[slot], self._lengths[slot] = True, 0

    def _abort_episodes(self, slots: list[int], method: str, error: BaseException) -> None:
        # A reset clears most faults. After a timeout or a repeated fault, replace the instance.
        for slot in slots:
            if isinstance(error, EnvTimeout) or slot in self._faulted_slots:
                self._close_instance(self._envs.pop(slot, None))
        self._faulted_slots.update(slots)
        super()._abort_episodes(slots, method, error)
