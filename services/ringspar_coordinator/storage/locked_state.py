"""The scheduler, behind the one lock that every thread shares."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ringspar_coordinator.state.scheduler import Scheduler


class LockedState:
    """No I/O happens under this lock, so a slow store never delays a heartbeat."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._condition, self.is_closed = scheduler, threading.Condition(), False
        self._notification_key = scheduler.get_notification_key()
        self._subscribers: set[threading.Event] = set()

    @contextmanager
    def lock(self) -> Iterator[Scheduler]:
        with self._condition:
            revision = self._scheduler.revision
            try:
                yield self._scheduler
            finally:
                self._scheduler.schedule_runs()
                if self._scheduler.revision != revision:
                    self._condition.notify_all()
                if (key := self._scheduler.get_notification_key()) != self._notification_key:
                    self._notification_key = key
                    self._notify_subscribers()

    @contextmanager
    def subscribe(self) -> Iterator[threading.Event]:
        """Yield an event that is set at each notification for workers, and by `close`."""
        with self._condition:
            self._subscribers.add(event := threading.Event())
        try:
            yield event
        finally:
            with self._condition:
                self._subscribers.remove(event)

    def get_revision(self) -> int:
        with self.lock() as scheduler:
            return scheduler.revision

    def wait_for_change(self, revision: int, timeout: float) -> None:
        with self._condition:
            self._condition.wait_for(
                lambda: self.is_closed or self._scheduler.revision != revision, timeout
            )

    def close(self) -> None:
        """Wake every waiting thread, so that the process can exit immediately."""
        with self._condition:
            self.is_closed = True
            self._condition.notify_all()
            self._notify_subscribers()

    def _notify_subscribers(self) -> None:
        for event in self._subscribers:
            event.set()
