"""Interrupts a simulator call that exceeds its timeout."""

import ctypes
import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, ClassVar

from ringspar.errors import HANG_EXIT_CODE

_Job = tuple[Callable[[], Any], Future[Any]]

_SIGNAL = signal.SIGVTALRM  # programs have their own uses for SIGALRM and SIGUSR1
# Time is counted in polls, so that suspending the process does not cause a timeout.
_POLLS_PER_TIMEOUT = 10
_POLLS_UNTIL_STUCK = 2 * _POLLS_PER_TIMEOUT


class EnvTimeout(BaseException):
    """Not an Exception, so that a simulator's own `except Exception` does not swallow it."""


class Watchdog:
    """Makes calls that raise EnvTimeout after `timeout_seconds`.

    On the main thread a call costs a counter and a flag: a thread polls them, and sends a
    signal. No other thread can be interrupted in a blocking call, so theirs run on a worker thread,
    which is abandoned if it hangs.
    """

    # For commands and services: end the process if a call cannot be interrupted.
    should_exit_if_stuck: ClassVar[bool] = False
    _signal_sender: ClassVar[Watchdog | None] = None

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self._main_thread_id = threading.main_thread().ident or 0
        self._call_count = self._overdue_call = 0
        self._is_in_call = self._is_polling = False
        self._closed = threading.Event()
        self._worker: _WorkerThread | None = None

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        if threading.get_ident() != self._main_thread_id:
            return self._call_on_worker(partial(function, *arguments))
        if not self._is_polling:
            self._is_polling = True
            signal.signal(_SIGNAL, self._handle_signal)
            threading.Thread(target=self._poll_calls, name="watchdog", daemon=True).start()
        self._call_count += 1
        self._is_in_call = True
        try:
            return function(*arguments)
        finally:
            self._is_in_call = False

    def call_with_hard_timeout[Result](self, function: Callable[[], Result]) -> Result:
        """Like `call`, but it also ends a process whose hung call holds the GIL."""
        if not Watchdog.should_exit_if_stuck:
            return self.call(function)
        # Its timer thread needs no GIL. It fires after `_report_stuck` would have.
        faulthandler.dump_traceback_later(2.5 * self.timeout_seconds, exit=True, file=2)
        try:
            return self.call(function)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def close(self) -> None:
        self._closed.set()
        if self._worker:
            self._worker.jobs.put(None)

    def _poll_calls(self) -> None:
        last_call = poll_count = 0
        while not self._closed.wait(self.timeout_seconds / _POLLS_PER_TIMEOUT):
            poll_count = poll_count + 1 if self._is_in_call and self._call_count == last_call else 0
            last_call = self._call_count
            if poll_count >= _POLLS_PER_TIMEOUT:
                self._overdue_call, Watchdog._signal_sender = last_call, self
                signal.pthread_kill(self._main_thread_id, _SIGNAL)
            if poll_count == _POLLS_UNTIL_STUCK:
                self._report_stuck()

    def _report_stuck(self) -> None:
        frame = sys._current_frames()[self._main_thread_id]
        location = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
        message = f"error: the simulator hung, and cannot be interrupted ({location})"
        print(message, file=sys.stderr, flush=True)
        if Watchdog.should_exit_if_stuck:
            os._exit(HANG_EXIT_CODE)

    @staticmethod
    def _handle_signal(*_: object) -> None:
        watchdog = Watchdog._signal_sender
        # The call may have returned before the signal was delivered.
        if watchdog and watchdog._is_in_call and watchdog._call_count == watchdog._overdue_call:
            raise EnvTimeout

    def _call_on_worker[Result](self, function: Callable[[], Result]) -> Result:
        self._worker = self._worker or _WorkerThread()
        future: Future[Result] = Future()
        self._worker.jobs.put((function, future))
        if not wait([future], self.timeout_seconds).done:
            self._worker.terminate()
            self._worker = None
            raise EnvTimeout
        return future.result()


class _WorkerThread:
    """A daemon thread, because an executor's would block the interpreter's exit."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run_jobs, name="simulator", daemon=True)
        self._thread.start()

    def terminate(self) -> None:
        """End the thread as soon as it runs Python again, so that a busy loop frees its core."""
        thread_id = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(SystemExit))
        self.jobs.put(None)

    def _run_jobs(self) -> None:
        while job := self.jobs.get():
            function, future = job
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
