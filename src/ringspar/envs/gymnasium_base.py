"""The per-slot state that serial and vector batches of Gymnasium environments have in common."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ringspar.config.model import EnvConfig
from ringspar.core.arrays import Floats, Ints
from ringspar.core.codec import ObservationCodec
from ringspar.core.episodes import Ending
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.spaces import Spaces
from ringspar.envs.contract import BatchedEnv, EpisodeResults, Step
from ringspar.envs.faults import ENV_EXCEPTIONS, FailureCounter, describe_error
from ringspar.envs.gymnasium_factory import Env, GymnasiumFactory, Vector
from ringspar.envs.instance_index import release_index
from ringspar.envs.outcomes import EpisodeReport, OutcomeReader, collect_results
from ringspar.envs.read_spaces import (
    PrecisionLoss,
    find_precision_loss,
    read_spaces,
    reject_running_normalization,
)
from ringspar.envs.step_results import find_separate_mask
from ringspar.envs.watchdog import EnvTimeout, Watchdog
from ringspar.errors import RingsparError

ResetOptions = dict[str, Any] | None


class AdaptedEnv(BatchedEnv):
    """A batch of Gymnasium or PettingZoo environments."""

    precision_loss: PrecisionLoss | None
    failure_counter: FailureCounter
    outcome_reader: OutcomeReader | None = None  # of a game, whose steps have `by_slot`
    _faults: dict[int, str]

    def take_faults(self) -> dict[int, str]:
        """The faults that no step has reported yet."""
        faults, self._faults = self._faults, {}
        return faults

    def get_instance(self) -> Any:
        """The first slot's environment, for its renderer. A batch of one has it in this process."""
        raise NotImplementedError

    def collect_deviations(self) -> dict[str, str]:
        """By kind: deviations from the library's API that have not stopped an episode."""
        return {}


class GymnasiumBatchedEnv(AdaptedEnv):
    """Owns the arrays that a step returns, and clears a faulted slot's entries in them."""

    def __init__(
        self, factory: GymnasiumFactory, size: int, env: Env | Vector, prefix: str = ""
    ) -> None:
        """The spaces are `env`'s attributes with this `prefix`. An unsupported `env` is closed."""
        self._factory, config = factory, factory.config
        self._watchdog = Watchdog(config.step_timeout_seconds)
        try:
            spaces = read_spaces(env, prefix)
            reject_running_normalization(env)
        except RingsparError:
            env.close()
            release_index(env)
            raise
        has_mask = bool(spaces.branch_sizes) and self._has_separate_mask(env, spaces)
        changes = {"has_separate_mask": has_mask, "action_repeat": config.action_repeat}
        spaces = spaces.model_copy(update=changes)
        super().__init__(spaces, size, max_episode_steps=factory.max_episode_steps)
        self.precision_loss = find_precision_loss(getattr(env, f"{prefix}observation_space"))
        self._codec = ObservationCodec(spaces)
        self.failure_counter = FailureCounter(factory.env_id, size)
        # One buffer for all floats and one for all flags, so that one call checks or clears them.
        self._floats = np.zeros(size * (self._codec.size + 1), np.float32)
        self.observations = self._floats[:-size].reshape(size, -1)
        self._rewards = self._floats[-size:]
        self._flags = np.zeros((3, size), np.bool_)
        self._terminated, self._truncated, self._acted = self._flags
        self._is_running = np.zeros(size, np.bool_)
        self._reports = [EpisodeReport(np.nan, {})] * size
        self._endings, self._lengths = np.zeros((2, size), np.int64)
        self._faults: dict[int, str] = {}

    def send(self, actions: Floats) -> None:
        self._actions = actions

    def get_results(self, slots: Ints) -> EpisodeResults:
        return collect_results([self._reports[slot] for slot in slots], self._endings[slots])

    def cancel_episodes(self) -> None:
        self._is_running.fill(False)
        self._faults = {}

    def _has_separate_mask(self, env: Env | Vector, spaces: Spaces) -> bool:
        if spaces.mask_columns:
            return False
        options = self._factory.config.default_options
        with suppress(*ENV_EXCEPTIONS):  # the first episode reports the fault
            _, info = self._watchdog.call(partial(env.reset, seed=0, options=options or None))
            return self._watchdog.call(find_separate_mask, env, info) is not None
        return False

    def _begin_step(self) -> None:
        self._rewards.fill(0)
        self._flags.fill(False)
        self._acted[:] = self._is_running

    def _end_step(self) -> Step:
        faults, self._faults = self._faults, {}
        return Step(self._rewards, self._terminated, self._truncated, self._acted, faults)

    def _end_episode(self, slot: int, report: EpisodeReport, *, is_ended_by_env: bool) -> None:
        self._is_running[slot], self._reports[slot] = False, report
        is_complete = is_ended_by_env or self._factory.time_limit
        self._endings[slot] = Ending.COMPLETE if is_complete else Ending.DEFAULT_TIME_LIMIT
        self.failure_counter.record_completion()

    def _abort_non_finite(self, method: str) -> None:
        if np.count_nonzero(np.isfinite(self._floats)) == self._floats.size:  # faster than all
            return
        for slot, row in enumerate(self.observations):
            if not np.isfinite(row).all():
                cause = self._codec.describe_non_finite(row)
            elif not np.isfinite(reward := self._rewards[slot]):
                cause = f"expected the reward to be finite as float32, got {reward}"
            else:
                continue
            self._abort_episodes([slot], method, RingsparError(cause))

    def _abort_episodes(self, slots: list[int], method: str, error: BaseException) -> None:
        cause, is_timeout = f"in {method}, {describe_error(error)}", isinstance(error, EnvTimeout)
        self.observations[slots] = self._rewards[slots] = 0
        self._flags[:, slots] = self._is_running[slots] = False
        self._faults |= dict.fromkeys(slots, cause)
        self.failure_counter.record_fault(cause, len(slots), is_timeout=is_timeout)

    def _close_instance(self, env: Env | Vector | None) -> None:
        if env is not None:
            with suppress(*ENV_EXCEPTIONS):  # a broken simulator may fail to close
                self._watchdog.call(env.close)
            release_index(env)


def iterate_resets(
    slots: Ints, conditions: InitialConditions, config: EnvConfig
) -> Iterator[tuple[int, int, ResetOptions]]:
    """Each slot, with the seed and the options of its reset."""
    seeds, rows = conditions.seeds.tolist(), conditions.parameters.tolist()
    for slot, seed, values in zip(slots.tolist(), seeds, rows, strict=True):
        yield slot, seed, config.decode_options(values) or None
