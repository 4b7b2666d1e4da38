"""The progress and the summary of `ringspar train --seeds`."""

import contextlib
import json
import logging
import sys
import time
from dataclasses import asdict

import typer

from ringspar.cli.errors import to_single_line
from ringspar.cli.formatting import format_progress, format_score, format_state, format_work
from ringspar.cli.warnings import use_log_handler
from ringspar.core.score_text import format_measure, format_measure_name
from ringspar.errors import RingsparError
from ringspar.launch.job import Job, catch_signals
from ringspar.launch.seeds import SeedsResult, train_seeds
from ringspar.runs.state import State

_MIN_LINE_SECONDS, _MAX_LINE_SECONDS = 5, 60  # the interval grows with the training time


def train_seed_group(job: Job, count: int, *, as_json: bool) -> None:
    with catch_signals() as signals:
        with use_log_handler(display := _SeedProgress()):
            result = train_seeds(job, count, signals, display.show_state)
        if as_json:
            print(json.dumps(asdict(result), default=str))
        else:
            print(*map(to_single_line, format_summary(result)), sep="\n")
    if signals:
        raise typer.Exit(128 + signals[0])
    if result.failed_seeds:
        failures = f"{len(result.failed_seeds)} of {count} seeds failed"
        raise RingsparError(f"{failures}; repeat the command to retry only those")


def format_summary(result: SeedsResult) -> list[str]:
    lines = []
    for run in result.runs:
        line = f"Seed {run.seed}: {run.end_reason or run.state}"
        if run.score:
            line += f"; {format_score(asdict(run.score))}; {run.env_steps:,} steps"
        lines.append(line)
    for name, estimate in result.measures.items():
        line = f"{format_measure_name(name)}: {format_measure(name, estimate.mean)}"
        if estimate.interval and len(set(estimate.values)) == 1:
            line += f" (in each of {len(estimate.values)} seeds)"
        elif estimate.interval:
            low, high = (format_measure(name, bound) for bound in estimate.interval)
            line += f" (95% interval across {len(estimate.values)} seeds: {low} to {high})"
        lines.append(line)
    lines += [f"Warning: {warning}" for warning in result.warnings]
    if any(run.state != "failed" and not run.is_complete for run in result.runs):
        lines.append("Repeat the command to resume the incomplete seeds.")
    return [*lines, f"Seed group: {result.out}"]


class _SeedProgress(logging.Handler):
    """Prints a line when a seed's state changes, and periodically."""

    def __init__(self) -> None:
        super().__init__()
        self._labels: dict[int, str] = {}
        self._next_line_times: dict[int, float] = {}
        self._warnings: set[tuple[int, str]] = set()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.threadName}: " if str(record.threadName).startswith("seed") else ""
        _print_line(f"warning: {prefix}{record.getMessage()}")

    def show_state(self, state: State) -> None:
        seed, label, now = state["seed"], format_state(state), time.monotonic()
        limits = (state["target"] | state["budget"]).values()
        if not self._labels and all(limit is None for limit in limits):
            _print_line("warning: with no target and no budget, a seed trains until it is stopped")
        for warning in state["warnings"]:
            if (seed, warning) not in self._warnings:
                self._warnings.add((seed, warning))
                _print_line(f"warning: seed {seed}: {warning}")
        if label != self._labels.get(seed) or now >= self._next_line_times[seed]:
            _print_line(f"seed {seed}: {label}: {format_work(state)}; {format_progress(state)}")
            interval = min(max(state["train_seconds"] / 10, _MIN_LINE_SECONDS), _MAX_LINE_SECONDS)
            self._labels[seed], self._next_line_times[seed] = label, now + interval


def _print_line(text: str) -> None:
    # A closed terminal or pipe must not abort the runs before their final checkpoints.
    with contextlib.suppress(OSError):
        print(to_single_line(text), file=sys.stderr, flush=True)
