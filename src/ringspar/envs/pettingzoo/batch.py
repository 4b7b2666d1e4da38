"""A batch of separate PettingZoo games, stepped serially."""

import copy
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ringspar.core.arrays import Floats, Ints
from ringspar.core.codec import ObservationCodec
from ringspar.core.episodes import Ending, Episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import AgentGroup, EpisodeResults, Step
from ringspar.envs.faults import ENV_EXCEPTIONS, FailureCounter, InstanceLimitError, describe_error
from ringspar.envs.gymnasium_base import AdaptedEnv, ResetOptions, iterate_resets
from ringspar.envs.instance_index import release_index
from ringspar.envs.outcomes import EpisodeReport, OutcomeReader, collect_results
from ringspar.envs.pettingzoo.agents import AgentState
from ringspar.envs.pettingzoo.drivers import Driver, Update
from ringspar.envs.pettingzoo.factory import PettingZooFactory
from ringspar.envs.pettingzoo.sides import SideLayout, read_sides
from ringspar.envs.step_results import read_reward
from ringspar.envs.watchdog import EnvTimeout, Watchdog
from ringspar.errors import RingsparError

_MAX_REWARD = float(np.finfo(np.float32).max)
_MAX_PROBE_STEPS = 64


class GameAgents(AgentGroup):
    states: list[AgentState]

    def get_raw_observation(self, agent: int) -> Any:
        return copy.deepcopy(self.states[agent].raw_observation)  # a script may change it

    def get_agent_id(self, agent: int) -> Any:
        return self.states[agent].name


class _Slot:
    def __init__(self, index: int, agents: list[AgentState]) -> None:
        self.index, self.agents = index, {agent.name: agent for agent in agents}
        self.driver: Driver | None = None
        self.acting_agents: list[AgentState] = []  # empty in an idle slot
        self.returns: list[float] = []  # by side
        self.length = 0
        self.is_terminated = self.has_faulted = False
        self.report, self.ending = EpisodeReport(np.nan, {}), Ending.COMPLETE


class PettingZooBatchedEnv(GameAgents, AdaptedEnv):
    outcome_reader: OutcomeReader

    def __init__(
        self,
        factory: PettingZooFactory,
        size: int,
        side_table: Mapping[str, Sequence[str]] = {},
        main_side: str | None = None,
    ) -> None:
        self._factory, config = factory, factory.config
        self._watchdog = Watchdog(config.step_timeout_seconds)
        self.failure_counter = FailureCounter(factory.env_id, size)
        self.outcome_reader = OutcomeReader()
        self._faults: dict[int, str] = {}
        self._slots = [_Slot(0, [])]
        self._slots[0].driver = driver = factory.make_driver()
        try:
            self.is_turn_based = driver.is_turn_based
            if driver.is_turn_based and config.action_repeat > 1:
                raise RingsparError(
                    f"env.action_repeat applies to a parallel game; {factory.env_id} is turn-based"
                )
            self._allocate_sides(read_sides(driver.game, side_table, main_side), size)
            self._slots[0].driver = driver
            self._detect_separate_masks()
            for slot in self._slots[1:]:
                try:
                    slot.driver = factory.make_driver()
                except RingsparError as error:
                    raise InstanceLimitError(str(error)) from error.__cause__
        except BaseException:
            self.close()
            raise

    def reset(self, slots: Ints, conditions: InitialConditions) -> None:
        for index, seed, options in iterate_resets(slots, conditions, self._factory.config):
            self._reset_slot(self._slots[index], seed, options)
        self._validate_rows("reset")

    def send_other_sides(self, actions: Sequence[Floats]) -> None:
        self._unit_actions[1:] = actions

    def send(self, actions: Floats) -> None:
        self._unit_actions[0] = actions

    def receive(self) -> Step:
        self._rewards.fill(0)
        self._flags.fill(False)
        self._slot_flags.fill(False)
        actions = [
            group.action_codec.decode_rows(unit_actions)
            for group, unit_actions in zip(self.groups, self._unit_actions, strict=True)
        ]
        running_slots = [slot for slot in self._slots if slot.acting_agents]
        self._needs_action.fill(False)
        for slot in running_slots:
            try:
                self._step_slot(slot, actions)
            except ENV_EXCEPTIONS as error:
                self._abort_episode(slot, "step", error)
        self._validate_rows("step")
        for slot in running_slots:
            if slot.index not in self._faults:
                self._slot_flags[2, slot.index] = True
                if not slot.acting_agents:
                    self._end_episode(slot)
        self._slot_rewards[:] = self._unreported_rewards
        self._unreported_rewards.fill(0)
        return self._step.with_faults(self.take_faults()) if self._faults else self._step

    def get_results(self, slots: Ints) -> EpisodeResults:
        ended = [self._slots[index] for index in slots.tolist()]
        endings = np.array([slot.ending for slot in ended], np.int64)
        return collect_results([slot.report for slot in ended], endings)

    def revise_episodes(self, episodes: Episodes) -> Episodes:
        return self.outcome_reader.revise_episodes(episodes)

    def get_instance(self) -> Any:
        return self.list_drivers()[0].game

    def list_drivers(self) -> list[Driver]:
        return [slot.driver for slot in self._slots if slot.driver]

    def collect_deviations(self) -> dict[str, str]:
        return dict(ChainMap(*(driver.deviations for driver in self.list_drivers())))

    def cancel_episodes(self) -> None:
        for slot in self._slots:
            slot.acting_agents = []
        self._needs_action.fill(False)
        self._unreported_rewards.fill(0)
        self._faults = {}

    def close(self) -> None:
        for slot in self._slots:
            self._close_game(slot)
        self._watchdog.close()

    def _allocate_sides(self, layouts: list[SideLayout], size: int) -> None:
        self._action_repeat = self._factory.config.action_repeat
        main, *others = [
            (spaces.model_copy(update={"action_repeat": self._action_repeat}), len(agents), name)
            for name, agents, spaces, _ in layouts
        ]
        limit = self._factory.max_episode_steps
        super().__init__(main[0], size, max_episode_steps=limit, agent_count=main[1], name=main[2])
        other_sides = [GameAgents(spaces, size, count, name) for spaces, count, name in others]
        self.groups, self.other_sides = [self, *other_sides], tuple(other_sides)
        self.precision_loss = next(filter(None, (side.precision_loss for side in layouts)), None)
        self._codecs = [ObservationCodec(group.spaces) for group in self.groups]
        self._mask_columns = [group.spaces.mask_columns for group in self.groups]
        self._reward_weights = [1 / group.agent_count for group in self.groups]
        self._unit_actions = [
            np.zeros((len(group.observations), group.spaces.action_size), np.float32)
            for group in self.groups
        ]
        # The sides' arrays are views of these, so that one call clears them all.
        offsets = list(accumulate((len(group.observations) for group in self.groups), initial=0))
        self._rewards = np.zeros(offsets[-1], np.float32)
        self._flags = np.zeros((3, offsets[-1]), np.bool_)
        self._terminated, self._truncated, self._acted = self._flags
        self._needs_action = np.zeros(offsets[-1], np.bool_)
        self._slot_rewards = np.zeros((len(layouts), size), np.float32)
        self._unreported_rewards = np.zeros((len(layouts), size))  # a reset can give rewards too
        self._slot_flags = np.zeros((3, size), np.bool_)
        steps = []
        for side, (start, stop) in enumerate(pairwise(offsets)):
            group, codec = self.groups[side], self._codecs[side]
            group.step_timeout_seconds = self._watchdog.timeout_seconds
            group.needs_action = self._needs_action[start:stop]
            group.states = [
                AgentState(name, group, codec, side, row, start + row)
                for row, name in enumerate(layouts[side].agents * size)
            ]
            terminated, truncated, acted = self._slot_flags
            by_slot = Step(self._slot_rewards[side], terminated, truncated, acted, {})
            terminated, truncated, acted = self._flags[:, start:stop]
            steps.append(Step(self._rewards[start:stop], terminated, truncated, acted, {}, by_slot))
        self._step = steps[0]._replace(other_sides=tuple(steps[1:]))
        self._slots = [
            _Slot(index, [agent for group in self.groups for agent in _get_states(group, index)])
            for index in range(size)
        ]

    def _detect_separate_masks(self) -> None:
        """Play until each side that may have a mask outside its observation has had a turn."""
        groups = [g for g in self.groups if g.spaces.branch_sizes and not g.spaces.mask_columns]
        if not groups:
            return
        options = self._factory.config.default_options
        rng, unseen_groups = np.random.default_rng(0), groups
        self._reset_slot(self._slots[0], 0, options or None)
        self._validate_rows("reset")
        for _ in range(_MAX_PROBE_STEPS):
            unseen_groups = [group for group in unseen_groups if not group.needs_action.any()]
            if not (unseen_groups and self._slots[0].acting_agents):
                break
            self._unit_actions = [
                group.action_codec.sample_actions(rng, group.action_masks) for group in self.groups
            ]
            self.receive()
        self.cancel_episodes()  # the first episode reports any fault
        for group in groups:
            has_mask = any(agent.has_separate_mask for agent in group.states)
            group.spaces = group.spaces.model_copy(update={"has_separate_mask": has_mask})

    def _reset_slot(self, slot: _Slot, seed: int, options: ResetOptions) -> None:
        self._clear_agents(slot)
        slot.returns, slot.length = [0.0] * len(self.groups), 0
        try:
            slot.driver = slot.driver or self._factory.make_driver()
            self._apply_updates(slot, self._watchdog.call(slot.driver.reset, seed, options))
            if not slot.acting_agents:
                raise RingsparError("agents is empty: set it to a copy of possible_agents")
        except ENV_EXCEPTIONS as error:
            self._abort_episode(slot, "reset", error)

    def _step_slot(self, slot: _Slot, side_actions: list[list[Any]]) -> None:
        """Step the game until an agent needs an action, or the episode ends."""
        assert slot.driver
        if self._action_repeat > 1:
            self._repeat_actions(slot, slot.driver, side_actions)
            return
        actions = {}
        for agent in slot.acting_agents:
            actions[agent.name] = agent.action = side_actions[agent.side][agent.row]
        slot.length += 1
        is_last = slot.length >= self.max_episode_steps
        self._apply_updates(slot, self._watchdog.call(slot.driver.step, actions, is_last))

    def _repeat_actions(self, slot: _Slot, driver: Driver, side_actions: list[list[Any]]) -> None:
        """Each agent counts its own repeats, as a Policy does."""
        for agent in slot.acting_agents:
            if agent.action is None:
                agent.action = side_actions[agent.side][agent.row]
                agent.unit_action = self._unit_actions[agent.side][agent.row].copy()
                agent.repeats_left = self._action_repeat - 1
        while slot.acting_agents and all(agent.action is not None for agent in slot.acting_agents):
            actions = {agent.name: copy.deepcopy(agent.action) for agent in slot.acting_agents}
            slot.length += 1
            is_last = slot.length >= self.max_episode_steps
            self._apply_updates(slot, self._watchdog.call(driver.step, actions, is_last))

    def _apply_updates(self, slot: _Slot, updates: list[Update]) -> None:
        slot.acting_agents, slot.is_terminated = [], True
        for name, observation, reward, terminated, truncated, info in updates:
            if (agent := slot.agents.get(name)) is None:
                raise RingsparError(f"expected the agent {name!r:.60} to be in possible_agents")
            is_finished, index = terminated or truncated, agent.index
            if observation is not None or not is_finished:
                agent.write_observation(observation, info, is_finished)
            if type(reward) is not int and type(reward) is not float:
                reward = float(reward) if isinstance(reward, np.floating) else read_reward(reward)
            if reward:
                if not abs(reward) <= _MAX_REWARD:
                    raise RingsparError(
                        f"expected the reward to be finite as float32, got {reward}"
                    )
                share = reward * self._reward_weights[agent.side]
                slot.returns[agent.side] += share
                self._unreported_rewards[agent.side, slot.index] += share
            if is_finished:
                agent.final_info = info or agent.final_info
                slot.is_terminated &= terminated
            else:
                slot.acting_agents.append(agent)
            if agent.action is not None:
                agent.reward += reward
                if agent.repeats_left and not is_finished and agent.is_action_allowed():
                    agent.repeats_left -= 1
                    continue
                self._rewards[index], self._acted[index] = agent.reward, True
                agent.action, agent.reward = None, 0.0
                if is_finished:
                    self._terminated[index], self._truncated[index] = terminated, truncated
            if not is_finished:
                self._needs_action[index] = True

    def _validate_rows(self, method: str) -> None:
        """Copy the masks that are in the observations, and abort episodes with invalid rows."""
        for group, codec, columns in zip(
            self.groups, self._codecs, self._mask_columns, strict=True
        ):
            rows, masks, action_codec = group.observations, group.action_masks, group.action_codec
            is_valid = np.count_nonzero(np.isfinite(rows)) == rows.size
            if columns:
                masks[:] = rows[:, columns]
                is_valid &= not np.count_nonzero(masks != rows[:, columns])
            if is_valid and np.count_nonzero(masks) < masks.size:
                is_valid = not np.count_nonzero(
                    action_codec.find_empty_branches(masks)[group.needs_action]
                )
            for agent in () if is_valid else group.states:
                try:
                    codec.check_finite(row := rows[agent.row])
                    if group.needs_action[agent.row] and masks.size:
                        mask = (
                            action_codec.read_masks(row[columns]) if columns else masks[agent.row]
                        )
                        action_codec.check_masks(mask)
                except RingsparError as error:
                    slot = self._slots[agent.row // group.agent_count]
                    self._abort_episode(slot, method, RingsparError(f"for {agent.name}, {error}"))

    def _end_episode(self, slot: _Slot) -> None:
        infos = [agent.final_info for agent in _get_states(self, slot.index)]
        try:
            for agent in slot.agents.values():
                if agent.action is not None:
                    raise RingsparError(
                        f"expected {agent.name} to stay in agents until step(None) removes it"
                    )
            slot.report = self.outcome_reader.read_report(infos, slot.returns, slot.is_terminated)
        except Exception as error:
            self._abort_episode(slot, "step", error)
            return
        is_at_limit = slot.length >= self.max_episode_steps and not slot.is_terminated
        is_complete = self._factory.time_limit or not is_at_limit
        slot.ending = Ending.COMPLETE if is_complete else Ending.DEFAULT_TIME_LIMIT
        self._slot_flags[0 if slot.is_terminated else 1, slot.index] = True
        slot.has_faulted = False
        self.failure_counter.record_completion()

    def _abort_episode(self, slot: _Slot, method: str, error: BaseException) -> None:
        cause, is_timeout = f"in {method}, {describe_error(error)}", isinstance(error, EnvTimeout)
        # A reset clears most faults. After a timeout or a repeated fault, replace the instance.
        if is_timeout or slot.has_faulted:
            self._close_game(slot)
        slot.has_faulted, self._faults[slot.index] = True, cause
        self._clear_agents(slot)
        self._slot_flags[:, slot.index] = False
        for agent in slot.agents.values():
            self.groups[agent.side].observations[agent.row] = self._rewards[agent.index] = 0
            self._flags[:, agent.index] = False
        self.failure_counter.record_fault(cause, 1, is_timeout=is_timeout)

    def _clear_agents(self, slot: _Slot) -> None:
        slot.acting_agents, self._unreported_rewards[:, slot.index] = [], 0
        for agent in slot.agents.values():
            agent.action, agent.reward, agent.final_info = None, 0.0, None
            self._needs_action[agent.index] = False

    def _close_game(self, slot: _Slot) -> None:
        driver, slot.driver = slot.driver, None
        if driver:
            with suppress(*ENV_EXCEPTIONS):  # a broken simulator may fail to close
                self._watchdog.call(driver.game.close)
            release_index(driver.game)


def _get_states(group: GameAgents, slot: int) -> list[AgentState]:
    return group.states[slot * group.agent_count : (slot + 1) * group.agent_count]
