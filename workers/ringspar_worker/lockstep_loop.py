"""The training loop of an allreduce group. Without faults, nothing in it depends on the clock."""

import logging
import time
from contextlib import closing
from functools import partial

import torch
from torch import Tensor

from ringspar.d4pg.learner import compute_digest
from ringspar.exchange.allreduce import Group, GroupBrokenError
from ringspar.policy.checkpoint import Checkpoint
from ringspar.v1.worker_pb2 import Group as GroupMembership
from ringspar_worker.training_session import PAUSE_SECONDS, TrainingSession

log = logging.getLogger(__name__)

_ROUND_UPDATES = 100
_DIVERGENCE_WARNING = (
    "allreduce replicas had unequal weights, as on CPUs that round differently; all took rank 0's,"
    " and the run is not repeatable"
)


def train_in_lockstep(session: TrainingSession, host: str) -> None:
    """Train in one group after another, until the attempt ends."""
    state = session.heartbeat.state
    while not session.should_stop_training:
        session.upload_requested_checkpoint()
        membership = session.heartbeat.assignment.group
        state.is_waiting = not membership.size or membership.generation == state.broken_generation
        if state.is_waiting:
            time.sleep(PAUSE_SECONDS)
            continue
        try:
            group = Group(membership, host, partial(_should_abort, session, membership))
            with closing(group):
                log.info("joined group %d as rank %d", membership.generation, membership.rank)
                session.trainer.set_ring_size(membership.size)
                _GroupLoop(session, group).run()
        except GroupBrokenError:
            log.info("group %d has ended", membership.generation)
            state.broken_generation = membership.generation
            session.heartbeat.request_heartbeat()


def _should_abort(session: TrainingSession, membership: GroupMembership) -> bool:
    # A restarted coordinator reports an empty membership, which must not abort the group.
    assigned = session.heartbeat.assignment.group
    return session.is_over or (assigned.size > 0 and assigned != membership)


class _GroupLoop:
    def __init__(self, session: TrainingSession, group: Group) -> None:
        self._session, self._trainer, self._heartbeat = session, session.trainer, session.heartbeat
        self._group, self._rank, self._size = group, group.membership.rank, group.membership.size
        # The gradient, and then a flag that ends the round.
        self._buffer = torch.zeros(len(self._trainer.learner.get_weights()) + 1)
        self._rollback_count = self._trainer.rollback_count
        self._should_end_round = False

    def run(self) -> None:
        is_first_round = True
        while True:
            self._send_heartbeat()
            assignment = self._heartbeat.assignment
            # A group whose operations never have to wait would not otherwise notice a new member.
            if self._group.should_abort():
                raise GroupBrokenError
            self._session.apply_assignment(assignment)
            self._session.upload_requested_checkpoint()
            is_finishing, is_ready = self._synchronize_replicas(force=is_first_round)
            if is_finishing:
                return
            is_first_round = False
            if is_ready:
                self._train_round()
            else:
                self._collect_warmup_steps()
            self._report_in_rank_order()

    def _synchronize_replicas(self, *, force: bool) -> tuple[bool, bool]:
        """Make the replicas identical. Returns whether any is finishing, and all are ready."""
        learner = self._trainer.learner
        digest = int(compute_digest(learner.get_weights())[:15], 16)  # 60 bits fit an int64
        is_finishing, is_ready = self._heartbeat.assignment.is_finishing, self._trainer.is_ready
        rows = self._group.all_gather(
            learner.updates, learner.normalization.version, is_finishing, is_ready, digest
        )
        progress = [row[:2] for row in rows]
        must_copy = force or min(progress) != max(progress)
        has_diverged = not must_copy and any(row[4] != digest for row in rows)
        if has_diverged and self._rank == 0:
            self._session.client.report_fault(_DIVERGENCE_WARNING, fatal=False)
        if must_copy or has_diverged:
            is_source = progress.index(max(progress)) == self._rank
            data = self._group.broadcast(learner.get_checkpoint().to_bytes() if is_source else b"")
            learner.restore_checkpoint(Checkpoint.from_bytes(data))
        return any(row[2] for row in rows), all(row[3] for row in rows)

    def _collect_warmup_steps(self) -> None:
        while not self._trainer.is_warm and not self._session.should_stop_training:
            if not self._session.collect():
                break
        time.sleep(PAUSE_SECONDS)

    def _train_round(self) -> None:
        self._should_end_round, replay_ratio = False, self._trainer.replay_ratio
        for _ in range(_ROUND_UPDATES):
            while replay_ratio.should_collect and self._session.collect():
                pass
            self._session.update(self._average_gradients)
            if self._should_end_round:
                return

    def _average_gradients(self, gradient: Tensor) -> Tensor:
        self._buffer[:-1] = gradient
        has_rolled_back = self._trainer.rollback_count != self._rollback_count
        self._buffer[-1] = has_rolled_back or self._session.should_stop_training
        self._rollback_count = self._trainer.rollback_count
        self._group.all_reduce(self._buffer)
        self._should_end_round = bool(self._buffer[-1])
        return self._buffer[:-1].to(gradient.device) / self._size

    def _report_in_rank_order(self) -> None:
        session, evaluator = self._session, self._session.evaluator
        for rank in range(self._size):
            self._group.all_gather()
            if rank == self._rank:
                session.report_results()
                self._send_heartbeat()
        self._group.all_gather()
        # The replicas are identical, so rank 0 evaluates for all.
        if self._rank == 0 and evaluator.is_due:
            self._send_heartbeat()  # a later rank's report may have ended the run
            evaluator.start_evaluation()
        for task in (evaluator, session.match_runner):
            while self._rank == 0 and not session.should_stop_training and task.advance():
                pass
        self._group.all_gather()

    def _send_heartbeat(self) -> None:
        if self._heartbeat.is_connected:
            self._heartbeat.send_heartbeat()
