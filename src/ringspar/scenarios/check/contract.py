"""Steps one instance with random actions, and checks its outputs against Gymnasium's API."""

import time
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Bools
from ringspar.core.codec import ObservationCodec, describe_value
from ringspar.core.initial_conditions import InitialConditionSpace, SeedStream
from ringspar.envs.faults import ENV_EXCEPTIONS, describe_error
from ringspar.envs.gymnasium_base import ResetOptions
from ringspar.envs.gymnasium_factory import GymnasiumFactory
from ringspar.envs.instance_index import release_index
from ringspar.envs.read_spaces import iterate_fields, read_spaces, reject_running_normalization
from ringspar.envs.step_results import (
    RESET_FIELDS,
    STEP_FIELDS,
    find_separate_mask,
    read_reward,
    validate_result,
)
from ringspar.envs.vector import make_single_env
from ringspar.envs.watchdog import Watchdog
from ringspar.errors import RingsparError
from ringspar.scenarios.check.findings import MAX_EPISODES, MAX_SECONDS, MAX_STEPS, Findings

_LONG_EPISODE_STEPS = 1000


class ContractChecker:
    def __init__(self, factory: GymnasiumFactory, findings: Findings) -> None:
        self._env, self._factory, self._findings = make_single_env(factory), factory, findings
        self._watchdog = Watchdog(factory.config.step_timeout_seconds)
        self._rng = np.random.default_rng(0)
        self._deadline = time.monotonic() + MAX_SECONDS
        self._step_count = self._early_end_count = self._episode_count = 0
        self._step_seconds, self._context, self._is_usable = 0.0, "in reset", True

    def run(self, space: InitialConditionSpace, run_seed: int) -> bool:
        """Returns whether the environment works well enough for further checks."""
        reject_running_normalization(self._env)
        spaces = read_spaces(self._env)
        self._mask_columns, self._has_reset_mask = spaces.mask_columns, False
        self._codec, self._action_codec = ObservationCodec(spaces), ActionCodec(spaces)
        leaves = iterate_fields(self._env.observation_space)
        self._leaf_spaces = {field.path: leaf for field, leaf in leaves}
        batch = space.sample(MAX_EPISODES, seed=run_seed, stream=SeedStream.TRAINING)
        try:
            for seed, values in zip(batch.seeds.tolist(), batch.parameters.tolist(), strict=True):
                self._run_episode(seed, space.decode_row(values) or None)
                if self._step_count >= MAX_STEPS or time.monotonic() > self._deadline:
                    break
        except ENV_EXCEPTIONS as error:
            self._report_unusable(error, key="exception")
        else:
            self._report_summary()
        return self._is_usable

    def close(self) -> None:
        with closing(self._watchdog), suppress(*ENV_EXCEPTIONS):
            self._watchdog.call(self._env.close)
        release_index(self._env)

    def _run_episode(self, seed: int, options: ResetOptions) -> None:
        self._context = f"in reset with seed {seed}"
        self._episode_count += 1
        result: Any = self._watchdog.call(partial(self._env.reset, seed=seed, options=options))
        validate_result(result, RESET_FIELDS)
        self._check_observation(result[0])
        for step_number in range(1, self._factory.max_episode_steps + 1):
            # A third of the actions lie on a bound, as a trained policy's often do.
            masks = self._read_mask(result)[None]
            unit_actions = self._action_codec.sample_actions(self._rng, masks, bound=1.5)
            self._context = f"in step {step_number} with seed {seed}"
            [action], start_time = self._action_codec.decode_rows(unit_actions), time.perf_counter()
            result = self._watchdog.call(self._env.step, action)
            self._step_seconds += time.perf_counter() - start_time
            self._step_count += 1
            if self._check_step(result):
                self._early_end_count += step_number < self._factory.max_episode_steps
                return
            if time.monotonic() > self._deadline:
                return

    def _read_mask(self, result: Any) -> Bools:
        """From the result of reset or step."""
        codec, given, is_reset = self._action_codec, None, len(result) == len(RESET_FIELDS)
        if self._mask_columns:
            row = np.zeros(self._codec.size, np.float32)
            self._codec.write_observation(result[0], row)
            given = row[self._mask_columns]
        elif codec.branch_count:
            given = self._watchdog.call(find_separate_mask, self._env, result[-1])
        if is_reset:
            self._has_reset_mask = given is not None
        if given is None:
            return np.ones(codec.choice_count, np.bool_)
        self._findings.add("note", "the environment masks actions")
        if not self._has_reset_mask:
            effect = "so the policy will not require one, and ONNX will have no input for it"
            self._findings.add("warning", f"step gives an action mask but reset does not, {effect}")
        mask = codec.read_masks(given)
        codec.check_masks(mask)
        return mask

    def _check_step(self, result: Any) -> bool:
        """Whether the episode has ended."""
        validate_result(result, STEP_FIELDS)
        observation, reward, terminated, truncated, info = result
        self._check_observation(observation)
        try:
            if not abs(reward := read_reward(reward)) <= float(np.finfo(np.float32).max):
                raise RingsparError(f"expected the reward to be finite as float32, got {reward}")
        except RingsparError as error:
            self._report_unusable(error, key="reward")
        for name, flag in (("terminated", terminated), ("truncated", truncated)):
            if np.size(flag) != 1 or np.asarray(flag).dtype.kind not in "biu":
                raise RingsparError(f"expected {name} to be a bool, got {describe_value(flag)}")
        if (terminated or truncated) and info and info.get("metrics") is not None:
            self._findings.check_metrics(info["metrics"])
        return bool(terminated or truncated)

    def _check_observation(self, observation: Any) -> None:
        for leaf in self._codec.field_codecs:
            label, row = leaf.field.label, np.zeros(self._codec.size, np.float32)
            try:
                values = leaf.select_values(observation)
                with np.errstate(over="ignore"):
                    leaf.write_values(values, row)
                self._codec.check_finite(row)
            except RingsparError as error:
                self._report_unusable(error, key=f"{label} unusable")
                continue
            if isinstance(space := self._leaf_spaces[leaf.field.path], Box):
                self._findings.check_bounds(self._context, label, values.ravel(), space)

    def _report_unusable(self, error: BaseException, *, key: str) -> None:
        self._is_usable = False
        self._findings.add("fault", f"{self._context}, {describe_error(error)}", key=key)

    def _report_summary(self) -> None:
        length = self._step_count / self._episode_count
        if length > _LONG_EPISODE_STEPS and self._factory.config.action_repeat == 1:
            advice = "if one step changes little, set env.action_repeat to between 2 and 8"
            self._findings.add("note", f"an episode takes about {length:,.0f} steps: {advice}")
        has_early_end = self._early_end_count > 0
        self._findings.add_timing(
            self._factory, self._step_seconds, self._step_count, has_early_end=has_early_end
        )
