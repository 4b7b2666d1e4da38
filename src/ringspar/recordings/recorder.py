"""Records games from a user's own game loop."""

import math
import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np

from ringspar.core.actions import ActionCodec
from ringspar.core.arrays import Bools, Floats
from ringspar.core.codec import ObservationCodec
from ringspar.core.side_names import describe_unknown_side
from ringspar.core.spaces import MASK_KEY, Spaces
from ringspar.envs.pettingzoo.sides import read_sides
from ringspar.envs.read_spaces import read_spaces
from ringspar.errors import RingsparError
from ringspar.recordings.game_buffer import GameBuffer
from ringspar.recordings.recording import Recording


class Recorder:
    """Saves what one side observed and did, a file for each game, for `train --recordings`.

    `env` is a Gymnasium environment or a PettingZoo game, or a policy's `spaces`. A game needs the
    `side` that is recorded, and `sides` if the run has that setting.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        env: Any,
        side: str | None = None,
        *,
        sides: Mapping[str, list[str]] = {},
    ) -> None:
        self._directory, self._env, self._agents = Path(directory), env, None
        if hasattr(env, "possible_agents"):
            layouts = {layout.name: layout for layout in read_sides(env, sides, None)}
            if side is None and len(layouts) > 1:
                raise RingsparError(f"a recording of this game needs a side: {', '.join(layouts)}")
            if not (layout := layouts.get(side or next(iter(layouts)))):
                raise RingsparError(describe_unknown_side(str(side), layouts))
            spaces, self._agents = layout.spaces, layout.agents
        else:
            spaces = env if isinstance(env, Spaces) else read_spaces(env)
        self._observation_codec, self._action_codec = ObservationCodec(spaces), ActionCodec(spaces)
        self._mask_columns, self._buffer = spaces.mask_columns, GameBuffer(spaces, side)

    def record_observation(
        self,
        observation: Any,
        reward: SupportsFloat = 0,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
        *,
        agent: Hashable = None,
    ) -> None:
        """Takes what Gymnasium's `step` or PettingZoo's `last` returns, or a first observation.

        `agent` distinguishes the agents of a side that has several.
        """
        row = self._observation_codec.flatten_observations(observation)
        if row.ndim != 1:
            raise RingsparError(f"expected one observation, got a batch of {len(row)}")
        if not math.isfinite(reward):
            raise RingsparError(f"expected a finite reward, got {reward}")
        mask = np.ones(self._action_codec.choice_count, np.bool_)
        if mask.size and not terminated:
            mask = self._read_mask(row, observation, info or {})
        agent = self._resolve_agent(agent)
        self._buffer.add_observation(agent, row, mask, float(reward), terminated, truncated)

    def record_action(self, action: Any, *, agent: Hashable = None) -> None:
        """The agent's response to its last observation."""
        mask = self._buffer.get_mask(agent := self._resolve_agent(agent))
        unit_action = self._action_codec.encode_action(action)
        if not self._action_codec.is_allowed(unit_action, mask):
            raise RingsparError(f"action_mask forbids the action {action!s:.60}")
        self._buffer.add_action(agent, unit_action)

    def save_game(self) -> Path | None:
        """Write a new file, unless no step was completed, and begin the next game."""
        return self._buffer.save_game(self._directory)

    def discard_game(self) -> None:
        self.take_recording()

    def take_recording(self) -> Recording | None:
        """Like `save_game`, but it returns the game and writes no file."""
        return self._buffer.take_recording()

    def _resolve_agent(self, agent: Hashable) -> Hashable:
        if self._agents is None or agent in self._agents:
            return agent
        if agent is None and len(self._agents) == 1:
            only_agent: Hashable = self._agents[0]
            return only_agent
        raise RingsparError(f"agent must be one of {self._agents!r:.200}, got {agent!r:.60}")

    def _read_mask(self, row: Floats, observation: Any, info: Mapping[str, Any]) -> Bools:
        if self._mask_columns:
            is_allowed: Bools = row[self._mask_columns] != 0
            return is_allowed
        mask = info.get(MASK_KEY)
        if mask is None and isinstance(observation, Mapping):
            mask = observation.get(MASK_KEY)
        has_attribute = getattr(self._env, "has_wrapper_attr", None)
        if mask is None and has_attribute and has_attribute("action_masks"):
            mask = self._env.get_wrapper_attr("action_masks")()
        if mask is not None and not (spaces := self._buffer.spaces).has_separate_mask:
            self._buffer.spaces = spaces.model_copy(update={"has_separate_mask": True})
        return self._action_codec.read_masks(mask)
