"""Kills a child's process group, and describes its exit code."""

import fcntl
import os
import signal
import sys
from contextlib import suppress


def kill_process_group(pid: int | None) -> None:
    """`pid` is the leader's. It does nothing for 0, which would signal the caller's own group."""
    if pid:
        with suppress(ProcessLookupError, PermissionError):  # the group is empty
            os.killpg(pid, signal.SIGKILL)


def kill_group_on_close(reader: int, pid: int) -> None:
    """Have the kernel kill the group of leader `pid` when the write end of `reader`'s pipe closes.

    This works if the writer is killed, and if the group hangs in native code. It needs Linux.
    """
    if sys.platform == "linux":
        fcntl.fcntl(reader, fcntl.F_SETOWN, -pid)
        fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)


def describe_exit_code(exit_code: int) -> str:
    """`exit_code` is as in `Popen.returncode`. The text follows the process's name."""
    if exit_code < 0:
        return f"ended on signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with status {exit_code}"
