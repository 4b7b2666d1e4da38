"""Confirms on fresh episodes that a snapshot meets the target, and warns if none can."""

from ringspar.config.model import TargetConfig
from ringspar.core.episodes import NO_EPISODES, Episodes, Score, compute_score, concatenate_episodes
from ringspar.core.initial_conditions import SeedStream
from ringspar_coordinator.state.checkpoint_index import SnapshotScore
from ringspar_coordinator.state.progress import NO_SUCCESS_WARNING
from ringspar_coordinator.state.records import RunRecord
from ringspar_coordinator.state.sequential_test import (
    MAX_FIRST_BATCH_SIZE,
    Outcome,
    SequentialTest,
    compute_batch_size,
    meets_target,
)
from ringspar_coordinator.state.shard_scheduler import EvaluationRequest, Procedure, ShardScheduler

_CUT_EPISODES_WARNING = (
    "episodes were cut off by the default limit of 10,000 steps, so their returns are incomplete"
    " and confirm no target: set env.max_episode_steps"
)


class TargetConfirmation:
    def __init__(self, record: RunRecord, shards: ShardScheduler, now: float) -> None:
        self._record, self._shards, self._test = record, shards, SequentialTest()
        self._reported_metrics: set[str] = set()  # of those in the target
        self._reconfirmation: Procedure[None] | None = None
        best_id, best = record.checkpoints.best_id, record.checkpoints.best_evaluation
        if best_id and best and best.is_stale and best.confirmed_target == record.config.target:
            # It uses the same episodes as before, so it passes unless the environment has changed.
            test = SequentialTest(allows_max_episodes=True)
            self._reconfirmation = self._run_test(test, best_id, best.confirmation_start)
            shards.run_procedure(self._reconfirmation, now)

    @property
    def is_reconfirming(self) -> bool:
        """Whether the stored result of a resumed run is being confirmed again."""
        return self._reconfirmation is not None and self._shards.procedure is self._reconfirmation

    def record_evaluation(self, held_out: Episodes, score: Score) -> None:
        record, target = self._record, self._record.config.target
        self._test.record_ranges(held_out)
        if target.success_rate is not None and score.success_rate is None:
            record.add_warning(NO_SUCCESS_WARNING)
        if score.cut_episodes:
            record.add_warning(_CUT_EPISODES_WARNING)
        for name in target.metric_thresholds:
            warning = f"target.{name} cannot be met yet: no evaluation episode has reported it"
            if name in score.metrics:
                self._reported_metrics.add(name)
                record.remove_warning(warning)
            elif name not in self._reported_metrics:
                record.add_warning(warning)

    def should_confirm(self, score: Score) -> bool:
        config = self._record.config
        can_start = self._shards.procedure is None and config.target != TargetConfig()
        return can_start and meets_target(config.target, score, config.metrics)

    def start_test(self, checkpoint_id: int, now: float) -> None:
        first_index = self._record.seed_counters.confirmation
        self._shards.run_procedure(self._run_test(self._test, checkpoint_id, first_index), now)

    def _run_test(self, test: SequentialTest, checkpoint_id: int, start: int) -> Procedure[None]:
        record, counters = self._record, self._record.seed_counters
        target, definitions = record.config.target, record.config.metrics
        episodes, outcome = NO_EPISODES, Outcome.UNDECIDED
        while outcome == Outcome.UNDECIDED and target == record.config.target:
            index = start + episodes.size
            count = compute_batch_size(target, episodes.size, definitions)
            if not (episodes.size or record.is_deterministic):  # these take no longer
                count = max(count, min(self._shards.parallel_episodes, MAX_FIRST_BATCH_SIZE))
            counters.confirmation = max(counters.confirmation, index + count)
            request = EvaluationRequest([checkpoint_id], SeedStream.CONFIRMATION, index, count)
            [batch] = yield request
            episodes = concatenate_episodes([episodes, batch])
            outcome = test.decide_outcome(target, episodes, definitions)
        if outcome == Outcome.PASSED:
            score = compute_score(episodes, definitions)
            record.checkpoints.set_best(checkpoint_id, SnapshotScore(score, target, start))
