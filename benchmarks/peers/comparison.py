"""Compares the two sides' runs of one task. A run that misses the target takes infinite time."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.peers.tasks import Task
from benchmarks.timed_runs import TimedRun, format_reached_count

HEADER = (  # after the task's column
    "Trainer",
    "Reached",
    "Seconds: median, worst",
    "Evaluation score: median, worst",
    "Speedup",
    "Target",
)


def get_seconds_to_target(run: TimedRun) -> float:
    return run.seconds if run.has_reached_target else math.inf


def get_median_seconds(runs: Sequence[TimedRun]) -> float:
    return statistics.median(map(get_seconds_to_target, runs))


class Comparison(NamedTuple):
    task: Task
    ringspar_runs: Sequence[TimedRun]
    peer_runs: Sequence[TimedRun]

    @property
    def peer_name(self) -> str:
        return str(self.peer_runs[0].summary["trainer"])

    @property
    def speedup(self) -> float:
        """The ratio of medians. If the peer's is infinite, max_seconds gives a lower bound."""
        peer_seconds = get_median_seconds(self.peer_runs)
        return (
            self.task.max_seconds if math.isinf(peer_seconds) else peer_seconds
        ) / get_median_seconds(self.ringspar_runs)

    def format_speedup(self) -> str:
        if not self.speedup:
            return "none"
        prefix = "over " if math.isinf(get_median_seconds(self.peer_runs)) else ""
        # Rounded down, so that a near miss never reads as the target.
        return f"{prefix}{math.floor(100 * self.speedup) / 100:.2f}"

    def format_rows(self) -> list[list[str]]:
        result = "met" if self.speedup >= self.task.target_speedup else "missed"
        target = f"{self.task.target_speedup:g}: {result}"
        return [
            [
                self.task.title,
                "ringspar",
                *self._format_cells(self.ringspar_runs),
                self.format_speedup(),
                target,
            ],
            ["", self.peer_name, *self._format_cells(self.peer_runs), "", ""],
        ]

    def _format_cells(self, runs: Sequence[TimedRun]) -> list[str]:
        times = [
            f"over {self.task.max_seconds:g}" if math.isinf(seconds) else f"{seconds:.1f}"
            for seconds in (get_median_seconds(runs), max(map(get_seconds_to_target, runs)))
        ]
        key, format_spec = "success_rate", ".1%"
        if (target_return := self.task.target_return) is not None:
            key, format_spec = "mean_return", ".1f" if abs(target_return) < 10 else ",.0f"
        scores = [run.score[key] for run in runs]
        score_text = f"{statistics.median(scores):{format_spec}}, {min(scores):{format_spec}}"
        if "exposure_ratio" in self.task.build_config(0).target.metric_thresholds:
            exposures = [run.score["exposure_ratio"] or math.inf for run in runs]
            score_text += f"; exposure {statistics.median(exposures):.3f}, {max(exposures):.3f}"
        return [format_reached_count(runs), ", ".join(times), score_text]
