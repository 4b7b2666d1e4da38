"""Measures what one instance of a simulator costs, to decide where to run it and how many."""

import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import step_sides
from ringspar.envs.gymnasium_base import AdaptedEnv
from ringspar.envs.traces import sample_side_actions

_MIN_STEPS, _MAX_STEPS, _MAX_SECONDS = 3, 128, 0.05
_MAX_ASSUMED_LENGTH = 1000  # of an episode whose end was not reached
_SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")


class SimulatorProfile(NamedTuple):
    """The times are for one step, with its share of a reset. They are 0 if unknown."""

    seconds: float = 0
    cpu_seconds: float = 0  # with that of the processes that the instance started
    memory_bytes: int = 0  # likewise
    fault: str = ""  # which ended the measurement


def measure_simulator(
    make_env: Callable[[], AdaptedEnv], conditions: InitialConditions
) -> SimulatorProfile:
    """Construct a batch of one, and step it randomly. Without `conditions`, it is not stepped."""
    process = psutil.Process()
    earlier_children, earlier_bytes = set(process.children(True)), process.memory_info().rss
    with closing(make_env()) as env:
        timer = _StepTimer(env, conditions)
        if len(conditions):
            timer.run_steps(0, 1)  # the first calls may compile code, or start a process
        children = set(process.children(True)) - earlier_children
        start_time, start_usage = time.perf_counter(), _read_usage(children)
        if len(conditions):
            timer.run_steps(_MIN_STEPS, _MAX_STEPS)
        elapsed, usage = time.perf_counter() - start_time, _read_usage(children)
        memory_bytes = max(process.memory_info().rss - earlier_bytes, 0) + usage[1]
    seconds, cpu_seconds = timer.compute_step_cost()
    cpu_seconds += seconds * max(usage[0] - start_usage[0], 0) / elapsed
    return SimulatorProfile(seconds, cpu_seconds, memory_bytes, timer.fault)


class _StepTimer:
    def __init__(self, env: AdaptedEnv, conditions: InitialConditions) -> None:
        self._env, self._conditions, self._rng = env, conditions, np.random.default_rng(0)
        self._steps: list[tuple[float, float]] = []  # seconds and CPU seconds
        self._resets: list[tuple[float, float]] = []
        self._episode_count, self.fault = 0, ""

    def run_steps(self, min_count: int, max_count: int) -> None:
        """Replaces the earlier samples."""
        env, has_ended, self._steps, self._resets = self._env, True, [], []
        while not self.fault and len(self._steps) < max_count:
            seconds = [sample[0] for sample in self._steps + self._resets]
            if (
                len(self._steps) >= min_count
                and sum(seconds) - max(seconds, default=0) > _MAX_SECONDS
            ):
                break
            if has_ended:
                row = np.array([self._episode_count % len(self._conditions)])
                self._episode_count += 1
                self._time_call(partial(env.reset, 0 * row, self._conditions[row]), self._resets)
            actions = sample_side_actions(env, self._rng)
            step = self._time_call(partial(step_sides, env, actions), self._steps)
            has_ended = bool((step.by_slot or step).ended[0])
            if step.faults:
                self.fault = step.faults[0]
                del self._steps[-1], self._resets[-1]

    def compute_step_cost(self) -> tuple[float, float]:
        if not self._steps:
            return 0, 0
        # Without the slowest step, which may include a garbage collection.
        cost = np.mean(sorted(self._steps)[:-1] or self._steps, axis=0)
        length = len(self._steps) / len(self._resets) if len(self._resets) > 1 else math.inf
        if self._resets:
            length = min(length, self._env.max_episode_steps, _MAX_ASSUMED_LENGTH)
            cost += np.array(min(self._resets)) / length
        return float(cost[0]), float(cost[1])

    def _time_call[T](self, call: Callable[[], T], samples: list[tuple[float, float]]) -> T:
        start_delay = _read_scheduling_delay()
        start_cpu_time, start_time = time.process_time(), time.perf_counter()
        result = call()
        seconds, cpu_seconds = (
            time.perf_counter() - start_time,
            time.process_time() - start_cpu_time,
        )
        samples.append((max(seconds - (_read_scheduling_delay() - start_delay), 0), cpu_seconds))
        return result


def _read_scheduling_delay() -> float:
    """How long this thread has waited for a core, which on a busy machine is no cost of a step."""
    try:
        return int(_SCHEDULER_STATISTICS.read_bytes().split()[1]) / 1e9
    except OSError:
        return 0


def _read_usage(processes: set[psutil.Process]) -> tuple[float, int]:
    """The CPU seconds and the resident bytes."""
    seconds, size = 0.0, 0
    for process in processes:
        with suppress(psutil.Error):
            seconds, size = seconds + sum(process.cpu_times()[:2]), size + process.memory_info().rss
    return seconds, size
