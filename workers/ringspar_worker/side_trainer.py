"""One set of weights, with a replay buffer for each side that it plays."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ringspar.config.model import Config
from ringspar.core.arrays import Floats, Ints
from ringspar.core.normalization import NormalizationStatistics
from ringspar.d4pg.damping import DEFAULT_DAMPING, Damping
from ringspar.d4pg.device_replay import create_replay_buffer
from ringspar.d4pg.hyperparameters import Hyperparameters
from ringspar.d4pg.learner import Learner, select_device
from ringspar.d4pg.replay import Batch, StepBatch
from ringspar.d4pg.statistics import StatisticsTracker
from ringspar.envs.contract import BatchedEnv
from ringspar.policy.checkpoint import Checkpoint
from ringspar_worker.demonstrations import DemonstrationBuffer


class SideTrainer:
    def __init__(
        self,
        env: BatchedEnv,
        checkpoint: Checkpoint,
        config: Config,
        hyperparameters: Hyperparameters,
        slot: int,
    ) -> None:
        agent, names = config.agent, [agents.name for agents in env.sides]
        self.indices = [*map(names.index, checkpoint.sides)] or [0]
        agent_counts = [len(env.sides[index].observations) for index in self.indices]
        spec, self._batch_size = checkpoint.architecture, agent.batch_size
        self._is_damped = bool(agent.relative_temperature)
        device = select_device(config.device, slot)
        self.replays = [
            create_replay_buffer(spec, agent, count, hyperparameters.n_step, device)
            for count in agent_counts
        ]
        self.demonstrations: dict[int, DemonstrationBuffer] = {}  # by the side's index
        self.learner = Learner(checkpoint, agent, hyperparameters, device)
        self.policies = {
            index: partial(self.learner.act, side_index=side_index)
            for side_index, index in enumerate(self.indices)
        }
        shape = sum(agent_counts), spec.spaces.observation_size
        self.statistics = StatisticsTracker(agent, shape, env.max_episode_steps)

    def add_steps(self, batches: Mapping[int, StepBatch], discount: float) -> None:
        """`batches` has the steps of every trained side, by its index in the environment."""
        steps = [batches[index] for index in self.indices]
        for replay, side_steps in zip(self.replays, steps, strict=True):
            replay.add(side_steps, discount)
        if len(steps) > 1:
            steps = [StepBatch._make(map(np.concatenate, zip(*steps, strict=True)))]
        self.statistics.returns.add(steps[0])

    def summarize_if_due(self, discount: float) -> NormalizationStatistics | None:
        summary = self.statistics.summarize_if_due(self.replays, discount)
        for demonstrations in self.demonstrations.values():
            summary = summary and demonstrations.widen_statistics(summary)
        return summary

    def compute_gradients(
        self, discount: float, rng: np.random.Generator, *, has_simultaneous_moves: bool
    ) -> Tensor:
        """Of a new batch."""
        count = len(self.replays)
        size = -(-self._batch_size // count)
        batches = [replay.sample(size, discount, rng) for replay in self.replays]
        for index, demonstrations in self.demonstrations.items():
            side_batch = batches[self.indices.index(index)]
            demonstrations.overwrite_columns(side_batch, self.learner.updates, discount, rng)
        batch = batches[0] if count == 1 else _interleave_batches(batches, self._batch_size)
        damping = DEFAULT_DAMPING
        if self._is_damped:
            damping = Damping(self.statistics.returns.estimate_horizon(), has_simultaneous_moves)
        gradients = self.learner.compute_gradients(batch, damping)
        if self.replays[0].priorities:
            self._update_priorities(batch.indices, self.learner.compute_td_errors())
        return gradients

    def _update_priorities(self, indices: Ints, errors: Floats) -> None:
        for offset, replay in enumerate(self.replays):
            assert replay.priorities
            columns = slice(offset, None, len(self.replays))
            is_own = indices[columns] >= 0  # not a demonstration
            replay.priorities.update(indices[columns][is_own], errors[columns][is_own])


def _interleave_batches(batches: Sequence[Batch], size: int) -> Batch:
    """Its columns cycle through `batches`, as a Learner expects of its sides."""

    def interleave_field(parts: tuple[Any, ...]) -> Any:
        if parts[0] is None:
            return None
        library: Any = torch if isinstance(parts[0], Tensor) else np
        *shape, width = parts[0].shape
        return library.stack(parts, -1).reshape(*shape, width * len(parts))[..., :size]

    return Batch._make(map(interleave_field, zip(*batches, strict=True)))
