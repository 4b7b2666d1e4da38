"""The pool of live workers, and the rate limit that bounds their load on the coordinator."""

from collections import deque
from dataclasses import dataclass

from ringspar.core.limits import MAX_WORKERS
from ringspar_coordinator.errors import CapacityError, NotFoundError, ReplacedError
from ringspar_coordinator.state.records import Worker

HEARTBEAT_TIMEOUT_SECONDS = 3.0
MAX_UNTHROTTLED_WORKERS = 16  # such a pool has no rate limit, and is notified of every change
_MAX_REPORTS_PER_SECOND = 240
_MAX_POLL_GAP_SECONDS = 0.5  # a longer gap means that the coordinator itself was suspended


def compute_pause_seconds(worker_count: int) -> float:
    """See Assignment.pause_seconds in worker.proto."""
    excess_count = max(worker_count - MAX_UNTHROTTLED_WORKERS, 0)
    return min(excess_count / _MAX_REPORTS_PER_SECOND, HEARTBEAT_TIMEOUT_SECONDS / 3)


@dataclass
class _Entry:
    worker: Worker
    last_call_time: float
    is_connected: bool  # false for a worker recovered from the store, until it calls
    timeout_seconds: float = HEARTBEAT_TIMEOUT_SECONDS


class WorkerPool:
    def __init__(self, now: float) -> None:
        self._entries: dict[str, _Entry] = {}
        self._replaced_ids: deque[str] = deque(maxlen=MAX_WORKERS)
        self._last_poll_time, self.lost_count = now, 0

    @property
    def size(self) -> int:
        """Recovered workers that have not called yet are included."""
        return len(self._entries)

    @property
    def pause_seconds(self) -> float:
        return compute_pause_seconds(self.size)

    def list_workers(self) -> list[Worker]:
        return [entry.worker for entry in self._entries.values()]

    def is_connected(self, worker: Worker) -> bool:
        return worker.process_id in self._entries and self._entries[worker.process_id].is_connected

    def set_timeout(self, process_id: str, seconds: float) -> None:
        self._entries[process_id].timeout_seconds = max(seconds, HEARTBEAT_TIMEOUT_SECONDS)

    def add_worker(self, worker: Worker, now: float) -> str | None:
        """Return the id of the older process with the same worker_id, which it replaces."""
        ids_by_name = {other.worker_id: other.process_id for other in self.list_workers()}
        replaced_id = ids_by_name.get(worker.worker_id)
        if replaced_id == worker.process_id:
            replaced_id = None
        if replaced_id is not None:
            # Otherwise two live processes with one worker_id would replace each other forever.
            if worker.process_id in self._replaced_ids:
                raise ReplacedError(f"a newer worker is named {worker.worker_id}")
            self._replaced_ids.append(replaced_id)
            del self._entries[replaced_id]
        if worker.process_id not in self._entries and self.size >= MAX_WORKERS:
            raise CapacityError(f"the coordinator already has the maximum of {MAX_WORKERS} workers")
        self._entries[worker.process_id] = _Entry(worker, now, is_connected=True)
        return replaced_id

    def recover_worker(self, worker: Worker, now: float) -> None:
        self._entries[worker.process_id] = _Entry(worker, now, is_connected=False)

    def record_call(self, process_id: str, now: float) -> Worker:
        if not (entry := self._entries.get(process_id)):
            raise NotFoundError("this process is not a member; join again")
        entry.last_call_time, entry.is_connected = now, True
        return entry.worker

    def remove_worker(self, process_id: str) -> None:
        self._entries.pop(process_id, None)

    def pop_expired_workers(self, now: float) -> list[Worker]:
        gap, self._last_poll_time, expired = now - self._last_poll_time, now, []
        for entry in list(self._entries.values()):
            if gap > _MAX_POLL_GAP_SECONDS:
                entry.last_call_time = min(entry.last_call_time + gap, now)
            if now - entry.last_call_time > entry.timeout_seconds:
                expired.append(self._entries.pop(entry.worker.process_id).worker)
                self.lost_count += entry.is_connected
        return expired
