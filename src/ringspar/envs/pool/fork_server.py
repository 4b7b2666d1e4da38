"""The process that forks simulator processes, reaps them, and kills them if its parent dies.

It is a new interpreter, so its children share the libraries' memory but have no PyTorch, gRPC or
threads. It runs no simulator code, so no simulator can make it hang.
"""

import faulthandler
import gc
import importlib
import multiprocessing
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import numpy as np

from ringspar.core.processes import kill_process_group
from ringspar.envs.pool.channel import Channel, Header

DUMP_SIGNAL = signal.SIGPROF  # its default action ends a process without a core file
EXIT_CODE_PREFIX = "Exit code: "
_FORK, _PRELOAD = b"F", b"P"
_POLL_SECONDS = 0.02
_EXIT_TIMEOUT_SECONDS = 1

type Handler = Callable[[Channel], None]


class ForkServer:
    """The parent's handle. The server runs while it has users, and restarts if it was killed."""

    def __init__(self, module: str, arguments: Header) -> None:
        """The main function of `module` calls `serve_forks`, which passes on `arguments`."""
        self._module, self._arguments, self._directory = module, arguments, Path.cwd()
        self._process: subprocess.Popen[bytes] | None = None
        self._libraries: list[str] = []
        self._user_count = 0

    def acquire(self) -> None:
        self._user_count += 1

    def release(self) -> None:
        self._user_count -= 1
        if not self._user_count:
            self._stop_server()

    def preload_libraries(self, names: list[str]) -> None:
        """Import these modules once, and not in each later child."""
        self._libraries = names
        if self._process:
            with suppress(OSError):  # the next fork restarts it
                self._send_libraries()

    def request_fork(self, connection: socket.socket, crash_report: int) -> None:
        """Does not wait. `connection` closes once the child is dead and the report is written."""
        if not self._process or self._process.poll() is not None:
            self._start_server()
        with suppress(OSError):  # it has just died, so `connection` closes
            socket.send_fds(self._channel.socket, [_FORK], [connection.fileno(), crash_report])

    def _start_server(self) -> None:
        self._stop_server()
        connection, server_connection = socket.socketpair()
        thread_counts = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        with server_connection:
            # In its own session, it outlives a kill of this process's group, and can clean up.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", self._module],
                stdin=server_connection.fileno(),
                cwd=self._directory,
                env=thread_counts | dict(os.environ),
                start_new_session=True,
            )
        self._channel = Channel(connection)
        with suppress(OSError):
            self._channel.send_message({"path": list(map(str, sys.path)), **self._arguments})
            self._send_libraries()

    def _send_libraries(self) -> None:
        self._channel.socket.sendall(_PRELOAD)
        self._channel.send_message({"libraries": self._libraries})

    def _stop_server(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError):  # a forked child may hold a copy of the descriptor
                self._channel.socket.shutdown(socket.SHUT_RDWR)
            self._channel.socket.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_TIMEOUT_SECONDS)
            process.kill()
            process.wait()


def serve_forks(create_handler: Callable[[Header], Handler]) -> NoReturn:
    """In the server. Each child calls the handler with its connection to the pool."""
    channel = Channel(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    children: dict[multiprocessing.process.BaseProcess, list[int]] = {}
    try:
        arguments, _ = channel.receive_message()
        sys.path[:] = arguments.pop("path")
        handler = create_handler(arguments)
        while True:
            _reap_children(children)
            if not select.select([channel.socket], [], [], _POLL_SECONDS)[0]:
                continue
            request, descriptors, *_ = socket.recv_fds(channel.socket, 1, 2)
            if request == _FORK:
                others = [channel.socket.fileno(), *(fd for fds in children.values() for fd in fds)]
                child = multiprocessing.get_context("fork").Process(
                    target=_run_child, args=(handler, others, *descriptors)
                )
                gc.freeze()  # the child's garbage collector then does not copy shared pages
                child.start()
                children[child] = descriptors
            else:
                for name in channel.receive_message()[0]["libraries"]:
                    with suppress(Exception):  # a child that needs it reports the error
                        importlib.import_module(name)
    except ConnectionError:
        pass
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    for process in children:
        process.kill()  # it may not have its own group yet
        kill_process_group(process.pid)
    for process in children:
        process.join(_POLL_SECONDS)
    os._exit(0)


def _reap_children(children: dict[multiprocessing.process.BaseProcess, list[int]]) -> None:
    for child in [child for child in children if child.exitcode is not None]:
        kill_process_group(child.pid)  # the processes that its simulator started
        connection, crash_report = children.pop(child)
        with suppress(OSError):
            os.write(crash_report, f"{EXIT_CODE_PREFIX}{child.exitcode}\n".encode())
        os.close(crash_report)
        os.close(connection)
        child.close()


def _run_child(handler: Handler, others: list[int], connection: int, crash_report: int) -> None:
    os.setpgid(0, 0)
    for descriptor in others:
        os.close(descriptor)
    for descriptor in (connection, crash_report):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(crash_report, all_threads=False, c_stack=False)
    faulthandler.register(DUMP_SIGNAL, crash_report, all_threads=False, chain=True)
    multiprocessing.set_start_method(None, force=True)
    np.random.seed()  # forked processes would otherwise draw equal values
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    channel = Channel(socket.socket(fileno=connection))
    with suppress(ConnectionError):
        channel.send_message({"pid": os.getpid()})
        handler(channel)
