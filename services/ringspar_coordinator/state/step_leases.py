"""Leases a run's remaining steps, so that asynchronous workers stop at budget.max_steps."""

import math

_REPORTS_PER_LEASE = 3


class StepLeases:
    def __init__(self) -> None:
        self._steps_per_report: dict[str, int] = {}
        # The first step of a lease is not reserved, so that a worker that stalls on the run's
        # last step blocks no other. Each worker may thus exceed the budget by one batch.
        self._reserved: dict[str, int] = {}
        self._total_reserved = 0

    def record_report(self, process_id: str, step_count: int) -> None:
        self._steps_per_report[process_id] = step_count

    def renew_lease(self, process_id: str, remaining_steps: int, worker_count: int) -> int:
        """Replace the worker's lease, and return how many steps it may take after its report."""
        self._total_reserved -= self._reserved.get(process_id, 0)
        # The minimum leases add up to half of the remaining steps. Fast workers get the rest.
        min_lease = math.ceil(remaining_steps / (2 * worker_count))
        requested = max(min_lease, _REPORTS_PER_LEASE * self._steps_per_report.get(process_id, 0))
        lease = max(min(requested, remaining_steps - self._total_reserved), 0)
        self._reserved[process_id] = max(lease - 1, 0)
        self._total_reserved += self._reserved[process_id]
        return lease

    def release_lease(self, process_id: str) -> None:
        self._steps_per_report.pop(process_id, None)
        self._total_reserved -= self._reserved.pop(process_id, 0)
