"""Accumulates one game's flat steps by agent, and saves them as a recording."""

import os
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ringspar.core.arrays import Bools, Floats
from ringspar.core.atomic import open_atomically
from ringspar.core.spaces import Spaces
from ringspar.errors import RingsparError
from ringspar.recordings.recording import SUFFIX, Recording, Trajectory, encode_recordings


@dataclass
class _AgentSteps:
    observations: list[Floats] = field(default_factory=list)
    masks: list[Bools] = field(default_factory=list)
    actions: list[Floats] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    has_ended: bool = False

    def build_trajectory(self) -> Trajectory:
        count = len(self.observations) - 1  # an action that no observation followed is dropped
        return Trajectory(
            np.array(self.observations),
            np.array(self.masks),
            np.array(self.actions[:count]),
            np.array(self.rewards[:count], np.float32),
            self.terminated,
        )


class GameBuffer:
    def __init__(self, spaces: Spaces, side: str | None) -> None:
        self.spaces, self._side = spaces, side
        self._agents: dict[Hashable, _AgentSteps] = {}

    def add_observation(
        self,
        agent: Hashable,
        observation: Floats,
        mask: Bools,
        reward: float = 0,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """It replaces an observation on which the agent did not act, and the rewards add up."""
        steps = self._agents.setdefault(agent, _AgentSteps())
        if steps.has_ended and not (terminated or truncated):
            raise RingsparError("the agent's game has ended: call save_game before the next game")
        if not steps.has_ended:
            count = len(steps.actions)
            steps.observations[count:], steps.masks[count:] = [observation.copy()], [mask.copy()]
            steps.terminated, steps.has_ended = bool(terminated), bool(terminated or truncated)
        if steps.rewards:
            steps.rewards[-1] += reward

    def get_mask(self, agent: Hashable) -> Bools:
        """Of the observation on which the agent is due to act."""
        steps = self._agents.get(agent)
        if not steps or steps.has_ended or len(steps.actions) == len(steps.observations):
            raise RingsparError(
                "record_action must follow a record_observation of the same agent that does not"
                " end its game"
            )
        return steps.masks[-1]

    def add_action(self, agent: Hashable, unit_action: Floats) -> None:
        self._agents[agent].actions.append(unit_action.copy())
        self._agents[agent].rewards.append(0)

    def take_recording(self) -> Recording | None:
        """Empty the buffer. An unfinished game counts as truncated; one with no step gives None."""
        agents, self._agents = self._agents.values(), {}
        trajectories = [steps.build_trajectory() for steps in agents if len(steps.observations) > 1]
        return Recording(self._side, self.spaces, tuple(trajectories)) if trajectories else None

    def save_game(self, directory: Path) -> Path | None:
        if (recording := self.take_recording()) is None:
            return None
        data = encode_recordings([recording])
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RingsparError(f"cannot create {directory}: {error.strerror}") from error
        time_text = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        path = directory / f"{time_text}-{os.urandom(4).hex()}{SUFFIX}"
        with open_atomically(path) as file:
            file.write(data)
        return path
