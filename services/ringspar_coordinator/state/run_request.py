"""Validates a request to create or resume a run, and builds the run's record from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ringspar.config.model import Config
from ringspar.core.limits import RUN_ID_PATTERN
from ringspar.core.lineage import Ancestor
from ringspar.core.tags import merge_tags
from ringspar.scenarios.resolution import find_resume_conflicts
from ringspar_coordinator.errors import ConflictError
from ringspar_coordinator.state.league_pool import create_table
from ringspar_coordinator.state.records import ResumePoint, RunRecord, State
from ringspar_coordinator.state.validation import check_range, check_seconds, require

_MAX_REQUEST_ID_LENGTH = 128


@dataclass(frozen=True)
class RunRequest:
    run_id: str
    config: Config
    request_id: str = ""
    elapsed_seconds: float = 0
    fail_if_live: bool = False
    # The policy files of league.opponents, by reference and then by side.
    opponent_files: Mapping[str, Mapping[str, bytes]] = field(default_factory=dict)
    tags: Sequence[str] = ()
    source_file: bytes = b""  # the checkpoint to start from
    lineage: Sequence[Ancestor] = ()
    recordings_file: bytes = b""

    def __post_init__(self) -> None:
        require(
            re.fullmatch(RUN_ID_PATTERN, self.run_id),
            f"run_id must be 1-63 lower-case letters, digits or hyphens, got {self.run_id!r:.80}",
        )
        check_range("the length of request_id", len(self.request_id), 0, _MAX_REQUEST_ID_LENGTH)
        check_seconds("elapsed_seconds", self.elapsed_seconds)

    def check_conflicts(self, stored: RunRecord) -> None:
        if self.fail_if_live and not stored.state.has_ended:
            raise ConflictError(
                f"run {self.run_id} is {stored.state} and belongs to another directory: choose"
                f" another --run-id, or copy it here with `ringspar download {self.run_id}`"
            )
        if self.lineage and not any(map(self.lineage[0].is_same_run, stored.lineage[:1])):
            raise ConflictError(
                f"run {self.run_id} exists and did not start from {self.lineage[0].name}; choose"
                " another --out or --run-id"
            )
        if found := find_resume_conflicts(stored.config, self.config):
            raise ConflictError(f"run {self.run_id} exists with other settings: {'; '.join(found)}")

    def apply_to(self, record: RunRecord, now: float) -> None:
        record.tags = merge_tags(record.tags, self.tags)
        max_seconds = self.config.budget.max_seconds
        record.config, record.request_id, record.queued_seconds = self.config, self.request_id, 0
        record.deadline = None if max_seconds is None else now + max_seconds - self.elapsed_seconds

    def build_record(self, stored: RunRecord | None, now: float) -> RunRecord:
        """A queued record that starts a run, or resumes `stored`."""
        if stored is None:
            record = RunRecord(run_id=self.run_id, config=self.config, create_time=now)
            if (league := self.config.league).enabled or league.opponents:
                record.league = create_table(league)
        else:
            record = stored.model_copy(deep=True)
            record.end_reason, record.error, record.warnings = None, "", []
            if stored.checkpoints.entries:
                digests = stored.replica_digests
                record.resume_point = ResumePoint(stored.config, stored.env_steps, digests)
        record.state, record.queue_time = State.QUEUED, now
        self.apply_to(record, now)
        return record
