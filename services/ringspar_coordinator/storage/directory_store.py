"""A store in a local directory: one file per key, readable only by its owner."""

import errno
import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ringspar.core.limits import CHECKPOINT_CHUNK_BYTES
from ringspar_coordinator.errors import StoreError, StoreFullError

_TEMP_SUFFIX = ".partial"
_LOCK_TIMEOUT_SECONDS = 2  # a coordinator that is shutting down may still hold it
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DirectoryStore:
    warnings = ()

    def __init__(self, root: Path) -> None:
        self._root = root
        with self._translate_errors():
            _make_directory(root)
            self._lock_descriptor = os.open(root / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            self._acquire_lock()
            for partial in root.glob(f"runs/**/*{_TEMP_SUFFIX}"):
                partial.unlink()

    def write(self, key: str, data: bytes) -> None:
        path = self._root / key
        with self._translate_errors():
            _make_directory(path.parent)
            descriptor, name = tempfile.mkstemp(_TEMP_SUFFIX, dir=path.parent)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                Path(name).replace(path)
            finally:
                Path(name).unlink(missing_ok=True)
            _sync_directory(path.parent)

    def sync(self) -> None:
        """Every write has reached the disk before it returns."""

    def read(self, key: str) -> Iterator[bytes]:
        path = self._root / key
        with self._translate_errors(), suppress(FileNotFoundError), path.open("rb") as file:
            while chunk := file.read(CHECKPOINT_CHUNK_BYTES):
                yield chunk

    def delete(self, key: str) -> None:
        with self._translate_errors():
            (self._root / key).unlink(missing_ok=True)
        with suppress(OSError):  # it still has other files
            (self._root / key).parent.rmdir()

    def list_keys(self) -> list[str]:
        with self._translate_errors():
            paths = (path for path in self._root.glob("runs/**/*") if path.suffix != _TEMP_SUFFIX)
            return [str(path.relative_to(self._root)) for path in paths if path.is_file()]

    def renew_lease(self) -> bool:
        return False  # the kernel holds the lock for as long as this process lives

    def close(self) -> None:
        os.close(self._lock_descriptor)

    def _acquire_lock(self) -> None:
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(self._lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.05)
        self.close()
        raise StoreError(f"the store {self._root} is in use by another coordinator")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in _NO_SPACE_ERRNOS:
                raise StoreFullError(f"the store {self._root} is full: {error.strerror}") from error
            raise StoreError(f"the store {self._root} failed: {error.strerror}") from error


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        _sync_directory(path.parent)


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
