"""A replacement for the `python` executable that delegates to the preload server, if it accepts.

Usage: preload_client.py SOCKET ARGUMENTS. It exits as the forked process does, and forwards SIGINT
and SIGTERM to it. If it is killed, the server kills that process.
"""

import contextlib
import json
import os
import resource
import signal
import socket
import sys

# Names a socket that receives the pid of the process that runs the command.
PID_SOCKET_VARIABLE = "PRELOAD_PID_SOCKET"


def report_pid(descriptor, pid):
    """Returns once the receiver has closed its end. Until then, the process is not reaped."""
    with socket.socket(fileno=int(descriptor)) as receiver:
        receiver.sendall(str(pid).encode())
        receiver.recv(1)


def run_command(socket_path, *arguments):
    pid_descriptor = os.environ.pop(PID_SOCKET_VARIABLE, None)
    request = {
        "arguments": arguments,
        "variables": dict(os.environ),
        "directory": os.getcwd(),  # noqa: PTH109 (pathlib is slow to import)
        "client_pid": os.getpid(),
    }
    with socket.socket(socket.AF_UNIX) as server, server.makefile() as replies:
        server.connect(socket_path)
        socket.send_fds(server, [b"\n"], [0, 1, 2])
        server.sendall(json.dumps(request).encode() + b"\n")
        pid = int(replies.readline())
        if pid_descriptor:
            report_pid(pid_descriptor, pid or os.getpid())
        if not pid:
            os.execv(sys.executable, [sys.executable, *arguments])

        def forward_signal(number, _):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, forward_signal)
        server.sendall(b"\n")
        exit_code = int(replies.read())
    if exit_code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
    os._exit(exit_code)


if __name__ == "__main__":
    run_command(*sys.argv[1:])
