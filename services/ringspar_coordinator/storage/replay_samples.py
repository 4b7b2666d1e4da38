"""Stores a sample of each recent run's replay buffer, for a resume. Only workers parse it."""

import io
import threading
from collections.abc import Iterable

from ringspar.core.limits import MAX_REPLAY_SAMPLE_BYTES
from ringspar_coordinator.state.requests import Caller, Upload
from ringspar_coordinator.state.validation import check_range
from ringspar_coordinator.storage.checkpoint_transfers import receive_chunks
from ringspar_coordinator.storage.run_repository import RunRepository, format_key

_MAX_SAMPLE_COUNT = 8  # a sample is many times larger than the rest of a run
_FILENAME = "replay.safetensors"


class ReplaySamples:
    def __init__(self, repository: RunRepository) -> None:
        self._state, self._store = repository.state, repository.store
        self._lock = threading.Lock()  # a value must not be replaced while it is read
        stored_keys = set(self._store.list_keys())
        keys = (format_key(run_id, _FILENAME) for run_id in reversed(repository.list_run_ids()))
        self._keys = [key for key in keys if key in stored_keys]  # oldest first

    def store_upload(self, upload: Upload, chunks: Iterable[bytes]) -> None:
        check_range("size_bytes", upload.size_bytes, 0, MAX_REPLAY_SAMPLE_BYTES)
        key, buffer = self._get_key(upload.caller), io.BytesIO()
        receive_chunks(upload, chunks, buffer)
        with self._lock:
            self._keys = [*(other for other in self._keys if other != key), key]
            while len(self._keys) > _MAX_SAMPLE_COUNT:
                self._store.delete(self._keys[0])
                del self._keys[0]
            self._store.write(key, buffer.getvalue())

    def read_chunks(self, caller: Caller) -> list[bytes]:
        """The list is empty if the caller's run has no sample."""
        key = self._get_key(caller)
        with self._lock:
            return list(self._store.read(key))

    def _get_key(self, caller: Caller) -> str:
        with self._state.lock() as scheduler:
            return format_key(scheduler.get_membership(caller)[0].record.run_id, _FILENAME)
