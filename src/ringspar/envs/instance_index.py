"""Gives each instance the lowest index that no other on this machine has, as for a port number.

An index is a lock on one byte of a file, so the kernel releases it when its process dies.
"""

import fcntl
import itertools
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

INSTANCE_INDEX_VARIABLE = "RINGSPAR_INSTANCE_INDEX"

# This process's indices and their instances. A process's own locks do not conflict.
_instances: dict[int, Any] = {}


def construct_with_index[T](constructor: Callable[[], T]) -> T:
    """The environment variable has the index during the call, and until the next one."""
    index = next(index for index in itertools.count() if _lock_index(index))
    _instances[index], os.environ[INSTANCE_INDEX_VARIABLE] = None, str(index)
    try:
        env = constructor()
    except BaseException:
        _unlock_index(index)
        raise
    _instances[index] = _unwrap_env(env)
    return env


def release_index(env: Any) -> None:
    """Call it once `env` is closed."""
    instance = _unwrap_env(env)
    for index in [index for index, other in list(_instances.items()) if other is instance]:
        _unlock_index(index)


def _unwrap_env(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def _lock_index(index: int) -> bool:
    if index in _instances:
        return False
    try:
        fcntl.lockf(_open_lock_file(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, index)
    except BlockingIOError, PermissionError:
        return False
    return True


def _unlock_index(index: int) -> None:
    fcntl.lockf(_open_lock_file(), fcntl.LOCK_UN, 1, index)
    del _instances[index]


@cache
def _open_lock_file() -> int:
    path = Path(tempfile.gettempdir(), f"ringspar-instances-{os.getuid()}.lock")
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        if os.fstat(descriptor).st_uid == os.getuid():
            return descriptor
        os.close(descriptor)
    # The path is a link or another user's file, so indices are unique only in each process.
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
