"""One recorded episode between a player, who has the main side, and policies."""

from pathlib import Path
from typing import Literal

import numpy as np

from ringspar.core.arrays import Floats
from ringspar.core.initial_conditions import DEFAULT_OPPONENT, InitialConditions
from ringspar.core.metrics import DRAW_METRIC, get_return_metric
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.outcomes import compute_lead
from ringspar.envs.players import Opponent, RandomPlayer, create_player
from ringspar.errors import RingsparError
from ringspar.policy.inference import create_sampling_rng
from ringspar.recordings.slot_recorder import SlotRecorder

type Outcome = Literal["win", "draw", "loss"]


class Game:
    def __init__(
        self,
        env: BatchedEnv,
        player_agent_count: int,
        policies: Opponent,
        conditions: InitialConditions,
        recordings_directory: Path,
    ) -> None:
        """`policies` are by side. That of the player's side controls the player's allies."""
        self._env, self._rng = env, create_sampling_rng(conditions.seeds[0])
        self._is_player = np.arange(env.agent_count) < player_agent_count
        self._allies = create_player(policies.get(env.name, RandomPlayer), env)
        self._allies.start_episodes(np.arange(1))
        self.recorder = SlotRecorder(recordings_directory, env, agent_count=player_agent_count)
        self.has_player_acted = False
        self._runner = EpisodeRunner(env, {0: None}, {DEFAULT_OPPONENT: policies}, self._rng)
        self._runner.enqueue_conditions(conditions)
        self._runner.start_episodes()
        self.episode_return = 0.0

    @property
    def is_done(self) -> bool:
        return self._runner.is_done

    def list_acting_agents(self) -> list[int]:
        """Those of the player's agents whose action the next step reads."""
        return (
            []
            if self.is_done
            else np.flatnonzero(self._env.needs_action & self._is_player).tolist()
        )

    def step(self, action: Floats | None) -> None:
        """Each of the player's acting agents takes the unit action `action`."""
        env = self._env
        actions = np.zeros((env.agent_count, env.spaces.action_size), np.float32)
        if action is not None:
            actions[self._is_player], self.has_player_acted = action, True
        if (is_acting := env.needs_action & ~self._is_player).any():
            self._allies.write_actions(is_acting, actions, self._rng)
        self.recorder.record_actions(actions)
        step = self._runner.step(actions)
        for cause in step.faults.values():
            raise RingsparError(f"the episode faulted: {cause}")
        self.recorder.record_step(step)
        self.episode_return += float((step.by_slot or step).rewards[0])

    def take_outcome(self) -> Outcome | None:
        """Of a game that is done. None if the game defines no winner."""
        episodes = self._runner.take_episodes()
        if self._env.other_sides and episodes.metrics.get(DRAW_METRIC, [0])[0] == 1:
            return "draw"
        outcomes: dict[float, Outcome] = {0: "loss", 1: "win"}
        if outcome := outcomes.get(episodes.success[0]):
            return outcome
        # A zero-sum game may end by truncation, as after its last round, and report no success.
        others = (episodes.get_metric(get_return_metric(s.name))[0] for s in self._env.other_sides)
        if (lead := compute_lead([episodes.returns[0], *others])) is None:
            return None
        return "win" if lead > 0 else "loss" if lead < 0 else "draw"
