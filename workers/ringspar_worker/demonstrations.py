"""A side's recorded transitions, which replace part of each batch (RLPD, Ball et al. 2023)."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ringspar.config.model import AgentConfig
from ringspar.config.recordings import RecordingsConfig
from ringspar.core.network_spec import NetworkSpec
from ringspar.core.normalization import NormalizationStatistics
from ringspar.d4pg.hyperparameters import Hyperparameters
from ringspar.d4pg.replay import Batch, ReplayBuffer, StepBatch
from ringspar.recordings.recording import Recording, Trajectory


class DemonstrationBuffer:
    def __init__(
        self,
        recording: Recording,
        spec: NetworkSpec,
        config: RecordingsConfig,
        hyperparameters: Hyperparameters,
    ) -> None:
        trajectories, self._spec, self._config = recording.trajectories, spec, config
        self._discount = hyperparameters.discount
        observations = np.concatenate([item.observations[:-1] for item in trajectories])
        self._observation_range = observations.min(0), observations.max(0)
        agent = AgentConfig(replay_size=len(observations) + len(trajectories), recency=1)
        self._replay = ReplayBuffer(spec, agent, 1, hyperparameters.n_step)
        returns: list[float] = []
        for trajectory in trajectories:
            self._add_trajectory(trajectory)
            rewards = trajectory.rewards[::-1].tolist()
            returns += accumulate(rewards, lambda tail, reward: reward + self._discount * tail)
        self._return_range = min(returns), max(returns)

    def widen_statistics(self, statistics: NormalizationStatistics) -> NormalizationStatistics:
        """The critic's support must hold returns that the agent itself has not reached yet."""
        return replace(
            statistics,
            low=np.minimum(statistics.low, self._observation_range[0]),
            high=np.maximum(statistics.high, self._observation_range[1]),
            return_low=min(statistics.return_low, self._return_range[0]),
            return_high=max(statistics.return_high, self._return_range[1]),
        )

    def overwrite_columns(
        self, batch: Batch, updates: int, discount: float, rng: np.random.Generator
    ) -> None:
        """Their `indices` become -1. The fraction decays, so weak games do not limit a long run."""
        fraction = self._config.batch_fraction / (1 + updates / self._config.halving_updates)
        if not (count := int(fraction * len(batch.indices) + rng.random())):
            return
        demonstrations = self._replay.sample(count, discount, rng)
        fields: zip[tuple[Any, Any]] = zip(batch[:-2], demonstrations[:-2], strict=True)
        for field, values in fields:
            field[..., -count:] = torch.from_numpy(values) if isinstance(field, Tensor) else values
        batch.indices[-count:] = -1
        if batch.importance_weights is not None:
            batch.importance_weights[-count:] = batch.importance_weights.mean()

    def _add_trajectory(self, trajectory: Trajectory) -> None:
        observations, masks, actions, rewards, terminated = trajectory
        codec, is_last = self._spec.action_codec, np.arange(len(actions)) == len(actions) - 1
        if codec.branch_count:
            masks = codec.fill_empty_branches(masks)  # a truncated game's last may allow nothing
        steps = StepBatch(
            observations=observations[:-1],
            actions=codec.encode_one_hot(actions),
            rewards=rewards,
            next_observations=observations[1:],
            terminated=is_last & terminated,
            truncated=is_last & (not terminated),
            acted=np.ones_like(is_last),
            interrupted=np.zeros_like(is_last),
            masks=masks[:-1],
            next_masks=masks[1:],
        )
        # A read-only array would make Numba compile `add` once more.
        for step in zip(*(np.array(field)[:, None] for field in steps), strict=True):
            self._replay.add(StepBatch(*step), self._discount)
