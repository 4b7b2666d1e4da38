"""Persists runs: loads them, saves them asynchronously, and restores them after data loss."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import NamedTuple

from pydantic import ValidationError

from ringspar.scenarios.resolution import format_validation_error
from ringspar_coordinator.errors import ConflictError, NotFoundError
from ringspar_coordinator.state.records import RunRecord, State
from ringspar_coordinator.state.run import Curve, Run, WorkerLogs
from ringspar_coordinator.state.run_request import RunRequest
from ringspar_coordinator.state.scheduler import Scheduler
from ringspar_coordinator.storage.checkpoint_files import CheckpointFiles
from ringspar_coordinator.storage.locked_state import LockedState
from ringspar_coordinator.storage.opponent_files import store_opponent_files
from ringspar_coordinator.storage.recordings_file import store_recordings_file
from ringspar_coordinator.storage.source_file import store_source_file
from ringspar_coordinator.storage.store import Store

log = logging.getLogger(__name__)

_RECORD, _CURVE, _LOGS = "run.json", "curve.json", "logs.json"
_MAX_CACHED_ENDED_RUNS = 8


class _RunSummary(NamedTuple):
    """What stays in memory of an evicted run."""

    create_time: float
    state: State
    request_id: str


class RunRepository:
    def __init__(self, state: LockedState, store: Store) -> None:
        self.state, self.store, self.files = state, store, CheckpointFiles(store)
        # Held from reading a run's state until it is stored, so that writes keep their order.
        # It is always acquired before the state lock.
        self.write_lock = threading.RLock()
        self._summaries: dict[str, _RunSummary] = {}  # guarded by the state lock
        # A live run is recovered only at the start, so these runs stay unreadable until a restart.
        self._load_errors: dict[str, str] = {}

    def recover_runs(self) -> None:
        keys, live_runs = self.store.list_keys(), []
        for run_id in (key.split("/")[1] for key in keys if key.endswith(f"/{_RECORD}")):
            try:
                record = self._read_record(run_id)
            except ConflictError as error:
                log.warning("%s", error)
                self._load_errors[run_id] = str(error)
                continue
            self._update_summary(record)
            self.files.discover_files(run_id, keys)
            if not record.state.has_ended:
                live_runs.append(self._load_run(record))
        with self.state.lock() as scheduler:
            scheduler.recover_runs(live_runs)

    @contextmanager
    def lock_run(self, run_id: str) -> Iterator[tuple[Scheduler, Run]]:
        """Acquire the state lock, with the run loaded from the store if it is not in memory."""
        with self.state.lock() as scheduler:
            if run := scheduler.runs.get(run_id):
                yield scheduler, run
                return
            if run_id in self._load_errors:
                raise ConflictError(self._load_errors[run_id])
            if run_id not in self._summaries:
                matches = get_close_matches(run_id[:80], self._summaries, n=1)
                hint = f"; did you mean {matches[0]}?" if matches else ""
                raise NotFoundError(f"there is no run {run_id[:80]!r}{hint}")
        with self.write_lock:
            if run_id not in self._summaries:
                raise NotFoundError(f"run {run_id} was deleted")
            run = self._load_run(self._read_record(run_id))
            with self.state.lock() as scheduler:
                yield scheduler, scheduler.runs.setdefault(run_id, run)

    def create_run(self, request: RunRequest) -> str:
        """Queue or resume a run, and return its id once it is stored."""
        with self.write_lock:
            run_id = self._find_by_request_id(request.request_id) or self._submit_request(request)
            self.save_changed_runs()
        self.store.sync()
        return run_id

    def delete_run(self, run_id: str) -> None:
        """The record is deleted last, so that an interrupted deletion can be repeated."""
        with self.write_lock:  # which also prevents a resume
            with self.state.lock() as scheduler:
                run = scheduler.runs.get(run_id)
                if run and not (state := run.record.state).has_ended:
                    raise ConflictError(f"run {run_id} is {state}; `ringspar stop` it first")
            if not (run_id in self._summaries or run_id in self._load_errors):
                raise NotFoundError(f"there is no run {run_id[:80]!r}")
            keys = (key for key in self.store.list_keys() if key.startswith(format_key(run_id, "")))
            for key in sorted(keys, key=lambda key: key == format_key(run_id, _RECORD)):
                self.store.delete(key)
            self.files.forget_files(run_id)
            with self.state.lock() as scheduler:
                for table in (self._summaries, self._load_errors, scheduler.runs):
                    table.pop(run_id, None)
                if run in scheduler.recently_ended_runs:
                    scheduler.recently_ended_runs.remove(run)
        self.store.sync()

    def list_run_ids(self) -> list[str]:
        """Newest first."""
        with self.state.lock():
            return sorted(self._summaries, key=lambda run_id: -self._summaries[run_id].create_time)

    def count_runs_by_state(self) -> Counter[State]:
        with self.state.lock() as scheduler:
            states = {run_id: summary.state for run_id, summary in self._summaries.items()}
            states |= {run_id: run.record.state for run_id, run in scheduler.runs.items()}
            return Counter(states.values())

    def save_run(self, run: Run, *, with_curve: bool = False) -> None:
        with self.write_lock:
            with self.state.lock() as scheduler:
                if run.record.run_id not in self._summaries:
                    return  # it was deleted
                record, revision = scheduler.sync_record(run), run.revision
                run_id, document = record.run_id, record.model_dump_json().encode()
                indexed_ids = {entry.checkpoint_id for entry in record.checkpoints.list_files()}
                curve = run.curve.model_copy() if with_curve or record.state.has_ended else None
                logs = run.worker_logs.model_copy(deep=True) if record.state.has_ended else None
                self._update_summary(record)
            self.store.write(format_key(run_id, _RECORD), document)
            self.files.delete_unindexed(run_id, indexed_ids)
            if curve and curve.points:
                self.store.write(format_key(run_id, _CURVE), curve.model_dump_json().encode())
            if logs and logs.logs:
                self.store.write(format_key(run_id, _LOGS), logs.model_dump_json().encode())
            run.stored_revision = revision

    def save_run_durably(self, run: Run) -> None:
        with self.write_lock:
            with self.state.lock():
                has_ended = run.record.state.has_ended
            self.save_run(run)
            self.store.sync()
            run.is_end_unsaved &= not has_ended

    def save_changed_runs(self) -> None:
        """Also evicts the oldest ended runs from memory."""
        with self.write_lock:
            with self.state.lock() as scheduler:
                runs = list(scheduler.runs.values())
                runs.sort(key=lambda run: not run.record.state.has_ended)  # ended runs first
            for run in runs:
                if run.is_end_unsaved and run.record.state.has_ended:
                    self.save_run_durably(run)
                elif run.stored_revision != run.revision:
                    self.save_run(run)
            with self.state.lock() as scheduler:
                ended_runs = [run for run in runs if run.record.state.has_ended]
                for run in ended_runs[:-_MAX_CACHED_ENDED_RUNS]:
                    is_stored = run.stored_revision == run.revision
                    if is_stored and run not in scheduler.recently_ended_runs:
                        del scheduler.runs[run.record.run_id]

    def restore_store(self) -> None:
        """Rewrite the state in memory to a store that has lost writes."""
        with self.write_lock:
            keys = set(self.store.list_keys())
            lost_ids = self.files.restore_files(keys)
            with self.state.lock() as scheduler:
                for run_id in self._summaries.keys() - scheduler.runs.keys():
                    if format_key(run_id, _RECORD) not in keys:
                        del self._summaries[run_id]
                for run in (runs := list(scheduler.runs.values())):
                    if ids := lost_ids.get(run.record.run_id):
                        run.record.checkpoints.remove_entries(ids)
                        scheduler.add_warning(run, f"the store lost checkpoints {sorted(ids)}")
                for attempt in scheduler.attempts.values():
                    attempt.schedule.restart_request(scheduler.clock())
            for run in runs:
                self.save_run(run, with_curve=True)

    def _submit_request(self, request: RunRequest) -> str:
        if request.run_id in self._summaries or request.run_id in self._load_errors:
            with self.lock_run(request.run_id):
                pass  # this loads the run, and it cannot be evicted while write_lock is held
        with self.state.lock() as scheduler:
            record = scheduler.prepare_run(request)
        if record:
            store_recordings_file(record, request.recordings_file, self.files)
            store_opponent_files(record, request.opponent_files, self.files)
            store_source_file(record, request, self.files)
            for warning in self.store.warnings:
                record.add_warning(warning)
            self.store.write(format_key(record.run_id, _RECORD), record.model_dump_json().encode())
            with self.state.lock() as scheduler:
                scheduler.enqueue_run(record)
                self._update_summary(record)
        return request.run_id

    def _find_by_request_id(self, request_id: str) -> str | None:
        with self.state.lock():
            run_ids = {summary.request_id: run_id for run_id, summary in self._summaries.items()}
        return run_ids.get(request_id) if request_id else None

    def _update_summary(self, record: RunRecord) -> None:
        summary = _RunSummary(record.create_time, record.state, record.request_id)
        self._summaries[record.run_id] = summary

    def _read_record(self, run_id: str) -> RunRecord:
        try:
            return RunRecord.model_validate_json(self._read_document(run_id, _RECORD))
        except ValidationError as error:
            cause = format_validation_error(error).removeprefix(": ")  # invalid JSON has no field
            message = f"the stored record of run {run_id} cannot be loaded, and is untouched"
            raise ConflictError(f"{message}: {cause}") from None

    def _load_run(self, record: RunRecord) -> Run:
        """A missing or corrupt curve or log is replaced by an empty one."""
        run, run_id = Run(record), record.run_id
        with suppress(ValidationError):
            run.curve = Curve.model_validate_json(self._read_document(run_id, _CURVE))
        with suppress(ValidationError):
            run.worker_logs = WorkerLogs.model_validate_json(self._read_document(run_id, _LOGS))
        return run

    def _read_document(self, run_id: str, filename: str) -> bytes:
        return b"".join(self.store.read(format_key(run_id, filename)))


def format_key(run_id: str, filename: str) -> str:
    return f"runs/{run_id}/{filename}"
