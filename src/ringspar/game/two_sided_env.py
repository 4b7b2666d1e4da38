"""A batch of games in which the defence is a side too, with an agent for each ship."""

from collections.abc import Sequence

import numpy as np

from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import AgentGroup, BatchedEnv, EpisodeResults, Step
from ringspar.game import two_sided_kernels as kernels
from ringspar.game.config import DEFENCE_SIDE
from ringspar.game.env import GameEnv, reshape_actions
from ringspar.game.spaces import get_defence_spaces
from ringspar.game.state import TURN, Outcome


class TwoSidedEnv(BatchedEnv):
    """A game pauses wherever a doctrine would decide, so one ship or the aircraft act at a time."""

    def __init__(self, game: GameEnv, main_side: str) -> None:
        config, size = game.config, game.size
        self._game, self._is_defence_main = game, main_side == DEFENCE_SIDE
        self._defence = AgentGroup(get_defence_spaces(config), size, config.max_ships, DEFENCE_SIDE)
        self._defence.is_built_in = np.zeros(size, np.bool_)
        self._defence.needs_action.fill(False)
        main, other = (self._defence, game) if self._is_defence_main else (game, self._defence)
        max_choices = config.time_limit * config.max_ships
        super().__init__(
            main.spaces,
            size,
            max_episode_steps=max_choices if self._is_defence_main else game.max_episode_steps,
            agent_count=main.agent_count,
            name=main.name,
        )
        self.observations, self.action_masks = main.observations, main.action_masks
        self.needs_action, self.is_built_in = main.needs_action, main.is_built_in
        self.other_sides = (other,)
        self._turns = turns = np.zeros(size, TURN)
        self._state = (
            game.games,
            game.teams,
            game.fleets,
            game.tracks,
            game.timers,
            game.rules,
            turns,
        )
        self._outcomes, self._is_paused = game.games["outcome"], turns["is_paused"]
        # These are [slot, agent].
        self._aircraft_need_action = game.needs_action.reshape(size, -1)
        self._ships_need_action = self._defence.needs_action.reshape(size, -1)
        self._has_decided = np.zeros_like(self._ships_need_action)

    def reset(self, slots: Ints, initial_conditions: InitialConditions) -> None:
        self._game.reset(slots, initial_conditions)
        self._clear_turns(slots)

    def send_other_sides(self, actions: Sequence[Floats]) -> None:
        self._other_actions = reshape_actions(actions[0], self.other_sides[0])

    def send(self, actions: Floats) -> None:
        own, other = reshape_actions(actions, self), self._other_actions
        self._was_playing = self._outcomes == Outcome.PLAYING.value
        kernels.apply_actions(
            *self._state, *(other, own) if self._is_defence_main else (own, other)
        )
        self._game.run_ticks(kernels.advance_turns, *self._state, self._defence.is_built_in)

    def receive(self) -> Step:
        is_unpaused = ~self._is_paused
        np.logical_and(self._was_playing, is_unpaused, out=self._game.is_stepped)
        self._aircraft_need_action[:] = is_unpaused[:, np.newaxis]
        aircraft = self._game.receive()
        defence = self._receive_defence((aircraft.by_slot or aircraft).ended)
        main, other = (defence, aircraft) if self._is_defence_main else (aircraft, defence)
        return main._replace(other_sides=(other,))

    def _receive_defence(self, ended: Bools) -> Step:
        """A ship's transition lasts until its next decision, or the end of the episode."""
        defence, weights = self._defence, self._game.config.reward
        kernels.write_ship_observations(
            *self._state, defence.observations, defence.action_masks, defence.needs_action
        )
        acted = self._has_decided & (self._ships_need_action | ended[:, np.newaxis])
        self._has_decided |= self._ships_need_action
        # The negated terminal reward of the aircraft, plus `win`. Holding fire adds decisions, so
        # with a negative reward it would gain from the discount alone.
        has_won = ended & (self._outcomes != Outcome.SUCCESS.value)
        rewards = has_won * np.float32(weights.win + weights.loss)
        by_slot = Step(rewards, ended, np.zeros_like(ended), acted.any(axis=1) | ended, {})
        ship_rewards = (acted * rewards[:, np.newaxis]).ravel()
        terminated = (acted & ended[:, np.newaxis]).ravel()
        return Step(ship_rewards, terminated, np.zeros_like(terminated), acted.ravel(), {}, by_slot)

    def get_results(self, slots: Ints) -> EpisodeResults:
        results = self._game.get_results(slots)
        return results._replace(success=1 - results.success) if self._is_defence_main else results

    def cancel_episodes(self) -> None:
        self._game.cancel_episodes()
        self._clear_turns(np.arange(self.size))

    def _clear_turns(self, slots: Ints) -> None:
        self._turns[slots] = 0
        self._aircraft_need_action[slots] = True
        self._ships_need_action[slots] = self._has_decided[slots] = False
