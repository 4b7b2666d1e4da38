"""Writes to the store in the background, and tracks its health."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ringspar_coordinator.errors import LeaseLostError, StoreError
from ringspar_coordinator.storage.run_repository import RunRepository

log = logging.getLogger(__name__)

_FLUSH_INTERVAL_SECONDS, _RECORD_INTERVAL_SECONDS, _CURVE_INTERVAL_SECONDS = 0.5, 1.0, 5.0


class StoreWriter:
    def __init__(self, repository: RunRepository) -> None:
        self.state, self._repository = repository.state, repository
        self.is_store_up, self.error_count, self._has_lost_writes = True, 0, False
        self._record_due_time = self._curve_due_time = 0.0

    def run(self, stop_event: threading.Event) -> None:
        """Raises LeaseLostError if another coordinator acquires the store."""
        while not stop_event.is_set():
            revision = self.state.get_revision()
            if self.flush():
                self.state.wait_for_change(revision, _FLUSH_INTERVAL_SECONDS)
            else:
                stop_event.wait(_FLUSH_INTERVAL_SECONDS)

    def flush(self, *, is_final: bool = False) -> bool:
        """Return False if the store failed. Training continues, and the next flush retries."""
        try:
            with self.record_errors():
                self._write_pending(is_final)
        except LeaseLostError:
            raise
        except StoreError:
            return False
        if not self.is_store_up:
            log.info("the store is available again")
        self.is_store_up = True
        return True

    @contextmanager
    def record_errors(self) -> Iterator[None]:
        """Report any failure of the store in the metrics, the log and the active runs."""
        try:
            yield
        except StoreError as error:
            with self.state.lock() as scheduler:
                for attempt in (attempts := scheduler.list_active_attempts()):
                    attempt.store_error = str(error)
                    scheduler.add_warning(attempt.run, str(error))
                if self.is_store_up and not attempts:
                    log.warning("%s", error)
                self.is_store_up, self.error_count = False, self.error_count + 1
            raise

    def _write_pending(self, is_final: bool) -> None:
        self._has_lost_writes |= self._repository.store.renew_lease()
        if self._has_lost_writes:
            self._repository.restore_store()
            self._has_lost_writes = False
            log.warning("the store had lost writes, and was restored from the state in memory")
        with self._repository.write_lock:
            self._repository.save_changed_runs()
            with self.state.lock() as scheduler:
                now, attempts = scheduler.clock(), list(scheduler.attempts.values())
            if attempts and (is_final or now >= self._record_due_time):
                with_curve = is_final or now >= self._curve_due_time
                for attempt in attempts:
                    self._repository.save_run(attempt.run, with_curve=with_curve)
                self._record_due_time = now + _RECORD_INTERVAL_SECONDS
                if with_curve:
                    self._curve_due_time = now + _CURVE_INTERVAL_SECONDS
