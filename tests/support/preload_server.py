"""Imports the libraries once, and forks a process for each command of preload_client.py.

Usage: preload_server.py LISTENER_DESCRIPTOR PYTHON, where PYTHON runs the client. The process has
its client's standard streams, variables, working directory and process group. The reply is its
pid, or 0 if the command needs a new interpreter; after the client's acknowledgement, its exit code.
"""

import atexit
import ctypes
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

ROOT = str(Path(__file__).parents[2])
PRELOADED_MODULES = (
    "ringspar.launch.session",
    "ringspar.report.page",
    "ringspar_coordinator.main",
    "ringspar_worker.wiring",
)
PROGRAMS = ("ringspar", "ringspar_coordinator", "ringspar_worker")
# The prefixes of variables that the interpreter or a library reads only at start-up.
STARTUP_PREFIXES = ("PYTHON", "NUMBA_", "RINGSPAR_THREADS")


def select_startup_variables(variables):
    """Without those that `run_command` handles. The server's streams are always unbuffered."""
    return {
        name: value
        for name, value in variables.items()
        if name.startswith(STARTUP_PREFIXES)
        and name != "PYTHONUNBUFFERED"
        and (name, value) != ("PYTHONPATH", ROOT)
    }


def can_fork(arguments, variables, client_pid, **_):
    match [argument for argument in arguments if argument != "-P"]:
        case ["-m" | "-c", _, *flags] if "--local" in flags:
            # The launcher requires a restarted worker to have the pid of its subprocess.
            is_supported = "--fork-server" in flags
        case ["-m", module, *_]:
            is_supported = module in PROGRAMS
        case _:
            is_supported = False
    return (
        is_supported
        and os.getsid(client_pid) == os.getsid(0)  # a process group cannot span sessions
        and select_startup_variables(variables) == select_startup_variables(os.environ)
    )


def run_command(connection, streams, *, arguments, variables, directory, client_pid):
    connection.close()
    os.setpgid(0, os.getpgid(client_pid))
    for target, source in enumerate(streams):
        os.dup2(source, target)
        os.close(source)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    atexit.register(ctypes.CDLL(None).fflush, None)  # multiprocessing exits without it
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(variables)
    if variables.get("PYTHONPATH") == ROOT:
        sys.path.insert(0, ROOT)
    if arguments[0] == "-P":
        del arguments[0]
    else:
        sys.path.insert(0, directory)
    sys.modules["numpy.random"].seed()
    importlib.reload(sys.modules["ringspar.cli"])  # for PROCESS_START_TIME
    mode, program, *flags = arguments
    sys.argv = [mode, *flags]
    if mode == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


def handle_connection(connection):
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile() as file:
        request = json.loads(file.readline())
    if not can_fork(**request):
        connection.sendall(b"0\n")
        return
    process = multiprocessing.get_context("fork").Process(
        target=run_command, args=(connection, streams), kwargs=request
    )
    process.start()
    try:
        for descriptor in streams:
            os.close(descriptor)
        connection.sendall(f"{process.pid}\n".encode())
        connection.recv(1)

        def kill_after_disconnect():
            select.select([connection], [], [])
            process.kill()

        threading.Thread(target=kill_after_disconnect, daemon=True).start()
        process.join()
        connection.sendall(f"{process.exitcode}\n".encode())
    finally:
        process.kill()


def preload_modules():
    gc.disable()
    for name in ("numpy.random", *PRELOADED_MODULES):
        importlib.import_module(name)
    sys.modules["ringspar_worker.wiring"].initialize_numba()
    gc.freeze()
    gc.enable()


def serve_requests(listener, python):
    """Until standard input closes. The imports wait for the first request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the handlers
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        if sys.executable != python:
            preload_modules()
            sys.executable = python  # `train` then starts its services through this server too
        connection, _ = listener.accept()
        with connection:
            if not os.fork():
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                with suppress(ConnectionError, ProcessLookupError):  # the client was killed
                    handle_connection(connection)
                os._exit(0)
    os._exit(0)


if __name__ == "__main__":
    serve_requests(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])
