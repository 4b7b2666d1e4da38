"""Results that the coordinator has not yet acknowledged."""

import threading

from ringspar.v1.worker_pb2 import ReportResultsRequest

# During an outage only the newest episodes are kept, so that they fit one message.
_MAX_EPISODES = 20_000


class Outbox:
    """A report keeps its sequence number and content until acknowledged, so none counts twice."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sequence = 0
        self._in_flight: ReportResultsRequest | None = None
        self._queued: ReportResultsRequest | None = None

    def put(self, report: ReportResultsRequest) -> None:
        """Take ownership of `report`. It absorbs a queued one's episodes and statistics."""
        report.episodes.ClearField("metrics")  # the coordinator reads them only from evaluations
        with self._lock:
            if older := self._queued:
                older.episodes.MergeFrom(report.episodes)  # appends to each column
                for _, column in older.episodes.ListFields():
                    del column[:-_MAX_EPISODES]
                report.episodes.CopyFrom(older.episodes)
                if older.HasField("statistics") and not report.HasField("statistics"):
                    report.statistics.CopyFrom(older.statistics)
            self._queued = report

    def get_next_report(self) -> ReportResultsRequest | None:
        with self._lock:
            if self._in_flight is None and self._queued is not None:
                self._in_flight, self._queued = self._queued, None
                self._sequence += 1
                self._in_flight.sequence = self._sequence
            return self._in_flight

    def acknowledge(self) -> None:
        with self._lock:
            self._in_flight = None
