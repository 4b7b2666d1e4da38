"""The learning curve as TensorBoard event files. Requires the `tensorboard` extra."""

import time
from collections.abc import Iterable
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from ringspar.status import TOP_LEVEL_METRIC, CurvePoint


class EventLog:
    def __init__(self, directory: Path) -> None:
        # A resumed run's whole curve is written again, so the older files would duplicate it.
        for file in directory.glob("events.out.tfevents.*"):
            file.unlink()
        self._writer = EventFileWriter(str(directory))
        self._last_train_seconds = -1.0

    def add_points(self, curve: Iterable[CurvePoint]) -> None:
        """Add the points that are newer than any written."""
        for point in [point for point in curve if point.train_seconds > self._last_train_seconds]:
            scalars = {
                "score/mean_return": point.score.mean_return,
                "score/success_rate": point.score.success_rate,
                f"score/{TOP_LEVEL_METRIC}": point.score.metrics.get(TOP_LEVEL_METRIC),
                **{f"metrics/{name}": value for name, value in point.score.metrics.items()},
                "progress/updates": point.updates,
                "progress/train_seconds": point.train_seconds,
            }
            summary = Summary()
            for tag, value in scalars.items():
                if value is not None:
                    summary.value.add(tag=tag, simple_value=value)
            event = Event(wall_time=time.time(), step=point.env_steps, summary=summary)
            self._writer.add_event(event)
            self._last_train_seconds = point.train_seconds
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
