"""The pool's handle of one simulator process, which has at most one request in progress."""

import logging
import os
import re
import selectors
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from ringspar.core.limits import CLOSE_TIMEOUT_SECONDS
from ringspar.core.processes import kill_process_group
from ringspar.envs.faults import HANG_CAUSE
from ringspar.envs.pool.channel import Channel, Header
from ringspar.envs.pool.fork_server import DUMP_SIGNAL, EXIT_CODE_PREFIX, ForkServer
from ringspar.errors import RingsparError

log = logging.getLogger(__name__)

POLL_SECONDS = 0.05
_DUMP_TIMEOUT_SECONDS = 0.2
_BUSY_CLOSE_TIMEOUT_SECONDS = 2  # for a request that is in progress when the pool closes
_MAX_REPORT_BYTES = 2**14
_FRAME_LINE = re.compile(r'File "(?:.*/)?(.+)", line (\d+) in (.+)')


class SimulatorCrashError(RingsparError):
    """The process has died, or was killed because it hung."""


class SimulatorProcess:
    def __init__(self, server: ForkServer) -> None:
        """Does not wait for the fork. The socket holds a request until the process reads it."""
        self.pid, self.is_busy = 0, False
        self._crash_report = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        connection, child_connection = socket.socketpair()
        self._channel = Channel(connection)
        with child_connection:
            server.request_fork(child_connection, self._crash_report.fileno())

    def fileno(self) -> int:
        return self._channel.socket.fileno()

    def send_request(self, header: Header, payload: bytes = b"") -> None:
        self.is_busy = True
        try:  # noqa: SIM105
            self._channel.send_message(header, payload)
        except ConnectionError:
            pass  # receive_response reports it

    def receive_response(self) -> tuple[Header, bytes] | None:
        """Call it when the socket is readable. None follows the message with the process's id."""
        try:
            header, payload = self._channel.receive_message()
        except ConnectionError:
            self.pid = 0  # the server has killed its group, and the id may be reused
            raise self._read_crash_report() from None
        if not self.pid:
            self.pid = header["pid"]
            return None
        self.is_busy = False
        if "error" in header:
            raise RingsparError(header["error"])
        return header, payload

    def call(
        self, header: Header, timeout_seconds: float, on_wait: Callable[[], None] = lambda: None
    ) -> Header:
        """Send a request, and wait for the response."""
        self.send_request(header)
        while timeout_seconds > 0:
            if not self._wait_until_readable(POLL_SECONDS):
                timeout_seconds -= POLL_SECONDS
                on_wait()
            elif response := self.receive_response():
                return response[0]
        raise self.abort_hung_request()

    def abort_hung_request(self) -> SimulatorCrashError:
        """End the process with a signal that dumps its stack, even if it holds the GIL."""
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, DUMP_SIGNAL)
            self._wait_until_readable(_DUMP_TIMEOUT_SECONDS)
        return self._read_crash_report(HANG_CAUSE)

    def kill(self) -> None:
        kill_process_group(self.pid)
        self._channel.socket.close()
        self._crash_report.close()

    def request_exit(self) -> None:
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_WR)

    def wait_for_exit(self, start_time: float) -> None:
        """The timeouts count from `start_time`, so processes can close concurrently."""
        while True:
            timeout = _BUSY_CLOSE_TIMEOUT_SECONDS if self.is_busy else 0.8 * CLOSE_TIMEOUT_SECONDS
            if not self._wait_until_readable(start_time + timeout - time.monotonic()):
                return
            try:
                self.pid = self._channel.receive_message()[0].get("pid", self.pid)
            except ConnectionError:
                self.pid = 0
                return
            self.is_busy = False

    def _wait_until_readable(self, timeout_seconds: float) -> bool:
        with selectors.PollSelector() as selector:
            selector.register(self, selectors.EVENT_READ)
            return bool(selector.select(timeout_seconds))

    def _read_crash_report(self, cause: str = "") -> SimulatorCrashError:
        descriptor = self._crash_report.fileno()
        report = os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")
        traceback, _, exit_code = report.partition(EXIT_CODE_PREFIX)
        if not cause and (code := int(exit_code or 0)) < 0:
            cause = f"its process died: {signal.strsignal(-code)}"
        cause = cause or f"its process exited with code {exit_code.strip() or 'unknown'}"
        if frame := _FRAME_LINE.search(traceback):
            cause += f" in {frame[3]} ({frame[1]}:{frame[2]})"
            stack = traceback.partition("\nExtension modules")[0][:_MAX_REPORT_BYTES]
            log.warning("a simulator failed, because %s\n%s", cause, stack.rstrip())
        return SimulatorCrashError(cause)


def close_processes(processes: Iterable[SimulatorProcess]) -> None:
    """Let each close its simulators, and kill those that do not exit in time."""
    start_time, processes = time.monotonic(), list(processes)
    for process in processes:
        process.request_exit()
    try:
        for process in processes:
            process.wait_for_exit(start_time)
    finally:
        for process in processes:
            process.kill()
