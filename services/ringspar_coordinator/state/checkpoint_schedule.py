"""Decides when to request a live checkpoint, and from which replica."""

from collections.abc import Sequence

from ringspar_coordinator.state.records import RingMember, RunRecord

_WAITER_TIMEOUT_SECONDS, _REQUEST_TIMEOUT_SECONDS = 2.0, 3.0


class CheckpointSchedule:
    def __init__(self, record: RunRecord, now: float) -> None:
        self._record = record
        self._due_time = now + record.config.checkpoint.every_seconds
        self.request_id = record.first_serial - 1  # of the newest request
        self._assignee: str | None = None  # the process with that request, while it is pending
        self._request_time = now
        self._unresponsive_ids: set[str] = set()
        self._waiter_deadlines: dict[str, float] = {}

    def get_request_id(self, process_id: str) -> int:
        return self.request_id if process_id == self._assignee else 0

    def is_waiting(self, process_id: str, now: float) -> bool:
        return now < self._waiter_deadlines.get(process_id, now)

    def add_waiter(self, process_id: str, now: float) -> None:
        """Make a checkpoint due now, for a new member to start from."""
        self._waiter_deadlines[process_id] = now + _WAITER_TIMEOUT_SECONDS
        self._due_time = now

    def restart_request(self, now: float) -> None:
        """Make a checkpoint due now, even if an earlier request is pending."""
        self._assignee, self._due_time = None, now

    def poll_request(self, replicas: Sequence[RingMember], now: float) -> None:
        """Assign a due request to the replica with the most updates, or reassign an expired one."""
        if self._assignee:
            if not self._record.end_reason and now - self._request_time > _REQUEST_TIMEOUT_SECONDS:
                self._unresponsive_ids.add(self._assignee)
            elif any(member.worker.process_id == self._assignee for member in replicas):
                return
            self._assignee = None
        if now < self._due_time or not replicas:
            return
        ranked = sorted(replicas, key=lambda member: (-member.replica_updates, member.slot))
        process_ids = [member.worker.process_id for member in ranked]
        if self._unresponsive_ids.issuperset(process_ids):
            self._unresponsive_ids.clear()
        self._assignee = next(key for key in process_ids if key not in self._unresponsive_ids)
        self.request_id, self._request_time = self.request_id + 1, now

    def complete_request(self, request_id: int, now: float) -> bool:
        """Return whether the response counts. A finishing run accepts only the pending one."""
        if self._record.end_reason and not (self._assignee and request_id == self.request_id):
            return False
        self._assignee, self._due_time = None, now + self._record.config.checkpoint.every_seconds
        self._unresponsive_ids.clear()
        self._waiter_deadlines.clear()
        return True

    def remove_member(self, process_id: str) -> None:
        self._unresponsive_ids.discard(process_id)
        self._waiter_deadlines.pop(process_id, None)
