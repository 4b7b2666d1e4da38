"""Decides when to restart a process that exited, and detects crash loops."""

import signal

from ringspar.errors import HANG_EXIT_CODE

MAX_KILLS_WITHOUT_PROGRESS = 20
HEALTHY_UPTIME_SECONDS = 30
_HEALTHY_UPTIME_SECONDS_AFTER_HANG = 600  # detecting a hung simulator takes a minute by itself
_MIN_DELAY_SECONDS, _MAX_DELAY_SECONDS = 0.25, 2
# The exit codes after an external signal. A service handles SIGTERM by exiting with 0.
_KILL_EXIT_CODES = (0, -signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP)
_NATIVE_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
# Set for a worker's next run process, which then keeps its simulators in subprocesses.
ISOLATION_VARIABLE = "RINGSPAR_ISOLATE_SIMULATORS"


def is_simulator_crash(exit_code: int) -> bool:
    """Whether a simulator is the likely cause. ringspar's own errors exit with 1."""
    return exit_code > 1 or -exit_code in _NATIVE_SIGNALS


class RestartPolicy:
    """Counts crashes and external kills separately.

    A long uptime resets the crash count, as does a kill after the run has progressed. Progress
    resets the kill count, so a process that runs out of memory at every start reaches the limit.
    """

    def __init__(self, max_crashes: int) -> None:
        self._max_crashes = max_crashes
        self._crash_count = self._kill_count = self._progress = 0

    def get_restart_delay(
        self, exit_code: int, *, uptime_seconds: float, progress: int
    ) -> float | None:
        """In seconds, or None for a crash loop."""
        was_killed, has_progressed = exit_code in _KILL_EXIT_CODES, progress > self._progress
        has_hung = exit_code == HANG_EXIT_CODE
        min_uptime = _HEALTHY_UPTIME_SECONDS_AFTER_HANG if has_hung else HEALTHY_UPTIME_SECONDS
        if uptime_seconds >= min_uptime or (was_killed and has_progressed):
            self._crash_count = 0
        if has_progressed:
            self._kill_count, self._progress = 0, progress
        if was_killed:
            self._kill_count += 1
            return None if self._kill_count >= MAX_KILLS_WITHOUT_PROGRESS else 0
        self._crash_count += 1
        if self._crash_count >= self._max_crashes:
            return None
        return min(_MIN_DELAY_SECONDS * 2.0 ** (self._crash_count - 1), _MAX_DELAY_SECONDS)
