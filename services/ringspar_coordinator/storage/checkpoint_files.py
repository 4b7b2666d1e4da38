"""The checkpoint files in the store."""

import hashlib
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ringspar.core.limits import CHECKPOINT_CHUNK_BYTES
from ringspar_coordinator.storage.store import Store

# The cache serves new members while the store is down, and restores files that it has lost.
_CACHE_BYTES = 16 * 2**20


class FileId(NamedTuple):
    run_id: str
    checkpoint_id: int

    @property
    def key(self) -> str:
        return f"runs/{self.run_id}/checkpoint-{self.checkpoint_id}.safetensors"


class CheckpointFiles:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()  # never held during I/O
        self._stored_ids: dict[str, set[int]] = defaultdict(set)  # by run_id
        self._pin_counts: Counter[FileId] = Counter()
        self._cache: dict[FileId, bytes] = {}

    def discover_files(self, run_id: str, keys: Iterable[str]) -> None:
        """Register a stored run's files, including those that a crash left out of its index."""
        prefix = f"runs/{run_id}/checkpoint-"
        names = (key.removeprefix(prefix) for key in keys if key.startswith(prefix))
        stems = (name.removesuffix(".safetensors") for name in names)
        self._stored_ids[run_id] = {int(stem) for stem in stems if stem.isdecimal()}

    def write_file(self, file: FileId, data: bytes) -> None:
        self._store.write(file.key, data)
        with self._lock:
            self._stored_ids[file.run_id].add(file.checkpoint_id)
            if len(data) <= _CACHE_BYTES // 4:
                self._cache[file] = data
            while sum(map(len, self._cache.values())) > _CACHE_BYTES:
                del self._cache[next(iter(self._cache))]

    @contextmanager
    def pin_file(self, file: FileId) -> Iterator[None]:
        """Prevent the file's deletion. Enter this while the run's index still lists the file."""
        with self._lock:
            self._pin_counts[file] += 1
        try:
            yield
        finally:
            with self._lock:
                self._pin_counts -= Counter([file])

    def read_chunks(self, file: FileId) -> Iterator[bytes]:
        if (data := self._cache.get(file)) is None:
            return self._store.read(file.key)
        offsets = range(0, len(data), CHECKPOINT_CHUNK_BYTES)
        return (data[offset : offset + CHECKPOINT_CHUNK_BYTES] for offset in offsets)

    def compute_sha256(self, file: FileId) -> str:
        digest = hashlib.sha256()
        for chunk in self.read_chunks(file):
            digest.update(chunk)
        return digest.hexdigest()

    def delete_unindexed(self, run_id: str, indexed_ids: set[int]) -> None:
        with self._lock:
            files = {FileId(run_id, number) for number in self._stored_ids[run_id] - indexed_ids}
            files -= self._pin_counts.keys()
        for file in files:
            self._store.delete(file.key)
            with self._lock:
                self._stored_ids[run_id].discard(file.checkpoint_id)
                self._cache.pop(file, None)

    def forget_files(self, run_id: str) -> None:
        """Call this once they are deleted, or the cache would restore them."""
        with self._lock:
            for number in self._stored_ids.pop(run_id, ()):
                self._cache.pop(FileId(run_id, number), None)

    def restore_files(self, keys: set[str]) -> dict[str, set[int]]:
        """Rewrite the cached files that are not in `keys`. Return the lost ids, by run_id."""
        lost_ids = defaultdict(set)
        with self._lock:
            files = [FileId(run, number) for run, ids in self._stored_ids.items() for number in ids]
        for file in (file for file in files if file.key not in keys):
            if data := self._cache.get(file):
                self._store.write(file.key, data)
            else:
                lost_ids[file.run_id].add(file.checkpoint_id)
        return lost_ids
