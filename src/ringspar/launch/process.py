"""A service's subprocess, with its output in a size-limited log, and its restarts."""

import contextlib
import logging
import logging.handlers
import signal
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO

from ringspar.core.processes import describe_exit_code, kill_process_group
from ringspar.errors import RingsparError
from ringspar.launch.output_summary import MAX_LINE_BYTES, OutputSummary
from ringspar.launch.restarts import ISOLATION_VARIABLE, RestartPolicy, is_simulator_crash
from ringspar.launch.services import Service

log = logging.getLogger(__name__)

MAX_LOG_BYTES = 2**20  # per file; one rotated file is kept
LIVENESS_TIMEOUT_SECONDS = 60


class LoggedProcess(ABC):
    """A process that leads its own process group. The abstract methods are as in Popen."""

    pid: int
    stdout: IO[bytes] | None

    def __init__(self, service: Service) -> None:
        self.service, self.start_time = service, time.monotonic()
        self.output_summary = OutputSummary()
        self.has_printed_address = False
        self._reader: threading.Thread | None = None

    def start_logging(self, path: Path) -> None:
        """Until then, the pipe holds the output."""
        self._reader = threading.Thread(target=self._write_log, args=(path,), daemon=True)
        self._reader.start()

    @abstractmethod
    def poll(self) -> int | None: ...

    @abstractmethod
    def wait(self, timeout: float | None = None) -> int: ...

    @abstractmethod
    def send_signal(self, sig: int) -> None: ...

    @abstractmethod
    def request_exit(self) -> None: ...

    def wait_while(self, condition: Callable[[], bool]) -> None:
        """Wait for the process to exit, resuming it if it is suspended."""
        while self.poll() is None and condition():
            self.send_signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.wait(0.02)

    def kill_group(self) -> int:
        """Kill the process group, wait for the remaining output, and return the exit code."""
        kill_process_group(self.pid)
        exit_code = self.wait()
        self.request_exit()  # closes the pipe
        if self._reader:
            self._reader.join(0.2)
        elif self.stdout:
            self.stdout.close()
        return exit_code

    def _write_log(self, path: Path) -> None:
        assert self.stdout
        handler = _LogFileHandler(
            path, maxBytes=MAX_LOG_BYTES, backupCount=1, encoding="utf-8", delay=True
        )
        with self.stdout, contextlib.closing(handler):
            while data := self.stdout.readline(MAX_LINE_BYTES):
                line = data.decode(errors="replace").rstrip()
                self.has_printed_address |= line.startswith('{"address"')
                self.output_summary.add_line(line)
                handler.handle(logging.makeLogRecord({"msg": line}))


class ServiceProcess(subprocess.Popen[bytes], LoggedProcess):
    def __init__(self, service: Service, stdin: int = subprocess.PIPE) -> None:
        # A separate process group does not receive the terminal's Ctrl-C. It stays in this
        # session, so the kernel sends it SIGHUP if it is suspended when this process is killed.
        super().__init__(
            service.command,
            env=service.environment,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        LoggedProcess.__init__(self, service)

    def request_exit(self) -> None:
        self.terminate()  # a service that is still importing does not read its standard input
        if self.stdin:
            self.stdin.close()


class _LogFileHandler(logging.handlers.RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Drop the line, as on a full disk, so that the pipe is still drained."""


class SupervisedProcess:
    """Restarts a service that exits or is unresponsive, always as a new subprocess."""

    def __init__(self, process: LoggedProcess, log_directory: Path, max_crashes: int) -> None:
        self.process, self.name = process, process.service.name
        self.restart_count = 0
        self.unresponsive_seconds = 0.0
        self._log_path = log_directory / f"{self.name}.log"
        self._policy = RestartPolicy(max_crashes)
        self._restart_time: float | None = None
        process.start_logging(self._log_path)

    def restart_if_failed(self, env_steps: int) -> None:
        now = time.monotonic()
        if self._restart_time is None and (failure := self._get_failure()):
            if is_simulator_crash(exit_code := self.process.kill_group()):
                environment = self.process.service.environment | {ISOLATION_VARIABLE: "1"}
                self.process.service = replace(self.process.service, environment=environment)
            delay = self._policy.get_restart_delay(
                exit_code,
                uptime_seconds=now - self.process.start_time,
                progress=env_steps,
            )
            if delay is None:
                raise RingsparError(
                    f"{self.name} is in a crash loop; it {failure}: {self.get_last_error()}"
                )
            log.warning("%s %s; restarting it", self.name, failure)
            self._restart_time = now + delay
        if self._restart_time is not None and now >= self._restart_time:
            self.process = ServiceProcess(self.process.service)
            self.process.start_logging(self._log_path)
            self._restart_time, self.unresponsive_seconds = None, 0
            self.restart_count += 1

    def get_last_error(self) -> str:
        self.process.kill_group()
        return f"{self.process.output_summary.cause or 'no error output'} (see {self._log_path})"

    def _get_failure(self) -> str | None:
        exit_code = self.process.poll()
        if exit_code is None:
            has_timed_out = self.unresponsive_seconds > LIVENESS_TIMEOUT_SECONDS
            return f"was unresponsive for {LIVENESS_TIMEOUT_SECONDS} s" if has_timed_out else None
        return describe_exit_code(exit_code)
