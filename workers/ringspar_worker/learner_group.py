"""Presents the learners of a game's sides as one, whose vectors are theirs concatenated."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ringspar.core.normalization import NormalizationState, NormalizationStatistics
from ringspar.d4pg.learner import Learner, Losses
from ringspar.policy.checkpoint import Checkpoint, join_checkpoints


class LearnerGroup:
    """The learners have one update counter, normalization version and value support."""

    def __init__(self, learners: Sequence[Learner]) -> None:
        self._learners = learners
        self._sizes = [learner.architecture.size for learner in learners]
        self._join_normalization()

    @property
    def updates(self) -> int:
        return min(learner.updates for learner in self._learners)

    def apply_gradients(self, gradients: Tensor, learning_rate_scale: float) -> None:
        for learner, part in self._split_vector(gradients):
            learner.apply_gradients(part, learning_rate_scale)

    def compute_losses(self) -> Losses:
        return self._learners[0].compute_losses()

    def get_weights(self) -> Tensor:
        return torch.cat([learner.weights for learner in self._learners])

    def mix_weights(self, weights: Tensor, fraction: float, skipped_updates: int) -> None:
        for learner, part in self._split_vector(weights):
            learner.mix_weights(part, fraction, skipped_updates)

    def overwrite_weights(self, weights: Tensor) -> None:
        for learner, part in self._split_vector(weights):
            learner.overwrite_weights(part)

    def advance_updates(self, updates: int) -> None:
        for learner in self._learners:
            learner.advance_updates(updates)

    def set_normalization(self, state: NormalizationState) -> None:
        start = 0
        for learner in self._learners:
            columns = slice(start, start := start + learner.architecture.spaces.observation_size)
            mean, scale = state.observation_mean[columns], state.observation_scale[columns]
            learner.set_normalization(
                replace(state, observation_mean=mean, observation_scale=scale)
            )
        self.normalization = state

    def get_checkpoint(self) -> Checkpoint:
        return join_checkpoints([learner.get_checkpoint() for learner in self._learners])

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        for learner, part in zip(self._learners, checkpoint.parts, strict=True):
            learner.restore_checkpoint(part)
        self._join_normalization()

    def _split_vector(self, vector: Tensor) -> Iterator[tuple[Learner, Tensor]]:
        return zip(self._learners, vector.split(self._sizes), strict=True)

    def _join_normalization(self) -> None:
        states = [learner.normalization for learner in self._learners]
        self.normalization = replace(
            states[0],
            observation_mean=np.concatenate([state.observation_mean for state in states]),
            observation_scale=np.concatenate([state.observation_scale for state in states]),
        )


def join_statistics(parts: Sequence[NormalizationStatistics]) -> NormalizationStatistics:
    """The statistics from which a LearnerGroup's normalization state is fitted."""
    columns = zip(*((p.mean, p.variance, p.low, p.high) for p in parts), strict=True)
    mean, variance, low, high = map(np.concatenate, columns)
    returns = min(part.return_low for part in parts), max(part.return_high for part in parts)
    return NormalizationStatistics(parts[0].count, mean, variance, low, high, *returns)
