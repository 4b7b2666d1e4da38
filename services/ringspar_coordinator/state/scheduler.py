"""The runs and the pool of workers that they share, as one state machine with no I/O."""

import logging
import math
from collections.abc import Callable

from ringspar import __version__
from ringspar.config.redaction import redact_secrets
from ringspar.core.episodes import Episodes
from ringspar.core.limits import MAX_QUEUED_RUNS
from ringspar.league.match import MatchAssignment
from ringspar_coordinator.errors import CapacityError, ConflictError
from ringspar_coordinator.state.allocation import Allocation, Demand
from ringspar_coordinator.state.attempt import Attempt
from ringspar_coordinator.state.exclusions import MAX_FAILURES_WITHOUT_UPDATE
from ringspar_coordinator.state.records import (
    AttemptRecord,
    EndReason,
    RingMember,
    RunRecord,
    State,
    Worker,
)
from ringspar_coordinator.state.requests import Assignment, Caller, Heartbeat, Results
from ringspar_coordinator.state.run import Run
from ringspar_coordinator.state.run_request import RunRequest
from ringspar_coordinator.state.worker_pool import MAX_UNTHROTTLED_WORKERS, WorkerPool

log = logging.getLogger(__name__)

# Workers do not read these, so they can change during an attempt.
_MUTABLE_SETTINGS = {"budget", "priority", "target", "workers"}
_MAX_RECENTLY_ENDED_RUNS = 8


class Scheduler:
    def __init__(self, clock: Callable[[], float], generate_id: Callable[[], str]) -> None:
        self.clock, self._generate_id, self.pool = clock, generate_id, WorkerPool(clock())
        self.runs: dict[str, Run] = {}  # the live ones and a few that have ended
        self.live_runs: list[Run] = []  # active or queued, in the order of submission
        self.attempts: dict[str, Attempt] = {}  # by run_id; a preempted run keeps its attempt
        self.recently_ended_runs: list[Run] = []
        self.revision = 0  # counts the changes of all runs
        self._allocation, self._is_allocation_stale = Allocation(), False
        self._phases: dict[str, object] = {}  # by run_id
        self._last_tick_time = clock()

    def recover_runs(self, runs: list[Run]) -> None:
        """Continue the runs that had not ended when the previous coordinator exited."""
        self.live_runs = sorted(runs, key=lambda run: run.record.queue_time)
        self.runs |= {run.record.run_id: run for run in self.live_runs}
        # A run whose end was not stored lists workers that may since have joined another.
        for run in sorted(self.live_runs, key=lambda run: not run.record.end_reason):
            if stored := run.record.attempt:
                attempt = Attempt(run, stored, self.pool, self.clock(), is_recovered=True)
                self.attempts[run.record.run_id] = attempt
                for member in stored.members.values():
                    self.pool.recover_worker(member.worker, self.clock())
                    if not member.is_leaving:
                        self._allocation.assign_worker(member.worker.worker_id, run.record.run_id)
                self.mark_changed(run)
        self._is_allocation_stale = True
        self.schedule_runs()

    def prepare_run(self, request: RunRequest) -> RunRecord | None:
        """Update a live run in place, or else return a record to store and then to enqueue."""
        now, run = self.clock(), self.runs.get(request.run_id)
        attempt = self.attempts.get(request.run_id)
        if run:
            request.check_conflicts(run.record)
        if run and run in self.live_runs and not attempt:
            request.apply_to(run.record, now)
            self.mark_changed(run)
            return None
        if run and attempt:
            configs = run.record.config, request.config
            old, new = (config.model_dump(exclude=_MUTABLE_SETTINGS) for config in configs)
            if old == new and not run.record.end_reason:
                request.apply_to(self.sync_record(run), now)
                attempt.progress.rebuild_curriculum()
                attempt.finish_if_due(now)
                self.mark_changed(run)
                return None
        if len(self.list_queued_runs()) >= MAX_QUEUED_RUNS:
            raise CapacityError(f"the queue already has the maximum of {MAX_QUEUED_RUNS} runs")
        if run and attempt:
            self._end_run(run, run.record.end_reason or EndReason.STOPPED)
        return request.build_record(run.record if run else None, now)

    def enqueue_run(self, record: RunRecord) -> None:
        run = self.runs.setdefault(record.run_id, Run(record))
        run.record = record
        self.live_runs.append(run)
        self.mark_changed(run)

    def stop_run(self, run: Run) -> None:
        if attempt := self.attempts.get(run.record.run_id):
            attempt.finish_run(EndReason.STOPPED, self.clock())
            if attempt.needs_evaluator:  # it ends at once unless it is allocated a worker
                self.mark_changed(run)
                self._allocate_workers()
        elif run in self.live_runs:
            self._end_run(run, EndReason.STOPPED)

    def add_worker(
        self, worker: Worker, caller: Caller, slot: int | None, crash_cause: str = ""
    ) -> Assignment:
        if replaced_id := self.pool.add_worker(worker, self.clock()):
            self._remove_failed_worker(replaced_id, crash_cause)
            for attempt in self.attempts.values():
                attempt.exclusions.transfer_exclusion(replaced_id, worker.process_id)
        log.info("worker %s joined", worker.worker_id)
        self._restore_allocation(worker, caller)
        self._is_allocation_stale = True
        self._allocate_workers()
        return self._build_assignment(worker, self._admit_worker(worker, caller, slot))

    def remove_worker(self, process_id: str) -> None:
        self.pool.remove_worker(process_id)
        self._remove_memberships(process_id)
        self._is_allocation_stale = True

    def record_heartbeat(self, heartbeat: Heartbeat, results: Results | None = None) -> Assignment:
        worker = self.pool.record_call(heartbeat.caller.process_id, self.clock())
        self.pool.set_timeout(worker.process_id, heartbeat.timeout_seconds)
        membership = self._admit_worker(worker, heartbeat.caller)
        if heartbeat.log and (
            attempt := membership[0] if membership else self._find_excluder(worker)
        ):
            attempt.run.worker_logs.append_text(worker.worker_id, heartbeat.log)
        if membership and membership[1].is_training:
            attempt, member = membership
            attempt.record_heartbeat(member, heartbeat, self.clock())
            if results:
                attempt.record_results(member, results, self.clock())
            if worker.process_id not in attempt.ring.members:  # this was its last report
                membership = None
                self.mark_changed(attempt.run)
        return self._build_assignment(worker, membership)

    def get_membership(self, caller: Caller) -> tuple[Attempt, RingMember]:
        """Raises ConflictError unless the caller is a member of an active attempt."""
        attempt, worker = self._check_attempt(caller)
        if membership := self._admit_worker(worker, caller):
            return membership
        raise ConflictError(
            f"worker {worker.worker_id} is not a member of run {attempt.record.run_id}"
        )

    def advance_league(
        self, caller: Caller, updates: int, completed: MatchAssignment, episodes: Episodes
    ) -> MatchAssignment:
        """Start a round, or continue one with the `episodes` of its `completed` match."""
        attempt, _ = self.get_membership(caller)
        if not (league := attempt.progress.league) or attempt.record.end_reason:
            return MatchAssignment()
        if not completed.round:
            return league.start_round(caller.process_id, updates)
        assignment = league.record_match(caller.process_id, completed, episodes)
        if assignment.should_store:
            self.mark_changed(attempt.run)
        return assignment

    def record_fault(self, caller: Caller, message: str, *, is_fatal: bool) -> None:
        attempt, worker = self._check_attempt(caller)
        if is_fatal:
            self._exclude_worker(attempt, worker, message)
        else:
            self.add_warning(attempt.run, f"worker {worker.worker_id}: {message}")

    def add_warning(self, run: Run, message: str) -> None:
        if message not in run.record.warnings:
            log.warning("run %s: %s", run.record.run_id, message)
            self.mark_changed(run)
        run.record.add_warning(message)

    def mark_changed(self, run: Run) -> None:
        run.revision += 1
        self.revision += 1
        self._is_allocation_stale = True

    def tick(self) -> None:
        """Apply timeouts. Call this every few hundredths of a second."""
        for worker in self.pool.pop_expired_workers(self.clock()):
            log.warning("worker %s was dropped after a heartbeat timeout", worker.worker_id)
            self._remove_failed_worker(worker.process_id)
        elapsed_seconds, self._last_tick_time = self.clock() - self._last_tick_time, self.clock()
        for run in self.live_runs:
            if run.record.state == State.QUEUED:
                run.record.queued_seconds += elapsed_seconds
        self._expire_queued_runs()
        for attempt in list(self.attempts.values()):
            attempt.tick(self.clock())
            self._check_exclusions(attempt)

    def schedule_runs(self) -> None:
        """End the attempts that are over, and reallocate. Call this after every other method."""
        for run_id, attempt in list(self.attempts.items()):
            phase = attempt.attempt_id, attempt.record.state, attempt.progress.normalization_version
            if attempt.is_over(self.clock()):
                error = attempt.describe_data_loss()
                self._end_run(attempt.run, None if error else attempt.record.end_reason, error)
            elif phase != self._phases.get(run_id):
                self._phases[run_id] = phase
                self.mark_changed(attempt.run)
        self._allocate_workers()

    def get_notification_key(self) -> object:
        """It changes when workers should call without waiting for their next heartbeat."""
        attempts = self.attempts.values()
        key = [(attempt.attempt_id, attempt.record.state) for attempt in attempts]
        if self.pool.size > MAX_UNTHROTTLED_WORKERS:
            return key  # notifying every worker of each join would have a quadratic cost
        return key, self._allocation.revision, [attempt.get_change_key() for attempt in attempts]

    def sync_record(self, run: Run) -> RunRecord:
        if attempt := self.attempts.get(run.record.run_id):
            attempt.progress.sync_record()
        return run.record

    def list_queued_runs(self) -> list[Run]:
        """The next to get a worker is first."""
        return [run for run in self._sort_live_runs() if run.record.state == State.QUEUED]

    def list_active_attempts(self) -> list[Attempt]:
        attempts = self.attempts.values()
        return [attempt for attempt in attempts if attempt.record.state != State.QUEUED]

    def count_connected_workers(self) -> int:
        return sum(map(self.pool.is_connected, self.pool.list_workers()))

    def list_connected_members(self, run: Run) -> list[RingMember]:
        """In ring order, including those that are not training yet."""
        members = run.record.attempt.members.values() if run.record.attempt else ()
        connected = (member for member in members if self.pool.is_connected(member.worker))
        return sorted(connected, key=lambda member: member.slot)

    def _sort_live_runs(self) -> list[Run]:
        return sorted(self.live_runs, key=lambda run: -run.record.config.priority)

    def _expire_queued_runs(self) -> None:
        """A preempted run that has a result finishes at its deadline, like an active one."""
        for run in list(self.live_runs):
            record = run.record
            if record.state != State.QUEUED or self.clock() < (record.deadline or math.inf):
                continue
            if not (
                record.attempt and record.checkpoints.entries and record.has_trained_since_resume
            ):
                ahead_ids = [attempt.record.run_id for attempt in self.list_active_attempts()]
                suffix = f", behind {', '.join(ahead_ids[:8])}" if ahead_ids else ""
                self._end_run(run, None, f"budget.max_seconds expired in the queue{suffix}")

    def _allocate_workers(self) -> None:
        if not self._is_allocation_stale:
            return
        runs, workers, allocation = (
            self._sort_live_runs(),
            self.pool.list_workers(),
            self._allocation,
        )
        demands = [self._build_demand(run.record, workers) for run in runs]
        allocation.rebalance(demands, list(dict.fromkeys(worker.worker_id for worker in workers)))
        for run_id, attempt in self.attempts.items():
            for member in list(attempt.ring.members.values()):
                if (
                    not member.is_leaving
                    and allocation.get_run_id(member.worker.worker_id) != run_id
                ):
                    attempt.release_member(member, self.clock())
                    self.mark_changed(attempt.run)
        active_runs = [run for run in runs if self._has_workers(run.record)] or runs[:1]
        for run in runs:
            record, is_active = run.record, run in active_runs
            if is_active and not record.attempt:
                self._start_attempt(run)
            if record.attempt:
                run_id = record.run_id
                self.attempts[run_id].allocated_count = allocation.count_workers(run_id)
            state = State.RUNNING if is_active else State.QUEUED
            if not record.end_reason and record.state != state:
                record.state = state
                log.info("run %s is %s", record.run_id, state)
                self.mark_changed(run)
        self._is_allocation_stale = False

    def _has_workers(self, record: RunRecord) -> bool:
        has_members = record.attempt and record.attempt.members
        return bool(has_members or self._allocation.count_workers(record.run_id))

    def _build_demand(self, record: RunRecord, workers: list[Worker]) -> Demand:
        excluded_ids = set()
        if (attempt := self.attempts.get(record.run_id)) and attempt.stored.exclusions:
            excluded_ids = {worker.worker_id for worker in workers if worker in attempt.exclusions}
        if attempt and attempt.needs_evaluator:
            return Demand(record.run_id, math.inf, worker_count=1, excluded_ids=excluded_ids)
        return Demand(
            record.run_id,
            record.config.priority,
            record.config.workers,
            is_gang=record.is_deterministic,
            is_finishing=record.end_reason is not None,
            excluded_ids=excluded_ids,
        )

    def _restore_allocation(self, worker: Worker, caller: Caller) -> None:
        """A worker that was dropped while it trained returns to its run, if that has capacity."""
        attempt = self._find_attempt(caller.attempt_id)
        if attempt and worker.process_id not in attempt.ring.members:
            run_id, max_count = attempt.record.run_id, attempt.record.config.workers or math.inf
            if self._allocation.count_workers(run_id) < max_count:
                self._allocation.assign_worker(worker.worker_id, run_id)

    def _find_attempt(self, attempt_id: str) -> Attempt | None:
        attempts = self.attempts.values()
        return next((attempt for attempt in attempts if attempt.attempt_id == attempt_id), None)

    def _find_allocated_attempt(self, worker: Worker) -> Attempt | None:
        return self.attempts.get(self._allocation.get_run_id(worker.worker_id) or "")

    def _find_excluder(self, worker: Worker) -> Attempt | None:
        """An attempt that excludes `worker`, unless the worker is allocated to another."""
        allocated = self._find_allocated_attempt(worker)
        attempts = [allocated] if allocated else self.attempts.values()
        return next((attempt for attempt in attempts if worker in attempt.exclusions), None)

    def _check_attempt(self, caller: Caller) -> tuple[Attempt, Worker]:
        worker = self.pool.record_call(caller.process_id, self.clock())
        if not (attempt := self._find_attempt(caller.attempt_id)):
            raise ConflictError(f"attempt {caller.attempt_id!r:.80} is not active")
        return attempt, worker

    def _remove_memberships(self, process_id: str) -> None:
        for attempt in self.attempts.values():
            if process_id in attempt.ring.members:
                attempt.remove_member(process_id)
                self._is_allocation_stale = True

    def _remove_failed_worker(self, process_id: str, cause: str = "") -> None:
        for attempt in self.attempts.values():
            if member := attempt.ring.members.get(process_id):
                self._record_failure(attempt, member, cause)
        self.remove_worker(process_id)

    def _record_failure(self, attempt: Attempt, member: RingMember, cause: str) -> None:
        if cause := redact_secrets(cause, attempt.record.config):
            self.add_warning(attempt.run, f"worker {member.worker.worker_id} crashed: {cause}")
        if attempt.exclusions.record_failure(member, attempt.record.updates, is_crash=bool(cause)):
            cause = cause or "its log may show a simulator that crashes, or too little memory"
            message = f"died {MAX_FAILURES_WITHOUT_UPDATE} times with no update between: {cause}"
            self._exclude_worker(attempt, member.worker, message, by_name=True)

    def _exclude_worker(
        self, attempt: Attempt, worker: Worker, cause: str, *, by_name: bool = False
    ) -> None:
        attempt.exclusions.add_worker(worker, cause, by_name=by_name)
        attempt.remove_member(worker.process_id)
        self._is_allocation_stale = True
        self.add_warning(attempt.run, f"worker {worker.worker_id} is excluded: {cause}")

    def _check_exclusions(self, attempt: Attempt) -> None:
        # A finishing run has its result, whatever happens to its workers.
        if attempt.record.end_reason or not attempt.stored.exclusions:
            return
        workers = self.pool.list_workers()
        if error := attempt.exclusions.get_run_error(workers):
            self._end_run(attempt.run, None, error)
        elif attempt.exclusions.is_retry_due(workers, self.clock()):
            self._start_attempt(attempt.run)

    def _admit_worker(
        self, worker: Worker, caller: Caller, slot: int | None = None
    ) -> tuple[Attempt, RingMember] | None:
        allocated = self._find_allocated_attempt(worker)
        is_training = bool(caller.attempt_id)
        attempt = self._find_attempt(caller.attempt_id) if is_training else allocated
        is_permitted = attempt and (
            attempt is allocated or worker.process_id in attempt.ring.members
        )
        # A process takes part in one attempt. The worker's next process joins the allocated run.
        if not (attempt and is_permitted) or caller.is_used or worker in attempt.exclusions:
            self._remove_memberships(worker.process_id)
        elif worker.version != __version__:
            version = worker.version or "an earlier release"
            self._exclude_worker(attempt, worker, f"it runs ringspar {version}, not {__version__}")
        elif not is_training or self._accept_source(attempt, worker, caller.source_digest):
            member = attempt.admit_worker(worker, self.clock(), is_training=is_training, slot=slot)
            return (attempt, member) if member else None
        return None

    def _accept_source(self, attempt: Attempt, worker: Worker, digest: str) -> bool:
        expected = attempt.stored.source_digest
        if expected in (None, digest):
            attempt.stored.source_digest = digest
            return True
        if attempt.has_connected_members() or attempt.record.end_reason:
            cause = f"its environment's source has hash {digest[:12]}, not {str(expected)[:12]}"
            self._exclude_worker(attempt, worker, cause)
        else:  # no member has the old code any more, so this is a resume with the new code
            self._start_attempt(attempt.run)
        return False

    def _build_assignment(
        self, worker: Worker, membership: tuple[Attempt, RingMember] | None
    ) -> Assignment:
        pause_seconds = self.pool.pause_seconds
        if membership:
            attempt, member = membership
            return attempt.build_assignment(member, self.clock())
        if excluder := self._find_excluder(worker):
            ids = excluder.record.run_id, excluder.attempt_id
            return Assignment(*ids, pause_seconds=pause_seconds, is_excluded=True)
        return Assignment(pause_seconds=pause_seconds)

    def _start_attempt(self, run: Run) -> None:
        """If the run already has an attempt, the new one replaces it."""
        record, stored = self.sync_record(run), AttemptRecord(self._generate_id())
        log.info("run %s started", record.run_id)
        record.state, record.replica_digests = State.RUNNING, []
        attempt = Attempt(run, stored, self.pool, self.clock(), is_recovered=False)
        self.attempts[record.run_id] = attempt
        self.mark_changed(run)

    def _end_run(self, run: Run, reason: EndReason | None, error: str = "") -> None:
        if attempt := self.attempts.pop(run.record.run_id, None):
            attempt.finalize_record()
        self._phases.pop(run.record.run_id, None)
        self.live_runs.remove(run)
        run.mark_ended(reason, error)
        log.info("run %s %s: %s", run.record.run_id, run.record.state, reason or error)
        ended_runs = [*(other for other in self.recently_ended_runs if other is not run), run]
        self.recently_ended_runs = ended_runs[-_MAX_RECENTLY_ENDED_RUNS:]
        self.mark_changed(run)
