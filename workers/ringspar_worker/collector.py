"""Steps the training environments with exploration noise."""

from collections.abc import Callable, Mapping

import numpy as np

from ringspar.core.arrays import Bools, Floats, Ints
from ringspar.core.network_spec import NetworkSpec
from ringspar.d4pg.hyperparameters import Hyperparameters
from ringspar.d4pg.noise import OrnsteinUhlenbeckNoise
from ringspar.d4pg.replay import StepBatch
from ringspar.envs.contract import AgentGroup, BatchedEnv, Step
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar_worker.early_truncation import EarlyTruncation

type ActionFunction = Callable[[Floats, Bools, np.random.Generator], Floats]  # as Learner.act


class _SideCollector:
    """Selects one side's actions, and pairs them with the steps that complete them."""

    def __init__(
        self, agents: AgentGroup, hyperparameters: Hyperparameters, rng: np.random.Generator
    ) -> None:
        self._agents, self._codec, self._rng = agents, agents.action_codec, rng
        # Each agent's observation, mask and action at the last send at which it needed an action.
        self._observations = np.zeros_like(agents.observations)
        self._masks = agents.action_masks.copy()
        self._actions = np.zeros((len(agents.observations), agents.spaces.action_size), np.float32)
        self.interrupted = np.zeros((agents.size, agents.agent_count), np.bool_)
        self.noise = OrnsteinUhlenbeckNoise(
            self._codec,
            len(self._actions),
            scales=hyperparameters.noise,
            correlation_steps=hyperparameters.noise_memory,
            rng=self._rng,
        )

    def select_actions(self, policy: ActionFunction | None, inputs: Floats) -> Floats:
        agents, acting_count = self._agents, np.count_nonzero(self._agents.needs_action)
        if not acting_count:
            return self._actions
        # A scalar mask is faster.
        needs_action = acting_count == len(self._actions) or agents.needs_action[:, None]
        self.noise.step(needs_action)
        if policy:
            actions = policy(inputs, agents.action_masks, self._rng)
            actions[np.isnan(actions)] = 0  # until the next update restores non-finite weights
            actions = self.noise.perturb_actions(actions, agents.action_masks)
        else:
            actions = self.noise.get_random_actions(agents.action_masks)
        np.copyto(self._observations, agents.observations, where=needs_action)
        np.copyto(self._actions, actions, where=needs_action)
        if self._codec.branch_count:
            np.copyto(self._masks, agents.action_masks, where=needs_action)
        return self._actions

    def build_batch(self, step: Step, abandoned_slots: list[int]) -> StepBatch:
        """In an abandoned slot, an agent that has not acted loses its pending transitions."""
        interrupted, self.interrupted = self.interrupted, np.zeros(self.interrupted.shape, bool)
        truncated, next_masks = step.truncated, self._agents.action_masks
        if abandoned_slots:
            self.interrupted[abandoned_slots] = True
            truncated = truncated | (step.acted & self.interrupted.ravel())
        if next_masks.size and np.count_nonzero(next_masks) < next_masks.size:
            # The learner bootstraps from a truncated episode, whose last mask may allow nothing.
            next_masks = self._codec.fill_empty_branches(next_masks)
        fields = self._observations, self._codec.encode_one_hot(self._actions), step.rewards
        flags = step.terminated, truncated, step.acted, interrupted.ravel()
        return StepBatch(*fields, self._agents.observations, *flags, self._masks, next_masks)


class Collector:
    def __init__(
        self,
        env: BatchedEnv,
        specs: Mapping[int, NetworkSpec],
        hyperparameters: Hyperparameters,
        rng: np.random.Generator,
    ) -> None:
        """`specs` has the index of each side that learns."""
        self.env, self.runner = env, EpisodeRunner(env, specs, rng=rng)
        self._sides = {
            side: _SideCollector(env.sides[side], hyperparameters, rng) for side in specs
        }
        self.agent_count = sum(env.sides[side].agent_count for side in specs)
        self.step_count = 0
        self.has_simultaneous_moves = False  # until two sides act in one step of an episode
        self._faults: list[str] = []
        mean_length = hyperparameters.restart_after
        self._truncation = EarlyTruncation(self.env.size, mean_length) if mean_length else None

    @property
    def episode_count(self) -> float:
        """At least the steps' equivalent, since parallel episodes end late and all at once."""
        slot_steps = self.step_count / self.agent_count
        return max(self.runner.ended_count, slot_steps / self.env.max_episode_steps)

    def step(self, policies: Mapping[int, ActionFunction], updates: int) -> dict[int, StepBatch]:
        """A side without a policy acts randomly. The result is valid until the next call."""
        runner, sides = self.runner, self._sides.items()
        runner.start_episodes()
        if self.env.other_sides and not self.has_simultaneous_moves:
            self.has_simultaneous_moves = self._count_acting_sides().max().item() > 1
        step = runner.step(
            *[side.select_actions(policies.get(i), runner.get_inputs(i)) for i, side in sides]
        )
        abandoned_slots = self._truncate_early(step, updates)
        if step.faults:
            abandoned_slots += step.faults
            self.record_faults(step)
        batches, steps = {}, (step, *step.other_sides)
        for index, side in sides:
            self.step_count += int(np.count_nonzero(steps[index].acted))
            batches[index] = side.build_batch(steps[index], abandoned_slots)
        return batches

    def scale_noise(self, factor: float) -> None:
        for side in self._sides.values():
            side.noise.scale_noise(factor)

    def interrupt_episodes(self) -> None:
        """Cancel the running episodes, because an evaluation needs their simulators."""
        if self.runner.running_count:
            self.runner.cancel_episodes()
            for side in self._sides.values():
                side.interrupted.fill(True)

    def record_faults(self, step: Step) -> None:
        self._faults += step.faults.values()

    def take_faults(self) -> list[str]:
        faults, self._faults = self._faults, []
        return faults

    def _count_acting_sides(self) -> Ints:
        """For each slot."""
        size = self.env.size
        counts: Ints = np.sum([s.needs_action.reshape(size, -1).any(1) for s in self.env.sides], 0)
        return counts

    def _truncate_early(self, step: Step, updates: int) -> list[int]:
        """Abandon the episodes that are over their limit, and return their slots."""
        if self._truncation is None:
            return []
        by_slot, lengths = step.by_slot or step, self.runner.lengths
        is_due = self._truncation.select_slots(lengths, by_slot.rewards, by_slot.acted, updates)
        if not np.count_nonzero(is_due):
            return []
        slots: list[int] = self.runner.discard_episodes(is_due & by_slot.acted).tolist()
        return slots
