"""Validates and stores the recordings that a client sends with a run."""

import hashlib

from ringspar.config.recordings import RECORDINGS_FILE_ID
from ringspar.recordings.recording import decode_recordings
from ringspar_coordinator.state.records import RunRecord
from ringspar_coordinator.state.validation import require
from ringspar_coordinator.storage.checkpoint_files import CheckpointFiles, FileId


def store_recordings_file(record: RunRecord, data: bytes, files: CheckpointFiles) -> None:
    """A resumed run keeps its stored copy."""
    index, sha256 = record.checkpoints, record.config.recordings.sha256
    if not sha256 or index.find_file(RECORDINGS_FILE_ID):
        return
    require(data, "recordings.sha256 is set, so the run needs --recordings")
    require(
        hashlib.sha256(data).hexdigest() == sha256, "the recordings must match recordings.sha256"
    )
    decode_recordings(data)
    files.write_file(FileId(record.run_id, RECORDINGS_FILE_ID), data)
    index.add_policy_file(RECORDINGS_FILE_ID, len(data), sha256, record.queue_time)
