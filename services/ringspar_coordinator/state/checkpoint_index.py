"""A run's stored checkpoints: which is the latest, which is the best, and which to keep."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import BeforeValidator

from ringspar.config.model import TargetConfig
from ringspar.core.episodes import Score
from ringspar.core.thinning import thin_evenly
from ringspar.status import TOP_LEVEL_METRIC
from ringspar_coordinator.state.curriculum import RegionState

_MAX_MILESTONES, _MAX_PREVIOUS_IDS = 8, 2
_MILESTONE_RATIO = 1.4  # of updates


def _migrate_score(stored: Any) -> Any:
    """Format 1 ends with the value of one metric, where format 2 has the table of all metrics."""
    if isinstance(stored, list) and len(stored) == 5:
        return [*stored[:4], {} if stored[4] is None else {TOP_LEVEL_METRIC: stored[4]}]
    return stored


StoredScore = Annotated[Score, BeforeValidator(_migrate_score)]


@dataclass(frozen=True)
class SnapshotScore:
    score: StoredScore
    confirmed_target: TargetConfig | None = None
    confirmation_start: int = 0  # the index of the first episode that confirmed the target
    is_final: bool = False  # the score's episodes were not used to select the snapshot
    is_stale: bool = False  # it predates a resume, so the environment may have changed


@dataclass(frozen=True)
class CheckpointRecord:
    checkpoint_id: int
    create_time: float
    size_bytes: int
    sha256: str
    updates: int
    env_steps: int
    is_live: bool  # a replica's state at the upload, not a snapshot that was taken earlier
    evaluation: SnapshotScore | None
    curriculum: list[RegionState]


@dataclass
class CheckpointIndex:
    entries: list[CheckpointRecord] = field(default_factory=list)  # oldest first
    best_id: int | None = None  # the result, provisional while the run trains
    candidate_id: int | None = None  # the snapshot with the highest held-out score
    previous_ids: list[int] = field(default_factory=list)  # those two ids, from before a resume
    last_id: int = 0
    count: int = 0  # pruned entries included
    # League members' policies and the run's source. They share the ids, and are never the result.
    policy_files: list[CheckpointRecord] = field(default_factory=list)

    @property
    def best(self) -> CheckpointRecord | None:
        return self.find_entry(self.best_id)

    @property
    def best_evaluation(self) -> SnapshotScore | None:
        return best.evaluation if (best := self.best) else None

    @property
    def latest(self) -> CheckpointRecord | None:
        """The newest live checkpoint, or a snapshot stored after it that has more updates."""
        latest = None
        for entry in self.entries:
            if latest is None or entry.is_live or entry.updates > latest.updates:
                latest = entry
        return latest

    @property
    def result(self) -> CheckpointRecord | None:
        return self.best or self.latest

    def find_entry(self, checkpoint_id: int | None) -> CheckpointRecord | None:
        return next((entry for entry in self.entries if entry.checkpoint_id == checkpoint_id), None)

    def list_files(self) -> list[CheckpointRecord]:
        return [*self.entries, *self.policy_files]

    def find_file(self, file_id: int | None) -> CheckpointRecord | None:
        return next((entry for entry in self.list_files() if entry.checkpoint_id == file_id), None)

    def add_policy_file(
        self, file_id: int, size_bytes: int, sha256: str, now: float
    ) -> CheckpointRecord:
        if not (entry := self.find_file(file_id)):
            entry = CheckpointRecord(file_id, now, size_bytes, sha256, 0, 0, False, None, [])
            self.policy_files.append(entry)
        return entry

    def prune_policy_files(self, kept_ids: Collection[int]) -> None:
        self.policy_files = [file for file in self.policy_files if file.checkpoint_id in kept_ids]

    def list_contender_ids(self) -> list[int]:
        """The latest checkpoint, then the older ones that the final evaluation compares with it."""
        entries = self.latest, *map(self.find_entry, (self.candidate_id, *self.previous_ids))
        return list(dict.fromkeys(entry.checkpoint_id for entry in entries if entry))

    def is_milestone_due(self, updates: int) -> bool:
        """Difficulty levels need early snapshots, even if model selection nominates none."""
        counts = (entry.updates for entry in self.entries if entry.evaluation)
        return updates > _MILESTONE_RATIO * max(counts, default=0)

    def allocate_id(self, sha256: str) -> int:
        """A file that is already stored keeps its id, so uploads are idempotent."""
        if duplicates := [entry for entry in self.list_files() if entry.sha256 == sha256]:
            return duplicates[0].checkpoint_id
        self.last_id += 1
        return self.last_id

    def put_entry(self, new_entry: CheckpointRecord) -> None:
        """Insert an entry, or replace the one with the same id."""
        others = [entry for entry in self.entries if entry.checkpoint_id != new_entry.checkpoint_id]
        self.count += len(others) == len(self.entries)
        self.entries = sorted([*others, new_entry], key=lambda entry: entry.checkpoint_id)

    def set_best(self, checkpoint_id: int, evaluation: SnapshotScore) -> None:
        if entry := self.find_entry(checkpoint_id):
            self.put_entry(replace(entry, evaluation=evaluation))
            self.best_id = checkpoint_id

    def remove_entries(self, removed_ids: Collection[int]) -> None:
        """If the best checkpoint is removed, the newest scored one replaces it."""
        self.entries = [entry for entry in self.entries if entry.checkpoint_id not in removed_ids]
        self.prune_policy_files({file.checkpoint_id for file in self.policy_files} - {*removed_ids})
        if self.best_id in removed_ids:
            scored_ids = (entry.checkpoint_id for entry in self.entries if entry.evaluation)
            self.best_id = max(scored_ids, default=None)

    def mark_resumed(self) -> None:
        """Invalidate the scores: the best checkpoint and the candidate will be evaluated again."""
        previous_ids = filter(None, (self.best_id, self.candidate_id, *self.previous_ids))
        self.previous_ids = list(dict.fromkeys(previous_ids))[:_MAX_PREVIOUS_IDS]
        self.candidate_id = None
        if self.best_id and (evaluation := self.best_evaluation):
            self.set_best(self.best_id, replace(evaluation, is_stale=True))

    def prune_entries(self, keep_count: int, pinned_ids: Collection[int | None]) -> None:
        """Keep the newest `keep_count` live checkpoints, the latest, the best and milestones."""
        pinned = [entry for entry in self.entries if entry.checkpoint_id in pinned_ids]
        scored = [entry for entry in self.entries if entry.evaluation]
        live = [entry for entry in self.entries if entry.is_live or entry not in scored + pinned]
        kept = [*live[-keep_count:], *_select_milestones(scored), *pinned, self.latest, self.best]
        self.entries = [entry for entry in self.entries if entry in kept]


def _select_milestones(entries: list[CheckpointRecord]) -> list[CheckpointRecord]:
    """Evenly spaced ones, and geometrically spaced ones, since a policy improves fastest early."""
    return [
        *thin_evenly(entries, lambda entry: entry.updates, _MAX_MILESTONES),
        *thin_evenly(entries, lambda entry: math.log1p(entry.updates), _MAX_MILESTONES),
    ]
