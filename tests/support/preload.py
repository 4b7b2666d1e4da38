"""Starts commands and services by forking a preload server, since imports dominate their start-up.

The processes run the same entry points as under a new interpreter, but share the server's hash seed
and loaded modules. A test of start-up, imports or memory use passes `use_preload=False`.
"""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support import preload_client, preload_server

_python = sys.executable


def get_python(use_preload=True):
    """The executable for a command. Without a preload server, it is the interpreter itself."""
    return _python if use_preload else sys.executable


@contextlib.contextmanager
def run_preload_server():
    global _python
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as listener:
        python, socket_path = Path(directory, "python"), f"{directory}/socket"
        client_command = shlex.join([sys.executable, "-IS", preload_client.__file__, socket_path])
        python.write_text(f'#!/bin/sh\nexec {client_command} "$@"\n')
        python.chmod(0o700)
        listener.bind(socket_path)
        listener.listen()
        with subprocess.Popen(
            [sys.executable, "-Pu", preload_server.__file__, str(listener.fileno()), python],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            process_group=0,
        ):
            listener.close()  # if the server crashes, clients then fail and do not block
            _python = str(python)
            try:
                yield
            finally:
                _python = sys.executable


class PythonProcess(psutil.Process):
    """`python ARGUMENTS`, like psutil.Popen. The pid is the forked process's, not its client's."""

    def __init__(self, arguments, *, env, use_preload=True, **options):
        command = [get_python(use_preload), *arguments]
        if command[0] == sys.executable:
            self._popen = subprocess.Popen(command, env=env, **options)
            super().__init__(self._popen.pid)
            return
        receiver, sender = socket.socketpair()
        with receiver:
            with sender:
                env = env | {preload_client.PID_SOCKET_VARIABLE: str(sender.fileno())}
                self._popen = subprocess.Popen(
                    command, env=env, pass_fds=[sender.fileno()], **options
                )
            super().__init__(int(receiver.recv(32)))

    def __getattr__(self, name):
        """For `poll`, `communicate`, `returncode` and the streams."""
        return getattr(self._popen, name)

    def wait(self, timeout=None):
        return self._popen.wait(timeout)

    def kill(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            super().kill()
