"""Validates and stores the checkpoint that a run starts from."""

import hashlib

from ringspar.core.lineage import MAX_NAME_LENGTH, SOURCE_CHECKPOINT_ID, Ancestor
from ringspar.policy.checkpoint import Checkpoint
from ringspar_coordinator.state.records import RunRecord
from ringspar_coordinator.state.run_request import RunRequest
from ringspar_coordinator.state.validation import check_range, require
from ringspar_coordinator.storage.checkpoint_files import CheckpointFiles, FileId


def read_lineage(data: bytes) -> tuple[Ancestor, ...]:
    """Validate the file, and return the lineage that it records."""
    lineage = Checkpoint.from_bytes(data).provenance.lineage or ()
    require(lineage, "the source's provenance must have a lineage")
    for ancestor in lineage:
        for text in (ancestor.name, ancestor.run_id, ancestor.sha256):
            check_range("the length of an ancestor's field", len(text), 0, MAX_NAME_LENGTH)
        for number in (ancestor.updates, ancestor.checkpoint_id or 0):
            check_range("an ancestor's updates or checkpoint_id", number)
    return lineage


def store_source_file(record: RunRecord, request: RunRequest, files: CheckpointFiles) -> None:
    """A resumed run keeps its stored copy."""
    index, data = record.checkpoints, request.source_file
    if data and not (index.count or index.find_file(SOURCE_CHECKPOINT_ID)):
        files.write_file(FileId(record.run_id, SOURCE_CHECKPOINT_ID), data)
        sha256 = hashlib.sha256(data).hexdigest()
        index.add_policy_file(SOURCE_CHECKPOINT_ID, len(data), sha256, record.queue_time)
        record.lineage = list(request.lineage)
