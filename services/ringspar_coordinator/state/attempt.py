"""A live run, from its start or resume until its final evaluation has ended."""

import logging
import math
from collections import deque
from typing import NamedTuple

from ringspar.config.recordings import RECORDINGS_FILE_ID
from ringspar.core.episodes import Episodes, Score, compute_score
from ringspar.core.limits import MAX_WORKERS
from ringspar.core.lineage import SOURCE_CHECKPOINT_ID
from ringspar.evaluation.shard import EvaluationShard
from ringspar.scenarios.sides import list_trained_sides
from ringspar_coordinator.state.checkpoint_index import CheckpointRecord, SnapshotScore
from ringspar_coordinator.state.checkpoint_schedule import CheckpointSchedule
from ringspar_coordinator.state.exclusions import Exclusions
from ringspar_coordinator.state.final_evaluation import FinalEvaluation
from ringspar_coordinator.state.model_selector import ModelSelector
from ringspar_coordinator.state.progress import Progress
from ringspar_coordinator.state.records import AttemptRecord, EndReason, RingMember, State, Worker
from ringspar_coordinator.state.requests import Assignment, Heartbeat, Results, Upload
from ringspar_coordinator.state.ring import Ring
from ringspar_coordinator.state.run import Run, StoredCurvePoint
from ringspar_coordinator.state.shard_scheduler import ShardScheduler
from ringspar_coordinator.state.step_leases import StepLeases
from ringspar_coordinator.state.target_confirmation import TargetConfirmation
from ringspar_coordinator.state.validation import require
from ringspar_coordinator.state.worker_pool import WorkerPool, compute_pause_seconds

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    snapshot_id: int
    score: Score  # on held-out episodes
    should_upload: bool


class Attempt:
    def __init__(
        self, run: Run, stored: AttemptRecord, pool: WorkerPool, now: float, *, is_recovered: bool
    ) -> None:
        record = run.record
        record.attempt = stored
        record.incarnation += 1
        if not is_recovered:
            record.checkpoints.mark_resumed()
        self.run, self.record, self.stored, self.attempt_id = run, record, stored, stored.attempt_id
        self.ring = Ring(stored, first_generation=record.first_serial)
        self.progress = Progress(record, stored, is_recovered=is_recovered)
        self.exclusions = Exclusions(stored)
        self.schedule = CheckpointSchedule(record, now)
        self.shards = ShardScheduler(record, stored.members)
        self.snapshots: dict[str, Snapshot] = {}  # the newest of each process
        self.store_error = ""  # since the last live checkpoint was stored
        self.allocated_count = 0  # of workers, including those that have not joined yet
        self.needs_evaluator = False  # it was stopped with no member to compute its final score
        self._selector = ModelSelector(record)
        self._confirmation = TargetConfirmation(record, self.shards, now)
        self._final_evaluation = FinalEvaluation(record, self.shards, self._selector)
        self._last_checkpoint: tuple[str, int] | None = None  # its worker_id and updates
        self._released_ids: deque[str] = deque(maxlen=MAX_WORKERS)  # processes that have left
        self._pool, self._leases = pool, StepLeases()
        self._last_tick_time, self._last_upload_time = now, -math.inf
        if record.end_reason:
            self._start_finishing(record.end_reason, now)

    def admit_worker(
        self, worker: Worker, now: float, *, is_training: bool, slot: int | None
    ) -> RingMember | None:
        """The worker's membership, which is created if the attempt accepts another member."""
        # A finishing run accepts a new worker only if no other is left to evaluate it.
        is_accepted = is_training or not (self.record.end_reason and self.ring.order)
        member = self.ring.members.get(worker.process_id)
        if member is None and is_accepted and worker.process_id not in self._released_ids:
            member = self.ring.add_member(worker, slot if is_training else None)
            self.needs_evaluator = False
            if not is_training and self.list_replicas():
                self.schedule.add_waiter(worker.process_id, now)
                self._poll_schedule(now)
        if member:
            self.ring.set_training(member, is_training)
        if member and is_training:
            self.exclusions.record_capable(worker)
        return member if is_accepted else None

    def remove_member(self, process_id: str) -> None:
        self.ring.remove_member(process_id)
        self.snapshots.pop(process_id, None)
        self.schedule.remove_member(process_id)
        self._leases.release_lease(process_id)
        if league := self.progress.league:
            league.cancel_round(process_id)

    def release_member(self, member: RingMember, now: float) -> None:
        """A member leaves as it would at the run's end, once the weights and replay are stored."""
        # An allreduce group stops as a whole, and its other members have the same weights.
        if not member.is_training or self.record.is_deterministic:
            self.remove_member(member.worker.process_id)
            return
        member.is_leaving = True
        if not self.record.end_reason:
            self.schedule.restart_request(now)
            self._poll_schedule(now)

    def get_change_key(self) -> object:
        """It changes with the parts of an assignment that members should not wait for."""
        topology = self.ring.revision, self.stored.group
        request_ids = self.schedule.request_id, self.shards.evaluation_id
        return self.progress.normalization_version, topology, request_ids

    def has_connected_members(self) -> bool:
        return any(self._pool.is_connected(member.worker) for member in self.ring.order)

    def list_replicas(self) -> list[RingMember]:
        """The members that can be asked for a checkpoint."""
        return [
            member
            for member in self.ring.order
            if self._pool.is_connected(member.worker)
            and member.slot not in self.stored.digests
            and (member.updates or self.record.end_reason)
        ]

    def record_heartbeat(self, member: RingMember, heartbeat: Heartbeat, now: float) -> None:
        if heartbeat.spec and not self.stored.spec:
            self.progress.set_spec(heartbeat.spec)
        member.updates, member.env_steps = heartbeat.updates, heartbeat.env_steps
        self.ring.set_rendezvous_address(member, heartbeat.rendezvous_address)
        self._form_group(now, heartbeat.broken_generation)

    def record_results(self, member: RingMember, results: Results, now: float) -> None:
        step_count = self.progress.add_results(member.worker.process_id, results)
        if step_count is not None:
            member.replica_updates = results.replica_updates
            member.episode_seconds = results.episode_seconds
            member.parallel_episodes = results.parallel_episodes
            self._leases.record_report(member.worker.process_id, step_count)
        if results.final_digest and self.record.end_reason:
            self.stored.digests[member.slot] = results.final_digest
        elif results.final_digest:
            self._released_ids.append(member.worker.process_id)
            self.remove_member(member.worker.process_id)
        self.finish_if_due(now)

    def record_evaluation(
        self, member: RingMember, snapshot_id: int, updates: int, episodes: Episodes, now: float
    ) -> bool:
        """Return whether the worker should upload the snapshot."""
        config, worker = self.record.config, member.worker
        episodes = self.progress.accept_episodes(episodes)
        require(episodes.size, "an evaluation must have at least 1 episode, got 0")
        previous = self.snapshots.get(worker.process_id)
        if previous and snapshot_id <= previous.snapshot_id:
            return previous.should_upload and snapshot_id == previous.snapshot_id
        score = compute_score(episodes, config.metrics)
        self._add_curve_point(worker.worker_id, updates, score)
        self._confirmation.record_evaluation(episodes, score)
        should_upload = not self.record.end_reason and (
            self._confirmation.should_confirm(score)
            or self._selector.should_keep(score, now)
            or self.record.checkpoints.is_milestone_due(updates)
        )
        if should_upload and config.ring.exchange == "ring":
            # Until one snapshot is stored, every worker of a large pool would upload its own.
            pause_seconds = compute_pause_seconds(len(self.ring.members))
            if should_upload := now - self._last_upload_time >= pause_seconds:
                self._last_upload_time = now
        self.snapshots[worker.process_id] = Snapshot(snapshot_id, score, should_upload)
        return should_upload

    def exchange_shard(
        self, member: RingMember, shard: EvaluationShard | None, episodes: Episodes, now: float
    ) -> EvaluationShard | None:
        """Record the shard that a worker has completed, if any, and lease it the next one."""
        if shard:
            count = shard.episode_count
            require(episodes.size == count, f"expected {count} episodes, got {episodes.size}")
            self.shards.complete_shard(shard, self.progress.accept_episodes(episodes))
            self._advance_evaluation(now)
        return self.shards.lease_shard(now, member.episode_seconds, member.parallel_episodes)

    def record_checkpoint(
        self, checkpoint_id: int, upload: Upload, updates: int, now: float
    ) -> CheckpointRecord:
        """Index a checkpoint whose file has been stored."""
        record, index, process_id = self.record, self.record.checkpoints, upload.caller.process_id
        self.progress.sync_record()
        duplicate, snapshot = index.find_entry(checkpoint_id), self.snapshots.get(process_id)
        score = snapshot.score if snapshot and snapshot.snapshot_id == upload.snapshot_id else None
        is_live = upload.checkpoint_request != 0 or upload.snapshot_id == upload.league_round == 0
        entry = CheckpointRecord(
            checkpoint_id=checkpoint_id,
            create_time=duplicate.create_time if duplicate else now,
            size_bytes=upload.size_bytes,
            sha256=upload.sha256,
            updates=updates,
            env_steps=record.env_steps,
            is_live=is_live or bool(duplicate and duplicate.is_live),
            evaluation=(duplicate and duplicate.evaluation) or (score and SnapshotScore(score)),
            curriculum=record.curriculum,
        )
        index.put_entry(entry)
        record.updates = max(record.updates, updates)
        is_finishing = record.end_reason is not None
        if score and not is_finishing:
            self._selector.add_snapshot(checkpoint_id, score, now)
            if self._confirmation.should_confirm(score):
                self._confirmation.start_test(checkpoint_id, now)
        if league := self.progress.league:
            league.record_checkpoint(upload.league_round, checkpoint_id)
        if is_live and self.schedule.complete_request(upload.checkpoint_request, now):
            self.store_error = ""
            self._selector.release_outdated_best(updates)
            if is_finishing:
                self._last_checkpoint = self.ring.members[process_id].worker.worker_id, updates
                self._final_evaluation.start_once(now)
        agent_ids = [agent.checkpoint_id for agent in record.league.agents] if record.league else []
        pinned_ids = [*agent_ids, *index.list_contender_ids(), *self.shards.checkpoint_ids]
        index.prune_entries(record.config.checkpoint.keep, pinned_ids)
        return entry

    def record_exploiter(self, policy_id: int, upload: Upload, now: float) -> CheckpointRecord:
        """Index an exploiter's policy file, which has been stored."""
        index, league, table = self.record.checkpoints, self.progress.league, self.record.league
        entry = index.add_policy_file(policy_id, upload.size_bytes, upload.sha256, now)
        if league:
            league.record_exploiter(upload.caller.process_id, upload.exploiter_round, policy_id)
        members = table.list_members() if table else []
        file_ids = (file_id for member in members for file_id in member.file_ids)
        index.prune_policy_files([SOURCE_CHECKPOINT_ID, RECORDINGS_FILE_ID, *file_ids])
        return entry

    def build_assignment(self, member: RingMember, now: float) -> Assignment:
        self._form_group(now)
        process_id, group = member.worker.process_id, self.stored.group
        upstream, downstream = self.ring.get_neighbours(member)
        can_evaluate = self.record.end_reason is not None or not member.is_leaving
        return Assignment(
            run_id=self.record.run_id,
            attempt_id=self.attempt_id,
            config=None if member.is_training else self.record.config,
            slot=member.slot,
            ring_size=len(self.ring.order),
            upstream=upstream,
            downstream=downstream,
            group=group if group and process_id in group.process_ids else None,
            normalization=self.progress.normalization,
            step_limit=self._renew_step_limit(process_id),
            checkpoint_request=self.schedule.get_request_id(process_id),
            should_await_checkpoint=self.schedule.is_waiting(process_id, now),
            is_finishing=self.record.end_reason is not None or member.is_leaving,
            pause_seconds=self._pool.pause_seconds,
            has_open_shards=can_evaluate and self.shards.find_open_shard(now) is not None,
            evaluation_id=self.shards.evaluation_id,
            is_paused=self._confirmation.is_reconfirming,
            needs_scenario_spec=self.stored.spec is None,
            league_members=league.played_members if (league := self.progress.league) else (),
        )

    def tick(self, now: float) -> None:
        is_training = not (self.record.end_reason or self._confirmation.is_reconfirming)
        if is_training and self.has_connected_members() and self.record.remaining_steps != 0:
            self.record.train_seconds += now - self._last_tick_time
        self._last_tick_time = now
        self._advance_evaluation(now)
        self._poll_schedule(now)

    def finish_if_due(self, now: float) -> None:
        record = self.record
        if record.end_reason:
            return
        # A resumed run with no steps left still needs a worker, to score its result again.
        is_training = self.ring.order and not self._confirmation.is_reconfirming
        if record.has_converged:
            self.finish_run(EndReason.TARGET, now)
        elif record.remaining_steps == 0 and is_training:
            self.finish_run(EndReason.MAX_STEPS, now)
        elif record.deadline and now + self._final_evaluation.reserve_seconds >= record.deadline:
            self.finish_run(EndReason.MAX_SECONDS, now)

    def finish_run(self, reason: EndReason, now: float) -> None:
        if self.record.end_reason:
            self._final_evaluation.limit_deadline(reason, now)
        else:
            self._start_finishing(reason, now)
            self.needs_evaluator = reason == EndReason.STOPPED and self._is_unscored_and_idle()

    def is_over(self, now: float) -> bool:
        if not self.record.end_reason:
            return False
        if not self.ring.order:
            has_worker = self.ring.members or (self.needs_evaluator and self.allocated_count)
            return not (has_worker and self.record.updates) or now >= self.shards.deadline
        has_all_digests = all(member.slot in self.stored.digests for member in self.ring.order)
        return self._final_evaluation.is_over(now, has_all_digests=has_all_digests)

    def finalize_record(self) -> None:
        """Call this once the attempt is over or has failed."""
        self.progress.sync_record()
        self._selector.select_without_comparison()
        score = self._final_evaluation.latest_weights_score
        if score and self._last_checkpoint and self.record.has_trained_since_resume:
            self._add_curve_point(*self._last_checkpoint, score)
        if self.needs_evaluator:
            self.record.add_warning(
                "no worker was available for the final score; `ringspar evaluate` computes it"
            )
        self._warn_of_older_sides()

    def describe_data_loss(self) -> str:
        """The error of a run that is over and whose last weights are not stored, or else ""."""
        is_stored = self._last_checkpoint or self.record.end_reason == EndReason.TARGET
        if is_stored or not self.store_error or not self.record.has_trained_since_resume:
            return ""
        latest = self.record.checkpoints.latest
        return (
            f"the last checkpoint was not stored, so the run is saved only to update"
            f" {latest.updates if latest else 0:,} of {self.record.updates:,}: {self.store_error}"
        )

    def _is_unscored_and_idle(self) -> bool:
        record = self.record
        has_trained = record.checkpoints.entries and record.updates
        return bool(has_trained and record.has_trained_since_resume and not self.ring.members)

    def _warn_of_older_sides(self) -> None:
        """Sides share weights or adapt to each other, so a result is one checkpoint for all."""
        record, index, spec = self.record, self.record.checkpoints, self.stored.spec
        if not (spec and len(spec.sides) > 1 and index.best and index.latest):
            return
        main, *others = (side.name for side in list_trained_sides(record.config, spec.sides))
        is_older = index.best.updates < index.latest.updates
        if others and is_older and record.end_reason != EndReason.TARGET:
            record.add_warning(
                f"the result is update {index.best.updates:,} of {index.latest.updates:,} for every"
                f" trained side, selected by the score of {main} alone; RUN@latest has the newest"
                f" policy for {', '.join(others)}"
            )

    def _add_curve_point(self, worker_id: str, updates: int, score: Score) -> None:
        record = self.record
        record.latest_score = score
        point = StoredCurvePoint(worker_id, record.train_seconds, record.env_steps, updates, score)
        self.run.curve.add_point(point)

    def _advance_evaluation(self, now: float) -> None:
        # Without a replica to ask, the last checkpoint will never arrive.
        if self.record.end_reason and (
            now >= self._final_evaluation.start_deadline
            or (self.has_connected_members() and not self.list_replicas())
        ):
            self._final_evaluation.start_once(now)
        self.shards.poll_procedure(now)
        self.finish_if_due(now)

    def _start_finishing(self, reason: EndReason, now: float) -> None:
        log.info("run %s is finishing: %s", self.record.run_id, reason)
        self.record.state, self.record.end_reason = State.FINISHING, reason
        self.schedule.restart_request(now)
        self._poll_schedule(now)
        self._final_evaluation.schedule_start(reason, now)

    def _poll_schedule(self, now: float) -> None:
        self.schedule.poll_request(self.list_replicas(), now)

    def _form_group(self, now: float, broken_generation: int = 0) -> None:
        config = self.record.config
        if config.ring.exchange == "allreduce":
            # The first group waits for all of its workers, to be reproducible.
            expected_size = self.allocated_count
            if config.workers and not self.stored.exclusions:
                expected_size = config.workers
            is_first = self.stored.group is None
            self.ring.form_group(now, expected_size, broken_generation)
            size = len(self.stored.group.process_ids) if self.stored.group else 0
            if is_first and 0 < size < (config.workers or 0):
                self.record.add_warning(
                    f"allreduce started with {size} of {config.workers} workers, so the run is"
                    " not repeatable"
                )

    def _renew_step_limit(self, process_id: str) -> int | None:
        remaining_steps, member_count = self.record.remaining_steps, len(self.ring.members)
        if remaining_steps is None:
            return None
        if self.record.config.ring.exchange == "allreduce":
            group = self.stored.group
            lease = math.ceil(remaining_steps / (len(group.process_ids) if group else member_count))
        else:
            lease = self._leases.renew_lease(process_id, remaining_steps, member_count)
        return self.progress.get_cursor(process_id).env_steps + lease
