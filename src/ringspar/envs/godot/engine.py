"""One engine: its process, if ringspar launches it, and its connection."""

import contextlib
import json
import os
import select
import socket
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

from ringspar.config.model import EnvConfig
from ringspar.core.processes import describe_exit_code, kill_group_on_close, kill_process_group
from ringspar.envs.godot import names
from ringspar.envs.godot.protocol import HANDSHAKE, Message, decode_message, encode_message
from ringspar.errors import RingsparError

# With a fixed frame rate, Godot does not wait for real time to pass.
_GODOT_FLAGS = ("--headless", "--disable-render-loop", "--fixed-fps", "60")
_POLL_SECONDS = 0.05  # no socket signals the exit of a process that has not connected
_EXIT_SECONDS = 0.3
_READ_BYTES = 2**18


class EngineTimeoutError(RingsparError):
    """The engine did not connect or reply in time."""


class Engine:
    """It has at most one request outstanding. After an error, call `stop`, and `start` again."""

    def __init__(self, scenario: str, config: EnvConfig) -> None:
        self._scenario, self._config = scenario, config
        self._editor_address = names.parse_editor_address(scenario)
        self._listener: socket.socket | None = None
        self._connection: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._liveness_pipe = -1
        self._buffer = bytearray()
        self._deadline = 0.0
        self.expected_type = ""  # of the outstanding reply, if there is one

    @property
    def is_started(self) -> bool:
        return bool(self._listener or self._connection)

    def fileno(self) -> int:
        endpoint = self._connection or self._listener
        return endpoint.fileno() if endpoint else -1

    def start(self, seed: int) -> None:
        """Listen, and launch the executable. The first reply is `env_info`."""
        address = self._editor_address or ("127.0.0.1", 0)
        try:
            self._listener = socket.create_server(address)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise RingsparError(f"cannot listen on {address[0]}:{address[1]}: {cause}") from None
        self._listener.setblocking(False)
        self._expect_reply("env_info", self._config.constructor_timeout_seconds)
        if not self._editor_address:
            self._launch_process(self._listener.getsockname()[1], seed)

    def send_request(self, message: Message, reply_type: str) -> None:
        self._expect_reply(reply_type, self._config.step_timeout_seconds)
        self._send_messages(message)

    def poll_reply(self) -> Message | None:
        """The reply, if it has arrived. It does not block."""
        now = time.monotonic()  # read first, so that suspending this process causes no timeout
        if self._listener:
            self._accept_connection(self._listener)
        while self._connection and (data := self._read_available(self._connection)):
            self._buffer += data
            if message := decode_message(self._buffer, self.expected_type):
                self.expected_type, self._buffer = "", bytearray()
                return message
        if now > self._deadline:
            raise EngineTimeoutError(self._describe_timeout())
        return None

    def wait_for_reply(self) -> Message:
        while not (message := self.poll_reply()):
            wait_for_input([self])
        return message

    def request_exit(self) -> None:
        if self._connection:
            with contextlib.suppress(OSError):
                self._connection.send(encode_message({"type": "close"}))

    def stop(self, exit_deadline: float = 0) -> None:
        """Kill the process group, once its leader has exited or `exit_deadline` has passed."""
        if process := self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(exit_deadline - time.monotonic(), 0))
            kill_process_group(process.pid)
            process.wait()
            os.close(self._liveness_pipe)
        for endpoint in filter(None, (self._listener, self._connection)):
            endpoint.close()
        self._listener = self._connection = self._process = None
        self.expected_type, self._buffer = "", bytearray()

    def _launch_process(self, port: int, seed: int) -> None:
        path = get_executable_path(self._scenario)
        arguments = {**self._config.kwargs, "port": port, "env_seed": seed}
        flags = [
            f"--{key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in arguments.items()
        ]
        reader, writer = os.pipe()
        try:
            self._process = subprocess.Popen(
                [path, *flags, *_GODOT_FLAGS],
                stdin=subprocess.DEVNULL,
                stdout=2,  # a command's standard output may be JSON
                pass_fds=[reader],
                process_group=0,  # so that a launch script is killed with its children
            )
            self._liveness_pipe = writer
            kill_group_on_close(reader, self._process.pid)
        except (OSError, ValueError) as error:
            if not self._process:
                os.close(writer)
            cause = getattr(error, "strerror", error)
            raise RingsparError(f"cannot launch {path}: {cause}") from None
        finally:
            os.close(reader)

    def _expect_reply(self, reply_type: str, timeout_seconds: float) -> None:
        self.expected_type, self._deadline = reply_type, time.monotonic() + timeout_seconds

    def _accept_connection(self, listener: socket.socket) -> None:
        try:
            self._connection, _ = listener.accept()
        except BlockingIOError, ConnectionError:
            if self._process and self._process.poll() is not None:
                raise RingsparError(f"{self._describe_exit()} before it connected") from None
            return
        listener.close()
        self._listener = None
        self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._expect_reply("env_info", self._config.constructor_timeout_seconds)
        self._send_messages(HANDSHAKE, {"type": "env_info"})

    def _send_messages(self, *messages: Message) -> None:
        assert self._connection
        try:
            self._connection.settimeout(self._config.step_timeout_seconds)
            for message in messages:
                self._connection.sendall(encode_message(message))
            self._connection.setblocking(False)
        except TimeoutError:
            raise EngineTimeoutError(self._describe_timeout()) from None
        except OSError:
            raise RingsparError(self._describe_exit()) from None

    def _read_available(self, connection: socket.socket) -> bytes:
        try:
            if data := connection.recv(_READ_BYTES):
                return data
        except BlockingIOError:
            return b""
        except OSError:
            pass
        raise RingsparError(self._describe_exit())

    def _describe_exit(self) -> str:
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return f"the engine {describe_exit_code(self._process.wait(_EXIT_SECONDS))}"
        return "the engine closed the connection"

    def _describe_timeout(self) -> str:
        if self._connection:
            return "the engine hung for longer than env.step_timeout_seconds"
        seconds = self._config.constructor_timeout_seconds
        if address := self._editor_address:
            problem = f"no game connected to {address[0]}:{address[1]}"
            advice = "press Play in the editor after starting the command"
        else:
            problem = "the engine did not connect"
            advice = "its scene needs a Sync node in training mode"
        return f"{problem} within {seconds:g} s: {advice}, or raise env.step_timeout_seconds"


def get_executable_path(scenario: str) -> Path:
    """Absolute, so that PATH is never searched."""
    return Path(os.path.expanduser(scenario.removeprefix(names.PREFIX))).absolute()  # noqa: PTH111


def wait_for_input(engines: Iterable[Engine]) -> None:
    """Return when one of them may have a reply, or after a short time."""
    poller = select.poll()
    for engine in engines:
        poller.register(engine, select.POLLIN)
    poller.poll(1000 * _POLL_SECONDS)


def close_engines(engines: list[Engine]) -> None:
    for engine in engines:
        engine.request_exit()
    deadline = time.monotonic() + _EXIT_SECONDS
    for engine in engines:
        engine.stop(deadline)
