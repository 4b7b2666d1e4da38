"""Redirects a simulator's standard output, from Python and native code, to standard error."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


def redirect_stdout_descriptor() -> int:
    """Point descriptor 1 at standard error, and return a duplicate of the original."""
    _flush_stdout()
    descriptor = os.dup(1)
    os.dup2(2, 1)
    return descriptor


@contextmanager
def redirect_simulator_output() -> Iterator[None]:
    descriptor = redirect_stdout_descriptor()
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush_stdout()
        os.dup2(descriptor, 1)
        os.close(descriptor)


def _flush_stdout() -> None:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)  # C's stdio has a separate buffer
