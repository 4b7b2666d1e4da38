"""Records the games of one side in slot 0 of a batched environment."""

import os
from pathlib import Path

import numpy as np

from ringspar.core.arrays import Floats
from ringspar.core.spaces import DEFAULT_SIDE
from ringspar.envs.contract import BatchedEnv, Step
from ringspar.recordings.game_buffer import GameBuffer


class SlotRecorder:
    def __init__(
        self,
        directory: str | os.PathLike[str],
        env: BatchedEnv,
        side_index: int = 0,
        agent_count: int | None = None,
    ) -> None:
        """`side_index` refers to `env.sides`. It records the side's first `agent_count` agents."""
        self._directory, self._side_index = Path(directory), side_index
        self._agents = agents = env.sides[side_index]
        self._rows = np.arange(agent_count or agents.agent_count)
        is_named = agents.name != DEFAULT_SIDE or env.other_sides
        self._buffer = GameBuffer(agents.spaces, agents.name if is_named else None)

    def record_actions(self, actions: Floats) -> None:
        """Call it before each step, with the side's unit actions."""
        agents = self._agents
        for row in self._rows[agents.needs_action[self._rows]].tolist():
            self._buffer.add_observation(row, agents.observations[row], agents.action_masks[row])
            self._buffer.add_action(row, np.asarray(actions[row], np.float32))

    def record_step(self, step: Step) -> None:
        """Call it after each step, with all sides' result."""
        agents, step = self._agents, (step, *step.other_sides)[self._side_index]
        for row in self._rows[step.acted[self._rows]].tolist():
            result = float(step.rewards[row]), step.terminated[row], step.truncated[row]
            mask = agents.action_masks[row]
            self._buffer.add_observation(row, agents.observations[row], mask, *result)

    def save_game(self) -> Path | None:
        """Write a new file, unless the side completed no step, and begin the next game."""
        return self._buffer.save_game(self._directory)
