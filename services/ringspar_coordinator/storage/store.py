"""The interface of a store, and the choice between a directory and Redis."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from ringspar.errors import RingsparError
from ringspar_coordinator.storage.directory_store import DirectoryStore


class Store(Protocol):
    """A key-value store with one writer. Keys are relative paths that start with `runs/`.

    Methods are thread-safe. They raise StoreError when the store fails, StoreFullError when it has
    no free space, and LeaseLostError once another writer has acquired the lease.
    """

    @property
    def warnings(self) -> Sequence[str]:
        """The settings of the store that put data at risk."""

    def write(self, key: str, data: bytes) -> None:
        """Replace a value atomically."""

    def sync(self) -> None:
        """Return once earlier writes are as durable as this store can make them."""

    def read(self, key: str) -> Iterator[bytes]:
        """Yield a value in chunks, and nothing if it is missing. Do not replace it meanwhile."""

    def delete(self, key: str) -> None:
        """Remove a value if it exists. This works in a full store too."""

    def list_keys(self) -> list[str]:
        """The order is arbitrary."""

    def renew_lease(self) -> bool:
        """Call this twice a second. Return whether the store has lost acknowledged writes."""

    def close(self) -> None:
        """Release the lease."""


def open_store(location: str, *, prefix: str, password: str | None = None) -> Store:
    """Open a store and acquire its lease."""
    if "://" not in location:
        return DirectoryStore(Path(location))
    if not location.startswith(("redis://", "rediss://")):
        raise RingsparError("--store must be a directory, or a redis:// or rediss:// URL")
    # Importing redis would slow the start of every local run.
    from ringspar_coordinator.storage.redis_store import RedisStore

    return RedisStore(location, prefix=prefix, password=password)
