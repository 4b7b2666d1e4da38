"""Runs each run in a fresh child process, so that no module or global state outlives it.

The supervisor has imported the libraries and starts no thread, so it can fork. Its child joins the
coordinator, takes part in one attempt and exits, and the supervisor forks the next.
"""

import contextlib
import ctypes
import faulthandler
import gc
import math
import mmap
import multiprocessing
import os
import resource
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from ringspar.cli.errors import to_single_line
from ringspar.core.limits import MAX_WORKER_LOG_BYTES
from ringspar.core.processes import kill_group_on_close, kill_process_group
from ringspar.errors import RingsparError
from ringspar.launch.output_summary import OutputSummary
from ringspar.launch.restarts import ISOLATION_VARIABLE, is_simulator_crash

_POLL_SECONDS = 0.1
_SUSPEND_TIMEOUT_SECONDS = 0.4
_EXIT_TIMEOUT_SECONDS = 5  # a hung simulator must not block the worker's exit
_RESTART_DELAY_SECONDS = 0.5
_READ_BYTES = 4096
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _SharedState(ctypes.Structure):
    _fields_ = (
        ("poll_time", ctypes.c_double),  # when the supervisor last polled
        ("kill_time", ctypes.c_double),  # when it kills the child
        ("is_exit_clean", ctypes.c_bool),
        ("is_child_suspended", ctypes.c_bool),
    )


class SupervisorChannel:
    """What the supervisor shares with its child."""

    def __init__(self) -> None:
        self.crash_cause = ""  # of the previous child
        self.stop = threading.Event()  # in the child: the worker must exit
        # Output not yet sent to the coordinator. It outlives a child that crashes.
        self._log_reader, self._log_writer = os.pipe()
        for descriptor in (self._log_reader, self._log_writer):
            os.set_blocking(descriptor, False)
        self.shared = _SharedState.from_buffer(mmap.mmap(-1, ctypes.sizeof(_SharedState)))

    def set_exit_timeout(self, seconds: float, *, is_clean: bool = False) -> None:
        self.shared.kill_time = time.monotonic() + seconds
        self.shared.is_exit_clean = is_clean

    def write_log(self, data: bytes) -> None:
        """At most _READ_BYTES, so that the write is atomic."""
        try:
            os.write(self._log_writer, data)
        except BlockingIOError:
            self.read_log()  # drops the oldest output
            self.write_log(data)

    def read_log(self) -> bytes:
        try:
            return os.read(self._log_reader, MAX_WORKER_LOG_BYTES)
        except BlockingIOError:
            return b""


class Supervisor:
    def __init__(self, *, parent_pipe: bool, is_local: bool) -> None:
        """A local worker exits with its child's crash status, since the launcher restarts it."""
        self._is_local = is_local
        self._inputs = [sys.stdin.fileno()] if parent_pipe else []
        self._is_stopping = False
        # Until `run`, there is nothing to close. SIG_DFL also interrupts a native import, but
        # process 1 of a container would ignore it.
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL if is_local else lambda *_: os._exit(0))
        gc.disable()  # collections would add a tenth to the time of the imports that follow
        self._dlopen_flags = sys.getdlopenflags()
        sys.setdlopenflags(os.RTLD_LAZY)  # PyTorch has 45,000 symbols to bind, and calls few

    def run(self, serve: Callable[[SupervisorChannel], None]) -> NoReturn:
        self._channel = SupervisorChannel()  # the workers of a fork server must not share it
        gc.freeze()  # a child's garbage collector then neither scans nor copies the libraries
        gc.enable()
        sys.setdlopenflags(self._dlopen_flags)
        for number in _STOP_SIGNALS:
            signal.signal(number, self._request_stop)
        exit_code = 0
        while not self._is_stopping:
            exit_code, cause = self._supervise_child(serve)
            has_crashed = not self._channel.shared.is_exit_clean
            if exit_code > 0 and not has_crashed:
                break
            if has_crashed and (self._is_local or self._is_stopping):
                break
            if is_simulator_crash(exit_code):
                os.environ[ISOLATION_VARIABLE] = "1"
            elif not has_crashed:  # the next child serves another attempt
                os.environ.pop(ISOLATION_VARIABLE, None)
            exit_code, self._channel.crash_cause = 0, cause if has_crashed else ""
            while not has_crashed and self._channel.read_log():
                pass  # discards output that would otherwise enter the next run's log
            # A local run usually stops its workers within this time, which saves the fork.
            delay = _RESTART_DELAY_SECONDS if has_crashed or self._is_local else 0
            restart_time = time.monotonic() + delay
            while time.monotonic() < restart_time and not self._is_stopping:
                self._poll()
        _exit_immediately(exit_code)

    def _request_stop(self, *_: object) -> None:
        self._is_stopping = True

    def _poll(self, *descriptors: int) -> list[int]:
        self._channel.shared.poll_time = time.monotonic()
        readable, _, _ = select.select([*self._inputs, *descriptors], [], [], _POLL_SECONDS)
        for descriptor in self._inputs:
            if descriptor in readable and not os.read(descriptor, _READ_BYTES):
                self._inputs, self._is_stopping = [], True
        return [descriptor for descriptor in descriptors if descriptor in readable]

    def _supervise_child(self, serve: Callable[[SupervisorChannel], None]) -> tuple[int, str]:
        """Fork a child and forward its output. Returns its exit code, and the likely cause."""
        channel, summary = self._channel, OutputSummary()
        channel.set_exit_timeout(math.inf)
        channel.shared.poll_time, channel.shared.is_child_suspended = time.monotonic(), False
        output, child_output = os.pipe()
        child_stop, stop = os.pipe()
        child_liveness, liveness = os.pipe()
        parent_ends = output, stop, liveness
        child_ends = child_output, child_stop, child_liveness
        child = multiprocessing.get_context("fork").Process(
            target=self._run_child, args=(serve, parent_ends, *child_ends)
        )
        child.start()
        assert child.pid
        for descriptor in child_ends:
            os.close(descriptor)
        has_sent_stop = False
        while child.exitcode is None:
            if self._poll(output) and not self._forward_output(output, summary):
                child.join(_POLL_SECONDS / 20)
            if self._is_stopping and not has_sent_stop:
                has_sent_stop = True
                if math.isinf(channel.shared.kill_time):
                    channel.set_exit_timeout(_EXIT_TIMEOUT_SECONDS)
                with contextlib.suppress(BrokenPipeError):
                    os.write(stop, b"x")
            if time.monotonic() > channel.shared.kill_time:
                child.kill()
            if channel.shared.is_child_suspended:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGCONT)
        kill_process_group(child.pid)  # the simulator's remaining subprocesses
        for _ in range(16):  # a pipe holds this many reads
            if select.select([output], [], [], 0)[0]:
                self._forward_output(output, summary)
        for descriptor in parent_ends:
            os.close(descriptor)
        with contextlib.suppress(ChildProcessError):  # as process 1, it inherits orphans
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        return child.exitcode, summary.cause or f"exit code {child.exitcode}"

    def _forward_output(self, output: int, summary: OutputSummary) -> bool:
        """False once the output has closed."""
        data = os.read(output, _READ_BYTES)
        with contextlib.suppress(OSError):
            sys.stderr.buffer.write(data)
            sys.stderr.buffer.flush()
        if not self._is_local:  # the launcher writes a local worker's log
            self._channel.write_log(data)
        summary.add_output(data)
        return bool(data)

    def _run_child(
        self,
        serve: Callable[[SupervisorChannel], None],
        parent_ends: tuple[int, ...],
        output: int,
        stop: int,
        liveness: int,
    ) -> None:
        # Its own process group receives no Ctrl-C, and can be killed with its descendants.
        os.setpgid(0, 0)
        for descriptor in parent_ends:
            os.close(descriptor)
        kill_group_on_close(liveness, os.getpid())
        _reset_process_state(output)
        threading.Thread(target=self._watch_supervisor, args=(stop,), daemon=True).start()
        try:
            serve(self._channel)
        except RingsparError as error:
            sys.exit(f"error: {to_single_line(str(error))}")
        finally:
            self._channel.set_exit_timeout(_EXIT_TIMEOUT_SECONDS, is_clean=True)

    def _watch_supervisor(self, stop: int) -> None:
        """In the child. SIGSTOP on the supervisor must suspend the child too."""
        shared = self._channel.shared
        while not select.select([stop], [], [], _POLL_SECONDS)[0]:
            poll_age = time.monotonic() - shared.poll_time
            shared.is_child_suspended = poll_age > _SUSPEND_TIMEOUT_SECONDS
            if shared.is_child_suspended:
                os.killpg(0, signal.SIGSTOP)
        self._channel.stop.set()


def _reset_process_state(output: int) -> None:
    """Give the child the streams, handlers and seeds of a new Python process."""
    import numpy.random
    import torch

    for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    sys.stdout = open(1, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    multiprocessing.set_start_method(None, force=True)
    faulthandler.enable()  # a segfault in a simulator then leaves a traceback in the log
    # A simulator that draws from a global generator must get different values in every run.
    numpy.random.seed()
    torch.default_generator.seed()


def _exit_immediately(exit_code: int) -> NoReturn:
    """Exit with this status or, if negative, by that signal. Skips torch's slow finalization."""
    if exit_code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the child's core dump is the useful one
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
    os._exit(abs(exit_code))
