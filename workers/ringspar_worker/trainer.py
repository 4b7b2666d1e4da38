"""One replica's agent: Collector -> ReplayBuffer -> Learner. It does no I/O."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ringspar.config.model import Config
from ringspar.config.self_play import FULL_NOISE_HORIZON_STEPS, apply_self_play_defaults
from ringspar.core.arrays import Floats
from ringspar.core.normalization import NormalizationStatistics
from ringspar.d4pg.gradient_monitor import create_gradient_monitor
from ringspar.d4pg.hyperparameters import resolve_hyperparameters
from ringspar.d4pg.replay_sample import ReplaySample
from ringspar.envs.contract import BatchedEnv
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import Checkpoint, join_checkpoints
from ringspar.recordings.recording import Recording
from ringspar_worker.collector import Collector
from ringspar_worker.demonstrations import DemonstrationBuffer
from ringspar_worker.learner_group import LearnerGroup, join_statistics
from ringspar_worker.provenance import build_provenance
from ringspar_worker.replay_ratio import AsynchronousRatioController, ReplayRatioController
from ringspar_worker.side_trainer import SideTrainer

log = logging.getLogger(__name__)

GradientMixer = Callable[[Tensor], Tensor]  # from a replica's own gradient to the one to apply

_BACKUP_INTERVAL = _NOISE_INTERVAL = 500
_MAX_CONSECUTIVE_ROLLBACKS = 10
_MAX_REFILL_STEPS, _MAX_WARM_START_STEPS = 10_000, 4000
_SHORT_WARMUP_SECONDS, _MAX_WARMUP_SECONDS, _MIN_WARMUP_STEPS = 0.5, 5, 256
# With a longer interval between its own steps, a learner is idle and can use other workers' steps.
_MIN_SHARING_INTERVAL_SECONDS = 0.001
_MIN_STATISTICS_STEPS = 16  # of its own, from which a worker estimates returns
# Mixing spreads by diffusion, so only about this many neighbours influence a replica.
_MAX_EFFECTIVE_RING_SIZE = 16
_LEARNING_RATE_EXPONENT = 0.25  # averaging reduces noise, so a larger ring can take larger steps


class Trainer:
    def __init__(
        self,
        env: BatchedEnv,
        checkpoint: Checkpoint,
        config: Config,
        slot: int,
        source_digest: str = "",
    ) -> None:
        agent = apply_self_play_defaults(config.agent, len(checkpoint.trained_sides))
        self._has_self_play_noise = agent.noise != config.agent.noise
        config = config.model_copy(update={"agent": agent})
        self.config, self.slot, self.source_digest = config, slot, source_digest
        self.hyperparameters = resolve_hyperparameters(agent, env.spaces, env.max_episode_steps)
        log.info("using %s", self.hyperparameters)
        self._rng = np.random.default_rng([config.seed, slot, checkpoint.updates])
        self.sides = [
            SideTrainer(env, part, config, self.hyperparameters, slot) for part in checkpoint.parts
        ]
        specs = {i: side.learner.architecture for side in self.sides for i in side.indices}
        self._policies = {i: policy for side in self.sides for i, policy in side.policies.items()}
        self.collector = Collector(env, specs, self.hyperparameters, self._rng)
        learners = [side.learner for side in self.sides]
        self.learner = LearnerGroup(learners) if checkpoint.others else learners[0]
        self.replays = [replay for side in self.sides for replay in side.replays]
        self.replay = self.replays[0]
        ratio, is_self_play = agent.steps_per_update, len(specs) > 1
        self.replay_ratio = (
            AsynchronousRatioController(ratio, cost.interval_seconds, is_self_play)
            if env.is_asynchronous and (cost := env.step_cost)
            else ReplayRatioController(ratio, config.ring.send_every, is_self_play)
        )
        self.updates = self.rollback_count = self._consecutive_rollbacks = 0
        self.gradient_norm = self._collection_seconds = 0.0
        self.learning_rate_scale = 1.0
        self.ring_size = self._max_ring_size = self._warmup_worker_count = 1
        self._min_warmup_size = 0
        self._gradient_monitor = create_gradient_monitor(config.device)
        self._backup, self._initial_provenance = checkpoint, checkpoint.provenance
        self._summaries: dict[int, NormalizationStatistics] = {}  # until every side has one
        self._is_new_run = not checkpoint.updates
        self.inherited_updates = max(part.inherited_updates for part in checkpoint.parts)
        # An inherited critic would overfit a small buffer, and forget the states outside it.
        max_steps = min(_MAX_WARM_START_STEPS, (config.budget.max_steps or 2**53) // 4)
        self._warm_start_steps = 0 if agent.warmup_steps else min(self.inherited_updates, max_steps)

    def collect(self) -> None:
        """Step every environment once, and add the result to the replay buffer."""
        start_time, start_count = time.perf_counter(), self.collector.step_count
        updates = self.learner.updates + self.inherited_updates
        steps = self.collector.step(self._policies if updates else {}, updates)
        for side in self.sides:
            side.add_steps(steps, self.discount)
        seconds, step_count = time.perf_counter() - start_time, self.collector.step_count
        self.replay_ratio.record_steps((step_count - start_count) / len(self.sides), seconds)
        if cost := self.collector.env.step_cost:
            seconds = (step_count - start_count) / len(self.sides) * cost.interval_seconds
        self._collection_seconds += seconds
        self._split_warmup()

    def update(self, mix_gradients: GradientMixer = lambda gradients: gradients) -> None:
        """Sample a batch, and take one optimizer step."""
        # Simulator processes interrupt an update, which is no part of its cost.
        read_clock = time.thread_time if self.collector.env.step_cost else time.perf_counter
        start_time = read_clock()
        if self._has_self_play_noise and self.updates % _NOISE_INTERVAL == 0:
            horizon = max(side.statistics.returns.estimate_horizon() for side in self.sides)
            self.collector.scale_noise(min(horizon / FULL_NOISE_HORIZON_STEPS, 1))
        is_simultaneous = self.collector.has_simultaneous_moves
        parts = [
            side.compute_gradients(self.discount, self._rng, has_simultaneous_moves=is_simultaneous)
            for side in self.sides
        ]
        gradients = parts[0] if len(parts) == 1 else torch.cat(parts)
        is_backup_due = (self.updates + 1) % _BACKUP_INTERVAL == 0
        self.gradient_norm = self._gradient_monitor.measure_norm(gradients, wait=is_backup_due)
        if not math.isfinite(self.gradient_norm):
            self._restore_backup()
        elif is_backup_due:
            self._backup, self._consecutive_rollbacks = self.learner.get_checkpoint(), 0
        self.learner.apply_gradients(mix_gradients(gradients), self.learning_rate_scale)
        self.updates += 1
        self.replay_ratio.record_update(read_clock() - start_time)

    @property
    def discount(self) -> float:
        return self.hyperparameters.compute_discount(self.learner.updates + self.inherited_updates)

    @property
    def shares_transitions(self) -> bool:
        env, ring = self.collector.env, self.config.ring
        is_enabled = ring.forward_transitions and self.ring_size > 1 and len(self.replays) == 1
        if not (is_enabled and env.is_asynchronous) or self.replay_ratio.is_fixed:
            return False
        cost = env.step_cost
        return bool(cost and cost.interval_seconds > _MIN_SHARING_INTERVAL_SECONDS)

    def add_upstream_rows(self, values: Floats) -> None:
        """Other workers' transitions count towards the warm-up and the replay ratio."""
        count = self.replay.append_rows(values)
        if self.is_warm and isinstance(self.replay_ratio, AsynchronousRatioController):
            self.replay_ratio.record_upstream_steps(count)

    @property
    def warmup_size(self) -> int:
        worker_count = 1 if self.shares_transitions else self._warmup_worker_count
        total = max(self._compute_warmup_steps(worker_count), self._warm_start_steps)
        size = min(max(total // worker_count, _MIN_WARMUP_STEPS), total)
        return min(max(size, self._min_warmup_size), *(item.capacity for item in self.replays))

    @property
    def is_warm(self) -> bool:
        """Other workers' transitions cannot replace the steps that the first statistics need."""
        can_normalize = self.learner.normalization.version > 0 or self._has_own_steps
        return can_normalize and min(map(len, self.replays)) >= self.warmup_size

    @property
    def is_ready(self) -> bool:
        """A replica neither updates nor sends before this."""
        return self.is_warm and self.learner.normalization.version > 0

    def set_ring_size(self, size: int) -> None:
        self.ring_size, self._max_ring_size = size, max(size, self._max_ring_size)
        # Where neighbours alternate, only half of them update at a time.
        active_count = size if self.replay_ratio.is_fixed else math.ceil(size / 2)
        effective_count = min(active_count, _MAX_EFFECTIVE_RING_SIZE)
        self.learning_rate_scale = effective_count**_LEARNING_RATE_EXPONENT
        self._split_warmup()

    def add_demonstrations(self, side_index: int, recording: Recording) -> None:
        """`side_index` refers to the environment's sides. One that is not trained ignores them."""
        for side in (side for side in self.sides if side_index in side.indices):
            arguments = side.learner.architecture, self.config.recordings, self.hyperparameters
            side.demonstrations[side_index] = DemonstrationBuffer(recording, *arguments)

    def restore_replay(self, sample: ReplaySample | None) -> None:
        """Continue from a stored sample, or else refill the replay buffer before any update."""
        if sample and sample.source_digest == self.source_digest:
            self.replay.load_rows(sample.rows)
            self.sides[0].statistics.skip_rows(self.replay)
        else:
            self._min_warmup_size = min(self.learner.updates, _MAX_REFILL_STEPS)

    def take_statistics(self) -> NormalizationStatistics | None:
        if not (self.is_warm and self._has_own_steps):
            return None
        for index, side in enumerate(self.sides):
            if index not in self._summaries and (summary := side.summarize_if_due(self.discount)):
                self._summaries[index] = summary
        if len(self._summaries) < len(self.sides):
            return None
        return join_statistics([self._summaries.pop(index) for index in range(len(self.sides))])

    def get_checkpoint(self) -> Checkpoint:
        """Weights that this worker has not updated keep the provenance that they came with."""
        provenance = self._initial_provenance
        if self.updates or self._is_new_run:
            lineage = {"lineage": provenance.lineage}
            provenance = build_provenance(self, self._max_ring_size).model_copy(update=lineage)
        parts = self.learner.get_checkpoint().parts
        return join_checkpoints([replace(part, provenance=provenance) for part in parts])

    def estimate_episode_seconds(self) -> float:
        """From the training episodes; 0 before any step."""
        return self._collection_seconds / (self.collector.episode_count or 1)

    @property
    def _has_own_steps(self) -> bool:
        return self.collector.step_count >= min(_MIN_STATISTICS_STEPS, self.warmup_size)

    def _compute_warmup_steps(self, worker_count: int) -> int:
        """The default warm-up would take most of a run of a very slow simulator."""
        env, step_count = self.collector.env, self.hyperparameters.warmup_steps
        if self.config.agent.warmup_steps or not (env.is_asynchronous and env.step_cost):
            return step_count
        limit = worker_count * _MAX_WARMUP_SECONDS / env.step_cost.interval_seconds
        return min(step_count, max(int(limit), _MIN_WARMUP_STEPS))

    def _split_warmup(self) -> None:
        """Only in a new run, and sparingly: a small replay buffer can lead to a poor optimum."""
        if self._is_new_run and not self.updates:
            is_long, size = self._collection_seconds > _SHORT_WARMUP_SECONDS, self.ring_size
            count = size if is_long or self.replay_ratio.is_fixed else min(size, 2)
            self._warmup_worker_count = max(self._warmup_worker_count, count)

    def _restore_backup(self) -> None:
        """The backup's update counter is behind, so upstream's weights soon replace it."""
        self.rollback_count += 1
        self._consecutive_rollbacks += 1
        if self._consecutive_rollbacks > _MAX_CONSECUTIVE_ROLLBACKS:
            raise RingsparError(
                f"the gradient is non-finite after {_MAX_CONSECUTIVE_ROLLBACKS} rollbacks: lower"
                " agent.actor_rate and agent.critic_rate, or check the scale of the observations"
            )
        normalization = self.learner.normalization
        self.learner.restore_checkpoint(self._backup)
        self.learner.set_normalization(normalization)
