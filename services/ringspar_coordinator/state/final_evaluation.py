"""Compares a finishing run's contenders and scores the winner, within the run's deadlines."""

import math
from dataclasses import replace

from ringspar.core.episodes import Score, compute_score
from ringspar.core.initial_conditions import SeedStream
from ringspar_coordinator.state.checkpoint_index import SnapshotScore
from ringspar_coordinator.state.model_selector import (
    ModelSelector,
    get_rank,
    is_significantly_better,
)
from ringspar_coordinator.state.records import EndReason, RunRecord
from ringspar_coordinator.state.shard_scheduler import EvaluationRequest, Procedure, ShardScheduler

MIN_FINAL_EPISODES, _MIN_COMPARISON_EPISODES = 20, 10
# The final evaluation may cost this fraction of the training, and at least these seconds or steps.
_COST_FRACTION, _MIN_COST_SECONDS, _MIN_COST_STEPS = 0.08, 0.4, 50_000
_COMPARISON_TIME_FRACTION = 0.45
_RESERVE_FACTOR = 1.3  # the last weights' episodes may be longer than those measured
_RESERVE_SECONDS = 0.25  # for the last checkpoint
_MAX_RESERVE_FRACTION = 0.4  # of budget.max_seconds
# For the last checkpoint, which precedes the evaluation, and for the digests, which follow it.
_CHECKPOINT_TIMEOUT_SECONDS, _DIGEST_TIMEOUT_SECONDS = 120, 5
_STOP_TIMEOUT_SECONDS = 15  # for the last checkpoint and the final evaluation of a stopped run
_GRACE_SECONDS = 0.4  # after the deadline


class FinalEvaluation:
    def __init__(self, record: RunRecord, shards: ShardScheduler, selector: ModelSelector) -> None:
        self._record, self._shards, self._selector = record, shards, selector
        best = record.checkpoints.best_evaluation
        self._previous_episode_count = best.score.episodes if best else 0
        self.latest_weights_score: Score | None = None
        self.start_deadline = self._digest_deadline = math.inf
        self._has_started = False

    @property
    def reserve_seconds(self) -> float:
        """How long before the deadline of budget.max_seconds training must end."""
        rate, budget = self._shards.episode_rate, self._record.config.budget.max_seconds
        if not budget or rate * _MAX_RESERVE_FRACTION * budget < 2:  # too few for any interval
            return 0
        if not self._record.updates:  # untrained weights get no final evaluation
            return 0
        # The latest weights and the candidate will be contenders too.
        contender_count = 2 + len(self._record.checkpoints.previous_ids)
        if self._record.is_scored_in_self_play:
            contender_count = 1
        comparison_count, final_count = self._compute_episode_counts(contender_count)
        seconds = (contender_count * comparison_count + final_count) / rate
        seconds = max(seconds, 2 * self._shards.latency_seconds)  # the comparison, then the score
        return min(_RESERVE_FACTOR * seconds + _RESERVE_SECONDS, _MAX_RESERVE_FRACTION * budget)

    def schedule_start(self, reason: EndReason, now: float) -> None:
        """Cancel any confirmation, and wait for the last checkpoint until `start_deadline`."""
        self._shards.cancel_procedure()
        self._shards.deadline = self._record.deadline or math.inf
        self.limit_deadline(reason, now)
        self.start_deadline = now + _CHECKPOINT_TIMEOUT_SECONDS
        if reason == EndReason.TARGET:  # the result is already stored
            self.start_once(now)

    def limit_deadline(self, reason: EndReason, now: float) -> None:
        if reason == EndReason.STOPPED:
            self._shards.deadline = min(self._shards.deadline, now + _STOP_TIMEOUT_SECONDS)

    def start_once(self, now: float) -> None:
        if not self._has_started:
            self._has_started = True
            self._shards.run_procedure(self._evaluate_result(now), now)

    def is_over(self, now: float, *, has_all_digests: bool) -> bool:
        if self._has_started and self._shards.procedure is None:
            if has_all_digests:
                return True
            self._digest_deadline = min(self._digest_deadline, now + _DIGEST_TIMEOUT_SECONDS)
        return now >= min(self._digest_deadline, self._shards.deadline + _GRACE_SECONDS)

    def _compute_episode_counts(self, contender_count: int) -> tuple[int, int]:
        """Episodes for each contender in the comparison, and for the final score."""
        record = self._record
        if record.is_deterministic:
            steps = max(_COST_FRACTION * record.env_steps, _MIN_COST_STEPS)
            max_count = steps * record.episodes / max(record.env_steps, 1)
        elif rate := self._shards.episode_rate:
            max_count = rate * max(_COST_FRACTION * record.train_seconds, _MIN_COST_SECONDS)
        else:  # a resumed run that has nothing left to train
            max_count = self._previous_episode_count
        limit, comparison_count = record.config.default_episode_count, 0
        if contender_count > 1:
            max_count /= 2
            comparison_count = max(int(max_count / contender_count), _MIN_COMPARISON_EPISODES)
        return min(comparison_count, limit), min(max(int(max_count), MIN_FINAL_EPISODES), limit)

    def _evaluate_result(self, now: float) -> Procedure[None]:
        record, index = self._record, self._record.checkpoints
        best = index.best_evaluation
        confirmed = best if record.end_reason == EndReason.TARGET else None
        is_selected = confirmed or (best and best.is_final and not record.has_trained_since_resume)
        ids = [index.best_id] if index.best_id and is_selected else index.list_contender_ids()
        if record.is_scored_in_self_play:
            ids = ids[:1]
        if not (ids and record.updates):
            return
        comparison_count, count = self._compute_episode_counts(len(ids))
        result_id = yield from self._compare_contenders(ids, comparison_count, now)
        self._selector.select_result(result_id)
        [episodes] = yield EvaluationRequest([result_id], SeedStream.EVALUATION, 0, count)
        if episodes.size < MIN_FINAL_EPISODES:
            record.add_warning(
                f"only {episodes.size} of {count} episodes of the final score ended in time;"
                " `ringspar evaluate` has no time limit"
            )
        if episodes.size > 1:
            score = compute_score(episodes, record.config.metrics)
            evaluation = replace(confirmed or SnapshotScore(score), score=score, is_final=True)
            index.set_best(result_id, evaluation)
            index.candidate_id, index.previous_ids = None, []
            if not is_selected and result_id == ids[0]:
                self.latest_weights_score = score

    def _compare_contenders(self, ids: list[int], count: int, now: float) -> Procedure[int]:
        """The latest checkpoint, `ids[0]`, wins unless an older one is significantly better."""
        if len(ids) == 1:
            return ids[0]
        record, fraction, results = self._record, _COMPARISON_TIME_FRACTION, []
        if rate := self._shards.episode_rate:
            count = int(min(count, rate * fraction * (self._shards.deadline - now) / len(ids)))
        if count > 2:
            start = record.seed_counters.confirmation
            record.seed_counters.confirmation += count
            results = yield EvaluationRequest(ids, SeedStream.CONFIRMATION, start, count, fraction)
        if (count := min((episodes.size for episodes in results), default=0)) < 2:
            self._selector.select_without_comparison()
            return record.checkpoints.best_id or ids[0]
        samples = (episodes.select_rows(slice(count)) for episodes in results)
        scores = [compute_score(sample, record.config.metrics) for sample in samples]
        self.latest_weights_score = scores[0]
        ranks = {
            checkpoint_id: get_rank(score)
            for checkpoint_id, score in zip(ids, scores, strict=True)
            if is_significantly_better(score, scores[0])
        }
        return max(ranks, key=ranks.__getitem__, default=ids[0])
