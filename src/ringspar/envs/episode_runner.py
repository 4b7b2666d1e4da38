"""Runs queued initial conditions on a batched environment, and records the episodes."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.core.episodes import NO_EPISODES, Ending, Episodes, concatenate_episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.metrics import get_return_metric
from ringspar.core.network_spec import NetworkSpec
from ringspar.envs.agent_history import AgentHistory
from ringspar.envs.contract import AgentGroup, BatchedEnv, EpisodeResults, Step, step_sides
from ringspar.envs.lineup import Lineup
from ringspar.envs.players import Opponent
from ringspar.errors import RingsparError


class EpisodeRunner:
    """Assigns queued initial conditions to idle slots."""

    def __init__(
        self,
        env: BatchedEnv,
        specs: Mapping[int, NetworkSpec | None] = {0: None},
        opponents: Mapping[int, Opponent] = {},
        rng: np.random.Generator | None = None,
    ) -> None:
        """The caller plays the sides whose indices are in `specs`, with the history of each spec.

        `opponents` are by id, and may be replaced at any time. They sample from `rng`.
        """
        self.env, self.opponents, self._rng = env, opponents, rng or np.random.default_rng(0)
        self._sides = sides = env.sides
        self._histories = {side: AgentHistory(sides[side], spec) for side, spec in specs.items()}
        self._lineups = [
            Lineup(agents, side, has_caller=side in specs)
            for side, agents in enumerate(sides if env.other_sides else ())
        ]
        self.queued_count = self.ended_count = self._started_count = 0
        self._queue: deque[InitialConditions] = deque()
        self._regions, self.lengths, self._episode_indices = np.zeros((3, env.size), np.int64)
        self._returns = np.zeros((len(sides), env.size))
        self._ended_batches: list[tuple[Ints, Episodes]] = []
        self.cancel_episodes()

    def cancel_episodes(self) -> None:
        """Make every slot idle, so that no episode counts unless this runner started it."""
        self.env.cancel_episodes()
        self._idle_slots: Ints = np.arange(self.env.size)

    @property
    def running_count(self) -> int:
        return self.env.size - len(self._idle_slots)

    @property
    def is_done(self) -> bool:
        return not self.running_count and not self.queued_count

    @property
    def is_ready(self) -> bool:
        """False while every running episode waits for its simulator, and none can start."""
        return bool(self._queue and len(self._idle_slots)) or self.env.is_ready

    def enqueue_conditions(self, conditions: InitialConditions) -> None:
        self._queue.append(conditions)
        self.queued_count += len(conditions)

    def start_episodes(self) -> None:
        """Start an episode in each idle slot, until the queue is empty."""
        while self._queue and len(self._idle_slots):
            batch = self._queue.popleft()
            count = min(len(batch), len(self._idle_slots))
            if count < len(batch):
                self._queue.appendleft(batch[count:])
            slots, self._idle_slots = self._idle_slots[:count], self._idle_slots[count:]
            self.queued_count -= count
            self._regions[slots] = batch.regions[:count]
            self._episode_indices[slots] = self._started_count + np.arange(count)
            self._started_count += count
            self._returns[:, slots] = self.lengths[slots] = 0
            for lineup in self._lineups:
                lineup.assign_players(slots, batch.get_matchups()[:count], self.opponents)
            self.env.reset(slots, batch[:count])
            for history in self._histories.values():
                history.clear_slots(slots)

    def get_inputs(self, side: int = 0) -> Floats:
        """Each agent's observation, with its history."""
        return self._histories[side].get_inputs()

    def step(self, *actions: Floats) -> Step:
        """Takes an array for each side in `specs`, and overwrites its opponents' rows."""
        for agents in self._sides:
            masks = agents.action_masks
            if masks.size and np.count_nonzero(masks) < masks.size:
                self._check_masks(agents)
        for (side, history), side_actions in zip(self._histories.items(), actions, strict=True):
            history.push_actions(side_actions, self._sides[side].needs_action)
        step = self._step_sides(actions) if self._lineups else self.env.step(*actions)
        by_slot = step.by_slot or step
        if len(by_slot.rewards) != self.env.size:
            raise RingsparError(f"Step, or its by_slot, must have {self.env.size} rows")
        self._returns[0] += by_slot.rewards
        self.lengths += by_slot.acted
        (ended,) = by_slot.ended.nonzero()
        if len(ended):
            self.ended_count += len(ended)
            self._record_episodes(ended, self.env.get_results(ended))
        if step.faults:
            endings = np.full(len(step.faults), Ending.FAULTED)
            results = EpisodeResults(np.full(len(step.faults), np.nan), {}, endings)
            self._record_episodes(np.array(list(step.faults)), results)
        return step

    def _step_sides(self, callers_actions: tuple[Floats, ...]) -> Step:
        given = dict(zip(self._histories, callers_actions, strict=True))
        actions = [given.get(side, lineup.actions) for side, lineup in enumerate(self._lineups)]
        is_running = np.ones(self.env.size, np.bool_)
        is_running[self._idle_slots] = False
        for lineup, side_actions in zip(self._lineups, actions, strict=True):
            lineup.write_actions(side_actions, is_running, self._rng)
        step = step_sides(self.env, actions)
        others = []
        for side, other in enumerate(step.other_sides, start=1):
            self._returns[side] += (other.by_slot or other).rewards
            others.append(self._lineups[side].filter_step(other))
        step = step._replace(by_slot=step.by_slot or step, other_sides=tuple(others))
        return self._lineups[0].filter_step(step)

    def _check_masks(self, agents: AgentGroup) -> None:
        """An agent whose action is not read may have any mask."""
        is_read = agents.needs_action.reshape(agents.size, -1).copy()
        is_read[self._idle_slots] = False
        agents.action_codec.check_masks(agents.action_masks[is_read.ravel()])

    def _record_episodes(self, slots: Ints, results: EpisodeResults) -> None:
        totals = self._regions[slots], self._returns[0, slots], self.lengths[slots]
        endings = np.zeros(len(slots)) if results.endings is None else results.endings
        columns = results.success, endings, *results.metrics.values()
        if (shapes := set(map(np.shape, columns))) != {slots.shape}:
            raise RingsparError(f"get_results must have the shape {slots.shape}, got {shapes}")
        # A copy, because the environment may reuse its arrays.
        success, endings, *values = np.array(columns, np.float64)
        metrics = {
            get_return_metric(agents.name): np.where(endings == Ending.FAULTED, np.nan, row[slots])
            for agents, row in zip(self._sides[1:], self._returns[1:], strict=True)
        } | dict(zip(results.metrics, values, strict=True))
        episodes = Episodes(*totals, success, endings.astype(np.int64), metrics)
        self._ended_batches.append((self._episode_indices[slots], episodes))
        self._idle_slots = np.concatenate([self._idle_slots, slots])

    def discard_episodes(self, slot_mask: Bools) -> Ints:
        """Discard episodes in `slot_mask`, as many as the queue can replace. Returns the slots."""
        # The simulator would keep stepping a slot that was not reset before its next step.
        spare_count = max(self.queued_count - len(self._idle_slots), 0)
        slots = np.setdiff1d(slot_mask.nonzero()[0], self._idle_slots)[:spare_count]
        self.ended_count += len(slots)
        self._idle_slots = np.concatenate([self._idle_slots, slots])
        return slots

    def take_episodes(self) -> Episodes:
        """The episodes that ended or faulted since the last call, in the order they started."""
        if not self._ended_batches:
            return NO_EPISODES
        indices, batches = zip(*self._ended_batches, strict=True)
        self._ended_batches = []
        order = np.concatenate(indices).argsort()
        episodes = concatenate_episodes(batches).select_rows(order)
        return self.env.revise_episodes(episodes).validate_results()
