"""A batch of games, as a BatchedEnv."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringspar.core.arrays import Floats, Ints
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import AgentGroup, BatchedEnv, EpisodeResults, Step
from ringspar.errors import RingsparError
from ringspar.game import kernels
from ringspar.game.config import AIRCRAFT_SIDE, GameConfig
from ringspar.game.doctrine import DOCTRINE_PARAMETERS, NEAREST_FIRST
from ringspar.game.initial_conditions import get_parameter_limits
from ringspar.game.spaces import get_game_spaces
from ringspar.game.state import AIRCRAFT, GAME, SHIP, TRACK, Outcome, build_rules


class GameEnv(BatchedEnv):
    def __init__(self, config: GameConfig, size: int) -> None:
        super().__init__(
            get_game_spaces(config),
            size,
            max_episode_steps=-(-config.time_limit // config.ticks_per_decision),
            agent_count=config.aircraft if config.fleet else 1,
            name=AIRCRAFT_SIDE,
        )
        self.config = config
        agent_axis = (config.aircraft,) if config.fleet else ()
        self.game_observations = self.observations.reshape(size, *agent_axis, -1)
        self.games = np.zeros(size, GAME)
        self.teams = np.zeros((size, config.aircraft), AIRCRAFT)
        self.fleets = np.zeros((size, config.max_ships), SHIP)
        self.tracks = np.zeros((size, config.aircraft, config.max_ships), TRACK)
        self.timers = np.zeros((*self.tracks.shape, config.max_interceptors))
        self.rules = build_rules(config)
        fleets = self.fleets if config.fleet else self.fleets[:, 0]
        self._state = self.games, self.teams, fleets, self.tracks, self.timers, self.rules
        self._outcomes = self.games["outcome"]
        # NumPy zeroes and copies rows of bytes many times faster than it does records.
        self._byte_rows = [array.view(np.uint8).reshape(size, -1) for array in self._state[:4]]
        self._parameter_count = len(get_parameter_limits(config))
        self._doctrine = np.array([(config.doctrine or NEAREST_FIRST).to_row()])
        # `is_stepped` masks the slots for which `receive` returns a transition.
        terminated, truncated, self.is_stepped = np.zeros((3, size), np.bool_)
        self._step = Step(np.zeros(size, np.float32), terminated, truncated, self.is_stepped, {})

    def reset(self, slots: Ints, initial_conditions: InitialConditions) -> None:
        """Initial conditions without doctrine columns use the configured doctrine."""
        parameters, doctrines = initial_conditions.parameters, self._doctrine
        count = self._parameter_count
        if parameters.shape[1:] == (count + len(DOCTRINE_PARAMETERS),):
            parameters, doctrines = parameters[:, :count], parameters[:, count:].astype(np.float64)
        parameters = np.ascontiguousarray(parameters, np.float64)
        _require_shape("initial_conditions.parameters", parameters.shape, (len(slots), count))
        for rows in self._byte_rows:
            rows[slots] = 0
        slots = np.ascontiguousarray(slots, np.int64)
        kernels.reset_games(*self._state, slots, parameters, doctrines, self.game_observations)

    def send(self, actions: Floats) -> None:
        actions = reshape_actions(actions, self)
        np.equal(self._outcomes, Outcome.PLAYING.value, out=self.is_stepped)
        self.run_ticks(kernels.advance_games, *self._state, actions)

    def receive(self) -> Step:
        kernels.write_transitions(*self._state, self.game_observations, *self._step[:4])
        return self._expand_to_agents(self._step) if self.config.fleet else self._step

    def run_ticks(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """The last parameter of `kernel` is the maximum number of ticks to finish."""
        kernel(*arguments, self.config.ticks_per_decision)

    def _expand_to_agents(self, step: Step) -> Step:
        is_present = np.arange(self.agent_count) < self.games["aircraft_count"][:, np.newaxis]
        flags = np.array(step[1:4])[..., np.newaxis] & is_present
        terminated, truncated, acted = flags.reshape(3, -1)
        rewards = self.teams["reward"].astype(np.float32).ravel() * acted
        return Step(rewards, terminated, truncated, acted, faults={}, by_slot=step)

    def get_results(self, slots: Ints) -> EpisodeResults:
        games = self.games.take(slots)
        has_weapon = self.teams["release"][slots] == 0
        drawn_fire = (games["escape_launches"][:, : self.config.aircraft] * has_weapon).sum(axis=1)
        has_released = games["first_to_release"] >= 0
        is_success = games["outcome"] == Outcome.SUCCESS.value
        metrics = {
            "exposure_ratio": np.where(has_released, games["exposure_ratio"], np.nan),
            "drawn_fire": np.where(has_released, drawn_fire, np.nan),
            "drawn_fire_share": np.where(has_released & is_success, drawn_fire > 0, np.nan),
        }
        return EpisodeResults(is_success.astype(np.float64), metrics)

    def cancel_episodes(self) -> None:
        self._outcomes[self._outcomes == Outcome.PLAYING.value] = Outcome.IDLE.value

    def get_outcome(self, slot: int) -> str:
        """How the episode in this slot ended: "success", or why it failed."""
        return Outcome(self._outcomes[slot]).name.lower()


def reshape_actions(actions: Floats, agents: AgentGroup) -> Floats:
    """From a row for each agent to a row for each slot."""
    actions = np.ascontiguousarray(actions, np.float32)
    _require_shape("actions", actions.shape, (len(agents.observations), agents.spaces.action_size))
    return actions.reshape(agents.size, -1)


def _require_shape(name: str, actual: tuple[int, ...], expected: tuple[int, ...]) -> None:
    # Compiled code does not check its indices.
    if actual != expected:
        raise RingsparError(f"{name} must have shape {expected}, got {actual}")
