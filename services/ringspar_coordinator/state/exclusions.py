"""Tracks the workers that are excluded from an attempt, and the causes."""

from collections.abc import Collection

from ringspar_coordinator.state.records import AttemptRecord, Exclusion, RingMember, Worker

MAX_FAILURES_WITHOUT_UPDATE = 6
_MAX_EXCLUSION_COUNT = 1024
# A worker that has trained the run may be restarting, so the excluded ones do not fail the run.
_CAPABLE_WORKER_TIMEOUT_SECONDS = 30


class Exclusions:
    def __init__(self, record: AttemptRecord) -> None:
        self._exclusions = record.exclusions  # by process_id, or by worker_id for a crash loop
        members = record.members.values()
        self._capable_names = {member.worker.worker_id for member in members if member.is_training}
        self._failed_process_ids: dict[str, set[str]] = {}  # by worker_id
        self._run_updates = 0
        self._blocked_since: float | None = None

    def __contains__(self, worker: Worker) -> bool:
        return worker.process_id in self._exclusions or worker.worker_id in self._exclusions

    def add_worker(self, worker: Worker, cause: str, *, by_name: bool = False) -> None:
        key = worker.worker_id if by_name else worker.process_id
        self._exclusions.setdefault(key, Exclusion(worker.worker_id, cause))
        self._capable_names.discard(worker.worker_id)
        if len(self._exclusions) > _MAX_EXCLUSION_COUNT:
            del self._exclusions[next(iter(self._exclusions))]

    def transfer_exclusion(self, old_process_id: str, new_process_id: str) -> None:
        """A worker starts a process for each run, which must not retry this one each time."""
        if old_process_id in self._exclusions:
            self._exclusions[new_process_id] = self._exclusions.pop(old_process_id)

    def record_capable(self, worker: Worker) -> None:
        self._capable_names.add(worker.worker_id)

    def record_failure(self, member: RingMember, run_updates: int, *, is_crash: bool) -> bool:
        """Return whether the worker is in a crash loop, and would otherwise restart forever."""
        # After a crash, this worker's own update resets the count; after a kill, any worker's does.
        has_progressed = member.updates > 0 if is_crash else run_updates != self._run_updates
        self._run_updates = run_updates
        if has_progressed:
            self._failed_process_ids.clear()
        process_ids = self._failed_process_ids.setdefault(member.worker.worker_id, set())
        process_ids.add(member.worker.process_id)
        return len(process_ids) >= MAX_FAILURES_WITHOUT_UPDATE

    def get_run_error(self, workers: Collection[Worker]) -> str | None:
        """The run's error, if all `workers` are excluded and no other has trained it."""
        if self._capable_names or not self._excludes_all(workers):
            return None
        first = next(iter(self._exclusions.values()))
        return f"worker {first.worker_id}: {first.cause}"

    def is_retry_due(self, workers: Collection[Worker], now: float) -> bool:
        """Whether all `workers` have been excluded for so long that they should try again."""
        self._blocked_since = (self._blocked_since or now) if self._excludes_all(workers) else None
        return now - (self._blocked_since or now) > _CAPABLE_WORKER_TIMEOUT_SECONDS

    def _excludes_all(self, workers: Collection[Worker]) -> bool:
        return bool(self._exclusions and workers) and all(worker in self for worker in workers)
