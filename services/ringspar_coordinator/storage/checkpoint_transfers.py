"""Atomic uploads and verified downloads of checkpoints."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import IO

from ringspar.config.self_play import apply_self_play_defaults
from ringspar.core.limits import MAX_CHECKPOINT_BYTES
from ringspar.core.lineage import SOURCE_CHECKPOINT_ID
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import Checkpoint
from ringspar.policy.inference import Policy
from ringspar_coordinator.errors import ConflictError, DataLossError, NotFoundError, StoreFullError
from ringspar_coordinator.state.attempt import Attempt
from ringspar_coordinator.state.checkpoint_index import CheckpointRecord
from ringspar_coordinator.state.requests import Upload
from ringspar_coordinator.state.run import Run
from ringspar_coordinator.state.validation import check_range, require
from ringspar_coordinator.storage.checkpoint_files import FileId
from ringspar_coordinator.storage.run_repository import RunRepository

# A larger upload is buffered in a temporary file, so that only one at a time is in memory, and a
# worker that stalls in mid-stream holds no lock.
_SPOOL_BYTES = 2 * 2**20


class CheckpointTransfers:
    def __init__(self, repository: RunRepository) -> None:
        self._repository, self._state, self._files = repository, repository.state, repository.files

    def store_upload(self, upload: Upload, chunks: Iterable[bytes]) -> CheckpointRecord:
        check_range("size_bytes", upload.size_bytes, 1, MAX_CHECKPOINT_BYTES)
        with self._state.lock() as scheduler:
            attempt, _ = scheduler.get_membership(upload.caller)
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            receive_chunks(upload, chunks, spool)
            with self._repository.write_lock:
                entry = self._commit_upload(attempt, upload, spool)
        self._repository.store.sync()
        return entry

    @contextmanager
    def open_download(
        self, run_id: str, checkpoint_id: int | None, use_latest: bool
    ) -> Iterator[tuple[CheckpointRecord, Iterator[bytes]]]:
        """Without an id, yield the latest checkpoint or the result. A corrupt one is dropped."""
        while True:
            with ExitStack() as stack:
                with self._repository.lock_run(run_id) as (scheduler, run):
                    index = run.record.checkpoints
                    default = index.latest if use_latest else index.result
                    entry = default if checkpoint_id is None else index.find_file(checkpoint_id)
                    if entry is None:
                        attempt = scheduler.attempts.get(run_id)
                        raise _build_missing_error(run, attempt, checkpoint_id)
                    file = FileId(run_id, entry.checkpoint_id)
                    stack.enter_context(self._files.pin_file(file))
                if self._files.compute_sha256(file) == entry.sha256:
                    yield entry, self._files.read_chunks(file)
                    return
            with self._repository.lock_run(run_id) as (scheduler, run):
                run.record.checkpoints.remove_entries([file.checkpoint_id])
                warning = f"checkpoint {file.checkpoint_id} is damaged and was dropped"
                scheduler.add_warning(run, warning)

    def _commit_upload(
        self, attempt: Attempt, upload: Upload, spool: IO[bytes]
    ) -> CheckpointRecord:
        """The file is stored first, then the record that lists it. Only then is any file pruned."""
        record_file = _validate_upload(attempt, upload, spool)
        with self._state.lock() as scheduler:
            scheduler.get_membership(upload.caller)
            checkpoint_id = attempt.record.checkpoints.allocate_id(upload.sha256)
        spool.seek(0)
        self._files.write_file(FileId(attempt.record.run_id, checkpoint_id), spool.read())
        with self._state.lock() as scheduler:
            scheduler.mark_changed(attempt.run)  # if the next line raises, the file gets deleted
            scheduler.get_membership(upload.caller)
            entry = record_file(checkpoint_id, scheduler.clock())
        self._repository.save_run(attempt.run)
        return entry


def _build_missing_error(run: Run, attempt: Attempt | None, requested: int | None) -> RingsparError:
    """NotFoundError makes a worker initialize new weights, so data loss needs another error."""
    run_id = run.record.run_id
    if requested == SOURCE_CHECKPOINT_ID and run.record.lineage:
        return DataLossError(f"the store lost the source of run {run_id}; repeat --from")
    if requested is not None or not run.record.checkpoints.count:
        suffix = "yet" if requested is None else requested
        return NotFoundError(f"run {run_id} has no checkpoint {suffix}")
    if attempt and attempt.list_replicas():
        return ConflictError(f"run {run_id} lost its checkpoints, and is about to save another")
    return DataLossError(f"every checkpoint of run {run_id} is damaged or gone; start a new run")


def receive_chunks(upload: Upload, chunks: Iterable[bytes], spool: IO[bytes]) -> None:
    digest, size, expected = hashlib.sha256(), 0, upload.size_bytes
    try:
        for chunk in chunks:
            size += len(chunk)
            require(size <= expected, f"the upload is longer than size_bytes, {expected:,}")
            digest.update(chunk)
            spool.write(chunk)
        spool.seek(0)
    except OSError as error:
        message = f"cannot write the checkpoint to the temporary directory: {error.strerror}"
        raise StoreFullError(message) from error
    require(size == expected, f"the upload ended after {size:,} of {expected:,} bytes")
    require(digest.hexdigest() == upload.sha256, "the upload does not match its SHA-256")


def _validate_upload(
    attempt: Attempt, upload: Upload, spool: IO[bytes]
) -> Callable[[int, float], CheckpointRecord]:
    """Return the function that indexes the file, given its id and the time."""
    if upload.exploiter_round:
        Policy.from_bytes(spool.read())
        return lambda file_id, now: attempt.record_exploiter(file_id, upload, now)
    is_on_disk = upload.size_bytes > _SPOOL_BYTES
    source = Path(f"/dev/fd/{spool.fileno()}") if is_on_disk else spool.read()
    updates = _validate_checkpoint(source, attempt)
    return lambda file_id, now: attempt.record_checkpoint(file_id, upload, updates, now)


def _validate_checkpoint(source: bytes | Path, attempt: Attempt) -> int:
    """Return only its update counter, so that the parsed weights are freed."""
    checkpoint, agent = Checkpoint.from_bytes(source), attempt.record.config.agent
    agent = apply_self_play_defaults(agent, len(checkpoint.trained_sides))
    for part in checkpoint.parts:
        expected = agent.build_network_spec(part.spaces, part.architecture.side_count)
        for field in fields(expected):
            value, actual = getattr(expected, field.name), getattr(part.architecture, field.name)
            require(actual == value, f"the checkpoint's {field.name} must be {value}, got {actual}")
    if normalization := attempt.progress.normalization:
        size = len(normalization.observation_mean)
        actual = sum(part.spaces.observation_size for part in checkpoint.parts)
        require(actual == size, f"the checkpoint's observation size must be {size}, got {actual}")
    return check_range("the checkpoint's updates", checkpoint.updates)
