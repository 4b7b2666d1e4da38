"""Selects a run's provisional result, and the candidate for the final comparison.

Held-out scores only nominate snapshots. Fresh episodes then confirm a target (TargetConfirmation)
or compare the nominees with the latest weights, and a third set gives the score (FinalEvaluation).
A self-play score nominates nothing, so the result is then the latest weights.
"""

import math

from ringspar.core.episodes import Score
from ringspar.core.intervals import compute_t_quantile
from ringspar_coordinator.state.records import RunRecord

_Z_ONE_SIDED_95 = 1.645


def is_significantly_better(score: Score, other: Score) -> bool:
    """By success rate; where that is no lower and not significantly higher, by mean return."""
    count, other_count = score.episodes, other.episodes
    if (degrees_of_freedom := min(count, other_count) - 1) < 1:
        return False
    threshold = compute_t_quantile(_Z_ONE_SIDED_95, degrees_of_freedom)
    rate, other_rate = score.success_rate or 0, other.success_rate or 0
    pooled_rate = (rate * count + other_rate * other_count) / (count + other_count)
    rate_error = math.sqrt(pooled_rate * (1 - pooled_rate) * (1 / count + 1 / other_count))
    # Rare catastrophes inflate the error of `other` as much as they lower its mean, and would
    # hide any difference. Equally good policies are assumed to have equal variances instead.
    other_error = min(other.return_error, score.return_error * math.sqrt(count / other_count))
    return_error = math.hypot(score.return_error, other_error)
    return rate - other_rate > threshold * rate_error or (
        rate >= other_rate and score.mean_return - other.mean_return > threshold * return_error
    )


def get_rank(score: Score) -> tuple[float, float]:
    return score.success_rate or 0, score.mean_return - score.return_error


class ModelSelector:
    def __init__(self, record: RunRecord) -> None:
        self._record, self._index, self._has_selected = record, record.checkpoints, False

    def should_keep(self, score: Score, now: float) -> bool:
        return self._is_new_candidate(score) or self._is_new_best(score, now)

    def add_snapshot(self, checkpoint_id: int, score: Score, now: float) -> None:
        if self._is_new_candidate(score):
            if self._record.lineage and not self._index.previous_ids:
                # It is the source's policy, which stays a contender until the final comparison.
                self._index.previous_ids = [checkpoint_id]
            self._index.candidate_id = checkpoint_id
        if self._is_new_best(score, now):
            self._index.best_id = checkpoint_id

    def release_outdated_best(self, updates: int) -> None:
        """Where evaluations are rare, the latest weights replace a much older snapshot."""
        factor = 1 if self._record.is_scored_in_self_play else 2
        is_outdated = (best := self._index.best) and updates > factor * best.updates
        if is_outdated and not (self._record.end_reason or self._has_declined()):
            self._index.best_id = None

    def select_result(self, checkpoint_id: int) -> None:
        self._index.best_id, self._has_selected = checkpoint_id, True

    def select_without_comparison(self) -> None:
        """Select the latest weights, unless their held-out score has declined."""
        has_trained = self._record.has_trained_since_resume
        if has_trained and not (self._has_selected or self._has_declined()):
            self._index.best_id = None

    def _is_new_candidate(self, score: Score) -> bool:
        if self._record.is_scored_in_self_play:
            return False
        entry = self._index.find_entry(self._index.candidate_id)
        candidate = entry.evaluation if entry else None
        return candidate is None or get_rank(score) > get_rank(candidate.score)

    def _is_new_best(self, score: Score, now: float) -> bool:
        """The provisional result is a recent snapshot, since the highest score is biased."""
        if self._record.is_scored_in_self_play:
            return False
        if not ((best := self._index.best) and best.evaluation):
            return True
        is_due = now - best.create_time >= self._record.config.checkpoint.every_seconds
        return (is_due or best.evaluation.is_stale) and not self._has_declined(score)

    def _has_declined(self, score: Score | None = None) -> bool:
        """Whether `score`, by default the latest, is significantly below the best checkpoint's."""
        score, best = score or self._record.latest_score, self._index.best
        if self._record.is_scored_in_self_play or not (score and best and best.evaluation):
            return False
        # A score from before a resume is valid until the run has doubled its updates.
        is_outdated = best.evaluation.is_stale and self._record.updates > 2 * best.updates
        return not is_outdated and is_significantly_better(best.evaluation.score, score)
