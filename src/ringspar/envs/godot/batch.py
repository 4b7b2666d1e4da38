"""Copies of a game, each in its own engine, as one batch.

An engine steps all of its agents together, and restarts each one itself after `done`. It can reset
them only all at once. So every agent always gets the caller's action, and a slot only selects the
steps that count: those from a true start of the agent's episode to its end.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ringspar.config.model import Config
from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.core.codec import ObservationCodec
from ringspar.core.episodes import Ending, Episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.spaces import Spaces
from ringspar.envs.contract import AgentGroup, BatchedEnv, EpisodeResults, Step, allocate_step
from ringspar.envs.factory import DEFAULT_TIME_LIMIT
from ringspar.envs.faults import FailureCounter
from ringspar.envs.godot.engine import Engine, EngineTimeoutError, close_engines, wait_for_input
from ringspar.envs.godot.protocol import Game, GameCodec, Message, Reply, parse_env_info
from ringspar.envs.outcomes import EpisodeReport, OutcomeReader, collect_results
from ringspar.errors import RingsparError

_MAX_WAIT_SECONDS = 1.0  # of one `receive`; a slower engine's reply is read by a later one


class _EngineAgents(AgentGroup):
    def get_raw_observation(self, agent: int) -> Any:
        return _unflatten_observation(self.spaces, self.observations[agent])


class _Copy:
    """One engine and its slots."""

    def __init__(self, engine: Engine, index: int, game: Game) -> None:
        self.engine, self._index, self._game = engine, index, game
        self.slots = index * game.slot_count + np.arange(game.slot_count)
        self.assign_agents(0)
        self.is_at_start: Bools = np.zeros(game.agent_count, np.bool_)  # of an episode
        self.is_playing: Bools = np.zeros(game.agent_count, np.bool_)  # an episode that counts
        self.has_just_reset = False
        self.final_infos: dict[int, dict[str, Any]] = {}  # by agent

    def assign_agents(self, shift: int) -> None:
        """Set each agent's slot and, by side, its row. No slot may be running."""
        self.agent_slots: Ints = np.resize(np.roll(self.slots, shift), self._game.agent_count)
        self.rows: list[Ints] = [
            self._index * count + np.roll(np.arange(count), shift % len(self.slots))
            for count in (len(side.agents) for side in self._game.sides)
        ]


class GodotBatchedEnv(_EngineAgents, BatchedEnv):
    has_distinct_slots = True  # each agent has its own position in a scene, and each copy its seed

    def __init__(self, config: Config, game: Game, engines: list[Engine]) -> None:
        """An engine that is not connected is started when one of its slots is first reset."""
        self._config, self.game, self._codec = config, game, GameCodec(game)
        size, (main, *others) = len(engines) * game.slot_count, game.sides
        super().__init__(
            main.spaces,
            size,
            max_episode_steps=config.env.max_episode_steps or DEFAULT_TIME_LIMIT,
            agent_count=len(main.agents) // game.slot_count,
            name=main.name,
        )
        self.other_sides = tuple(
            _EngineAgents(side.spaces, size, len(side.agents), side.name) for side in others
        )
        for side in self.sides:
            side.step_timeout_seconds = config.env.step_timeout_seconds
        self._copies = [_Copy(engine, index, game) for index, engine in enumerate(engines)]
        self._side_agents = [np.array(side.agents) for side in game.sides]
        self._actions = [
            np.zeros((len(side.observations), side.spaces.action_size), np.float32)
            for side in self.sides
        ]
        # A slot is pending from its reset until its agents are at the start of an episode.
        self._is_pending, self._is_running = np.zeros((2, size), np.bool_)
        self._seeds, self._lengths, self._endings = np.zeros((3, size), np.int64)
        self._returns = np.zeros((len(game.sides), size))
        self._reports = [EpisodeReport(np.nan, {})] * size
        self._outcome_reader = OutcomeReader()
        self._failure_counter = FailureCounter(config.scenario, size)
        self._faults: dict[int, str] = {}
        self._awaited: list[_Copy] = []
        # Until a reset shows otherwise: whether the game reports its reset as `done`.
        self._is_reset_reported = True

    def reset(self, slots: Ints, initial_conditions: InitialConditions) -> None:
        self._is_pending[slots], self._is_running[slots] = True, False
        self._seeds[slots] = initial_conditions.seeds
        for index in np.unique(slots // self.game.slot_count).tolist():
            copy = self._copies[index]
            copy.is_playing &= self._is_running[copy.agent_slots]
            self._start_episodes(copy)

    def send_other_sides(self, actions: Sequence[Floats]) -> None:
        self._actions[1:] = actions

    def send(self, actions: Floats) -> None:
        self._actions[0], self._awaited = actions, []
        # The first episodes wait for every engine, so that a score does not depend on timing.
        is_starting = not self._is_running.any() and any(
            copy.engine.expected_type == "env_info" for copy in self._copies
        )
        for copy in self._copies:
            engine, is_pending = copy.engine, self._is_pending[copy.slots]
            if engine.expected_type or not (copy.is_playing.any() or is_pending.any()):
                continue
            with self._handle_faults(copy):
                if not engine.is_started:
                    engine.start(int(self._seeds[copy.slots[is_pending][0]]))
                elif copy.is_playing.any():
                    copy.is_at_start.fill(False)
                    engine.send_request(self._build_action_message(copy), "step")
                    self._awaited.append(copy)
                elif not is_starting:
                    engine.send_request({"type": "reset"}, "reset")
                    self._awaited.append(copy)

    def receive(self) -> Step:
        step = allocate_step(self.sides, has_by_slot=True).with_faults(self._faults)
        steps = [step, *step.other_sides]
        busy = [copy for copy in self._copies if copy.engine.expected_type]
        awaited, deadline = self._awaited or busy, time.monotonic() + _MAX_WAIT_SECONDS
        while True:
            for copy in busy:
                with self._handle_faults(copy):
                    if message := copy.engine.poll_reply():
                        self._apply_message(copy, message, steps)
            busy = [copy for copy in busy if copy.engine.expected_type]
            if time.monotonic() > deadline or not any(copy in busy for copy in awaited):
                break
            wait_for_input(copy.engine for copy in busy)
        for copy in self._copies:
            self._start_episodes(copy)
        self._faults = {}
        return step

    def get_results(self, slots: Ints) -> EpisodeResults:
        return collect_results([self._reports[slot] for slot in slots], self._endings[slots])

    def revise_episodes(self, episodes: Episodes) -> Episodes:
        return self._outcome_reader.revise_episodes(episodes)

    def cancel_episodes(self) -> None:
        self._is_pending[:] = self._is_running[:] = False
        self._faults = {}
        for copy in self._copies:
            copy.is_playing[:] = copy.is_at_start[:] = False

    def close(self) -> None:
        close_engines([copy.engine for copy in self._copies])

    def _build_action_message(self, copy: _Copy) -> Message:
        parts = zip(self.sides, self._actions, copy.rows, strict=True)
        fields = [side.action_codec.decode_fields(actions[rows]) for side, actions, rows in parts]
        return self._codec.build_action_message(fields)

    def _start_episodes(self, copy: _Copy) -> None:
        """Start the pending slots together, or not at all, so that a copy can become idle."""
        is_pending = self._is_pending[copy.agent_slots]
        if is_pending.any() and copy.is_at_start[is_pending].all():
            slots = copy.agent_slots[is_pending]
            self._is_pending[slots], self._is_running[slots] = False, True
            self._returns[:, slots] = self._lengths[slots] = 0
            copy.is_playing |= is_pending
            is_pending.fill(False)
        needs_action = ~is_pending & (not copy.engine.expected_type)
        for side, agents, rows in zip(self.sides, self._side_agents, copy.rows, strict=True):
            side.needs_action[rows] = needs_action[agents]

    def _apply_message(self, copy: _Copy, message: Message, steps: list[Step]) -> None:
        if message["type"] == "env_info":
            if parse_env_info(message, self._config.league.main_side) != self.game:
                raise RingsparError("the game's agents or spaces differ from those it had at first")
            return
        reply, is_reset = self._codec.parse_reply(message), message["type"] == "reset"
        if is_reset:  # so that a few episodes do not always go to the same agents
            copy.assign_agents(int(self._seeds[copy.slots[0]]))
        for side, observations, rows in zip(self.sides, reply.observations, copy.rows, strict=True):
            side.observations[rows] = observations
            if columns := side.spaces.mask_columns:
                masks = observations[:, columns] != 0
                side.action_masks[rows] = side.action_codec.fill_empty_branches(masks)
        # A game with several sides is always reset, as under Godot RL's multi-agent trainer.
        copy.is_at_start[:] = is_reset or (reply.done & (not self.other_sides))
        is_first_step, copy.has_just_reset = copy.has_just_reset, is_reset
        if is_first_step and not is_reset:
            self._is_reset_reported &= bool(reply.done.all())
            if self._is_reset_reported:
                return
        if copy.is_playing.any():
            self._record_step(copy, reply, steps)

    def _record_step(self, copy: _Copy, reply: Reply, steps: list[Step]) -> None:
        acted, slots = copy.is_playing, copy.slots[self._is_running[copy.slots]]
        self._lengths[slots] += 1
        rewards, terminated = reply.rewards * acted, reply.done & acted
        is_at_limit = self._lengths[copy.agent_slots] >= self.max_episode_steps
        truncated = acted & ~terminated & is_at_limit
        copy.is_playing = acted & ~terminated & ~truncated
        is_truncated_by_slot = {}
        for agent in (terminated | truncated).nonzero()[0].tolist():
            copy.final_infos[agent] = reply.infos.get(agent, {})
            is_in_slot = copy.agent_slots == (slot := int(copy.agent_slots[agent]))
            if not copy.is_playing[is_in_slot].any():
                is_truncated_by_slot[slot] = bool(truncated[is_in_slot].any())
        for index, (step, agents) in enumerate(zip(steps, self._side_agents, strict=True)):
            rows, by_slot = copy.rows[index], step.by_slot
            step.rewards[rows], step.acted[rows] = rewards[agents], acted[agents]
            step.terminated[rows], step.truncated[rows] = terminated[agents], truncated[agents]
            assert by_slot
            by_slot.rewards[slots] = step.rewards.reshape(self.size, -1)[slots].mean(1)
            by_slot.acted[slots] = True
            for slot, is_truncated in is_truncated_by_slot.items():
                by_slot.terminated[slot], by_slot.truncated[slot] = not is_truncated, is_truncated
            self._returns[index, slots] += by_slot.rewards[slots]
        for slot, is_truncated in is_truncated_by_slot.items():
            self._end_episode(copy, slot, is_truncated=is_truncated)

    def _end_episode(self, copy: _Copy, slot: int, *, is_truncated: bool) -> None:
        agents = self._side_agents[0]
        infos = [copy.final_infos[i] for i in agents[copy.agent_slots[agents] == slot].tolist()]
        returns = self._returns[:, slot].tolist()
        self._reports[slot] = self._outcome_reader.read_report(infos, returns, not is_truncated)
        is_cut = is_truncated and not self._config.env.max_episode_steps
        self._endings[slot] = Ending.DEFAULT_TIME_LIMIT if is_cut else Ending.COMPLETE
        self._is_running[slot] = False
        self._failure_counter.record_completion()

    @contextmanager
    def _handle_faults(self, copy: _Copy) -> Iterator[None]:
        """An error ends the copy's episodes and its process. The next reset starts another."""
        try:
            yield
        except RingsparError as error:
            copy.engine.stop()
            slots = copy.slots[(self._is_running | self._is_pending)[copy.slots]]
            self._is_pending[slots] = self._is_running[slots] = False
            copy.is_playing[:] = copy.is_at_start[:] = False
            self._faults.update(dict.fromkeys(slots.tolist(), str(error)))
            is_timeout = isinstance(error, EngineTimeoutError)
            self._failure_counter.record_fault(str(error), len(slots), is_timeout=is_timeout)


def _unflatten_observation(spaces: Spaces, row: Floats) -> dict[str | int, Any]:
    return {
        leaf.field.path[0]: leaf.read_values(row[None]).reshape(leaf.field.shape).copy()
        for leaf in ObservationCodec(spaces).field_codecs
    }
