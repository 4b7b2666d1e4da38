"""A run in memory: its record, its learning curve and its workers' logs."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from ringspar.config.coercion import flatten_settings
from ringspar.core.limits import MAX_WORKER_LOG_BYTES
from ringspar_coordinator.state.checkpoint_index import StoredScore
from ringspar_coordinator.state.records import STORED_MODEL_CONFIG, EndReason, RunRecord, State

MAX_CURVE_POINTS, _MAX_LOG_COUNT = 1024, 64


@dataclass(frozen=True)
class StoredCurvePoint:
    worker_id: str
    train_seconds: float
    env_steps: int
    updates: int
    score: StoredScore


class Curve(BaseModel):
    """Holds every `stride`th point that was added, and the newest, so its size is bounded."""

    model_config = STORED_MODEL_CONFIG

    format: Literal[1, 2] = 2
    points: list[StoredCurvePoint] = []
    stride: int = 1
    added_count: int = 0

    def add_point(self, point: StoredCurvePoint) -> None:
        # The list is replaced, so that a shallow copy of the curve can be read without the lock.
        kept = self.points if (self.added_count - 1) % self.stride == 0 else self.points[:-1]
        if len(kept) == MAX_CURVE_POINTS:
            kept, self.stride = kept[::2], self.stride * 2
        self.points, self.added_count, self.format = [*kept, point], self.added_count + 1, 2


class WorkerLogs(BaseModel):
    format: Literal[1] = 1
    logs: dict[str, str] = {}  # the tail of the output by worker_id, oldest worker first

    def append_text(self, worker_id: str, text: str) -> None:
        data = (self.logs.get(worker_id, "") + text).encode()[-MAX_WORKER_LOG_BYTES:]
        self.logs[worker_id] = data.decode(errors="ignore")
        if len(self.logs) > _MAX_LOG_COUNT:
            del self.logs[next(iter(self.logs))]


@dataclass(eq=False)
class Run:
    record: RunRecord
    curve: Curve = field(default_factory=Curve)
    worker_logs: WorkerLogs = field(default_factory=WorkerLogs)
    revision: int = 0  # counts the changes that must reach the store and watchers immediately
    stored_revision: int = 0
    is_end_unsaved: bool = False  # it has ended, and the store has not acknowledged that

    def mark_ended(self, reason: EndReason | None, error: str = "") -> None:
        """The run is finished if it has a `reason`, and otherwise has failed with `error`."""
        record = self.record
        record.state = State.FINISHED if reason else State.FAILED
        record.end_reason, record.error = reason, error
        if reason == EndReason.MAX_SECONDS and record.queued_seconds >= 1:
            record.add_warning(
                f"the run spent {record.queued_seconds:.0f} s of budget.max_seconds in the queue"
            )
        if record.attempt:
            digests, record.attempt = record.attempt.digests, None
            record.replica_digests = [digests[slot] for slot in sorted(digests)]
        if (previous := record.resume_point) and not record.has_trained_since_resume:
            # The record must show the settings that trained the policy.
            requested = dict(flatten_settings(record.config.model_dump(), ""))
            limits = {"target": record.config.target, "budget": record.config.budget}
            record.config = previous.config.model_copy(update=limits)
            record.replica_digests = previous.replica_digests
            restored = dict(flatten_settings(record.config.model_dump(), ""))
            names = ", ".join(name for name in requested if requested[name] != restored.get(name))
            if reason:
                suffix = f", so it keeps its earlier {names}" if names else ""
                record.add_warning(f"nothing was trained: the run ended at once ({reason}){suffix}")
        record.resume_point, self.is_end_unsaved = None, True
