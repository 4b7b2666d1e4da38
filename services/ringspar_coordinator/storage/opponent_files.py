"""Stores the policy files of a run's fixed opponents, which a client sends with CreateRun."""

import hashlib
from collections.abc import Mapping

from ringspar.envs.allow import is_policy_reference
from ringspar_coordinator.state.records import RunRecord
from ringspar_coordinator.state.validation import require
from ringspar_coordinator.storage.checkpoint_files import CheckpointFiles, FileId


def store_opponent_files(
    record: RunRecord, uploads: Mapping[str, Mapping[str, bytes]], files: CheckpointFiles
) -> None:
    """A resumed run keeps its stored copies, so its opponents stay the same."""
    index = record.checkpoints
    missing = [
        member
        for member in (record.league.fixed_opponents if record.league else ())
        if is_policy_reference(member.name)
        and not (member.file_ids and all(map(index.find_file, member.file_ids)))
    ]
    for member in missing:
        require(
            uploads.get(member.name),
            f"the opponent {member.name!r:.200} is neither in the store nor in opponent_policies",
        )
    for member in missing:
        member.policy_ids = {}
        for side, data in uploads[member.name].items():
            sha256 = hashlib.sha256(data).hexdigest()
            member.policy_ids[side] = file_id = index.allocate_id(sha256)
            files.write_file(FileId(record.run_id, file_id), data)
            index.add_policy_file(file_id, len(data), sha256, record.queue_time)
