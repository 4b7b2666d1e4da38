"""The game as Gymnasium environments, single and vector, for other trainers."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.envs.registration import parse_env_id
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.core.codec import describe_value
from ringspar.core.initial_conditions import SCORED_REGION, SeedStream
from ringspar.envs.contract import Step
from ringspar.errors import RingsparError
from ringspar.game.config import GameRunConfig
from ringspar.game.env import GameEnv
from ringspar.game.scenario import GameScenario
from ringspar.game.spaces import FEATURE_LIMIT
from ringspar.scenarios.resolution import resolve_config

Info = dict[str, Any]


class VectorGame(VectorEnv[Floats, Floats, Any]):
    """`num_envs` games stepped in one compiled call.

    `training` also samples the training regions. Other keywords are game settings.
    """

    def __init__(
        self,
        env_id: str,
        *,
        num_envs: int = 1,
        training: bool = False,
        render_mode: None = None,
        **settings: Any,
    ) -> None:
        config = resolve_config(parse_env_id(env_id)[1].lower(), {"game": settings})
        self._scenario = GameScenario(cast(GameRunConfig, config))
        self.games = GameEnv(self._scenario.config.game, num_envs)
        self._ended_slots: Ints | None = None
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.NEXT_STEP}
        shape = self.games.game_observations.shape[1:]
        self.single_observation_space = Box(-FEATURE_LIMIT, FEATURE_LIMIT, shape)
        self.single_action_space = Box(-1, 1, (*shape[:-1], self.games.spaces.action_size))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._space = self._scenario.spec.initial_conditions
        self._region_probabilities = None
        if training:
            scored_fraction, count = config.curriculum.scored_share, len(self._space.regions)
            self._region_probabilities = np.full(count, (1 - scored_fraction) / (count - 1))
            self._region_probabilities[SCORED_REGION] = scored_fraction

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Floats, Info]:
        """A slot with a seed of its own starts the episode that SingleGame does with that seed."""
        parameters = dict(options or {})
        slots = self._select_slots(parameters.pop("reset_mask", None))
        if seed is None or isinstance(seed, int):
            super().reset(seed=seed)
            self.start_episodes(slots, parameters)
        else:
            if len(seed) != self.num_envs:
                raise RingsparError(f"seed must have {self.num_envs} entries, got {len(seed)}")
            for slot in slots:
                if (slot_seed := seed[slot]) is not None:
                    super().reset(seed=int(slot_seed))
                self.start_episodes(slot[None], parameters)
        # A reset cancels the slot's pending autoreset.
        pending = slots[:0] if self._ended_slots is None else self._ended_slots
        self._ended_slots = np.setdiff1d(pending, slots)
        return self.games.game_observations.copy(), {}

    def _select_slots(self, reset_mask: Bools | None) -> Ints:
        if reset_mask is None:
            return np.arange(self.num_envs)
        mask = np.asarray(reset_mask)
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise RingsparError(
                f"reset_mask must be {self.num_envs} booleans, got {describe_value(reset_mask)}"
            )
        if self._ended_slots is None and not mask.all():
            raise ResetNeeded("reset_mask must include every slot in the first reset")
        return np.flatnonzero(mask)

    def start_episodes(self, slots: Ints, pinned: Mapping[str, float] | None = None) -> None:
        conditions = self._space.sample(
            len(slots),
            seed=int(self.np_random.integers(2**63)),
            stream=SeedStream.TRAINING,
            region_probabilities=self._region_probabilities,
        )
        if pinned:
            self._scenario.pin_parameters(conditions, pinned)
        self.games.reset(slots, conditions)

    def step(self, actions: Floats) -> tuple[Floats, Floats, Bools, Bools, Info]:
        if self._ended_slots is None:
            raise ResetNeeded("no episode is active: call reset before step")
        step = self.step_games(actions)
        if len(self._ended_slots):  # they were idle in this step, as next-step autoreset requires
            self.start_episodes(self._ended_slots)
        (self._ended_slots,) = step.ended.nonzero()
        info = self.get_final_info(step.ended) if len(self._ended_slots) else {}
        flags = step.terminated.copy(), step.truncated.copy()
        return self.games.game_observations.copy(), step.rewards.copy(), *flags, info

    def step_games(self, actions: Floats) -> Step:
        """A step by slot, without autoreset."""
        actions = np.asarray(actions)
        if actions.shape[1:] == self.single_action_space.shape:  # otherwise GameEnv rejects them
            actions = actions.reshape(-1, actions.shape[-1])  # a row for each agent
        step = self.games.step(actions)
        return step.by_slot or step

    def get_final_info(self, mask: Bools) -> Info:
        slots: Ints = np.flatnonzero(mask)
        success, metrics, _ = self.games.get_results(slots)
        columns = {
            "is_success": success == 1,
            "outcome": np.array([self.games.get_outcome(slot) for slot in slots], dtype=object),
            "exposure_ratio": metrics["exposure_ratio"],
            "drawn_fire": metrics["drawn_fire"],
            "metrics": metrics,
        }
        return _scatter_info(columns, mask)


def _scatter_info(columns: Mapping[str, Any], mask: Bools) -> Info:
    """Gymnasium's vector format: an entry for every slot, and beside each KEY a mask _KEY."""
    info: Info = {}
    for key, column in columns.items():
        if isinstance(column, Mapping):
            info[key] = _scatter_info(column, mask)
        else:
            info[key] = np.zeros(len(mask), column.dtype)
            info[key][mask] = column
        info[f"_{key}"] = mask.copy()
    return info


class SingleGame(gymnasium.Env[Floats, Floats]):
    """A VectorGame of one game, without autoreset."""

    def __init__(self, env_id: str, **settings: Any) -> None:
        self._vector = VectorGame(env_id, num_envs=1, **settings)
        self.observation_space = self._vector.single_observation_space
        self.action_space = self._vector.single_action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        self._vector.np_random = self.np_random
        self._vector.start_episodes(np.arange(1), options)
        return self._vector.games.game_observations[0].copy(), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, Info]:
        step = self._vector.step_games(np.asarray(action)[np.newaxis])
        if not step.acted[0]:
            raise ResetNeeded("no episode is active: call reset before step")
        flags = bool(step.terminated[0]), bool(step.truncated[0])
        info = _unbatch_info(self._vector.get_final_info(step.ended)) if any(flags) else {}
        return self._vector.games.game_observations[0].copy(), float(step.rewards[0]), *flags, info


def _unbatch_info(info: Info) -> Info:
    return {
        key: _unbatch_info(column) if isinstance(column, dict) else column.item()
        for key, column in info.items()
        if not key.startswith("_")
    }


make_env, make_vector_env = SingleGame, VectorGame  # the names that gymnasium_ids.py registers
