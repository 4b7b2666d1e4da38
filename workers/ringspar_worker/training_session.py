"""Connects a Trainer to the coordinator: assignments in; results, checkpoints and faults out."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future

from ringspar.config.redaction import redact_secrets
from ringspar.core.episodes import Ending
from ringspar.core.limits import MAX_REPLAY_SAMPLE_BYTES
from ringspar.d4pg.learner import Losses, compute_digest
from ringspar.d4pg.replay_sample import ReplaySample
from ringspar.envs.contract import BatchedEnv
from ringspar.errors import RingsparError
from ringspar.rpc import wire
from ringspar.v1.worker_pb2 import Assignment, ReportResultsRequest
from ringspar_worker.coordinator_client.client import CoordinatorClient
from ringspar_worker.coordinator_client.heartbeat import HeartbeatClient
from ringspar_worker.coordinator_client.prefetcher import InitialConditionPrefetcher
from ringspar_worker.evaluator import Evaluator
from ringspar_worker.match_runner import MatchRunner
from ringspar_worker.opponent_pool import OpponentPool
from ringspar_worker.trainer import GradientMixer, Trainer

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.005
_POLL_SECONDS, _SIMULATOR_POLL_SECONDS = 0.002, 0.001
_FAULT_REPORT_SECONDS = 1.0
_RETRY_SECONDS = 0.5
_DOWNLOAD_POLL_SECONDS = 0.05
_REPLAY_HEADER_BYTES = 4096


class TrainingSession:
    def __init__(
        self,
        trainer: Trainer,
        evaluator: Evaluator,
        heartbeat: HeartbeatClient,
        client: CoordinatorClient,
        open_env: Callable[[int], BatchedEnv],
    ) -> None:
        self.trainer, self.heartbeat, self.client = trainer, heartbeat, client
        self._pool = OpponentPool(trainer.collector.runner, trainer.config.league, client)
        self.evaluator = evaluator
        self.match_runner = MatchRunner(trainer, self._pool, client, open_env)
        self._state = heartbeat.state
        self.losses: Losses | None = None
        self.env_fault_count = 0
        self._step_limit = math.inf
        self._awaited_env: BatchedEnv | None = None
        self._prefetcher = InitialConditionPrefetcher(trainer.collector.runner, client)
        self._handled_request = 0
        self._upload: Future[int | None] | None = None
        self._replay_upload: Future[object | None] | None = None
        self._uploaded_rows = 0
        self._next_fault_report = self._retry_time = 0.0

    @property
    def is_over(self) -> bool:
        return not self.heartbeat.is_member(self._state.attempt_id)

    @property
    def should_stop_training(self) -> bool:
        return self.is_over or self.heartbeat.assignment.is_finishing

    def wait_for_fixed_opponents(self) -> bool:
        """Returns False if the attempt ended first."""
        while not (self._pool.has_fixed_opponents or self.is_over):
            self._pool.request_members(self.heartbeat.assignment.league_members)
            self.heartbeat.stop.wait(_DOWNLOAD_POLL_SECONDS)
        return self._pool.has_fixed_opponents

    def advance_evaluations(self) -> bool:
        """Take one step of an evaluation or a league round. Returns False if there is none."""
        if self.match_runner.is_using_training_env:
            return self.match_runner.advance()
        if self.evaluator.is_blocking_collection:
            return self.evaluator.advance()
        return self.evaluator.advance() or self.match_runner.advance()

    def collect(self) -> bool:
        """Returns False if the step limit is reached, or no episode can take a step now."""
        collector = self.trainer.collector
        if collector.step_count >= self._step_limit or self.evaluator.is_blocking_collection:
            return False
        if not self._prefetcher.refill_queue():
            return False
        if not collector.runner.is_ready:
            self._awaited_env = collector.env
            return False
        self.trainer.collect()
        self._state.env_steps = collector.step_count
        return True

    def wait_for_simulators(self, timeout_seconds: float) -> bool:
        """Sleep until one that training or an evaluation needs responds. False if there is none."""
        training, evaluation, self._awaited_env = (
            self._awaited_env,
            self.evaluator.awaited_env,
            None,
        )
        if env := evaluation or training:
            has_both = evaluation and training
            env.wait_until_ready(_SIMULATOR_POLL_SECONDS if has_both else timeout_seconds)
        else:
            time.sleep(timeout_seconds)
        return bool(env)

    def update(self, mix_gradients: GradientMixer) -> None:
        self.trainer.update(mix_gradients)
        self._state.updates = self.trainer.updates
        if self._state.updates == 1:
            log.info("made its first update")

    def apply_assignment(self, assignment: Assignment) -> None:
        """Adopt the run's step limit, opponents and normalization state."""
        self._step_limit = assignment.step_limit if assignment.HasField("step_limit") else math.inf
        self._pool.request_members(assignment.league_members)
        learner = self.trainer.learner
        if assignment.normalization.version > learner.normalization.version:
            learner.set_normalization(wire.decode_normalization(assignment.normalization))

    def upload_requested_checkpoint(self) -> None:
        request = self.heartbeat.assignment.checkpoint_request
        if request and request != self._handled_request and not self.is_over:
            self._handled_request = request
            checkpoint = self.trainer.get_checkpoint()
            self._upload = self.client.put_checkpoint(checkpoint, checkpoint_request=request)
            self._upload_replay_if_due()

    def report_results(self, final_digest: str = "") -> None:
        if self._state.report_error:
            raise RingsparError(self._state.report_error)
        self.heartbeat.reset_timeout()
        trainer, collector = self.trainer, self.trainer.collector
        episodes = collector.runner.take_episodes()
        statistics, cost = trainer.take_statistics(), self.evaluator.episode_cost
        report = ReportResultsRequest(
            env_steps=collector.step_count,
            replica_updates=trainer.learner.updates,
            episodes=wire.encode_episodes(episodes.select_rows(episodes.endings != Ending.FAULTED)),
            statistics=wire.encode_statistics(statistics) if statistics else None,
            final_digest=final_digest,
            episode_seconds=cost.episode_seconds or trainer.estimate_episode_seconds(),
            parallel_episodes=cost.parallel_episodes,
        )
        self._state.outbox.put(report)
        if trainer.updates:
            self.losses = trainer.learner.compute_losses()
        self._report_faults(collector.take_faults())

    def wait_while_paused(self) -> None:
        self._run_shards_while(lambda: self.heartbeat.assignment.is_paused)

    def finish(self) -> None:
        """Upload the final checkpoint, evaluate if requested, and report the weights digest."""
        self.evaluator.cancel_held_out()
        self.upload_requested_checkpoint()
        self.report_results()
        self._run_shards_while(lambda: not self._is_final_state_stored())
        self.report_results(compute_digest(self.trainer.learner.get_weights()))
        self.heartbeat.request_heartbeat()
        self._run_shards_while(lambda: True)

    def _is_final_state_stored(self) -> bool:
        """A failed upload is retried for as long as the coordinator requests it."""
        if not all(upload.done() for upload in (self._upload, self._replay_upload) if upload):
            return False
        if not self.heartbeat.assignment.checkpoint_request or (
            self._upload and self._upload.result()
        ):
            return True
        if time.monotonic() >= self._retry_time:
            self._handled_request, self._retry_time = 0, time.monotonic() + _RETRY_SECONDS
        return False

    def _run_shards_while(self, condition: Callable[[], bool]) -> None:
        seen_assignment = None
        while not self.is_over and condition():
            self.upload_requested_checkpoint()
            assignment = self.heartbeat.assignment
            if assignment is not seen_assignment and assignment.has_open_shards:
                self.evaluator.request_shards()
            seen_assignment = assignment
            # In a large pool, only a heartbeat's response announces an evaluation.
            has_stepped = self.evaluator.advance()
            self._state.is_waiting = not (has_stepped or self.evaluator.awaited_env)
            if not has_stepped:
                self.wait_for_simulators(_POLL_SECONDS)
        self._state.is_waiting = False

    def _upload_replay_if_due(self) -> None:
        """At the end, and whenever a third of the replay buffer is newer than the last upload."""
        if len(self.trainer.replays) > 1:
            return  # the store holds one buffer
        replay = self.trainer.replay
        new_rows = min(replay.insert_count - self._uploaded_rows, self.trainer.collector.step_count)
        is_due = self.heartbeat.assignment.is_finishing or 3 * new_rows >= len(replay)
        if new_rows > 0 and is_due and self.trainer.updates:
            self._uploaded_rows = replay.insert_count
            rows = replay.copy_rows(MAX_REPLAY_SAMPLE_BYTES - _REPLAY_HEADER_BYTES)
            sample = ReplaySample(self.trainer.source_digest, rows)
            self._replay_upload = self.client.put_replay(sample)

    def _report_faults(self, faults: list[str]) -> None:
        self.env_fault_count += len(faults)
        if faults and time.monotonic() >= self._next_fault_report:
            self._next_fault_report = time.monotonic() + _FAULT_REPORT_SECONDS
            log.warning("lost an episode: %s", faults[-1])
            cause = redact_secrets(faults[-1], self.trainer.config)
            self.client.report_fault(f"lost an episode: {cause}", fatal=False)
