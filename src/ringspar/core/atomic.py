"""Atomic file writes: a reader sees the old file or the complete new one, even after a crash."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ringspar.errors import RingsparError

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def open_atomically(
    path: Path, *, mode: int = 0o666, should_fsync: bool = True
) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block raises no exception."""
    temporary_path = path.parent / f".{path.name}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}"
    try:
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with os.fdopen(descriptor, "wb") as file:
            yield file
            if should_fsync:
                file.flush()
                os.fsync(descriptor)
        temporary_path.replace(path)
    except OSError as error:
        raise RingsparError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
