"""Starts a local run's workers by forking one process, so that they share one import of PyTorch.

A request is a worker's name, with a socket and an output pipe. The socket is the worker's standard
input, and carries two integers back: its pid, and later its exit code.
"""

import contextlib
import os
import select
import signal
import socket
import struct
import subprocess

from ringspar.launch.process import LoggedProcess, ServiceProcess
from ringspar.launch.services import Service

_NAME_BYTES = 64
_INTEGER = struct.Struct("i")
_REAP_SECONDS = 0.02


class ForkServer(ServiceProcess):
    """The launcher's handle to a process that calls `serve_fork_requests`."""

    def __init__(self, service: Service) -> None:
        self._requests, server_end = socket.socketpair()
        with server_end:
            super().__init__(service, stdin=server_end.fileno())

    def fork_worker(self, service: Service) -> ForkedProcess:
        """Returns at once. The request is queued until the server has finished its imports."""
        (channel, worker_end), (output, output_writer) = socket.socketpair(), os.pipe()
        name = service.name.encode().ljust(_NAME_BYTES)
        # If the server has exited, `channel` closes and the worker counts as crashed.
        with worker_end, os.fdopen(output_writer, "wb"), contextlib.suppress(ConnectionError):
            socket.send_fds(self._requests, [name], [worker_end.fileno(), output_writer])
        return ForkedProcess(service, self, channel, output)

    def request_exit(self) -> None:
        self.terminate()
        self._requests.close()


class ForkedProcess(LoggedProcess):
    """A child of the fork server. `pid` is 0 until `poll` has received it."""

    def __init__(
        self, service: Service, server: ForkServer, channel: socket.socket, output: int
    ) -> None:
        super().__init__(service)
        self.pid, self.stdout = 0, os.fdopen(output, "rb")
        self._server, self._channel = server, channel
        self._exit_code: int | None = None

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout: float | None = None) -> int:
        if timeout != 0:  # a suspended server would never report the exit
            self._server.send_signal(signal.SIGCONT)
        while self._exit_code is None:
            self._channel.settimeout(timeout)
            try:
                data = self._channel.recv(_INTEGER.size)
            except BlockingIOError, TimeoutError:
                raise subprocess.TimeoutExpired(self.service.command, timeout or 0) from None
            if data and not self.pid:
                [self.pid] = _INTEGER.unpack(data)
            else:
                # Without data, the server exited first or the request was cancelled.
                self._exit_code = _INTEGER.unpack(data)[0] if data else 1
                self._channel.close()
        return self._exit_code

    def send_signal(self, sig: int) -> None:
        if self.poll() is None and self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, sig)

    def request_exit(self) -> None:
        self.send_signal(signal.SIGTERM)
        if not self.pid and self.poll() is None:
            self._channel.shutdown(socket.SHUT_RDWR)  # cancels the request

    def kill_group(self) -> int:
        if not self.pid:
            self.request_exit()
            self.poll()
        return super().kill_group()


def serve_fork_requests() -> str:
    """Returns only in a forked worker, with its name. Exits when standard input closes."""
    requests = socket.socket(fileno=os.dup(0))
    channels: dict[int, int] = {}  # by pid
    while True:
        while channels and (child := os.waitpid(-1, os.WNOHANG))[0]:
            channel = channels.pop(child[0])
            _send_integer(channel, os.waitstatus_to_exitcode(child[1]))
            os.close(channel)
        if not select.select([requests], [], [], _REAP_SECONDS)[0]:
            continue
        name, descriptors, _, _ = socket.recv_fds(requests, _NAME_BYTES, 2)
        if not name:
            os._exit(0)
        channel, output = descriptors
        if not (pid := os.fork()):
            break
        channels[pid] = channel
        os.close(output)
    os.setpgid(0, 0)
    if not _send_integer(channel, os.getpid()):
        os._exit(0)
    for source, target in ((channel, 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    for descriptor in (requests.detach(), channel, output, *channels.values()):
        os.close(descriptor)
    return name.decode().rstrip()


def _send_integer(channel: int, value: int) -> bool:
    """False if the launcher has closed the channel."""
    try:
        return bool(os.write(channel, _INTEGER.pack(value)))
    except ConnectionError:
        return False
